//! Every node's delivery of the site's newest commit, as seen from anywhere that can read the remote.
//!
//! An onlooker may have no earlier sighting to time silence from, so it also uses the times in the reports. That only
//! labels nodes for people and pipelines; no node's gate depends on another's clock.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::gate::may_leave_behind;
use super::reports::{self, Keys, Report};
use super::waves::Waves;
use crate::git::headline;
use crate::inventory::DeliveryState;
use crate::model::{Cancel, DEFAULT_SILENT_AFTER, LONGEST_WAIT_FOR_WINDOW, Rollout};
use crate::source::{GitAccess, GitLocation, GitSource, Tree};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Survey {
    /// The site's newest commit, if the site is in git.
    pub commit: Option<String>,
    pub outcome: Walk,
    /// Why the outcome is not `applied`.
    pub reason: Option<String>,
    /// By wave, then by name.
    pub nodes: Vec<Member>,
}

/// How far a commit has come through the fleet. `fleet --wait` waits while it is `underway`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Walk {
    Underway,
    Applied,
    /// A node failed, or too many are silent.
    Stopped,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Member {
    pub node: String,
    /// Counted from 1. `None` when the site has no rollout.
    pub wave: Option<usize>,
    /// The commit in force on the node.
    pub commit: Option<String>,
    pub state: MemberState,
    pub reason: Option<String>,
    /// When its window opens, if that is what it waits for.
    #[serde(default)]
    #[schema(value_type = Option<String>)]
    pub until: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum MemberState {
    Pending,
    /// For a value, an earlier wave, its window or a confirmation.
    Waiting,
    Applied,
    Failed,
    Silent,
    /// Its report is malformed, too large, or not signed by the node's key.
    Unreadable,
}

impl MemberState {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Waiting => "waiting",
            Self::Applied => "applied",
            Self::Failed => "failed",
            Self::Silent => "silent",
            Self::Unreadable => "unreadable",
        }
    }
}

/// Fetches the site's newest commit and every report. `rollout` and `keys` read that commit's files.
///
/// With no `site`, each node is judged on its own last delivery. `cache_dir` is `STATE_DIR/git` or a temporary
/// directory; keep one across the calls of a wait.
pub fn survey<K: Keys>(
    site: Option<&GitLocation>,
    reports_url: &str,
    access: &GitAccess,
    cache_dir: &Path,
    rollout: impl FnOnce(Arc<dyn Tree>) -> Result<Option<Rollout>>,
    keys: impl FnOnce(Arc<dyn Tree>) -> K,
) -> Result<Survey> {
    let (dir, cancel) = (cache_dir.join("fleet"), Cancel::default());
    // Reports first, so that every commit that they name is among those fetched.
    let reports = reports::fetch(reports_url, access, &dir.join("reports"), |_| true, &cancel)?;
    let now = Timestamp::now();
    let Some(site) = site else {
        let seen = reports.iter().map(|report| Seen::of(report, |_| true)).collect();
        return judge(seen, None, None, Times { committed: now, first_seen: now, now });
    };
    let source = GitSource::new(&dir, site.clone(), access.clone(), None);
    let fetched = source.fetch(&cancel)?;
    let committed = source.committed_at(&fetched.commit).unwrap_or(now).min(now);
    let times = Times { committed, first_seen: first_seen(&dir, &fetched.commit, now)?, now };
    let keys = keys(fetched.tree.clone());
    let reports: Vec<_> = reports.into_iter().map(|report| report.checked(&keys)).collect();
    let mut covers = reports::covers(&source, &fetched.commit);
    let seen = reports.iter().map(|report| Seen::of(report, |commit| commit.is_some_and(&mut covers))).collect();
    let commit = Some(fetched.commit.clone());
    match rollout(fetched.tree) {
        Ok(rollout) => judge(seen, commit, rollout, times),
        // No node will take such a commit, and this is just when one wants to see what they have.
        Err(error) => {
            let survey = judge(seen, commit, None, times)?;
            Ok(Survey { outcome: Walk::Stopped, reason: Some(format!("{error:#}")), ..survey })
        }
    }
}

fn first_seen(dir: &Path, commit: &str, now: Timestamp) -> Result<Timestamp> {
    let path = dir.join("first-seen");
    let stored = fs::read_to_string(&path).unwrap_or_default();
    if let Some(at) = stored.strip_prefix(commit).and_then(|at| at.trim().parse().ok()).filter(|at| *at <= now) {
        return Ok(at);
    }
    fs::create_dir_all(dir)?;
    fs::write(path, format!("{commit} {now}\n"))?;
    Ok(now)
}

#[derive(Clone, Copy)]
struct Times {
    committed: Timestamp,
    first_seen: Timestamp,
    now: Timestamp,
}

/// A node before anything is said of its silence.
struct Seen {
    member: Member,
    /// Since when its report has spoken of the commit, if it does.
    since: Option<Timestamp>,
}

impl Seen {
    /// A node that heard of the commit late has its own soak to serve, and is given the time for it.
    fn deadline(&self, rollout: &Rollout) -> Timestamp {
        let soak = if self.member.state == MemberState::Waiting { rollout.soak } else { Duration::ZERO };
        let after_window = self.member.until.map(|opens| later(opens, rollout.silent_after));
        let after_report = self.since.map(|since| later(since, soak.saturating_add(rollout.silent_after)));
        after_window.max(after_report).unwrap_or(Timestamp::MIN)
    }

    fn of(report: &Report, mut is_current: impl FnMut(Option<&str>) -> bool) -> Self {
        let member = |commit, state, reason| Member {
            node: report.node.clone(),
            wave: None,
            commit,
            state,
            reason,
            until: None,
        };
        let (said, since) = match &report.says {
            Ok(published) => (&published.state, published.since),
            Err(why) => {
                return Self { member: member(None, MemberState::Unreadable, Some(why.clone())), since: None };
            }
        };
        let held = said.holding.as_ref().filter(|held| is_current(Some(&held.commit)));
        let has_taken = is_current(said.delivery_commit.as_deref());
        let (state, reason) = match (held, said.delivery) {
            (_, DeliveryState::Failed) if has_taken => {
                let lines: Vec<_> = said.reason.iter().chain(&said.output).map(String::as_str).collect();
                (MemberState::Failed, said.reason.as_ref().map(|_| lines.join("\n")))
            }
            (Some(held), _) => (MemberState::Waiting, Some(held.reason.clone())),
            _ if !has_taken => (MemberState::Pending, Some("it has not taken this commit".to_owned())),
            (_, DeliveryState::Applied) => (MemberState::Applied, None),
            (_, DeliveryState::Waiting) => (MemberState::Waiting, said.reason.clone()),
            (_, DeliveryState::Silent) => (MemberState::Silent, said.reason.clone()),
            _ => (MemberState::Pending, said.reason.clone()),
        };
        let since = since.filter(|_| has_taken || held.is_some());
        let until = held.filter(|_| state == MemberState::Waiting).and_then(|held| held.opens);
        Self { member: Member { until, ..member(said.commit.clone(), state, reason) }, since }
    }
}

/// Pure: walks the waves in order, and calls silent those that are behind when their wave's time is up.
fn judge(mut seen: Vec<Seen>, commit: Option<String>, rollout: Option<Rollout>, times: Times) -> Result<Survey> {
    let has_waves = rollout.is_some();
    let rollout = rollout.unwrap_or(Rollout {
        waves: vec![],
        soak: Duration::ZERO,
        silent_after: DEFAULT_SILENT_AFTER,
        max_silent: 0,
    });
    let waves = Waves::new(&rollout)?;
    for seen in &mut seen {
        seen.member.wave = Some(waves.of(&seen.member.node) + 1);
        // A time before the commit or in the future comes from a clock that is wrong.
        seen.since = seen.since.filter(|since| (times.committed..=times.now).contains(since));
        seen.member.until.take_if(|opens| times.now.duration_until(*opens) > LONGEST_WAIT_FOR_WINDOW);
    }
    seen.sort_by_key(|seen| seen.member.wave);

    let mut opens = seen.iter().filter_map(|seen| seen.since).fold(times.first_seen, Ord::min);
    let mut obstacle = None;
    let last = seen.last().and_then(|seen| seen.member.wave).unwrap_or(1);
    for number in 1..=last {
        let mut wave: Vec<_> = seen.iter_mut().filter(|seen| seen.member.wave == Some(number)).collect();
        match judge_wave(&mut wave, number, &rollout, opens, times.now) {
            Ok(done) => opens = later(done, rollout.soak),
            Err(found) => {
                obstacle = Some(found);
                break;
            }
        }
    }
    let nodes: Vec<_> =
        seen.into_iter().map(|seen| Member { wave: seen.member.wave.filter(|_| has_waves), ..seen.member }).collect();
    let failed = nodes.iter().find(|member| member.state == MemberState::Failed);
    let (outcome, reason) = failed.map(|member| (Walk::Stopped, describe(member))).or(obstacle).unzip();
    Ok(Survey { commit, outcome: outcome.unwrap_or(Walk::Applied), reason, nodes })
}

/// When the wave was complete, or why it is not.
fn judge_wave(
    wave: &mut [&mut Seen],
    number: usize,
    rollout: &Rollout,
    opens: Timestamp,
    now: Timestamp,
) -> Result<Timestamp, (Walk, String)> {
    let deadline = later(opens, rollout.silent_after);
    if wave.is_empty() {
        let which = if rollout.waves.is_empty() { String::new() } else { format!(" of wave {number}") };
        let walk = if now >= deadline { Walk::Stopped } else { Walk::Underway };
        return Err((walk, format!("no node{which} has pushed a report")));
    }
    let members = wave.len();
    let (applied, behind): (Vec<_>, Vec<_>) =
        wave.iter_mut().partition(|seen| seen.member.state == MemberState::Applied);
    let done = applied.iter().filter_map(|seen| seen.since).fold(opens, Ord::max);
    let (mut overdue, due): (Vec<_>, Vec<_>) =
        behind.into_iter().partition(|seen| now >= seen.deadline(rollout).max(deadline));
    // A node that waited for its window has said nothing since that opened.
    for seen in overdue.iter_mut().filter(|it| it.member.state == MemberState::Pending || it.member.until.is_some()) {
        seen.member.state = MemberState::Silent;
    }
    match (overdue.first(), due.first()) {
        (Some(first), _) if !may_leave_behind(rollout, overdue.len(), members) => {
            Err((Walk::Stopped, describe(&first.member)))
        }
        (_, Some(first)) => Err((Walk::Underway, describe(&first.member))),
        (Some(_), None) => Ok(done.max(deadline)),
        (None, None) => Ok(done),
    }
}

fn later(at: Timestamp, by: Duration) -> Timestamp {
    at.checked_add(by).unwrap_or(Timestamp::MAX)
}

fn describe(member: &Member) -> String {
    let verb = if member.state == MemberState::Failed { "" } else { "is " };
    let reason = member.reason.as_deref().map(|reason| format!(": {}", headline(reason))).unwrap_or_default();
    format!("{} {verb}{}{reason}", member.node, member.state.as_str())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mirror::{Holding, NodeState, Published};

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    /// A report about the commit `new` or `old`, made at that second.
    fn report(node: &str, what: &str, second: i64) -> Report {
        let (commit, delivery) = match what {
            "applied" => ("new", DeliveryState::Applied),
            "failed" => ("new", DeliveryState::Failed),
            "failed before" => ("old", DeliveryState::Failed),
            "junk" => return Report { node: node.into(), says: Err("malformed".into()) },
            _ => ("old", DeliveryState::Applied),
        };
        let opens = what.strip_prefix("holding until ").map(|second| at(second.parse().unwrap()));
        let holding =
            what.starts_with("holding").then(|| Holding { commit: "new".into(), reason: "held".into(), opens });
        let state = NodeState { delivery, delivery_commit: Some(commit.into()), holding, ..NodeState::default() };
        Report { node: node.into(), says: Ok(Published { state, since: Some(at(second)), ..Published::default() }) }
    }

    /// The commit was made at 1000 and is first seen `now`. The soak is 100 s, and silence comes after 50.
    fn look(now: i64, max_silent: usize, reports: &[(&str, &str, i64)]) -> String {
        let seconds = Duration::from_secs;
        let rollout =
            Rollout { waves: vec![vec!["c*".into()]], soak: seconds(100), silent_after: seconds(50), max_silent };
        let seen =
            reports.iter().map(|(node, what, at)| Seen::of(&report(node, what, *at), |commit| commit == Some("new")));
        let times = Times { committed: at(1000), first_seen: at(now), now: at(now) };
        let survey = judge(seen.collect(), None, Some(rollout), times).unwrap();
        let states: Vec<_> = survey.nodes.iter().map(|member| member.state.as_str()).collect();
        format!("{:?}: {}", survey.outcome, states.join(" "))
    }

    #[test]
    fn the_outcome_follows_the_reports() {
        assert_eq!(look(1010, 0, &[("a", "applied", 1005), ("c", "applied", 1001)]), "Applied: applied applied");
        assert_eq!(look(1010, 0, &[("a", "holding", 1001), ("c", "failed", 1002)]), "Stopped: failed waiting");
        assert_eq!(look(1010, 0, &[("c", "failed before", 900)]), "Underway: pending");
        assert_eq!(look(1010, 0, &[("c", "applied", 1001), ("z", "junk", 0)]), "Underway: applied unreadable");
        assert_eq!(look(1010, 0, &[]), "Underway: ");
    }

    #[test]
    fn silence_is_timed_from_when_a_wave_could_have_gone() {
        let dead_canary = [("a", "holding", 1010), ("c", "old", 900)];
        assert_eq!(look(1059, 0, &dead_canary), "Underway: pending waiting");
        assert_eq!(look(1060, 0, &dead_canary), "Stopped: silent waiting");
        let dead_later = [("a", "applied", 1125), ("b", "old", 900), ("c", "applied", 1020)];
        assert_eq!(look(1169, 0, &dead_later), "Underway: applied applied pending");
        assert_eq!(look(1170, 0, &dead_later), "Stopped: applied applied silent");
        assert_eq!(look(1170, 1, &dead_later), "Applied: applied applied silent");
        let came_back = [("a", "holding", 5000), ("c", "applied", 1020)];
        assert_eq!(look(5149, 0, &came_back), "Underway: applied waiting");
        assert_eq!(look(5150, 0, &came_back), "Stopped: applied waiting");
    }

    #[test]
    fn silence_is_timed_from_the_opening_of_a_window() {
        let closed = [("c", "holding until 9000", 1001)];
        assert_eq!(look(9049, 0, &closed), "Underway: waiting");
        assert_eq!(look(9050, 0, &closed), "Stopped: silent");
        assert_eq!(look(9050, 0, &[("c", "holding until 99999999", 1001)]), "Stopped: waiting");
    }

    #[test]
    fn neither_an_old_commit_just_pushed_nor_a_wrong_clock_makes_anyone_silent() {
        assert_eq!(look(9000, 0, &[("c", "old", 900)]), "Underway: pending");
        assert_eq!(look(9000, 0, &[("a", "holding", 5), ("c", "old", 900)]), "Underway: pending waiting");
    }
}
