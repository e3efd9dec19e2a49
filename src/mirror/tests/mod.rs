//! The mirror from the outbox to the repository, read back with the git program.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use super::ledger::Ledger;
use super::packing::{Caps, Hurry};
use super::*;
use crate::git::GitAccess;
use crate::model::{Cancel, RevisionNo, What};
use crate::store::Store;

mod pushes;

const SMALL: Caps = Caps { packs: 3, span: 20, commits: 60, bytes: 64 << 20 };

struct Rig {
    dir: tempfile::TempDir,
    store: Arc<Store>,
    ledger: Ledger,
    passes: u64,
}

fn seen(module: &str, name: &str, value: Option<&str>) -> Observation {
    let state = value.map(|value| vec![("content".into(), value.to_owned())]);
    Observation { id: format!("file:{name}").parse().unwrap(), module: module.into(), state }
}

fn change(after: Observation) -> Mirrored {
    Mirrored { after, what: What::Repaired, summary: "changed content".into(), seq: 7, at: jiff::Timestamp::now() }
}

fn git(dir: &Path, args: &str) -> String {
    let output = Command::new("git").arg("--git-dir").arg(dir).args(args.split(' ')).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    assert!(output.status.success(), "git {args}: {}{}", text(output.stdout), text(output.stderr));
    text(output.stdout)
}

/// Oldest first. It requires a sound repository too.
fn subjects(dir: &Path, branch: &str) -> Vec<String> {
    git(dir, "fsck --strict");
    git(dir, &format!("log --reverse --format=%s {branch}")).lines().map(str::to_owned).collect()
}

impl Rig {
    fn new() -> Self {
        Self::named("edge-1")
    }

    fn named(node: &str) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let store = Arc::new(Store::open(dir.path()).unwrap());
        Self { ledger: Ledger::new(store.clone(), dir.path(), node, SMALL), dir, store, passes: 0 }
    }

    fn repo(&self) -> PathBuf {
        self.dir.path().join("mirror.git")
    }

    fn queue(&mut self, found: Vec<Observation>, changed: Vec<Observation>) {
        self.passes += 1;
        let changes = changed.into_iter().map(change).collect();
        let batch = Batch { pass: self.passes, ends_pass: true, revision: Some(RevisionNo(3)), found, changes };
        self.store.write(|writer| enqueue(writer, &batch)).unwrap();
    }

    fn drain(&mut self) {
        self.ledger.drain(&Cancel::default(), Hurry::None).unwrap();
    }

    fn pass(&mut self, found: Vec<Observation>, changed: Vec<Observation>) {
        self.queue(found, changed);
        self.drain();
    }

    fn repair(&mut self, value: &str) {
        self.pass(vec![], vec![seen("main", "/a", Some(value))]);
    }

    fn subjects(&self) -> Vec<String> {
        subjects(&self.repo(), "HEAD")
    }

    fn git(&self, args: &str) -> String {
        git(&self.repo(), args)
    }

    fn packs(&self) -> Vec<PathBuf> {
        let files = fs::read_dir(self.repo().join("objects/pack")).unwrap().map(|file| file.unwrap().path());
        files.filter(|path| path.extension().is_some_and(|extension| extension == "pack")).collect()
    }

    /// The module and the content of every resource at the tip.
    fn state(&self) -> BTreeMap<String, (String, String)> {
        let (mut state, mut id) = (BTreeMap::new(), String::new());
        for line in self.git("grep -e . HEAD").lines().filter_map(|line| line.strip_prefix("HEAD:modules/")) {
            let (path, text) = line.split_once(':').unwrap();
            let module = path.split(['/', '.']).next().unwrap();
            match text.strip_prefix("  content: ") {
                Some(value) => assert!(state.insert(id.clone(), (module.to_owned(), value.to_owned())).is_none()),
                None => id = text.trim_end_matches(':').to_owned(),
            }
        }
        state
    }
}

#[test]
fn a_pass_commits_the_state_as_found_and_then_each_change() {
    let mut rig = Rig::new();
    rig.pass(
        vec![seen("main", "/a", Some("old")), seen("web", "/b", Some("old"))],
        vec![seen("main", "/a", Some("new")), seen("web", "/b", Some("old"))],
    );
    let changed = |name| format!("file:/{name}: changed content (repaired)");
    assert_eq!(rig.subjects(), ["State as found".to_owned(), changed("a"), changed("b")]);
    assert_eq!(rig.git("symbolic-ref HEAD"), "refs/heads/state/edge-1\n");
    assert_eq!(rig.git("ls-tree -r --name-only HEAD"), "modules/main.yaml\nmodules/web.yaml\nnode.yaml\n");
    let shown = rig.git("show HEAD~1");
    assert!(
        shown.contains(" file:/a:\n-  content: old\n+  content: new\n") && shown.contains("Revision: 3"),
        "{shown}"
    );
}

#[test]
fn no_difference_makes_no_commit() {
    let mut rig = Rig::new();
    rig.drain();
    assert!(!rig.repo().exists());
    let state = NodeState { node: "edge-1".into(), ready: true, ..NodeState::default() };
    for _ in 0..3 {
        rig.store.write_lazily(|writer| enqueue_node(writer, &state)).unwrap();
        rig.pass(vec![seen("main", "/a", Some("same")), seen("main", "/gone", None)], vec![]);
    }
    assert_eq!(rig.subjects(), ["State as found", "Node: delivery pending, ready"]);
    assert_eq!(rig.packs().len(), 1);
}

#[test]
fn changes_to_more_than_a_hundred_modules_are_one_commit() {
    let mut rig = Rig::new();
    rig.ledger = Ledger::new(rig.store.clone(), rig.dir.path(), "edge-1", Caps::DEFAULT);
    let changes = (0..101).map(|index| change(seen(&format!("m{index}"), &format!("/{index}"), Some("new")))).collect();
    let batch = Batch { pass: 1, ends_pass: true, revision: None, found: Vec::new(), changes };
    rig.store.write_lazily(|writer| enqueue(writer, &batch)).unwrap();
    rig.drain();
    assert_eq!(rig.subjects(), ["Many modules: 101 changes"]);
}

#[test]
fn a_pass_of_more_than_a_hundred_changes_commits_per_module_however_it_is_batched() {
    for (count, commits) in [(100, 101), (101, 3)] {
        let mut rig = Rig::new();
        rig.ledger = Ledger::new(rig.store.clone(), rig.dir.path(), "edge-1", Caps::DEFAULT);
        for index in 0..count {
            let file = |value| seen(["main", "web"][index % 2], &format!("/{index}"), Some(value));
            let (found, changes) = (vec![file("old")], vec![change(file("new"))]);
            let batch = Batch { pass: 1, ends_pass: index + 1 == count, revision: None, found, changes };
            rig.store.write_lazily(|writer| enqueue(writer, &batch)).unwrap();
        }
        rig.drain();
        let subjects = rig.subjects();
        assert_eq!(subjects.len(), commits);
        assert_eq!(subjects.contains(&"Module main: 51 changes".to_owned()), count > 100);
    }
}

#[test]
fn a_repair_in_a_large_module_writes_little() {
    let mut rig = Rig::new();
    rig.pass((0..5000).map(|index| seen("main", &format!("/{index}"), Some("old"))).collect(), vec![]);
    let before = rig.packs();
    rig.pass(vec![], vec![seen("main", "/77", Some("new"))]);

    let pack = rig.packs().into_iter().find(|pack| !before.contains(pack)).unwrap();
    assert!(fs::metadata(pack).unwrap().len() < 3000);
    assert!(rig.git("show --shortstat").contains("1 file changed, 1 insertion(+), 1 deletion(-)"));
    assert_eq!((rig.subjects().len(), rig.state().len()), (2, 5000));
}

#[test]
fn after_any_passes_the_tip_holds_the_last_word_on_each_resource() {
    let mut random = fastrand::Rng::with_seed(2);
    let (mut rig, mut model) = (Rig::new(), BTreeMap::new());
    for round in 0..40 {
        let mut some = || {
            let count = [0, 1, 3, 250][random.usize(..4)];
            let one = |_| {
                let value = (random.u8(..5) > 0).then(|| format!("v{}", random.u8(..3)));
                seen(
                    ["big", "big", "big", "small"][random.usize(..4)],
                    &format!("/{}", random.u16(..500)),
                    value.as_deref(),
                )
            };
            (0..count).map(one).collect::<Vec<_>>()
        };
        let (found, changed) = (some(), some());
        for seen in found.iter().chain(&changed) {
            match &seen.state {
                Some(state) => model.insert(seen.id.to_string(), (seen.module.to_string(), state[0].1.clone())),
                None => model.remove(seen.id.as_str()),
            };
        }
        rig.queue(found, changed);
        if round % 3 == 0 {
            rig.drain();
        }
        if round == 18 {
            fs::remove_dir_all(rig.repo()).unwrap();
        }
    }
    assert_eq!(rig.state(), model);
    assert!(rig.git("ls-tree -r --name-only HEAD").contains("modules/big/0.yaml"));
    rig.git("fsck --strict");
}

#[test]
fn a_long_merge_is_left_for_when_nobody_waits() {
    let mut rig = Rig::new();
    let mut random = fastrand::Rng::with_seed(1);
    for pass in 0..SMALL.packs {
        let noise: String = std::iter::repeat_with(|| random.alphanumeric()).take(600_000).collect();
        rig.queue(vec![], vec![seen(&format!("m{pass}"), &format!("/{pass}"), Some(&noise))]);
        rig.ledger.drain(&Cancel::default(), Hurry::Awaited).unwrap();
    }
    let packs = |rig: &Rig| fs::read_dir(rig.repo().join("objects/pack")).unwrap().count() / 2;
    assert_eq!((packs(&rig), rig.subjects().len()), (SMALL.packs, SMALL.packs));
    rig.drain();
    assert_eq!((packs(&rig), rig.subjects().len()), (1, SMALL.packs));
}

#[test]
fn hostile_names_make_a_sound_repository() {
    let mut rig = Rig::named("../a b.lock");
    let modules = [".git", "..", "a/b", "web", "web.yaml", "GIT~1", "", "nul\0"];
    let all = modules.iter().map(|module| seen(module, &format!("/{module}\n: #\0"), Some("a\nb")));
    rig.pass(vec![], all.collect());
    assert_eq!(rig.subjects().len(), modules.len());
    assert_eq!(rig.git("ls-tree --name-only HEAD:modules").lines().count(), modules.len());
}

#[test]
fn damage_that_costs_no_object_costs_no_history() {
    let harms: [fn(&Rig); 6] = [
        |rig| fs::write(rig.repo().join("refs/heads/state/edge-1.lock"), "").unwrap(),
        |rig| fs::write(rig.repo().join("refs/heads/state/edge-1"), "").unwrap(),
        |rig| fs::write(rig.repo().join("refs/heads/state/edge-1"), "1".repeat(40)).unwrap(),
        |rig| ["HEAD", "config"].iter().for_each(|name| fs::write(rig.repo().join(name), "[junk").unwrap()),
        |rig| fs::remove_dir_all(rig.repo().join("refs")).unwrap(),
        |rig| drop(rig.git("gc -q --prune=now")),
    ];
    let mut rig = Rig::new();
    rig.repair("first");
    for (index, harm) in harms.into_iter().enumerate() {
        harm(&rig);
        rig.repair(&index.to_string());
        assert_eq!(rig.subjects().len(), index + 2);
    }
    assert!(!rig.repo().join("refs/heads/state/edge-1.lock").exists());
}

#[test]
fn a_missing_or_damaged_mirror_is_made_again_with_the_whole_state_even_if_nothing_changed() {
    let harms: [fn(&Rig); 4] = [
        |rig| fs::remove_dir_all(rig.repo()).unwrap(),
        |rig| fs::remove_dir_all(rig.repo()).and_then(|()| fs::write(rig.repo(), "a file")).unwrap(),
        |rig| rig.packs().iter().for_each(|pack| fs::write(pack, "").unwrap()),
        |rig| {
            for pack in rig.packs() {
                let mut bytes = fs::read(&pack).unwrap();
                bytes[20] ^= 0x55;
                fs::write(&pack, bytes).unwrap();
                fs::File::open(pack).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
            }
        },
    ];
    for harm in harms {
        let mut rig = Rig::new();
        rig.pass(vec![seen("web", "/b", Some("kept"))], vec![seen("main", "/a", Some("new"))]);
        let tree = rig.git("rev-parse HEAD^{tree}");
        harm(&rig);
        rig.drain();
        assert_eq!(rig.subjects(), ["State as the database has it"]);
        assert_eq!(rig.git("rev-parse HEAD^{tree}"), tree);
    }
}

#[test]
fn a_crash_at_either_step_neither_loses_nor_doubles_a_commit() {
    let mut rig = Rig::new();
    rig.repair("one");
    let (branch, before) = (rig.repo().join("refs/heads/state/edge-1"), rig.git("rev-parse HEAD"));
    rig.queue(vec![], vec![seen("main", "/a", Some("two"))]);
    let unrecorded = copy_of(&rig.store);
    rig.drain();

    for store in [rig.store.clone(), unrecorded.1] {
        fs::write(&branch, &before).unwrap();
        Ledger::new(store, rig.dir.path(), "edge-1", SMALL).drain(&Cancel::default(), Hurry::None).unwrap();
        assert_eq!(rig.subjects().len(), 2);
        assert_eq!(rig.state()["file:/a"].1, "two");
    }
}

#[test]
fn a_restored_database_goes_on_from_the_newer_history_and_a_new_name_from_the_old_branch() {
    let mut rig = Rig::new();
    rig.repair("one");
    let restored = copy_of(&rig.store);
    rig.repair("two");
    Ledger::new(restored.1.clone(), rig.dir.path(), "edge-1", SMALL).drain(&Cancel::default(), Hurry::None).unwrap();
    assert_eq!((rig.subjects().len(), rig.state()["file:/a"].1.as_str()), (3, "one"));

    Ledger::new(restored.1, rig.dir.path(), "edge-2", SMALL).drain(&Cancel::default(), Hurry::None).unwrap();
    assert_eq!(rig.git("for-each-ref --format=%(refname)"), "refs/heads/state/edge-2\n");
    assert_eq!(rig.subjects().len(), 4);
}

/// The store as a backup and a restore leave it.
fn copy_of(store: &Store) -> (tempfile::TempDir, Arc<Store>) {
    let dir = tempfile::tempdir().unwrap();
    let (backup, state) = (dir.path().join("backup"), dir.path().join("state"));
    std::io::copy(&mut store.snapshot().unwrap().file, &mut fs::File::create(&backup).unwrap()).unwrap();
    crate::store::restore(&state, &backup, false).unwrap();
    (dir, Arc::new(Store::open(&state).unwrap()))
}

#[test]
fn history_is_cut_at_its_caps_and_stays_sound() {
    for caps in [SMALL, Caps { packs: 4, span: 1000, commits: 10_000, bytes: 24_000 }] {
        let mut rig = Rig::new();
        rig.ledger = Ledger::new(rig.store.clone(), rig.dir.path(), "edge-1", caps);
        rig.pass(vec![seen("web", "/old", Some("kept"))], vec![]);
        for round in 0..75 {
            rig.pass(vec![seen("main", "/a", Some("drift"))], vec![seen("main", "/a", Some(&format!("v{round}")))]);
            let bytes: u64 = rig.packs().iter().map(|pack| fs::metadata(pack).unwrap().len()).sum();
            assert!(rig.packs().len() <= 14 && bytes <= caps.bytes);
        }
        assert!((10..=SMALL.commits + SMALL.span).contains(&(rig.subjects().len() as u64)));
        assert_eq!(rig.state().len(), 2);
        rig.git("log -p");
    }
}

#[test]
fn a_full_outbox_loses_commits_and_never_state() {
    let mut rig = Rig::new();
    for round in 0..500 {
        let changes = vec![change(seen("main", &format!("/{}", round % 2), Some(&format!("v{round}"))))];
        let batch = Batch { pass: round, ends_pass: true, changes, ..Batch::default() };
        rig.store.write_lazily(|writer| outbox::enqueue_capped(writer, &batch, 2000)).unwrap();
    }
    assert!(rig.store.read(|reader| outbox::oldest(reader, |_| true)).unwrap().entries.len() < 10);
    rig.drain();
    assert_eq!(rig.subjects().last().unwrap(), "Catch up on 492 changes");
    assert_eq!(rig.state().into_values().map(|(_, value)| value).collect::<Vec<_>>(), ["v498", "v499"]);
    assert_eq!(rig.store.read(outbox::queue).unwrap().changes, 0);
}

#[test]
fn a_kick_commits_in_the_background_even_a_pass_that_never_ends_and_a_stop_lets_go_of_the_store() {
    let rig = Rig::new();
    let holders = Arc::strong_count(&rig.store);
    let mirror = Mirror::start(rig.store.clone(), rig.dir.path(), "edge-1", None, GitAccess::default());
    let batch = Batch { changes: vec![change(seen("main", "/a", Some("new")))], ..Batch::default() };
    rig.store.write_lazily(|writer| enqueue(writer, &batch)).unwrap();
    assert_eq!(mirror.status().lag, 1);
    mirror.kick();
    let committed = (0..6000).any(|_| Cancel::default().sleep(Duration::from_millis(10)) && mirror.status().lag == 0);
    assert!(committed);
    drop(mirror);
    assert_eq!((rig.subjects().len(), Arc::strong_count(&rig.store)), (1, holders));
}
