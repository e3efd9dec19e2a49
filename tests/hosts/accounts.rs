use crate::harness::{Host, SITE};

#[test]
fn groups_and_keys_are_exact_sets_and_a_drop_brings_back_no_old_secret() {
    let host = Host::new();
    host.sh("useradd -m -G adm -p '$6$OLDHASH' ann; install -d -o ann -m 700 /home/ann/.ssh");
    host.write("/home/ann/.ssh/authorized_keys", "ssh-rsa OLDKEY\nssh-rsa SHAREDKEY\n");
    host.declare(
        "groups:\n  ops: {gid: 900}\nusers:\n  ann:\n    groups: [ops, sudo]\n    password_hash: $6$NEWHASH\n    \
         ssh_keys: [ssh-rsa SHAREDKEY, ssh-rsa NEWKEY]\n",
    );
    let mut told = host.holdfast(&["plan", SITE]).exits(0).out + &host.holdfast(&["apply", SITE]).exits(0).out;
    assert_eq!(host.apply(0)["summary"]["changed"], 0);
    assert_eq!(host.sh("id -Gn ann"), "ann sudo ops");
    assert_eq!(host.sh("cat /home/ann/.ssh/authorized_keys"), "ssh-rsa NEWKEY\nssh-rsa SHAREDKEY");
    assert_eq!(host.sh("stat -c '%U %a' /home/ann/.ssh/authorized_keys"), "ann 600");

    told += &host.holdfast(&["history", "--json"]).exits(0).out;
    for secret in ["OLDHASH", "NEWHASH", "OLDKEY", "NEWKEY"] {
        assert!(!told.contains(secret), "{secret} in {told}");
    }
    assert!(!host.holds("grep -rE 'OLDHASH|OLDKEY' /var/lib/holdfast"));

    host.drop_all();
    assert_eq!(host.sh("id -Gn ann; getent shadow ann | cut -d: -f2"), "ann adm\n$6$NEWHASH");
    assert_eq!(host.sh("cat /home/ann/.ssh/authorized_keys"), "ssh-rsa SHAREDKEY");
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
    let site = "users:\n  ann: {ssh_keys: [ssh-rsa KEY]}\n";
    host.sh("su ann -c 'ln -s /root/.ssh ~/.ssh'");
    host.fails(site).says("/home/ann/.ssh");
    host.sh("su ann -c 'rm ~/.ssh; mkdir ~/.ssh; ln -s /root/.ssh/authorized_keys ~/.ssh/'");
    host.converge(site);
    assert_eq!(host.sh("cat /root/.ssh/authorized_keys /home/ann/.ssh/authorized_keys"), "root\nssh-rsa KEY");
}
