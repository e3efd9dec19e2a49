//! Watching a real directory. The kernel queues an event before the change returns, so most tests take turns by hand.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use super::paths::Paths;
use super::{Signal, Watcher};
use crate::host::testing::sh;
use crate::model::Subject;

struct Rig {
    dir: TempDir,
    paths: Paths,
    now: Instant,
}

impl Rig {
    /// A name that ends in a slash stands for that directory's entries.
    fn new(setup: &str, names: &[&str]) -> Self {
        let mut rig =
            Self { dir: tempfile::tempdir_in("/dev/shm").unwrap(), paths: Paths::default(), now: Instant::now() };
        sh(rig.dir.path(), setup);
        let subject = |name: &&str| {
            let path: Arc<Path> = rig.dir.path().join(name).into();
            if name.ends_with('/') { Subject::Entries(path) } else { Subject::Path(path) }
        };
        rig.paths.tree.add(&names.iter().map(subject).collect::<Vec<_>>());
        rig
    }

    /// What is signalled once `wait` has passed, sorted.
    fn heard(&mut self, wait: Duration) -> String {
        self.now += wait;
        let name = |subject: Subject| {
            let slash = if matches!(subject, Subject::Entries(_)) { "/" } else { "" };
            format!("{}{slash}", Path::new(&subject.to_string()).strip_prefix(self.dir.path()).unwrap().display())
        };
        let mut names: Vec<String> = match self.paths.turn(self.now, false).pop() {
            Some(Signal::Changed(subjects)) => subjects.into_iter().map(name).collect(),
            other => other.iter().map(|signal| format!("{signal:?}")).collect(),
        };
        names.sort();
        names.join(" ")
    }

    /// Each line of shell is signalled at once as given, and leaves no timer running.
    #[track_caller]
    fn expect(&mut self, steps: &[(&str, &str)]) {
        for (line, signalled) in steps {
            sh(self.dir.path(), line);
            assert_eq!((&*self.heard(Duration::ZERO), self.paths.deadline()), (*signalled, None), "after {line}");
        }
    }
}

#[test]
fn every_sort_of_edit_is_signalled_and_reads_and_neighbours_are_not() {
    Rig::new("touch f g", &["f", "g"]).expect(&[
        ("cat f; ls -l; echo x >neighbour", ""),
        ("echo x >f", "f"),
        ("chmod 600 g", "g"),
        ("echo x >new; mv new f", "f"),
        ("echo y >new; mv new f", "f"),
        ("mv f g", "f g"),
        ("rm g", "g"),
    ]);
}

#[test]
fn a_file_that_stays_open_is_signalled_after_a_grace_that_more_writes_do_not_extend() {
    use std::io::Write;
    let mut rig = Rig::new(":", &["f"]);
    let mut file = std::fs::File::create(rig.dir.path().join("f")).unwrap();
    assert_eq!(rig.heard(Duration::ZERO), "");
    for signalled in ["", "f"] {
        file.write_all(b"x").unwrap();
        assert_eq!(rig.heard(Duration::from_millis(15)), signalled);
    }
}

#[test]
fn a_path_is_followed_through_ancestors_that_go_and_come() {
    Rig::new(":", &["a/b/f", "a-b"]).expect(&[
        ("mkdir -p a/b", "a/b/f"),
        ("echo x >a/b/f", "a/b/f"),
        ("mv a away", "a/b/f"),
        ("echo y >away/b/f", ""),
        ("mv away a", "a/b/f"),
        ("rm -r a; mkdir -p a/b", "a/b/f"),
        ("echo z >a/b/f", "a/b/f"),
    ]);
}

#[test]
fn links_are_watched_through_wherever_they_come_to_lead() {
    let setup = "mkdir v1 v2 etc; touch v1/f v2/f; ln -s v1 current; ln -s ../current/f etc/l; ln -s loop loop";
    Rig::new(setup, &["etc/l", "current/f", "loop"]).expect(&[
        ("echo x >v1/f", "current/f etc/l"),
        ("ln -s v2 new; mv -T new current", "current/f etc/l"),
        ("echo y >v1/f", ""),
        ("mv v2 gone", "current/f etc/l"),
        ("mkdir v2", "current/f etc/l"),
        ("echo z >v2/f", "current/f etc/l"),
        ("rm etc/l", "etc/l"),
        ("echo z >v2/f", "current/f"),
    ]);
}

#[test]
fn entries_change_with_names_but_not_with_content_or_our_own_temporaries() {
    Rig::new("mkdir d; touch d/f", &["d/"]).expect(&[
        ("echo x >d/f; touch d/.holdfast-0123456789abcdef.tmp", ""),
        ("echo x >d/new", "d/"),
        ("mkdir d/sub", "d/"),
        ("rm -r d; mkdir d", "d/"),
        ("mkdir d/sub", "d/"),
    ]);
}

fn watches(rig: &Rig) -> usize {
    use std::os::fd::AsRawFd;
    let info = std::fs::read_to_string(format!("/proc/self/fdinfo/{}", rig.paths.tree.inotify().unwrap().as_raw_fd()));
    info.unwrap().matches("inotify wd:").count()
}

#[test]
fn there_is_one_watch_per_directory_and_none_for_what_is_no_longer_wanted() {
    let mut rig = Rig::new("mkdir a b c; ln -s ../c/t b/l", &["a/f", "a/g", "b/l"]);
    let above = rig.dir.path().canonicalize().unwrap().ancestors().count();
    assert_eq!(watches(&rig), above + 3);
    rig.paths.tree.retain(&|subject| !subject.to_string().contains("/a/"));
    assert_eq!(watches(&rig), above + 2);
    rig.expect(&[("touch a/f c/t", "b/l")]);
    rig.paths.tree.retain(&|_| false);
    assert_eq!(watches(&rig), 0);
}

#[test]
fn an_overflow_names_the_sysctl_and_leaves_the_watches_right() {
    let mut rig = Rig::new("touch x y", &["x", "a/f"]);
    let queue: usize =
        std::fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap().trim().parse().unwrap();
    for name in ["x", "y"].into_iter().cycle().take(queue + 1) {
        rustix::fs::chmod(rig.dir.path().join(name), rustix::fs::Mode::RUSR).unwrap();
    }
    sh(rig.dir.path(), "mkdir a");
    let turns = std::iter::repeat_with(|| rig.paths.turn(rig.now, false)).take_while(|signals| !signals.is_empty());
    let lost =
        |signal: &Signal| matches!(signal, Signal::Overflow(why) if why.contains("fs.inotify.max_queued_events"));
    assert_eq!(turns.flatten().filter(lost).count(), 1);
    rig.expect(&[("touch a/f", "a/f")]);
}

#[test]
fn the_thread_delivers_signals_and_ends_with_the_watcher() {
    let (dir, (sender, signals)) = (tempfile::tempdir().unwrap(), std::sync::mpsc::channel());
    let watcher = Watcher::start(Arc::new(move |signal| drop(sender.send(signal)))).unwrap();
    let subjects = vec![Subject::path(dir.path().join("f"))];
    watcher.add(&subjects);
    let _open = std::fs::File::create(dir.path().join("f")).unwrap();
    assert_eq!(signals.recv_timeout(Duration::from_secs(60)), Ok(Signal::Changed(subjects)));
    drop(watcher);
    assert_eq!(signals.recv_timeout(Duration::from_secs(60)), Err(std::sync::mpsc::RecvTimeoutError::Disconnected));
}
