//! Builds the graph from what the site declares for one node.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::described::{self, Described};
use super::digests;
use super::drafts::Drafts;
use super::edges::{Edge, Edges, Targets};
use super::expand::Expander;
use super::graph::{CompositeResource, Graph, Instance, Ix, Vertex};
use super::nodes::NodeMaker;
use super::order::{self, Cycle, Rank};
use super::packed;
use crate::model::{Content, Facts, Id};
use crate::resource::{FOUNDATIONS, KINDS, Role, schemas};
use crate::site::{Declared, DeclaredModule, Diagnostics, Faults, Site};
use crate::source::{Fault, Tree};

/// A longer cycle is shown in part.
const MAX_CYCLE_SHOWN: usize = 12;

impl Graph {
    /// Loads `node`'s part of a site.
    pub fn compile(
        tree: Arc<dyn Tree>,
        node: &str,
        facts: &Facts,
        downloads: &BTreeMap<String, Content>,
    ) -> Result<Self, Diagnostics> {
        let mut faults = Faults::default();
        let graph = Site::read(&*tree, schemas(), Some(node), &mut faults).and_then(|mut site| {
            let selection = site.select(node, None);
            faults.check(site.admit(&selection))?;
            let is_shared = site.is_shared();
            let declared = site.declare(&selection, facts, &mut faults);
            let mut graph = build(declared, &*tree, downloads, &mut faults);
            graph.shares_keys &= is_shared;
            Some(graph)
        });
        faults.verdict(&*tree, graph)
    }
}

/// The graph is only sound if no fault was found.
pub(super) fn build(
    declared: Declared,
    tree: &dyn Tree,
    downloads: &BTreeMap<String, Content>,
    faults: &mut Faults,
) -> Graph {
    build_and_describe(declared, tree, downloads, faults, false).0
}

/// A graph keeps no fields, since a large site's take much memory. With `describes`, they are given beside it.
pub(super) fn build_and_describe(
    declared: Declared,
    tree: &dyn Tree,
    downloads: &BTreeMap<String, Content>,
    faults: &mut Faults,
    describes: bool,
) -> (Graph, Vec<Described>) {
    let Declared { settings, modules, declarations, left_out, incomplete, facts, mut warnings, .. } = declared;
    let (drafts, missing) = Expander::run(declarations, tree, downloads, faults, &mut warnings);
    let mut maker = NodeMaker::new(&drafts, &modules);
    let nodes: Vec<Option<Vertex>> = (0..drafts.all.len()).map(|index| maker.node(index, faults)).collect();
    let NodeMaker {
        digests, provisions, matcher, recipes, warnings: more_warnings, maps_keys, sensitive_paths, ..
    } = maker;
    warnings.extend(more_warnings);

    let mut edges =
        Edges::declared(&Targets { drafts: &drafts, modules: &modules, left_out: &left_out, incomplete }, faults);
    let paths = matcher.finish(&mut edges, &drafts, faults);
    faults.check(edges.check_count(tree.root()));
    let ranks: Vec<Rank> = drafts.all.iter().map(|draft| rank(draft.first.kind)).collect();
    let sorted = order::break_cycles(&mut edges.into, &ranks, |cycle| faults.push(cycle_fault(&cycle, &drafts)));
    let order = order::order(&edges.into, &ranks, &sorted);
    let (mut nodes, positions) = arrange(nodes, &order, &edges.into);

    let composites = composites(&drafts, &modules, &positions, &mut nodes);
    let missing_trees = packed::missing(&drafts);
    let mut index = drafts.index;
    index.retain(|_, draft| positions[*draft].map(|position| *draft = position).is_some());
    let instance = |module: &DeclaredModule| {
        let (of, place) = module.used.clone()?;
        Some((module.name.clone(), Instance { of, used_at: place.into() }))
    };
    let instances = modules.iter().filter_map(instance).collect();
    let declared_modules = modules;
    let modules: Vec<_> =
        digests.into_iter().zip(&declared_modules).map(|(digests, module)| digests.finish(module)).collect();
    let graph = Graph {
        digest: digests::of_graph(&settings, &modules),
        nodes,
        composites,
        settings,
        modules,
        instances,
        facts,
        missing,
        missing_trees,
        shares_keys: maps_keys,
        warnings,
        sensitive_paths,
        index,
        paths,
        recipes: recipes.into_iter().filter_map(|(draft, recipe)| Some((positions[draft]?, recipe))).collect(),
        provisions,
    };
    let described = describes.then(|| described::describe(drafts.all, &positions, &declared_modules, &graph));
    (graph, described.unwrap_or_default())
}

/// Lists the composite resources, and marks their parts.
fn composites(
    drafts: &Drafts,
    modules: &[DeclaredModule],
    positions: &[Option<Ix>],
    nodes: &mut [Vertex],
) -> BTreeMap<Id, CompositeResource> {
    let mut composites = BTreeMap::new();
    for (index, draft) in drafts.all.iter().enumerate().filter(|(_, draft)| draft.schema().capabilities.composite) {
        let first = &draft.first;
        let mut parts: Vec<Ix> = drafts.members(index).into_iter().filter_map(|part| positions[part]).collect();
        parts.sort_unstable();
        // A whole comes before its parts among the drafts, so the outermost is the first to mark them.
        for part in &parts {
            nodes[*part].part_of.get_or_insert_with(|| first.id.clone());
        }
        let module = modules[first.module].name.clone();
        composites.insert(first.id.clone(), CompositeResource { module, origin: first.origin(), parts });
    }
    composites
}

fn rank(kind: usize) -> Rank {
    Rank {
        kind,
        foundation: FOUNDATIONS.contains(&schemas()[kind].kind),
        judge: KINDS.get(kind).is_some_and(|kind| kind.role() == Role::Judge),
    }
}

fn cycle_fault(cycle: &Cycle, drafts: &Drafts) -> Fault {
    let first = |index: usize| &drafts.all[index].first;
    let place = |(index, edge): &(usize, Edge)| edge.place.as_deref().cloned().unwrap_or_else(|| first(*index).place());
    let step =
        |step: &(usize, Edge)| format!("{} waits for {} ({})", first(step.0).id, first(step.1.from).id, place(step));
    let mut steps: Vec<String> = cycle.iter().take(MAX_CYCLE_SHOWN).map(step).collect();
    steps.extend((cycle.len() > MAX_CYCLE_SHOWN).then(|| format!("and {} more", cycle.len() - MAX_CYCLE_SHOWN)));
    steps.push("take out one `after`, `notify` or output()".to_owned());
    let message = format!("there is a cycle: {} would have to come after itself", first(cycle[0].0).id);
    first(cycle[0].0).with_usage(Fault::new(place(&cycle[0]), message)).help(steps.join("\n"))
}

/// Puts the nodes in order and gives them their edges. Also gives each draft's position.
fn arrange(mut drafted: Vec<Option<Vertex>>, order: &[usize], into: &[Vec<Edge>]) -> (Vec<Vertex>, Vec<Option<Ix>>) {
    let mut positions = vec![None; drafted.len()];
    let mut nodes = Vec::with_capacity(drafted.len());
    let (mut before, mut notifies) = (vec![Vec::new(); drafted.len()], vec![Vec::new(); drafted.len()]);
    for &draft in order {
        let Some(mut node) = drafted[draft].take() else { continue };
        let mut edges: Vec<_> =
            into[draft].iter().filter_map(|edge| Some((positions[edge.from]?, !edge.notifies))).collect();
        edges.sort_unstable();
        edges.dedup_by_key(|(from, _)| *from);
        for &(from, silent) in &edges {
            let from: Ix = from;
            before[from].push(nodes.len());
            notifies[from].extend((!silent).then_some(nodes.len()));
        }
        node.after = edges.into_iter().map(|(from, _)| from).collect();
        positions[draft] = Some(nodes.len());
        nodes.push(node);
    }
    for (node, (before, notifies)) in nodes.iter_mut().zip(before.into_iter().zip(notifies)) {
        (node.before, node.notifies) = (before.into(), notifies.into());
    }
    (nodes, positions)
}
