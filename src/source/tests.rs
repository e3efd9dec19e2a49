//! A directory as a site: what is recorded of it, and what happens when it changes.

use std::fs;
use std::io::Read;
use std::os::unix::fs::symlink;
use std::path::Path;

use super::stamps::coarse_now;
use super::*;
use crate::model::{Blobs, Content, Subject};

/// Waits until a change would get a later ctime than any so far.
fn let_the_clock_tick() {
    let fine = jiff::Timestamp::now().as_nanosecond();
    while coarse_now() <= fine {
        std::thread::yield_now();
    }
}

fn load(site: &Path) -> Stamps {
    let tree = DirTree::open(site, None).unwrap();
    assert_eq!(paths::read_text(&tree, "holdfast.yaml", 100).unwrap(), "one");
    assert!(tree.entry("missing").unwrap().is_none());
    paths::walk(&tree, "tree", 100).unwrap();
    rmp_serde::from_slice(&rmp_serde::to_vec_named(&tree.stamps()).unwrap()).unwrap()
}

fn scratch() -> tempfile::TempDir {
    let dir = tempfile::tempdir().unwrap();
    for release in ["a", "b"] {
        fs::create_dir_all(dir.path().join(release).join("tree")).unwrap();
        fs::write(dir.path().join(release).join("holdfast.yaml"), "one").unwrap();
    }
    symlink("a", dir.path().join("site")).unwrap();
    dir
}

#[test]
fn stamps_hold_until_something_that_was_read_missed_or_listed_changes() {
    let changes: [fn(&Path); 5] = [
        |site| {
            let path = site.join("holdfast.yaml");
            let modified = fs::metadata(&path).unwrap().modified().unwrap();
            fs::write(&path, "two").unwrap();
            fs::File::open(path).unwrap().set_modified(modified).unwrap();
        },
        |site| fs::write(site.join("missing"), "").unwrap(),
        |site| fs::write(site.join("tree/new"), "").unwrap(),
        |site| fs::remove_dir(site.join("tree")).unwrap(),
        |site| fs::remove_file(site).and_then(|()| symlink("b", site)).unwrap(),
    ];
    for (index, change) in changes.iter().enumerate() {
        for settled in [false, true] {
            let dir = scratch();
            let site = dir.path().join("site");
            settled.then(let_the_clock_tick);
            let stamps = load(&site);
            fs::write(site.join("notes.txt"), "").unwrap();
            assert!(stamps.hold(), "change {index}");
            change(&site);
            assert!(!stamps.hold(), "change {index}");
        }
    }
}

#[test]
fn a_stamp_from_the_tick_of_the_last_change_is_not_taken_at_its_word() {
    let dir = scratch();
    let_the_clock_tick();
    let site = dir.path().join("site");
    let claiming = |racy| {
        let mut stamps = load(&site);
        let stamp = stamps.paths.get_mut("holdfast.yaml").unwrap();
        assert!(!stamp.racy);
        (stamp.content, stamp.racy) = (Some(Content::of(b"old")), racy);
        let holds = stamps.hold();
        let tree = DirTree::open(&site, Some(stamps)).unwrap();
        (holds, paths::find_file(&tree, "holdfast.yaml").unwrap())
    };
    assert_eq!(claiming(false), (true, Content::of(b"old")));
    assert_eq!(claiming(true), (false, Content::of(b"one")));
    let now = coarse_now();
    fs::write(site.join("holdfast.yaml"), "two").unwrap();
    let stat = stamps::Stat::at(stamps::open_dir(&site).unwrap(), "holdfast.yaml").unwrap().unwrap();
    assert!(stat.is_racy(now) || coarse_now() > now + 1_000_000_000);
}

#[test]
fn a_file_that_was_stamped_without_a_look_for_lfs_pointers_is_read_again() {
    let dir = scratch();
    let_the_clock_tick();
    let site = dir.path().join("site");
    let mut stamps = load(&site);
    stamps.has_no_pointers = false;
    stamps.paths.get_mut("holdfast.yaml").unwrap().content = Some(Content::of(b"old"));
    let tree = DirTree::open(&site, Some(stamps)).unwrap();
    assert_eq!(paths::find_file(&tree, "holdfast.yaml").unwrap(), Content::of(b"one"));
}

#[test]
fn what_was_read_is_what_is_watched() {
    let dir = scratch();
    let real = dir.path().canonicalize().unwrap().join("a");
    let subjects = load(&dir.path().join("site")).subjects();
    let wanted = [
        Subject::path(dir.path().join("site")),
        Subject::path(real.join("holdfast.yaml")),
        Subject::path(real.join("missing")),
        Subject::Entries(real.join("tree").into()),
    ];
    assert!(wanted.iter().all(|subject| subjects.contains(subject)), "{subjects:?}");
}

#[test]
fn the_bytes_of_a_digest_never_differ_from_it() {
    let dir = tempfile::tempdir().unwrap();
    let large = vec![1; 5 << 20];
    fs::write(dir.path().join("small"), "one").unwrap();
    fs::write(dir.path().join("large"), &large).unwrap();
    let tree = DirTree::open(dir.path(), None).unwrap();
    let read = |path| {
        let content = paths::find_file(&tree, path).unwrap();
        let mut bytes = Vec::new();
        tree.open(&content)?.take(content.len).read_to_end(&mut bytes).map(|_| bytes)
    };
    assert_eq!((read("small").unwrap(), read("large").unwrap() == large), (b"one".to_vec(), true));
    fs::write(dir.path().join("small"), "two").unwrap();
    assert_eq!(read("small").unwrap(), b"one");
    for other in [vec![2; 5 << 20], vec![1; 100]] {
        fs::write(dir.path().join("large"), other).unwrap();
        assert!(read("large").unwrap_err().to_string().contains("large changed"));
    }
}

#[test]
fn a_fifo_in_the_site_is_an_error_and_no_hang() {
    let dir = tempfile::tempdir().unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, dir.path().join("holdfast.yaml"), rustix::fs::Mode::RWXU).unwrap();
    let error = paths::read_text(&DirTree::open(dir.path(), None).unwrap(), "holdfast.yaml", 100).unwrap_err();
    assert!(error.to_string().contains("FIFO"), "{error}");
}

#[test]
fn every_spelling_of_a_local_site_is_one_location() {
    let dir = scratch();
    let site = dir.path().join("a");
    for spelling in ["a/", "a/.", "b/../a", "a/holdfast.yaml"] {
        let location = Location::parse(dir.path().join(spelling).to_str().unwrap());
        assert_eq!((location.to_string(), location), (site.display().to_string(), Location::Local(site.clone())));
    }
}
