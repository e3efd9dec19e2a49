//! What the graph knows of a resource and its row does not: the whole that it is a part of, and its other modules.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::path::Path;

use super::{Access, Api, DeclaredBy, PartView, ResourceView};
use crate::compile::{Graph, Vertex};
use crate::model::{Id, Row, State};

/// The rows of a revision, with one for each composite resource in place of those of its parts.
pub(super) struct Listing<'a> {
    graph: Option<&'a Graph>,
    pub rows: Cow<'a, [Row]>,
    /// The rows of the composites' parts.
    parts: HashMap<&'a Id, &'a Row>,
}

fn node<'g>(graph: Option<&'g Graph>, id: &Id) -> Option<&'g Vertex> {
    graph.and_then(|graph| Some(&graph.nodes[graph.find(id)?]))
}

impl<'a> Listing<'a> {
    pub fn new(rows: &'a [Row], graph: Option<&'a Graph>) -> Self {
        let mut listing = Self { graph, rows: Cow::Borrowed(rows), parts: HashMap::new() };
        if graph.is_none_or(|graph| graph.composites.is_empty()) {
            return listing;
        }
        let whole_of = |row: &Row| node(graph, &row.id)?.part_of.as_ref();
        listing.parts = rows.iter().filter(|row| whole_of(row).is_some()).map(|row| (&row.id, row)).collect();
        // Wholes that share a part each have it, so they are found from the graph and not from the part.
        let mut wholes_at: HashMap<&Id, Vec<&Id>> = HashMap::new();
        let outermost: HashSet<&Id> = rows.iter().filter_map(whole_of).collect();
        for whole in outermost {
            let last = listing.parts_of(whole).last().copied().map(|part| &part.id);
            last.into_iter().for_each(|last| wholes_at.entry(last).or_default().push(whole));
        }
        let mut folded = Vec::with_capacity(rows.len());
        for row in rows {
            let mut wholes = wholes_at.remove(&row.id).unwrap_or_default();
            wholes.sort();
            folded.extend(wholes.into_iter().filter_map(|whole| listing.row_of_whole(whole)));
            folded.extend(whole_of(row).is_none().then(|| row.clone()));
        }
        Self { rows: Cow::Owned(folded), ..listing }
    }

    /// The rows of a composite's parts; none for any other resource.
    pub fn parts_of(&self, id: &Id) -> Vec<&'a Row> {
        let Some((graph, whole)) = self.graph.and_then(|graph| Some((graph, graph.composites.get(id)?))) else {
            return Vec::new();
        };
        whole.parts.iter().filter_map(|part| self.parts.get(&graph.nodes[*part].id).copied()).collect()
    }

    /// The row of any resource: a plain one, a composite or a part.
    pub fn find(&self, id: &Id) -> Option<Row> {
        let plain = || self.rows.iter().find(|row| row.id == *id).cloned();
        self.parts.get(id).map(|part| (*part).clone()).or_else(|| self.row_of_whole(id)).or_else(plain)
    }

    /// It has the trouble of its worst part.
    fn row_of_whole(&self, id: &Id) -> Option<Row> {
        let whole = self.graph?.composites.get(id)?;
        let severity = |part: &&Row| State::ALL.iter().position(|state| *state == part.state());
        let worst = self.parts_of(id).into_iter().min_by_key(severity)?;
        let mut trouble = worst.trouble.clone();
        if let Some(reason) = trouble.as_mut().and_then(|trouble| trouble.reason.as_mut())
            && !worst.state().is_well()
        {
            *reason = format!("{}: {reason}", worst.id);
        }
        Some(Row { id: id.clone(), module: whole.module.clone(), origin: whole.origin.clone(), trouble })
    }

    /// The names of the modules that declare a resource besides the one in its row.
    pub fn other_modules(&self, row: &Row) -> impl Iterator<Item = &'a str> + use<'a> {
        node(self.graph, &row.id).into_iter().flat_map(|node| node.modules().skip(1)).map(|name| &**name)
    }

    /// The file of which a resource manages a part.
    pub fn edited_by(&self, id: &Id) -> Option<&'a Path> {
        node(self.graph.filter(|_| !id.name().starts_with('/')), id)?.edited_file()
    }

    pub fn view(&self, row: &Row, access: Access) -> ResourceView {
        let parts =
            self.parts_of(&row.id).into_iter().map(|part| PartView { id: part.id.clone(), state: part.state() });
        let mut view = ResourceView { parts: parts.collect(), ..ResourceView::of(row, access) };
        annotate(&mut view, self.graph);
        view
    }
}

fn annotate(view: &mut ResourceView, graph: Option<&Graph>) {
    let Some(node) = node(graph, &view.id) else { return };
    view.part_of = node.part_of.clone();
    view.edits = node.edited_file().map(|file| file.display().to_string());
    let others = node.also_declared.iter();
    view.also_declared =
        others.map(|(module, origin)| DeclaredBy { module: module.to_string(), origin: origin.clone() }).collect();
}

impl Api {
    /// Adds each resource's whole and other modules. With no agent running that loads the revision, so it is only
    /// done when there is a resource to tell of, and a revision that cannot be loaded leaves them as they are.
    /// So does an agent that is still loading it, since a status does not wait.
    pub(super) fn annotate(&self, views: &mut [ResourceView]) {
        if !views.is_empty() && (!self.is_resident() || self.agent.has_graph()) {
            let graph = self.agent.graph().ok().flatten();
            views.iter_mut().for_each(|view| annotate(view, graph.as_deref()));
        }
    }
}
