use super::*;
use crate::host::mounts::split_options;
use crate::host::mounts::table::Row;
use crate::resource::contract::fields;
use crate::resource::kind_named;

fn parse(typed: &[(&str, &str)]) -> Result<Entry, String> {
    let fields = fields(kind_named("mount").unwrap(), typed);
    spec::parse("/data", &fields).map(Option::unwrap).map_err(|error| error.message)
}

fn line(typed: &[(&str, &str)], fstab: &str) -> String {
    spec::boot_line("/data", &parse(typed).unwrap(), &Fstab(fstab.into()))
}

#[test]
fn a_boot_waits_for_a_disk_for_a_while_and_checks_it() {
    let expected = "UUID=1-2 /data ext4 nofail,x-systemd.before=local-fs.target,x-systemd.device-timeout=15s 0 2";
    for device in ["UUID=1-2", " uuid=\"1-2\" "] {
        assert_eq!(line(&[("device", device), ("type", "EXT4"), ("options", "defaults")], ""), expected);
    }
    let own = "nofail,x-systemd.device-timeout=1m,x-systemd.requires=a.service";
    assert_eq!(line(&[("device", "/dev/sdb"), ("options", own)], ""), format!("/dev/sdb /data auto {own} 0 2"));
}

#[test]
fn what_rests_on_the_network_is_not_ordered_before_the_local_file_systems() {
    let remote = "nofail,_netdev,x-systemd.before=remote-fs.target,x-systemd.mount-timeout=15s 0 0";
    assert_eq!(line(&[("device", "nas:/a"), ("type", "nfs")], ""), format!("nas:/a /data nfs {remote}"));
    let bind = [("device", "/nas/a b"), ("type", "bind")];
    assert_eq!(line(&bind, "nas:/ /nas nfs4"), format!("/nas/a\\040b /data none bind,{remote}"));
    assert!(line(&bind, "nas:/ /data nfs4\nnas:/ /na nfs4").contains("local-fs.target"));
}

#[test]
fn a_declaration_that_cannot_hold_is_refused_with_its_cause() {
    for (field, value, cause) in [
        ("options", "noauto", "now and at boot"),
        ("options", "username=a,password=b", "credentials="),
        ("options", "a\nb", "line break"),
        ("type", "ext4 ro", "one file system type"),
        ("type", "swap", "no mount point"),
    ] {
        assert!(parse(&[("device", "/dev/sdb"), (field, value)]).unwrap_err().contains(cause), "{value}");
    }
    assert!(parse(&[("device", "/data/disk.img")]).unwrap_err().contains("would hide it"));
    assert!(parse(&[("device", "--all")]).unwrap_err().contains("not a device"));
    assert!(parse(&[]).unwrap_err().contains("needs a `device`"));
}

fn entry(options: &str) -> Entry {
    Entry { device: "a".into(), fstype: "auto".into(), options: split_options(options) }
}

fn row(fstype: &str, flags: &str, options: &str) -> Row {
    Row { fstype: fstype.into(), flags: split_options(flags), options: split_options(options), ..Row::default() }
}

#[test]
fn a_remount_is_due_only_for_a_real_difference() {
    for (declared, mounted, is_due) in [
        ("errors=remount-ro", row("ext4", "rw,relatime", "rw"), false),
        ("", row("ext4", "rw,noexec", "rw"), true),
        ("user,exec", row("vfat", "rw,nosuid,nodev", "rw"), false),
        ("", row("squashfs", "ro", "ro"), false),
        ("bind", row("ext4", "rw,nosuid", "rw"), false),
        ("bind,ro", row("ext4", "rw", "rw"), true),
        ("size=1G", row("tmpfs", "rw", "rw,size=1048576k"), false),
        ("size=10%", row("tmpfs", "rw", "rw,size=2048k"), false),
        ("size=1m", row("tmpfs", "rw", "rw,size=2048k"), true),
    ] {
        assert_eq!(options::remount(&entry(declared), &mounted, None).is_some(), is_due, "{declared} {mounted:?}");
        let recorded = options::as_mounted(entry(declared), &mounted);
        assert_eq!(options::remount(&recorded, &mounted, None), None, "{declared} {mounted:?}");
    }
}

#[test]
fn a_file_system_that_the_kernel_made_read_only_is_told_from_one_that_was_remounted() {
    assert!(options::was_made_read_only(&entry(""), &row("ext4", "rw", "ro")));
    assert!(!options::was_made_read_only(&entry(""), &row("ext4", "ro", "ro")));
}
