//! Pauses, which let an operator work on the host and which end by themselves whatever the clock does.

use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use super::Engine;
use super::records::select;
use crate::host::boot::boot_id;
use crate::model::{Event, Id, Pause, What};
use crate::store::Table;

const PAUSES: Table<Stored> = Table::new("machine.pauses");

#[derive(Serialize, Deserialize)]
struct Stored {
    pause: Pause,
    boot: String,
    /// The time since that boot at which it ends.
    ends: Duration,
}

fn key(id: Option<&Id>) -> &[u8] {
    id.map_or(b"", |id| id.as_str().as_bytes())
}

fn uptime() -> Duration {
    clock_gettime(ClockId::Boottime).try_into().unwrap_or_default()
}

impl Stored {
    /// After a reboot only the calendar is left to go by, and a clock that is behind the pause's start is wrong.
    fn remaining(&self, boot: &str, uptime: Duration, now: Timestamp) -> Duration {
        let Pause { since, until, .. } = self.pause;
        if self.boot == boot {
            self.ends.saturating_sub(uptime)
        } else if now < since {
            until.duration_since(since).unsigned_abs().saturating_sub(uptime)
        } else {
            until.duration_since(now).try_into().unwrap_or_default()
        }
    }
}

impl Engine {
    pub(super) fn load_pauses(&self) -> Result<()> {
        let stored = self.store.read(|view| select(view, &PAUSES, |_| true))?;
        let boot = if stored.is_empty() { String::new() } else { boot_id().unwrap_or_default() };
        let left = stored.into_iter().map(|(_, it)| (it.remaining(&boot, uptime(), Timestamp::now()), it.pause));
        let left = left.filter(|(left, _)| !left.is_zero()).map(|(left, pause)| (Instant::now() + left, pause));
        let mut schedule = self.schedule.lock();
        (schedule.pause_ends, schedule.board.pauses) = left.unzip();
        schedule.wake_drifted();
        self.stirred.notify_all();
        Ok(())
    }

    pub fn pause(&self, id: Option<Id>, duration: Duration) -> Result<Pause> {
        let since = Timestamp::now();
        let pause = Pause { id, since, until: since.checked_add(duration)? };
        let stored = Stored { pause: pause.clone(), boot: boot_id().unwrap_or_default(), ends: uptime() + duration };
        self.record_event(|writer| {
            writer.put(&PAUSES, key(pause.id.as_ref()), &stored)?;
            Ok(self.about(&pause, What::Paused, format!("for {}", humantime::format_duration(duration))))
        })?;
        self.load_pauses()?;
        self.announce();
        Ok(pause)
    }

    /// Ends the pause of one resource, or every pause.
    pub fn resume(&self, id: Option<&Id>) -> Result<Vec<Pause>> {
        let mut ended = self.schedule.lock().board.pauses.clone();
        ended.retain(|pause| id.is_none() || pause.id.as_ref() == id);
        ended.iter().try_for_each(|pause| self.end(pause, "by hand"))?;
        self.load_pauses()?;
        self.announce();
        Ok(ended)
    }

    /// When the pause of the whole node ends.
    pub fn paused_until(&self) -> Option<Instant> {
        let schedule = self.schedule.lock();
        let whole = schedule.board.pauses.iter().position(|pause| pause.id.is_none())?;
        Some(schedule.pause_ends[whole]).filter(|end| *end > Instant::now())
    }

    pub(super) fn end_expired_pauses(&self) {
        let (mut schedule, now) = (self.schedule.lock(), Instant::now());
        let all = std::mem::take(&mut schedule.pause_ends).into_iter().zip(std::mem::take(&mut schedule.board.pauses));
        let (expired, left): (Vec<_>, Vec<_>) = all.partition(|(end, _)| *end <= now);
        (schedule.pause_ends, schedule.board.pauses) = left.into_iter().unzip();
        schedule.wake_drifted();
        drop(schedule);
        if let Err(error) = expired.iter().try_for_each(|(_, pause)| self.end(pause, "because its time is up")) {
            self.store_failed(&error);
        }
        self.announce();
    }

    fn end(&self, pause: &Pause, why: &str) -> Result<()> {
        self.record_event(|writer| {
            writer.delete(&PAUSES, key(pause.id.as_ref()))?;
            Ok(self.about(pause, What::Resumed, why.to_owned()))
        })
    }

    fn about(&self, pause: &Pause, what: What, how: String) -> Event {
        let summary = format!("{}{} {how}", if pause.id.is_none() { "the node is " } else { "" }, what.as_str());
        Event { id: pause.id.clone(), ..Event::new(what, self.schedule.lock().board.revision, summary) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_ends_on_time_whatever_the_clock_says() {
        let (minutes, at) =
            (|count: u64| Duration::from_secs(count * 60), |text: &str| text.parse::<Timestamp>().unwrap());
        let pause = Pause { id: None, since: at("2026-01-01T12:00:00Z"), until: at("2026-01-01T12:30:00Z") };
        let stored = Stored { pause, boot: "first".into(), ends: minutes(130) };
        assert_eq!(stored.remaining("first", minutes(110), at("2031-01-01T00:00:00Z")), minutes(20));
        assert_eq!(stored.remaining("first", minutes(131), at("2026-01-01T11:00:00Z")), minutes(0));
        assert_eq!(stored.remaining("second", minutes(1), at("2026-01-01T12:25:00Z")), minutes(5));
        assert_eq!(stored.remaining("second", minutes(1), at("2026-01-01T13:00:00Z")), minutes(0));
        assert_eq!(stored.remaining("second", minutes(10), at("1970-01-01T00:10:00Z")), minutes(20));
    }
}
