//! `secrets/NAME.readers`: whom a secret is encrypted to, which an age file does not tell.
//!
//! It grants nothing. It names the digest of the age file, so it is void once another program has written that.

use std::collections::BTreeMap;

use crate::model::Digest;

/// Public keys, each with the node that has it or the file that lists it.
pub type Holders = BTreeMap<String, String>;

const HEADING: &str =
    "# The keys that this secret is encrypted to. `holdfast secret` writes this; editing it changes nothing.";
const DIGEST: &str = "digest";

pub fn path_for(secret_file: &str) -> String {
    format!("{}.readers", secret_file.strip_suffix(".age").unwrap_or(secret_file))
}

/// git may have changed the file's line endings.
fn digest(sealed: &[u8]) -> String {
    Digest::of(&sealed.iter().copied().filter(|byte| !byte.is_ascii_whitespace()).collect::<Vec<_>>()).to_string()
}

pub fn write(holders: &Holders, sealed: &[u8]) -> String {
    let mut lines: Vec<_> = holders.iter().map(|(key, holder)| (holder.replace(char::is_control, " "), key)).collect();
    lines.sort();
    let lines: String = lines.iter().map(|(holder, key)| format!("{key} {holder}\n")).collect();
    format!("{HEADING}\n{DIGEST} {}\n{lines}", digest(sealed))
}

/// `None` unless `text` is the record of these very bytes.
pub(super) fn read(text: &str, sealed: &[u8]) -> Option<Holders> {
    let lines = text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
    let pairs = lines.map(|line| line.split_once(' ').map(|(key, holder)| (key.to_owned(), holder.to_owned())));
    let mut holders: Holders = pairs.collect::<Option<_>>()?;
    (holders.remove(DIGEST)? == digest(sealed)).then_some(holders)
}
