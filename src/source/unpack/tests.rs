//! Archives that real tools make, and ones that are damaged or reach outside their directory.

use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::path::{Component, Path};
use std::process::Command;

use tar::EntryType;

use super::*;

/// One line for each entry.
fn unpack(file: File, strip: usize) -> Result<String, String> {
    let mut spool = Spool::new(Some(&std::env::temp_dir()));
    let listing = archive::read(file, Entries::new(&mut spool, strip, &Cancel::default()));
    let line = |(path, entry): (String, Entry)| match entry {
        Entry::File { content, mode } => {
            format!("{path} {mode} {}\n", io::read_to_string(spool.open(&content).unwrap()).unwrap())
        }
        Entry::Directory { mode } => format!("{path}/ {mode}\n"),
        Entry::Link { target } => format!("{path} -> {target}\n"),
    };
    Ok(listing.map_err(|error| format!("{error:#}"))?.into_iter().map(line).collect())
}

fn file_of(bytes: &[u8]) -> File {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).unwrap();
    file.rewind().unwrap();
    file
}

fn sh(dir: &Path, script: &str) {
    assert!(Command::new("sh").args(["-ec", script]).current_dir(dir).status().unwrap().success(), "{script}");
}

/// The header is filled in by hand, since the tar writer refuses what these tests need.
fn header(name: &str, kind: EntryType, target: &str, size: u64) -> Vec<u8> {
    let mut header = tar::Header::new_gnu();
    header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
    header.as_old_mut().linkname[..target.len()].copy_from_slice(target.as_bytes());
    header.set_entry_type(kind);
    header.set_mode(0o644);
    header.set_size(size);
    header.set_cksum();
    header.as_bytes().to_vec()
}

/// Each entry is `NAME` for an empty file, `NAME/`, `NAME -> TARGET` or `NAME = HARD LINK`.
fn tar_of(entries: &[impl AsRef<str>]) -> File {
    let entry = |entry: &str| match (entry.split_once(" -> "), entry.split_once(" = ")) {
        (Some((name, target)), _) => header(name, EntryType::Symlink, target, 0),
        (_, Some((name, target))) => header(name, EntryType::Link, target, 0),
        _ => header(entry, EntryType::Regular, "", 0),
    };
    file_of(&entries.iter().flat_map(|it| entry(it.as_ref())).chain([0; 1024]).collect::<Vec<_>>())
}

#[test]
fn every_format_gives_the_same_tree_and_none_passes_when_cut_or_damaged() {
    let dir = tempfile::tempdir().unwrap();
    let long = "n".repeat(150);
    sh(
        dir.path(),
        &format!(
            "umask 022; mkdir -p app/bin app/empty; printf run >app/bin/run; chmod 6777 app/bin/run; ln app/bin/run app/hard
             printf text >'app/é {long}'; : >app/zero; ln -s bin/../bin/run app/link
             tar cf gnu app; tar cf pax --format=pax ./app; gzip <gnu >gz; xz <gnu >xz; zstd -q <gnu >zst; zip -qry a.zip app
             for tool in gzip xz zstd; do (head -c 1000 gnu | $tool; tail -c +1001 gnu | $tool) >two-$tool; done"
        ),
    );
    let expected = format!(
        "bin/ 0755\nbin/run 0755 run\nempty/ 0755\nhard 0755 run\nlink -> bin/../bin/run\nzero 0644 \né {long} 0644 text\n"
    );
    for name in ["gnu", "pax", "gz", "xz", "zst", "a.zip", "two-gzip", "two-xz", "two-zstd"] {
        let mut bytes = fs::read(dir.path().join(name)).unwrap();
        assert_eq!(unpack(file_of(&bytes), 1).as_ref(), Ok(&expected), "{name}");
        let is_plain = matches!(name, "gnu" | "pax");
        for len in if is_plain { [100, 1024, 2049] } else { [10, bytes.len() / 2, bytes.len() - 4] } {
            assert!(unpack(file_of(&bytes[..len]), 1).is_err(), "{name}, cut to {len} bytes");
        }
        if !is_plain {
            // This is in a file's text in a zip, and in or near the checksum in the others.
            let at =
                bytes.windows(4).position(|it| it == b"text").filter(|_| name == "a.zip").unwrap_or(bytes.len() - 3);
            bytes[at] ^= 1;
            assert!(unpack(file_of(&bytes), 1).is_err(), "{name}, damaged");
        }
    }
}

#[test]
fn an_entry_that_leaves_the_directory_or_has_no_one_meaning_is_refused() {
    let cases: [(&[&str], usize, &str); 14] = [
        (&["a/../../x"], 0, "leaves the directory"),
        (&["../x"], 1, "leaves the directory"),
        (&["/x"], 0, "leaves the directory"),
        (&["a -> /x"], 0, "leaves the directory"),
        (&["top/a -> ../top"], 1, "leaves the directory"),
        (&["d/", "d/up -> ..", "out -> d/up/.."], 0, "leaves the directory"),
        (&["a -> b", "b -> a"], 0, "loop of links"),
        (&["d/", "a -> d", "a/x"], 0, "through the link"),
        (&["a/x", "a -> ."], 0, "twice, as different types"),
        (&["a = ../x"], 0, "is a hard link to"),
        (&["a/x", "b/x"], 1, "two entries the path"),
        (&["./x", "./d/y"], 1, "does not count as a level"),
        (&["a/x"], 2, "leaves nothing"),
        (&[], 0, "nothing in it"),
    ];
    for (entries, strip, cause) in cases {
        let error = unpack(tar_of(entries), strip).unwrap_err();
        assert!(error.contains(cause), "{entries:?}: {error}");
    }
    let mut zip = zip::ZipWriter::new(tempfile::tempfile().unwrap());
    zip.start_file("a\\..\\..\\x", zip::write::SimpleFileOptions::default()).unwrap();
    let mut zip = zip.finish().unwrap();
    zip.rewind().unwrap();
    assert!(unpack(zip, 0).unwrap_err().contains("leaves the directory"));
}

#[test]
fn what_is_past_a_limit_is_refused_before_it_is_read() {
    let long_name = [header("x", EntryType::GNULongName, "", 1 << 30), vec![b'a'; 5 << 20]].concat();
    for (bytes, cause) in [
        (header("x", EntryType::Regular, "", 9 << 30), "more than the limit of 8 GiB"),
        (long_name, "far too long"),
        (header("x", EntryType::Char, "", 0), "a device"),
        (b"<html>Not found</html>".repeat(99), "neither a tar"),
    ] {
        let error = unpack(file_of(&bytes), 0).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
    let mut spool = Spool::new(None);
    let cancel = Cancel::default();
    let mut entries = Entries::new(&mut spool, 1, &cancel);
    let refused = (0..=MOST_ENTRIES).position(|_| entries.directory("top", 0o755).is_err());
    assert_eq!(refused, Some(MOST_ENTRIES));
}

/// The kernel is the judge: whatever is accepted is laid out for real, and each link is followed.
#[test]
fn no_link_of_an_accepted_archive_leads_out_of_its_directory() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut followed = 0;
    for _ in 0..1500 {
        let mut path = |parts: &[&'static str]| {
            (0..rng.usize(1..4)).map(|_| parts[rng.usize(..parts.len())]).collect::<Vec<_>>().join("/")
        };
        let mut link = || (path(&["a", "b", "c"]), path(&["a", "b", "..", "..", "."]));
        let links = [link(), link(), link()];
        let entries: Vec<_> = links.iter().map(|(name, target)| format!("{name} -> {target}")).collect();
        if unpack(tar_of(&entries), 0).is_err() {
            continue;
        }
        let scratch = tempfile::tempdir().unwrap();
        let top = scratch.path().canonicalize().unwrap().join("1/2/3/top");
        for (name, target) in &links {
            assert!(Path::new(name).components().all(|part| matches!(part, Component::Normal(_))));
            fs::create_dir_all(top.join(name).parent().unwrap()).unwrap();
            let _ = fs::remove_file(top.join(name));
            std::os::unix::fs::symlink(target, top.join(name)).unwrap();
        }
        for real in links.iter().filter_map(|(name, _)| top.join(name).canonicalize().ok()) {
            assert!(real.starts_with(&top), "{entries:?}");
            followed += 1;
        }
    }
    assert!(followed > 20, "only {followed} links were followed");
}
