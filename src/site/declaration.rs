//! What a site declares for one node, before anything is known of how its resources relate.

use std::collections::HashSet;
use std::sync::Arc;

use super::document::{Written, get};
use super::live::{self, Live};
use crate::model::{Digest, Facts, Fields, Id, ModuleName, Options, Origin, Settings};
use crate::render::{Datum, Expr};
use crate::source::{Fault, Note, Place};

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
    /// Some template names the node.
    pub names_node: bool,
    pub warnings: Vec<String>,
    /// The bytes of the values so far.
    pub(super) weight: usize,
}

/// One instance of a module.
pub struct DeclaredModule {
    pub name: ModuleName,
    /// The name of its directory in `modules/`, and where it is first used; `None` for the site's own resources.
    pub used: Option<(String, Place)>,
    pub external: bool,
    /// What all its resources wait for: the modules that it needs, and the `after` of the entries that use it.
    pub after: Vec<Reference>,
}

#[derive(Clone)]
pub struct Declaration<'a> {
    pub id: Id,
    /// A position in the list of kinds.
    pub kind: usize,
    /// A position in [`Declared::modules`].
    pub module: usize,
    pub options: Options,
    /// It is, or is a part of, a composite resource with `sensitive: true`.
    pub sensitive: bool,
    pub after: Vec<Reference>,
    pub notify: Vec<Reference>,
    /// In the order of the kind's schema.
    pub fields: Fields,
    /// `None` unless it reads the world.
    pub live: Option<Arc<Live>>,
    /// `None` unless it has a template file or reads the world.
    pub templated: Option<Box<Templated>>,
    /// Where its instance is used, if errors are to show that.
    pub usage: Option<Arc<Note>>,
    pub(super) file: &'a Place,
    /// `None` for one that the site only implies. Its place is then `file`.
    pub(super) written: Option<&'a Written>,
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

impl Templated {
    pub(super) fn of(content: Option<Expr>, live: Option<&Live>, item: Option<Datum>) -> Option<Box<Self>> {
        if content.is_none() && live.is_none() {
            return None;
        }
        let digest = live::digest(content.iter().chain(live.into_iter().flat_map(Live::expressions)));
        Some(Box::new(Self { digest, content, item }))
    }
}

impl<'a> Declaration<'a> {
    /// A resource that is written nowhere, has no fields, and leaves nothing to take back.
    pub(super) fn implied(id: Id, kind: usize, module: usize, place: &'a Place) -> Self {
        Self {
            id,
            kind,
            module,
            options: Options { keep: true, ..Options::default() },
            sensitive: false,
            after: Vec::new(),
            notify: Vec::new(),
            fields: Fields::default(),
            live: None,
            templated: None,
            usage: None,
            file: place,
            written: None,
        }
    }

    /// A resource that this one stands for. It shares the module, the options, the edges and the `when`. It reads
    /// what this one's fields read only if some of `fields` are deferred.
    pub fn child(&self, id: Id, kind: usize, fields: Fields) -> Self {
        let live =
            if fields.any_deferred() { self.live.clone() } else { self.live.as_ref().and_then(Live::when_alone) };
        Self {
            id,
            kind,
            fields,
            templated: Templated::of(None, live.as_deref(), None),
            live,
            after: self.after.clone(),
            notify: self.notify.clone(),
            usage: self.usage.clone(),
            ..*self
        }
    }

    pub fn place(&self) -> Place {
        self.written.map_or_else(|| self.file.clone(), |written| self.file.at(written.name.span))
    }

    pub fn origin(&self) -> Origin {
        self.place().into()
    }

    /// Where a field's value is, or the name if that is not written.
    pub fn place_of(&self, field: Option<&str>) -> Place {
        let value = field.zip(self.written).and_then(|(field, written)| get(&written.fields, field));
        value.map_or_else(|| self.place(), |value| self.file.at(value.span))
    }

    /// Where the site names a field, even if its value is null.
    pub fn mention_of(&self, field: &str) -> Option<Place> {
        let (key, _) = self.written?.fields.iter().find(|(key, _)| &*key.name.text == field)?;
        Some(self.file.at(key.span))
    }

    /// An error at one of its fields, or at its name. It also shows where its instance is used.
    pub fn fault(&self, field: Option<&str>, message: impl Into<String>) -> Fault {
        self.with_usage(Fault::new(self.place_of(field), message))
    }

    pub fn with_usage(&self, fault: Fault) -> Fault {
        fault.note(self.usage.as_deref().cloned())
    }

    /// Shows this declaration, and where its instance is used, with an error that is found in another.
    pub fn as_other_in(&self, fault: Fault, field: Option<&str>) -> Fault {
        self.with_usage(fault.note(Note { place: self.place_of(field), label: "the other declaration".to_owned() }))
    }
}
