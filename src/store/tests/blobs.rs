//! Storing, streaming and collecting blobs.

use std::collections::HashSet;
use std::io;

use super::*;
use crate::model::{Event, What};
use crate::store::blob_tables::{CHUNKS, HEADS};
use crate::store::history;

fn is_stored(store: &Store, content: &Content) -> bool {
    store.read(|view| view.get(&HEADS, &content.digest.0)).unwrap().is_some()
}

fn chunks(store: &Store) -> u64 {
    store.read(|view| view.count(&CHUNKS)).unwrap()
}

/// Runs `work` when it is read, and yields nothing.
struct Meanwhile<F>(F);

impl<F: FnMut() -> io::Result<()>> Read for Meanwhile<F> {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        self.0().map(|()| 0)
    }
}

#[test]
fn blobs_of_any_size_come_back_and_are_stored_once() {
    let store = Store::in_memory().unwrap();
    const CHUNK: usize = 128 * 1024 - 128;
    for len in [0, 1, 1024, 1025, CHUNK, CHUNK + 1, 4 * CHUNK, 9 * CHUNK + 7] {
        let bytes = noise(len as u64, len);
        let content = import(&store, &bytes, false);
        assert_eq!(content, Content::of(&bytes));
        let before = chunks(&store);
        import(&store, &bytes, false);
        store.write(|writer| writer.put_blob(&content, &bytes)).unwrap();
        assert_eq!(chunks(&store), before);
        assert!(read_blob(&store, &content).unwrap() == bytes, "{len} bytes");
    }
    assert_eq!(store.verify().unwrap().blobs, 8);
    assert_eq!(read_blob(&store, &Content::of(b"never stored")).unwrap_err().kind(), io::ErrorKind::NotFound);
}

#[test]
fn others_write_and_collect_in_the_middle_of_an_import() {
    let store = Store::in_memory().unwrap();
    let bytes = noise(1, 1_500_000);
    let meanwhile = Meanwhile(|| {
        assert!(chunks(&store) > 0);
        put(&store, "repair", "done");
        (0..2).try_for_each(|_| store.collect(&HashSet::new())).map_err(io::Error::other)
    });
    let content = store.import(&mut bytes[..700_000].chain(meanwhile).chain(&bytes[700_000..]), false).unwrap();
    assert!(read_blob(&store, &content).unwrap() == bytes);
}

#[test]
fn a_failed_import_leaves_nothing() {
    let store = Store::in_memory().unwrap();
    let bytes = noise(1, 700_000);
    let error = store.import(&mut bytes.chain(Meanwhile(|| Err(io::Error::other("cable cut")))), false).unwrap_err();
    assert_eq!((error.to_string().as_str(), chunks(&store)), ("cable cut", 0));
}

#[test]
fn collecting_spares_what_is_live_in_the_history_or_recently_used() {
    let store = Store::in_memory().unwrap();
    let [live, in_history, again, unwanted] = [1, 2, 3, 4].map(|seed| import(&store, &noise(seed, 200_000), false));
    let mut event = Event { before: Some(in_history), ..Event::new(What::Changed, None, "changed") };
    store.write(|writer| history::append_all(writer, [&mut event])).unwrap();
    let collect = || {
        store.collect(&HashSet::from([live.digest])).unwrap();
        [live, in_history, again, unwanted].map(|content| is_stored(&store, &content))
    };
    assert_eq!(collect(), [true; 4]);
    import(&store, &noise(3, 200_000), false);
    assert_eq!(collect(), [true, true, true, false]);
    assert_eq!(collect(), [true, true, false, false]);
    assert_eq!(chunks(&store), 4);
    store.verify().unwrap();
}

#[test]
fn compacting_returns_the_space_of_collected_blobs() {
    let scratch = Scratch::new();
    let store = scratch.open();
    import(&store, &noise(1, 6 << 20), false);
    let kept = import(&store, &noise(2, 300_000), false);
    (0..2).for_each(|_| store.collect(&HashSet::from([kept.digest])).unwrap());
    let sizes = store.compact().unwrap();
    assert!(sizes.before > 6 << 20 && sizes.after < 1 << 20, "{sizes:?}");
    assert!(read_blob(&store, &kept).unwrap() == noise(2, 300_000));
}
