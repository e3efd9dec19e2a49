//! A package's `deb`: a file of the site or a download, which is read to learn what it installs.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, Result, bail, ensure};
use sha2::{Digest as _, Sha256};

use crate::host::http;
use crate::host::packages::PackageFile;
use crate::model::{Blobs, Body, Field, FieldError, Fields, Shape};
use crate::source::unpack::decompressed;

pub const DEB: Field =
    Field::new("deb", Shape::SourceOrDownload, "A package file to install: a path in the site, or an http(s) URL.");
pub const SHA256: Field = Field::new("sha256", Shape::Text, "The SHA-256 of `deb`. A URL needs it.");

const MAGIC: &[u8] = b"!<arch>\ndebian-binary";
/// Of the archive that holds the control file, the scripts and the sums, unpacked.
const LARGEST_CONTROL_ARCHIVE: u64 = 256 << 20;
const LARGEST_CONTROL_FILE: u64 = 1 << 20;

#[derive(Debug)]
pub struct Deb {
    /// `None` for a URL that nobody has fetched yet, as when a site is only validated.
    body: Option<Body>,
    sha256: Option<String>,
    /// The bytes never change, so they are read once however often the package is observed.
    identity: OnceLock<PackageFile>,
}

impl Deb {
    /// `None` if the fields name no file.
    pub fn parse(fields: &Fields) -> Result<Option<Self>, FieldError> {
        let sha256 = fields.text("sha256").map(|typed| typed.trim().to_ascii_lowercase());
        if !fields.has("deb") {
            return sha256.map_or(Ok(None), |_| Err(FieldError::at("sha256", "`sha256` goes only with `deb`")));
        } else if fields.has("version") {
            return Err(FieldError::at("version", "the file in `deb` has its version; leave `version` out"));
        } else if sha256.as_ref().is_some_and(|typed| typed.len() != 64 || hex::decode(typed).is_err()) {
            return Err(FieldError::at("sha256", "a SHA-256 is 64 hexadecimal digits; `sha256sum FILE` prints it"));
        }
        if let Some(url) = fields.text("deb") {
            http::check_url(url.trim()).map_err(|cause| FieldError::at("deb", cause))?;
            sha256.as_ref().ok_or_else(|| FieldError::at("deb", "a package file at a URL needs its `sha256`"))?;
        }
        Ok(Some(Self { body: fields.body("deb").cloned(), sha256, identity: OnceLock::new() }))
    }

    fn body(&self) -> Result<&Body> {
        self.body.as_ref().context("its `deb` has not been fetched")
    }

    /// What the file holds, which must be the package `name`.
    pub fn identify(&self, name: &str, blobs: &dyn Blobs) -> Result<&PackageFile> {
        if let Some(known) = self.identity.get() {
            return Ok(known);
        }
        let body = self.body()?;
        if let Some(declared) = &self.sha256 {
            let found = sha256_of(&mut body.open(blobs)?)?;
            ensure!(found == *declared, "its `deb` does not have the declared sha256, but {found}");
        }
        let control = control_file(&mut body.open(blobs)?, body.content.len).context("its `deb` cannot be read")?;
        let file = PackageFile {
            name: field(&control, "Package")?.to_ascii_lowercase(),
            version: field(&control, "Version")?.to_owned(),
            architecture: field(&control, "Architecture")?.to_owned(),
            digest: body.content.digest,
        };
        file.check(name)?;
        Ok(self.identity.get_or_init(|| file))
    }

    /// Known once [`Self::identify`] has succeeded.
    pub fn version(&self) -> Option<&str> {
        self.identity.get().map(|file| file.version.as_str())
    }

    /// Writes the file out for apt, under `state_dir`.
    pub fn supply(&self, name: &str, blobs: &dyn Blobs, state_dir: &Path) -> Result<PathBuf> {
        self.identify(name, blobs)?.supply(state_dir, &mut self.body()?.open(blobs)?)
    }
}

fn sha256_of(bytes: &mut dyn Read) -> io::Result<String> {
    let (mut hasher, mut buffer) = (Sha256::new(), vec![0; 64 << 10]);
    while let count @ 1.. = bytes.read(&mut buffer)? {
        hasher.update(&buffer[..count]);
    }
    Ok(hex::encode(hasher.finalize()))
}

/// A package is an `ar` archive of `len` bytes. Each member has a header of 60 bytes, and is padded to an even size.
fn control_file(bytes: &mut dyn Read, len: u64) -> Result<String> {
    let mut start = Vec::new();
    bytes.take(MAGIC.len() as u64).read_to_end(&mut start)?;
    ensure!(start == MAGIC, "it is not a Debian package");
    let mut members = start[8..].chain(bytes);
    let mut left = len - 8;
    let mut control = None;
    loop {
        let mut header = [0; 60];
        members.read_exact(&mut header).ok().context("it is cut short")?;
        let size: Option<u64> = str::from_utf8(&header[48..58]).ok().and_then(|digits| digits.trim().parse().ok());
        let size = size.context("it is damaged")?;
        left = left.checked_sub(60 + size).context("it is cut short")?.saturating_sub(size % 2);
        if header.starts_with(b"data.tar") {
            return control.context("it has no control file");
        }
        let mut member = members.by_ref().take(size + size % 2);
        if header.starts_with(b"control.tar") {
            control = Some(control_in(decompressed(member.by_ref().take(size))?).context("it is damaged")?);
        }
        io::copy(&mut member, &mut io::sink())?;
    }
}

fn control_in(archive: impl Read) -> Result<String> {
    for entry in tar::Archive::new(archive.take(LARGEST_CONTROL_ARCHIVE)).entries()? {
        let entry = entry?;
        if matches!(&*entry.path_bytes(), b"./control" | b"control") {
            let mut text = Vec::new();
            entry.take(LARGEST_CONTROL_FILE).read_to_end(&mut text)?;
            return Ok(String::from_utf8_lossy(&text).into_owned());
        }
    }
    bail!("it has no control file")
}

/// A package keeps its control file as its maker typed it, and dpkg takes a field's name in any letter case.
fn field<'a>(control: &'a str, name: &str) -> Result<&'a str> {
    let found = control.lines().filter_map(|line| line.split_once(':')).find(|(own, _)| own.eq_ignore_ascii_case(name));
    found.map(|(_, value)| value.trim()).with_context(|| format!("its `deb` has no {name} in its control file"))
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    fn built_by_dpkg(compression: &str) -> Vec<u8> {
        let dir = tempfile::tempdir().unwrap();
        let script = r#"mkdir -m755 p p/DEBIAN; echo "$1" >p/DEBIAN/control; dpkg-deb -Z$0 -b p p.deb >&2; cat p.deb"#;
        let control = "package: app\nVersion:1:2.0~rc1 \nArchitecture: all\nMaintainer: x\nDescription: x\n Version: 9";
        let output = Command::new("sh").args(["-ec", script, compression, control]).current_dir(&dir).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        output.stdout
    }

    fn read(bytes: &[u8]) -> Result<String, String> {
        control_file(&mut &bytes[..], bytes.len() as u64).map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn the_control_file_is_found_under_each_compression() {
        for compression in ["none", "gzip", "xz", "zstd"] {
            let control = read(&built_by_dpkg(compression)).unwrap();
            assert_eq!(["Package", "Version"].map(|name| field(&control, name).unwrap()), ["app", "1:2.0~rc1"]);
        }
    }

    #[test]
    fn a_file_that_is_cut_anywhere_or_is_no_package_is_refused() {
        let whole = built_by_dpkg("gzip");
        // The last byte may be padding.
        for len in MAGIC.len()..whole.len() - 1 {
            assert_eq!(read(&whole[..len]).unwrap_err(), "it is cut short", "{len}");
        }
        assert_eq!(read(b"<html>404</html>").unwrap_err(), "it is not a Debian package");
    }
}
