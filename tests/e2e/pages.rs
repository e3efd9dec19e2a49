//! What the status pages say, and to whom.

use std::collections::BTreeMap;
use std::process::Command;

use crate::http::{Http, token};
use crate::remotes::Hub;
use crate::support::{Node, Ran, wait_until};

/// Every page that links lead to from the overview, with its status.
fn crawl(http: &Http) -> BTreeMap<String, (u16, String)> {
    let links = regex::Regex::new(r#"(?:href|src)="(/[^"]*)""#).unwrap();
    let (mut pages, mut waiting) = (BTreeMap::new(), vec!["/".to_owned()]);
    while let Some(path) = waiting.pop() {
        if !pages.contains_key(&path) && !path.starts_with("/sign-in?") {
            let answer = http.get(&path);
            waiting.extend(links.captures_iter(&answer.text()).map(|link| link[1].replace("&#38;", "&")));
            pages.insert(path, (answer.status, answer.text()));
        }
    }
    pages
}

#[test]
fn every_link_leads_somewhere_names_stay_text_and_contents_need_a_token() {
    let node = Node::new();
    node.declare(
        r#"
on_failure: keep
files:
  "@HOST/<b>a&b#c?\"'": {content: "private-content\n"}
  "@HOST/waits": {content: "{{ kv('not set') }}"}
  "@HOST/off": {content: x, when: "kv('switch', default='') == 'on'"}
commands:
  fails: {run: "printf 'private-%s' output; false", creates: "@HOST/never"}
"#,
    );
    node.ok(&["kv", "set", "<b>key/?#", &"private-value".repeat(100)]);
    node.apply(1);
    let agent = node.agent(&[]);
    let http = Http::to(&agent);
    wait_until("the failure to be shown", || http.get("/").text().contains("1 resource failed"));
    assert!(http.get("/").text().contains("holdfast why command:fails"));

    let token = |args: &[&str]| http.token(node.ok(&[&["token", "create"], args].concat()).trim());
    let code = regex::Regex::new(r"(?s)<pre.*?</pre>").unwrap();
    for (viewer, sees) in [(http.clone(), false), (token(&["look", "--read-only"]), true), (token(&["act"]), true)] {
        let mut pages = crawl(&viewer);
        for (path, (status, _)) in &pages {
            assert_eq!(*status, if !sees && path.starts_with("/actions/") { 401 } else { 200 }, "{path}");
        }
        pages.retain(|path, _| !path.starts_with("/v1/") && path != "/openapi.json");
        let shown = |text: &str| pages.values().any(|(_, page)| page.contains(text));
        assert_eq!(["private-content", "private-output", "private-value"].map(shown), [sees; 3]);
        for (path, (_, page)) in pages.iter().filter(|(_, (_, page))| page.starts_with("<!doctype")) {
            assert!(!code.replace_all(page, "").contains('`'), "{path} shows a backtick: {page}");
        }
        assert_eq!(["<b>a&b", "<b>key", "&#60;b&#62;a&#38;b", "&#60;b&#62;key"].map(shown), [false, false, true, true]);
    }
}

#[test]
fn an_action_needs_a_full_token_and_the_form_of_its_own_session() {
    let node = Node::new();
    node.declare("files: {'@HOST/motd': {content: welcome}}");
    let agent = node.agent(&["site"]);
    node.wait_ready();
    let http = Http::to(&agent);
    let signed_in = |args: &[&str]| {
        let token = node.ok(&[&["token", "create"], args].concat());
        let answer = http.send("POST", "/sign-in", format!("token={}&next=//elsewhere.invalid", token.trim())).is(303);
        assert_eq!(answer.headers["location"], "/");
        let browser = http.header("cookie", answer.headers["set-cookie"].to_str().unwrap().split(';').next().unwrap());
        let field = regex::Regex::new(r#"name="csrf" value="(\w+)""#).unwrap();
        let csrf = field.captures(&browser.get("/").text()).unwrap()[1].to_owned();
        (browser, format!("for=5m&csrf={csrf}"))
    };
    let ((looker, lookers_form), (actor, actors_form)) = (signed_in(&["look", "--read-only"]), signed_in(&["act"]));
    for action in ["apply", "confirm", "pause", "resume", "rollback"].map(|action| format!("/actions/{action}")) {
        http.send("POST", &action, actors_form.clone()).is(401);
        looker.send("POST", &action, lookers_form.clone()).is(403);
        actor.send("POST", &action, lookers_form.clone()).is(403);
    }
    assert_eq!(node.status()["pauses"].as_array().unwrap().len(), 0);
    assert!(actor.send("POST", "/actions/apply", actors_form.clone()).is(200).text().contains("Revision 1 is applied"));
    assert!(actor.get("/actions/rollback").is(409).text().contains("no earlier revision"));
    actor.send("POST", "/actions/pause", actors_form).is(303);
    assert_eq!(node.status()["pauses"].as_array().unwrap().len(), 1);
}

#[test]
fn lists_are_paged_with_their_filters_and_bad_parameters_get_a_page_that_says_so() {
    let node = Node::new();
    let files: String =
        (0..120).map(|n| format!("  '@HOST/{}-{n:03}': {{content: x}}\n", ["even", "odd"][n % 2])).collect();
    node.declare(&format!("files:\n{files}"));
    let agent = node.agent(&["site"]);
    node.wait_ready();
    let http = Http::to(&agent);
    let first = http.get("/resources?q=odd-&kind=&state=").is(200).text();
    assert!(first.contains("1 to 50 of 60") && first.contains("/resources?q=odd-&#38;offset=50"), "{first}");
    let second = http.get("/resources?q=odd-&offset=50").text();
    assert!(second.contains("51 to 60 of 60") && second.contains("odd-119") && !second.contains("even-"));
    for (path, status, says) in [
        ("/resources?q=nothing", 200, "No resource matches"),
        ("/resources?offset=18446744073709551615", 200, "No resource matches"),
        ("/resources?state=happy", 400, "converged"),
        ("/history?before=soon", 400, "must be a number"),
        ("/history/99999", 404, "no change 99999"),
        ("/resource?id=file:/not/declared", 404, "does not declare"),
        ("/fleet", 404, "no fleet"),
    ] {
        let page = http.get(path).is(status).text();
        assert!(page.starts_with("<!doctype html>") && page.contains(says), "{path}: {page}");
    }
}

#[test]
fn the_fleet_page_lists_the_nodes_that_report_to_the_remote() {
    let node = Node::named("edge-7");
    node.declare("files: {'@HOST/motd': {content: welcome}}");
    let remote = node.dir.path().join("reports.git");
    Ran::of(Command::new("git").args(["init", "--bare"]).arg(&remote)).exits(0);
    let agent = node.agent(&["site", "--push", remote.to_str().unwrap()]);
    let http = Http::to(&agent);
    wait_until("the node's own report", || http.get("/fleet").text().contains("1 of 1 node applied"));
    assert!(http.get("/fleet").text().contains("<b>edge-7</b>"));
    let overview = http.get("/").text();
    assert!(
        ["href=\"/fleet\"", "<dt>Pushed</dt>", "/resources?module=main"].iter().all(|part| overview.contains(part))
    );
}

#[test]
fn the_fleet_page_has_a_failed_checks_output_and_outlasts_the_remote() {
    let (hub, node) = (Hub::new(), Node::named("edge-7"));
    hub.publish(
        &node.expand("files: {'@HOST/motd': {content: welcome}}\nchecks: {up: {run: 'printf refu%s sed; false'}}"),
    );
    let remote = hub.text("site.git");
    let agent = node.agent(&[&format!("file://{remote}"), "--push", &remote]);
    let (public, http) = (Http::to(&agent), Http::to(&agent).token(&token(&node, &["night"])));
    wait_until("the failure", || node.json(&["fleet"], 0)["nodes"][0]["state"] == "failed");
    node.run(&["fleet"]).says("refused");
    assert!(http.get("/fleet").text().contains("refused") && !public.get("/fleet").text().contains("refused"));

    std::fs::rename(hub.path("site.git"), hub.path("away")).unwrap();
    node.run(&["fleet"]).exits(1);
    http.get("/v1/fleet").fails(503, "unavailable");
    let page = http.get("/fleet").is(200).text();
    assert!(
        ["The git remote cannot be read", "as it stood", "<b>edge-7</b>"].iter().all(|it| page.contains(it)),
        "{page}"
    );
}

#[test]
fn another_nodes_output_reaches_the_fleet_only_if_the_site_asks_for_it() {
    let (hub, watcher) = (Hub::new(), Node::named("watcher"));
    let remote = hub.text("site.git");
    for name in ["open", "discreet"] {
        let node = Node::named(name);
        let check = format!("checks: {{up: {{run: 'seq 30; echo from {name}; false'}}}}");
        node.declare(&format!("report_output: {}\n{check}", name == "open"));
        node.run(&["apply", "site", "--push", &remote]).exits(1);
    }
    assert!(!hub.report("discreet").contains("from discreet"));
    let agent = watcher.agent(&["--push", &remote]);
    watcher.run(&["fleet"]).says("    30\n    from open\n");
    let page = Http::to(&agent).token(&token(&watcher, &["night"])).get("/fleet").text();
    assert!(page.contains("from open") && !page.contains("from discreet") && page.contains("report_output"), "{page}");
    assert!(!Http::to(&agent).get("/fleet").text().contains("from open"));
}

#[test]
fn an_instance_names_its_module_and_a_window_says_when_it_opens() {
    let node = Node::new();
    node.site_file(
        "modules/app/module.yaml",
        "params: {port: {type: int}}\nfiles: {'@HOST/{{ instance }}': {content: '{{ port }}'}}",
    );
    let declare = |port: u16| {
        let hour = jiff::Timestamp::now().to_zoned_datetime(jiff::tz::TimeZone::system()).hour();
        let window = format!("window: '{:02}:00..{:02}:00'", (hour + 5) % 24, (hour + 6) % 24);
        node.declare(&format!("{window}\nmodules: [{{use: app, as: shop, vars: {{port: {port}}}}}]"));
    };
    declare(80);
    let agent = node.agent(&["site"]);
    node.wait_ready();
    let http = Http::to(&agent);
    let overview = http.get("/").text();
    assert!(overview.contains(r#"title="An instance of app">app<"#), "{overview}");
    assert!(overview.contains("<dt>Window</dt><dd>opens <time") && !overview.contains("<b>opens"), "{overview}");
    assert!(http.get("/resources?module=shop").text().contains("<b>shop</b> is an instance of <b>app</b>, used at"));
    declare(81);
    wait_until("the row of the held revision", || http.get("/").text().contains("<b>opens <time"));
}

#[test]
fn a_file_that_is_left_drifted_is_not_called_changed_and_its_module_is_not_called_applied() {
    let node = Node::new();
    node.site_file("port.j2", "80\n");
    node.declare("files:\n  @HOST/motd: {content: ours, enforce: false}\n  @HOST/port: {template: port.j2}\n");
    node.write("motd", "ours");
    node.apply(0);
    node.write("motd", "theirs");
    let _agent = node.agent(&[]);
    let page = Http::control(&node).send("POST", "/actions/apply", "").is(200).text();
    assert!(page.contains("it is not enforced") && !page.contains("changed content"), "{page}");
    assert_eq!(node.status()["modules"][0]["status"], "applied");
    node.run(&["status"]).says("main    drifted");
}
