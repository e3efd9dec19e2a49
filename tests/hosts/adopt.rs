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
    host.write(
        "/etc/systemd/system/shop.service",
        "[Service]\nExecStart=sleep infinity\n[Install]\nWantedBy=multi-user.target\n",
    );
    host.write("/etc/systemd/system/report.service", "[Service]\nType=oneshot\nExecStart=true\n");
    host.write("/etc/nginx/sites-available/shop", "server { listen 81; }\n");
    host.write("/etc/sudoers.d/ann", "ann ALL=(ALL) ALL\n");
    host.write("/etc/shop/env", "PASSWORD=hunter2\n");
    host.sh("chmod -R a+rX /etc/systemd /etc/nginx; chmod 440 /etc/sudoers.d/ann; chmod 600 /etc/shop/env
             ln -s ../sites-available/shop /etc/nginx/sites-enabled; systemctl enable --now shop
             useradd -m ann; useradd -r shopkeeper");
    host.publish("holdfast", "1", "", &[]);
    host.sh("dpkg -i /srv/debian/holdfast_1.deb");

    let ran = host.holdfast(&["adopt", "--changed", "--json", "--module", &format!("{SITE}/modules/old")]).exits(0);
    let adopted = ran.says("a private key").says("a password hash").says("left out /etc/shop/env");
    let adopted = adopted.says("not looked at: files outside /etc").says("/etc/hostname").json();
    let ids: Vec<_> = adopted["resources"].as_array().unwrap().iter().map(|id| id.as_str().unwrap()).collect();
    let files: Vec<_> = ids.iter().filter_map(|id| id.strip_prefix("file:")).collect();
    let by_hand = "nginx/koi-win nginx/nginx.conf nginx/sites-available/shop ssh/sshd_config sudoers.d/ann \
                   systemd/system/report.service systemd/system/shop.service";
    let by_the_test_host = |path: &&str| path.starts_with("/etc/apt/") || path.ends_with("test-host");
    let files: Vec<_> = files.into_iter().filter(|path| !by_the_test_host(path)).map(|path| &path[5..]).collect();
    assert_eq!(files.join(" "), by_hand);
    let of_kind = |kind: &str| ids.iter().filter_map(|id| id.strip_prefix(kind)).collect::<Vec<_>>();
    assert_eq!([of_kind("user:"), of_kind("service:")], [vec!["ann", "shopkeeper"], vec!["shop"]]);
    assert!(ids.contains(&"link:/etc/nginx/sites-enabled/shop"), "{ids:?}");
    assert!(ids.contains(&"package:nginx") && ids.contains(&"package:openssh-server"), "{ids:?}");
    for implied in ["package:nginx-common", "package:bash", "package:libc6", "package:systemd", "package:holdfast"] {
        assert!(!ids.contains(&implied), "{ids:?}");
    }
    assert!(!host.holds(&format!("grep -rE 'PRIVATE KEY|^root:|hunter2' {SITE}")));
    host.declare("modules: [old]\n");
    host.holdfast(&["plan", SITE, "--check"]).exits(0);
}

mod long {
    use super::*;

    #[test]
    fn mounts_repositories_timers_and_containers_that_were_made_by_hand_are_adopted() {
        let host = Host::with_servers();
        let module =
            |name: &str, ids: &str| host.sh(&format!("holdfast adopt {ids} --module {SITE}/modules/{name} 2>&1"));
        host.write("/etc/systemd/system/backup.service", "[Service]\nExecStart=true\n");
        host.write(
            "/etc/systemd/system/backup.timer",
            "[Timer]\nOnCalendar=daily\n[Install]\nWantedBy=timers.target\n",
        );
        host.serve(&format!(
        "systemctl enable --now backup.timer; mkdir -p {SITE} /srv/scratch /srv/www /etc/apt/keyrings; make_key vendor
         signer --export | tee {SITE}/vendor.gpg >/etc/apt/keyrings/old.gpg
         for name in old new; do sign_repository /srv/$name vendor tool 1; done
         echo 'deb [signed-by=/etc/apt/keyrings/old.gpg] copy:/srv/old stable main' >/etc/apt/sources.list.d/old.list
         echo 'tmpfs /srv/scratch tmpfs size=2m,nosuid 0 0' >>/etc/fstab; mount /srv/scratch; touch /srv/scratch/file
         set_up_podman; make_image localhost/mine mine
         podman run -d --name web -e PORT=81 -p 127.0.0.1:8080:81 -v /srv/www:/more:ro -v /data --read-only localhost/mine a
         podman exec web sh -c 'echo rows >/data/table'"
    ));
        module("as-it-is", "timer:backup repository:old");
        host.declare("modules: [as-it-is]\n");
        host.holdfast(&["plan", SITE, "--check"]).exits(0).says("5 resources");

        let said = module("taken-over", "mount:/srv/scratch container:web --with-secrets");
        for words in ["first apply of mount:/srv/scratch", "podman rm --force web", "left out --read-only", "anonymous"]
        {
            assert!(said.contains(words), "{said}");
        }
        host.sh("podman rm --force web");
        let new = "repositories:\n  new: {url: 'copy:/srv/new', suites: stable, key: vendor.gpg}\n";
        host.converge(&format!("modules: [taken-over]\n{new}"));
        host.wait_until("curl -s http://127.0.0.1:8080 | grep -x mine");
        assert_eq!(host.sh("podman exec web cat /dev/shm/arguments; echo; ls /srv/scratch"), "[a]\nfile");
        assert_eq!(host.sh("systemctl restart holdfast-container-web; podman exec web cat /data/table"), "rows");

        let said = module("again", "mount:/srv/scratch container:web repository:new --with-secrets");
        assert!(!said.contains("first apply"), "{said}");
        host.declare("modules: [again]\n");
        host.holdfast(&["plan", SITE, "--check"]).exits(0);
    }
}
