//! `reboot_after`: each value reboots the node at most once, when its time has come, whatever the clock does afterwards.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;

use super::node::Node;
use super::window::{self, Closed};
use crate::host::boot;
use crate::model::{Event, Revision, RevisionState, Settings, Topic, Wait, WaitCause, What, time_with_zone};
use crate::store::{Table, View};

/// The values that have been acted on or found to be past.
const USED: Table<()> = Table::new("reboots");
const LAST_PUSH: Duration = Duration::from_secs(10);
/// Waits run on the monotonic clock, so a wait for a time of day is cut into pieces in case the clock is set.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// Where a value of `reboot_after` stands.
#[derive(Debug, PartialEq, Eq)]
enum Timing {
    /// The node has booted since that time.
    Met,
    Due,
    /// Its time comes after this long.
    Ahead(Duration),
}

fn timing(after: Timestamp, booted: Timestamp, now: Timestamp) -> Timing {
    if after <= booted {
        Timing::Met
    } else if after <= now {
        Timing::Due
    } else {
        Timing::Ahead(now.duration_until(after).unsigned_abs())
    }
}

fn timing_now(after: Timestamp) -> Result<Timing> {
    Ok(timing(after, boot::booted_at()?, Timestamp::now()))
}

fn waiting_message(after: Timestamp) -> String {
    format!(
        "`reboot_after` is in the future: the agent reboots the node at {after}, or else the next `apply` after that"
    )
}

fn key(after: Timestamp) -> [u8; 16] {
    after.as_nanosecond().to_be_bytes()
}

impl Node {
    fn unused(&self, settings: &Settings) -> Result<Option<Timestamp>> {
        let Some(after) = settings.reboot_after.filter(|_| settings.changes_allowed) else { return Ok(None) };
        Ok(self.engine.store.read(|view| view.get(&USED, &key(after)))?.is_none().then_some(after))
    }

    /// What a plan says about a reboot that these settings ask for.
    pub(super) fn reboot_warning(&self, settings: &Settings) -> Result<Option<String>> {
        let Some(after) = self.unused(settings)? else { return Ok(None) };
        Ok(match timing_now(after)? {
            Timing::Met => None,
            Timing::Due if settings.window.is_some() && self.config.resident.is_some() => {
                Some("`reboot_after` is later than the last boot, so the agent reboots the node in its window".into())
            }
            Timing::Due => Some("`reboot_after` is later than the last boot, so applying this reboots the node".into()),
            Timing::Ahead(_) => Some(waiting_message(after)),
        })
    }

    /// How long the node loop may sleep before it calls [`Self::reboot_if_due`] again, if a reboot lies ahead. Asked
    /// before that call, it cannot miss a time that comes between the two.
    pub(super) fn until_reboot(&self) -> Result<Option<Duration>> {
        let Some(revision) = self.engine.revisions.in_force()? else { return Ok(None) };
        Ok(match self.unused(&revision.settings)?.map(timing_now).transpose()? {
            Some(Timing::Ahead(wait)) => Some(wait.min(LONGEST_WAIT)),
            Some(Timing::Due) => self.closed_for_reboot(&revision).map(|closed| closed.opens_in.min(LONGEST_WAIT)),
            _ => None,
        })
    }

    /// With no agent, nothing would be there to reboot the node when the window opens, so a command does not wait.
    fn closed_for_reboot(&self, in_force: &Revision) -> Option<Closed> {
        window::closed(&in_force.settings, Some(in_force)).filter(|_| self.config.resident.is_some())
    }

    /// Gives what to tell an operator, if a reboot is asked for.
    pub(super) fn reboot_if_due(&self) -> Result<Option<String>> {
        let mut waits_for_window = false;
        let message = self.reboot_or_wait(&mut waits_for_window);
        if !waits_for_window {
            self.engine.status.clear(Topic::RebootWindow);
        }
        message
    }

    fn reboot_or_wait(&self, waits_for_window: &mut bool) -> Result<Option<String>> {
        let engine = &self.engine;
        let Some(revision) =
            engine.revisions.in_force()?.filter(|_| !self.is_paused() && !engine.upgrade.is_on_trial())
        else {
            return Ok(None);
        };
        let Some(after) = self.unused(&revision.settings)? else { return Ok(None) };
        // A reboot would end the connections that may be the only way left to mend it.
        if revision.state == RevisionState::Failed {
            return Ok(Some(format!("the reboot waits until revision {} no longer fails", revision.number)));
        }
        match timing_now(after)? {
            Timing::Met => return engine.store.write(|writer| writer.put(&USED, &key(after), &())).map(|()| None),
            Timing::Ahead(_) => return Ok(Some(waiting_message(after))),
            Timing::Due => {}
        }
        if let Some(Closed { opens: until, .. }) = self.closed_for_reboot(&revision) {
            let message = format!("the reboot waits for the window, which opens {}", time_with_zone(until));
            let (revision, commit) = (Some(revision.number), revision.commit);
            engine.status.show_wait(
                Wait { cause: WaitCause::RebootWindow, revision, commit, until },
                message.clone(),
                None,
            );
            *waits_for_window = true;
            return Ok(Some(message));
        }
        let message = format!("rebooting, because `reboot_after` ({after}) is later than the last boot");
        engine.recorder.event(|writer| {
            writer.put(&USED, &key(after), &())?;
            Ok(Event::new(What::Rebooted, Some(revision.number), &message))
        })?;
        self.set_rebooting(true, message.clone());
        if let Err(error) = engine.recorder.mirror.push_within(LAST_PUSH) {
            tracing::warn!("rebooting without a last push: {error:#}");
        }
        let Err(error) = boot::reboot(&engine.cancel) else { return Ok(Some(message)) };
        let message = format!("the reboot for `reboot_after` failed, and is not tried again: {error:#}");
        self.set_rebooting(false, message.clone());
        Ok(Some(message))
    }

    fn set_rebooting(&self, rebooting: bool, message: String) {
        self.engine.status.amend(|board| board.rebooting = rebooting);
        self.engine.status.notice(Topic::Reboot, message, None);
        crate::engine::publish(&self.engine);
    }

    pub(super) fn note_reboot_required(&self) {
        let remedy = "set `reboot_after` in the site to the present time, or reboot by hand";
        match boot::reboot_required() {
            Some(message) => _ = self.engine.status.notice(Topic::Reboot, message, Some(remedy.to_owned())),
            None => self.engine.status.clear(Topic::Reboot),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reboot_is_due_from_its_time_until_the_next_boot() {
        let at = |second| Timestamp::from_second(second).unwrap();
        assert_eq!(timing(at(100), at(10), at(70)), Timing::Ahead(Duration::from_secs(30)));
        assert_eq!(timing(at(100), at(10), at(100)), Timing::Due);
        assert_eq!(timing(at(100), at(10), at(900)), Timing::Due);
        assert_eq!(timing(at(100), at(200), at(900)), Timing::Met);
    }
}
