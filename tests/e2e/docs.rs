//! The manual tells the truth: its sites are valid, its links lead somewhere, and its tutorial runs.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use regex::Regex;

use crate::support::{Agent, HOLDFAST, Node, Ran, wait_until};

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn pages() -> Vec<(PathBuf, String)> {
    let docs = fs::read_dir(root().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = docs.filter(|path| path.extension().is_some_and(|it| it == "md")).chain([root().join("README.md")]);
    pages.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

fn fenced(text: &str, language: &str) -> Vec<String> {
    let fence = Regex::new(&format!(r"(?ms)^```{language}\n(.*?)^```$")).unwrap();
    fence.captures_iter(text).map(|found| found[1].to_owned()).collect()
}

#[test]
fn every_site_in_the_manual_is_valid() {
    let named = Regex::new(r#"\b(template|source): ([\w./-]+)|secret\(\\?["']([\w-]+)"#).unwrap();
    let key = Regex::new(r"\bkey: ([\w./-]+\.asc)").unwrap();
    let mut checked = 0;
    for (path, text) in pages() {
        for site in fenced(&text, "yaml") {
            let node = Node::new();
            node.declare(&site);
            // The files that a snippet names stand beside it, empty.
            for found in named.captures_iter(&site) {
                let file =
                    found.get(2).map_or_else(|| format!("secrets/{}.age", &found[3]), |it| it.as_str().to_owned());
                let is_tree =
                    site[..found.get(0).unwrap().start()].rsplit("\nfiles:").next().unwrap().contains("directories:");
                node.site_file(&if is_tree && found.get(2).is_some() { format!("{file}/empty") } else { file }, "");
            }
            for found in key.captures_iter(&site) {
                node.site_file(&found[1], "-----BEGIN PGP PUBLIC KEY BLOCK-----\n-----END PGP PUBLIC KEY BLOCK-----\n");
            }
            let ran = node.run(&["validate", "site"]);
            assert_eq!(ran.code, Some(0), "{}:\n{site}\n{}", path.display(), ran.err);
            checked += 1;
        }
    }
    assert!(checked > 5, "only {checked} sites were found");
}

#[test]
fn every_example_is_valid() {
    for example in
        fs::read_dir(root().join("examples")).unwrap().filter(|entry| entry.as_ref().unwrap().path().is_dir())
    {
        Node::new().ok(&["validate", example.unwrap().path().to_str().unwrap()]);
    }
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let link = Regex::new(r"\]\(([^):#]*)(?:#([^)]+))?\)").unwrap();
    let anchor = |line: &str| {
        let words = line.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    for (path, text) in pages() {
        for found in link.captures_iter(&text) {
            let target = if found[1].is_empty() { path.clone() } else { path.with_file_name(&found[1]) };
            assert!(target.exists(), "{}: {}", path.display(), &found[0]);
            if let Some(wanted) = found.get(2) {
                let text = fs::read_to_string(target).unwrap();
                let mut headings = text.lines().filter(|line| line.starts_with('#'));
                assert!(headings.any(|line| anchor(line) == wanted.as_str()), "{}: {}", path.display(), &found[0]);
            }
        }
    }
}

#[test]
fn the_tutorial_runs() {
    let home = tempfile::tempdir().unwrap();
    let script = fenced(&fs::read_to_string(root().join("docs/tutorial.md")).unwrap(), "sh").concat();
    let path = format!("{}:/usr/bin:/bin", Path::new(HOLDFAST).parent().unwrap().display());
    let mut bash = Command::new("bash");
    bash.args(["-exc", &script]).current_dir(&home).env("HOME", home.path()).env("PATH", path);
    Ran::of(&mut bash).exits(0).says("exit code 1");
    assert_eq!(
        fs::read_to_string(home.path().join("holdfast-tutorial/app.conf")).unwrap(),
        "port = 9090\ngreeting = ahoy\n"
    );
}

#[test]
fn the_readme_s_first_command_runs_without_root_in_a_folder_of_its_own() {
    let readme = fs::read_to_string(root().join("README.md")).unwrap();
    let first_command = readme.lines().skip_while(|line| *line != "```sh").nth(1).unwrap();
    let (home, nobody) = (tempfile::tempdir().unwrap(), 65534);
    std::os::unix::fs::chown(&home, Some(nobody), Some(nobody)).unwrap();
    Ran::of(Command::new("cp").arg("-r").arg(root().join("examples")).arg(HOLDFAST).arg(home.path())).exits(0);
    // The build is done already, so this stands in for `cargo run`.
    let cargo = "#!/bin/sh\nuntil [ \"$1\" = -- ]; do shift; done; shift; exec ./holdfast \"$@\"\n";
    let install = format!("install -m755 /dev/stdin examples/cargo <<'END'\n{cargo}END");
    Ran::of(Command::new("sh").args(["-c", &install]).current_dir(&home)).exits(0);
    let mut command = Command::new("bash");
    command
        .args(["-c", &format!("PATH=$PWD/examples:$PATH; exec {first_command} --listen 127.0.0.1:0")])
        .current_dir(&home)
        .env("HOME", home.path());
    std::os::unix::process::CommandExt::uid(&mut command, nobody);
    let logs = tempfile::tempdir().unwrap();
    let agent = Agent::start(command, logs.path());
    let motd = home.path().join("holdfast-demo/files/motd");
    wait_until("the file", || motd.exists());
    fs::remove_file(&motd).unwrap();
    wait_until("its repair", || motd.exists());
    agent.stop();
    assert_eq!(fs::read_dir(&home).unwrap().count(), 3, "the binary, the examples and the demo's folder");
}
