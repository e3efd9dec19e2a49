//! Keeps an edit from taking back what the site's other resources have done to the same file.
//!
//! Edits that name one path cannot share a key, which the site is checked for. Only the file itself shows whether a line
//! is about a key, and whether two paths lead to it.

use std::cell::OnceCell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::document::Document;
use super::file::Found;
use super::spec::{KIND, Spec};
use crate::host::fs::Walk;
use crate::resource::by_file::real_path;
use crate::resource::{Cx, line};

/// The edits that declare one path, with their labels.
type Edits<'a> = Vec<(&'a str, &'a Spec)>;

/// Follows the site's paths once for a whole batch, and only if something is to change.
pub struct Rivals<'a> {
    cx: &'a Cx<'a>,
    /// By the file that their path leads to.
    edits: OnceCell<HashMap<PathBuf, Vec<(&'a Path, Edits<'a>)>>>,
    files_with_lines: OnceCell<HashSet<PathBuf>>,
}

impl<'a> Rivals<'a> {
    pub fn new(cx: &'a Cx<'a>) -> Self {
        Self { cx, edits: OnceCell::new(), files_with_lines: OnceCell::new() }
    }

    /// The edit `own` is about to turn the file's bytes from `before` into `after`.
    pub fn refuse(&self, own: &Spec, file: &Found, before: &[u8], after: &[u8]) -> Result<()> {
        let real = real_path(&mut Walk::default(), &file.path);
        let paths = self.edits.get_or_init(|| edits_by_file(self.cx)).get(&real).into_iter().flatten();
        let mut others = paths.filter(|(path, _)| *path != own.path);
        let has_lines = self.files_with_lines.get_or_init(|| line::files_of_the_site(self.cx)).contains(&real);
        let rival = match others.find_map(|(_, edits)| undone(edits, before, after)) {
            Some(label) => Some(format!("{KIND}:{label}")),
            None if has_lines => line::undone_by(self.cx, &real, before, after)?.map(|it| format!("line:{it}")),
            None => None,
        };
        match rival {
            Some(rival) => bail!("{}: this edit and {rival} would undo each other; keep one", file.untouched()),
            None => Ok(()),
        }
    }
}

/// The label of an edit that holds in `before` and not in `after`.
fn undone<'a>(edits: &Edits<'a>, before: &[u8], after: &[u8]) -> Option<&'a str> {
    let format = edits.first()?.1.format;
    let [before, after] = [before, after].map(|bytes| Document::parse(format, bytes.to_vec()).ok());
    let holds = |document: &Option<Document>, spec: &Spec| document.as_ref().is_some_and(|it| it.holds(&spec.action));
    edits.iter().find(|(_, spec)| holds(&before, spec) && !holds(&after, spec)).map(|(label, _)| *label)
}

fn edits_by_file<'a>(cx: &Cx<'a>) -> HashMap<PathBuf, Vec<(&'a Path, Edits<'a>)>> {
    let mut by_path = BTreeMap::<&Path, Edits>::new();
    for (label, spec) in cx.site.of_kind(KIND).into_iter().filter_map(|(label, it)| Some((label, it?.spec::<Spec>()?)))
    {
        by_path.entry(&spec.path).or_default().push((label, spec));
    }
    let mut walk = Walk::default();
    let mut by_file = HashMap::<_, Vec<_>>::new();
    for (path, edits) in by_path {
        by_file.entry(real_path(&mut walk, path)).or_default().push((path, edits));
    }
    by_file
}
