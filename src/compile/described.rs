//! A resource as the site means it, with its fields kept, so that it can be shown and compared without a host.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::digests;
use super::drafts::Draft;
use super::graph::{Graph, Ix, Vertex};
use super::merge;
use super::recipe::Source;
use crate::model::{Digest, Fields, Id, MODULE_KIND, ModuleName, Options, Origin, Value};
use crate::render::{Reads, Stop};
use crate::resource::{KINDS, schemas};
use crate::site::{Declaration, DeclaredModule, Live, Reference};

pub struct Described {
    pub id: Id,
    pub module: ModuleName,
    pub origin: Origin,
    /// The outermost composite resource that it is a part of.
    pub part_of: Option<Id>,
    pub options: Options,
    /// Only the edges that the site declares.
    pub after: BTreeSet<Id>,
    pub notify: BTreeSet<Id>,
    /// Those that read the world are deferred.
    pub fields: Fields,
    /// Of its fields, options and conditions, with all that they name.
    pub declared: Digest,
    /// Another resource keeps a secret in the file that it manages, or it does so itself.
    pub is_at_sensitive_path: bool,
    kind: usize,
    says_sensitive: bool,
    lives: Vec<Arc<Live>>,
    /// For a part whose fields are made from what its whole reads of the world.
    derived_from: Option<Source>,
}

/// In the order of application, with a composite resource before its parts. `positions` are those of the drafts.
pub(super) fn describe(
    drafts: Vec<Draft>,
    positions: &[Option<Ix>],
    modules: &[DeclaredModule],
    graph: &Graph,
) -> Vec<Described> {
    let placed = drafts.into_iter().zip(positions).filter(|(draft, _)| draft.schema().kind != MODULE_KIND);
    let placed = placed.map(|(draft, position)| {
        let first_part = || graph.composites.get(&draft.first.id)?.parts.first().copied();
        let order = (position.or_else(first_part).unwrap_or(Ix::MAX), position.is_some());
        (order, Box::new(Described::of(draft, position.map(|ix| &graph.nodes[ix]), modules, graph)))
    });
    let mut placed: Vec<_> = placed.collect();
    placed.sort_by_key(|(order, _)| *order);
    placed.into_iter().map(|(_, described)| *described).collect()
}

impl Described {
    fn of(mut draft: Draft, vertex: Option<&Vertex>, modules: &[DeclaredModule], graph: &Graph) -> Self {
        let derived_from = draft.derivation.take().map(Source::Derived);
        let ids = |references: &[Reference]| references.iter().map(|it| it.id.clone()).collect::<Vec<_>>();
        let digest = |it: &Declaration| digests::of_declaration(it, digests::of_fields(&it.fields));
        let path = vertex.filter(|_| !graph.sensitive_paths.is_empty()).and_then(Vertex::managed).map(|it| it.path());
        let whole = || {
            let parts = &graph.composites.get(&draft.first.id).filter(|_| draft.is_part)?.parts;
            graph.nodes[*parts.first()?].part_of.clone()
        };
        let part_of = vertex.map_or_else(whole, |vertex| vertex.part_of.clone());
        let described = Self {
            id: draft.first.id.clone(),
            module: modules[draft.first.module].name.clone(),
            origin: draft.first.origin(),
            part_of,
            options: draft.others.iter().map(|it| it.options).fold(draft.first.options, merge::options),
            after: draft.declarations().flat_map(|it| ids(&it.after)).collect(),
            notify: draft.declarations().flat_map(|it| ids(&it.notify)).collect(),
            declared: vertex
                .map_or_else(|| Digest::of_parts(draft.declarations().map(digest)), |vertex| vertex.declared),
            is_at_sensitive_path: path
                .is_some_and(|path| graph.sensitive_paths.with_file_name_of(path).any(|it| it == path)),
            kind: draft.first.kind,
            says_sensitive: draft.declarations().any(|it| it.sensitive),
            lives: draft.declarations().filter_map(|it| it.live.clone()).collect(),
            derived_from,
            fields: Fields::default(),
        };
        Self { fields: draft.into_fields(), ..described }
    }

    pub fn reads_a_secret(&self) -> bool {
        self.lives.iter().any(|live| live.uses.secret)
    }

    /// Whether the text that the site itself has for it is to be kept from view.
    pub fn is_private(&self) -> bool {
        let relations = KINDS.get(self.kind).and_then(|kind| kind.relations(self.id.name(), &self.fields).ok());
        self.says_sensitive
            || self.fields.bool("sensitive") == Some(true)
            || (!self.reads_a_secret() && (self.is_at_sensitive_path || relations.is_some_and(|it| it.sensitive)))
    }

    /// Its conditions that read the world, as they are written.
    pub fn conditions(&self) -> Vec<String> {
        self.lives.first().map(|live| live.conditions().iter().map(|expr| expr.source()).collect()).unwrap_or_default()
    }

    /// Of its conditions that read the world, with all that they name.
    pub fn conditions_digest(&self) -> Option<Digest> {
        self.lives.first()?.when_digest()
    }

    /// A deferred field as it is written, and a digest of that with all that it names.
    pub fn template_of(&self, field: &str) -> Option<(String, Digest)> {
        let lives = self.lives.iter().filter(|_| self.derived_from.is_none());
        lives.into_iter().find_map(|live| Some((live.field(field)?.source(), live.field_digest(field)?)))
    }

    /// Renders a deferred field, whatever the conditions say.
    pub fn render(&self, field: &str, reads: &Arc<dyn Reads>) -> Result<Option<Value>, Option<Stop>> {
        match &self.derived_from {
            Some(source) => Ok(source.fields(&self.id, schemas()[self.kind], reads)?.get(field).cloned()),
            None => Ok(self.lives.iter().find_map(|live| live.render_field(field, reads)).ok_or(None)??),
        }
    }
}
