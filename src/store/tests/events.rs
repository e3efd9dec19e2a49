//! The history and its retention.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use super::*;
use crate::model::{Digest, Event, Id, What};
use crate::store::history::{self, Retention, Totals};

fn at(hours: i64) -> Timestamp {
    Timestamp::from_second(1_700_002_800).unwrap() + SignedDuration::from_hours(hours)
}

fn event(what: What, name: &str, hours: i64) -> Event {
    Event { id: Some(Id::new("file", name)), at: at(hours), ..Event::new(what, None, "changed") }
}

fn append(store: &Store, events: impl IntoIterator<Item = Event>) {
    let mut events: Vec<_> = events.into_iter().collect();
    store.write(|writer| history::append_all(writer, &mut events)).unwrap();
}

fn page(store: &Store, name: Option<&str>, before: Option<u64>, limit: usize) -> Vec<u64> {
    let id = name.map(|name| Id::new("file", name));
    store.read(|view| history::page(view, id.as_ref(), before, limit)).unwrap().iter().map(|it| it.seq).collect()
}

#[test]
fn events_are_paged_by_sequence_whatever_the_clock_said() {
    let store = Store::in_memory().unwrap();
    append(&store, [("/a", 5), ("/ab", -9), ("/a", 0), ("/b", 99), ("/a", 1)].map(|(n, h)| event(What::Changed, n, h)));
    assert_eq!(page(&store, None, None, 3), [5, 4, 3]);
    assert_eq!(page(&store, None, Some(3), 9), [2, 1]);
    assert_eq!(page(&store, Some("/a"), None, 9), [5, 3, 1]);
    assert_eq!(page(&store, Some("/a"), Some(5), 1), [3]);
    assert!(page(&store, Some("/a"), Some(0), 9).is_empty() && page(&store, None, None, 0).is_empty());
    let after_two = store.read(|view| history::since(view, 2, 2)).unwrap();
    assert_eq!(after_two.iter().map(|it| it.seq).collect::<Vec<_>>(), [3, 4]);
}

#[test]
fn activity_counts_changes_and_repairs_by_the_hour() {
    let store = Store::in_memory().unwrap();
    let done = [(What::Changed, 0), (What::Changed, 1), (What::Repaired, 1), (What::Failed, 2), (What::Repaired, 3)];
    append(&store, done.map(|(what, hours)| event(what, "/a", hours)));
    store.write(|writer| history::fold(writer, 5, 40)).unwrap();
    let hours = store.read(|view| history::activity(view, at(1))).unwrap();
    assert_eq!(
        hours.iter().map(|it| (it.changes, it.repairs, it.failures)).collect::<Vec<_>>(),
        [(1, 1, 0), (0, 0, 1), (0, 1, 0), (0, 40, 0)]
    );
    assert_eq!((hours[0].start, hours[2].start), (at(1), at(3)));
    assert_eq!(store.read(|view| history::get(view, 5)).unwrap().unwrap().repeats, 40);
}

#[test]
fn old_events_go_but_a_jump_of_the_clock_leaves_the_newest() {
    let store = Store::in_memory().unwrap();
    append(&store, (0..1500).map(|n| event(What::Repaired, "/a", if n < 300 { 0 } else { 24 * 80 })));
    let trim = |days: i64| history::trim(&store, Retention::default(), at(24 * days)).unwrap();
    assert!(!trim(89) && !trim(-20_000));
    assert_eq!(store.commits(), 1);
    assert!(trim(91));
    assert_eq!(page(&store, Some("/a"), None, 9999).len(), 1200);
    assert!(trim(9000) && !trim(9000));
    assert_eq!(page(&store, None, None, 9999), (501..=1500).rev().collect::<Vec<_>>());
}

#[test]
fn size_counts_each_displaced_content_once_and_gives_up_contents_before_the_newest_events() {
    let store = Store::in_memory().unwrap();
    let content = |n: u64| Content { digest: Digest::of(&n.to_le_bytes()), len: 1 << 20, sealed: false };
    let displacing =
        |n| Event { before: Some(content(n)), after: Some(content(999)), ..event(What::Repaired, "/a", 0) };
    let trim = || history::trim(&store, Retention { age: Duration::MAX, bytes: 41 << 19 }, at(0)).unwrap();
    append(&store, (0..100).map(|_| displacing(0)));
    assert!(!trim());
    append(&store, (1..=50).map(displacing));
    assert!(trim());
    let kept = |n: &u64| store.read(|view| history::refers_to(view, &content(*n).digest)).unwrap();
    assert_eq!((0..1000).filter(kept).collect::<Vec<_>>(), (31..=50).chain([999]).collect::<Vec<_>>());
    assert_eq!(page(&store, None, None, 999).len(), 150);
}

#[test]
fn the_running_size_is_that_of_what_is_left() {
    let mut random = fastrand::Rng::with_seed(7);
    let mut content = || {
        let n = random.u8(..200);
        (!n.is_multiple_of(3)).then(|| Content { digest: Digest::of(&[n]), len: u64::from(n), sealed: false })
    };
    let events = (0..1800).map(|_| Event { before: content(), after: content(), ..event(What::Changed, "/a", 0) });
    let (trimmed, fresh) = (Store::in_memory().unwrap(), Store::in_memory().unwrap());
    append(&trimmed, events);
    trimmed.write(|writer| [5, 1700].iter().try_for_each(|seq| history::fold(writer, *seq, 300))).unwrap();
    let size = |store: &Store| store.read(Totals::of).unwrap().bytes;
    let bytes = size(&trimmed) * 3 / 4;
    assert!(history::trim(&trimmed, Retention { age: Duration::MAX, bytes }, at(0)).unwrap());
    append(&fresh, trimmed.read(|view| history::since(view, 0, 9999)).unwrap());
    assert!(size(&trimmed) == size(&fresh) && (bytes - 1000..=bytes).contains(&size(&fresh)));
}
