//! Edges, order and trees.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::compile::edges::Edge;
use crate::compile::order::{Rank, break_cycles, order};
use crate::source::Place;

#[test]
fn the_order_is_by_kind_then_as_declared_with_parents_and_owners_first() {
    let yaml = "
checks: {up: {run: x}}
services: {app: {state: running}}
files: {/srv/a/z: {owner: app}, /srv/a/b: {notify: service:app.service}, /etc/systemd/system/app.service: {content: x}}
directories: {/srv/a: , /srv: }
users: {app: }
";
    let graph = site(yaml).graph();
    let ids = [
        "user:app",
        "directory:/srv",
        "directory:/srv/a",
        "file:/srv/a/z",
        "file:/srv/a/b",
        "file:/etc/systemd/system/app.service",
    ];
    assert_eq!(graph.ids()[..6], ids);
    assert_eq!(graph.names(&graph.node("file:/srv/a/z").after), ["user:app", "directory:/srv/a"]);
    assert_eq!(graph.names(&graph.node("directory:/srv").before), ["directory:/srv/a"]);
    assert_eq!([4, 5].map(|ix| graph.nodes[ix].notifies.to_vec()), [[6], [6]]);
    assert_eq!(graph.ids()[7], "check:up");
    assert!(
        graph.provides_at_or_under(Path::new("/etc/systemd/")) && !graph.provides_at_or_under(Path::new("/etc/system"))
    );
}

#[test]
fn what_packages_wait_for_moves_ahead_and_the_other_files_stay_behind_them() {
    let yaml = "files: {/etc/a.conf: , /etc/apt/sources.list.d/a.list: {content: x}}\npackages: {a: , b: }";
    assert_eq!(
        site(yaml).graph().ids(),
        ["file:/etc/apt/sources.list.d/a.list", "package:a", "package:b", "file:/etc/a.conf"]
    );
}

#[test]
fn the_files_of_a_module_that_moves_ahead_still_follow_its_packages() {
    let yaml = "modules: [db]
files: {/etc/apt/sources.list.d/a.list: {content: x}}
users: {app: {after: module:db}}
";
    let module = "files: {/etc/db.conf: }\npackages: {db: {after: check:gate}}\nchecks: {gate: {run: x}}";
    assert_eq!(
        site(yaml).with("modules/db/module.yaml", module).graph().ids(),
        [
            "file:/etc/apt/sources.list.d/a.list",
            "check:gate",
            "package:db",
            "file:/etc/db.conf",
            "module:db",
            "user:app"
        ]
    );
}

#[test]
fn a_file_that_waits_for_a_command_falls_behind_and_checks_stay_last() {
    let yaml = "
files: {/a: {after: command:two}, /b: , /c: {after: check:gate}}
commands: {one: {run: x, creates: /1}, two: {run: x, creates: /2}}
checks: {end: {run: x}, gate: {run: x}}
";
    assert_eq!(
        site(yaml).graph().ids(),
        ["file:/b", "command:one", "command:two", "file:/a", "check:gate", "file:/c", "check:end"]
    );
}

#[test]
fn an_automatic_edge_gives_way_and_a_declared_cycle_is_an_error() {
    assert_eq!(
        site("directories: {/d: {after: file:/d/f}}\nfiles: {/d/f: }").graph().ids(),
        ["file:/d/f", "directory:/d"]
    );
    let cycle = site("files:\n  /a: {after: file:/b}\n  /b:\n  /c: {after: file:/a, notify: file:/b}");
    cycle.fails(
        "holdfast.yaml:2:15",
        &["cycle", "file:/b waits for file:/c (holdfast.yaml:4)", "file:/c waits for file:/a"],
    );
    site("files:\n  /a: {after: file:/a}").fails("holdfast.yaml:2:15", &["cycle"]);
}

#[test]
fn a_tree_stands_for_its_entries_and_declared_ones_win() {
    let yaml = "
directories:
  /t: {source: tree, keep: true, notify: command:c}
  /t/sub/inner: {source: tree/sub}
links: {/t/own: {target: x}}
files: {/later: {after: directory:/t}}
commands: {c: {run: x, on_notify: true}}
";
    let site = site(yaml).with("tree/own", "").with("tree/sub/a", "A").with("tree/sub/inner/a", "B");
    std::os::unix::fs::symlink("/etc/passwd", site.0.path().join("tree/out")).unwrap();
    let graph = site.graph();
    assert!(graph.find(&Id::new("file", "/t/own")).is_none());
    let child = graph.node("file:/t/sub/a");
    assert!(child.options.keep && child.origin.line == 3);
    assert_eq!(graph.names(&child.notifies), ["command:c"]);
    assert_eq!(graph.node("file:/t/sub/inner/a").origin.line, 4);
    assert_eq!(
        graph.names(&graph.node("file:/later").after),
        ["directory:/t", "directory:/t/sub", "file:/t/sub/a", "link:/t/out"]
    );
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn declared_edges_always_hold_and_only_their_cycles_are_reported(
        kinds in prop::collection::vec(0..4usize, 8),
        edges in prop::collection::vec((0..8usize, 0..8usize, any::<bool>()), 0..16),
    ) {
        let ranks: Vec<_> = kinds.into_iter().map(|kind| Rank { kind, foundation: kind == 0, judge: kind == 3 }).collect();
        let mut into = vec![Vec::new(); 8];
        let mut reaches = [[false; 8]; 8];
        for &(from, to, declared) in &edges {
            into[to].push(Edge { from, notifies: false, place: declared.then(|| Place::whole("x").into()), between_modules: false });
            reaches[from][to] |= declared;
        }
        for (via, from, to) in (0..512).map(|n| (n / 64, n / 8 % 8, n % 8)) {
            reaches[from][to] |= reaches[from][via] && reaches[via][to];
        }
        let mut reported = false;
        let sorted = break_cycles(&mut into, &ranks, |_| reported = true);
        prop_assert_eq!(reported, (0..8).any(|node| reaches[node][node]));
        let order = order(&into, &ranks, &sorted);
        let position = |node| order.iter().position(|placed| *placed == node).unwrap();
        prop_assert_eq!(order.len(), 8);
        prop_assert!((0..8).all(|to| into[to].iter().all(|edge| position(edge.from) < position(to))));
        prop_assert!(reported || edges.iter().all(|&(from, to, declared)| !declared || position(from) < position(to)));
    }
}
