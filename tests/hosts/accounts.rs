use crate::harness::{Host, SITE};

/// A well-formed public key with `label` in it.
fn key(label: &str) -> String {
    format!("ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIA{label:A<42}")
}

#[test]
fn groups_and_keys_are_exact_sets_and_a_drop_brings_back_no_old_secret() {
    let host = Host::new();
    host.sh("useradd -m -G adm -p '$6$OLDHASH' ann; install -d -o ann -m 700 /home/ann/.ssh");
    let [old, shared, new] = ["OLDKEY", "SHAREDKEY", "NEWKEY"].map(key);
    host.write("/home/ann/.ssh/authorized_keys", &format!("{old}\n{shared}\n"));
    host.declare(&format!(
        "groups:\n  ops: {{gid: 900}}\nusers:\n  ann:\n    groups: [ops, sudo]\n    password_hash: $6$NEWHASH\n    \
         ssh_keys: [{shared}, {new}]\n",
    ));
    let mut told = host.holdfast(&["plan", SITE]).exits(0).out + &host.holdfast(&["apply", SITE]).exits(0).out;
    assert_eq!(host.apply(0)["summary"]["changed"], 0);
    assert_eq!(host.sh("id -Gn ann"), "ann sudo ops");
    assert_eq!(host.sh("cat /home/ann/.ssh/authorized_keys"), format!("{new}\n{shared}"));
    assert_eq!(host.sh("stat -c '%U %a' /home/ann/.ssh/authorized_keys"), "ann 600");

    told += &host.holdfast(&["history", "--json"]).exits(0).out;
    for secret in ["OLDHASH", "NEWHASH", "OLDKEY", "NEWKEY"] {
        assert!(!told.contains(secret), "{secret} in {told}");
    }
    assert!(!host.holds("grep -rE 'OLDHASH|OLDKEY' /var/lib/holdfast"));

    host.drop_all();
    assert_eq!(host.sh("id -Gn ann; getent shadow ann | cut -d: -f2"), "ann adm\n$6$NEWHASH");
    assert_eq!(host.sh("cat /home/ann/.ssh/authorized_keys"), shared);
    assert!(!host.holds("getent group ops"));
}

#[test]
fn a_user_owns_files_of_the_same_site_and_goes_before_its_group_but_its_home_stays() {
    let host = Host::new();
    host.declare("groups:\n  app:\nusers:\n  app:\nfiles:\n  /srv/app.conf: {content: x, owner: app, group: app}\n");
    host.holdfast(&["plan", SITE]).exits(0);
    host.apply(0);
    assert_eq!(host.sh("stat -c %U:%G /srv/app.conf"), "app:app");

    host.converge("groups:\n  app:\n");
    host.sh("! id app && getent group app && test -d /home/app");

    host.sh("useradd -g app other");
    host.converge("groups:\n  app: {state: absent}\nusers:\n  other: {state: absent}\n");
    host.drop_all();
    assert!(!host.holds("getent group app || id other"));

    host.fails("users:\n  bob: {groups: [no-such-group]}\n").says("group 'no-such-group' does not exist");
}

#[test]
fn a_link_that_a_user_puts_in_the_way_of_the_keys_is_not_followed() {
    let host = Host::new();
    host.sh("useradd -m ann; mkdir -p /root/.ssh; echo root >/root/.ssh/authorized_keys");
    let site = &format!("users:\n  ann: {{ssh_keys: [{}]}}\n", key("KEY"));
    host.sh("su ann -c 'ln -s /root/.ssh ~/.ssh'");
    host.fails(site).says("/home/ann/.ssh");
    host.sh("su ann -c 'rm ~/.ssh; mkdir ~/.ssh; ln -s /root/.ssh/authorized_keys ~/.ssh/'");
    host.converge(site);
    assert_eq!(
        host.sh("cat /root/.ssh/authorized_keys /home/ann/.ssh/authorized_keys"),
        format!("root\n{}", key("KEY"))
    );
}

#[test]
fn no_rollback_drop_or_slip_takes_away_a_way_to_log_in() {
    let host = Host::new();
    let [old, new] = ["OLD", "NEW"].map(key);
    host.sh(&format!(
        "for name in ann bob; do useradd -m $name; install -d -o $name -m 700 /home/$name/.ssh; done
         echo {old} | tee /etc/keys >/home/ann/.ssh/authorized_keys; ln -s /etc/keys /home/bob/.ssh/authorized_keys"
    ));
    let keys = || host.sh("cat /home/ann/.ssh/authorized_keys /home/bob/.ssh/authorized_keys");
    let base = "users:\n  daemon:\n";
    host.converge(base);

    host.rolls_back(&format!("{base}  ann: {{home: /srv/ann, ssh_keys: [{new}]}}\n  bob: {{ssh_keys: [{new}]}}\n"));
    assert_eq!(keys(), format!("{old}\n{old}"));
    host.sh("test -L /home/bob/.ssh/authorized_keys; test -d /srv/ann; ! test -e /srv/ann/.ssh/authorized_keys");

    host.fails(&format!("{base}  ann: {{shell: /bin/zsh}}\n")).says("its shell does not exist");
    host.declare(&format!("{base}  ann: {{shell: /bin/zsh}}\npackages:\n  zsh:\n"));
    host.holdfast(&["plan", SITE]).exits(0).says("its shell does not exist yet");
    host.declare(&format!("{base}  ann: {{ssh_keys: [{}]}}\n", &new[..60]));
    host.holdfast(&["apply", SITE]).exits(2).says("not a public key");

    let site = format!("{base}  ann: {{ssh_keys: [{new}]}}\n  bob: {{ssh_keys: [{new}]}}\n");
    host.converge(&site);
    host.sh("chmod 777 /home/ann; chown ann /home/bob");
    host.fails(&site).says("ignores the keys while /home/ann").says("ignores the keys while /home/bob");
    host.sh("chmod 755 /home/ann; chown bob /home/bob");

    host.declare(base);
    host.holdfast(&["plan", SITE]).exits(0).says("its keys stay");
    host.converge(base);
    assert_eq!(keys(), format!("{new}\n{new}"));
}

#[test]
fn a_drop_that_is_rolled_back_brings_back_the_same_user_and_group() {
    let host = Host::new();
    let base = "users:\n  daemon:\n";
    let later = format!("{base}  bob: {{ssh_keys: [{}]}}\n  app: {{system: true}}\ngroups:\n  ops:\n", key("KEY"));
    host.sh("useradd first; groupadd early");
    host.converge(&later);
    host.sh("userdel first; groupdel early; usermod -aG sudo -s /bin/bash -p '$6$hash' bob; usermod -aG ops daemon");
    let state = "sort /etc/passwd /etc/group; cut -d: -f1,2 /etc/shadow | sort; ls /home; cat /home/bob/.ssh/*";
    let before = host.sh(state);
    host.rolls_back(base);
    assert_eq!(host.sh(state), before);
}
