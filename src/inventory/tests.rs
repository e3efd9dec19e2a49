//! Sends and reports in a database, step by step as the engine and a provisioner make them.

use std::time::Duration;

use jiff::Timestamp;

use super::DeliveryState::{Applied, Failed, Pending, Waiting};
use super::report::{ModuleState, ModuleStatus};
use super::*;
use crate::model::{Digest, Id, Module, ModuleName, Revision, RevisionNo, RevisionState, Settings, State, Trouble};
use crate::store::{Store, View};

const NODE: &str = "n";

/// Its clock ticks one second at each step.
struct Rig {
    store: Store,
    second: i64,
}

fn plain(name: &str, text: &str) -> Module {
    Module { name: name.into(), declared: Digest::of(text.as_bytes()), templates: None, external: false }
}

fn templated(name: &str, text: &str) -> Module {
    Module { templates: Some(Digest::of(text.as_bytes())), ..plain(name, text) }
}

fn external(name: &str, text: &str) -> Module {
    Module { external: true, ..templated(name, text) }
}

/// Each trouble is a module, whether the resource is templated, and its state.
fn standing(modules: &[Module], troubles: &[(&str, bool, State)]) -> Standing {
    let trouble = |&(module, templated, state): &(&str, bool, State)| {
        let waits_for = if state == State::Waiting { vec!["port".to_owned()] } else { Vec::new() };
        let reason = waits_for.is_empty().then(|| format!("it is {}", state.as_str()));
        let trouble = Trouble { state, reason, waits_for, since: Timestamp::UNIX_EPOCH, ..Trouble::pending() };
        (Id::new("file", module), ModuleName::from(module), templated, trouble)
    };
    let troubles: Vec<_> = troubles.iter().map(trouble).collect();
    derive(modules, troubles.iter().map(|(id, module, templated, trouble)| (id, module, *templated, trouble)))
}

impl Rig {
    fn new() -> Self {
        Self { store: Store::in_memory().unwrap(), second: 0 }
    }

    fn tick(&mut self) -> Timestamp {
        self.second += 1;
        Timestamp::from_second(self.second).unwrap()
    }

    fn send(&mut self, number: u64, modules: &[Module]) {
        let revision = Revision {
            replaces: None,
            number: RevisionNo(number),
            at: self.tick(),
            site: String::new(),
            commit: Some(format!("commit-{number}")),
            digest: Digest::default(),
            settings: Settings::default(),
            modules: modules.to_vec(),
            resources: 0,
            state: RevisionState::Applying,
            reason: None,
        };
        self.store.write(|writer| send(writer, NODE, &revision, revision.at)).unwrap();
    }

    fn record(&mut self, number: u64, modules: &[Module], troubles: &[(&str, bool, State)]) -> Delivery {
        let (number, standing, now) = (RevisionNo(number), standing(modules, troubles), self.tick());
        self.store.write(|writer| record(writer, NODE, number, &standing, now)).unwrap();
        assert!(self.store.read(|view| Ok(is_recorded(view, NODE, number, &standing))).unwrap());
        self.delivery()
    }

    fn apply(&mut self, number: u64, modules: &[Module], troubles: &[(&str, bool, State)]) -> Delivery {
        self.send(number, modules);
        self.record(number, modules, troubles)
    }

    fn fail(&mut self, number: u64) {
        let now = self.tick();
        self.store.write(|writer| fail(writer, NODE, RevisionNo(number), "it broke", now)).unwrap();
    }

    fn report(&mut self, module: &Module, status: ModuleStatus) -> Delivery {
        let (node, templates, at) = (NODE.into(), module.templates.map(|it| it.to_string()), Some(self.tick()));
        let module = module.name.to_string();
        let report = ModuleReport { node, module, status, reason: None, waits_for: Vec::new(), templates, at };
        self.store.write(|writer| report_module(writer, report)).unwrap();
        self.delivery()
    }

    fn delivery(&self) -> Delivery {
        self.store.read(|view| delivery(view, NODE, Timestamp::UNIX_EPOCH, Duration::MAX)).unwrap()
    }

    fn modules(&self) -> Vec<ModuleDelivery> {
        self.store.read(|view| modules(view, NODE)).unwrap()
    }
}

#[test]
fn a_node_that_was_sent_nothing_is_pending() {
    let node = Rig::new();
    assert_eq!((node.delivery().state, node.delivery().since, node.modules()), (Pending, None, vec![]));
}

#[test]
fn the_states_of_resources_give_the_verdict() {
    let web = |templated, state| vec![("web", templated, state)];
    let skipping = |templated: bool| vec![("web", templated, State::Failed), ("web", !templated, State::Skipped)];
    for (troubles, state, reason) in [
        (vec![], Applied, None),
        (web(true, State::Suspended), Applied, None),
        (web(false, State::Pending), Pending, Some("the revision is still being applied")),
        (web(true, State::Pending), Pending, Some("no report yet on these templates from web")),
        (web(false, State::Waiting), Waiting, Some("file:web: waiting for port")),
        (web(true, State::Waiting), Waiting, Some("web waits for port")),
        (web(false, State::Drifted), Waiting, Some("file:web: it is drifted")),
        (web(true, State::Drifted), Waiting, Some("web is waiting: file:web: it is drifted")),
        (web(false, State::Contested), Failed, Some("file:web: it is contested")),
        (web(false, State::Skipped), Failed, Some("file:web: it is skipped")),
        (skipping(true), Failed, Some("provisioning failed (web: file:web: it is failed)")),
        (skipping(false), Failed, Some("file:web: it is failed")),
    ] {
        let delivery = Rig::new().apply(1, &[templated("web", "1")], &troubles);
        assert_eq!((delivery.state, delivery.reason.as_deref()), (state, reason), "{troubles:?}");
        assert_eq!(delivery.waits_for == ["port"], troubles.iter().any(|it| it.2 == State::Waiting), "{troubles:?}");
    }
}

#[test]
fn a_report_keeps_its_time_until_it_changes_and_a_repair_does_not_unsettle_it() {
    let (mut node, site) = (Rig::new(), [templated("web", "1")]);
    node.apply(1, &site, &[("web", true, State::Waiting)]);
    assert!(!node.store.read(|view| Ok(is_recorded(view, NODE, RevisionNo(1), &standing(&site, &[])))).unwrap());
    let (applied, modules) = (node.record(1, &site, &[]), node.modules());
    assert_eq!((applied.state, applied.took), (Applied, Some(2.0)));
    assert_eq!(node.record(1, &site, &[("web", true, State::Pending), ("web", false, State::Pending)]), applied);
    assert_eq!(node.record(1, &site, &[]), applied);

    assert_eq!(node.apply(2, &[site[0].clone(), plain("db", "1")], &[]).state, Applied);
    assert_eq!(node.modules(), modules);
}

#[test]
fn nothing_that_happens_after_a_delivery_moves_its_time_but_a_failure_still_shows() {
    for is_templated in [false, true] {
        let (mut node, site) = (Rig::new(), [templated("web", "1")]);
        let (applied, modules) = (node.apply(1, &site, &[]), node.modules());
        let later = |state| [("web", is_templated, state)];
        assert_eq!((node.record(1, &site, &later(State::Drifted)), node.modules()), (applied.clone(), modules));
        assert_eq!(node.record(1, &site, &later(State::Failed)).state, Failed);
        assert_eq!(node.record(1, &site, &later(State::Drifted)), applied);
        node.record(1, &site, &later(State::Waiting));
        let long_after = node.store.read(|view| delivery(view, NODE, Timestamp::MAX, Duration::from_secs(1)));
        assert_eq!(long_after.unwrap().state, Waiting);
        assert_eq!(node.record(1, &site, &[]), applied);
        assert_eq!(node.apply(2, &[templated("web", "2")], &later(State::Drifted)).state, Waiting);
    }
}

#[test]
fn a_failed_module_is_carried_again_by_an_unrelated_change() {
    let mut node = Rig::new();
    node.apply(1, &[external("web", "1"), plain("db", "1")], &[]);
    assert_eq!(node.report(&external("web", "1"), ModuleStatus::Applied).state, Applied);
    assert_eq!(node.apply(2, &[external("web", "2"), plain("db", "1")], &[]).state, Pending);
    assert_eq!(node.report(&external("web", "2"), ModuleStatus::Failed).state, Failed);
    assert_eq!(node.apply(3, &[external("web", "2"), plain("db", "2")], &[]).state, Failed);
    assert_eq!(node.report(&external("web", "2"), ModuleStatus::Applied).state, Applied);
}

#[test]
fn what_broke_after_it_was_delivered_does_not_fail_an_unrelated_change() {
    let site = |text| [templated("web", "1"), plain("db", "1"), plain("motd", text)];
    let (mut node, broken) = (Rig::new(), [("web", true, State::Failed), ("db", false, State::Failed)]);
    node.apply(1, &site("1"), &[]);
    assert_eq!(node.record(1, &site("1"), &broken).state, Failed);
    assert_eq!(node.apply(2, &site("2"), &broken).state, Applied);
    assert_eq!(node.modules()[0].status, ModuleState::Failed);
}

#[test]
fn a_rollback_is_final_for_its_send_and_a_retry_is_a_new_send() {
    let (mut node, old, new) = (Rig::new(), [templated("web", "1")], [templated("web", "2")]);
    node.apply(1, &old, &[]);
    node.send(2, &new);
    node.fail(2);
    let failed = node.record(1, &old, &[("web", true, State::Waiting)]);
    assert_eq!((failed.state, failed.reason.as_deref()), (Failed, Some("it broke")));
    assert_eq!((failed.revision, failed.commit.as_deref()), (Some(RevisionNo(2)), Some("commit-2")));
    let web = &node.modules()[0];
    assert_eq!((web.status, web.wanted), (ModuleState::Waiting, new[0].templates));
    assert_eq!(web.templates, old[0].templates.map(|digest| digest.to_string()));
    assert_eq!(node.record(1, &old, &[]), failed);

    assert_eq!(node.apply(2, &new, &[]).state, Applied);
    assert_eq!(node.apply(1, &old, &[]).revision, Some(RevisionNo(1)));
}

#[test]
fn a_failed_revision_that_is_kept_answers_for_every_module_until_it_recovers() {
    let (mut node, site) = (Rig::new(), |text| [plain("web", text), plain("checks", "1")]);
    node.apply(1, &site("1"), &[]);
    node.send(2, &site("2"));
    node.fail(2);
    assert_eq!(node.record(2, &site("2"), &[("checks", false, State::Failed)]).state, Failed);
    assert_eq!(node.record(2, &site("2"), &[]).state, Applied);
    assert_eq!(node.record(2, &site("2"), &[("checks", false, State::Failed)]).state, Applied);
}

#[test]
fn a_module_that_leaves_shows_as_removed_and_does_not_count_when_it_returns() {
    let (mut node, web) = (Rig::new(), external("web", "1"));
    node.apply(1, std::slice::from_ref(&web), &[]);
    node.report(&web, ModuleStatus::Applied);
    assert_eq!(node.apply(2, &[], &[]).state, Applied);
    assert_eq!((node.modules()[0].status, node.modules()[0].wanted), (ModuleState::Removed, None));
    assert_eq!(node.apply(3, &[web], &[]).state, Pending);
    node.apply(4, &[], &[]);
    node.apply(5, &[], &[]);
    assert_eq!(node.modules(), []);
}

#[test]
fn only_the_newest_sends_are_kept() {
    let mut node = Rig::new();
    for number in 0..ledger::SENDS_KEPT + 5 {
        node.apply(number, &[], &[]);
    }
    let counts = node.store.read(|view| Ok([view.count(&ledger::SENDS)?, view.count(&ledger::ENGINE_REPORTS)?]));
    assert_eq!(counts.unwrap(), [ledger::SENDS_KEPT; 2]);
}
