//! The shipped example with nginx, two instances of an app, PostgreSQL, a container, a repository, a job and a mount.

mod long {
    use crate::harness::{Host, SITE};
    use crate::library::OFFERED;

    const ROOT: &str = env!("CARGO_MANIFEST_DIR");

    /// What each instance says of its release and its role in the database, asked through nginx.
    #[track_caller]
    fn serves(host: &Host, version: &str) {
        let answers = "for _ in $(seq 8); do curl -sfm20 http://127.0.0.1/; echo; done | sort -u";
        let wanted = format!("{version} 8001 shop\n{version} 8002 shop");
        crate::support::wait_until(&wanted, || host.try_sh(answers).stdout.trim_ascii() == wanted.as_bytes());
        assert_eq!(host.sh("echo /opt/*/*"), format!("/opt/shop-1/{version} /opt/shop-2/{version}"));
        host.wait_until("curl -sfm20 -H 'Host: docs.example.org' http://127.0.0.1/ | grep -x manual");
    }

    #[test]
    fn a_blank_host_becomes_the_server_and_a_bad_release_rolls_back_with_no_network() {
        let (vendor, host) = (Host::with_servers(), Host::with_extras(OFFERED));
        vendor.control("join", &[&host.name]);
        [&vendor, &host].iter().for_each(|host| host.put(format!("{ROOT}/tests/hosts"), "/srv/tests"));
        vendor.sh("/srv/tests/app-server publish");
        host.put(format!("{ROOT}/examples/app-server"), SITE);
        host.sh(&format!("/srv/tests/app-server prepare {SITE}"));
        let release = |version| host.sh(&format!("/srv/tests/app-server release {SITE} {version}"));
        let changes_nothing = || assert_eq!(host.apply(0)["summary"]["changed"], 0);

        host.holdfast(&["plan", SITE, "--check"]).exits(3).says("server \"127.0.0.1:8002\"");
        host.apply(0);
        serves(&host, "1.0.0");
        changes_nothing();
        host.sh("dpkg -s shop-runtime; apt-cache policy shop-runtime | grep 192.0.2.1; findmnt /srv/data
                 systemctl list-timers holdfast-job-dump.timer | grep ' 02:30:00 '; systemctl start holdfast-job-dump
                 pg_restore --list /var/disk/dumps/shop-?.dump | grep 'dbname: shop'
                 ! PGPASSWORD=wrong psql -h localhost -U shop -c ''");
        let with_secret =
            host.sh("grep -rl s3cr3t /etc /var/log /var/lib/holdfast /var/lib/postgresql /srv/site | sort");
        assert_eq!(with_secret, "/etc/default/shop-1\n/etc/default/shop-2");
        assert_eq!(host.sh("stat -c %a /etc/default/shop-1"), "600");

        let bystanders = || ["nginx", "postgresql@*", "holdfast-container-docs"].map(|unit| host.invocation(unit));
        let before = bystanders();
        release("1.1.0");
        host.apply(0);
        serves(&host, "1.1.0");
        changes_nothing();

        // The cable is pulled once the bad release has come, while its check is still failing.
        let second = host.invocation("shop-2");
        release("1.2.0");
        host.sh(
            "systemd-run --unit cut sh -c 'until test -e /opt/shop-1/1.2.0; do sleep 0.05; done
                   ip link delete eth0; mv /srv/debian /srv/away; test -e /opt/shop-1/1.2.0 && touch /run/cut-in-time'",
        );
        assert_eq!(host.apply(1)["outcome"], "rolled-back");
        host.sh("test -e /run/cut-in-time");
        serves(&host, "1.1.0");
        assert_eq!((host.invocation("shop-2"), bystanders()), (second, before));

        host.holdfast(&["rollback"]).exits(0);
        serves(&host, "1.0.0");
        host.power_cycle();
        serves(&host, "1.0.0");
        assert_eq!(host.holdfast(&["apply", "--json"]).exits(0).json()["summary"]["changed"], 0);
    }
}
