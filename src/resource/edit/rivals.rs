//! Keeps an edit from taking back what the site's other resources have done to the same file.
//!
//! Edits that name one path cannot share a key, which the site is checked for. Only the file itself shows whether a line
//! is about a key, and whether two paths lead to it.

use anyhow::{Result, bail};

use super::document::Document;
use super::file::Found;
use super::spec::{KIND, Spec};
use crate::host::fs::Walk;
use crate::resource::{Cx, line};

/// `after` is what the edit `own` is about to make of the file.
pub fn refuse(cx: &Cx, own: &Spec, file: &Found, after: &[u8]) -> Result<()> {
    let leads_here = |other: &Spec| Walk::default().resolve(&other.path).is_ok_and(|(real, _)| real == file.path);
    let holds = |other: &Spec, bytes: &[u8]| {
        matches!(Document::parse(other.format, bytes.to_vec()).and_then(|it| it.edited(&other.action)), Ok(None))
    };
    let mut edits = cx.site.of_kind(KIND).into_iter().filter_map(|(label, it)| Some((label, it?.spec::<Spec>()?)));
    let edit =
        edits.find(|(_, it)| it.path != own.path && leads_here(it) && holds(it, &file.bytes) && !holds(it, after));
    let rival = match edit {
        Some((label, _)) => Some(format!("{KIND}:{label}")),
        None => line::undone_by(cx, &file.path, &file.bytes, after)?.map(|label| format!("line:{label}")),
    };
    match rival {
        Some(rival) => bail!("{}: this edit and {rival} would undo each other; keep one", file.untouched()),
        None => Ok(()),
    }
}
