//! What the kernel has mounted.

use anyhow::{Context, Result, ensure};

use super::entry::{split_options, unescape};

const MOUNTINFO: &str = "/proc/self/mountinfo";

#[derive(Clone, Debug, Default)]
pub struct Row {
    pub source: String,
    pub fstype: String,
    /// It shows the whole file system, and not one directory of it.
    pub is_whole: bool,
    /// The options of this mount, such as `ro` and `noexec`.
    pub flags: Vec<String>,
    /// The options of the file system, which all of its mounts share.
    pub options: Vec<String>,
}

/// What is mounted at a path that has no links in it.
pub fn at(path: &str) -> Result<Option<Row>> {
    let table = std::fs::read(MOUNTINFO).with_context(|| format!("cannot read {MOUNTINFO}"))?;
    let mut rows: Vec<_> = table.split(|byte| *byte == b'\n').filter_map(|line| row(line, path)).collect();
    // An automount point lies under what it has mounted.
    if rows.len() > 1 {
        rows.retain(|row| row.fstype != "autofs");
    }
    ensure!(rows.len() <= 1, "several file systems are mounted here, one over another; unmount all but one");
    Ok(rows.pop())
}

fn row(line: &[u8], path: &str) -> Option<Row> {
    let fields: Vec<_> = line.split(|byte| *byte == b' ').collect();
    let [_, _, _, root, target, flags, rest @ ..] = &fields[..] else { return None };
    if unescape(target) != path {
        return None;
    }
    let [.., fstype, source, options] = rest else { return None };
    Some(Row {
        source: unescape(source),
        fstype: unescape(fstype),
        is_whole: *root == b"/",
        flags: split_options(&unescape(flags)),
        options: split_options(&unescape(options)),
    })
}
