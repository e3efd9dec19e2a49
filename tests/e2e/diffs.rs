//! What a change looks like, in a plan, in `show` and on its page.

use std::fs;

use crate::http::Http;
use crate::support::Node;

/// Replaces `old` by `new` in a file, and gives the diff, on which a plan, an apply and the history must agree.
fn diff_of(node: &Node, old: &[u8], new: &[u8]) -> String {
    fs::write(node.host("conf"), old).unwrap();
    node.declare("files: {'@HOST/conf': {source: conf}}");
    fs::write(node.site().join("conf"), new).unwrap();
    let planned = node.json(&["plan", "site"], 0)["resources"][0]["diff"].take();
    assert_eq!(node.apply(0)["resources"][0]["diff"], planned);
    assert_eq!(node.json(&["show", &last_change(node)], 0)["diff"], planned);
    planned.as_str().unwrap().replace(node.host("").to_str().unwrap(), "")
}

fn last_change(node: &Node) -> String {
    node.json(&["history", "@HOST/conf"], 0)["events"][0]["seq"].to_string()
}

#[test]
fn a_change_of_line_ends_is_said_and_shown() {
    let node = Node::new();
    let diff = diff_of(&node, b"a\r\nb\r\n", b"a\nb\n");
    assert_eq!(diff, "line ends: CRLF -> LF\n--- /conf\n+++ /conf\n@@ -1,2 +1,2 @@\n-a\r\n-b\r\n+a\n+b\n");
    node.run(&["show", &last_change(&node)]).says("-a\\r\n");
    let _agent = node.agent(&[]);
    let page = Http::control(&node).get(&format!("/history/{}", last_change(&node))).text();
    assert!(page.contains(r#"-a<span class="control">\r</span>"#) && page.contains("line ends: CRLF"), "{page}");
}

#[test]
fn latin_1_is_text_and_a_nul_is_not() {
    let node = Node::new();
    let diff = diff_of(&node, b"caf\xe9\nport 1\n", b"caf\xe9\nport 2\n");
    assert!(diff.starts_with("encoding: ") && diff.ends_with(" caf\\xE9\n-port 1\n+port 2\n"), "{diff}");
    assert!(diff_of(&node, b"a\0", b"b\0").ends_with(", binary\n"));
}

#[test]
fn one_edit_in_a_large_file_is_found_even_if_the_file_is_one_line() {
    let node = Node::new();
    let old: String = (1..=100_000).map(|number| format!("entry {number:010}\n")).collect();
    let new = old.replace("entry 0000070000", "edited");
    let diff = diff_of(&node, old.as_bytes(), new.as_bytes());
    assert!(diff.contains("@@ -69997,7 +69997,7 @@") && diff.contains("-entry 0000070000\n+edited\n"), "{diff}");
    let diff = diff_of(&node, old.replace('\n', ",").as_bytes(), new.replace('\n', ",").as_bytes());
    assert!(diff.len() < 500 && diff.contains("in line 1, at byte 1189985") && diff.contains(",edited,"), "{diff}");
}

#[test]
fn a_download_has_the_name_of_its_file() {
    let node = Node::new();
    let names = [("a.conf", r#""a.conf""#), ("é\";x", r#""___x"; filename*=UTF-8''%C3%A9%22%3Bx"#)];
    names.iter().for_each(|(name, _)| node.write(name, "old"));
    node.declare("files: {'@HOST/a.conf': {content: new}, '@HOST/é\";x': {content: new}}");
    node.apply(0);
    let _agent = node.agent(&[]);
    for (name, header) in names {
        let seq = node.json(&["history", &format!("@HOST/{name}")], 0)["events"][0]["seq"].take();
        let answer = Http::control(&node).get(&format!("/v1/history/{seq}/content")).is(200);
        assert_eq!(answer.header("content-disposition"), format!("attachment; filename={header}"));
    }
}

#[test]
fn a_row_of_a_rollback_reads_in_the_order_of_events() {
    let node = Node::new();
    node.write("gone", "precious");
    node.declare("files: {'@HOST/stays': {content: x}}");
    node.apply(0);
    node.declare(
        "files: {'@HOST/stays': {content: y}, '@HOST/new': {}, '@HOST/gone': {state: absent}}\nchecks: {up: {run: 'false'}}",
    );
    let ran = node.run(&["apply", "site"]).exits(1);
    ran.says("changed content, then restored").says("created, then removed").says("removed, then restored");
}
