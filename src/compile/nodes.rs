//! Turns each draft into a node of the graph: has its kind parse it, and gathers what it means for the others.

use std::borrow::Cow;
use std::collections::HashMap;

use super::digests::{self, ModuleDigests};
use super::drafts::{Draft, Drafts};
use super::edges::Matcher;
use super::graph::Vertex;
use super::merge;
use super::provision::Provision;
use super::recipe::{Recipe, Rendered};
use super::sensitive::{self, Managed, SensitivePaths};
use crate::model::{Body, Digest, Field, Fields, KindSchema, MODULE_KIND, Shape, Value};
use crate::resource::KINDS;
use crate::site::{Declaration, DeclaredModule, Faults};

pub(super) struct NodeMaker<'a> {
    drafts: &'a Drafts<'a>,
    modules: &'a [DeclaredModule],
    /// This and `provisions` have one entry for each module.
    pub digests: Vec<ModuleDigests>,
    pub provisions: Vec<Provision>,
    pub matcher: Matcher,
    /// By draft.
    pub recipes: HashMap<usize, Recipe>,
    pub warnings: Vec<String>,
    /// Some template calls `kv_map`.
    pub maps_keys: bool,
    pub sensitive_paths: SensitivePaths,
}

impl<'a> NodeMaker<'a> {
    pub fn new(drafts: &'a Drafts<'a>, modules: &'a [DeclaredModule]) -> Self {
        Self {
            drafts,
            modules,
            digests: modules.iter().map(|_| ModuleDigests::default()).collect(),
            provisions: modules.iter().map(|_| Provision::default()).collect(),
            matcher: Matcher::new(drafts.all.len()),
            recipes: HashMap::new(),
            warnings: Vec::new(),
            maps_keys: false,
            sensitive_paths: SensitivePaths::default(),
        }
    }

    /// `None` for a draft with an error, for a composite, and for a file that another program places.
    pub fn node(&mut self, index: usize, faults: &mut Faults) -> Option<Vertex> {
        let draft = &self.drafts.all[index];
        let first = &draft.first;
        let fields = draft.fields()?;
        self.warnings.extend(null_warnings(draft, draft.schema(), fields));
        let kind = *KINDS.get(first.kind)?;
        let relations = draft.objections(kind.relations(first.id.name(), fields), faults);
        let resource = match for_trial(kind.schema(), fields) {
            Some(fields) => Some(draft.objections(kind.parse(first.id.name(), &fields), faults)?),
            None => None,
        };
        let relations = relations?;
        let edits = sensitive::edited_file(&relations.claims);
        faults.check(self.matcher.claim(index, relations.claims, self.drafts));
        let digest = digests::of_fields(fields);
        let external = draft.declarations().any(|it| self.is_placed_by_another(it));
        let declared = self.record(draft, digest, external);
        self.matcher.provide((!external).then_some(index), relations.provides);
        if external {
            return None;
        }
        let lives = || draft.declarations().filter_map(|it| it.live.as_ref());
        let may_be_suspended = lives().any(|live| live.when_digest().is_some());
        self.matcher.need(index, relations.needs, relations.occupant.filter(|_| !may_be_suspended));
        self.maps_keys |= lives().any(|live| live.uses.mapped_keys);
        let sensitive =
            relations.sensitive || lives().any(|live| live.uses.secret) || draft.declarations().any(|it| it.sensitive);
        if let Some(managed) = Managed::of(&first.id, edits.as_deref()).filter(|_| sensitive) {
            self.sensitive_paths.add(managed);
        }
        let is_live = draft.reads_the_world();
        if is_live {
            let recipe =
                Recipe { id: first.id.clone(), kind, origin: first.origin(), source: draft.source(), sensitive };
            self.recipes.insert(index, recipe);
        }
        let mut also_declared: Vec<_> = draft.others.iter().filter(|it| it.module != first.module).collect();
        also_declared.sort_by_key(|it| it.module);
        also_declared.dedup_by_key(|it| it.module);
        Some(Vertex {
            id: first.id.clone(),
            kind,
            module: self.modules[first.module].name.clone(),
            origin: first.origin(),
            also_declared: also_declared.iter().map(|it| (self.modules[it.module].name.clone(), it.origin())).collect(),
            part_of: None,
            options: draft.others.iter().map(|it| it.options).fold(first.options, merge::options),
            declared,
            fixed: resource.filter(|_| !is_live).map(|resource| Rendered { resource, digest, sensitive }),
            templated: draft.declarations().any(|it| it.templated.is_some()),
            is_unpacked: draft.is_unpacked,
            occupant: relations.occupant,
            after: Box::default(),
            before: Box::default(),
            notifies: Box::default(),
            watches: relations.watches.into(),
            locks: relations.locks.into(),
            alone: relations.alone || kind.alone(),
            edits,
        })
    }

    fn is_placed_by_another(&self, declaration: &Declaration) -> bool {
        self.modules[declaration.module].external
            && declaration.templated.as_ref().is_some_and(|templated| templated.content.is_some())
            && KINDS[declaration.kind].schema().capabilities.placement.is_some()
    }

    /// Counts a draft toward the modules that declare it, and gives its digest as declared.
    fn record(&mut self, draft: &Draft, fields: Digest, external: bool) -> Digest {
        // A module is the same whether or not something waits for it.
        if draft.schema().kind == MODULE_KIND {
            return fields;
        }
        let mut all = Vec::new();
        for declaration in draft.declarations() {
            let own_fields = if draft.others.is_empty() { fields } else { digests::of_fields(&declaration.fields) };
            let declared = digests::of_declaration(declaration, own_fields);
            self.digests[declaration.module].add(declaration, declared, external);
            self.provisions[declaration.module].add(declaration, draft.fields().unwrap_or(&declaration.fields));
            all.push(declared);
        }
        if let Some(sender) = draft.declarations().find(|it| external && !it.notify.is_empty()) {
            let warning =
                format!("{}: another program places {}, so its `notify` does nothing", sender.place(), sender.id);
            self.warnings.push(warning);
        }
        if let [only] = all[..] { only } else { Digest::of_parts(all) }
    }
}

/// A list is null once its last entry is commented out. For some fields that silently leaves access open.
fn null_warnings(draft: &Draft, schema: &KindSchema, fields: &Fields) -> Vec<String> {
    let warning = |field: &Field| {
        let consequence = field.null_warning.filter(|_| !fields.has(field.name))?;
        let place = draft.declarations().find_map(|it| it.mention_of(field.name))?;
        let id = &draft.first.id;
        Some(format!("{place}: `{}` of {id} is null, so it counts as not declared: {consequence}", field.name))
    };
    schema.fields.iter().filter_map(warning).collect()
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
