//! What every world promises.

use std::collections::{BTreeMap, BTreeSet};

use super::*;
use crate::world::key::MAX_KEY_BYTES;
use crate::world::subscribers::{QUEUED_BYTES, QUEUED_UPDATES};

/// Each gets an empty world.
pub const SUITE: &[fn(&dyn World)] = &[
    values_come_back_byte_for_byte_and_empty_is_not_absent,
    global_and_mapped_keys_do_not_collide,
    a_listing_is_ordered_and_pages,
    random_writes_agree_with_a_map,
    racing_increments_lose_nothing,
    what_is_past_a_limit_is_refused,
    a_key_is_our_own_until_someone_else_writes_it,
];

fn values_come_back_byte_for_byte_and_empty_is_not_absent(world: &dyn World) {
    let key = Key::global("a b/ü?#%");
    assert_eq!(value(world, &key), None);
    for text in ["", " 1.10\r\n\n", "\0\u{feff}{{ 7*7 }}"] {
        let version = set(world, &key, text);
        assert!(world.get(&key).unwrap() == Some(Entry { value: text.into(), version }));
    }
    // On a loaded machine, the largest value may land only after its write has timed out.
    let largest = "x".repeat(MAX_VALUE_BYTES);
    wait_until("the largest value", || {
        let written = write(world, &key, Some(&largest), Expect::Any);
        assert!(matches!(written, Ok(_) | Err(WorldError::Unavailable(_))), "{written:?}");
        value(world, &key).as_ref() == Some(&largest)
    });
}

fn global_and_mapped_keys_do_not_collide(world: &dyn World) {
    let keys = [Key::mapped("a", "n2"), Key::mapped("a", "n1"), Key::mapped("a/n1", "x"), Key::mapped("ab", "n1")];
    for (number, key) in keys.iter().chain(&[Key::global("a"), Key::global("a/n1")]).enumerate() {
        set(world, key, &number.to_string());
    }
    let nodes: Vec<_> = world.mapped("a").unwrap().into_iter().map(|(node, entry)| node + "=" + &entry.value).collect();
    assert_eq!(nodes, ["n1=1", "n2=0"]);
    assert_eq!(value(world, &Key::global("a")).unwrap(), "4");
    assert_eq!(world.list(true, "", None, 10).unwrap().len(), 4);
    assert_eq!(world.list(false, "", None, 10).unwrap().len(), 2);
}

fn a_listing_is_ordered_and_pages(world: &dyn World) {
    for name in ["b/2", "a", "b/10", "b", "c", "b/1"] {
        set(world, &Key::global(name), "");
    }
    let page = |after: Option<&str>, limit| -> Vec<_> {
        let found = world.list(false, "b/", after.map(Key::global).as_ref(), limit).unwrap();
        found.into_iter().map(|(key, _)| key.name).collect()
    };
    assert_eq!(page(None, 2), ["b/1", "b/10"]);
    assert_eq!(page(Some("b/10"), 2), ["b/2"]);
    assert_eq!(page(Some("a"), 9), ["b/1", "b/10", "b/2"]);
    assert!(page(Some("b/2"), 9).is_empty() && page(None, 0).is_empty());
}

fn random_writes_agree_with_a_map(world: &dyn World) {
    let (mut random, mut updates) = (fastrand::Rng::with_seed(3), world.subscribe());
    let keys = [Key::global("a"), Key::global("b"), Key::mapped("a", "n")];
    let (mut model, mut newest) = (BTreeMap::<&Key, Entry>::new(), 0);
    for step in 0..120 {
        let key = &keys[random.usize(..keys.len())];
        let (value, current) = ((random.u8(..3) > 0).then(|| step.to_string()), model.get(key).map(|it| it.version));
        let (expect, holds) = match random.u8(..5) {
            0 => (Expect::Absent, current.is_none()),
            1 => (Expect::Version(current.unwrap_or(0)), current.is_some()),
            2 => (Expect::Version(current.map_or(u64::MAX, |version| version - 1)), false),
            _ => (Expect::Any, true),
        };
        let result = write(world, key, value.as_deref(), expect);
        if holds {
            let Written { version, existed } = result.unwrap();
            assert_eq!(existed, current.is_some(), "step {step}");
            if existed || value.is_some() {
                assert!(version > std::mem::replace(&mut newest, version), "step {step}");
                let update = Update::Key { key: key.clone(), value: value.as_deref().map(Arc::from), version };
                assert_eq!(next(&mut updates), update, "step {step}");
            }
            model.remove(key);
            model.extend(value.map(|value| (key, Entry { value, version })));
        } else {
            assert_eq!(result, Err(WorldError::Conflict { current }), "step {step}");
        }
        assert_eq!(world.get(key).unwrap().as_ref(), model.get(key), "step {step}");
    }
    assert!(updates.is_empty());
}

fn racing_increments_lose_nothing(world: &dyn World) {
    let key = Key::global("count");
    let increment = || loop {
        let read = world.get(&key).unwrap();
        let count = read.as_ref().map_or(0, |entry| entry.value.parse().unwrap()) + 1;
        match write(world, &key, Some(&count.to_string()), Expect::unchanged(read.as_ref())) {
            Err(WorldError::Conflict { .. }) => {}
            result => return result.unwrap().version,
        }
    };
    let versions: BTreeSet<_> = std::thread::scope(|scope| {
        let writers = [(); 4].map(|()| scope.spawn(|| [(); 8].map(|()| increment())));
        writers.into_iter().flat_map(|writer| writer.join().unwrap()).collect()
    });
    assert_eq!((value(world, &key).unwrap().as_str(), versions.len()), ("32", 32));
}

fn what_is_past_a_limit_is_refused(world: &dyn World) {
    for key in [Key::global(""), Key::global("a\0b"), Key::global("a\n"), Key::mapped("a", ""), Key::mapped("a", "b/c")]
    {
        assert!(matches!(write(world, &key, Some("v"), Expect::Any), Err(WorldError::Invalid(_))), "{key:?}");
        assert!(matches!(world.get(&key), Err(WorldError::Invalid(_))), "{key:?}");
    }
    for (name, text) in [("k".repeat(MAX_KEY_BYTES + 1), String::new()), ("k".into(), "v".repeat(MAX_VALUE_BYTES + 1))]
    {
        assert!(matches!(write(world, &Key::global(name), Some(&text), Expect::Any), Err(WorldError::TooLarge(_))));
    }
    assert!(world.list(false, "", None, 1).unwrap().is_empty());
    set(world, &Key::global("k".repeat(MAX_KEY_BYTES)), "v");
}

fn a_key_is_our_own_until_someone_else_writes_it(world: &dyn World) {
    let key = Key::global("k");
    for value in [Some("same"), None] {
        let ours = Write { key: key.clone(), value: value.map(str::to_owned), expect: Expect::Any };
        world.submit_own(ours).blocking_recv().unwrap().unwrap();
        assert!(world.is_own(&key).unwrap());
        set(world, &key, "same");
        write(world, &key, value, Expect::Any).unwrap();
        assert!(!world.is_own(&key).unwrap());
    }
}

#[test]
fn a_stalled_subscriber_holds_a_bounded_amount_and_is_told_what_it_missed() {
    let subscribers = subscribers::Subscribers::default();
    let (mut stalled, mut prompt) = (subscribers.subscribe(), subscribers.subscribe());
    let mut change = |size| {
        subscribers.changed(Key::global("k"), Some(Entry { value: "x".repeat(size), version: 1 }), 1);
        assert!(matches!(prompt.try_recv(), Ok(Update::Key { .. })));
    };
    let fit = QUEUED_BYTES / MAX_VALUE_BYTES;
    (0..fit * 3).for_each(|_| change(MAX_VALUE_BYTES));
    let held: Vec<_> = std::iter::from_fn(|| stalled.try_recv().ok()).map(|update| update == Update::Missed).collect();
    assert_eq!(held, [vec![false; fit], vec![true]].concat());

    (0..QUEUED_UPDATES + 5).for_each(|_| change(1));
    assert_eq!(stalled.try_recv(), Err(broadcast::error::TryRecvError::Lagged(5)));
}
