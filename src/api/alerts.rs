//! What a webhook is told: the history's failures, rollbacks and recoveries, in order, from a stored cursor.

use serde::Serialize;

use super::{Access, Api, EventView, Result};
use crate::model::What;
use crate::store::{Table, View};

/// The number of the last event that the webhook took.
const CURSOR: Table<u64> = Table::new("machine.webhook");
const KEY: &[u8] = b"told";
const BATCH: usize = 100;

/// The body of one call. It leaves the node, so it holds only what a viewer with no token sees.
#[derive(Debug, Serialize)]
pub struct Alert {
    pub node: String,
    /// One line for people, under the name that chat services read.
    pub text: String,
    pub events: Vec<EventView>,
}

impl Alert {
    fn of(node: &str, events: Vec<EventView>) -> Option<Self> {
        let lead = events.iter().rfind(|event| event.what == What::RolledBack).or(events.last())?;
        let about = lead.id.as_ref().map(|id| format!("{id}: ")).unwrap_or_default();
        let more = if events.len() > 1 { format!(" (and {} more)", events.len() - 1) } else { String::new() };
        let text = format!("{node}: {about}{}{more}", lead.summary);
        Some(Self { node: node.to_owned(), text, events })
    }
}

impl Api {
    /// Where the webhook left off. A new one starts at the present.
    pub fn alert_cursor(&self) -> Result<u64> {
        if let Some(told) = self.store().read(|reader| reader.get(&CURSOR, KEY))? {
            return Ok(told);
        }
        let newest = self.newest_event()?;
        self.alerted(newest)?;
        Ok(newest)
    }

    /// The next alert past `cursor`, if there is one, and the cursor past it.
    pub fn next_alert(&self, mut cursor: u64) -> Result<(Option<Alert>, u64)> {
        loop {
            let mut events = self.events_since(Access::Public, cursor, BATCH)?;
            let Some(last) = events.last() else { return Ok((None, cursor)) };
            cursor = last.seq;
            events.retain(|event| {
                matches!(
                    event.what,
                    What::Failed | What::Contested | What::Refused | What::RolledBack | What::Recovered
                )
            });
            if let Some(alert) = Alert::of(self.node(), events) {
                return Ok((Some(alert), cursor));
            }
        }
    }

    pub fn alerted(&self, cursor: u64) -> Result<()> {
        Ok(self.store().write(|writer| writer.put(&CURSOR, KEY, &cursor))?)
    }
}
