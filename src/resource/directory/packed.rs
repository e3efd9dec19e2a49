//! The fields with which a directory takes its tree from an archive or a git commit.

use crate::git::Address;
use crate::model::{Field, FieldError, Fields, PackedTree, Shape};
use crate::resource::path;

pub const ARCHIVE: Field =
    Field::new("archive", Shape::SourceOrUrl, "A tar (plain, gz, xz or zst) or zip file, in the site or at a URL.");
pub const SHA256: Field = Field::new("sha256", Shape::Text, "The SHA-256 of `archive`. A URL needs it.");
pub const STRIP: Field =
    Field::new("strip", Shape::Int, "How many leading directories to take off the paths in `archive`.");
pub const GIT: Field = Field::new("git", Shape::Text, "The URL of a git repository.");
pub const COMMIT: Field = Field::new("commit", Shape::Text, "The full id of the commit of `git` whose tree it holds.");

/// The tree to unpack. There is none for a directory that is absent, or whose fields have an error.
pub fn tree(fields: &Fields) -> Option<PackedTree> {
    parse(fields).ok().flatten().filter(|_| !path::is_absent(fields))
}

/// `None` if the fields name no such tree.
pub fn parse(fields: &Fields) -> Result<Option<PackedTree>, FieldError> {
    let origins: Vec<_> = ["source", "archive", "git"].into_iter().filter(|field| fields.has(field)).collect();
    if let [first, second, ..] = origins[..] {
        return Err(FieldError::at(
            second,
            format!("a directory has one tree; give `{first}` or `{second}`, not both"),
        ));
    }
    for (field, needed) in [("sha256", "archive"), ("strip", "archive"), ("commit", "git")] {
        if fields.has(field) && !fields.has(needed) {
            return Err(FieldError::at(field, format!("`{field}` goes only with `{needed}`")));
        }
    }
    if let Some(url) = fields.text("git") {
        return commit(url.trim(), fields).map(Some);
    }
    let sha256 = hexadecimal(fields, "sha256", 64, "`sha256` takes 64 hexadecimal digits, as sha256sum prints them")?;
    let strip = usize::try_from(fields.int("strip").unwrap_or(0));
    let strip = strip.map_err(|_| FieldError::at("strip", "`strip` cannot be negative"))?;
    if let Some(body) = fields.body("archive") {
        return Ok(Some(PackedTree::SiteArchive { content: body.content, sha256, strip }));
    }
    let Some(url) = fields.text("archive").map(str::trim) else { return Ok(None) };
    if !reqwest::Url::parse(url).is_ok_and(|url| matches!(url.scheme(), "http" | "https")) {
        return Err(FieldError::at("archive", "`archive` takes a path in the site, or an http or https URL"));
    }
    let sha256 = sha256.ok_or_else(|| FieldError::at("archive", "an archive at a URL needs its `sha256`"))?;
    Ok(Some(PackedTree::RemoteArchive { url: url.to_owned(), sha256, strip }))
}

fn commit(url: &str, fields: &Fields) -> Result<PackedTree, FieldError> {
    let address = Address::parse(url);
    address.check().map_err(|error| FieldError::at("git", error.to_string()))?;
    if address.local().is_some() && !url.starts_with('/') && !url.contains("://") {
        return Err(FieldError::at("git", "`git` takes a URL, or the absolute path of a repository on the node"));
    }
    let rule =
        "`commit` takes a commit's full id of 40 digits, since a branch or tag can move; `git ls-remote` shows ids";
    let commit =
        hexadecimal(fields, "commit", 40, rule)?.ok_or_else(|| FieldError::at("git", "`git` needs a `commit`"))?;
    Ok(PackedTree::Commit { url: url.to_owned(), commit })
}

fn hexadecimal(fields: &Fields, field: &'static str, digits: usize, rule: &str) -> Result<Option<String>, FieldError> {
    let typed = fields.text(field).map(|typed| typed.trim().to_ascii_lowercase());
    let is_wrong = typed.as_ref().is_some_and(|typed| typed.len() != digits || hex::decode(typed).is_err());
    if is_wrong { Err(FieldError::at(field, rule)) } else { Ok(typed) }
}
