//! Confirming a revision over a new connection, which proves that the operator can still log in and become root.

use std::time::{Duration, Instant};

use serde_json::Value;

use super::flags::Line;
use super::script::Script;
use super::ssh::{Answer, Link};
use crate::cli::failure::{Exit, Failure, Result};

/// How long after the window a host is given to take the revision back and let us in again.
const TO_COME_BACK: Duration = Duration::from_secs(60);
const FIRST_NAP: Duration = Duration::from_millis(500);
/// Refused logins in quick succession get an address banned.
const LONGEST_NAP: Duration = Duration::from_secs(10);
/// A network service may return from its restart before it has changed the link, so a login at once would prove nothing.
const SETTLE: Duration = Duration::from_secs(3);

fn settling_within(window: Duration) -> Duration {
    SETTLE.min(window / 10)
}

/// How long to leave a host alone before its report is confirmed.
pub fn time_to_settle(report: &Value, window: Duration) -> Duration {
    let may_act_later = |line: &Value| {
        let kind = line["id"].as_str().and_then(|id| id.split(':').next());
        line["state"] == "changed" && matches!(kind, Some("service" | "command" | "package"))
    };
    let mut lines = report["resources"].as_array().into_iter().flatten();
    if lines.any(may_act_later) { settling_within(window) } else { Duration::ZERO }
}

pub struct Confirmer<'a> {
    link: Link,
    line: &'a Line,
    window: Duration,
}

impl<'a> Confirmer<'a> {
    /// `line` is that of the `apply`.
    pub fn new(link: &Link, line: &'a Line, window: Duration) -> Self {
        Self { link: link.unshared(), line, window }
    }

    /// Gives the answer of `confirm`, which is the revision's final report.
    pub fn confirm(&self, revision: u64) -> Result<Answer> {
        let (host, mut obstacle) = (&self.link.host, None);
        let line = self.line.sibling("confirm").with_argument("revision", &revision.to_string());
        match (self.persist(&line, &mut obstacle), obstacle) {
            (Some(answer), Some(Failure(obstacle))) if answer.exit() == Exit::Refused => Err(Failure::failed(format!(
                "revision {revision} locked you out of {host}, and was taken back; you can log in again\n{}",
                obstacle.message
            ))),
            // The host was changed, so this must not end in the exit code of a refusal.
            (Some(answer), None) if answer.exit() == Exit::Refused => {
                let Failure(why) = answer.failure("confirm");
                Err(Failure::failed(format!(
                    "{host} let you in too late to confirm revision {revision}; you can log in again\n{}",
                    why.message
                )))
            }
            (Some(answer), _) => Ok(answer),
            (None, obstacle) => Err(Failure::failed(format!(
                "revision {revision} could not be confirmed, so {host} takes it back by itself; but it has not let you \
                 in again yet\n{}",
                obstacle.map(|Failure(obstacle)| obstacle.message).unwrap_or_default()
            ))),
        }
    }

    /// For an `apply` whose connection broke: waits for the host to finish, and gives the revision to confirm.
    pub fn awaited_revision(&self) -> Result<u64> {
        let (host, line) = (&self.link.host, self.line.sibling("status"));
        loop {
            let mut obstacle = None;
            let Some(answer) = self.persist(&line, &mut obstacle) else {
                return Err(Failure::failed(format!(
                    "the connection to {host} was lost during the apply, and no new one could be made; with no \
                     confirmation, the host takes the revision back by itself\n{}",
                    obstacle.map(|Failure(obstacle)| obstacle.message).unwrap_or_default()
                )));
            };
            let status: Value = answer.json()?;
            let mut waits = status["waits"].as_array().into_iter().flatten();
            if let Some(revision) =
                waits.find(|wait| wait["for"] == "confirmation").and_then(|it| it["revision"].as_u64())
            {
                // The report is lost, so any change may be one that acts later.
                std::thread::sleep(settling_within(self.window));
                return Ok(revision);
            }
            if status["applying"].is_null() {
                let state = match status["delivery"]["reason"].as_str() {
                    Some(reason) if status["delivery"]["state"] == "failed" => reason,
                    _ => "Nothing awaits confirmation there.",
                };
                return Err(Failure::failed(format!(
                    "the connection to {host} was lost during the apply, so no new revision was kept; you can log in \
                     again\n{state}"
                )));
            }
            std::thread::sleep(Duration::from_secs(2));
        }
    }

    /// Tries until the host answers, or has had the time to take its revision back. `obstacle` gets the first failure.
    fn persist(&self, line: &Line, obstacle: &mut Option<Failure>) -> Option<Answer> {
        let (deadline, mut nap) = (Instant::now() + self.window + TO_COME_BACK, FIRST_NAP);
        loop {
            match self.link.run(Script::holdfast().args(line.with_flag("json", None).words())) {
                Ok(answer) => return Some(answer),
                Err(no_answer) => *obstacle = obstacle.take().or(Some(no_answer.into())),
            }
            if Instant::now() >= deadline {
                return None;
            }
            std::thread::sleep(nap);
            nap = (nap * 2).min(LONGEST_NAP).min(self.window / 2);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_change_that_may_act_later_delays_the_confirmation() {
        let millis = |id: &str, state: &str, window| {
            let report = serde_json::json!({"resources": [{"id": id, "state": state}]});
            time_to_settle(&report, Duration::from_secs(window)).as_millis()
        };
        assert_eq!(millis("service:systemd-networkd", "changed", 120), 3000);
        assert_eq!(millis("command:reload", "changed", 4), 400);
        assert_eq!(millis("service:ssh", "unchanged", 120), 0);
        assert_eq!(millis("file:/etc/motd", "changed", 120), 0);
    }
}
