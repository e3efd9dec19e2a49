//! What makes Holdfast fast, held to by counting system calls, observations and renderings.

use std::collections::HashMap;
use std::fs;
use std::process::Command;

use crate::http::Http;
use crate::support::{HOLDFAST, Node, Ran, wait_until};

fn files(count: usize, edition: usize) -> String {
    let file =
        |index| format!("  @HOST/d{}/f{index}: {{content: '{}'}}\n", index % 4, if index == 0 { edition } else { 0 });
    format!("files:\n{}", (0..count).map(file).collect::<String>())
}

/// The system calls of one apply, by name, and its whole trace.
fn traced(node: &Node, exit: i32) -> (HashMap<String, usize>, String) {
    let log = node.dir.path().join("trace");
    let mut strace = Command::new("strace");
    strace
        .args(["-f", "--seccomp-bpf", "-e", "trace=statx,openat,openat2,fsync,fdatasync,syncfs,pwrite64", "-o"])
        .arg(&log);
    strace.arg(HOLDFAST).arg("--state-dir").arg(node.state()).arg("apply").arg(node.site());
    Ran::of(&mut strace).exits(exit);
    let (trace, mut calls) = (fs::read_to_string(log).unwrap(), HashMap::new());
    for (name, _) in trace.lines().filter_map(|line| line.split_whitespace().nth(1)?.split_once('(')) {
        *calls.entry(name.to_owned()).or_default() += 1;
    }
    (calls, trace)
}

fn syncs(calls: &HashMap<String, usize>) -> usize {
    ["fsync", "fdatasync", "syncfs"].iter().filter_map(|name| calls.get(*name)).sum()
}

#[test]
fn syncs_do_not_grow_with_the_files_and_a_no_op_is_one_statx_for_each() {
    let [few, many] = [50, 450].map(|count| {
        let node = Node::new();
        node.declare(&files(count, 0));
        let (first, _) = traced(&node, 0);
        let (no_op, trace) = traced(&node, 0);
        assert!(!trace.lines().any(|line| line.contains("open") && line.contains("\"f1\"")), "a no-op opened a file");
        node.declare(&files(count, 1));
        let (_, trace) = traced(&node, 0);
        assert!(
            !trace.lines().any(|line| line.contains("open") && line.contains("\"f1\"")),
            "an unchanged file was opened"
        );
        (syncs(&first), no_op)
    });
    assert!(few.0 > 0 && many.0 <= few.0 + 2, "{} syncs, then {}", few.0, many.0);
    // The calls that are not about a managed file vary by a few between two databases.
    assert!((395..410).contains(&(many.1["statx"] - few.1["statx"])), "{:?}, then {:?}", few.1, many.1);
    assert_eq!(syncs(&many.1), 0, "a no-op wrote: {:?}", many.1);
}

#[test]
fn a_key_or_a_drift_costs_the_same_however_many_resources_there_are() {
    let node = Node::new();
    let reader = |index| format!("  @HOST/r{index}: {{content: \"{{{{ kv('k{index}', default='') }}}}\"}}\n");
    node.declare(&(files(100, 0) + &(0..50).map(reader).collect::<String>()));
    node.apply(0);
    let _agent = node.agent(&["site"]);
    node.wait_ready();
    let count = |name: &str| -> u64 {
        let metrics = Http::control(&node).get("/metrics").text();
        let line = metrics.lines().find_map(|line| line.strip_prefix(&format!("holdfast_{name}_total ")));
        line.unwrap().parse().unwrap()
    };
    let (renders, observations) = (count("renders"), count("observations"));
    node.ok(&["kv", "set", "k7", "new"]);
    node.write("d1/f1", "drift");
    wait_until("both to be counted", || count("changes") == 1 && count("repairs") == 1);
    assert!((1..=4).contains(&(count("renders") - renders)), "{renders} renders, then {}", count("renders"));
    assert!((2..=10).contains(&(count("observations") - observations)));
}

#[test]
fn edits_of_one_file_that_remove_keys_share_their_reads_and_syncs_when_rolled_back() {
    let [few, many] = [10, 100].map(|count| {
        let node = Node::new();
        let original: String = (0..count).map(|index| format!("k{index} = 1\n")).collect();
        node.write("f.ini", &original);
        node.declare("files:\n  @HOST/other:\n");
        node.apply(0);
        let edit = |index| format!("  e{index}: {{path: '@HOST/f.ini', unset: [k{index}]}}\n");
        let edits: String = (0..count).map(edit).collect();
        node.declare(&format!("files:\n  @HOST/other:\nedits:\n{edits}checks:\n  no: {{run: 'false', within: 0s}}\n"));
        let (calls, trace) = traced(&node, 1);
        assert_eq!(node.read("f.ini").unwrap(), original);
        syncs(&calls) + trace.lines().filter(|line| line.contains("open") && line.contains("\"f.ini\"")).count()
    });
    assert!(few > 0 && many <= few + 2, "{few}, then {many}");
}

#[test]
fn the_edits_of_one_file_share_their_reads_and_syncs_when_applied_and_dropped() {
    let [few, many] = [10, 100].map(|count| {
        let node = Node::new();
        let edit = |index| format!("  e{index}: {{path: '@HOST/f.json', set: {{k{index}: 1}}}}\n");
        [(0..count).map(edit).collect(), String::new()].map(|edits: String| {
            node.declare(&format!("files:\n  @HOST/other:\nedits:\n{edits}"));
            let (calls, trace) = traced(&node, 0);
            syncs(&calls) + trace.lines().filter(|line| line.contains("open") && line.contains("\"f.json\"")).count()
        })
    });
    assert!(few.iter().zip(many).all(|(few, many)| *few > 0 && many <= few + 2), "{few:?}, then {many:?}");
}
