//! A real browser whose session is old, doubled or revoked, or that comes from another machine.

use std::fs::{self, File};
use std::os::fd::AsFd;
use std::process::{Command, Stdio};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::browser::MOTD;
use crate::chromium::Browser;
use crate::http::{Http, token};
use crate::support::{Agent, Node, Ran, wait_until};

fn pauses(node: &Node) -> usize {
    node.status()["pauses"].as_array().unwrap().len()
}

#[test]
fn a_second_tab_an_old_form_a_revoked_token_and_a_typo_each_get_a_page_with_a_way_on() {
    let node = Node::new();
    node.write("motd", "by hand\n");
    node.declare(MOTD);
    let agent = node.agent(&["site"]);
    node.wait_ready();
    let (browser, night) = (Browser::start(true), token(&node, &["night"]));
    let go = |path: &str| browser.go(&format!("{}{path}", agent.url));
    go("/sign-in");
    let first = browser.new_tab();
    go("/actions/pause");
    browser.sign_in(&night);
    let with_old_form = browser.new_tab();
    browser.switch_to(&first);
    browser.sign_in(&night);
    browser.wait_for_text("All is well");

    browser.switch_to(&with_old_form);
    browser.press("Pause");
    browser.wait_for_text("from an earlier session");
    assert_eq!(pauses(&node), 0);
    browser.follow("Try again");
    browser.press("Pause");
    browser.wait_for_text("The pause ends");

    let downloads = browser.downloads();
    go(&format!("/history/{}", node.json(&["history", "file:@HOST/motd"], 0)["events"][0]["seq"]));
    node.ok(&["token", "revoke", "night"]);
    browser.follow("Download what was there");
    browser.sign_in(&token(&node, &["day"]));
    browser.follow("Download what was there");
    wait_until("the download", || fs::read_to_string(downloads.join("motd")).is_ok_and(|text| text == "by hand\n"));

    for path in ["/histroy", "/actions/dance", "/sign-out", "/v1/history/999/content"] {
        go(path);
        browser.follow("Back to the overview");
        browser.wait_for_text("Recent events");
    }
    // What Java's client asks for by default.
    Http::to(&agent).header("accept", "text/html, image/gif, */*; q=.2").get("/v1/typo").fails(404, "not-found");
    assert_eq!(browser.complaints(), Vec::<serde_json::Value>::new());
}

#[test]
fn a_form_that_is_sent_after_twelve_hours_does_nothing_and_comes_back_after_signing_in() {
    let node = Node::new();
    node.declare(MOTD);
    let offset = node.dir.path().join("offset");
    fs::write(&offset, "+0").unwrap();
    let mut command = node.command(&["run", "site", "--listen", "127.0.0.1:0"]);
    command.env("LD_PRELOAD", "/usr/$LIB/faketime/libfaketimeMT.so.1").env("FAKETIME_TIMESTAMP_FILE", &offset);
    command.env("FAKETIME_NO_CACHE", "1").env("FAKETIME_DONT_FAKE_MONOTONIC", "0");
    let agent = Agent::start(command, node.dir.path());
    node.wait_ready();
    let (browser, night) = (Browser::start(true), token(&node, &["night"]));
    browser.go(&format!("{}/actions/pause", agent.url));
    browser.sign_in(&night);

    fs::write(offset.with_extension("new"), "+13h").unwrap();
    fs::rename(offset.with_extension("new"), &offset).unwrap();
    // The jump also ends every idle connection, and this one must not be caught in that.
    wait_until("the agent to see the new time", || Http::to(&agent).request("GET", "/healthz").send().is_ok());
    browser.press("Pause");
    browser.wait_for_text("Nothing was done, because this browser is not signed in");
    assert_eq!(pauses(&node), 0);
    browser.sign_in(&night);
    browser.press("Pause");
    browser.wait_for_text("The pause ends");
}

/// Runs `work`, and all that it starts, on a network of its own, where 192.0.2.1 is the address of a veth.
fn on_own_network(work: impl FnOnce() + Send) {
    let mut holder = Command::new("unshare").args(["--net", "cat"]).stdin(Stdio::piped()).spawn().unwrap();
    let (theirs, ours) = (format!("/proc/{}/ns/net", holder.id()), fs::read_link("/proc/self/ns/net").unwrap());
    wait_until("the namespace, which needs root", || fs::read_link(&theirs).unwrap() != ours);
    let network = File::open(theirs).unwrap();
    holder.wait().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
            let links = "ip link set lo up; ip link add near up type veth peer name far; ip link set far up";
            Ran::of(Command::new("sh").args(["-ec", &format!("{links}; ip addr add 192.0.2.1/24 dev near")])).exits(0);
            work();
        });
    });
}

#[test]
fn from_another_machine_nothing_shows_before_signing_in_and_then_all_works_with_or_without_tls() {
    let node = Node::new();
    node.declare(MOTD);
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout tls.key -out tls.pem \
                   -subj /CN=edge -addext subjectAltName=IP:192.0.2.1";
    Ran::of(Command::new("openssl").args(request.split(' ')).current_dir(node.dir.path())).exits(0);
    on_own_network(|| {
        let browser = Browser::start(true);
        for (tls, repairs) in [(&[][..], "1 repair"), (&["--tls-cert", "tls.pem", "--tls-key", "tls.key"], "2 repairs")]
        {
            let command = node.command(&[&["run", "site", "--listen", "192.0.2.1:0"], tls].concat());
            let agent = Agent::start(command, node.dir.path());
            node.wait_ready();
            if tls.is_empty() {
                browser.go(&agent.url)
            } else {
                browser.go_despite_certificate(&agent.url)
            }
            browser.wait_for_text("need a token");
            assert_eq!(browser.eval("/test-node|motd/.test(document.documentElement.outerHTML)"), false);
            browser.sign_in(&token(&node, &["night"]));
            browser.wait_for_text("Live");
            node.write("motd", "by hand\n");
            browser.wait_for_text(repairs);
            // The first agent's cookie is still there beside the second's, in no set order.
            let cookies = browser.cookies();
            let count = |flag: &str| cookies.as_array().unwrap().iter().filter(|cookie| cookie[flag] == true).count();
            assert_eq!((count("secure"), count("httpOnly")), if tls.is_empty() { (0, 1) } else { (1, 2) });

            node.ok(&["token", "revoke", "night"]);
            node.ok(&["pause", "--for", "1ms"]);
            browser.wait_for_text("need a token");
            assert_eq!(browser.complaints(), Vec::<serde_json::Value>::new());
            agent.stop();
        }
    });
}
