//! Builds the graph from what the site declares for one node.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::digests::{self, HashInput, ModuleDigests};
use super::drafts::{Draft, Drafts, merge};
use super::edges::{Edge, Edges, Matcher, Targets};
use super::graph::{Download, Graph, Ix, Node};
use super::order::{self, Cycle, Rank};
use super::provision::Provision;
use super::recipe::{Recipe, Rendered};
use crate::model::{
    Body, Content, Digest, Facts, Field, FieldError, Fields, KindSchema, Module, Options, Origin, Shape, Value,
};
use crate::resource::{FOUNDATIONS, KINDS, Role, schemas};
use crate::site::{Declaration, Declared, DeclaredModule, Diagnostics, Faults, SHA256, Site};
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
        let graph = Site::read(&*tree, schemas(), &mut faults).and_then(|mut site| {
            let selection = site.select(node, None);
            faults.check(site.admit(&selection))?;
            let is_shared = site.is_shared();
            let part = site.declare(&selection, facts, &mut faults);
            Some(Builder { tree: &*tree, downloads, faults: &mut faults }.build(part, is_shared))
        });
        faults.verdict(&*tree, graph)
    }
}

pub(super) struct Builder<'a> {
    pub tree: &'a dyn Tree,
    pub downloads: &'a BTreeMap<String, Content>,
    pub faults: &'a mut Faults,
}

/// What is gathered while the drafts become nodes.
struct Gathered<'a> {
    modules: &'a [DeclaredModule],
    digests: Vec<ModuleDigests>,
    provisions: Vec<Provision>,
    matcher: Matcher,
    recipes: HashMap<usize, Recipe>,
    missing: Vec<Download>,
    warnings: Vec<String>,
    maps_keys: bool,
}

impl Builder<'_> {
    /// The graph is only sound if no fault was found.
    pub fn build(mut self, mut part: Declared, shared: bool) -> Graph {
        let drafts = Drafts::new(std::mem::take(&mut part.declarations), self.tree, self.faults);
        let mut gathered = Gathered {
            modules: &part.modules,
            digests: part.modules.iter().map(|_| ModuleDigests::default()).collect(),
            provisions: part.modules.iter().map(|_| Provision::default()).collect(),
            matcher: Matcher::new(drafts.all.len()),
            recipes: HashMap::new(),
            missing: Vec::new(),
            warnings: std::mem::take(&mut part.warnings),
            maps_keys: false,
        };
        let nodes: Vec<Option<Node>> =
            (0..drafts.all.len()).map(|index| self.node(&drafts, index, &mut gathered)).collect();
        let targets = Targets { drafts: &drafts, left_out: &part.left_out, incomplete: part.incomplete };
        let mut edges = Edges::declared(&targets, self.faults);
        let paths = gathered.matcher.finish(&mut edges);
        self.faults.check(edges.check_count(self.tree.root()));
        let ranks: Vec<Rank> = drafts.all.iter().map(|draft| rank(draft.first.kind)).collect();
        let sorted =
            order::break_cycles(&mut edges.into, &ranks, |cycle| self.faults.push(cycle_fault(&cycle, &drafts)));
        let order = order::order(&edges.into, &ranks, &sorted);
        let (nodes, positions) = arrange(nodes, &order, &edges.into);
        let mut index = drafts.index;
        index.retain(|_, draft| positions[*draft].map(|position| *draft = position).is_some());
        let modules: Vec<Module> = part.modules.iter().zip(&gathered.digests).map(module).collect();
        let mut graph = Graph {
            digest: Digest::default(),
            nodes,
            settings: part.settings,
            modules,
            facts: part.facts,
            missing: gathered.missing,
            shares_keys: gathered.maps_keys && shared,
            warnings: gathered.warnings,
            index,
            paths,
            recipes: gathered
                .recipes
                .into_iter()
                .filter_map(|(draft, recipe)| Some((positions[draft]?, recipe)))
                .collect(),
            provisions: gathered.provisions,
        };
        graph.digest = digest(&graph);
        graph
    }

    /// `None` for a draft with an error, and for a file that another program places.
    fn node(&mut self, drafts: &Drafts, index: usize, gathered: &mut Gathered) -> Option<Node> {
        let draft = &drafts.all[index];
        let first = &draft.first;
        let kind = KINDS[first.kind];
        let fields = self.fields(draft, &mut gathered.missing)?;
        let relations = self.objections(draft, kind.relations(first.id.name(), &fields));
        let resource = match for_trial(kind.schema(), &fields) {
            Some(fields) => Some(self.objections(draft, kind.parse(first.id.name(), &fields))?),
            None => None,
        };
        let relations = relations?;
        gathered.warnings.extend(null_warnings(draft, kind.schema(), &fields));
        self.faults.check(gathered.matcher.claim(index, relations.claims, drafts));
        let digest = digests::of_fields(&fields);
        let external = gathered.modules[first.module].external && is_templated_file(first);
        let declared = gathered.record(draft, digest, external);
        gathered.matcher.provide((!external).then_some(index), relations.provides);
        if external {
            return None;
        }
        gathered.matcher.need(index, relations.needs);
        let lives = || draft.declarations().filter_map(|part| part.live.as_ref());
        let is_live = lives().next().is_some();
        let sensitive = relations.sensitive || lives().any(|live| live.uses.secret);
        gathered.maps_keys |= lives().any(|live| live.uses.mapped_keys);
        let place = first.place();
        let origin = Origin { file: place.file, line: place.span.line };
        if is_live {
            let own = |part: &Declaration| {
                if draft.others.is_empty() { fields.clone().into_owned() } else { part.fields.clone() }
            };
            let parts = draft.declarations().map(|part| (own(part), part.live.clone())).collect();
            gathered
                .recipes
                .insert(index, Recipe { id: first.id.clone(), kind, origin: origin.clone(), parts, sensitive });
        }
        Some(Node {
            id: first.id.clone(),
            kind,
            module: gathered.modules[first.module].name.clone(),
            origin,
            options: draft.others.iter().map(|part| part.options).fold(first.options, most_careful),
            declared,
            fixed: resource.filter(|_| !is_live).map(|resource| Rendered { resource, digest, sensitive }),
            templated: draft.declarations().any(|part| part.templated.is_some()),
            after: Box::default(),
            before: Box::default(),
            notifies: Box::default(),
            watches: relations.watches.into(),
            locks: relations.locks.into(),
        })
    }

    /// A draft's fields, merged, with a download's bytes in place of its address once they are at hand.
    fn fields<'d>(&self, draft: &'d Draft, missing: &mut Vec<Download>) -> Option<Cow<'d, Fields>> {
        let (first, schema) = (&draft.first, schemas()[draft.first.kind]);
        let mut fields = match draft.others.is_empty() {
            true => Cow::Borrowed(&first.fields),
            false => Cow::Owned(merge(schema, draft.declarations().map(|part| &part.fields)).ok()?),
        };
        let field = schema.fields.iter().find(|field| field.shape == Shape::Download);
        let Some((field, sha256)) = field.zip(first.fields.text(SHA256)) else { return Some(fields) };
        let sha256 = sha256.trim().to_ascii_lowercase();
        match (first.fields.text(field.name), self.downloads.get(&sha256)) {
            (Some(_), Some(content)) => {
                fields = Cow::Owned(fields.into_owned().with(field.name, Value::Body(Body::blob(*content))))
            }
            (Some(url), None) => {
                missing.push(Download {
                    id: first.id.clone(),
                    url: url.trim().to_owned(),
                    sha256,
                    timeout: first.options.timeout,
                });
            }
            (None, _) => {}
        }
        Some(fields)
    }

    fn objections<T>(&mut self, draft: &Draft, result: Result<T, Vec<FieldError>>) -> Option<T> {
        let report = |FieldError { field, message }| {
            let part = draft
                .declarations()
                .find(|part| field.is_some_and(|field| part.fields.has(field)))
                .unwrap_or(&draft.first);
            self.faults.push(Fault::new(part.place_of(field), message));
        };
        result.map_err(|errors| errors.into_iter().for_each(report)).ok()
    }
}

impl Gathered<'_> {
    /// Counts a draft toward the modules that declare it, and gives its digest as declared.
    fn record(&mut self, draft: &Draft, fields: Digest, external: bool) -> Digest {
        let mut all = Vec::new();
        for part in draft.declarations() {
            let declared = digests::of_declaration(
                part,
                if draft.others.is_empty() { fields } else { digests::of_fields(&part.fields) },
            );
            self.digests[part.module].add(part, declared, external);
            self.provisions[part.module].add(part);
            all.push(declared);
        }
        if external && !draft.first.notify.is_empty() {
            let (id, place) = (&draft.first.id, draft.first.place());
            self.warnings.push(format!("{place}: another program places {id}, so its `notify` does nothing"));
        }
        if let [only] = all[..] { only } else { Digest::of_parts(all) }
    }
}

/// A list is null once its last entry is commented out. For some fields that silently leaves access open.
fn null_warnings(draft: &Draft, schema: &KindSchema, fields: &Fields) -> Vec<String> {
    let warning = |field: &Field| {
        let consequence = field.null_warning.filter(|_| !fields.has(field.name))?;
        let place = draft.declarations().find_map(|part| part.mention_of(field.name))?;
        let id = &draft.first.id;
        Some(format!("{place}: `{}` of {id} is null, so it counts as not declared: {consequence}", field.name))
    };
    schema.fields.iter().filter_map(warning).collect()
}

fn is_templated_file(declaration: &Declaration) -> bool {
    declaration.templated.as_ref().is_some_and(|templated| templated.content.is_some())
}

/// Fields that a kind can parse. Deferred content is tried as empty; with any other field deferred there are none.
fn for_trial<'f>(schema: &KindSchema, fields: &'f Fields) -> Option<Cow<'f, Fields>> {
    let mut trial = Cow::Borrowed(fields);
    for (name, _) in fields.0.iter().filter(|(_, value)| matches!(value, Value::Deferred)) {
        schema
            .fields
            .iter()
            .find(|field| field.name == *name && matches!(field.shape, Shape::Inline | Shape::Template))?;
        trial = Cow::Owned(trial.into_owned().with(name, Value::Body(Body::inline([]))));
    }
    Some(trial)
}

fn most_careful(a: Options, b: Options) -> Options {
    Options { timeout: a.timeout.max(b.timeout), enforce: a.enforce && b.enforce, keep: a.keep || b.keep }
}

fn rank(kind: usize) -> Rank {
    Rank {
        kind,
        foundation: FOUNDATIONS.contains(&KINDS[kind].schema().kind),
        judge: KINDS[kind].role() == Role::Judge,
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
    Fault::new(place(&cycle[0]), message).help(steps.join("\n"))
}

/// Puts the nodes in order and gives them their edges. Also gives each draft's position.
fn arrange(mut drafted: Vec<Option<Node>>, order: &[usize], into: &[Vec<Edge>]) -> (Vec<Node>, Vec<Option<Ix>>) {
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

fn module((module, digests): (&DeclaredModule, &ModuleDigests)) -> Module {
    let templates = (!digests.templates.is_empty()).then(|| digests.templates.digest());
    let declared = Digest::of_parts([
        &digests.declared.digest().0[..],
        &templates.unwrap_or_default().0,
        &[module.external.into()],
    ]);
    Module { name: module.name.clone(), declared, templates, external: module.external }
}

/// The modules' digests cover every declaration and declared edge, and the order follows from those.
fn digest(graph: &Graph) -> Digest {
    let mut parts = HashInput::default();
    parts.add(serde_json::to_vec(&graph.settings).unwrap_or_default());
    graph.modules.iter().fold(&mut parts, |parts, module| parts.add(&*module.name).add(module.declared)).digest()
}
