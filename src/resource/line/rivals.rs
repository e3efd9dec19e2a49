//! Whether another kind's change to a file would take back one of the site's lines.

use std::collections::HashMap;
use std::path::Path;

use anyhow::Result;

use super::rule::{self, Rule};
use super::spec::{KIND, Spec};
use super::text::Text;
use crate::host::fs::Walk;
use crate::resource::Cx;

/// The label of a line that holds in `before` and not in `after`. `path` has no link in it.
pub fn undone_by<'a>(cx: &Cx<'a>, path: &Path, before: &[u8], after: &[u8]) -> Result<Option<&'a str>> {
    let mut leads_here = HashMap::new();
    let declared = cx.site.of_kind(KIND).into_iter().filter_map(|(label, it)| Some((label, it?.spec::<Spec>()?)));
    let is_here = |(_, spec): &(&str, &Spec)| {
        let resolve = || Walk::default().resolve(&spec.path).is_ok_and(|(real, _)| real == path);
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
