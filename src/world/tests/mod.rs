//! One suite that runs on both worlds, and what is particular to each.

#[path = "../../../tests/e2e/cluster.rs"]
mod cluster;
mod etcd;
mod local;
mod suite;

use super::*;
use crate::store::Store;

fn store() -> Arc<Store> {
    Arc::new(Store::in_memory().unwrap())
}

/// Waits for as long as a loaded machine may need.
fn write(world: &dyn World, key: &Key, value: Option<&str>, expect: Expect) -> Result<Written, WorldError> {
    world.submit(Write { key: key.clone(), value: value.map(str::to_owned), expect }).blocking_recv().unwrap()
}

#[track_caller]
fn set(world: &dyn World, key: &Key, value: &str) -> u64 {
    write(world, key, Some(value), Expect::Any).unwrap().version
}

#[track_caller]
fn value(world: &dyn World, key: &Key) -> Option<String> {
    world.get(key).unwrap().map(|entry| entry.value)
}

#[track_caller]
fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(90);
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[track_caller]
fn next(updates: &mut broadcast::Receiver<Update>) -> Update {
    wait_until("an update", || !updates.is_empty());
    updates.try_recv().unwrap()
}
