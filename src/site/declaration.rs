//! What a site declares for one node, before anything is known of how its resources relate.

use std::collections::HashSet;
use std::sync::Arc;

use super::document::{Written, get};
use super::shape;
use crate::model::{Digest, Facts, Field, Fields, Id, ModuleName, Options, Settings};
use crate::render::{Datum, Expr, Run, Stop, Uses, value};
use crate::source::{Fault, Place};

/// For one node, counting those that `for_each` and trees make.
pub const MAX_RESOURCES: usize = 1_000_000;

pub fn too_many_resources(place: Place) -> Fault {
    Fault::new(place, format!("the site has more than the limit of {MAX_RESOURCES} resources for one node"))
}

#[derive(Default)]
pub struct Declared<'a> {
    pub settings: Settings,
    pub modules: Vec<DeclaredModule>,
    pub declarations: Vec<Declaration<'a>>,
    /// Declared, but left out by `when` or by an error. It is no error to refer to one.
    pub left_out: HashSet<Id>,
    /// Some of the site could not be read, so a reference to nothing may be to that.
    pub incomplete: bool,
    /// Those that templates name.
    pub facts: Facts,
    pub warnings: Vec<String>,
    /// The bytes of the values so far.
    pub(super) weight: usize,
}

pub struct DeclaredModule {
    pub name: ModuleName,
    pub external: bool,
}

#[derive(Clone)]
pub struct Declaration<'a> {
    pub id: Id,
    /// A position in the list of kinds.
    pub kind: usize,
    /// A position in [`Declared::modules`].
    pub module: usize,
    pub options: Options,
    pub after: Vec<Reference>,
    pub notify: Vec<Reference>,
    /// In the order of the kind's schema.
    pub fields: Fields,
    /// `None` unless it reads the world.
    pub live: Option<Arc<Live>>,
    /// `None` unless it has a template file or reads the world.
    pub templated: Option<Box<Templated>>,
    pub(super) file: &'a Place,
    pub(super) written: &'a Written,
}

#[derive(Clone, Debug)]
pub struct Reference {
    pub id: Id,
    pub place: Place,
}

#[derive(Clone)]
pub struct Templated {
    /// Of the unrendered templates and the vars that they use.
    pub digest: Digest,
    /// The template of its content, if it is a file with one.
    pub content: Option<Expr>,
    pub item: Option<Datum>,
}

/// The parts of a declaration that read the world.
#[derive(Debug, Default)]
pub struct Live {
    pub(super) when: Vec<Expr>,
    pub(super) fields: Vec<(&'static Field, Place, Expr)>,
    pub uses: Uses,
}

impl Declaration<'_> {
    /// A resource that this one stands for. It shares the module, the options, the edges and the `when`.
    pub fn child(&self, id: Id, kind: usize, fields: Fields) -> Self {
        Self { id, kind, fields, ..self.clone() }
    }

    pub fn place(&self) -> Place {
        self.file.at(self.written.name.span)
    }

    /// Where a field's value is, or the name if that is not written.
    pub fn place_of(&self, field: Option<&str>) -> Place {
        let value = field.and_then(|field| get(&self.written.fields, field));
        value.map_or_else(|| self.place(), |value| self.file.at(value.span))
    }

    /// Where the site names a field, even if its value is null.
    pub fn mention_of(&self, field: &str) -> Option<Place> {
        let (key, _) = self.written.fields.iter().find(|(key, _)| &*key.name.text == field)?;
        Some(self.file.at(key.span))
    }

    /// Both come from one entry of the site.
    pub fn is_twin_of(&self, other: &Self) -> bool {
        std::ptr::eq(self.written, other.written)
    }
}

impl Live {
    /// `fields` with the deferred ones rendered; `None` while `when` is false.
    pub fn render(&self, fields: &Fields, run: &Arc<Run>) -> Result<Option<Fields>, Stop> {
        for condition in &self.when {
            if !value::truth(&run.evaluate(condition)?) {
                return Ok(None);
            }
        }
        let mut fields = fields.clone();
        let mut waits = Vec::new();
        for (field, place, expr) in &self.fields {
            match run.evaluate(expr) {
                Ok(datum) => {
                    let value = shape::convert(field, &datum, place).map_err(Stop::Failed)?;
                    let at = fields.0.iter().position(|(name, _)| *name == field.name);
                    at.map(|at| fields.0.splice(at..=at, value.map(|value| (field.name, value))));
                }
                Err(Stop::Waiting(subjects)) => {
                    waits.extend(subjects.into_iter().filter(|subject| !waits.contains(subject)).collect::<Vec<_>>());
                }
                Err(failed) => return Err(failed),
            }
        }
        if waits.is_empty() { Ok(Some(fields)) } else { Err(Stop::Waiting(waits)) }
    }

    pub fn expressions(&self) -> impl Iterator<Item = &Expr> {
        self.when.iter().chain(self.fields.iter().map(|(_, _, expr)| expr))
    }
}
