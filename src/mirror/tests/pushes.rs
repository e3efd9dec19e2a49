//! Pushes to a repository on this machine. Servers and their refusals are in the end-to-end tests.

use super::*;

const BRANCH: &str = "state/edge-1";

struct Hub(tempfile::TempDir);

impl Hub {
    fn new() -> Self {
        let hub = Self(tempfile::tempdir().unwrap());
        git(hub.0.path(), "init -q --bare");
        hub
    }

    fn push_from(&self, store: &Arc<Store>, dir: &Path) -> anyhow::Result<()> {
        let mirror = Mirror::start(store.clone(), dir, "edge-1", self.0.path().to_str(), GitAccess::default());
        let pushed = mirror.push_within(Duration::from_secs(90));
        let status = mirror.status();
        assert_eq!((status.pushed == status.commit, status.push_error.is_none()), (pushed.is_ok(), pushed.is_ok()));
        pushed
    }

    /// Pushes, and gives the remote's subjects. Its branch must have only gone forward.
    fn push(&self, rig: &Rig) -> Vec<String> {
        let before = self.tip();
        self.push_from(&rig.store, rig.dir.path()).unwrap();
        assert_eq!(self.tip(), rig.git("rev-parse HEAD"));
        assert!(git(self.0.path(), &format!("rev-list {BRANCH}")).contains(&before));
        rig.git("fsck --strict");
        subjects(self.0.path(), BRANCH)
    }

    fn tip(&self) -> String {
        git(self.0.path(), "for-each-ref --format=%(objectname)")
    }
}

#[test]
fn a_rebuilt_mirror_goes_on_from_the_remotes_tip() {
    let (mut rig, hub) = (Rig::new(), Hub::new());
    rig.repair("one");
    assert_eq!(hub.push(&rig).len(), 1);
    fs::remove_dir_all(rig.repo()).unwrap();
    rig.repair("two");
    assert_eq!(hub.push(&rig)[1..], ["State as the database has it", "file:/a: changed content (repaired)"]);
    rig.repair("three");
    assert_eq!(hub.push(&rig).len(), 4);
}

#[test]
fn after_an_outage_longer_than_the_history_the_remote_gets_what_is_left() {
    let (mut rig, hub) = (Rig::new(), Hub::new());
    rig.repair("one");
    hub.push(&rig);
    for round in 0..30 {
        rig.pass(vec![], (0..4).map(|index| seen("main", &format!("/{index}"), Some(&format!("v{round}")))).collect());
    }
    let kept = rig.subjects().len();
    let subjects = hub.push(&rig);
    assert!(kept < 120);
    assert_eq!((subjects.len(), subjects[1].as_str()), (kept + 1, "Catch up"));

    git(hub.0.path(), &format!("branch -D {BRANCH}"));
    rig.repair("forgotten");
    assert_eq!(hub.push(&rig).len(), kept + 2);
}

#[test]
fn a_second_machine_with_the_same_name_is_reported_and_overwrites_nothing() {
    let (mut first, mut second, hub) = (Rig::new(), Rig::new(), Hub::new());
    first.repair("first");
    hub.push(&first);
    second.repair("second");
    let error = hub.push_from(&second.store, second.dir.path()).unwrap_err().to_string();
    assert!(error.contains("two machines are named edge-1") && error.contains("fleet forget edge-1"), "{error}");
    first.repair("again");
    assert_eq!(hub.push(&first).len(), 2);
}

#[test]
fn a_node_restored_on_another_machine_takes_over_and_its_former_self_stands_back() {
    let (mut old, hub) = (Rig::new(), Hub::new());
    old.repair("one");
    hub.push(&old);
    let (dir, store) = copy_of(&old.store);
    old.repair("two");
    hub.push(&old);

    hub.push_from(&store, dir.path()).unwrap();
    assert!(subjects(hub.0.path(), BRANCH).len() > 2);
    let tip = hub.tip();
    old.repair("still alive");
    assert!(hub.push_from(&old.store, old.dir.path()).unwrap_err().to_string().contains("two machines"));
    assert_eq!(hub.tip(), tip);
}
