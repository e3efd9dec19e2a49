//! A guest has no block devices and no file servers, so these tests mount tmpfs and bind directories.

use crate::harness::{Host, SITE};

const SITE_WITH_DATA: &str = r#"mounts:
  "/srv/my data/in memory": {type: tmpfs, options: "size=1m, noexec"}
  /data: {device: /disks/a, type: bind}
  /data/cache: {type: tmpfs}
directories:
  /data: {mode: 750}
files:
  /data/note: {content: "kept\n"}
"#;

/// The mounts, fstab and the directories, by the system's own tools.
fn picture(host: &Host) -> String {
    host.sh("findmnt -rno TARGET,FSROOT,OPTIONS | grep -E '^/(srv|data|old)' | sed 's/,lowerdir.*//' | sort
             cat /etc/fstab; ls -d /srv/* /data /old 2>/dev/null || true")
}

fn untidy_host() -> Host {
    let host = Host::new();
    host.write("/etc/fstab", "# as the installer left it\ntmpfs\t/old/\ttmpfs\tsize=2m,nosuid\t0 0\n");
    host.sh("mkdir -p /old /disks/a /disks/b; systemctl daemon-reload; mount /old; echo precious >/old/file");
    host.drop_all();
    host
}

#[test]
fn a_mount_is_planned_applied_repaired_rolled_back_and_dropped() {
    let host = untidy_host();
    let first = picture(&host);
    host.declare(SITE_WITH_DATA);
    host.holdfast(&["plan", SITE]).exits(0).says("/disks/a /data none bind,nofail");
    host.rolls_back(SITE_WITH_DATA);
    assert_eq!(picture(&host), first);

    host.converge(SITE_WITH_DATA);
    let in_effect = "findmnt -O noexec,size=1024k '/srv/my data/in memory'; findmnt /data/cache
                     grep kept /disks/a/note /data/note; test $(stat -c %a /disks/a) = 750";
    host.sh(in_effect);
    host.sh("findmnt --verify");
    host.power_cycle();
    host.sh(in_effect);
    assert_eq!(host.apply(0)["summary"]["changed"], 0);

    let applied = picture(&host);
    let changed = SITE_WITH_DATA.replace("size=1m, noexec", "ro").replace("  /data/cache: {type: tmpfs}\n", "");
    host.rolls_back(&changed.replace("/disks/a", "/disks/b"));
    assert_eq!(picture(&host), applied);

    host.start_agent();
    let intact = |drift: &str| {
        host.sh(drift);
        crate::support::wait_until(drift, || picture(&host) == applied);
    };
    intact("umount '/srv/my data/in memory'");
    intact("mount -o remount,exec,size=3m '/srv/my data/in memory'");
    intact("sed -i 's/size=1m/size=9m/' /etc/fstab");
    host.sh("systemctl disable --now holdfast");

    host.sh("systemd-run --unit reader --service-type exec --working-directory /data/cache sleep infinity");
    host.declare("vars: {}\n");
    host.holdfast(&["apply", SITE, "--replace"]).exits(1).says("it stays mounted");
    assert_eq!(picture(&host), applied);
    host.sh("systemctl stop reader");
    host.drop_all();
    assert_eq!(picture(&host), first);
}

#[test]
fn a_mount_hides_nothing_and_a_missing_device_harms_nothing() {
    let host = untidy_host();
    let first = picture(&host);
    host.fails("mounts:\n  /etc/apt: {type: tmpfs}\n").says("would hide what is in it");
    host.fails("mounts:\n  /var/run/x: {type: tmpfs}\n").says("declare the real path");
    host.fails("mounts:\n  /data: {device: UUID=0000-0000}\n").says("UUID=0000-0000");
    host.sh("mount -t ramfs other /mnt");
    host.fails("mounts:\n  /mnt: {type: tmpfs}\n").says("other (ramfs) is mounted here");
    assert_eq!(picture(&host), first);

    // A mount that is there already is taken over as it is, with its files, and handed back.
    host.converge("mounts:\n  /old: {type: tmpfs, options: [size=4m]}\n");
    host.sh("findmnt -O size=4096k,nonosuid /old; grep precious /old/file; test $(grep -c /old /etc/fstab) = 1");
    host.declare("mounts:\n  /old: {state: absent}\n");
    host.holdfast(&["plan", SITE]).exits(0).says("are lost when it is unmounted");
    host.drop_all();
    assert_eq!(picture(&host), first);
    host.sh("grep precious /old/file; umount /old; touch /old/writable; rm /old/writable; mount /old");

    let site = "mounts:\n  /data: {device: /disks/a, options: bind}\nfiles:\n  /data/note: {content: x}\n";
    host.converge(site);
    host.fails(&site.replace("/disks/a", "/disks/none")).says("cannot be mounted");
    host.sh("grep x /data/note; grep /disks/a /etc/fstab");

    // systemd would make a missing directory to bind, which it cannot do under a file.
    host.sh("mv /disks /unplugged; touch /disks");
    host.power_cycle();
    host.sh("systemctl is-active local-fs.target multi-user.target");
    assert!(!host.holds("mountpoint /data") && !host.holds("touch /data/stray"));
    assert_eq!(host.apply(1)["summary"]["skipped"], 1);
    host.sh("rm /disks; mv /unplugged /disks");
    host.converge(site);

    host.converge("mounts:\n  /old: {state: absent}\n");
    assert!(!host.holds("mountpoint /old") && !host.holds("grep /old /etc/fstab"));
}

#[test]
fn a_mount_comes_before_the_users_and_packages_that_fill_it() {
    let host = Host::new();
    host.publish("database", "1", "", &[("var/lib/database/schema", "tables")]);
    host.sh("mkdir -p /disks/a /disks/b");
    host.converge(
        "packages:\n  database:\nusers:\n  ada: {home: /people/ada}\n\
         mounts:\n  /var/lib/database: {device: /disks/a, type: bind}\n  /people: {device: /disks/b, type: bind}\n",
    );
    host.sh("test -f /disks/a/schema; test -d /disks/b/ada");
}

#[test]
fn many_mounts_share_one_reload_after_which_systemd_knows_them_all() {
    let host = untidy_host();
    let reloads = || host.sh("journalctl --sync; journalctl -b _PID=1 -o cat | grep -cE '^Reloading\\.+$'");
    for size in ["1m", "2m"] {
        let before: u32 = reloads().trim().parse().unwrap();
        let mount = |number| format!("  /srv/m{number}: {{type: tmpfs, options: size={size}}}\n");
        host.converge(&format!("mounts:\n{}", (1..=5).map(mount).collect::<String>()));
        assert_eq!(reloads().trim(), (before + 1).to_string());
        assert_eq!(host.sh(&format!("systemctl cat $(seq -f srv-m%g.mount 5) | grep -c size={size}")).trim(), "5");
    }
    host.drop_all();
    assert!(!host.holds("systemctl cat srv-m5.mount"));
}
