//! The rules of `docs/architecture.md` that the source can be held to.

use regex::Regex;

use crate::source_files::MODULES;
use crate::support::Node;

/// A folder imports only from its own row and those below.
const ROWS: [&[&str]; 10] = [
    &["cli", "web"],
    &["api"],
    &["agent", "preview"],
    &["engine"],
    &["compile"],
    &["resource"],
    &["source", "site", "render"],
    &["world", "inventory", "mirror", "watch"],
    &["store", "host", "git"],
    &["model"],
];

/// The first match in each file that the rule applies to.
fn offenders(pattern: &str, applies: impl Fn(&str) -> bool) -> Vec<String> {
    let pattern = Regex::new(pattern).unwrap();
    let files = MODULES.values().filter(|file| file.path != "lib.rs" && applies(&file.path));
    files.filter_map(|file| Some(format!("{}: {}", file.path, pattern.find(&file.text)?.as_str()))).collect()
}

/// The registry's kinds, as the binary's JSON Schema lists them.
fn kinds() -> Vec<String> {
    let schema = Node::new().run(&["schema"]).exits(0).json();
    let sections = schema["properties"].as_object().unwrap().values();
    let kinds: Vec<_> = sections.filter_map(|section| Some(section["title"].as_str()?.to_owned())).collect();
    assert!(kinds.iter().any(|kind| kind == "file"), "{kinds:?}");
    kinds
}

#[test]
fn imports_point_one_way() {
    for (row, folders) in ROWS.iter().enumerate().skip(1) {
        let above = ROWS[..row].concat().join("|");
        let in_row = |path: &str| folders.iter().any(|folder| path.starts_with(&format!("{folder}/")));
        assert_eq!(offenders(&format!(r"crate::(\{{[^;]*?)?\b({above})(::|;|,|\}})"), in_row), [""; 0]);
    }
    let known = |path: &str| ROWS.concat().contains(&path.split('/').next().unwrap());
    assert_eq!(offenders("", |path| !known(path)), [""; 0]);
}

#[test]
fn only_the_store_names_redb() {
    assert_eq!(offenders(r"\bredb::", |path| !path.starts_with("store/")), [""; 0]);
}

#[test]
fn the_engine_and_the_kinds_change_the_system_only_through_host() {
    let changes =
        r"std::fs::(write|rename|remove|create|set_perm|copy)|File::create|process::Command|rustix::fs::\w+at\(";
    assert_eq!(
        offenders(changes, |path| ["engine/", "resource/", "agent/"].iter().any(|it| path.starts_with(it))),
        [""; 0]
    );
}

#[test]
fn the_engine_knows_no_particular_kind() {
    let kinds = format!(r#""({0})[":]|resource::({0})::"#, kinds().join("|"));
    assert_eq!(
        offenders(&kinds, |path| ["engine/", "compile/", "agent/"].iter().any(|it| path.starts_with(it))),
        [""; 0]
    );
}
