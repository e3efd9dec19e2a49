//! Damage, full disks and power cuts.

use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use super::*;
use crate::store::{OpenError, is_full};

fn filled(scratch: &Scratch) -> Vec<u8> {
    let store = scratch.open();
    let fill = |writer: &mut crate::store::Writer| {
        (0..400).try_for_each(|n| writer.put(&NOTES, format!("key {n}").as_bytes(), &format!("value {n} ").repeat(9)))
    };
    store.write(fill).unwrap();
    store.compact().unwrap();
    drop(store);
    fs::read(scratch.database()).unwrap()
}

#[test]
fn an_empty_truncated_or_foreign_file_is_reported_with_the_way_out_and_kept() {
    let scratch = Scratch::new();
    let whole = filled(&scratch);
    let mut random = fastrand::Rng::with_seed(1);
    let cuts = [0, 100, 4096, whole.len() - 4096].into_iter().chain((0..12).map(|_| random.usize(..whole.len())));
    for bytes in cuts.map(|len| whole[..len].to_vec()).chain([noise(1, 50_000), vec![0; 50_000]]) {
        fs::write(scratch.database(), &bytes).unwrap();
        let refusal = scratch.refusal();
        assert!(refusal.contains("is damaged") && refusal.contains("holdfast restore"), "{}: {refusal}", bytes.len());
        assert!(fs::read(scratch.database()).unwrap() == bytes);
    }
}

#[test]
fn a_flipped_bit_or_a_zeroed_page_is_reported_or_harmless() {
    let scratch = Scratch::new();
    let whole = filled(&scratch);
    let mut random = fastrand::Rng::with_seed(2);
    let mut reported = 0;
    for round in 0..120 {
        let mut bytes = whole.clone();
        match round % 4 {
            0 => bytes[random.usize(..whole.len() / 4096) * 4096..][..4096].fill(0),
            1 => bytes[random.usize(..320)] ^= 1 << random.u8(..8),
            _ => bytes[random.usize(..whole.len())] ^= 1 << random.u8(..8),
        }
        fs::write(scratch.database(), &bytes).unwrap();
        let Ok(store) = Store::open(&scratch.state()) else {
            assert!(scratch.refusal().contains("is damaged"), "round {round}: {}", scratch.refusal());
            assert!(fs::read(scratch.database()).unwrap() == bytes);
            reported += 1;
            continue;
        };
        for n in 0..400 {
            assert_eq!(get(&store, &format!("key {n}")), Some(format!("value {n} ").repeat(9)), "round {round}");
        }
    }
    assert!(reported > 30, "only {reported}");
}

#[test]
fn damage_to_an_open_database_is_an_error_not_a_wrong_value() {
    let scratch = Scratch::new();
    let at = find(&filled(&scratch), "value 217 ").unwrap();
    let store = scratch.open();
    fs::File::options().write(true).open(scratch.database()).unwrap().write_all_at(b"V", at as u64).unwrap();
    let error = store.read(|view| view.get(&NOTES, b"key 217")).unwrap_err();
    assert!(error.to_string().contains("fails its checksum"), "{error}");
    assert!(store.verify().unwrap_err().to_string().contains("was damaged"));
    drop(store);
    assert!(scratch.refusal().contains("is damaged"));
}

#[test]
fn damage_that_nobody_read_refuses_the_next_write_and_the_next_open() {
    let scratch = Scratch::new();
    let at = find(&filled(&scratch), "value 217 ").unwrap();
    let store = scratch.open();
    fs::File::options().write(true).open(scratch.database()).unwrap().write_all_at(b"V", at as u64).unwrap();
    let error = store.write(|writer| writer.put(&NOTES, b"a", &"1".to_owned())).unwrap_err();
    assert!(error.to_string().contains("holdfast restore"), "{error}");
    assert!(store.incident().unwrap().refuses_writes);
    drop(store);
    assert!(scratch.refusal().contains("is damaged"));
}

#[test]
fn after_a_full_disk_reads_go_on_and_writes_come_back() {
    let scratch = Scratch::new();
    let full = Arc::new(AtomicBool::new(false));
    let is_on = full.clone();
    let tick = move || if is_on.load(SeqCst) { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) };
    let store = Store::open_with_faults(&scratch.state(), tick).unwrap();
    put(&store, "a", "kept");
    full.store(true, SeqCst);
    for _ in 0..3 {
        let error = store.write(|writer| writer.put(&NOTES, b"b", &"refused".to_owned())).unwrap_err();
        assert!(is_full(&error) && error.to_string().contains(scratch.state().to_str().unwrap()), "{error}");
        assert_eq!((get(&store, "a").as_deref(), get(&store, "b")), (Some("kept"), None));
        assert!(matches!(Store::open(&scratch.state()), Err(OpenError::Held)));
    }
    assert!(is_full(&store.import(&mut &noise(1, 900_000)[..], false).unwrap_err()));
    assert_eq!(store.epoch(), 1);
    full.store(false, SeqCst);
    put(&store, "b", "taken");
    drop(store);
    assert_eq!(get(&scratch.open(), "b").as_deref(), Some("taken"));
}

#[test]
fn a_power_cut_at_any_step_keeps_each_acknowledged_commit_whole() {
    let blob = noise(3, 150_000);
    for stop in 0.. {
        let scratch = Scratch::new();
        let steps = Arc::new(AtomicUsize::new(0));
        let counted = steps.clone();
        let tick = move || if counted.fetch_add(1, SeqCst) < stop { Ok(()) } else { Err(io::Error::other("no power")) };
        let store = Store::open_with_faults(&scratch.state(), tick).unwrap();
        let commit = |round: &u32| -> anyhow::Result<()> {
            store.import(&mut &blob[..], false)?;
            store.write(|writer| [b"a", b"b"].iter().try_for_each(|key| writer.put(&NOTES, *key, &round.to_string())))
        };
        let acknowledged = (1..=2).take_while(|round| commit(round).is_ok()).last();
        drop(store);

        let store = scratch.open();
        assert_eq!(get(&store, "a"), get(&store, "b"));
        assert!(get(&store, "a") >= acknowledged.map(|round| round.to_string()), "stopped at {stop}");
        if acknowledged.is_some() {
            assert!(read_blob(&store, &Content::of(&blob)).unwrap() == blob);
        }
        if steps.load(SeqCst) <= stop {
            assert!(stop > 10 && acknowledged == Some(2));
            break;
        }
    }
}

#[test]
fn a_power_cut_loses_lazy_commits_unless_a_durable_one_followed() {
    for follow in [false, true] {
        let scratch = Scratch::new();
        let cut = Arc::new(AtomicBool::new(false));
        let is_cut = cut.clone();
        let tick = move || if is_cut.load(SeqCst) { Err(io::Error::other("no power")) } else { Ok(()) };
        let store = Store::open_with_faults(&scratch.state(), tick).unwrap();
        store.write_lazily(|writer| writer.put(&NOTES, b"a", &"lazy".to_owned())).unwrap();
        if follow {
            store.write(|_| Ok(())).unwrap();
        }
        cut.store(true, SeqCst);
        drop(store);
        assert_eq!(get(&scratch.open(), "a").is_some(), follow);
    }
}
