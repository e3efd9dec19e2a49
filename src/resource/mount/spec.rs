//! A mount's fields, checked, and the line of fstab that they stand for. Pure.

use std::path::{Path, PathBuf};

use crate::host::mounts::fstab::{self, Fstab};
use crate::host::mounts::{Entry, split_options};
use crate::model::{FieldError, Fields};
use crate::resource::path;

pub const KIND: &str = "mount";
/// The ways to name a device by what is on it, each with the directory in which udev lists them.
const TAGS: [(&str, &str); 5] = [
    ("UUID", "/dev/disk/by-uuid"),
    ("LABEL", "/dev/disk/by-label"),
    ("PARTUUID", "/dev/disk/by-partuuid"),
    ("PARTLABEL", "/dev/disk/by-partlabel"),
    ("ID", "/dev/disk/by-id"),
];
/// The types that systemd mounts only once the network is up.
const NETWORK_TYPES: [&str; 18] = [
    "afs",
    "ceph",
    "cifs",
    "davfs",
    "gfs",
    "gfs2",
    "glusterfs",
    "lustre",
    "ncp",
    "ncpfs",
    "nfs",
    "nfs4",
    "ocfs2",
    "orangefs",
    "pvfs2",
    "smb3",
    "smbfs",
    "sshfs",
];
/// How long a boot waits for a device or a server.
const BOOT_PATIENCE: &str = "15s";

pub fn canonical(name: &str) -> Result<String, String> {
    let path = path::canonical(name)?;
    if path == "/" {
        return Err("the root file system cannot be managed as a mount".into());
    } else if path.contains(char::is_control) {
        return Err("a mount point's path cannot hold a line break or a control character".into());
    }
    Ok(path)
}

/// `None` for a mount that is declared absent.
pub fn parse(name: &str, fields: &Fields) -> Result<Option<Entry>, FieldError> {
    if path::is_absent(fields) {
        return Ok(None);
    }
    let mut options: Vec<_> =
        fields.list("options").unwrap_or_default().iter().flat_map(|it| split_options(it)).collect();
    options.retain(|option| option != "defaults");
    if let Some(cause) = options.iter().find_map(|option| objection(option)) {
        return Err(FieldError::at("options", cause));
    }
    let fstype = fields.text("type").unwrap_or("auto").trim().to_ascii_lowercase();
    if fstype.is_empty() || !fstype.chars().all(|letter| letter.is_ascii_alphanumeric() || "._-".contains(letter)) {
        return Err(FieldError::at("type", "`type` takes one file system type, such as ext4, nfs, tmpfs or bind"));
    } else if fstype == "swap" {
        return Err(FieldError::at("type", "swap has no mount point; put its line in /etc/fstab with `lines`"));
    }
    let device = match fields.text("device") {
        Some(device) => canonical_device(device).map_err(|cause| FieldError::at("device", cause))?,
        None if matches!(&*fstype, "tmpfs" | "ramfs") => fstype.clone(),
        None => return Err(FieldError::whole("a mount needs a `device`, such as UUID=… or /dev/sdb1")),
    };
    let mut entry = Entry { device, fstype, options };
    if entry.fstype == "bind" && !entry.is_bind() {
        entry.options.insert(0, "bind".into());
    }
    if entry.is_bind() {
        entry.fstype = "none".into();
        entry.device = path::canonical(&entry.device).map_err(|cause| FieldError::at("device", cause))?;
    }
    if Path::new(&entry.device).starts_with(name) {
        return Err(FieldError::at("device", "the device is at or under the mount point, so the mount would hide it"));
    }
    Ok(Some(entry))
}

fn objection(option: &str) -> Option<&'static str> {
    Some(match option.split('=').next()? {
        _ if option.contains(char::is_control) => "an option cannot hold a line break or a control character",
        _ if option.matches('"').count() % 2 == 1 => "an option has a quote that is not closed",
        "noauto" | "x-systemd.automount" => {
            "a mount is made now and at boot; for one on demand, use `lines` on /etc/fstab"
        }
        "remount" | "move" => "`remount` and `move` are orders to `mount`, and not options of a file system",
        "password" | "pass" | "password2" | "secret" => {
            "every user can read /etc/fstab; put the password in a file, and name it with `credentials=` or `secretfile=`"
        }
        _ => return None,
    })
}

/// A tag may be typed in any case, and in the quotes in which `blkid` prints it.
fn canonical_device(device: &str) -> Result<String, &'static str> {
    let device = device.trim();
    if device.is_empty() || device.starts_with('-') || device.contains(char::is_control) {
        return Err("this is not a device; write UUID=…, LABEL=…, a path or SERVER:/PATH");
    }
    Ok(match device.split_once('=') {
        Some((tag, value)) if TAGS.iter().any(|(known, _)| tag.eq_ignore_ascii_case(known)) => {
            format!("{}={}", tag.to_ascii_uppercase(), value.trim_matches(['"', '\'']))
        }
        _ => device.to_owned(),
    })
}

/// The path that exists while the device does, if there is one.
pub fn device_path(device: &str) -> Option<PathBuf> {
    if device.starts_with('/') {
        return (!device.starts_with("//")).then(|| device.into());
    }
    let device = canonical_device(device).ok()?;
    let (tag, value) = device.split_once('=')?;
    let (_, directory) = TAGS.iter().find(|(known, _)| *known == tag)?;
    let encode = |letter: char| match letter {
        _ if letter.is_ascii_alphanumeric() || !letter.is_ascii() || "#+-.:=@_".contains(letter) => letter.to_string(),
        _ => format!("\\x{:02x}", u32::from(letter)),
    };
    Some(Path::new(directory).join(value.chars().map(encode).collect::<String>()))
}

fn needs_network(entry: &Entry) -> bool {
    let fstype = entry.fstype.strip_prefix("fuse.").unwrap_or(&entry.fstype);
    let names_server = entry.device.starts_with("//") || (entry.fstype == "auto" && entry.device.contains(":/"));
    NETWORK_TYPES.contains(&fstype) || entry.has("_netdev") || names_server
}

/// The declared entry, with the options that make a boot wait for it, but only for a while.
///
/// With `nofail` alone, services would start before the mount is there.
pub fn boot_line(path: &str, declared: &Entry, fstab: &Fstab) -> String {
    let rests_on = |other: &str| {
        Path::new(other) != Path::new(path)
            && [path, &declared.device].iter().any(|own| Path::new(own).starts_with(other))
    };
    let is_remote =
        needs_network(declared) || fstab.entries().any(|(at, other)| rests_on(&at) && needs_network(&other));
    let is_disk = !declared.is_bind() && device_path(&declared.device).is_some_and(|device| device.starts_with("/dev"));
    let names = |start: &str| declared.options.iter().any(|option| option.starts_with(start));
    // An order of our own could make a cycle with the site's.
    let is_ordered = ["x-systemd.before", "x-systemd.after", "x-systemd.requires", "x-systemd.wanted-by"].map(names);
    let target = if is_remote { "remote-fs.target" } else { "local-fs.target" };
    let additions = [
        (true, "nofail".to_owned()),
        (is_remote, "_netdev".to_owned()),
        (!is_ordered.contains(&true), format!("x-systemd.before={target}")),
        (is_disk, format!("x-systemd.device-timeout={BOOT_PATIENCE}")),
        (is_remote, format!("x-systemd.mount-timeout={BOOT_PATIENCE}")),
    ];
    let mut entry = declared.clone();
    for (applies, option) in additions {
        if applies && !names(option.split('=').next().unwrap_or(&option)) {
            entry.options.push(option);
        }
    }
    fstab::line(path, &entry, if is_disk { 2 } else { 0 })
}
