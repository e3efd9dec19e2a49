//! The status pages in a real browser.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;

use crate::chromium::Browser;
use crate::cluster::Cluster;
use crate::confirm::motd;
use crate::full_disk::Disk;
use crate::http::token;
use crate::remotes::Hub;
use crate::support::{Node, wait_until};

pub const MOTD: &str = "files:\n  '@HOST/motd': {content: \"welcome\\n\"}\n";

#[test]
fn an_operator_sees_a_repair_without_a_reload_signs_in_and_pauses() {
    let node = Node::new();
    node.declare(MOTD);
    let agent = node.agent(&["site"]);
    let browser = Browser::start(true);
    browser.go(&agent.url);
    browser.wait_for_text("All is well");
    browser.eval("window.loadedOnce = true");
    node.replace("motd", "<i>by hand</i>\n");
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
    assert_eq!(browser.eval("document.querySelector('#verdict [href$=resume]') !== null"), true);
    assert_eq!(browser.eval("document.querySelector('#verdict [href$=pause]') === null"), true);
    node.ok(&["pause", "--for", "8h"]);
    node.ok(&["pause", "@HOST/motd", "--for", "2h"]);
    browser.go(&format!("{}/actions/pause", agent.url));
    browser.wait_for_text("It is paused already, and that ends in 8 h");
    browser.press("Pause");
    browser.wait_for_text("The pause ends in 8 h");

    browser.narrow_to(360);
    for page in ["/resources", "/history", "/revisions", "/keys", "/history/1", "/"] {
        browser.go(&format!("{}{page}", agent.url));
        assert_eq!(browser.eval("document.documentElement.scrollWidth <= innerWidth"), true, "{page} is too wide");
    }
    browser.follow("Resume");
    browser.wait_for_text("would resume in 8 h");
    browser.wait_for_text("/motd was paused");
    browser.press("Resume");
    node.wait_for_file("motd", "welcome\n");
    browser.wait_for_text("All is well");

    agent.stop();
    browser.wait_for_text("The agent does not answer");
    browser.wait_for_title("No answer · test-node");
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

#[test]
fn the_title_stays_true_in_a_tab_that_is_out_of_sight_and_while_the_agent_hangs() {
    let node = Node::new();
    node.declare(MOTD);
    let agent = node.agent(&["site"]);
    let browser = Browser::start(true);
    browser.go(&agent.url);
    browser.wait_for_title("All is well");
    browser.eval("new MutationObserver(() => (window.seen ??= []).push([document.title, document.hidden])).observe(document.head, {subtree: true, childList: true})");
    let overview = browser.new_tab();
    node.ok(&["pause"]);
    browser.wait_for_title("Paused");
    agent.signal(Signal::STOP);
    browser.wait_for_title("No answer");
    agent.signal(Signal::CONT);
    browser.wait_for_title("Paused");
    browser.switch_to(&overview);
    let while_hidden = browser.eval("seen.filter(([, hidden]) => hidden).map(([title]) => title).join()");
    assert!(["Paused", "No answer"].iter().all(|title| while_hidden.to_string().contains(title)), "{while_hidden}");
}

#[test]
fn on_a_phone_a_repair_shows_at_once_every_tab_fits_and_neither_focus_nor_a_search_is_lost() {
    let (hub, node) = (Hub::new(), Node::new());
    node.declare(&format!("{MOTD}  '@HOST/other': {{content: x}}\n"));
    let agent = node.agent(&["site", "--push", &hub.text("site.git")]);
    node.wait_ready();
    let browser = Browser::start(true);
    browser.narrow_to(360);
    browser.go(&agent.url);
    let is_on_screen = |selector: &str| {
        let fits = "box.left >= 0 && box.right <= innerWidth && box.bottom <= innerHeight";
        browser.eval(&format!("(box => {fits})(document.querySelector({selector:?}).getBoundingClientRect())")) == true
    };
    assert!(is_on_screen("nav [href='/fleet']"));
    browser.eval("(window.held = document.querySelector('#recent a.id')).focus()");
    node.write("motd", "by hand\n");
    browser.wait_for_text("repaired");
    assert!(is_on_screen("#recent tbody tr"));
    assert_eq!(browser.eval("document.querySelector('#recent .badge').innerText"), "repaired");
    assert_eq!(browser.eval("document.activeElement === held"), true);
    for repairs in 2..=9 {
        node.wait_for_file("motd", "welcome\n");
        node.write("motd", "by hand\n");
        wait_until("the repair", || crate::transactions::events(&node, "repaired").len() == repairs);
    }
    wait_until("the focused row to leave the list", || browser.eval("held.isConnected") == false);
    assert_eq!(browser.eval("document.activeElement.closest('#recent') !== null"), true);

    browser.follow("Resources");
    browser.enter("q", "motd");
    browser.wait_for_text("1 to 1 of 1");
    browser.enter("q", "-and-more");
    browser.wait_for_text("No resource matches");
    for (list, search) in [("1 to 1 of 1", "motd"), ("1 to 2 of 2", "")] {
        browser.back();
        browser.wait_for_text(list);
        assert_eq!(browser.eval("document.querySelector('[name=q]').value"), search);
    }
    assert_eq!(browser.complaints(), Vec::<serde_json::Value>::new());
}

#[test]
fn a_refusing_remote_a_dead_etcd_and_a_full_disk_each_have_a_row_for_as_long_as_they_last() {
    let (hub, mut cluster, node) = (Hub::new(), Cluster::of(1), Node::new());
    let disk = Disk::at(&node.state(), "24m");
    let (server, hook) = (hub.ssh(), hub.path("site.git/hooks/pre-receive"));
    fs::write(&hook, "#!/bin/sh\necho closed for the day >&2\nexit 1\n").unwrap();
    fs::set_permissions(&hook, fs::Permissions::from_mode(0o755)).unwrap();
    node.declare(MOTD);
    let agent = node.agent(&server.args(&["site", "--push", &server.url, "--etcd", &cluster.url(0)]));
    let browser = Browser::start(true);
    browser.go(&format!("{}/sign-in", agent.url));
    browser.sign_in(&token(&node, &["night"]));
    let row = |label: &str| {
        let rows = "[...document.querySelectorAll('#problems li')]";
        let row = format!("{rows}.find(row => row.querySelector('.badge').innerText === '{label}')?.innerText");
        browser.eval(&row).as_str().map(str::to_owned)
    };
    let wait_for_row = |label, says| wait_until(says, || row(label).is_some_and(|row| row.contains(says)));

    wait_for_row("push", "closed for the day");
    fs::remove_file(hook).unwrap();
    wait_until("the remote's row to go", || row("push").is_none());

    cluster.kill_all();
    wait_for_row("etcd", "cannot use etcd");
    browser.follow("Keys");
    browser.wait_for_text("these are the last known values");
    browser.follow("Overview");
    cluster.start_all();
    wait_until("etcd's row to go", || row("etcd").is_none());

    disk.fill();
    node.replace("motd", "a hand edit\n".repeat(400_000));
    wait_for_row("database", "full");
    browser.wait_for_title("The database needs attention");
    disk.free();
    wait_until("the disk's row to go", || row("database").is_none());
    node.wait_for_file("motd", "welcome\n");
    assert_eq!(browser.complaints(), Vec::<serde_json::Value>::new());
}

#[test]
fn a_revision_that_awaits_confirmation_is_kept_or_taken_back_from_the_page_and_never_in_place_of_another() {
    let node = Node::new();
    let agent = node.agent(&[]);
    let try_out = |text| {
        node.declare(&motd(&node, text));
        node.json(&["apply", "site", "--no-follow", "--confirm", "20m"], 3);
    };
    let browser = Browser::start(true);
    browser.go(&agent.url);
    try_out("first");
    browser.wait_for_text("rolls back in 20 min");
    browser.follow("Confirm revision 1");
    browser.sign_in(&token(&node, &["night"]));
    browser.press("Confirm");
    browser.wait_for_text("Revision 1 is confirmed");
    assert_eq!((&node.status()["revision"], &node.status()["waits"]), (&1.into(), &serde_json::json!([])));

    try_out("second");
    browser.follow("Overview");
    browser.follow("Confirm revision 2");
    browser.wait_for_text("Keep revision 2");
    node.ok(&["rollback"]);
    try_out("third");
    browser.press("Confirm");
    browser.wait_for_text("Nothing was done");
    assert_eq!(node.status()["waits"][0]["revision"], 3);

    browser.follow("Overview");
    browser.follow("Roll back");
    browser.press("Roll back");
    browser.wait_for_text("Rolled back to revision 1");
    assert_eq!(node.read("motd").unwrap(), "first");
    assert_eq!(browser.complaints(), Vec::<serde_json::Value>::new());
}
