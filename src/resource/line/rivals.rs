//! Whether another kind's change to a file would take back one of the site's lines.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::rule::{self, Rule};
use super::spec::{KIND, Spec};
use super::text::Text;
use crate::host::fs::Walk;
use crate::resource::Cx;
use crate::resource::by_file::real_path;

/// The files that the paths of the site's lines lead to.
pub fn files_of_the_site(cx: &Cx) -> HashSet<PathBuf> {
    let specs = cx.site.of_kind(KIND).into_iter().filter_map(|(_, resource)| resource?.spec::<Spec>());
    let paths: HashSet<&Path> = specs.map(|spec| &*spec.path).collect();
    let mut walk = Walk::default();
    paths.into_iter().map(|path| real_path(&mut walk, path)).collect()
}

/// The label of a line that holds in `before` and not in `after`. `path` is a [`real_path`].
pub fn undone_by<'a>(cx: &Cx<'a>, path: &Path, before: &[u8], after: &[u8]) -> Result<Option<&'a str>> {
    let mut leads_here = HashMap::new();
    let declared = cx.site.of_kind(KIND).into_iter().filter_map(|(label, it)| Some((label, it?.spec::<Spec>()?)));
    let is_here = |(_, spec): &(&str, &Spec)| {
        let resolve = || real_path(&mut Walk::default(), &spec.path) == path;
        *leads_here.entry(spec.path.clone()).or_insert_with(resolve)
    };
    let (labels, rules): (Vec<_>, Vec<&Rule>) = declared.filter(is_here).map(|(label, it)| (label, &it.rule)).unzip();
    if rules.is_empty() {
        return Ok(None);
    }
    let holding = |bytes: &[u8]| -> Result<Vec<bool>> {
        let text = Text::new(bytes.to_vec());
        let search = rule::search(&text, &rules, cx.cancel)?;
        let holds = |rule: &&Rule| {
            rule.edit(&search, cx.cancel)
                .is_ok_and(|(_, splice)| splice.inserted.is_empty() && splice.removed.is_empty())
        };
        Ok(rules.iter().map(holds).collect())
    };
    let (held, holds) = (holding(before)?, holding(after)?);
    Ok((0..labels.len()).find(|at| held[*at] && !holds[*at]).map(|at| labels[at]))
}
