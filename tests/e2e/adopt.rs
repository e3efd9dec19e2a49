//! `adopt` on files: what it prints plans to nothing, and rebuilds what it saw.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::process::Command;

use crate::support::{Node, Ran};

const TEXTS: [(&str, &str); 12] = [
    ("empty", ""),
    ("number", "1.10"),
    ("null", "null"),
    ("lines", "a: 1\n\n  b # c\n---\n"),
    ("no-final-newline", "a\nb"),
    ("two-final-newlines", "a\nb\n\n"),
    ("indented", "  a\n\tb\n"),
    ("windows", "\u{feff}a\r\nb\r\n"),
    ("jinja", "{{ 7*7 }} {% if %}\n{# x #}\n"),
    ("escapes", "\x1b[0m \"q\" \\n é\n"),
    ("odd: name #1 {{ x }}", "x"),
    ("sub/dir/deep", "{# only a comment #}"),
];

fn untidy_host() -> Node {
    let node = Node::new();
    fs::create_dir_all(node.host("etc/sub/dir")).unwrap();
    for (name, text) in TEXTS {
        node.write(&format!("etc/{name}"), text);
    }
    chown(node.host("etc/number"), Some(54321), Some(1)).unwrap();
    fs::set_permissions(node.host("etc/number"), Permissions::from_mode(0o4750)).unwrap();
    fs::set_permissions(node.host("etc/sub"), Permissions::from_mode(0o1777)).unwrap();
    symlink("../{{ nowhere }}", node.host("etc/dangling")).unwrap();
    node
}

/// Every name, type, mode, owner, link target and checksum under `etc`.
fn survey(node: &Node) -> String {
    let script = "find etc -printf '%p %y %m %U %G %l\\n' -type f -exec cksum {} \\; | sort";
    Ran::of(Command::new("sh").args(["-c", script]).current_dir(node.host(""))).exits(0).out
}

#[track_caller]
fn assert_site_is_faithful(node: &Node) {
    node.run(&["plan", "site", "--check"]).exits(0);
    let before = survey(node);
    fs::remove_dir_all(node.host("etc")).unwrap();
    node.apply(0);
    assert_eq!(survey(node), before);
}

#[test]
fn printed_yaml_holds_awkward_names_and_text_exactly() {
    let node = untidy_host();
    node.declare(&node.ok(&["adopt", "--recursive", "host/etc"]));
    assert!(!node.state().exists());
    assert_site_is_faithful(&node);
}

#[test]
fn a_module_takes_binary_and_large_files_too_and_is_never_written_over() {
    let node = untidy_host();
    fs::write(node.host("etc/binary"), [0, 0xff, 0xfe]).unwrap();
    node.write("etc/large", &"x".repeat(2 << 20));
    node.run(&["adopt", "file:@HOST/etc/binary"]).exits(1).says("--module");
    node.run(&["adopt", "-r", "@HOST/etc"]).exits(0).says("binary: it is not text").says("large: it is over 1 MiB");

    let adopt = ["adopt", "-r", "@HOST/etc", "--module", "site/modules/old"];
    node.run(&adopt).exits(0).says("modules: [old]");
    let copy = node.site().join(node.expand("modules/old/files@HOST/etc/number"));
    assert_eq!(fs::metadata(copy).unwrap().permissions().mode() & 0o7777, 0o600);
    node.run(&adopt).exits(2).says("exists already");
    node.declare("modules: [old]\n");
    assert_site_is_faithful(&node);
}

#[test]
fn a_private_key_is_left_out_unless_it_is_asked_for() {
    let node = Node::new();
    let mut keygen = Command::new("ssh-keygen");
    Ran::of(keygen.args(["-qt", "ed25519", "-N", "", "-f"]).arg(node.host("key"))).exits(0);
    let adopted = node.json(&["adopt", "-r", "@HOST", "--module", "module"], 0);
    assert_eq!(adopted["left_out"][0]["what"], node.expand("@HOST/key"));
    assert_eq!(adopted["resources"][1], node.expand("file:@HOST/key.pub"));
    Ran::of(Command::new("grep").args(["-r", "PRIVATE KEY"]).arg(node.dir.path().join("module"))).exits(1);
    node.run(&["adopt", "@HOST/key", "--with-secrets"]).exits(0).says("sensitive: true").says("PRIVATE KEY");
}

#[test]
fn what_cannot_be_adopted_is_named() {
    let node = Node::new();
    Ran::of(Command::new("mkfifo").arg(node.host("pipe"))).exits(0);
    node.run(&["adopt", "@HOST/pipe"]).exits(1).says("FIFO");
    node.run(&["adopt", "@HOST/missing"]).exits(1).says("nothing is there");
    node.run(&["adopt", "package:no-such-package"]).exits(1).says("not installed");
    node.run(&["adopt", "check:front"]).exits(2).says("directory, file, link");
    node.run(&["adopt", "@HOST"]).exits(0).says("--recursive");
    node.run(&["adopt"]).exits(2);
}

#[test]
fn an_edit_holds_each_key_as_it_is_and_leaves_out_what_may_be_a_secret() {
    let node = Node::new();
    let files = [
        (
            "a.ini",
            "top = no\r\n[mysqld]\r\nport=3307 ; why\r\nskip-dns\r\nplugin=a\r\nplugin=b\r\npassword = hunter2\r\n[empty]\r\n",
        ),
        ("a.env", "export A='{{ b }} c'\nHERE=$PWD\nPORT=0080\n"),
        ("a.json", r#"{"a.b": {"on": "no", "n": 0.50, "list": [1, "1", {"x": null}], "none": {}}, "7": "\n"}"#),
        ("a.toml", "when = 2020-01-01\nmask = 0x1f\n[t]\nx = 1.0\n[[list]]\nname = 'a'\n"),
        ("a.yaml", "base: &b {x: yes, mode: 0644}\ncopy: *b\nmore:\n  <<: *b\n  text: |\n    a\n    b\n"),
    ];
    files.iter().for_each(|(name, text)| node.write(name, text));
    let ids = files.map(|(name, _)| format!("edit:@HOST/{name}"));
    let adopted = node.run(&[&["adopt"], &ids.each_ref().map(String::as_str)[..]].concat()).exits(0);
    let yaml = adopted.says("left out mysqld.password of").says("left out HERE of").out;
    assert!(!yaml.contains("hunter2"), "{yaml}");
    node.declare(&yaml);
    node.run(&["plan", "site", "--check"]).exits(0).says("5 resources");

    node.write("a.ini", &files[0].1.replace("3307", "1"));
    node.apply(0);
    assert_eq!(node.read("a.ini").unwrap(), files[0].1);
    node.run(&["adopt", "edit:mysql"]).exits(1).says("name an edit by its file");
}
