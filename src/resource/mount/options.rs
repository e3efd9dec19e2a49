//! Whether a mounted file system has the options that it should, and the options with which to remount it. Pure.
//!
//! The kernel prints a file system's own options in a form of its own. So only the flags that every mount has, and the
//! size of a tmpfs, are compared with the kernel's; the other options are compared with the line in fstab.

use crate::host::mounts::Entry;
use crate::host::mounts::table::Row;

/// Each flag, and its opposite.
const FLAGS: [(&str, &str); 5] =
    [("ro", "rw"), ("nosuid", "suid"), ("nodev", "dev"), ("noexec", "exec"), ("noatime", "atime")];
const READ_ONLY_TYPES: [&str; 4] = ["cramfs", "erofs", "iso9660", "squashfs"];
/// What a tmpfs has when no size is given.
const DEFAULT_SIZE: &str = "size=50%";

/// The last option that speaks of a flag decides.
fn declared(entry: &Entry, (flag, opposite): (&str, &str)) -> Option<bool> {
    entry.options.iter().rev().find_map(|option| match (option.as_str(), flag) {
        ("user" | "users", "nosuid" | "nodev" | "noexec") | ("owner" | "group", "nosuid" | "nodev") => Some(true),
        ("relatime" | "strictatime", "noatime") => Some(false),
        (option, _) => (option == flag || option == opposite).then_some(option == flag),
    })
}

/// `None` if the entry leaves the flag to the file system, or to the source of a bind mount.
fn wanted(entry: &Entry, row: &Row, flag: (&str, &str)) -> Option<bool> {
    let is_left = entry.is_bind()
        || row.fstype.starts_with("fuse")
        || flag.0 == "noatime"
        || (flag.0 == "ro" && READ_ONLY_TYPES.contains(&row.fstype.as_str()));
    declared(entry, flag).or((!is_left).then_some(false))
}

fn is_set(row: &Row, (flag, _): (&str, &str)) -> bool {
    row.flags.iter().any(|own| own == flag)
}

fn size(options: &[String]) -> Option<&str> {
    options.iter().rev().find_map(|option| option.strip_prefix("size="))
}

fn pages(size: &str) -> Option<u64> {
    let digits = size.trim_end_matches(char::is_alphabetic);
    let units = ["", "k", "m", "g", "t"];
    let power = units.iter().position(|unit| size[digits.len()..].eq_ignore_ascii_case(unit))?;
    let bytes = digits.parse::<u64>().ok()?.checked_mul(1 << (10 * power))?;
    Some(bytes.div_ceil(rustix::param::page_size() as u64))
}

fn is_tmpfs(entry: &Entry, row: &Row) -> bool {
    row.fstype == "tmpfs" && !entry.is_bind()
}

/// The options that only the file system reads.
pub fn own_options(entry: &Entry) -> Vec<&str> {
    let general = ["defaults", "auto", "noauto", "nofail", "_netdev", "bind", "rbind", "relatime", "user", "users"];
    let is_own = |option: &&str| {
        !general.contains(option)
            && FLAGS.iter().all(|(flag, opposite)| option != flag && option != opposite)
            && ["x-", "X-", "comment="].iter().all(|start| !option.starts_with(start))
    };
    entry.options.iter().map(String::as_str).filter(is_own).collect()
}

/// The kernel has stopped writes to the file system, as it does after an error.
pub fn was_made_read_only(entry: &Entry, row: &Row) -> bool {
    let read_only = FLAGS[0];
    !entry.is_bind()
        && wanted(entry, row, read_only) == Some(false)
        && !is_set(row, read_only)
        && row.options.iter().any(|option| option == "ro")
}

/// What to remount with, if a remount is due. `replaced` is the line of fstab that goes, if the lines change.
pub fn remount(entry: &Entry, row: &Row, replaced: Option<&Entry>) -> Option<Entry> {
    let mut is_due = replaced.is_some_and(|old| own_options(old) != own_options(entry));
    let mut options = Vec::new();
    for flag in FLAGS {
        let was_declared = replaced.is_some_and(|old| declared(old, flag) == Some(true));
        let value = wanted(entry, row, flag).unwrap_or(is_set(row, flag) && !was_declared);
        is_due |= value != is_set(row, flag);
        options.push(if value { flag.0 } else { flag.1 });
        // The kernel keeps its way of recording access times unless it is given another.
        if flag.0 == "noatime" && !value && is_set(row, flag) && !entry.has("strictatime") {
            options.push("relatime");
        }
    }
    if is_tmpfs(entry, row) {
        let pages_of = |options: &[String]| size(options).and_then(pages);
        is_due |= pages_of(&entry.options).is_some_and(|wanted| Some(wanted) != pages_of(&row.options));
        if size(&entry.options).is_none() && replaced.is_some_and(|old| size(&old.options).is_some()) {
            options.push(DEFAULT_SIZE);
        }
    }
    let options = options.into_iter().map(String::from).chain(entry.options.iter().cloned()).collect();
    is_due.then(|| Entry { options, ..entry.clone() })
}

/// The entry with the flags and the size that the mount has now.
pub fn as_mounted(mut entry: Entry, row: &Row) -> Entry {
    for flag in FLAGS {
        if wanted(&entry, row, flag) != Some(is_set(row, flag)) {
            entry.options.retain(|option| option != flag.0 && option != flag.1);
            entry.options.push(if is_set(row, flag) { flag.0 } else { flag.1 }.to_owned());
        }
    }
    if is_tmpfs(&entry, row) {
        entry.options.retain(|option| !option.starts_with("size="));
        entry.options.extend(size(&row.options).map(|size| format!("size={size}")));
    }
    entry
}

/// Whether the kernel may call a file system `actual` that was mounted as `declared`.
pub fn types_agree(declared: &str, actual: &str) -> bool {
    let families: [&[&str]; 4] = [&["ext2", "ext3", "ext4"], &["nfs", "nfs4"], &["cifs", "smb3"], &["ntfs", "ntfs3"]];
    declared.split(',').any(|declared| {
        [actual, "auto", "none"].contains(&declared)
            || actual.starts_with("fuse")
            || families.iter().any(|family| family.contains(&declared) && family.contains(&actual))
    })
}
