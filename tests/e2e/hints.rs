//! What the command line and the page say of a resource that waits for a key, or is switched off by one.

use crate::http::Http;
use crate::support::Node;

#[test]
fn the_hinted_command_ends_the_wait_whatever_the_key_is_called() {
    for (read, hint) in [
        ("kv_map('backend', min=1) | length", "holdfast kv set --mapped backend VALUE"),
        ("kv('db host')", "holdfast kv set 'db host' VALUE"),
        ("kv('command:port')", "holdfast kv set command:port VALUE"),
        ("kv('/absolute')", "holdfast kv set /absolute VALUE"),
        ("kv('-v')", "holdfast kv set -- -v VALUE"),
    ] {
        let node = Node::new();
        node.declare(&format!("files: {{'@HOST/conf': {{content: \"{{{{ {read} }}}}\"}}}}"));
        node.run(&["apply", "site"]).exits(3).says(hint);
        node.run(&["status"]).says(hint);
        let agent = node.agent(&[]);
        let on_page = format!("<code>{}</code>", hint.replace('\'', "&#39;"));
        crate::support::wait_until(hint, || Http::to(&agent).get("/").text().contains(&on_page));
        let words = shlex::split(hint).unwrap();
        node.ok(&words[1..].iter().map(String::as_str).collect::<Vec<_>>());
        node.wait_ready();
    }
}

#[test]
fn a_wait_for_a_file_gets_no_hint_at_a_key() {
    let node = Node::new();
    node.declare("files: {'@HOST/conf': {content: \"{{ file('@HOST/missing') }}\"}}");
    assert!(!node.run(&["apply", "site"]).exits(3).out.contains("kv set"));
}

#[test]
fn a_suspended_resource_says_which_value_suspends_it() {
    let node = Node::new();
    node.declare("files: {'@HOST/conf': {content: x, when: \"kv('beta', default='') == 'on'\"}}");
    node.apply(0);
    let reason = "is false for the present value of beta";
    node.run(&["why", "@HOST/conf"]).exits(0).says(reason);
    let agent = node.agent(&[]);
    node.wait_ready();
    for path in ["/resources", "/resource?id=@HOST/conf"] {
        let page = Http::to(&agent).get(&node.expand(path)).text();
        assert!(page.contains(&format!("its <code>when</code> {reason}")), "{page}");
    }
}
