//! Templates in `dialect: ansible`, against the real ansible-core that `tests/run` installs.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::support::{Node, Ran};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/ansible");
const NODE: &str = "edge-1.example";

/// What Ansible makes of the templates `0.j2`, `1.j2` and so on in `folder`; `None` for one that it refuses.
fn rendered_by_ansible(folder: &Path, count: usize) -> Vec<Option<String>> {
    let install = Path::new(env!("CARGO_TARGET_TMPDIR")).join("ansible");
    assert!(install.join("installed").exists(), "Ansible is missing: run `tests/install-ansible {install:?}`");
    let vars = serde_json::json!({
        "folder": folder,
        "count": count,
        "ansible_python_interpreter": install.join("bin/python"),
    });
    let mut playbook = Command::new(install.join("bin/ansible-playbook"));
    playbook.args(["--inventory", &format!("{NODE},"), "--connection", "local", "--extra-vars", &vars.to_string()]);
    playbook.arg(format!("{FIXTURES}/play.yaml")).stdin(Stdio::null()).env("LC_ALL", "C.UTF-8");
    playbook.env("ANSIBLE_COLLECTIONS_PATH", &install).env("ANSIBLE_HOME", folder).env("ANSIBLE_REMOTE_TMP", folder);
    Ran::of(&mut playbook).exits(0);
    serde_json::from_slice(&fs::read(folder.join("results.json")).unwrap()).unwrap()
}

#[test]
fn the_table_renders_as_ansible_renders_it() {
    let table = fs::read_to_string(format!("{FIXTURES}/cases.txt")).unwrap();
    let cases: Vec<&str> = table.lines().filter(|line| !line.is_empty() && !line.starts_with("##")).collect();
    let node = Node::named(NODE);
    for (index, case) in cases.iter().enumerate() {
        node.site_file(&format!("{index}.j2"), &case.trim_start_matches("! ").replace('⏎', "\n").replace('␍', "\r"));
    }
    let expected = rendered_by_ansible(&node.site(), cases.len());
    let vars = fs::read_to_string(format!("{FIXTURES}/vars.yaml")).unwrap();
    let vars: String = vars.lines().map(|line| format!("  {line}\n")).collect();
    let declare = |indexes: &[usize]| {
        let files: String =
            indexes.iter().map(|index| format!("  @HOST/{index}: {{template: {index}.j2}}\n")).collect();
        node.declare(&format!("dialect: ansible\nvars:\n{vars}files:\n{files}"));
    };

    let (refused, rendered): (Vec<usize>, Vec<usize>) = (0..cases.len()).partition(|at| cases[*at].starts_with("! "));
    declare(&rendered);
    node.run(&["apply", "site"]).exits(0);
    let mut differences = String::new();
    for index in rendered {
        let ours = node.read(&index.to_string());
        if ours != expected[index] {
            differences += &format!("{}\n Ansible: {:?}\nHoldfast: {ours:?}\n\n", cases[index], expected[index]);
        }
    }
    assert!(differences.is_empty(), "{differences}");

    for index in refused {
        assert_eq!(expected[index], None, "{}", cases[index]);
        declare(&[index]);
        assert_eq!(node.run(&["validate", "site"]).code, Some(2), "{}", cases[index]);
    }
}
