//! Sysctls and the firewall. Only `net.*` can be written in a test host.

use crate::judge::subject::{Subject, declare};

pub fn subjects() -> Vec<Subject> {
    vec![plain_sysctl(), forwarding(), ipv6(), firewall()]
}

fn plain_sysctl() -> Subject {
    Subject {
        name: "sysctl",
        setup: "",
        starts: &[
            "true",
            "sysctl -q net.ipv4.ip_default_ttl=70",
            "echo 'net.ipv4.ip_default_ttl = 80' >/etc/sysctl.d/50-ttl.conf; sysctl -qp /etc/sysctl.d/50-ttl.conf",
        ],
        declarations: vec![
            declare("sysctl net.ipv4.ip_default_ttl: 99", "prints 99 sysctl -n net.ipv4.ip_default_ttl"),
            declare(
                "sysctl net.ipv4.ip_default_ttl: {value: 0x21, at_boot: false}",
                "prints 33 sysctl -n net.ipv4.ip_default_ttl",
            )
            .after_boot("test $(sysctl -n net.ipv4.ip_default_ttl) != 33"),
        ],
    }
}

fn forwarding() -> Subject {
    Subject {
        name: "forwarding",
        // A new network namespace starts with the IPv4 settings of the machine that runs the test.
        setup: "echo 'net.ipv4.ip_forward = 0' >/etc/sysctl.d/10-forward.conf; sysctl -q net.ipv4.ip_forward=0",
        starts: &[
            "true",
            "sysctl -q net.ipv4.conf.lo.forwarding=1 net.ipv4.conf.all.accept_redirects=0",
            r"printf 'net.ipv4.conf.%s = 0\n' lo.forwarding all.accept_redirects >/etc/sysctl.d/50-hardening.conf
              sysctl -qp /etc/sysctl.d/50-hardening.conf",
        ],
        declarations: vec![
            declare("sysctl net.ipv4.ip_forward: 1", "prints 1 sysctl -n net.ipv4.ip_forward"),
            declare(
                "sysctl net.ipv4.ip_forward: 1
                 sysctl net.ipv4.conf.lo.forwarding: 0",
                "prints 1 sysctl -n net.ipv4.ip_forward; prints 0 sysctl -n net.ipv4.conf.lo.forwarding",
            ),
            declare(
                "sysctl net.ipv4.conf.lo.forwarding: 0
                 sysctl net.ipv4.ip_forward: 1",
                "prints 1 sysctl -n net.ipv4.ip_forward; prints 0 sysctl -n net.ipv4.conf.lo.forwarding",
            ),
        ],
    }
}

fn ipv6() -> Subject {
    Subject {
        name: "IPv6",
        setup: "",
        starts: &["true", "sysctl -q net.ipv6.conf.lo.forwarding=1 net.ipv6.conf.default.disable_ipv6=1"],
        declarations: vec![
            declare("sysctl net.ipv6.conf.all.forwarding: 1", "prints 1 sysctl -n net.ipv6.conf.default.forwarding"),
            declare(
                "sysctl net.ipv6.conf.all.disable_ipv6: 1
                 sysctl net.ipv6.conf.lo.disable_ipv6: 0",
                "prints 1 sysctl -n net.ipv6.conf.default.disable_ipv6; ip address show lo | grep -q ::1",
            ),
        ],
    }
}

fn firewall() -> Subject {
    Subject {
        name: "firewall",
        setup: "",
        starts: &["true", "systemctl -q enable --now nftables", "nft add table ip theirs"],
        declarations: vec![
            declare("firewall rest: {policy: drop, allow: [80/tcp]}", "passes 80; drops 81"),
            declare(
                "firewall rest: {policy: drop}
                 firewall office: {sources: [192.0.2.0/24], policy: drop, allow: [81/tcp], masquerade: true}",
                "passes 81; drops 80",
            ),
            declare("firewall office: {interfaces: [wi*], policy: drop, allow: [79-80/tcp]}", "passes 80; drops 81"),
        ],
    }
}
