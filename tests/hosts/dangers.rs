//! A plan warns before a drop takes away sshd, a database or the last way in.

use crate::harness::{Host, SITE};

const KEY: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOMqqnkVzrm0SdG6UOoqKLsabgH5C9okWi0dh2l9GKJl";

/// What a plan of this site marks, each as `ID DANGER`. Each must have its warning too.
#[track_caller]
fn endangered(host: &Host, site: &str) -> Vec<String> {
    host.declare(site);
    let plan = host.holdfast(&["plan", SITE, "--json"]).exits(0).json();
    let mut marked = Vec::new();
    for line in plan["resources"].as_array().unwrap() {
        let (Some(id), Some(danger)) = (line["id"].as_str(), line["endangers"].as_str()) else { continue };
        assert!(plan["warnings"].to_string().contains(&format!("{id}: dropping it")), "{plan:#}");
        marked.push(format!("{id} {danger}"));
    }
    marked.sort();
    marked
}

fn without(site: &str, words: &[&str]) -> String {
    site.lines().filter(|line| !words.iter().any(|word| line.contains(word))).map(|line| format!("{line}\n")).collect()
}

mod long {
    use super::*;

    #[test]
    fn a_plan_warns_of_the_drops_that_take_away_sshd_a_database_or_the_last_admin() {
        let host = Host::new();
        let unit = "[Service]\nExecStart=sleep infinity\n";
        host.publish("postgresql-15", "1", "", &[("lib/systemd/system/postgresql.service", unit)]);
        host.publish("shop", "1", "Depends: postgresql-15\n", &[]);
        let site = format!(
            "packages:
  openssh-server:
  shop:
  sudo:
services:
  ssh: {{state: running}}
  postgresql: {{state: running}}
users:
  ann: {{groups: [sudo], ssh_keys: [{KEY}]}}
  bob: {{ssh_keys: [{KEY}]}}
files:
  /etc/sudoers.d/second: {{content: \"bob ALL=(ALL) NOPASSWD: ALL\\n\", mode: 0440}}
firewall:
  office: {{sources: [192.0.2.0/24], policy: drop, allow: [22/tcp]}}
  rest: {{policy: drop}}
"
        );
        host.converge(&site);
        let dropping = |words: &[&str]| endangered(&host, &without(&site, words));
        assert_eq!(
            dropping(&["openssh-server:", "ssh:", "shop", "postgresql", "office"]),
            [
                "firewall:office way-in",
                "package:openssh-server sshd",
                "package:shop database",
                "service:postgresql database",
                "service:ssh sshd"
            ]
        );
        host.holdfast(&["plan", SITE])
            .exits(0)
            .says("warning: package:shop: dropping it removes the database postgresql-15");

        assert_eq!(dropping(&["ann"]), [""; 0], "bob is an admin too");
        assert_eq!(dropping(&["ann", "second"]), ["file:/etc/sudoers.d/second way-in", "user:ann way-in"]);
        assert_eq!(dropping(&["sudo:"]), ["package:sudo way-in"]);
        let successor = without(&site, &["bob"]).replace("ann", "cat");
        assert_eq!(endangered(&host, &successor), [""; 0], "the same revision brings another admin");

        let by_line = format!("lines:\n  key: {{path: /root/.ssh/authorized_keys, line: {KEY}}}\n");
        host.converge(&format!("{site}{by_line}"));
        assert_eq!(endangered(&host, &(without(&site, &["ann", "bob"]) + &by_line)), [""; 0], "root has a key");
        assert!(dropping(&["ann", "bob"]).contains(&"line:key way-in".to_owned()));
    }

    #[test]
    fn only_an_admin_whom_sshd_would_give_a_shell_is_another_way_in() {
        let host = Host::new();
        let rest = "packages:\n  openssh-server:\n  sudo:\n";
        let site = format!("{rest}users:\n  ann: {{groups: [sudo], ssh_keys: [{KEY}]}}\n");
        host.converge(&site);
        let (ann, none) = (["user:ann way-in"], [""; 0]);
        host.write("/root/.ssh/authorized_keys", &format!("no-pty,command=\"echo Log in as ann\" {KEY}\n"));
        assert_eq!(endangered(&host, rest), ann, "root's key only prints a message");
        host.write("/root/.ssh/authorized_keys", KEY);
        assert_eq!(endangered(&host, rest), none);
        for config in ["AllowUsers ann", "AllowGroups sudo", "Match User root\nAuthorizedKeysFile none"] {
            host.write("/etc/ssh/sshd_config.d/own.conf", config);
            assert_eq!(endangered(&host, rest), ann, "{config}");
        }
        host.sh("useradd -G sudo -s /bin/bash -e 2001-01-01 old; echo old:secret | chpasswd");
        assert_eq!(endangered(&host, rest), ann, "the other admin has expired");

        host.sh("rm /etc/ssh/sshd_config.d/own.conf /root/.ssh/authorized_keys; echo root:secret | chpasswd");
        let by_password = "files:\n  /etc/ssh/sshd_config.d/root.conf: {content: PermitRootLogin yes}\n";
        assert_eq!(endangered(&host, &format!("{rest}{by_password}")), none, "the same revision lets root in");
        host.converge(&format!("{rest}{by_password}"));
        assert_eq!(endangered(&host, rest), ["file:/etc/ssh/sshd_config.d/root.conf way-in"]);
    }
}
