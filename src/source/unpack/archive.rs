//! Reading tar and zip files.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};

use anyhow::{Context, Result, anyhow, bail, ensure};
use tar::EntryType;

use super::compression::decompressed;
use super::entries::Entries;
use crate::model::Listing;

const DAMAGED: &str = "it is damaged";
const BLOCK: u64 = 512;
/// The tar reader holds an entry's long name and other extensions in memory.
const LARGEST_HEADER: u64 = 4 << 20;
const LONGEST_PADDING: u64 = 64 << 20;

pub fn read(file: File, mut entries: Entries) -> Result<Listing> {
    let mut file = BufReader::with_capacity(64 << 10, file);
    match file.fill_buf()? {
        [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => zip(file, &mut entries),
        _ => tar(&mut decompressed(file)?, &mut entries),
    }?;
    entries.finish()
}

fn text(name: &[u8]) -> Result<&str> {
    str::from_utf8(name).map_err(|_| anyhow!("the name {:?} in it is not UTF-8", String::from_utf8_lossy(name)))
}

/// Fails once more has been read than `left` allows.
struct Rationed<'a> {
    bytes: &'a mut dyn Read,
    left: &'a Cell<u64>,
}

impl Read for Rationed<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.bytes.read(buffer)?;
        let left = self.left.get().checked_sub(count as u64);
        self.left.set(left.ok_or_else(|| io::Error::other("a header or the padding is far too long"))?);
        Ok(count)
    }
}

fn tar(bytes: &mut dyn Read, entries: &mut Entries) -> Result<()> {
    let mut first = Vec::new();
    bytes.take(BLOCK).read_to_end(&mut first).context(DAMAGED)?;
    ensure!(is_tar(&first), "it is neither a tar (plain, gz, xz or zst) nor a zip file");
    let left = Cell::new(0);
    let mut bytes = first.as_slice().chain(bytes);
    let mut archive = tar::Archive::new(Rationed { bytes: &mut bytes, left: &left });
    let mut members = archive.entries()?;
    loop {
        left.set(LARGEST_HEADER);
        let Some(member) = members.next() else { break };
        left.set(u64::MAX);
        tar_member(member.context(DAMAGED)?, entries)?;
    }
    ensure!(LARGEST_HEADER - left.get() >= BLOCK, "it is cut short: it does not end as a tar file does");
    // A compressed stream has its checksum at its very end.
    left.set(LONGEST_PADDING);
    io::copy(&mut archive.into_inner(), &mut io::sink()).map(drop).context(DAMAGED)
}

/// The oldest form of tar has no magic number, but its header has a checksum. An empty archive has only zeros.
fn is_tar(block: &[u8]) -> bool {
    if block.len() as u64 != BLOCK {
        return false;
    }
    let found = tar::Header::from_byte_slice(block);
    let mut summed = found.clone();
    summed.set_cksum();
    found.cksum().ok() == summed.cksum().ok() || block.iter().all(|byte| *byte == 0)
}

fn tar_member(mut member: tar::Entry<impl Read>, entries: &mut Entries) -> Result<()> {
    let name = text(&member.path_bytes())?.to_owned();
    let target = text(&member.link_name_bytes().unwrap_or_default())?.to_owned();
    let mode = member.header().mode().unwrap_or(0o644);
    let size = member.size();
    match member.header().entry_type() {
        EntryType::XGlobalHeader => entries.count(size),
        EntryType::Directory => entries.directory(&name, mode),
        EntryType::Regular if name.ends_with('/') => entries.directory(&name, mode),
        EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
            // The tar reader would take the map of the holes for a part of the file.
            let mut keys = member.pax_extensions()?.into_iter().flatten().flatten().map(|it| it.key_bytes());
            let is_sparse = keys.any(|key| key.starts_with(b"GNU.sparse."));
            ensure!(!is_sparse, "{name:?} is a sparse file in the pax format; pack it without --sparse");
            entries.file(&name, mode, size, &mut member)
        }
        EntryType::Symlink => entries.link(&name, target),
        EntryType::Link => entries.hard_link(&name, &target),
        _ => bail!("the entry {name:?} is a device or the like; only files, directories and links are unpacked"),
    }
}

fn zip(file: BufReader<File>, entries: &mut Entries) -> Result<()> {
    let mut archive = zip::ZipArchive::new(file).context(DAMAGED)?;
    let size = archive.decompressed_size().unwrap_or(0);
    Entries::check_totals(archive.len(), size.try_into().unwrap_or(u64::MAX))?;
    for index in 0..archive.len() {
        let mut member =
            archive.by_index(index).context("an entry cannot be read; only stored and deflated ones can")?;
        // Not every packer marks its names as UTF-8, and some on Windows write backslashes.
        let name = str::from_utf8(member.name_raw()).unwrap_or(member.name()).replace('\\', "/");
        let mode = member.unix_mode().map(|mode| mode & 0o777).filter(|mode| *mode != 0);
        if name.starts_with("__MACOSX/") {
            // The Finder's notes on each file, which `strip` would mix with the files themselves.
            entries.count(0)?;
        } else if name.ends_with('/') {
            entries.directory(&name, mode.unwrap_or(0o755))?;
        } else if member.is_symlink() {
            entries.link(&name, io::read_to_string(member.take(64 << 10)).context(DAMAGED)?)?;
        } else {
            entries.file(&name, mode.unwrap_or(0o644), member.size(), &mut member)?;
        }
    }
    Ok(())
}
