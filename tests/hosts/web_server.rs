//! The shipped example, from a blank host to a hardened web server and back.

use crate::harness::{Host, SITE};
use crate::support::wait_until;

const PAGE: &str = "curl -sf http://127.0.0.1/ | grep -q 'It works'";
const LOGIN: &str = "ssh -i /root/key -o BatchMode=yes -o StrictHostKeyChecking=no admin@127.0.0.1 sudo true";
const NGINX_CONF: &str = "/srv/site/modules/web/nginx.conf.j2";
const HARDENING: &str = "/etc/ssh/sshd_config.d/00-hardening.conf";

/// A blank host with the example on it, and a key in the example.
fn host_with_example() -> Host {
    let host = Host::new();
    host.put(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/web-server"), SITE);
    let keys = tempfile::tempdir().unwrap();
    let key = keys.path().join("key");
    let mut keygen = std::process::Command::new("ssh-keygen");
    assert!(keygen.args(["-q", "-t", "ed25519", "-N", "", "-C", "test", "-f"]).arg(&key).status().unwrap().success());
    host.put(&key, "/root/key");
    let public = std::fs::read_to_string(key.with_extension("pub")).unwrap();
    host.sh(&format!("sed -i 's|admin_keys: \\[\\]|admin_keys: [{}]|' {SITE}/holdfast.yaml", public.trim()));
    host
}

#[test]
fn the_example_is_planned_applied_guarded_against_bad_configs_and_dropped() {
    let host = host_with_example();
    host.put(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/web-server"), "/srv/keyless");
    let keyless = host.holdfast(&["plan", "/srv/keyless", "--all"]).exits(0).says("package:nginx").out;
    assert!(!keyless.contains("user:admin") && !keyless.contains("sudoers.d/admin"), "{keyless}");
    host.sh("dpkg --purge nftables");
    // The example keeps sudo, and apt keeps the dependencies that the base system recommends or suggests,
    // and those of priority `required`.
    let found = "dpkg --get-selections | grep -vE 'deinstall|^(sudo|sensible-utils|libfido2|libcbor|libtext-(charwidth|wrapi18n))'
                 sysctl -a -r redirects; grep -c ^admin: /etc/passwd /etc/group || true";
    let blank = host.sh(found);

    let plan = host.holdfast(&["plan", SITE, "--json"]).exits(0).json();
    assert_eq!(plan["summary"]["failed"], 0, "{plan:#}");
    for id in ["user:admin", "package:nginx", "firewall:public", "service:nginx", "file:/etc/nginx/nginx.conf"] {
        assert!(plan["resources"].as_array().unwrap().iter().any(|row| row["id"] == id), "no {id} in {plan:#}");
    }
    assert_eq!(host.sh(found), blank);

    host.apply(0);
    host.sh(PAGE);
    host.sh(LOGIN);
    host.sh("sshd -T | grep -qx 'passwordauthentication no'");
    assert_eq!(host.sh("grep -c ^Commandline.*nginx /var/log/apt/history.log"), "1");
    assert_eq!(host.apply(0)["summary"]["changed"], 0);

    let running = host.invocation("nginx");
    host.sh(&format!("cp {NGINX_CONF} /root/good; echo 'not a directive' >>{NGINX_CONF}"));
    host.holdfast(&["apply", SITE]).exits(1).says("[emerg]");
    assert!(!host.holds("grep 'not a directive' /etc/nginx/nginx.conf"));
    assert_eq!(host.invocation("nginx"), running);

    host.sh(&format!("sed 's|root .*|return 500;|' /root/good >{NGINX_CONF}"));
    assert_eq!(host.apply(1)["outcome"], "rolled-back");
    host.sh("grep -q ' 500 ' /var/log/nginx/access.log");
    host.sh(PAGE);

    host.sh(&format!("cp /root/good {NGINX_CONF}; sed -i 's/base, web/base/' {SITE}/holdfast.yaml"));
    host.apply(0);
    for trace in ["pgrep nginx", "test -e /usr/sbin/nginx", "test -e /srv/www", "nft list ruleset | grep 'dport 80'"] {
        assert!(!host.holds(trace), "{trace}");
    }
    host.sh(LOGIN);

    host.sh("loginctl terminate-user admin || true");
    host.wait_until("! pgrep -u admin");
    host.drop_all();
    assert_eq!(host.sh(found), blank);
    assert_eq!(host.sh("find /etc /home -name '*holdfast*' -o -name authorized_keys -o -name 00-hardening.conf"), "");
}

#[test]
fn the_agent_repairs_the_example_and_brings_it_back_after_a_crash_and_a_reboot() {
    let host = host_with_example();
    host.apply(0);
    host.start_agent();
    let whole =
        format!("{PAGE} && nft list table inet holdfast | grep -q 'dport 80' && ! grep -q yes {HARDENING} && {LOGIN}");
    for harm in [
        "systemctl stop nginx",
        "apt-get remove -y nginx",
        &format!("echo 'PermitRootLogin yes' >{HARDENING}"),
        "rm /home/admin/.ssh/authorized_keys",
        "nft flush ruleset",
    ] {
        host.sh(harm);
        host.wait_until(&format!("test -x /usr/sbin/nginx && {whole}"));
        host.wait_ready();
    }

    host.sh(&format!("pkill -STOP -x holdfast; rm {HARDENING} /srv/www/index.html; systemctl disable nginx"));
    host.power_cycle();
    host.wait_ready();
    host.sh(&format!("test -e {HARDENING} && {whole}"));
    assert_eq!(host.sh("sysctl -n net.ipv4.conf.all.rp_filter"), "2");

    let boot = host.boot_mark();
    host.sh(&format!("echo \"reboot_after: $(date -u +%FT%T.%NZ)\" >>{SITE}/holdfast.yaml"));
    wait_until("the host to boot again", || host.boot_mark() != boot);
    host.control("wait", &[]);
    let boot = host.boot_mark();
    host.wait_ready();
    host.sh(&whole);
    host.holdfast(&["history"]).exits(0).says("reboot");

    host.sh("touch /run/reboot-required");
    host.wait_until("holdfast status | grep -q 'asks for a reboot'");
    assert_eq!(host.boot_mark(), boot);
}
