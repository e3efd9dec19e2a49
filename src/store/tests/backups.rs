//! Backup, verify and restore.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use jiff::Timestamp;

use super::*;
use crate::model::Digest;
use crate::store::restore::{next_floor, restore_on};
use crate::store::{RestoreError, meta, restore, verify};

#[test]
fn a_backup_taken_during_writes_is_consistent_and_is_itself_a_database() {
    let (scratch, other) = (Scratch::new(), Scratch::new());
    let store = scratch.open();
    let content = import(&store, &noise(1, 400_000), false);
    let both =
        |n: u32| store.write(|writer| [b"a", b"z"].iter().try_for_each(|key| writer.put(&NOTES, *key, &n.to_string())));
    both(0).unwrap();
    let done = AtomicBool::new(false);
    let backup = std::thread::scope(|scope| {
        scope.spawn(|| (1..).take_while(|_| !done.load(SeqCst)).for_each(|n| both(n).unwrap()));
        let backup = scope.spawn(|| back_up(&store, &scratch.path("backup"))).join();
        done.store(true, SeqCst);
        backup.unwrap()
    });
    assert_eq!((store.last_backup().unwrap(), backup.needs_key), (Some(backup.at), false));
    assert_eq!(verify(&scratch.path("backup")).unwrap().bytes, backup.bytes);
    assert!(verify(&scratch.database()).unwrap_err().to_string().contains("in use"));

    fs::create_dir(other.state()).unwrap();
    fs::copy(scratch.path("backup"), other.database()).unwrap();
    let copy = other.open();
    assert!(get(&copy, "a").is_some() && get(&copy, "a") == get(&copy, "z"));
    assert!(read_blob(&copy, &content).unwrap() == noise(1, 400_000));
    put(&copy, "a", "goes on");
    drop(copy);
    verify(&other.database()).unwrap();
}

#[test]
fn any_flipped_bit_or_truncation_of_a_backup_is_refused_and_changes_nothing() {
    let scratch = Scratch::new();
    let store = scratch.open();
    put(&store, "a", "1");
    import(&store, &noise(1, 20_000), false);
    back_up(&store, &scratch.path("backup"));
    drop(store);
    let (whole, live) = (fs::read(scratch.path("backup")).unwrap(), fs::read(scratch.database()).unwrap());
    let mut random = fastrand::Rng::with_seed(3);
    for round in 0..90 {
        let mut bytes = whole.clone();
        match round % 3 {
            0 => bytes.truncate(if round == 0 { 0 } else { random.usize(..whole.len()) }),
            1 => bytes[random.usize(..4096)] ^= 1 << random.u8(..8),
            _ => bytes[random.usize(..whole.len())] ^= 1 << random.u8(..8),
        }
        fs::write(scratch.path("bad"), &bytes).unwrap();
        assert!(verify(&scratch.path("bad")).unwrap_err().to_string().contains("is damaged"), "round {round}");
        assert!(matches!(restore(&scratch.state(), &scratch.path("bad"), true), Err(RestoreError::Refused(_))));
        assert!(fs::read(scratch.path("bad")).unwrap() == bytes);
    }
    assert!(fs::read(scratch.database()).unwrap() == live);
    assert_eq!(fs::read_dir(scratch.state()).unwrap().count(), 2);
}

#[test]
fn verify_finds_a_blob_that_is_not_what_its_digest_says() {
    let store = Store::in_memory().unwrap();
    store.write(|writer| writer.put_blob(&Content::of(b"this"), b"that")).unwrap();
    assert!(store.verify().unwrap_err().to_string().contains("does not match its digest"));
}

#[test]
fn restore_needs_the_database_closed_and_force_only_over_a_sound_one_with_a_state() {
    let (scratch, blank) = (Scratch::new(), Scratch::new());
    let backup = scratch.path("backup");
    let store = scratch.open();
    put(&store, "a", "then");
    back_up(&store, &backup);
    put(&store, "a", "now");
    assert!(matches!(restore(&scratch.state(), &backup, true), Err(RestoreError::Held(Some(_)))));
    drop(store);
    assert!(restore(&scratch.state(), &backup, false).unwrap_err().to_string().contains("--force"));

    let before = fs::read(scratch.database()).unwrap();
    let replaced = restore(&scratch.state(), &backup, true).unwrap().replaced.unwrap();
    assert!(fs::read(replaced).unwrap() == before);
    assert_eq!(get(&scratch.open(), "a").as_deref(), Some("then"));

    fs::write(scratch.database(), "damaged").unwrap();
    assert_eq!(fs::read(restore(&scratch.state(), &backup, false).unwrap().replaced.unwrap()).unwrap(), b"damaged");
    drop(blank.open());
    restore(&blank.state(), &backup, false).unwrap();
}

#[test]
fn a_newer_backup_is_refused() {
    let (scratch, store) = (Scratch::new(), Store::in_memory().unwrap());
    store.write(|writer| writer.put(&meta::FORMATS, b"", &(meta::FORMAT + 1))).unwrap();
    back_up(&store, &scratch.path("backup"));
    assert!(restore(&scratch.state(), &scratch.path("backup"), true).unwrap_err().to_string().contains("newer"));
    assert!(!Store::exists(&scratch.state()));
}

#[test]
fn restore_discards_the_cache_and_on_another_machine_what_belongs_to_this_one() {
    const TABLES: [Table<u8>; 3] = [Table::new("cache.a"), Table::new("machine.a"), Table::new("revisions")];
    let (scratch, store) = (Scratch::new(), Store::in_memory().unwrap());
    import(&store, b"sensitive", true);
    store.write(|writer| TABLES.iter().try_for_each(|table| writer.put(table, b"", &1))).unwrap();
    assert!(back_up(&store, &scratch.path("backup")).needs_key);
    for (machine, expected) in [(meta::this_machine(), [0, 1, 1]), (Digest::of(b"another"), [0, 0, 1])] {
        let restored = restore_on(machine, &scratch.state(), &scratch.path("backup"), true).unwrap();
        assert_eq!((restored.same_machine, restored.key_missing), (expected[1] == 1, true));
        let store = scratch.open();
        assert_eq!(TABLES.map(|table| store.read(|view| view.count(&table)).unwrap()), expected);
    }
}

#[test]
fn each_restore_moves_the_version_floor_on() {
    let (scratch, store) = (Scratch::new(), Store::in_memory().unwrap());
    back_up(&store, &scratch.path("backup"));
    let floor = || {
        restore(&scratch.state(), &scratch.path("backup"), true).unwrap();
        scratch.open().version_floor().unwrap()
    };
    let (first, second) = (floor(), floor());
    assert!(store.version_floor().unwrap() == 0 && first > 1 << 40 && second >= first + (1 << 40) && second < 1 << 53);
    let in_1970 = |random| next_floor(first, Timestamp::UNIX_EPOCH, random);
    assert!(in_1970(0) >= first + (1 << 40) && in_1970(u64::MAX) > in_1970(0));
}
