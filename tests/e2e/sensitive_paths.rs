//! A secret is hidden from every resource that reaches its file, and in the past of that file.

use std::fs;

use crate::http::{Http, token};
use crate::secrets::{Haystack, mode, recipient, set_secret};
use crate::support::Node;

/// What every command, route and page of a node shows, and the bytes of its database.
fn add_everything(hay: &mut Haystack, node: &Node) {
    hay.add("the database", fs::read(node.state().join("holdfast.redb")).unwrap());
    let token = token(node, &["test"]);
    let agent = node.agent(&[]);
    node.wait_ready();
    hay.add_served(node, &Http::to(&agent).token(&token));
    agent.stop();
    node.ok(&["verify"]);
}

#[test]
fn a_line_shows_nothing_of_a_sensitive_file_by_whatever_path_and_in_whatever_order() {
    let node = recipient();
    set_secret(&node, "new", "fresh-ibis-7710");
    fs::create_dir(node.host("real")).unwrap();
    let old = ["plain-otter-1001", "linked-otter-1002", "aliased-otter-1003", "beside-otter-1004", "left-otter-1005"];
    for (name, old) in ["plain", "target", "real/aliased", "beside", "left"].into_iter().zip(old) {
        node.write(name, &format!("PW={old}\n"));
    }
    std::os::unix::fs::symlink("target", node.host("link")).unwrap();
    std::os::unix::fs::symlink("real", node.host("alias")).unwrap();
    let site = |file: &str, line: &str, check: &str| {
        node.declare(&format!(
            r#"
files:
  "@HOST/plain": {{sensitive: true}}
  "@HOST/target": {{sensitive: true}}
  "@HOST/alias/aliased": {{sensitive: true}}
  "@HOST/beside": {{}}
  {file}
lines:
  plain: {{path: "@HOST/plain", line: PW=new, match: ^PW=}}
  linked: {{path: "@HOST/link", line: PW=new, match: ^PW=}}
  aliased: {{path: "@HOST/real/aliased", line: PW=new, match: ^PW=}}
  beside: {{path: "@HOST/beside", line: PW=new, match: ^PW=}}
  secret: {{path: "@HOST/beside", line: "KEY={{{{ secret('new') }}}}", match: ^KEY=}}
  {line}
checks: {{last: {{run: "{check}", within: 1ms}}}}
"#
        ));
    };
    let mut hay = Haystack::default();
    site(r#""@HOST/left": {sensitive: true, keep: true}"#, "", "true");
    hay.run(&node, &["plan", "site"], 0);
    hay.run(&node, &["apply", "site", "--diff"], 0);
    assert_eq!(mode(&node.host("beside")), 0o644);
    let left = r#"left: {path: "@HOST/left", line: PW=new, match: ^PW=}"#;
    for (check, code) in [("false", 1), ("true", 0)] {
        site("", left, check);
        hay.run(&node, &["plan", "site"], 0);
        hay.run(&node, &["apply", "site", "--diff"], code);
    }
    node.declare("vars: {}");
    hay.run(&node, &["plan", "site"], 0);
    hay.run(&node, &["apply", "site", "--replace", "--diff"], 0);
    assert_eq!(node.read("target").unwrap(), format!("PW={}\n", old[1]));

    add_everything(&mut hay, &node);
    hay.never_holds(&old);
    hay.never_holds(&["fresh-ibis-7710"]);
}

#[test]
fn marking_a_file_sensitive_seals_all_that_was_recorded_of_it() {
    let node = Node::new();
    let large = format!("large-vole-2002\n{}", "x\n".repeat(300_000));
    fs::create_dir(node.host("dir")).unwrap();
    node.write("dir/conf", "purged-vole-2001\n");
    node.write("other", "ordinary-text\n");
    node.write("env", "A=dropped-vole-2004\nB=undone-vole-2005\nC=current-vole-2006\n");
    let apply = |site: &str, code| {
        node.declare(site);
        node.run(&["apply", "site", "--replace"]).exits(code);
    };
    let line = |name: &str| format!("lines: {{{name}: {{path: '@HOST/env', line: {name}=new, match: ^{name}=}}}}\n");
    apply(&(line("A") + "directories: {'@HOST/dir': {purge: true}}"), 0);
    apply(&(line("B") + "checks: {never: {run: 'false', within: 1ms}}"), 1);
    node.write("dir/conf", &large);
    let files = |more: &str| {
        let env = format!("'@HOST/env': {{{more}}}");
        line("C")
            + &format!("files: {{'@HOST/dir/conf': {{content: new, {more}}}, '@HOST/other': {{content: new}}, {env}}}")
    };
    apply(&files(""), 0);
    node.write("dir/conf", "edited-vole-2003\n");
    apply(&files(""), 0);
    let secrets = ["purged-vole-2001", "large-vole-2002", "edited-vole-2003", "dropped-vole-2004", "undone-vole-2005"];
    let secrets = [&secrets[..], &["current-vole-2006"]].concat();
    let before = fs::read(node.state().join("holdfast.redb")).unwrap();
    assert!(secrets.iter().all(|secret| String::from_utf8_lossy(&before).contains(secret)));

    apply(&files("sensitive: true"), 0);
    let mut hay = Haystack::default();
    add_everything(&mut hay, &node);
    assert_eq!(hay.places_of(&secrets.iter().map(|secret| secret.as_bytes().to_vec()).collect::<Vec<_>>()), [""; 0]);
    hay.holds("ordinary-text", &["the database", "/v1/backup", "/content"]);

    // Nothing is lost: the node itself still gives the overwritten bytes, and a drop brings the originals back.
    let repair = &node.json(&["history", "@HOST/dir/conf"], 0)["events"];
    let repair = repair.as_array().unwrap().iter().find(|event| event["what"] == "repaired").unwrap();
    let agent = node.agent(&[]);
    let content = Http::control(&node);
    assert_eq!(content.get(&format!("/v1/history/{}/content", repair["seq"])).text(), "edited-vole-2003\n");
    agent.stop();
    apply("vars: {}", 0);
    assert!(node.read("dir/conf").unwrap() == large);
    assert_eq!(node.read("env").unwrap(), "A=dropped-vole-2004\nB=undone-vole-2005\nC=current-vole-2006\n");
}

#[test]
fn a_sensitive_file_that_was_left_behind_is_hidden_from_a_purge_and_from_its_successor() {
    let node = Node::new();
    fs::create_dir(node.host("dir")).unwrap();
    node.write("dir/purged", "purged-newt-3001");
    node.write("succeeded", "succeeded-newt-3002");
    let left = "{sensitive: true, mode: 0644, keep: true}";
    let mut hay = Haystack::default();
    for site in [
        format!("files: {{'@HOST/dir/purged': {left}, '@HOST/succeeded': {left}}}"),
        "vars: {}".to_owned(),
        "directories: {'@HOST/dir': {purge: true}}\nfiles: {'@HOST/succeeded': {content: first}}".to_owned(),
    ] {
        node.declare(&site);
        hay.run(&node, &["plan", "site"], 0);
        hay.run(&node, &["apply", "site", "--replace", "--diff"], 0);
    }
    assert_eq!(node.read("dir/purged"), None);
    add_everything(&mut hay, &node);
    hay.never_holds(&["purged-newt-3001", "succeeded-newt-3002"]);

    node.declare("files: {'@HOST/succeeded': {content: second}}");
    node.run(&["apply", "site", "--diff"]).exits(0).says("-first");
}
