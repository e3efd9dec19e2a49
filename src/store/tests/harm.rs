//! The open database is deleted, replaced or written to by another program.

use std::collections::BTreeMap;
use std::os::unix::fs::{FileExt, MetadataExt};

use super::*;

fn try_put(store: &Store, key: &str, value: &str) -> anyhow::Result<()> {
    store.write(|writer| writer.put(&NOTES, key.as_bytes(), &value.to_owned()))
}

fn files_set_aside(scratch: &Scratch) -> Vec<Vec<u8>> {
    let paths = fs::read_dir(scratch.state()).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.to_str().unwrap().contains(".found-")).map(|path| fs::read(path).unwrap()).collect()
}

#[test]
fn whatever_is_done_to_the_file_no_acknowledged_write_is_lost_and_no_other_file_destroyed() {
    for seed in 0..12 {
        let mut random = fastrand::Rng::with_seed(seed);
        let scratch = Scratch::new();
        let store = scratch.open();
        put(&store, "first", "1");
        back_up(&store, &scratch.path("backup"));
        drop(store);
        let store = scratch.open();
        store.guard_against_harm();
        let backup = fs::read(scratch.path("backup")).unwrap();
        let mut acknowledged = BTreeMap::new();
        for step in 0..6 {
            let lazy = format!("lazy {step}");
            store.write_lazily(|writer| writer.put(&NOTES, lazy.as_bytes(), &lazy)).unwrap();
            let mut foreign = None;
            match random.u8(..7) {
                0 => fs::remove_file(scratch.database()).unwrap(),
                1 => fs::remove_dir_all(scratch.state()).unwrap(),
                2 => fs::rename(scratch.state(), scratch.path(&format!("moved {step}"))).unwrap(),
                3 => {
                    fs::write(scratch.path("other"), foreign.insert(noise(step, 9000))).unwrap();
                    fs::rename(scratch.path("other"), scratch.database()).unwrap();
                }
                4 => fs::write(scratch.database(), foreign.insert(backup.clone())).unwrap(),
                5 => fs::write(scratch.database(), foreign.insert(Vec::new())).unwrap(),
                _ => {
                    let file = fs::File::options().write(true).open(scratch.database()).unwrap();
                    let len = file.metadata().unwrap().len() as usize;
                    file.write_all_at(&vec![0; len - 4096], 4096).unwrap();
                }
            }
            let key = format!("key {step}");
            // The database is small enough to be kept in memory, so every kind of harm can be mended.
            try_put(&store, &key, "kept").unwrap_or_else(|error| panic!("seed {seed}, step {step}: {error:#}"));
            acknowledged.extend([(key, "kept".to_owned()), (lazy.clone(), lazy)]);
            assert!(!store.incident().unwrap().refuses_writes);
            assert!(foreign.is_none_or(|bytes| files_set_aside(&scratch).contains(&bytes)), "seed {seed}, step {step}");
            assert!(matches!(Store::open(&scratch.state()), Err(crate::store::OpenError::Held)));
        }
        store.verify().unwrap();
        assert_eq!(store.incident(), None);
        drop(store);
        let store = scratch.open();
        for (key, value) in acknowledged {
            assert_eq!(get(&store, &key), Some(value), "seed {seed}");
        }
    }
}

#[test]
fn a_write_during_which_the_file_is_deleted_or_overwritten_is_saved() {
    let harms: [fn(&Path); 2] = [|file| fs::remove_file(file).unwrap(), |file| fs::write(file, "").unwrap()];
    for harm in harms {
        let scratch = Scratch::new();
        let store = scratch.open();
        store.guard_against_harm();
        put(&store, "before", "1");
        let write = store.write(|writer| {
            writer.put(&NOTES, b"during", &"2".to_owned())?;
            harm(&scratch.database());
            Ok(())
        });
        write.unwrap();
        drop(store);
        let store = scratch.open();
        assert_eq!([get(&store, "before"), get(&store, "during")], [Some("1".into()), Some("2".into())]);
    }
}

#[test]
fn an_older_copy_over_a_database_too_large_for_memory_is_left_as_it_is_and_writes_are_refused() {
    let scratch = Scratch::new();
    let store = scratch.open();
    store.guard_against_harm();
    import(&store, &noise(1, 9 << 20), false);
    put(&store, "a", "old");
    let older = fs::read(scratch.database()).unwrap();
    put(&store, "a", "new");
    fs::write(scratch.database(), &older).unwrap();
    let refusal = try_put(&store, "b", "1").unwrap_err().to_string();
    assert!(refusal.contains("was overwritten") && refusal.contains("holdfast restore"), "{refusal}");
    assert!(store.incident().unwrap().refuses_writes);
    assert_ne!(store.read(|view| view.get(&NOTES, b"a")).ok().flatten().as_deref(), Some("old"));
    drop(store);
    assert!(fs::read(scratch.database()).unwrap() == older);
}

#[test]
fn writes_wait_while_another_process_holds_a_new_state_directory_and_its_database_is_kept() {
    let scratch = Scratch::new();
    let store = scratch.open();
    put(&store, "a", "first");
    fs::rename(scratch.state(), scratch.path("moved")).unwrap();
    let second = scratch.open();
    put(&second, "a", "written to the second database");
    assert!(try_put(&store, "b", "1").is_err() && !store.holds_directory());
    drop(second);
    while try_put(&store, "b", "1").is_err() {
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
    assert_eq!(get(&store, "a").as_deref(), Some("first"));
    assert!(find(&files_set_aside(&scratch)[0], "written to the second database").is_some());
}

#[test]
fn touching_or_linking_the_file_is_no_harm() {
    let scratch = Scratch::new();
    let store = scratch.open();
    store.guard_against_harm();
    put(&store, "a", "1");
    let inode = scratch.database().metadata().unwrap().ino();
    fs::File::options().write(true).open(scratch.database()).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    fs::hard_link(scratch.database(), scratch.path("link")).unwrap();
    put(&store, "b", "2");
    assert_eq!((store.incident(), scratch.database().metadata().unwrap().ino()), (None, inode));
}

#[test]
fn the_part_of_a_download_that_a_kill_left_is_deleted_at_the_next_open() {
    /// Copies the database, as a kill would leave it, when it is read.
    struct Kill<'a>(&'a Store, &'a Scratch, &'a Scratch);
    impl Read for Kill<'_> {
        fn read(&mut self, _: &mut [u8]) -> std::io::Result<usize> {
            put(self.0, "a", "durable, and with it the chunks so far");
            fs::create_dir(self.2.state())?;
            fs::copy(self.1.database(), self.2.database())?;
            Err(std::io::Error::other("killed"))
        }
    }
    let running = Scratch::new();
    let killed = Scratch::new();
    let store = running.open();
    store.import(&mut (&noise(1, 1 << 20)[..]).chain(Kill(&store, &running, &killed)), false).unwrap_err();
    let chunks = |view: &crate::store::Reader| view.count(&crate::store::blob_tables::CHUNKS);
    let (left, _) = crate::store::verify::verify_file(
        fs::File::open(killed.database()).unwrap().into(),
        crate::store::error::Place::backup("killed"),
    )
    .unwrap();
    assert!(chunks(&crate::store::Reader::begin(left, None).unwrap()).unwrap() > 0);
    assert_eq!(killed.open().read(chunks).unwrap(), 0);
}
