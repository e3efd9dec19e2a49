//! The facts of a node that is another machine: those that are known of it, and a guess at each of the others.

use std::collections::BTreeSet;

use serde_json::json;

use crate::model::Facts;
use crate::render::{FactsAre, INVENTED_ADDRESSES};
use crate::site::{Faults, Selection};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeFacts {
    pub values: Facts,
    pub guessed: BTreeSet<String>,
}

impl NodeFacts {
    /// What is not `known` is taken from the node's name where that tells, and otherwise from `like`.
    pub fn new(node: &str, known: Facts, like: &Facts) -> Self {
        let mut values = like.clone();
        for name in ["hostname", "fqdn"] {
            if let Some(fact) = values.get_mut(name).filter(|_| like.get("hostname").is_none_or(|own| own != node)) {
                *fact = json!(node);
            }
        }
        let guessed = values.keys().filter(|name| !known.contains_key(*name)).cloned().collect();
        values.extend(known);
        Self { values, guessed }
    }

    /// Those of the facts that a site `named` which are guesses.
    pub fn guessed_among(&self, named: &Facts) -> Vec<String> {
        named.keys().filter(|name| self.guessed.contains(*name)).cloned().collect()
    }

    /// Does `work`, which also gives the facts that the site named. If that fails where the node's network is a guess,
    /// it is done again with a network that has whatever the site asks for.
    pub(super) fn attempt<T>(
        &self,
        selection: &Selection,
        mut work: impl FnMut(&Selection, &Facts, &mut Faults) -> (T, Facts),
    ) -> (T, Facts, Faults) {
        let mut faults = Faults::default();
        let (result, named) = work(selection, &self.values, &mut faults);
        let richer = (faults.count() > 0).then(|| self.with_any_network(selection, &named));
        let Some((selection, richer)) = richer.flatten() else { return (result, named, faults) };
        let mut faults = Faults::default();
        let (result, named) = work(&selection, &richer, &mut faults);
        (result, named, faults)
    }

    /// `None` unless the site `named` a part of the network that is only guessed.
    pub(super) fn with_any_network(&self, selection: &Selection, named: &Facts) -> Option<(Selection, Facts)> {
        let (mut selection, mut network) = (selection.clone(), usual_network());
        network.retain(|name, _| self.guessed.contains(name));
        if network.contains_key("interfaces") {
            selection.facts_are = FactsAre::Invented;
        }
        let matters = network.keys().any(|name| named.contains_key(name));
        matters.then(|| (selection, self.values.clone().into_iter().chain(network).collect()))
    }
}

fn usual_network() -> Facts {
    let [v4, v6] = INVENTED_ADDRESSES;
    let route = |address, gateway| json!({"interface": "eth0", "address": address, "gateway": gateway});
    let facts = [
        ("addresses", json!([v4, v6])),
        ("interfaces", json!({"eth0": [v4, v6]})),
        ("default_ipv4", route(v4, "192.0.2.254")),
        ("default_ipv6", route(v6, "2001:db8::fe")),
    ];
    facts.map(|(name, fact)| (name.to_owned(), fact)).into()
}

/// This machine's facts, less what is sure to be different on any other: its addresses, its id and its user.
pub fn like_another_machine(mut own: Facts) -> Facts {
    let others = [("machine_id", json!("0".repeat(32))), ("uid", json!(0)), ("home", json!("/root"))];
    own.extend(usual_network().into_iter().chain(others.map(|(name, fact)| (name.to_owned(), fact))));
    own
}
