//! The rules of `docs/architecture.md` that the source can be held to.

use std::path::Path;

use regex::Regex;

/// A folder imports only from its own row and those below.
const ROWS: [&[&str]; 10] = [
    &["cli", "web"],
    &["api"],
    &["agent"],
    &["engine"],
    &["compile"],
    &["resource"],
    &["source", "site", "render"],
    &["world", "inventory", "mirror", "watch"],
    &["store", "host", "git"],
    &["model"],
];

/// Each file of the product, by its path under `src`, without its unit tests.
fn sources() -> Vec<(String, String)> {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let files =
        walkdir::WalkDir::new(&src).min_depth(2).into_iter().map(Result::unwrap).filter(|it| it.path().is_file());
    let sources = files.map(|file| {
        let text = std::fs::read_to_string(file.path()).unwrap();
        let product = text.split("#[cfg(test)]\nmod tests {").next().unwrap().to_owned();
        (file.path().strip_prefix(&src).unwrap().display().to_string(), product)
    });
    let sources: Vec<_> = sources.filter(|(path, _)| !path.contains("test") && !path.contains("contract")).collect();
    assert!(sources.len() > 100);
    sources
}

fn offenders(pattern: &str, applies: impl Fn(&str) -> bool) -> Vec<String> {
    let pattern = Regex::new(pattern).unwrap();
    let found = sources().into_iter().filter(|(path, _)| applies(path));
    found.filter_map(|(path, text)| Some(format!("{path}: {}", pattern.find(&text)?.as_str()))).collect()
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
    let kinds = r#""(file|directory|link|line|package|service|user|sysctl|firewall|kv|check)[":]|resource::[a-z]+::"#;
    assert_eq!(
        offenders(kinds, |path| ["engine/", "compile/", "agent/"].iter().any(|it| path.starts_with(it))),
        [""; 0]
    );
}
