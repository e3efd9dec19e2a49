//! The status pages in a real browser.

use crate::chromium::Browser;
use crate::support::{Node, wait_until};

const MOTD: &str = "files:\n  '@HOST/motd': {content: \"welcome\\n\"}\n";

#[test]
fn an_operator_sees_a_repair_without_a_reload_signs_in_and_pauses() {
    let node = Node::new();
    node.declare(MOTD);
    let agent = node.agent(&["site"]);
    let browser = Browser::start(true);
    browser.go(&agent.url);
    browser.wait_for_text("All is well");
    browser.eval("window.loadedOnce = true");
    node.write("motd", "<i>by hand</i>\n");
    browser.wait_for_text("1 repair");
    assert_eq!(browser.eval("window.loadedOnce"), true);

    browser.go(browser.eval("document.querySelector('#recent a.summary').href").as_str().unwrap());
    browser.wait_for_text("need a token");
    browser.follow("Sign in");
    browser.enter("token", "not a token");
    browser.wait_for_text("That token is not known");
    browser.enter("token", node.ok(&["token", "create", "night"]).trim());
    browser.wait_for_text("-<i>by hand</i>");

    browser.follow("Overview");
    browser.follow("Pause");
    browser.wait_for_text("Pause all of test-node?");
    assert_eq!(node.status()["pauses"].as_array().unwrap().len(), 0);
    browser.press("Pause");
    browser.wait_for_text("The pause ends in 30 min");
    node.write("motd", "mine for now\n");
    browser.wait_for_text("drifted");

    browser.narrow_to(360);
    for page in ["/resources", "/history", "/revisions", "/keys", "/history/1", "/"] {
        browser.go(&format!("{}{page}", agent.url));
        assert_eq!(browser.eval("document.documentElement.scrollWidth <= innerWidth"), true, "{page} is too wide");
    }
    browser.follow("Resume");
    browser.press("Resume");
    node.wait_for_file("motd", "welcome\n");
    browser.wait_for_text("All is well");

    agent.stop();
    browser.wait_for_text("The agent does not answer");
    assert_eq!(browser.complaints(), Vec::<serde_json::Value>::new());
}

#[test]
fn searching_signing_in_and_rolling_back_work_without_javascript() {
    let node = Node::new();
    node.declare(MOTD);
    node.apply(0);
    node.declare(&format!("{MOTD}  '@HOST/added': {{content: new}}\n"));
    node.apply(0);
    let agent = node.agent(&[]);
    node.wait_ready();
    let browser = Browser::start(false);
    browser.go(&agent.url);
    browser.wait_for_text("Revision 2 is in force");
    assert_eq!(browser.eval("document.documentElement.className"), "", "the page's script ran");
    browser.follow("Resources");
    browser.enter("q", "ADDED");
    browser.wait_for_text("1 to 1 of 1");

    browser.follow("Overview");
    browser.follow("Roll back");
    browser.enter("token", node.ok(&["token", "create", "night"]).trim());
    browser.wait_for_text("back to revision 1?");
    browser.press("Roll back");
    browser.wait_for_text("Rolled back to revision 1");
    wait_until("the added file to go", || node.read("added").is_none());
    browser.press("Sign out");
    browser.wait_for_text("Sign in to download");
}
