use crate::harness::Host;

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
