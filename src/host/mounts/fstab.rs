//! `/etc/fstab`. Only the lines of one mount point are ever changed; the others stay byte for byte.

use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::entry::{Entry, split_options, unescape};
use crate::host::fs::{self, Attributes};
use crate::host::{systemd, unit_files};
use crate::model::Mode;

pub const PATH: &str = "/etc/fstab";
/// It exists from a change until the reload, so that a process that dies in between leaves the reload to the next.
const RELOAD_DUE: &str = "/run/holdfast-fstab-changed";
const SIZE_LIMIT: u64 = 16 << 20;

/// The lines for one mount point.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Lines {
    pub texts: Vec<String>,
    /// How many lines of the file come before the first.
    pub position: Option<usize>,
}

impl Lines {
    /// The first, which is the one that systemd uses.
    pub fn entry(&self) -> Option<Entry> {
        parse(self.texts.first()?.as_bytes()).map(|(_, entry)| entry)
    }
}

pub struct Fstab(pub Vec<u8>);

impl Fstab {
    pub fn read() -> Result<Self> {
        Ok(Self(fs::read(Path::new(PATH), SIZE_LIMIT)?.unwrap_or_default()))
    }

    fn lines(&self) -> impl Iterator<Item = &[u8]> {
        self.0.split_inclusive(|byte| *byte == b'\n')
    }

    /// Each mount point, with its entry.
    pub fn entries(&self) -> impl Iterator<Item = (String, Entry)> {
        self.lines().filter_map(parse)
    }

    pub fn lines_for(&self, path: &str) -> Lines {
        let own = self.lines().filter(|line| is_for(line, path));
        Lines {
            texts: own.map(|line| String::from_utf8_lossy(line).trim_end_matches('\n').to_owned()).collect(),
            position: self.lines().position(|line| is_for(line, path)),
        }
    }

    fn with(&self, path: &str, new: &Lines) -> Self {
        let is_below = |line: &[u8]| parse(line).is_some_and(|(target, _)| Path::new(&target).starts_with(path));
        let others: Vec<_> = self.lines().filter(|line| !is_for(line, path)).collect();
        // `mount -a` goes from top to bottom, so a new line comes before the mount points under it.
        let position = self.lines_for(path).position.or(new.position).or_else(|| self.lines().position(is_below));
        let (before, after) = others.split_at(position.unwrap_or(others.len()).min(others.len()));
        let mut bytes = before.concat();
        for text in &new.texts {
            if !bytes.is_empty() && !bytes.ends_with(b"\n") {
                bytes.push(b'\n');
            }
            bytes.extend(text.bytes().chain([b'\n']));
        }
        bytes.extend(after.concat());
        Self(bytes)
    }
}

/// Replaces the lines for `path`. A [`reload`] must follow, and may serve several changes.
pub fn set(path: &str, lines: &Lines) -> Result<()> {
    let old = Fstab::read()?;
    let new = old.with(path, lines);
    if new.0 == old.0 {
        return Ok(());
    }
    let (file, found) = fs::Walk::default().resolve(Path::new(PATH))?;
    let mode = found.is_none().then(|| Mode::new(0o644));
    if systemd::is_running() {
        std::fs::write(RELOAD_DUE, "").with_context(|| format!("cannot write {RELOAD_DUE}"))?;
    }
    fs::write(&file, &new.0, Attributes { mode, ..Attributes::default() }).map(drop)
}

/// Has systemd read the file again, if [`set`] has changed it since the last time.
pub fn reload() -> Result<()> {
    if !Path::new(RELOAD_DUE).exists() {
        return Ok(());
    }
    unit_files::daemon_reload().context("systemd did not read the changed fstab")?;
    std::fs::remove_file(RELOAD_DUE).with_context(|| format!("cannot remove {RELOAD_DUE}"))
}

/// `pass` is when fsck checks it at boot, or 0 for never.
pub fn line(path: &str, entry: &Entry, pass: u8) -> String {
    let options = if entry.options.is_empty() { "defaults".to_owned() } else { entry.options.join(",") };
    let fields = [&entry.device, path, &entry.fstype, &options].map(escape);
    format!("{} 0 {pass}", fields.join(" "))
}

fn escape(field: &str) -> String {
    let escape_letter = |(at, letter): (usize, char)| match letter {
        ' ' | '\t' | '\r' | '\n' | '\\' => format!("\\{:03o}", u32::from(letter)),
        '#' if at == 0 => "\\043".to_owned(),
        _ => letter.to_string(),
    };
    field.char_indices().map(escape_letter).collect()
}

fn is_for(line: &[u8], path: &str) -> bool {
    parse(line).is_some_and(|(target, _)| Path::new(&target) == Path::new(path))
}

fn parse(line: &[u8]) -> Option<(String, Entry)> {
    let line = line.trim_ascii();
    if line.starts_with(b"#") {
        return None;
    }
    let mut fields = line.split(u8::is_ascii_whitespace).filter(|field| !field.is_empty()).map(unescape);
    let device = fields.next()?;
    let target = fields.next()?;
    let fstype = fields.next().unwrap_or_else(|| "auto".to_owned());
    let options = split_options(&fields.next().unwrap_or_default());
    Some((target, Entry { device, fstype, options }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(text: &str) -> Lines {
        Lines { texts: vec![text.to_owned()], position: None }
    }

    #[test]
    fn any_name_is_read_back_as_it_was_written() {
        let mut rng = fastrand::Rng::with_seed(1);
        let pieces = [" ", "\t", "\n", "\r", "\\", "\\040", "#", "a", "é", "0"];
        for _ in 0..500 {
            let mut word = || (0..rng.usize(1..6)).map(|_| pieces[rng.usize(..pieces.len())]).collect::<String>();
            let path = format!("/{}", word());
            let entry = Entry { device: word(), fstype: "ext4".into(), options: vec![format!("a={}z", word())] };
            let text = line(&path, &entry, 2);
            assert_eq!(text.lines().count(), 1);
            assert_eq!(parse(text.as_bytes()), Some((path, entry)));
        }
    }

    #[test]
    fn other_lines_stay_byte_for_byte_and_a_removed_line_returns_to_its_place() {
        let before = Fstab(b"# caf\xe9 /data\r\n\tLABEL=a\t/data/  xfs\r\n\n/dev/b /data2 ext4 ro 0 2".to_vec());
        let found = before.lines_for("/data");
        assert_eq!(found.entry().unwrap().device, "LABEL=a");
        let without = before.with("/data", &Lines::default());
        assert_eq!(without.0, b"# caf\xe9 /data\r\n\n/dev/b /data2 ext4 ro 0 2");
        assert_eq!(without.with("/data", &found).0, before.0);
    }

    #[test]
    fn a_new_line_goes_before_the_mount_points_under_it_or_else_last() {
        let before = Fstab(b"a / ext4\nb /data/inner ext4".to_vec());
        assert_eq!(before.with("/data", &lines("c /data")).0, b"a / ext4\nc /data\nb /data/inner ext4");
        assert_eq!(before.with("/dat", &lines("c /dat")).0, b"a / ext4\nb /data/inner ext4\nc /dat\n");
    }
}
