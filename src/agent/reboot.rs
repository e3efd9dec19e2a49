//! `reboot_after`: each value reboots the node at most once, whatever the clock does afterwards.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;

use super::Node;
use crate::host::boot;
use crate::model::{Event, RevisionState, Settings, Topic, What};
use crate::store::{Table, View};

/// The values that have been acted on or found to be past.
const USED: Table<()> = Table::new("reboots");
const LAST_PUSH: Duration = Duration::from_secs(10);

fn key(after: Timestamp) -> [u8; 16] {
    after.as_nanosecond().to_be_bytes()
}

impl Node {
    fn unused(&self, settings: &Settings) -> Result<Option<Timestamp>> {
        let Some(after) = settings.reboot_after.filter(|_| settings.changes_allowed) else { return Ok(None) };
        Ok(self.engine.store.read(|view| view.get(&USED, &key(after)))?.is_none().then_some(after))
    }

    pub(super) fn would_reboot(&self, settings: &Settings) -> Result<bool> {
        self.unused(settings)?.map_or(Ok(false), |after| Ok(after > boot::booted_at()?))
    }

    /// Gives what to tell an operator, if a reboot is asked for.
    pub(super) fn reboot_if_due(&self) -> Result<Option<String>> {
        let engine = &self.engine;
        let Some(revision) = engine.in_force()?.filter(|_| engine.paused_until().is_none()) else { return Ok(None) };
        let Some(after) = self.unused(&revision.settings)? else { return Ok(None) };
        // A reboot would end the connections that may be the only way left to mend it.
        if revision.state == RevisionState::Failed {
            return Ok(Some(format!("the reboot waits until revision {} no longer fails", revision.number)));
        }
        if !self.would_reboot(&revision.settings)? {
            return engine.store.write(|writer| writer.put(&USED, &key(after), &())).map(|()| None);
        }
        let message = format!("rebooting, because `reboot_after` ({after}) is later than the last boot");
        engine.record_event(|writer| {
            writer.put(&USED, &key(after), &())?;
            Ok(Event::new(What::Rebooted, Some(revision.number), &message))
        })?;
        self.set_rebooting(true, message.clone());
        if let Err(error) = engine.mirror.push_within(LAST_PUSH) {
            tracing::warn!("rebooting without a last push: {error:#}");
        }
        let Err(error) = boot::reboot(&engine.cancel) else { return Ok(Some(message)) };
        let message = format!("the reboot for `reboot_after` failed, and is not tried again: {error:#}");
        self.set_rebooting(false, message.clone());
        Ok(Some(message))
    }

    fn set_rebooting(&self, rebooting: bool, message: String) {
        self.engine.amend_board(|board| board.rebooting = rebooting);
        self.engine.notice(Topic::Reboot, Some((message, None)));
        self.engine.publish();
    }

    pub(super) fn note_reboot_required(&self) {
        let remedy = "set `reboot_after` in the site to the present time, or reboot by hand";
        self.engine.notice(Topic::Reboot, boot::reboot_required().map(|message| (message, Some(remedy.to_owned()))));
    }
}
