//! What a user may type to mean a resource, and which events are about it.

use std::cmp::Reverse;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use super::{Error, Result};
use crate::compile::Graph;
use crate::model::{Event, Id};
use crate::resource::{COMPOSITES, KINDS, schemas};
use crate::store::{View, history};

pub(super) enum Target {
    Id(Id),
    Path(PathBuf),
}

impl Target {
    pub(super) fn parse(text: &str) -> Result<Self> {
        if text.starts_with('/') {
            return Ok(Self::Path(tidy(Path::new(text))));
        }
        let id: Id = text.parse().map_err(|error| Error::bad_request(format!("{error}, or an absolute path")))?;
        let Some(schema) = schemas().iter().find(|schema| schema.kind == id.kind()) else {
            let kinds: Vec<_> = schemas().iter().map(|schema| schema.kind).collect();
            return Err(Error::bad_request(format!(
                "{:?} is not a kind; the kinds are {}",
                id.kind(),
                kinds.join(", ")
            )));
        };
        let name = (schema.canonical)(id.name()).map_err(|why| Error::bad_request(format!("{id}: {why}")))?;
        Ok(Self::Id(Id::new(schema.kind, &name)))
    }
}

pub(super) fn named_by(path: &Path) -> impl Iterator<Item = Id> {
    let name = path.to_string_lossy();
    KINDS.iter().map(move |kind| Id::new(kind.schema().kind, &name))
}

/// Without `.`, `..` and spare slashes. Links are not followed, as they are not in a site.
fn tidy(path: &Path) -> PathBuf {
    let mut tidy = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir => drop(tidy.pop()),
            part => tidy.push(part),
        }
    }
    tidy
}

/// With no agent running the graph has to be loaded, so only a composite kind asks for it.
fn with_parts(id: Id, graph: impl FnOnce() -> Option<Arc<Graph>>) -> Vec<Id> {
    let graph = COMPOSITES.iter().any(|kind| kind.schema().kind == id.kind()).then(graph).flatten();
    let parts = |graph: Arc<Graph>| {
        Some(graph.composites.get(&id)?.parts.iter().map(|part| graph.nodes[*part].id.clone()).collect())
    };
    let mut ids: Vec<Id> = graph.and_then(parts).unwrap_or_default();
    ids.push(id);
    ids
}

/// The events of a target, which for a path or a composite are filed under several ids.
pub(super) struct Trail {
    /// Every event of these is about it.
    own: Vec<Id>,
    /// An event of these is about it if it names `path`.
    others: Vec<Id>,
    path: Option<PathBuf>,
}

impl Trail {
    /// `graph` supplies a composite's parts, and the lines and edits whose events are older than the history's index
    /// of edited files.
    pub(super) fn of(target: Target, graph: impl FnOnce() -> Option<Arc<Graph>>) -> Self {
        let path = match target {
            Target::Id(id) => return Self { own: with_parts(id, graph), others: Vec::new(), path: None },
            Target::Path(path) => path,
        };
        let graph = graph();
        let nodes = graph.iter().flat_map(|graph| &graph.nodes);
        let editors = nodes.filter(|node| node.edited_file() == Some(&path)).map(|node| node.id.clone());
        let above = path.ancestors().skip(1).map(|above| Id::new("directory", &above.to_string_lossy()));
        Self {
            own: named_by(&path).chain([history::edits_of(&path.to_string_lossy())]).collect(),
            others: editors.chain(above).collect(),
            path: Some(path),
        }
    }

    /// Whether [`Self::page`] may give events that are not about the target.
    pub(super) fn needs_sifting(&self) -> bool {
        self.path.is_some()
    }

    /// Newest first, from just before `before`.
    pub(super) fn page(&self, view: &impl View, before: Option<u64>, limit: usize) -> anyhow::Result<Vec<Event>> {
        let mut numbers = Vec::new();
        for id in self.own.iter().chain(&self.others) {
            numbers.extend(history::numbers_of(view, id, before, limit)?);
        }
        numbers.sort_unstable_by_key(|seq| Reverse(*seq));
        numbers.dedup();
        numbers.into_iter().filter_map(|seq| history::get(view, seq).transpose()).take(limit).collect()
    }

    pub(super) fn includes(&self, event: &Event) -> bool {
        let (Some(path), Some(id)) = (&self.path, &event.id) else { return true };
        let is_it = |other: &String| Path::new(other) == path;
        match &event.excerpt {
            Some(excerpt) => is_it(&excerpt.path),
            None if Path::new(id.name()) == path || !id.name().starts_with('/') => true,
            // Only files have bytes to keep. A purge names its first links and directories too, among its attributes.
            None => {
                event.removed.iter().any(|(removed, _)| Path::new(removed).starts_with(path))
                    || event.deltas.iter().flat_map(|delta| delta.from.iter().chain(&delta.to)).any(is_it)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_found_however_it_is_typed() {
        for typed in ["/etc/motd", "/etc//motd/", "/etc/./motd", "/usr/../etc/motd", "/../etc/motd"] {
            assert_eq!(tidy(Path::new(typed)).to_str(), Some("/etc/motd"), "{typed}");
        }
    }
}
