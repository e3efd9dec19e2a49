//! Changes that cut a box off, and the ways in which enrolling one goes wrong.

use super::network::{AUTHORIZE, Network, URL};
use super::start_site;
use crate::harness::Host;

const LINK_DOWN: &str = "commands:\n  down:\n    run: ip link set eth0 down\n    undo: ip link set eth0 up\n    \
                         unless: ip link show eth0 | grep -q 'state DOWN'\n";
const DROP_ALL: &str = "commands:\n  drop:\n    run: nft 'add table inet shut; add chain inet shut in { type filter \
                        hook input priority 0; policy drop; }'\n    undo: nft delete table inet shut\n    \
                        unless: nft list table inet shut\n";
/// Connections that are open stay open, so only a new one shows the harm.
const NO_NEW_LOGINS: &str = "firewall:\n  rest: {policy: drop}\n";
const NO_NAMES: &str = "  /etc/resolv.conf: {content: \"nameserver 127.0.0.1\\n\"}\n";
const NO_OPERATOR: &str = "  /home/op/.ssh/authorized_keys: {content: ''}\n";
const NO_SUDO: &str = "  /etc/sudoers.d/op: {state: absent}\n";
const NO_SSHD: &str = "services:\n  ssh: {state: stopped}\n";

/// What the system's own tools say of everything that the bad changes touch.
const PICTURE: &str = "ip -br link show eth0 | awk '{print $2}'; nft list ruleset; systemctl is-active ssh || true
cat /etc/resolv.conf /home/op/.ssh/authorized_keys /etc/sudoers.d/op /etc/motd";

fn site(lifeline: &str, motd: &str, more: &str) -> String {
    format!("lifeline: {lifeline}\nnode_files: nodes\nfiles:\n  /etc/motd: {{content: {motd}}}\n{more}")
}

fn enrolled(count: usize) -> Network {
    let network = Network::with_boxes(count);
    network.save(&site("10s", "first", ""));
    network.push();
    for number in 1..=count {
        network.bootstrap(number, &format!("--authorize '{AUTHORIZE}'")).exits(0);
    }
    network.push();
    network.wait_for_reports("applied");
    network
}

fn pictures(network: &Network) -> Vec<String> {
    network.boxes.iter().map(|host| host.sh(PICTURE)).collect()
}

#[track_caller]
fn takes_the_next_commit(network: &Network, motd: &str) {
    network.save(&site("10s", motd, ""));
    network.push();
    network.wait_for_reports("applied");
    network.run(&format!("holdfast fleet {URL} --wait --timeout 1m")).exits(0);
    network.boxes.iter().for_each(|host| assert_eq!(host.sh("cat /etc/motd"), motd));
}

#[track_caller]
fn wait_until_waiting_for(host: &Host, cause: &str) {
    host.wait_until(&format!("holdfast status --json | grep -q '\"for\":\"{cause}\"'"));
}

#[test]
fn two_boxes_come_back_from_commits_that_cut_them_off_and_take_the_next() {
    let network = enrolled(2);
    for (name, bad) in [("link", LINK_DOWN), ("traffic", DROP_ALL), ("names", NO_NAMES)] {
        let before = pictures(&network);
        network.save(&site("10s", "bad", bad));
        network.push();
        // Only a box that is back can report.
        for node in network.wait_for_reports("failed") {
            assert!(node["reason"].as_str().unwrap().contains("could not reach its source"), "{name}: {node}");
        }
        assert_eq!(pictures(&network), before, "{name}");
        takes_the_next_commit(&network, name);
    }

    // This leaves the source within reach, so the commit stays, and it is the next one that lets the operator in again.
    network.save(&site("10s", "locked", NO_OPERATOR));
    network.push();
    network.wait_for_reports("applied");
    network.run("holdfast status --host box-1,box-2").exits(1).says("2 unreachable");
    takes_the_next_commit(&network, "open");
    network.run("holdfast status --check --host box-1,box-2").exits(0);
}

#[test]
fn two_boxes_take_back_a_sent_site_that_locks_the_operator_out() {
    let network = enrolled(2);
    let before = pictures(&network);
    for bad in [NO_OPERATOR, NO_SUDO, NO_SSHD, NO_NEW_LOGINS, DROP_ALL, LINK_DOWN] {
        network.save(&site("10s", "bad", bad));
        let applied = network.run("holdfast apply . --host box-1,box-2 --confirm 10s --json").exits(1).json();
        assert_eq!(applied["summary"]["failed"], 2, "{bad}{applied:#}");
        for (host, entry) in network.boxes.iter().zip(applied["hosts"].as_array().unwrap()) {
            assert!(entry["error"]["message"].as_str().unwrap().contains("you can log in again"), "{bad}{entry:#}");
            host.wait_until("holdfast status --json | grep -q '\"applying\":null'");
        }
        assert_eq!(pictures(&network), before, "{bad}");
    }

    network.save(&site("10s", "sent", ""));
    network.boxes[1].control("crash", &[]);
    network.run("holdfast apply . --host box-1,box-2").exits(1).says("1 done, 1 unreachable");
    assert_eq!(network.boxes[0].sh("cat /etc/motd"), "sent");
    network.boxes[1].control("up", &[]);
    network.run("HOLDFAST_SSH='ssh -J box-1' holdfast apply . --host box-2").exits(0);
    assert_eq!(network.boxes[1].sh("cat /etc/motd"), "sent");
    takes_the_next_commit(&network, "pushed");
}

#[test]
fn a_box_that_loses_power_during_the_wait_comes_back_without_the_change() {
    let network = enrolled(1);
    let host = &network.boxes[0];
    let before = pictures(&network);
    // Both changes outlast a boot, and both waits outlast the test.
    network.save(&site("1h", "bad", NO_OPERATOR));
    let mut apply = network.laptop.command(&["holdfast", "apply", "/root/site", "--host", "box-1", "--confirm", "1h"]);
    let apply = apply.stderr(std::process::Stdio::piped()).spawn().unwrap();
    wait_until_waiting_for(host, "confirmation");
    network.laptop.wait_until("! ssh box-1 true");
    host.power_cycle();
    let applied = apply.wait_with_output().unwrap();
    assert_eq!(applied.status.code(), Some(1), "{}", String::from_utf8_lossy(&applied.stderr));
    host.wait_until("grep -qx first /etc/motd");
    assert_eq!(pictures(&network), before);

    network.save(&site("1h", "bad", NO_NAMES));
    network.push();
    wait_until_waiting_for(host, "lifeline");
    assert!(!host.holds("getent hosts git.test"));
    // The fix is pushed while the box is deaf to it.
    network.save(&site("10s", "mended", ""));
    network.push();
    host.power_cycle();
    network.wait_for_reports("applied");
    assert_eq!(host.sh("cat /etc/motd; getent hosts git.test | cut -d' ' -f1"), "mended198.51.100.1");
}

#[test]
fn bootstrap_says_what_is_missing_and_goes_on_when_it_is_repeated() {
    let network = Network::with_boxes(2);
    let [one, two] = &network.boxes[..] else { unreachable!() };
    start_site(&network, "files:\n  /etc/password: {content: \"{{ secret('password') }}\"}\n");
    network.run("touch ../holdfast_1_s390x.deb; holdfast bootstrap box-1 --package ../holdfast_1_s390x.deb").exits(2);
    network.run("holdfast bootstrap box-1 --package holdfast.yaml").exits(2).says("not a Debian package");

    let waiting = network.bootstrap(1, "--json").exits(3).json();
    assert_eq!((&waiting["source"], &waiting["rekey_due"][0]), (&"key-refused".into(), &"password".into()));
    assert_eq!(waiting["deploy_key"], one.sh("cat /etc/holdfast/deploy_key.pub"));
    network.run(&format!("echo {} | {AUTHORIZE}", waiting["deploy_key"])).exits(0);
    // With this setting the server can be read, and takes no push.
    network.run("git config --system --add receive.fsckObjects unusable").exits(0);
    let unheard = network.bootstrap(1, "--identity ../identity --json").exits(3).json();
    assert!(unheard["source"] == "reached" && unheard["push_error"].is_string(), "{unheard:#}");
    network.run("sed -i /unusable/d /etc/gitconfig").exits(0);
    network.bootstrap(1, "--identity ../identity").exits(0).says("nodes/box-1.yaml").says("secrets/password.age");
    network.push();
    one.wait_until("grep -qx hunter2 /etc/password");
    let private = one.sh("sed -n 5p /etc/holdfast/deploy_key");
    assert!(!network.laptop.holds(&format!("grep -rqF -e '{private}' /root/site /root/.ssh /home /tmp")));

    let settings = one.sh("cat /etc/holdfast/config.yaml");
    let typo = "holdfast bootstrap box-1 --site git@git.test:typo.git --checkout .";
    network.run(typo).exits(1).says("keeps its settings");
    let elsewhere = "cp -r . ../other; cd ../other; git remote set-url origin git@git.test:other.git";
    network.run(&format!("{elsewhere}; holdfast bootstrap box-1")).exits(1).says("has no such remote");
    network.run("holdfast bootstrap box-1 --push git@git.test:typo.git").exits(1).says("keeps its settings");
    let stale = "echo git.test $(cut -d' ' -f1,2 ~/.ssh/id_ed25519.pub) >../stale";
    network.run(stale).exits(0);
    network.bootstrap(1, "--git-known-hosts ../stale").exits(1).says("keeps its settings");
    one.sh(&format!("holdfast validate {URL}"));
    network.run("holdfast bootstrap box-1 --node other").exits(2).says("as the node box-1 already");
    assert_eq!(one.sh("cat /etc/holdfast/config.yaml"), settings);

    network.run("printf secret >../token; echo \"op $(cat ~/.ssh/id_ed25519.pub)\" >../signers").exits(0);
    let copying = "holdfast bootstrap box-1 --git-token-file ../token --allowed-signers ../signers";
    network.run(copying).exits(0);
    assert_eq!(one.sh("stat -c %a /etc/holdfast/token; cat /etc/holdfast/token"), "600\nsecret");
    network.run("holdfast apply . --host box-1").exits(2).says("sign");
    network
        .run("git config gpg.format ssh; git config user.signingkey ~/.ssh/id_ed25519; git config commit.gpgsign 1")
        .exits(0);

    // This box wants a password for sudo, has a name that is taken, and gets the package from its own apt.
    two.sh("echo 'op:it is $ecret' | chpasswd; echo 'op ALL=(ALL) ALL' >/etc/sudoers.d/op");
    network.run("scp -q ../dist/*.deb box-2:").exits(0);
    two.sh("mv /home/op/*.deb /srv/debian; index-debs /srv/debian; apt-get update -q");
    network.run("holdfast bootstrap box-2").exits(1).says("--ask-sudo");
    let typing = |command: &str| network.run(&format!("echo 'it is $ecret' | script -qec \"{command}\" /dev/null"));
    let bootstrap =
        format!("holdfast bootstrap box-2 --ask-sudo --site {URL} -i ../identity --authorize '{AUTHORIZE}'");
    typing(&format!("{bootstrap} --node box-1")).exits(1).says("--replace-key");
    assert_eq!(network.run("git status --porcelain").out, "");
    typing(&format!("{bootstrap} --node box-2 --poll 1s")).exits(0);
    network.push();
    network.wait_for_reports("applied");
    typing("holdfast apply . --host box-2 --ask-sudo").exits(0);
    assert_eq!(two.sh("cat /etc/password"), "hunter2");
}
