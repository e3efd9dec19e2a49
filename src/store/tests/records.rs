//! Opening, transactions and tables.

use std::ops::Bound::{Excluded, Included};
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use super::*;
use crate::store::{OpenError, Writer, holder, meta, stamp};

#[test]
fn records_and_lazy_commits_outlive_a_clean_close() {
    let scratch = Scratch::new();
    assert!(!Store::exists(&scratch.state()));
    let store = scratch.open();
    put(&store, "a", "durable");
    store.write_lazily(|writer| writer.put(&NOTES, b"b", &"lazy".to_owned())).unwrap();
    drop(store);
    let store = scratch.open();
    assert_eq!(
        [get(&store, "a"), get(&store, "b"), get(&store, "c")],
        [Some("durable".into()), Some("lazy".into()), None]
    );
}

#[test]
fn the_state_directory_and_its_files_are_private() {
    let scratch = Scratch::new();
    fs::create_dir(scratch.state()).unwrap();
    fs::set_permissions(scratch.state(), fs::Permissions::from_mode(0o755)).unwrap();
    let store = scratch.open();
    put(&store, "key", &store.vault().public_keys().unwrap().age);
    drop(store);
    assert_eq!(scratch.state().metadata().unwrap().mode() & 0o777, 0o700);
    let modes: Vec<_> =
        fs::read_dir(scratch.state()).unwrap().map(|it| it.unwrap().metadata().unwrap().mode() & 0o777).collect();
    assert_eq!(modes, [0o600; 3]);
}

#[test]
fn an_error_discards_the_whole_transaction() {
    let store = Store::in_memory().unwrap();
    let result: anyhow::Result<()> = store.write(|writer| {
        writer.put(&NOTES, b"a", &"1".to_owned())?;
        anyhow::bail!("no")
    });
    assert_eq!(result.unwrap_err().to_string(), "no");
    assert_eq!(get(&store, "a"), None);
}

#[test]
fn a_writer_sees_its_own_changes_and_can_read_while_it_scans() {
    const OTHER: Table<u8> = Table::new("other");
    let store = Store::in_memory().unwrap();
    let seen = store.write(|writer| {
        for key in ["a", "b", "c", "d"] {
            writer.put(&NOTES, key.as_bytes(), &key.to_uppercase())?;
        }
        writer.delete(&NOTES, b"b")?;
        let mut seen = Vec::new();
        writer.scan(&NOTES, (Included(b"a"), Excluded(b"d")), true, |key, value| {
            seen.push((value, writer.get(&NOTES, key)?.is_some(), writer.count(&OTHER)?));
            Ok(true)
        })?;
        writer.clear(&NOTES)?;
        writer.put(&NOTES, b"z", &"after".to_owned())?;
        Ok(seen)
    });
    assert_eq!(seen.unwrap(), [("C".to_owned(), true, 0), ("A".to_owned(), true, 0)]);
    assert_eq!(store.read(|view| view.count(&NOTES)).unwrap(), 1);
}

#[test]
fn a_session_that_changes_nothing_writes_nothing() {
    let scratch = Scratch::new();
    put(&scratch.open(), "a", "1");
    let before = stamp::Version::at(&scratch.database());
    let store = scratch.open();
    assert_eq!(get(&store, "a").as_deref(), Some("1"));
    store.write(|writer| writer.delete(&NOTES, b"missing")).unwrap();
    store.collect(&Default::default()).unwrap();
    assert_eq!(store.commits(), 0);
    drop(store);
    assert_eq!(stamp::Version::at(&scratch.database()), before);
    assert!(stamp::is_as_closed(&scratch.state(), &fs::File::open(scratch.database()).unwrap()));
}

#[test]
fn pages_that_a_reader_writes_out_are_not_taken_for_another_programs_doing() {
    let scratch = Scratch::new();
    let store = scratch.open();
    let keys = || (0..8_000u32).map(u32::to_be_bytes);
    let fill = |writer: &mut Writer, count| {
        keys().take(count).try_for_each(|key| writer.put(&NOTES, &key, &count.to_string().repeat(250)))
    };
    store.write(|writer| fill(writer, 8_000)).unwrap();
    store.write_lazily(|writer| fill(writer, 1_000)).unwrap();
    let before = stamp::Version::at(&scratch.database());
    crate::host::fs::wait_for_tick();
    store.read(|view| keys().try_for_each(|key| view.get(&NOTES, &key).map(drop))).unwrap();
    assert_ne!(stamp::Version::at(&scratch.database()), before, "reading wrote nothing, so this shows nothing");
    drop(store);
    assert!(stamp::is_as_closed(&scratch.state(), &fs::File::open(scratch.database()).unwrap()));
}

#[test]
fn a_second_opener_is_told_who_holds_the_database() {
    let scratch = Scratch::new();
    let store = scratch.open();
    assert!(matches!(Store::open(&scratch.state()), Err(OpenError::Held)));
    let who = holder(&scratch.state()).unwrap();
    assert!(who.starts_with(&format!("pid {} (holdfast", std::process::id())), "{who}");
    drop(store);
    assert_eq!(holder(&scratch.state()), None);
    scratch.open();
}

#[test]
fn a_newer_format_is_refused_and_left_untouched() {
    let scratch = Scratch::new();
    let store = scratch.open();
    store.write(|writer| writer.put(&meta::FORMATS, b"", &(meta::FORMAT + 1))).unwrap();
    let not_closed = fs::read(scratch.database()).unwrap();
    drop(store);
    for bytes in [fs::read(scratch.database()).unwrap(), not_closed] {
        fs::write(scratch.database(), &bytes).unwrap();
        assert!(scratch.refusal().contains("newer"));
        assert!(fs::read(scratch.database()).unwrap() == bytes);
    }
}

#[test]
fn writers_on_several_threads_all_land() {
    let store = Store::in_memory().unwrap();
    const COUNT: Table<u32> = Table::new("count");
    let add = || store.write(|writer| writer.put(&COUNT, b"", &(writer.get(&COUNT, b"")?.unwrap_or(0) + 1))).unwrap();
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..25).for_each(|_| add()));
        }
    });
    assert_eq!(store.read(|view| view.get(&COUNT, b"")).unwrap(), Some(100));
    assert_eq!(store.commits(), 100);
}
