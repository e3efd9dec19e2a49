//! The resources of the revision in force, and finding them by id or by path.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use regex::{Regex, RegexBuilder};

use super::composition::Listing;
use super::target::{Target, named_by};
use super::{
    Access, Api, Code, Counts, Error, HistoryQuery, InstanceView, ResourceDetail, ResourceView, Resources,
    ResourcesQuery, Result, Why, page_size,
};
use crate::agent::Edges;
use crate::compile::{Graph, Instance, Vertex};
use crate::model::{Id, Row, State, Subject};

/// How many of its events come with a resource.
const RECENT: usize = 10;
/// A composite may have a whole tree among its parts. Only this many give it their edges.
const MAX_PARTS_ASKED: usize = 100;

impl InstanceView {
    fn of(instance: &Instance) -> Self {
        Self { of: instance.of.clone(), used_at: instance.used_at.clone() }
    }
}

impl ResourceView {
    pub(super) fn of(row: &Row, access: Access) -> Self {
        let trouble = row.trouble.as_deref();
        Self {
            id: row.id.clone(),
            module: row.module.to_string(),
            state: row.state(),
            reason: access.reason(trouble.and_then(|trouble| trouble.reason.as_deref())),
            waits_for: trouble.map(|trouble| trouble.waits_for.clone()).unwrap_or_default(),
            waits_for_keys: trouble.map(|trouble| trouble.waits_for_keys.clone()).unwrap_or_default(),
            since: trouble.map(|trouble| trouble.since),
            origin: row.origin.clone(),
            also_declared: Vec::new(),
            edits: None,
            part_of: None,
            parts: Vec::new(),
        }
    }
}

fn declared_at<'a>(graph: &'a Graph, path: &Path) -> Option<&'a Vertex> {
    named_by(path).find_map(|id| graph.find(&id)).map(|ix| &graph.nodes[ix])
}

/// The resource that is named by the path, then those that watch it, as the lines in a file do.
fn at_path(graph: &Graph, path: &Path) -> Vec<Id> {
    let own = declared_at(graph, path).map(|node| &node.id);
    let subject = Subject::path(path);
    let watchers = graph.nodes.iter().filter(|node| Some(&node.id) != own && node.watches.contains(&subject));
    own.into_iter().chain(watchers.map(|node| &node.id)).cloned().collect()
}

/// The root of the tree that the path was copied with, or else the nearest directory whose entries are watched.
fn covering(graph: &Graph, path: &Path) -> Option<Id> {
    let above = || path.ancestors().skip(1).filter_map(|ancestor| declared_at(graph, ancestor));
    let own = declared_at(graph, path);
    let tree = own.and_then(|own| above().take_while(|node| node.origin == own.origin).last());
    let purges = |node: &&Vertex| node.watches.iter().any(|subject| matches!(subject, Subject::Entries(_)));
    tree.or_else(|| above().find(purges)).map(|node| node.id.clone())
}

/// The directory that removes whatever is at this path, if the text is a path that nothing declares.
fn purger_of(graph: &Graph, text: &str) -> Option<Id> {
    let Ok(Target::Path(path)) = Target::parse(text) else { return None };
    covering(graph, &path).filter(|_| at_path(graph, &path).is_empty())
}

/// Counts names that come in long runs, with one look-up for each run.
fn tally<'a>(rows: &'a [Row], name: impl Fn(&'a Row) -> &'a str) -> BTreeMap<String, usize> {
    let mut counts = HashMap::<&str, usize>::new();
    let mut names = rows.iter().map(name).peekable();
    while let Some(first) = names.next() {
        *counts.entry(first).or_default() += 1 + std::iter::from_fn(|| names.next_if_eq(&first)).count();
    }
    counts.into_iter().map(|(name, count)| (name.to_owned(), count)).collect()
}

impl Api {
    pub fn resources(&self, access: Access, query: &ResourcesQuery) -> Result<Resources> {
        access.require(Access::Public)?;
        let given = |text: &Option<String>| text.clone().filter(|text| !text.is_empty());
        let (kind, module) = (given(&query.kind), given(&query.module));
        let search = given(&query.q)
            .map(|text| RegexBuilder::new(&regex::escape(text.trim())).case_insensitive(true).build())
            .transpose()
            .map_err(|_| Error::new(Code::TooLarge, "q: the text to search for is too long"))?;
        let graph = self.agent.graph().ok().flatten();
        let purger = query.q.as_deref().zip(graph.as_deref()).and_then(|(text, graph)| purger_of(graph, text.trim()));
        let offset = query.offset.unwrap_or(0);
        let page = offset..offset.saturating_add(page_size(query.limit));
        Ok(self.agent.board(|board| {
            let listing = Listing::new(&board.rows, graph.as_deref());
            let matches = |row: &&Row| {
                let is_in =
                    |module: &String| *row.module == **module || listing.other_modules(row).any(|it| it == module);
                let is_found = |search: &Regex| {
                    let is_match = |row: &Row| {
                        let edited = || listing.edited_by(&row.id).and_then(Path::to_str);
                        search.is_match(row.id.as_str()) || edited().is_some_and(|file| search.is_match(file))
                    };
                    Some(&row.id) == purger.as_ref()
                        || is_match(row)
                        || listing.parts_of(&row.id).into_iter().any(is_match)
                };
                kind.as_ref().is_none_or(|kind| row.id.kind() == kind)
                    && module.as_ref().is_none_or(is_in)
                    && search.as_ref().is_none_or(is_found)
            };
            let (mut resources, mut counts, mut total) = (Vec::new(), Counts::default(), 0);
            let mut counted_parts = HashSet::new();
            for row in listing.rows.iter().filter(matches) {
                let parts = listing.parts_of(&row.id);
                if parts.is_empty() {
                    counts.add(row.state());
                }
                parts
                    .iter()
                    .copied()
                    .filter(|part| counted_parts.insert(&part.id))
                    .for_each(|part| counts.add(part.state()));
                let troubles_a_part = |state: State| !state.is_well() && parts.iter().any(|part| part.state() == state);
                if query.state.is_none_or(|state| state == row.state() || troubles_a_part(state)) {
                    if page.contains(&total) {
                        resources.push(listing.view(row, access));
                    }
                    total += 1;
                }
            }
            let kinds = tally(&listing.rows, |row| row.id.kind());
            let mut modules = tally(&board.rows, |row| &row.module);
            for other in board.rows.iter().flat_map(|row| listing.other_modules(row)) {
                *modules.entry(other.to_owned()).or_default() += 1;
            }
            let instances = graph.iter().flat_map(|graph| &graph.instances);
            let instances = instances.map(|(name, it)| (name.to_string(), InstanceView::of(it))).collect();
            let next = (page.end < total).then_some(page.end);
            Resources { resources, total, next, counts, kinds, modules, instances }
        })?)
    }

    /// One resource, by its id or its path.
    pub fn resource(&self, access: Access, target: &str) -> Result<ResourceDetail> {
        access.require(Access::Public)?;
        let id = self.declared_id(target)?;
        self.detail(access, &id)?.ok_or_else(|| not_declared(target))
    }

    pub fn why(&self, access: Access, of: &str) -> Result<Why> {
        access.require(Access::Public)?;
        let (ids, cover) = match (Target::parse(of)?, self.agent.graph()?) {
            (Target::Id(id), _) => (vec![id], None),
            (Target::Path(path), Some(graph)) => (at_path(&graph, &path), covering(&graph, &path)),
            (Target::Path(_), None) => (Vec::new(), None),
        };
        let resources: Vec<_> =
            ids.iter().filter_map(|id| self.detail(access, id).transpose()).collect::<Result<_>>()?;
        let covered_by = cover.map(|id| self.detail(access, &id)).transpose()?.flatten();
        let history = if resources.is_empty() { self.history(access, &recent(of))?.events } else { Vec::new() };
        Ok(Why { of: of.to_owned(), resources, covered_by, history })
    }

    /// An id in its one spelling, or that of the resource which a path names.
    pub(super) fn declared_id(&self, target: &str) -> Result<Id> {
        match Target::parse(target)? {
            Target::Id(id) => Ok(id),
            Target::Path(path) => (self.agent.graph()?)
                .and_then(|graph| at_path(&graph, &path).into_iter().next())
                .ok_or_else(|| not_declared(target)),
        }
    }

    fn detail(&self, access: Access, id: &Id) -> Result<Option<ResourceDetail>> {
        let graph = self.agent.graph()?;
        let found = self.agent.board(|board| {
            let listing = Listing::new(&board.rows, graph.as_deref());
            let row = listing.find(id)?;
            let view = listing.view(&row, access);
            let is_meant = |paused: &Id| paused == id || view.part_of.as_ref() == Some(paused);
            let covers = board.pauses.iter().filter(|pause| pause.id.as_ref().is_none_or(is_meant));
            let pause = covers.max_by_key(|pause| pause.until).cloned();
            // The rows are those of a revision that waits to be committed, if there is one.
            let revision = board.waits.iter().find_map(|wait| wait.revision).or(board.revision);
            Some((view, revision, pause))
        })?;
        let Some((resource, revision, pause)) = found else { return Ok(None) };
        let instance = graph.as_ref().and_then(|graph| graph.instances.get(resource.module.as_str()));
        let instance = instance.map(InstanceView::of);
        // A composite's edges are those of its parts.
        let mut edges = Vec::new();
        for member in std::iter::once(id).chain(resource.parts.iter().take(MAX_PARTS_ASKED).map(|part| &part.id)) {
            edges.extend(self.agent.edges(member)?);
        }
        let history = self.history(access, &recent(id.as_str()))?.events;
        let outside = |ids: fn(&Edges) -> &Vec<Id>| {
            let mut seen: HashSet<&Id> = resource.parts.iter().map(|part| &part.id).collect();
            edges.iter().flat_map(ids).filter(|other| seen.insert(other)).cloned().collect()
        };
        let mut seen = HashSet::new();
        Ok(Some(ResourceDetail {
            after: outside(|edges| &edges.after),
            before: outside(|edges| &edges.before),
            notifies: outside(|edges| &edges.notifies),
            notified_by: outside(|edges| &edges.notified_by),
            reads: edges.iter().flat_map(|edges| &edges.reads).filter(|read| seen.insert(*read)).cloned().collect(),
            failed_job: self.failed_jobs_of(access, std::slice::from_ref(&resource)).pop(),
            resource,
            revision,
            instance,
            pause,
            history,
        }))
    }
}

fn recent(target: &str) -> HistoryQuery {
    HistoryQuery { id: Some(target.to_owned()), limit: Some(RECENT), ..HistoryQuery::default() }
}

pub(super) fn not_declared(target: &str) -> Error {
    Error::not_found(format!("the revision in force does not declare {target}"))
}
