//! The verdict on a send: one pure function of the send, the reports and the time.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::report::{Finding, Kept, ModuleStatus};
use crate::model::{Digest, Module, ModuleName, RevisionNo};

/// The handing of a revision to a node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Send {
    pub revision: RevisionNo,
    pub commit: Option<String>,
    pub at: Timestamp,
    pub modules: Vec<Module>,
    /// The modules that differ from the last applied send.
    pub carries: BTreeSet<ModuleName>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct EngineReport {
    pub finding: Finding,
    pub at: Timestamp,
    /// The revision failed as a whole, so whatever it broke counts, in any module.
    pub revision_failed: bool,
    /// When the verdict on the send was first `applied`. Nothing that happens later moves it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delivered: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum DeliveryState {
    #[default]
    Pending,
    Waiting,
    Applied,
    Failed,
    Silent,
}

impl DeliveryState {
    pub const ALL: [Self; 5] = [Self::Pending, Self::Waiting, Self::Applied, Self::Failed, Self::Silent];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Waiting => "waiting",
            Self::Applied => "applied",
            Self::Failed => "failed",
            Self::Silent => "silent",
        }
    }
}

/// The verdict on a node's newest send. The default is that of a node to which nothing was sent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Delivery {
    pub state: DeliveryState,
    /// When it came to this state.
    #[schema(value_type = Option<String>)]
    pub at: Option<Timestamp>,
    /// Why it is not applied. Lines after the first may quote a command's output.
    pub reason: Option<String>,
    /// The values that it waits for.
    pub waits_for: Vec<String>,
    /// When it was sent.
    #[schema(value_type = Option<String>)]
    pub since: Option<Timestamp>,
    /// Seconds from the send until it was applied.
    pub took: Option<f64>,
    /// The revision that was sent, which after a rollback is not the one in force.
    pub revision: Option<RevisionNo>,
    pub commit: Option<String>,
}

impl Send {
    /// The provisioned modules that it carries, by name.
    fn provisioned(&self) -> BTreeMap<&str, Digest> {
        let carried = self.modules.iter().filter(|module| self.carries.contains(&module.name));
        carried.filter_map(|module| Some((&*module.name, module.templates?))).collect()
    }

    fn judged(&self, state: DeliveryState, at: Timestamp, reason: Option<String>, waits_for: Vec<String>) -> Delivery {
        let took = (state == DeliveryState::Applied).then(|| at.duration_since(self.at).as_secs_f64().max(0.0));
        let (since, revision, commit) = (Some(self.at), Some(self.revision), self.commit.clone());
        Delivery { state, at: Some(at), reason, waits_for, since, took, revision, commit }
    }
}

pub(super) fn verdict(
    send: &Send,
    engine: Option<&EngineReport>,
    reports: &BTreeMap<String, Kept>,
    now: Timestamp,
    silent_after: Duration,
) -> Delivery {
    if let Some(EngineReport { finding, at, .. }) = engine.filter(|it| it.finding.status != ModuleStatus::Applied) {
        let failed = finding.status == ModuleStatus::Failed;
        let state = if failed { DeliveryState::Failed } else { DeliveryState::Waiting };
        return send.judged(state, *at, finding.reason.clone(), finding.waits_for.clone());
    }

    let (mut latest, mut waiting, mut unheard) = (engine.map(|engine| engine.at), Vec::new(), Vec::new());
    for (module, digest) in send.provisioned() {
        let about_this_send =
            |report: &&Kept| report.is_on(&digest) || (report.templates.is_none() && !report.is_older_than(send.at));
        match reports.get(module).filter(about_this_send).map(|report| (report.finding.status, report)) {
            Some((ModuleStatus::Failed, report)) => {
                return send.judged(DeliveryState::Failed, report.at, Some(failure(module, report)), Vec::new());
            }
            Some((ModuleStatus::Applied, report)) if report.is_on(&digest) => latest = latest.max(Some(report.at)),
            Some((ModuleStatus::Waiting, report)) => waiting.push((module, report)),
            _ => unheard.push(module),
        }
    }
    let delivered = engine.and_then(|engine| engine.delivered);
    // What has arrived once cannot be overdue.
    let silent_after = if delivered.is_some() { Duration::MAX } else { silent_after };
    match delivered.or(latest) {
        Some(at) if engine.is_some() && waiting.is_empty() && unheard.is_empty() => {
            send.judged(DeliveryState::Applied, at, None, Vec::new())
        }
        _ => not_yet(send, &waiting, &unheard, now, silent_after),
    }
}

/// Only the first line of the reason goes on the first line of the result, which viewers with no token see.
fn failure(module: &str, report: &Kept) -> String {
    let reason = report.finding.reason.as_deref().unwrap_or("no reason given");
    let (first, rest) = reason.split_at(reason.find(['\r', '\n']).unwrap_or(reason.len()));
    format!("provisioning failed ({module}: {first}){rest}")
}

fn not_yet(
    send: &Send,
    waiting: &[(&str, &Kept)],
    unheard: &[&str],
    now: Timestamp,
    silent_after: Duration,
) -> Delivery {
    let waits_for: BTreeSet<_> = waiting.iter().flat_map(|(_, report)| &report.finding.waits_for).cloned().collect();
    let waits_for = Vec::from_iter(waits_for);
    let reason = match (waiting, unheard) {
        ([], []) => "the revision is still being applied".to_owned(),
        ([], modules) => format!("no report yet on these templates from {}", modules.join(", ")),
        ([(module, report), ..], _) => match (&report.finding.waits_for[..], &report.finding.reason) {
            ([], Some(reason)) => format!("{module} is waiting: {reason}"),
            ([], None) => format!("{module} is waiting"),
            (names, _) => format!("{module} waits for {}", names.join(", ")),
        },
    };
    let silent_at = send.at.checked_add(silent_after).ok().filter(|&silent_at| silent_at <= now);
    let (state, at) = match (silent_at, waiting.iter().map(|(_, report)| report.at).min()) {
        (Some(at), _) => (DeliveryState::Silent, at),
        (None, Some(at)) => (DeliveryState::Waiting, at.max(send.at)),
        (None, None) => (DeliveryState::Pending, send.at),
    };
    send.judged(state, at, Some(reason), waits_for)
}

#[cfg(test)]
mod tests {
    use DeliveryState as Is;
    use ModuleStatus::{Applied, Failed, Removed, Waiting};

    use super::*;

    const SENT: i64 = 100;
    const SILENT_AFTER: Duration = Duration::from_secs(900);
    const NEW: Option<&str> = Some("new");
    const OLD: Option<&str> = Some("old");

    fn time(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    /// Of `plain`, which has no templates, and `web` and `app`, which have.
    fn send(carries: &[&str]) -> Send {
        let module = |name: &str| Module {
            name: name.into(),
            declared: Digest::default(),
            templates: (name != "plain").then(|| Digest::of(b"new")),
            external: true,
        };
        let (modules, carries) = (["web", "plain", "app"].map(module).into(), carries.iter().map(|&name| name.into()));
        Send { revision: RevisionNo(2), commit: None, at: time(SENT), modules, carries: carries.collect() }
    }

    fn engine(status: ModuleStatus) -> Option<EngineReport> {
        let finding = Finding { reason: (status != Applied).then(|| "the engine's".into()), ..Finding::plain(status) };
        Some(EngineReport { finding, at: time(110), revision_failed: false, delivered: None })
    }

    fn said(module: &str, status: ModuleStatus, digest: Option<&str>, at: i64) -> (String, Kept) {
        let templates = digest.map(|text| Digest::of(text.as_bytes()).to_string());
        (module.into(), Kept { finding: Finding::plain(status), templates, at: time(at), arrived: time(at) })
    }

    fn web(status: ModuleStatus, digest: Option<&str>, at: i64) -> Vec<(String, Kept)> {
        vec![said("web", status, digest, at)]
    }

    fn judge(carries: &[&str], engine: Option<EngineReport>, reports: Vec<(String, Kept)>, now: i64) -> Delivery {
        verdict(&send(carries), engine.as_ref(), &reports.into_iter().collect(), time(now), SILENT_AFTER)
    }

    #[test]
    fn every_branch_gives_its_state_and_its_time() {
        let (plain, one, two): (&[&str], &[&str], &[&str]) = (&["plain"], &["web"], &["web", "app"]);
        let ok = || engine(Applied);
        let both = |status, at| vec![said("web", Applied, NEW, 120), said("app", status, NEW, at)];
        #[rustfmt::skip]
        let table = [
            ("nothing provisioned, engine applied", plain, ok(), vec![], 200, Is::Applied, 110),
            ("nothing provisioned, engine failed", plain, engine(Failed), vec![], 200, Is::Failed, 110),
            ("nothing provisioned, engine waiting", plain, engine(Waiting), vec![], 200, Is::Waiting, 110),
            ("nothing provisioned, no report", plain, None, vec![], 200, Is::Pending, SENT),
            ("nothing provisioned, no report for long", plain, None, vec![], 1000, Is::Silent, 1000),
            ("a failed module that is not carried", plain, ok(), web(Failed, NEW, 120), 200, Is::Applied, 110),
            ("an unheard module that is not carried", one, ok(), web(Applied, NEW, 120), 200, Is::Applied, 120),
            ("engine failed, module applied", one, engine(Failed), web(Applied, NEW, 120), 200, Is::Failed, 110),
            ("engine waiting, module failed", one, engine(Waiting), web(Failed, NEW, 120), 200, Is::Waiting, 110),
            ("engine waiting for long", one, engine(Waiting), vec![], 5000, Is::Waiting, 110),
            ("failure on this digest", one, ok(), web(Failed, NEW, 120), 200, Is::Failed, 120),
            ("failure on this digest before the send", one, ok(), web(Failed, NEW, 50), 200, Is::Failed, 50),
            ("failure before the engine reports", one, None, web(Failed, NEW, 105), 200, Is::Failed, 105),
            ("failure long ago", one, ok(), web(Failed, NEW, 120), 5000, Is::Failed, 120),
            ("failure on an older digest", one, ok(), web(Failed, OLD, 120), 200, Is::Pending, SENT),
            ("failure with no digest before the send", one, ok(), web(Failed, None, 99), 200, Is::Pending, SENT),
            ("failure with no digest at the send", one, ok(), web(Failed, None, SENT), 200, Is::Failed, SENT),
            ("failure with no digest after the send", one, ok(), web(Failed, None, 120), 200, Is::Failed, 120),
            ("all applied, a module last", two, ok(), both(Applied, 130), 200, Is::Applied, 130),
            ("all applied, the engine last", one, ok(), web(Applied, NEW, 50), 200, Is::Applied, 110),
            ("applied long ago", one, ok(), web(Applied, NEW, 120), 5000, Is::Applied, 120),
            ("module applied, no engine report", one, None, web(Applied, NEW, 120), 200, Is::Pending, SENT),
            ("one of two applied", two, ok(), web(Applied, NEW, 120), 200, Is::Pending, SENT),
            ("applied on an older digest", one, ok(), web(Applied, OLD, 120), 200, Is::Pending, SENT),
            ("applied with no digest", one, ok(), web(Applied, None, 120), 200, Is::Pending, SENT),
            ("removed", one, ok(), web(Removed, NEW, 120), 200, Is::Pending, SENT),
            ("a module waits", two, ok(), both(Waiting, 130), 200, Is::Waiting, 130),
            ("a module waits on an older digest", one, ok(), web(Waiting, OLD, 120), 200, Is::Pending, SENT),
            ("just short of silent", one, ok(), vec![], 999, Is::Pending, SENT),
            ("silent", one, ok(), web(Applied, OLD, 50), 1000, Is::Silent, 1000),
            ("a module waits for long", one, ok(), web(Waiting, NEW, 120), 5000, Is::Silent, 1000),
            ("the clock was set back", one, ok(), vec![], 0, Is::Pending, SENT),
        ];
        for (case, carries, engine, reports, now, state, at) in table {
            let delivery = judge(carries, engine, reports, now);
            assert_eq!((delivery.state, delivery.at), (state, Some(time(at))), "{case}");
            assert_eq!(delivery.took, (state == Is::Applied).then_some((at - SENT) as f64), "{case}");
            assert_eq!(delivery.reason.is_none(), state == Is::Applied, "{case}");
        }
    }

    #[test]
    fn the_first_failed_module_by_name_gives_the_reason() {
        let reason = |text: Option<&str>| {
            let mut app = said("app", Failed, NEW, 130);
            app.1.finding.reason = text.map(str::to_owned);
            judge(&["web", "app"], None, vec![said("web", Failed, NEW, 120), app], 200).reason.unwrap()
        };
        assert_eq!(reason(None), "provisioning failed (app: no reason given)");
        assert_eq!(reason(Some("disk full")), "provisioning failed (app: disk full)");
        assert_eq!(reason(Some("it exited 1\nits output")), "provisioning failed (app: it exited 1)\nits output");
    }

    #[test]
    fn within_a_whole_second_the_order_of_arrival_decides() {
        let milli = |milli| Timestamp::from_millisecond(milli).unwrap();
        let send = Send { at: milli(100_500), ..send(&["web"]) };
        for (arrived, state) in [(100_400, Is::Pending), (100_600, Is::Failed)] {
            let (name, report) = said("web", Failed, None, SENT);
            let reports = BTreeMap::from([(name, Kept { arrived: milli(arrived), ..report })]);
            assert_eq!(verdict(&send, None, &reports, time(200), SILENT_AFTER).state, state);
        }
    }
}
