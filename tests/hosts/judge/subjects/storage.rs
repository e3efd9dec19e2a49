//! Mounts, repositories and containers. Their scripts also use the functions of `servers`.

use crate::judge::subject::{Subject, declare};

pub fn subjects() -> Vec<Subject> {
    vec![mount(), repository(), container()]
}

fn mount() -> Subject {
    Subject {
        name: "mount",
        setup: "mkdir -p /srv/judge-disk; echo disk >/srv/judge-disk/label
                list_mount() { mkdir -p /opt/judge-mount/point; echo \"$1 /opt/judge-mount/point $2 0 0\" >>/etc/fstab; }",
        starts: &[
            "true",
            "mkdir -p /opt/judge-mount/point",
            "list_mount tmpfs 'tmpfs size=3m,nosuid'; systemctl daemon-reload; mount /opt/judge-mount/point",
            "list_mount /srv/judge-disk 'none bind,noauto'; systemctl daemon-reload",
        ],
        declarations: vec![
            declare(
                "mounts /opt/judge-mount/point: {type: tmpfs, options: 'size=1m,noexec'}",
                "findmnt -t tmpfs -O size=1024k,noexec,nonosuid /opt/judge-mount/point",
            ),
            declare(
                "mounts /opt/judge-mount/point: {device: /srv/judge-disk, type: bind, options: ro}",
                "prints disk cat /opt/judge-mount/point/label; not touch /opt/judge-mount/point/new",
            ),
        ],
    }
}

fn repository() -> Subject {
    Subject {
        name: "repository",
        setup: "make_key judge
                signer --export >/srv/site/judge.gpg; signer --armor --export >/srv/site/judge.asc
                for version in 1 2; do sign_repository /srv/judge-vendor-$version judge judge-vendored $version; done",
        starts: &["true"],
        declarations: vec![
            declare(
                "repositories judge: {url: 'copy:/srv/judge-vendor-1', suites: stable, key: judge.gpg}",
                "apt-cache policy judge-vendored | grep 'Candidate: 1'",
            ),
            declare(
                "repositories judge: {url: 'copy:/srv/judge-vendor-2', suites: stable, key: judge.asc}
                 packages judge-vendored:",
                "prints 2 installed judge-vendored",
            ),
        ],
    }
}

/// On the host's network, since podman keeps its bridge and its firewall chains once it has made them.
fn container() -> Subject {
    Subject {
        name: "container",
        setup: "set_up_podman; systemctl disable --quiet --now docker-registry; podman network ls >/dev/null
                for text in one two; do save_image /srv/site/judge-$text.tar $text; done; gzip -1k /srv/site/judge-one.tar",
        starts: &["true"],
        declarations: vec![
            declare(
                r#"containers judge: {archive: judge-one.tar.gz, network: host, env: {PORT: 8071, KEY: "a\nb"}}"#,
                r#"prints one fetch 8071; prints $'a\nb' podman exec judge sh -c 'echo "$KEY"'"#,
            ),
            declare(
                "containers judge: {archive: judge-two.tar, network: host, env: {PORT: 8072}, user: 1000}",
                "prints two fetch 8072; prints 1000 podman exec judge id -u",
            ),
            declare(
                "containers judge: {archive: judge-two.tar, network: host, state: stopped}",
                "prints '' podman ps --all --quiet",
            ),
        ],
    }
}
