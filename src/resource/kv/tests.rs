use super::*;
use crate::model::Id;
use crate::resource::contract::{Bench, Case, Declared, fields};
use crate::resource::{Erased, Opaque};

const SKIP: (&str, &str) = ("skip_less_than", "true");
const AS_TEXT: (&str, &str) = ("compare", "string");

fn kv(typed: &[(&str, &str)]) -> Declared {
    Declared::new("kv", "k", typed)
}

fn set_key(bench: &Bench, key: Key, value: &str) {
    bench.world.submit(Write { key, value: Some(value.into()), expect: Expect::Any }).blocking_recv().unwrap().unwrap();
}

fn set(bench: &Bench, value: &str) {
    set_key(bench, Key::global("k"), value);
}

fn stored(bench: &Bench) -> Option<String> {
    bench.world.get(&Key::global("k")).unwrap().map(|entry| entry.value)
}

#[test]
fn kv_keeps_the_contract() {
    let long = "line\n".repeat(100);
    for (typed, key, start, drop_restores) in [
        (&[("value", "")][..], Key::global("k"), None, true),
        (&[("value", long.as_str()), ("key", "other")], Key::global("other"), Some("was"), true),
        (&[("value", "v"), ("mapped", "true")], Key::mapped("k", "test-node"), Some("was"), true),
        (&[], Key::global("k"), Some(""), false),
    ] {
        let bench = Bench::default();
        set_key(&bench, Key::mapped("k", "another-node"), "theirs");
        start.into_iter().for_each(|value| set_key(&bench, key.clone(), value));
        let state = || {
            let all = [false, true].into_iter().flat_map(|mapped| bench.world.list(mapped, "", None, 9).unwrap());
            all.map(|(key, entry)| format!("{key:?}={}\n", entry.value)).collect()
        };
        let drift = || set_key(&bench, key.clone(), "drift");
        bench.verify(&Case { declared: kv(typed), state: &state, drift: &drift, drop_restores });
    }
}

#[test]
fn skip_less_than_leaves_only_a_greater_value_alone() {
    let huge = "9".repeat(50);
    for (compare, declared, start, end) in [
        ("int", "9", "10", "10"),
        ("int", "10", "9", "10"),
        ("int", "-2", "-1", "-1"),
        ("int", "-1", "-2", "-1"),
        ("int", "5", "05", "5"),
        ("int", "5", "7\n", "7\n"),
        ("int", "5", &huge, &huge),
        ("int", "5", &format!("{huge}x"), "5"),
        ("int", "5", "seven", "5"),
        ("int", "5", "7.5", "5"),
        ("int", "-5", "", "-5"),
        ("string", "9", "10", "9"),
        ("string", "10", "9", "9"),
        ("string", "B", "a", "a"),
    ] {
        let (bench, mut kv) = (Bench::default(), kv(&[("value", declared), SKIP, ("compare", compare)]));
        set(&bench, start);
        bench.converge(&kv).unwrap();
        assert_eq!(stored(&bench).unwrap(), end, "{compare} {declared} over {start:?}");
        kv.notified = true;
        bench.converge(&kv).unwrap();
        assert_eq!(stored(&bench).unwrap(), declared, "notified");
    }
}

#[test]
fn a_declaration_that_cannot_work_is_refused_at_its_field() {
    let at_fault = |fields: Fields| Kv.parse("k", &fields).err().map(|errors| errors[0].field.unwrap());
    let typed = |typed: &[(&str, &str)]| fields(&Erased(Kv), typed);
    assert_eq!(at_fault(typed(&[("key", "")])), Some("key"));
    assert_eq!(at_fault(typed(&[("value", "1.5"), SKIP])), Some("value"));
    assert_eq!(at_fault(typed(&[("value", &"x".repeat(world::MAX_VALUE_BYTES + 1))])), Some("value"));
    assert_eq!(at_fault(typed(&[SKIP])), Some("skip_less_than"));
    assert_eq!(at_fault(typed(&[("value", "1.5"), SKIP, AS_TEXT])), None);
    assert_eq!(at_fault(typed(&[("value", "1.5"), ("compare", "int")])), None);
    assert!(Kv.relations("k", &typed(&[SKIP]).with("value", Value::Deferred)).is_ok());
    assert!(Kv.relations("k", &typed(&[]).with("key", Value::Deferred)).is_err());
}

#[test]
fn a_write_between_looking_and_applying_is_never_overwritten_blindly() {
    for (skips, between, raced, end) in [(false, "1", true, "1"), (true, "9", true, "9"), (true, "1", false, "5")] {
        let (bench, kv) = (Bench::default(), kv(&[("value", "5"), ("skip_less_than", &skips.to_string())]));
        let live = bench.observe(&kv).unwrap();
        set(&bench, between);
        let step: Step<Opaque, Opaque> = Step { item: kv.item(), live: &*live };
        let result = kv.kind.apply(&bench.cx(), &[step]).remove(0);
        assert_eq!((result.is_err_and(|error| error.is::<Raced>()), stored(&bench).unwrap().as_str()), (raced, end));
    }
}

#[test]
fn a_rollback_may_raise_a_skipping_key_and_never_lowers_it() {
    let (bench, mut kv) = (Bench::default(), kv(&[("value", "5"), SKIP]));
    let raised = bench.converge(&kv).unwrap().unwrap();
    let undone = bench.revert(&kv, &raised.undo, Purpose::Rollback).unwrap().unwrap();
    assert!(raised.change.irreversible.is_some() && undone.irreversible.is_some());
    assert_eq!(stored(&bench).unwrap(), "5");
    assert_eq!(kv.kind.original(kv.resource.opaque(), None, &raised.undo).unwrap(), None);

    set(&bench, "9");
    kv.notified = true;
    let lowered = bench.converge(&kv).unwrap().unwrap();
    bench.revert(&kv, &lowered.undo, Purpose::Rollback).unwrap();
    assert_eq!(stored(&bench).unwrap(), "9");
}

#[test]
fn a_key_is_left_to_whoever_wrote_it_since_or_holds_it_now() {
    let (mut bench, kv) = (Bench::default(), kv(&[("value", "v")]));
    let undo = bench.converge(&kv).unwrap().unwrap().undo;
    bench.site.push(Id::new("kv", "k"));
    assert_eq!(bench.revert(&kv, &undo, Purpose::Drop).unwrap(), None);
    set(&bench, "v");
    assert_eq!(bench.revert(&kv, &undo, Purpose::Rollback).unwrap(), None);
}

#[test]
fn an_overwritten_value_is_kept_and_no_value_is_described() {
    let (bench, kv, long) = (Bench::default(), kv(&[("value", "private")]), "two\nlines");
    set(&bench, long);
    let change = bench.converge(&kv).unwrap().unwrap().change;
    assert_eq!(bench.text(&change.before.unwrap()), long);
    let described = kv.kind.describe(&kv.item(), &*bench.observe(&kv).unwrap());
    assert!(!format!("{described:?} {}", change.summary).contains("private"));
}

#[test]
fn a_secret_is_not_put_in_the_world() {
    let (bench, kv) = (Bench::default(), Declared { sensitive: true, ..kv(&[("value", "hunter2")]) });
    assert!(bench.converge(&kv).unwrap_err().to_string().contains("not encrypted"));
    assert_eq!(stored(&bench), None);
}
