//! Instances of modules and merged declarations, as an operator meets them.

use std::process::Command;

use crate::support::{Node, Ran};

const APP: &str = "
params: {port: int}
modules: [base]
files:
  '@HOST/{{ instance }}': {content: '{{ port }}', notify: command:reload}
  '@HOST/shared': {content: same}
commands:
  reload: {run: 'echo {{ instance }} >>@HOST/log', undo: 'echo undo {{ instance }} >>@HOST/log', on_notify: true}
";

fn node_with_app() -> Node {
    let node = Node::new();
    node.site_file("modules/app/module.yaml", APP);
    node.site_file("modules/base/module.yaml", "files: {'@HOST/base': {content: b}}");
    node
}

fn using(instances: &[(&str, u16)]) -> String {
    let entries =
        instances.iter().map(|(name, port)| format!("  - {{use: app, as: {name}, vars: {{port: {port}}}}}\n"));
    format!("modules:\n{}", entries.collect::<String>())
}

#[test]
fn instances_change_by_themselves_and_what_they_share_goes_with_the_last() {
    let node = node_with_app();
    node.declare(&using(&[("shop", 1), ("blog", 2)]));
    node.apply(0);
    node.declare(&using(&[("shop", 1), ("blog", 3)]));
    node.apply(0);
    assert_eq!(node.read("log").unwrap(), "shop\nblog\nblog\n");
    node.run(&["why", "@HOST/shared"])
        .exits(0)
        .says("shop, an instance of app used at holdfast.yaml:2")
        .says("blog (modules/app/module.yaml:6)");
    let mirror = git2::Repository::open(node.state().join("mirror.git")).unwrap();
    let tip = mirror.references().unwrap().next().unwrap().unwrap().peel_to_tree().unwrap();
    let mut files = Vec::new();
    let list = |_: &str, entry: &git2::TreeEntry| {
        files.push(String::from_utf8_lossy(entry.name_bytes()).into_owned());
        git2::TreeWalkResult::Ok
    };
    tip.walk(git2::TreeWalkMode::PreOrder, list).unwrap();
    assert!(["shop.yaml", "blog.yaml"].iter().all(|name| files.iter().any(|file| file == name)), "{files:?}");

    node.declare(&using(&[("blog", 3)]));
    node.run(&["plan", "site"]).exits(0).says("command:shop/reload").says("will run its undo");
    node.apply(0);
    assert_eq!([node.read("shop"), node.read("shared")], [None, Some("same".to_owned())]);
    assert_eq!(node.read("log").unwrap(), "shop\nblog\nblog\nundo shop\n");

    node.declare("modules: [base]");
    node.apply(0);
    assert_eq!([node.read("shared"), node.read("base")], [None, Some("b".to_owned())]);
}

#[test]
fn a_failure_in_a_needed_module_holds_back_those_that_need_it() {
    let node = node_with_app();
    node.site_file("modules/base/module.yaml", "checks: {up: {run: 'test -e @HOST/up', within: 1ms}}");
    node.declare(&using(&[("shop", 1)]));
    node.apply(1);
    assert_eq!(node.read("shop"), None);
    node.write("up", "");
    node.apply(0);
    assert_eq!(node.read("shop").unwrap(), "1");
}

#[test]
fn a_shared_resource_that_fails_counts_against_every_module_that_declares_it() {
    let node = Node::new();
    let shared = "commands: {shared: {run: 'false', unless: 'test -e @HOST/done'}}\n";
    node.site_file("modules/first/module.yaml", shared);
    node.declare("modules: [first, second]");
    let second = |text: &str| {
        node.site_file("modules/second/module.yaml", &format!("{shared}files: {{'@HOST/f': {{content: {text}}}}}"))
    };
    second("old");
    node.write("done", "");
    node.apply(0);

    std::fs::remove_file(node.host("done")).unwrap();
    second("new");
    assert_eq!(node.apply(1)["outcome"], "rolled-back");
    assert_eq!(node.read("f").unwrap(), "old");
    assert_eq!(node.status()["troubled"][0]["also_declared"][0]["module"], "second");
}

#[test]
fn the_api_and_the_page_list_a_shared_resource_under_each_instance() {
    let node = node_with_app();
    node.declare(&using(&[("shop", 1), ("blog", 2)]));
    let agent = node.agent(&["site"]);
    node.wait_ready();
    let get = |path: &str| {
        let mut curl = Command::new("curl");
        Ran::of(curl.args(["-sf", "--noproxy", "*", &node.expand(&format!("{}{path}", agent.url))])).exits(0)
    };
    let listed = get("/v1/resources?module=blog").json();
    assert_eq!(
        (&listed["total"], &listed["modules"]["blog"], &listed["modules"]["shop"]),
        (&3.into(), &3.into(), &3.into())
    );
    get("/resource?id=file:@HOST/shared").says("an instance of app").says("Also declared in");
}
