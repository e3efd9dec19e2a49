use crate::harness::{Host, SITE};

#[test]
fn values_are_set_now_and_at_boot_and_a_refused_one_is_not_kept() {
    let host = Host::new();
    host.write("/etc/sysctl.conf", "net.ipv4.ip_forward = 0\n");
    let site = "sysctl:\n  net.ipv4.ip_local_port_range: 20000   30000\n  net/ipv4/ip_forward: {value: 1}\n";
    host.converge(site);
    host.fails(&format!("{site}  net.ipv4.ip_default_ttl: many\n")).says("does not accept");
    host.fails(&format!("{site}  net.ipv4.no_such_key: 1\n")).says("no such key");
    host.fails(&format!("{site}  net.ipv4.ip_local_reserved_ports: 8080,8081\n")).says("8080-8081");
    assert!(!host.holds("grep -rE 'ttl|no_such|reserved' /etc/sysctl.d/*holdfast*"));

    host.power_cycle();
    assert_eq!(host.sh("sysctl -n net.ipv4.ip_local_port_range net.ipv4.ip_forward"), "20000\t30000\n1");
    host.declare(site);
    assert_eq!(host.apply(0)["summary"]["changed"], 0);
}

#[test]
fn a_key_that_was_dropped_and_then_overwritten_at_boot_goes_back_with_the_general_one() {
    let host = Host::new();
    let (general, particular) = ("  net.ipv4.ip_forward: 1\n", "  net.ipv4.conf.lo.forwarding: 0\n");
    for (first, earlier) in [("0", ""), ("1", particular)] {
        host.sh(&format!("sysctl net.ipv4.ip_forward=0 net.ipv4.conf.lo.forwarding={first}"));
        for keys in [earlier, &format!("{general}{particular}"), general] {
            host.converge(&format!("sysctl:\n  net.ipv4.ip_default_ttl: 70\n{keys}"));
        }
        host.sh("sysctl net.ipv4.ip_forward=0; sysctl -p /etc/sysctl.d/99-zz-holdfast.conf");
        host.drop_all();
        assert_eq!(host.sh("sysctl -n net.ipv4.conf.lo.forwarding"), first);
    }
}

#[test]
fn the_declared_order_holds_and_a_general_key_spares_the_others() {
    let host = Host::new();
    host.sh("sysctl net.ipv4.ip_forward=0 net.ipv4.conf.lo.forwarding=1 net.ipv4.conf.all.accept_redirects=0");
    let conf = || host.sh("sysctl net.ipv4.conf");
    let first = conf();
    let keys_at_boot = || host.sh("sed -n 's/^net.ipv4.\\(.*\\) = .*/\\1/p' /etc/sysctl.d/99-zz-holdfast.conf | xargs");
    let cookies = "  net.ipv4.tcp_syncookies: 1\n";
    let ttl = "  net.ipv4.ip_default_ttl: 70\n";
    host.converge(&format!("sysctl:\n{cookies}{ttl}"));
    assert_eq!(keys_at_boot(), "tcp_syncookies ip_default_ttl");
    host.converge(&format!("sysctl:\n{ttl}{cookies}"));
    assert_eq!(keys_at_boot(), "ip_default_ttl tcp_syncookies");
    host.declare(&format!("sysctl:\n{ttl}"));
    let plan = host.holdfast(&["plan", SITE]).exits(0);
    assert!(!plan.out.contains("order at boot"), "dropping a key moves no other: {}", plan.out);

    let general = "  net.ipv4.ip_forward: 1\n";
    let particular = "  net.ipv4.conf.lo.forwarding: 0\n";
    host.rolls_back(&format!("sysctl:\n{cookies}{general}{ttl}"));
    assert_eq!((conf(), keys_at_boot()), (first.clone(), "ip_default_ttl tcp_syncookies".into()));

    let both = || host.sh("sysctl -n net.ipv4.ip_forward net.ipv4.conf.lo.forwarding | xargs");
    host.converge(&format!("sysctl:\n{particular}"));
    host.converge(&format!("sysctl:\n{particular}{general}"));
    assert_eq!((both(), keys_at_boot()), ("1 0".into(), "ip_forward conf.lo.forwarding".into()));
    // The repair of one key must not wait for another repair to close what it opens.
    host.sh("sysctl net.ipv4.ip_forward=0");
    assert_eq!(host.apply(0)["summary"]["changed"], 1);
    assert_eq!(both(), "1 0");
    host.converge(&format!("sysctl:\n{general}"));
    host.drop_all();
    assert_eq!(conf(), first);

    host.write("/etc/sysctl.d/10-early.conf", "net.ipv4.ip_forward = 0\nnet.ipv4.conf.lo.forwarding = 0\n");
    host.converge(&format!("sysctl:\n{general}{particular}"));
    host.power_cycle();
    assert_eq!(both(), "1 0");

    host.write("/etc/sysctl.d/local.conf", "net/ipv4/ip_forward=0\nnet.ipv4.conf.lo.forwarding = 0\n");
    let warnings = &host.apply(0)["warnings"];
    let expected = "sysctl:net.ipv4.ip_forward: /etc/sysctl.d/local.conf is read later at boot, and sets another value";
    assert_eq!(warnings, &serde_json::json!([expected]));
}
