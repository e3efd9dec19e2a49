//! The first thing on the overview: whether the node is well, what is wrong, and what to type.

use jiff::Timestamp;

use super::words::{self, count, first_line, quoted};
use crate::api::{ResourceView, Status};
use crate::model::{Id, Notice, State, Topic};
use crate::store::keys::KEY_FILE;

#[derive(Debug, PartialEq)]
pub struct Verdict {
    pub tone: &'static str,
    pub title: String,
    pub detail: String,
}

/// Something that needs an operator, or that one should know.
pub struct Problem {
    pub tone: &'static str,
    pub label: &'static str,
    pub id: Option<Id>,
    /// Its first line is the cause.
    pub message: String,
    pub since: Option<Timestamp>,
    pub advice: Option<String>,
    pub command: Option<String>,
}

fn is_grave(topic: Topic) -> bool {
    matches!(topic, Topic::Store | Topic::RolledBack | Topic::Failed | Topic::Site | Topic::Job)
}

impl Verdict {
    pub fn of(status: &Status) -> Self {
        let verdict = |tone, title: &str, detail| Self { tone, title: title.to_owned(), detail };
        let has = |topic| status.notices.iter().any(|notice| notice.topic == topic);
        let (counts, delivery) = (status.counts, status.delivery.state.as_str());
        let resources = resources(status);
        let in_force = match status.revision {
            Some(revision) => format!("Revision {revision} is in force, and {resources}."),
            None => "No revision is in force.".to_owned(),
        };
        match status.applying {
            _ if has(Topic::Store) => verdict("bad", "The database needs attention", in_force),
            Some(revision) => verdict("info", &format!("Applying revision {revision}"), in_force),
            None if has(Topic::RolledBack) => verdict("bad", "The last revision was rolled back", in_force),
            None if has(Topic::Site) => verdict("bad", "The site was not taken", in_force),
            None if counts.failed > 0 => {
                verdict("bad", &format!("{} failed", count(counts.failed, "resource")), in_force)
            }
            None if has(Topic::Failed) || delivery == "failed" => verdict("bad", "The last revision failed", in_force),
            None if has(Topic::Job) => verdict("bad", "A scheduled job failed", in_force),
            None if status.revision.is_none() => verdict("warn", "Waiting for a site", in_force),
            None if counts.contested > 0 => verdict("bad", "Something else keeps changing the host", in_force),
            None if counts.waiting > 0 => verdict("warn", "Waiting for a value", in_force),
            None if status.pauses.iter().any(|pause| pause.id.is_none()) => verdict("warn", "Paused", in_force),
            None if counts.drifted > 0 => verdict("warn", "The host has drifted", in_force),
            None if !status.ready => verdict("info", "Converging", in_force),
            None if delivery != "applied" => verdict("warn", "Waiting for a provisioner", in_force),
            None if problems(status).is_empty() && status.pauses.is_empty() => verdict("good", "All is well", in_force),
            None => verdict("good", "Converged, with something to note", in_force),
        }
    }
}

fn resources(status: &Status) -> String {
    let (total, well) = (status.counts.total, status.counts.converged + status.counts.suspended);
    match (total, well) {
        (0, _) => "it declares nothing".to_owned(),
        (1, 1) => "its one resource is as declared".to_owned(),
        (1, _) => "its one resource is not as declared".to_owned(),
        _ if well == total => format!("all {} are as declared", count(total, "resource")),
        (_, 1) => format!("1 of {} is as declared", count(total, "resource")),
        _ => format!("{} of {} are as declared", words::number(well), count(total, "resource")),
    }
}

/// Worst first. Resources that are only being worked on are no problem.
pub fn problems(status: &Status) -> Vec<Problem> {
    let notices = |grave| status.notices.iter().filter(move |it| is_grave(it.topic) == grave).map(Problem::of_notice);
    let troubled = status.troubled.iter().filter(|it| it.state != State::Pending);
    let plain = |tone, label, message: String| Problem { message, ..Problem::new(tone, label) };
    let external = status.modules.iter().filter(|module| module.external && module.status != "applied").map(|module| {
        let (tone, cause) = match (module.status.as_str(), &module.reason) {
            ("failed", reason) => {
                ("bad", format!("reports a failure: {}", reason.as_deref().unwrap_or("no reason given")))
            }
            ("waiting", _) => ("warn", format!("waits for {}", module.waits_for.join(", "))),
            _ => ("warn", "has not reported on this revision".to_owned()),
        };
        plain(tone, "provisioner", format!("The provisioner of {} {cause}", module.module))
    });
    let push = status.mirror.push.as_ref().and_then(|push| push.error.clone());
    notices(true)
        .chain(troubled.map(Problem::of_resource))
        .chain(external)
        .chain(notices(false))
        .chain(status.mirror.error.clone().map(|error| plain("warn", "mirror", error)))
        .chain(push.map(|error| plain("warn", "push", error)))
        .chain(status.etcd.as_ref().and_then(|link| link.reason.clone()).map(|why| plain("warn", "etcd", why)))
        .collect()
}

impl Problem {
    fn new(tone: &'static str, label: &'static str) -> Self {
        Self { tone, label, id: None, message: String::new(), since: None, advice: None, command: None }
    }

    fn of_notice(notice: &Notice) -> Self {
        let label = match notice.topic {
            Topic::Store => "database",
            Topic::RolledBack => "rolled back",
            Topic::Failed => "failed",
            Topic::Site => "site",
            Topic::Fetch => "fetch",
            Topic::Holding => "holding",
            Topic::Drops => "drops",
            Topic::Watch => "watch",
            Topic::Job => "job",
            Topic::Reboot | Topic::RebootWindow => "reboot",
            Topic::Uncommitted => "not committed",
        };
        let is_command = |remedy: &String| remedy.starts_with("holdfast ") && first_line(remedy) == remedy;
        Self {
            message: notice.message.clone(),
            since: Some(notice.since),
            advice: notice.remedy.clone().filter(|remedy| !is_command(remedy)),
            command: notice.remedy.clone().filter(is_command),
            ..Self::new(if is_grave(notice.topic) { "bad" } else { "warn" }, label)
        }
    }

    pub fn of_resource(resource: &ResourceView) -> Self {
        let (state, id) = (resource.state.as_str(), quoted(resource.id.as_str()));
        let is_key = |name: &&String| !name.starts_with('/') && !name.contains([':', ' ']) && *name != KEY_FILE;
        let (advice, command) = match (resource.state, resource.waits_for.iter().find(is_key)) {
            (State::Waiting, Some(key)) => (None, Some(format!("holdfast kv set {} VALUE", quoted(key)))),
            (State::Contested, _) => (
                Some("Find what else writes to it, or stop repairing it for a while:"),
                Some(format!("holdfast pause {id} --for 30m")),
            ),
            (State::Failed | State::Drifted, _) => (None, Some(format!("holdfast why {id}"))),
            _ => (None, None),
        };
        Self {
            id: Some(resource.id.clone()),
            message: trouble(resource),
            since: resource.since,
            advice: advice.map(str::to_owned),
            command,
            ..Self::new(words::tone(state), state)
        }
    }
}

/// Why a resource is not converged, or nothing.
pub fn trouble(resource: &ResourceView) -> String {
    match &resource.waits_for[..] {
        [] => resource.reason.clone().unwrap_or_default(),
        awaited => format!("Waits for {}", awaited.join(", ")),
    }
}
