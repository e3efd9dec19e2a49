//! `adopt` on a whole host: what it finds plans to nothing there, and makes another host like it.

use crate::harness::{Host, SITE};

const KEY: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOMqqnkVzrm0SdG6UOoqKLsabgH5C9okWi0dh2l9GKJl deploy {{ key }}";

#[test]
fn accounts_services_packages_and_sysctls_are_adopted_as_they_are() {
    let host = Host::new();
    host.sh("useradd -m -u 1500 -G adm,mail -s /bin/bash deploy; echo deploy:hunter2 | chpasswd");
    host.write("/home/deploy/.ssh/authorized_keys", &format!("# a comment\n{KEY}\n"));
    host.sh(
        "chown -R deploy: /home/deploy; chmod -R go= /home/deploy/.ssh; apt-mark hold procps; systemctl mask apt-daily",
    );
    let ids = "user:deploy user:root user:www-data group:adm package:procps package:curl service:dbus service:nftables \
               service:apt-daily service:fstrim.timer sysctl:net.ipv4.tcp_rmem sysctl:net/ipv4/ip_forward";
    let yaml = host.sh(&format!("holdfast adopt {ids}"));
    assert!(yaml.contains("hold: true") && yaml.contains("masked: true") && !yaml.contains('$'), "{yaml}");
    host.declare(&yaml);
    host.holdfast(&["plan", SITE, "--check"]).exits(0);

    let other = Host::new();
    other.converge(&yaml);
    let survey = "id deploy; getent passwd deploy; grep ^ssh /home/deploy/.ssh/authorized_keys; apt-mark showhold";
    assert_eq!(other.sh(survey), host.sh(survey));
    assert!(!other.holds("test -e /etc/sysctl.d/99-zz-holdfast.conf"));
}

#[test]
fn what_people_changed_is_found_less_keys_and_hashes() {
    let host = Host::new();
    host.sh("apt-get update -q; DEBIAN_FRONTEND=noninteractive apt-get install -qy --no-install-recommends nginx openssh-server");
    host.sh("echo '# tuned {{ by hand }}' >>/etc/nginx/nginx.conf; rm /etc/nginx/koi-win; echo 'Port 2222' >>/etc/ssh/sshd_config");
    host.sh("cat /etc/ssh/ssh_host_ed25519_key >>/etc/nginx/snippets/snakeoil.conf");
    host.sh("echo root:hunter2 | chpasswd; grep ^root /etc/shadow >>/etc/nginx/proxy_params");

    let ran = host.holdfast(&["adopt", "--changed", "--json", "--module", &format!("{SITE}/modules/old")]).exits(0);
    let adopted = ran.says("a private key").says("a password hash").json();
    let ids: Vec<_> = adopted["resources"].as_array().unwrap().iter().map(|id| id.as_str().unwrap()).collect();
    let files: Vec<_> = ids.iter().filter_map(|id| id.strip_prefix("file:")).collect();
    assert_eq!(files, ["/etc/nginx/koi-win", "/etc/nginx/nginx.conf", "/etc/ssh/sshd_config"]);
    assert!(ids.contains(&"package:nginx") && ids.contains(&"package:openssh-server"), "{ids:?}");
    for implied in ["package:nginx-common", "package:bash", "package:libc6"] {
        assert!(!ids.contains(&implied), "{ids:?}");
    }
    assert!(!host.holds(&format!("grep -rE 'PRIVATE KEY|^root:' {SITE}")));
    host.declare("modules: [old]\n");
    host.holdfast(&["plan", SITE, "--check"]).exits(0);
}
