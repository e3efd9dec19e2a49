//! How a batch of packages is shared out among runs of apt.

use std::path::Path;

use anyhow::Result;

use super::spec::Spec;
use crate::host::packages::{Order, Terms};
use crate::resource::{Cx, Item};

/// The packages of a batch that go in one run of apt, each with its position in the batch.
pub struct Run<'a> {
    pub items: Vec<(usize, &'a Item<'a, Spec>)>,
    recommends: Option<bool>,
}

/// apt takes recommendations for a whole run or not at all. Those that want none go first, so that another package
/// does not bring one of them in with its recommendations. Removals join the first run, to make way for the rest.
pub fn runs<'a>(items: &[&'a Item<'a, Spec>], due: Vec<usize>) -> Vec<Run<'a>> {
    let (coming, going): (Vec<_>, Vec<_>) = due.into_iter().map(|at| (at, items[at])).partition(|it| it.1.spec.present);
    let run = |recommends| Run {
        items: coming.iter().copied().filter(|it| it.1.spec.recommends == recommends).collect(),
        recommends,
    };
    let mut runs = Vec::from([Some(false), None, Some(true)].map(run));
    let first = runs.iter().position(|run| !run.items.is_empty()).unwrap_or(1);
    runs[first].items.extend(going);
    runs[first].items.sort_by_key(|(at, _)| *at);
    runs.retain(|run| !run.items.is_empty());
    runs
}

impl<'a> Run<'a> {
    /// Its orders and terms, with its package files written out under `dir`.
    pub fn prepare(&self, cx: &Cx, mut terms: Terms<'a>, dir: &Path) -> Result<(Vec<Order<'a>>, Terms<'a>)> {
        terms.recommends = self.recommends;
        for (_, Item { name, spec, .. }) in &self.items {
            if let Some(deb) = &spec.deb {
                terms.files.push((name, deb.supply(name, cx.blobs, dir)?));
            }
        }
        Ok((self.items.iter().map(|(_, item)| Order { name: item.name, goal: item.spec.goal() }).collect(), terms))
    }
}
