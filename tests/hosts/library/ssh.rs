mod long {
    use crate::harness::Host;
    use crate::library::{OFFERED, site, start};

    fn with_keys() -> Host {
        let host = start(Host::with_extras(OFFERED), "ssh");
        host.sh("for key in alice bob root; do ssh-keygen -qt ed25519 -N '' -f /root/$key; done");
        host
    }

    fn admin(host: &Host, name: &str) -> String {
        format!("admins: {{{name}: {{keys: ['{}']}}}}", host.sh(&format!("cat /root/{name}.pub")))
    }

    fn logs_in(host: &Host, user: &str) -> bool {
        let ssh = format!("ssh -o BatchMode=yes -o StrictHostKeyChecking=no -i /root/{user} {user}@127.0.0.1");
        host.wait_until("ssh-keyscan -t ed25519 127.0.0.1 | grep .");
        host.holds(&format!("{ssh} 'test $(id -u) = 0 || sudo -n true'"))
    }

    fn sshd_says(host: &Host, setting: &str) -> bool {
        host.sh("sshd -T").lines().any(|line| line == setting)
    }

    #[test]
    fn admins_come_and_go_but_never_the_last() {
        let host = with_keys();
        assert!(sshd_says(&host, "x11forwarding no") && sshd_says(&host, "passwordauthentication yes"));
        host.fails(&site("ssh", "passwords: false")).says("no admin could log in");
        let (alice, bob) = (admin(&host, "alice"), admin(&host, "bob"));
        host.converge(&site("ssh", &format!("{alice}, root_login: no, forwarding: no")));
        assert!(logs_in(&host, "alice"));
        for setting in ["passwordauthentication no", "permitrootlogin no", "disableforwarding yes"] {
            assert!(sshd_says(&host, setting), "{setting}");
        }

        host.rolls_back(&site("ssh", &bob));
        assert!(logs_in(&host, "alice") && !logs_in(&host, "bob"));
        host.converge(&site("ssh", &bob));
        assert!(logs_in(&host, "bob") && !logs_in(&host, "alice"));
        assert!(!host.holds("runuser -u alice -- sudo -n true"));

        let kept = site("ssh", &bob);
        for (bad, why) in [
            (site("ssh", ""), "no admin could log in"),
            (site("ssh", &bob.replace("AAAAI", "")), "not a whole public key"),
            (site("ssh", &bob.replace("['", "['command=\"true\" ")), "bob has no key"),
            (site("ssh", &bob.replace("]}", "], shell: /usr/sbin/nologin}")), "bob has no shell"),
            (format!("{kept}users:\n  bob: {{expires: 2001-01-01}}\n"), "bob has expired"),
            (format!("{kept}files:\n  /etc/ssh/sshd_config.d/z.conf: {{content: DenyUsers bob}}\n"), "bob has no key"),
            (
                format!("{kept}files:\n  /etc/sudoers.d/z: {{content: \"bob ALL=(ALL) ALL\\n\"}}\n"),
                "bob cannot become root",
            ),
        ] {
            host.fails(&bad).says(why);
            assert!(logs_in(&host, "bob"), "{bad}");
        }

        host.drop_all();
        host.power_cycle();
        assert!(logs_in(&host, "bob") && sshd_says(&host, "passwordauthentication no"));
    }

    #[test]
    fn the_ways_in_that_a_host_had_already_count() {
        let host = with_keys();
        host.sh("echo root:secret | chpasswd; useradd -m -s /bin/bash carol; echo carol:secret | chpasswd");
        host.converge(&site("ssh", "allow_users: [carol]"));
        host.fails(&site("ssh", "allow_users: [nobody]")).says("carol has no key or password");
        host.fails(&site("ssh", "passwords: false")).says("carol has no key or password");

        // sshd ignores a key that anybody could have put there.
        host.sh("mkdir -p /root/.ssh; install -m666 /root/root.pub /root/.ssh/authorized_keys");
        host.fails(&site("ssh", "passwords: false")).says("root has no key");
        host.sh("chmod 600 /root/.ssh/authorized_keys");
        host.converge(&site("ssh", "passwords: false"));
        host.fails(&site("ssh", "passwords: false, root_login: false")).says("root is refused by PermitRootLogin");
        assert!(logs_in(&host, "root"));

        // Nobody knows who holds root's key, so it does not stand in for an admin whom the site names.
        let alice = admin(&host, "alice");
        host.write("/etc/ssh/sshd_config.d/old.conf", "AllowUsers root\n");
        host.fails(&site("ssh", &alice)).says("none of `admins` could log in").says("alice has no key");
        host.fails(&site("ssh", &format!("{alice}, allow_users: []"))).says("would also let these in");
        host.converge(&site("ssh", &alice.replace("['", "['from=\"192.0.2.1\" ")));
        host.converge(&site("ssh", &format!("{alice}, allow_users: [root]")));
        assert!(logs_in(&host, "alice"));
        host.sh("rm /etc/ssh/sshd_config.d/old.conf; chage -d 2001-01-01 -M 90 alice");
        assert!(!logs_in(&host, "alice"));
        host.fails(&site("ssh", &alice)).says("alice must change a password, and cannot");

        host.sh("sed -i '1i DisableForwarding no' /etc/ssh/sshd_config");
        host.fails(&site("ssh", "forwarding: false")).says("these would have no effect");
    }
}
