//! Renders a resource that reads the world.

use std::sync::Arc;

use super::{digests, merge};
use crate::model::{Digest, Entry, FieldError, Fields, Id, KindSchema, Origin, Subject};
use crate::render::{Reads, Stop};
use crate::resource::{AnyKind, Child, KINDS, Parts, Resource, composite_at, schemas};
use crate::site::{Live, Secrets};

#[derive(Clone, Debug)]
pub struct Rendered {
    pub resource: Resource,
    /// Of the rendered fields. Never stored as it is when `sensitive`.
    pub digest: Digest,
    pub sensitive: bool,
}

#[derive(Debug)]
pub enum Rendering {
    Ready(Rendered),
    /// Its `when` is false.
    Suspended,
    Waiting(Vec<Subject>),
    Failed(String),
}

/// All that rendering one resource needs.
pub(super) struct Recipe {
    pub id: Id,
    pub kind: &'static dyn AnyKind,
    pub origin: Origin,
    pub source: Source,
    /// Whatever it reads.
    pub sensitive: bool,
}

/// Where a resource's fields come from.
pub(super) enum Source {
    /// Its declarations, with their deferred fields.
    Declared(Vec<(Fields, Option<Arc<Live>>)>),
    Derived(Box<Derivation>),
}

/// A part's fields are found by rendering its whole, and expanding that again.
#[derive(Clone)]
pub(super) struct Derivation {
    pub whole: Arc<Whole>,
    /// The entry of the whole's tree that the part stands for.
    pub entry: Option<(String, Entry)>,
}

pub(super) struct Whole {
    pub id: Id,
    /// A position in the list of schemas.
    pub kind: usize,
    pub source: Source,
}

/// Why a resource has no rendering.
enum Halt {
    Suspended,
    Stopped(Stop),
    Invalid(Vec<FieldError>),
}

/// The parts of a composite resource, or those that stand for one entry of a resource's tree.
pub(super) fn parts_of(
    kind: usize,
    name: &str,
    fields: &Fields,
    entry: Option<&(String, Entry)>,
) -> Result<Parts, Vec<FieldError>> {
    if let Some(composite) = composite_at(kind) {
        return composite.expand(name, fields);
    }
    let entries = entry.map_or(&[][..], std::slice::from_ref);
    Ok(Parts { children: KINDS[kind].expand(name, fields, entries), ..Parts::default() })
}

/// The position of a part's kind in the list of schemas, and its id.
pub(super) fn identify(child: &Child) -> Result<(usize, Id), FieldError> {
    let kind = schemas().iter().position(|schema| schema.kind == child.kind);
    let kind = kind.ok_or_else(|| FieldError::whole(format!("the kind {} is not in the registry", child.kind)))?;
    let name = (schemas()[kind].canonical)(&child.name).map_err(FieldError::whole)?;
    Ok((kind, Id::new(child.kind, &name)))
}

impl Source {
    /// Its fields as rendered, or what stopped a template if that is why there are none.
    pub fn fields(&self, id: &Id, schema: &KindSchema, reads: &Arc<dyn Reads>) -> Result<Fields, Option<Stop>> {
        let stop = |halt| if let Halt::Stopped(stop) = halt { Some(stop) } else { None };
        self.render(id, schema, reads, &mut Secrets::default()).map_err(stop)
    }

    fn render(
        &self,
        id: &Id,
        schema: &KindSchema,
        reads: &Arc<dyn Reads>,
        secrets: &mut Secrets,
    ) -> Result<Fields, Halt> {
        match self {
            Self::Declared(declarations) => {
                let mut holding = Vec::new();
                for (fields, live) in declarations {
                    holding.extend(match live {
                        Some(live) => live.render(fields, reads, secrets).map_err(Halt::Stopped)?,
                        None => Some(fields.clone()),
                    });
                }
                if holding.is_empty() {
                    return Err(Halt::Suspended);
                }
                let differs = |field| vec![FieldError::at(field, "the modules that declare it do not agree")];
                merge::fields(schema, &holding).map_err(differs).map_err(Halt::Invalid)
            }
            Self::Derived(derivation) => {
                let whole = &derivation.whole;
                let fields = whole.source.render(&whole.id, schemas()[whole.kind], reads, secrets)?;
                let parts = parts_of(whole.kind, whole.id.name(), &fields, derivation.entry.as_ref());
                let is_this = |child: &Child| identify(child).is_ok_and(|(_, other)| other == *id);
                let child = parts.map_err(Halt::Invalid)?.children.into_iter().find(is_this);
                child.map(|child| child.fields).ok_or(Halt::Suspended)
            }
        }
    }
}

impl Recipe {
    pub fn render(&self, reads: Arc<dyn Reads>) -> Rendering {
        let mut secrets = Secrets::default();
        let fields = self.source.render(&self.id, self.kind.schema(), &reads, &mut secrets);
        let sensitive = self.sensitive || secrets.read;
        let (headline, cause) = match fields.and_then(|fields| self.parse(&fields, sensitive).map_err(Halt::Invalid)) {
            Ok(rendered) => return Rendering::Ready(rendered),
            Err(Halt::Suspended) => return Rendering::Suspended,
            Err(Halt::Stopped(Stop::Waiting(subjects))) => return Rendering::Waiting(subjects),
            Err(Halt::Stopped(Stop::Failed(fault))) => {
                if let Some(reason) = secrets.unopened {
                    return Rendering::Failed(reason);
                }
                let help = fault.help.as_ref().map(|help| format!("; {help}")).unwrap_or_default();
                (format!("the template at {} cannot be rendered", fault.place), format!("{}{help}", fault.message))
            }
            Err(Halt::Invalid(errors)) => {
                let field = errors.iter().find_map(|error| error.field);
                let what = field.map_or("the resource".into(), |field| format!("`{field}`"));
                let causes: Vec<_> = errors.into_iter().map(|error| error.message).collect();
                (format!("{what} at {} is not valid with the values that it reads", self.origin), causes.join("\n"))
            }
        };
        // The cause may quote a value, so it never goes on the first line, and nowhere if that may be a secret.
        let cause = if sensitive { "the cause is not shown, since it may quote a secret" } else { &cause };
        Rendering::Failed(format!("{headline}\n{cause}"))
    }

    fn parse(&self, fields: &Fields, read_a_secret: bool) -> Result<Rendered, Vec<FieldError>> {
        let sensitive = self.kind.relations(self.id.name(), fields)?.sensitive || read_a_secret;
        Ok(Rendered {
            resource: self.kind.parse(self.id.name(), fields)?,
            digest: digests::of_fields(fields),
            sensitive,
        })
    }
}
