//! Who can log in, judged by a real sshd and by the account files.

use crate::harness::{Host, SITE};

const LOGIN: &str = "ssh -i /root/key -o BatchMode=yes -o StrictHostKeyChecking=no ann@127.0.0.1 true";

#[test]
fn holdfast_says_so_whenever_sshd_and_ssh_keys_disagree() {
    let host = Host::new();
    // Debian 13's sshd turns an address away for a while after failed logins; Debian 12's has no such setting.
    host.sh("apt-get update; apt-get install -y --no-install-recommends openssh-server
             ssh-keygen -q -t ed25519 -N '' -f /root/key; useradd -m ann
             if sshd -T | grep -q persourcepenalties; then echo PerSourcePenalties no >/etc/ssh/sshd_config.d/a.conf; fi
             systemctl restart ssh");
    let site = format!("users:\n  ann: {{ssh_keys: ['{}']}}\n", host.sh("cat /root/key.pub"));
    host.converge(&site);
    for (untidy, lets_in) in [
        ("chmod 775 ~ann", true),
        ("usermod -aG ann daemon", false),
        ("chmod 755 ~ann", true),
        ("chgrp users ~ann; chmod 775 ~ann", false),
        ("echo StrictModes no >/etc/ssh/sshd_config.d/b.conf; systemctl restart ssh", true),
        ("rm /etc/ssh/sshd_config.d/b.conf; systemctl restart ssh; chmod 755 ~ann; chown root: ~ann/.ssh", true),
    ] {
        host.sh(untidy);
        let applied = host.holdfast(&["apply", SITE]).exits(if lets_in { 0 } else { 1 });
        assert_eq!(host.holds(LOGIN), lets_in, "after {untidy}: {applied:?}");
    }
    host.sh("chmod 777 ~ann");
    host.converge(&format!("{site}directories:\n  /home/ann: {{owner: ann, mode: 0750, keep: true}}\n"));
    host.sh(LOGIN);

    host.sh("cp /root/key.pub ~ann/.ssh/authorized_keys2");
    assert_eq!(host.converge(&site)["warnings"], serde_json::json!([]));
    host.declare("users:\n  ann: {ssh_keys: []}\n");
    for verb in ["plan", "apply", "apply"] {
        host.holdfast(&[verb, SITE]).exits(0).says("also accepts the keys in /home/ann/.ssh/authorized_keys2");
    }
    host.sh(LOGIN);
    host.converge("users:\n  ann: {ssh_keys: []}\nfiles:\n  /home/ann/.ssh/authorized_keys2: {state: absent}\n");
    assert!(!host.holds(LOGIN));

    host.write("/etc/ssh/sshd_config.d/b.conf", "AuthorizedKeysFile /etc/ssh/keys/%u\n");
    host.declare(&site);
    host.holdfast(&["apply", SITE]).exits(0).says("AuthorizedKeysFile does not name");
    host.declare("users:\n  ann:\n    ssh_keys:\n      # - a key\n    groups:\n");
    host.holdfast(&["plan", SITE]).exits(0).says("`ssh_keys` of user:ann is null").says("`groups` of user:ann is null");
}

#[test]
fn accounts_come_back_whole_and_a_home_finds_its_user_again() {
    let host = Host::new();
    host.sh("useradd gap; useradd -m -p '$6$old' left; userdel gap; chage -d 0 -E 1 -M 90 -I 4 left
             groupadd -p '$6$crew' crew; gpasswd -A left,daemon -M left crew; gpasswd -A daemon left
             useradd -m -G audio olga");
    let accounts =
        || host.sh("cd /etc; sed 's/daemon,left/left,daemon/' passwd shadow group gshadow subuid subgid | sort");
    let base = "users:\n  daemon:\n";
    host.converge(base);
    let first = accounts();
    for change in [
        "  left: {state: absent}\ngroups:\n  crew: {state: absent}\n",
        "  left: {state: absent}\n",
        "  left: {password_hash: $6$new, expires: never, comment: Gone}\n",
    ] {
        host.rolls_back(&format!("{base}{change}"));
        assert_eq!(accounts(), first, "{change}");
    }

    let olga =
        format!("{base}  olga: {{extra_groups: [audio, video], comment: 'Olga, 2nd floor', expires: 2030-01-02}}\n");
    host.declare(&olga);
    host.sh(&format!("TZ=Pacific/Auckland holdfast apply {SITE}; usermod -G adm olga"));
    host.converge(&olga);
    assert_eq!(host.sh("id -Gn olga; getent passwd olga | cut -d: -f5"), "olga adm audio video\nOlga, 2nd floor");
    assert_eq!(host.sh("chage -il olga | sed -n 's/^Account expires.*: //p'"), "2030-01-02");
    host.converge(base);
    assert_eq!(host.sh("id -Gn olga; gpasswd -d olga adm >/dev/null"), "olga adm audio");
    assert_eq!(accounts(), first);

    let write =
        "commands:\n  write: {run: echo mine >.profile, cwd: /home/two, user: two, unless: grep -x mine .profile}\n";
    host.rolls_back(&format!("{base}  one:\n  two:\n{write}"));
    host.sh("! test -e /home/one && grep -x mine /home/two/.profile");
    host.converge(&format!("{base}  two:\n"));
    host.sh("su two -c 'touch ~/mine'");
}
