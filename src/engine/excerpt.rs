//! The diff of a change to a part of a file. It has the file's name and line numbers, and none of its other lines.

use std::fmt::Write;

use super::content_diff::{self, changed_lines, lines, spelt, text_of};
use crate::model::{Blobs, Body, Excerpt, Hunk};

/// Heads lines that stand for keys, and so have no place in the file.
const KEYS: &str = "@@ keys @@";

/// `before` and `after` hold the lines of all the hunks, one after another.
pub fn diff(blobs: &dyn Blobs, excerpt: &Excerpt, before: Option<&Body>, after: Option<&Body>) -> String {
    let path = &excerpt.path;
    let (Ok(old), Ok(new)) = (text_of(blobs, before), text_of(blobs, after)) else {
        return content_diff::of_bodies(blobs, path, before, after);
    };
    let (old, new): (Vec<_>, Vec<_>) = (lines(&old).collect(), lines(&new).collect());
    let mut text = format!("--- {path}\n+++ {path}\n");
    let counts = excerpt.hunks.iter().fold((0, 0), |(going, coming), it| (going + it.going, coming + it.coming));
    if counts != (old.len(), new.len()) {
        let _ = write!(text, "{KEYS}\n{}", spelt(&changed_lines(&old, &new)));
        return text;
    }
    let (mut old, mut new) = (&old[..], &new[..]);
    for Hunk { old_at, going, new_at, coming } in excerpt.hunks.iter().copied() {
        let body = changed_lines(&old[..going], &new[..coming]);
        let _ = write!(text, "@@ -{} +{} @@\n{}", range(old_at, going), range(new_at, coming), spelt(&body));
        (old, new) = (&old[going..], &new[coming..]);
    }
    text
}

/// An empty range is named by the line before it.
fn range(at: usize, count: usize) -> String {
    match count {
        0 => format!("{at},0"),
        1 => (at + 1).to_string(),
        _ => format!("{},{count}", at + 1),
    }
}
