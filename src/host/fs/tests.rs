//! The promises of this folder, on a real filesystem.

use std::fs;
use std::path::PathBuf;

use tempfile::TempDir;

use super::power_cut::{Disk, Power};
use super::*;
use crate::host::testing::sh;
use crate::model::Mode;

fn scratch(setup: &str) -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    sh(dir.path(), setup);
    dir
}

fn file(text: &str) -> Put {
    Put::File { body: Body::inline(text.as_bytes()), attributes: Attributes::default(), xattrs: None }
}

fn write_all(paths: &[PathBuf], text: &str) -> Vec<Result<Landed>> {
    let mut walk = Walk::default();
    let edits: Vec<_> =
        paths.iter().map(|path| Edit { path, seen: walk.stat(path).unwrap(), put: file(text) }).collect();
    commit(&edits, Writing { blobs: &NoBlobs, cancel: &Cancel::default(), may_overwrite: false })
}

#[test]
fn a_power_cut_at_any_step_leaves_each_file_old_or_new_and_what_was_reported_done() {
    for (count, seed) in [(1, 0), (3, 0), (3, 1), (3, 2), (6, 0), (6, 3)] {
        for steps in 0.. {
            // In memory, where the hundreds of real syncs cost nothing.
            let dir = tempfile::tempdir_in("/dev/shm").unwrap();
            let paths = ["old", "a/b/new", "new", "older", "a/new", "c/new"].map(|name| dir.path().join(name));
            let paths = &paths[..count];
            let old = |path: &Path| (!path.ends_with("new")).then(|| "old text".to_owned());
            paths
                .iter()
                .filter_map(|path| Some((path, old(path)?)))
                .for_each(|(path, text)| fs::write(path, text).unwrap());
            let power = Power::default();
            let disk = Disk::new(dir.path(), &power);
            power.cut_after(steps);
            let results = write_all(paths, "new text");
            let finished = !power.is_cut();
            disk.reboot(seed);
            for (path, result) in paths.iter().zip(&results) {
                let found = fs::read_to_string(path).ok();
                let as_promised = found.as_deref() == Some("new text") || (result.is_err() && found == old(path));
                assert!(as_promised, "{path:?} holds {found:?} after {steps} steps with seed {seed}");
                sweep(path).unwrap();
            }
            let mut names = walkdir::WalkDir::new(dir.path()).into_iter().flatten();
            assert!(!names.any(|entry| is_temporary(entry.file_name())));
            if finished {
                assert!(steps > 0 && results.iter().all(Result::is_ok));
                break;
            }
        }
    }
}

#[test]
fn the_simulated_cut_does_lose_what_was_not_synced() {
    let dir = scratch("echo old >kept; echo old >gone");
    let disk = Disk::new(dir.path(), &Power::default());
    sh(dir.path(), "echo new >kept; rm gone; mkdir made");
    disk.reboot(0);
    assert_eq!(sh(dir.path(), "ls; cat kept gone"), "gone\nkept\nold\nold\n");
}

#[test]
fn a_large_batch_costs_four_steps_a_file_and_two_syncs() {
    let dir = tempfile::tempdir_in("/dev/shm").unwrap();
    let power = Power::default();
    let _disk = Disk::new(dir.path(), &power);
    let paths: Vec<_> = (0..50).map(|number| dir.path().join(number.to_string())).collect();
    assert!(write_all(&paths, "x").iter().all(Result::is_ok));
    assert_eq!(power.steps(), 50 * 4 + 2);
}

#[test]
fn what_is_not_declared_survives_new_content_and_a_new_owner() {
    let dir = scratch(
        "echo old >f; chown 12:34 f; chmod 640 f; setfacl -m u:56:r f; setfattr -n user.note -v kept f; \
         setcap cap_net_raw+ep f",
    );
    let (path, look) = (dir.path().join("f"), "stat -c '%a %g' f; getfattr -d -m - f | sort");
    let before = sh(dir.path(), look);
    assert!(before.contains("security.capability") && before.contains("posix_acl") && before.contains("user.note"));
    put(&path, file("new")).unwrap();
    assert_eq!((sh(dir.path(), look), sh(dir.path(), "cat f; stat -c %u f")), (before.clone(), "new12\n".into()));
    put(&path, Put::Attributes(Attributes { uid: Some(78), ..Attributes::default() })).unwrap();
    assert_eq!((sh(dir.path(), look), sh(dir.path(), "stat -c %u f")), (before, "78\n".into()));
}

#[test]
fn a_replaced_file_does_not_gain_its_directorys_default_acl() {
    let dir = scratch("echo old >f; setfacl -d -m u:56:rw .");
    put(&dir.path().join("f"), file("new")).unwrap();
    assert_eq!(sh(dir.path(), "getfacl -s f"), "");
}

#[test]
fn a_set_id_bit_passes_to_a_new_owner_only_if_it_is_declared() {
    let dir = scratch("touch f g; chown 12 f g; chmod 4755 f g");
    let root = Attributes { uid: Some(0), ..Attributes::default() };
    put(&dir.path().join("f"), Put::Attributes(root)).unwrap();
    put(&dir.path().join("g"), Put::Attributes(Attributes { mode: Some(Mode::new(0o4755)), ..root })).unwrap();
    assert_eq!(sh(dir.path(), "stat -c %a f g"), "755\n4755\n");
}

#[test]
fn only_links_that_nobody_else_could_have_placed_are_followed() {
    let dir = scratch(
        "mkdir real theirs open; chown 12 theirs; chmod 777 open; touch real/f; ln -s real ours; ln -s loop loop; \
         ln -s ../real theirs/l; ln -s ../real open/l; ln -s real owned; chown -h 12 owned; ln -s theirs/l chain",
    );
    for parent in ["theirs/l", "open/l", "owned", "chain"] {
        let path = dir.path().join(parent).join("f");
        assert!(put(&path, file("x")).unwrap_err().to_string().contains("another user could have placed"), "{parent}");
        assert_eq!(Fingerprint::of_all(&[&path]), [None]);
        assert!(read(&path, 10).is_err());
    }
    assert!(put(&dir.path().join("loop/f"), file("x")).unwrap_err().to_string().contains("loop of links"));
    assert_eq!(sh(dir.path(), "cat real/f"), "");
    put(&dir.path().join("ours/f"), file("x")).unwrap();
    assert_eq!(sh(dir.path(), "cat real/f"), "x");
}

#[test]
fn a_link_at_the_path_or_at_the_temporary_name_is_replaced_and_not_written_through() {
    let dir = scratch("echo safe >other; ln -s other f");
    let path = dir.path().join("f");
    std::os::unix::fs::symlink("other", dir.path().join(temporary::beside(&path))).unwrap();
    put(&path, file("new\n")).unwrap();
    assert_eq!(sh(dir.path(), "cat other f; stat -c %a f; ls -A"), "safe\nnew\n644\nf\nother\n");
}

#[test]
fn a_hard_link_in_another_users_directory_does_not_hand_over_the_file() {
    let dir = scratch("touch private; mkdir theirs; chown 12 theirs; ln private theirs/f");
    let error =
        put(&dir.path().join("theirs/f"), Put::Attributes(Attributes { uid: Some(12), ..Attributes::default() }));
    assert!(error.unwrap_err().to_string().contains("hard link"));
    assert_eq!(sh(dir.path(), "stat -c %u private"), "0\n");
}

#[test]
fn an_edit_made_after_the_look_is_never_destroyed() {
    for (setup, put) in [("echo old >f", file("new")), (":", file("new")), ("echo old >f", Put::Nothing)] {
        let dir = scratch(setup);
        let path = dir.path().join("f");
        let seen = Walk::default().stat(&path).unwrap();
        wait_for_tick();
        sh(dir.path(), "echo own >f");
        assert!(
            commit(
                &[Edit { path: &path, seen, put }],
                Writing { blobs: &NoBlobs, cancel: &Cancel::default(), may_overwrite: false }
            )
            .remove(0)
            .unwrap_err()
            .is::<Raced>()
        );
        assert_eq!(sh(dir.path(), "cat f; ls -A"), "own\nf\n");
    }
}

#[test]
fn the_longest_name_can_be_written_under_new_parents() {
    let dir = scratch(":");
    put(&dir.path().join("a/b").join("n".repeat(255)), file("x")).unwrap();
    assert_eq!(sh(dir.path(), "stat -c %a a a/b a/b/n*"), "755\n755\n644\n");
}

#[test]
fn reading_follows_trusted_links_and_refuses_what_is_not_small_text() {
    let dir = scratch(r"mkdir d; echo text >d/f; ln -s d/../d/f l; ln -s nothing dangling; mkfifo p; printf '\377' >b");
    let text = |name: &str, limit| read_text(&dir.path().join(name), limit).map_err(|error| error.to_string());
    assert_eq!(text("l", 5), Ok(Some("text\n".into())));
    assert_eq!((text("dangling", 5), text("no/such", 5), text("b/under", 5)), (Ok(None), Ok(None), Ok(None)));
    for (name, cause) in [("l", "larger than"), ("p", "a FIFO"), ("d", "a directory"), ("b", "not UTF-8")] {
        assert!(text(name, 4).unwrap_err().contains(cause), "{name}");
    }
    assert!(read_text(Path::new("/proc/self/status"), 1 << 20).unwrap().unwrap().contains("Pid:"));
}
