use super::*;

#[test]
fn the_local_world_passes_the_suite() {
    for test in suite::SUITE {
        test(&*open(store(), None).unwrap());
    }
}

fn put(name: impl ToString) -> Write {
    Write { key: Key::global(name.to_string()), value: Some("v".into()), expect: Expect::Any }
}

#[test]
fn writes_that_queue_up_share_one_commit() {
    let store = store();
    let world = open(store.clone(), None).unwrap();
    let answers: Vec<_> = store.write(|_| Ok((0..400).map(|name| world.submit(put(name))).collect())).unwrap();
    let mut seen = 0;
    wait_until("a commit", || {
        seen = world.list(false, "", None, usize::MAX).unwrap().len();
        seen > 0
    });
    assert_eq!(seen, 400);
    assert!(answers.into_iter().all(|answer| answer.blocking_recv().unwrap().is_ok()));
}

#[test]
fn a_write_that_times_out_or_is_cancelled_before_its_turn_is_withdrawn() {
    let (store, cancel) = (store(), Cancel::default());
    let world = open(store.clone(), None).unwrap();
    let blocked = |_: &mut crate::store::Writer| {
        let late = await_answer(world.submit(put("late")), Instant::now() + Duration::from_millis(10), &cancel);
        cancel.cancel();
        Ok([late, await_answer(world.submit(put("cancelled")), Instant::now() + TIMEOUT, &cancel)]
            .map(|result| result.unwrap_err().to_string()))
    };
    let errors = store.write(blocked).unwrap();
    assert_eq!(errors, ["the write was not confirmed within 5 s", "the write was cancelled by shutdown"]);
    set(&*world, &Key::global("next"), "v");
    assert_eq!(world.list(false, "", None, 9).unwrap().len(), 1);
}

#[test]
fn versions_go_on_rising_after_a_deletion_and_a_reopening() {
    let (dir, key) = (tempfile::tempdir().unwrap(), Key::global("k"));
    let reopen = || open(Arc::new(Store::open(dir.path()).unwrap()), None).unwrap();
    let first = set(&*reopen(), &key, "a");
    let deletion = write(&*reopen(), &key, None, Expect::Version(first)).unwrap().version;
    assert!(first < deletion && deletion < set(&*reopen(), &key, "a"));
}
