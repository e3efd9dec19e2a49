//! Pauses, which let an operator work on the host and which end by themselves whatever the clock does.

use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use super::parts::Engine;
use super::records::{Head, select};
use crate::host::boot::boot_id;
use crate::model::{Event, Id, Pause, What};
use crate::store::{Store, Table, View};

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

/// The stored pauses that have not ended, each with its end on the monotonic clock.
fn load(store: &Store) -> Result<Vec<(Pause, Instant)>> {
    let stored = store.read(|view| select(view, &PAUSES, |_| true))?;
    let boot = if stored.is_empty() { String::new() } else { boot_id().unwrap_or_default() };
    let left = stored.into_iter().map(|(_, it)| (it.remaining(&boot, uptime(), Timestamp::now()), it.pause));
    Ok(left.filter(|(left, _)| !left.is_zero()).map(|(left, pause)| (pause, Instant::now() + left)).collect())
}

/// The pause of the same thing that ends later than one of this length would.
pub fn longer_pause(engine: &Engine, id: Option<&Id>, duration: Duration) -> Result<Option<Pause>> {
    let is_longer = |(pause, end): &(Pause, Instant)| {
        pause.id.as_ref() == id && end.saturating_duration_since(Instant::now()) > duration
    };
    Ok(load(&engine.store)?.into_iter().find(is_longer).map(|(pause, _)| pause))
}

pub fn pause(engine: &Engine, id: Option<Id>, duration: Duration) -> Result<Pause> {
    let since = Timestamp::now();
    let pause = Pause { id, since, until: since.checked_add(duration)? };
    let stored = Stored { pause: pause.clone(), boot: boot_id().unwrap_or_default(), ends: uptime() + duration };
    engine.recorder.event(|writer| {
        writer.put(&PAUSES, key(pause.id.as_ref()), &stored)?;
        event(writer, &pause, What::Paused, &format!("for {}", humantime::format_duration(duration)))
    })?;
    reload(engine).map(|()| pause)
}

/// Ends the pause of one resource, or every pause.
pub fn resume(engine: &Engine, id: Option<&Id>) -> Result<Vec<Pause>> {
    let mut ended = engine.scheduler.pauses().list();
    ended.retain(|pause| id.is_none() || pause.id.as_ref() == id);
    record_ends(engine, &ended, "by hand")?;
    reload(engine).map(|()| ended)
}

/// Gives the schedule the stored pauses.
pub fn reload(engine: &Engine) -> Result<()> {
    engine.scheduler.set_pauses(load(&engine.store)?);
    engine.status.announce();
    Ok(())
}

pub fn record_ends(engine: &Engine, pauses: &[Pause], why: &str) -> Result<()> {
    pauses.iter().try_for_each(|pause| {
        engine.recorder.event(|writer| {
            writer.delete(&PAUSES, key(pause.id.as_ref()))?;
            event(writer, pause, What::Resumed, why)
        })
    })
}

fn event(view: &impl View, pause: &Pause, what: What, how: &str) -> Result<Event> {
    let summary = format!("{}{} {how}", if pause.id.is_none() { "the node is " } else { "" }, what.as_str());
    Ok(Event { id: pause.id.clone(), ..Event::new(what, Head::read(view)?.revision, summary) })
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
