//! One draft for each resource: its declarations, and the parts that it stands for. Drafts become the graph's nodes.

use std::collections::hash_map::Entry;

use foldhash::{HashMap, HashMapExt};

use super::merge;
use super::recipe::{Derivation, Source};
use crate::model::{FieldError, Fields, Id, KindSchema};
use crate::resource::{PartEdge, schemas};
use crate::site::{Declaration, Faults};
use crate::source::Fault;

pub(super) struct Draft<'a> {
    pub first: Declaration<'a>,
    /// Further declarations of the same id.
    pub others: Vec<Declaration<'a>>,
    /// The fields of all the declarations, if there are several and they agree.
    merged: Option<Fields>,
    /// The site does not declare it, but another resource stands for it.
    pub is_part: bool,
    /// It is the directory of an archive or a commit, or an entry of one.
    pub is_unpacked: bool,
    /// For a part whose fields are made from what its whole reads of the world.
    pub derivation: Option<Box<Derivation>>,
    /// `None` unless it stands for other resources.
    pub expansion: Option<Box<Expansion>>,
}

/// Each number is a position in [`Drafts::all`].
#[derive(Default)]
pub(super) struct Expansion {
    /// Without those that a declaration of the site takes the place of.
    pub parts: Vec<usize>,
    pub edges: Vec<PartEdge>,
    pub receivers: Vec<usize>,
}

impl<'a> Draft<'a> {
    pub fn new(first: Declaration<'a>) -> Self {
        Self {
            first,
            others: Vec::new(),
            merged: None,
            is_part: false,
            is_unpacked: false,
            derivation: None,
            expansion: None,
        }
    }

    pub fn declarations(&self) -> impl Iterator<Item = &Declaration<'a>> + Clone {
        std::iter::once(&self.first).chain(&self.others)
    }

    pub fn declarations_mut(&mut self) -> impl Iterator<Item = &mut Declaration<'a>> {
        std::iter::once(&mut self.first).chain(&mut self.others)
    }

    pub fn schema(&self) -> &'static KindSchema {
        schemas()[self.first.kind]
    }

    /// `None` if its declarations disagree.
    pub fn fields(&self) -> Option<&Fields> {
        if self.others.is_empty() { Some(&self.first.fields) } else { self.merged.as_ref() }
    }

    pub fn into_fields(self) -> Fields {
        self.merged.unwrap_or(self.first.fields)
    }

    /// Works out [`Self::fields`], once it has all its declarations.
    pub fn merge(&mut self) -> Result<(), Fault> {
        self.merged = None;
        if !self.others.is_empty() {
            merge::check(self.schema(), &self.declarations().collect::<Vec<_>>())?;
            let merged = merge::fields(self.schema(), self.declarations().map(|it| &it.fields));
            let differs = |field| self.first.fault(Some(field), format!("the declarations of `{field}` disagree"));
            self.merged = Some(merged.map_err(differs)?);
        }
        Ok(())
    }

    pub fn reads_the_world(&self) -> bool {
        self.derivation.is_some() || self.declarations().any(|it| it.live.is_some())
    }

    /// What its fields are rendered from.
    pub fn source(&self) -> Source {
        match &self.derivation {
            Some(derivation) => Source::Derived(derivation.clone()),
            None => Source::Declared(self.declarations().map(|it| (it.fields.clone(), it.live.clone())).collect()),
        }
    }

    /// Reports a kind's objections, each at the declaration that has the field.
    pub fn objections<T>(&self, result: Result<T, Vec<FieldError>>, faults: &mut Faults) -> Option<T> {
        let report = |FieldError { field, message }| {
            let has_field = |it: &&Declaration| field.is_some_and(|field| it.fields.has(field));
            let blamed = self.declarations().find(has_field).unwrap_or(&self.first);
            let fault = blamed.fault(field, message);
            let other = self.declarations().find(|it| it.place() != blamed.place());
            faults.push(other.into_iter().fold(fault, |fault, other| other.as_other_in(fault, None)));
        };
        result.map_err(|errors| errors.into_iter().for_each(report)).ok()
    }
}

pub(super) struct Drafts<'a> {
    pub all: Vec<Draft<'a>>,
    pub index: HashMap<Id, usize>,
    /// Those whose archive or commit has not been unpacked yet.
    pub lacking_trees: Vec<usize>,
}

impl<'a> Drafts<'a> {
    /// Groups declarations by id. They come module by module.
    pub fn new(declarations: Vec<Declaration<'a>>, faults: &mut Faults) -> Self {
        let count = declarations.len();
        let mut drafts =
            Self { all: Vec::with_capacity(count), index: HashMap::with_capacity(count), lacking_trees: Vec::new() };
        for declaration in declarations {
            faults.check(drafts.add(declaration));
        }
        drafts
    }

    fn add(&mut self, declaration: Declaration<'a>) -> Result<(), Fault> {
        let draft = match self.index.entry(declaration.id.clone()) {
            Entry::Occupied(known) => &mut self.all[*known.get()],
            Entry::Vacant(free) => {
                free.insert(self.all.len());
                self.all.push(Draft::new(declaration));
                return Ok(());
            }
        };
        let last = draft.others.last().unwrap_or(&draft.first);
        if last.module == declaration.module && merge::shared_list(draft.schema()).is_none() {
            let id = &declaration.id;
            let (message, help) = match last.place() == declaration.place() {
                true => (format!("`for_each` gives {id} twice"), "use `item` in the name, with no item repeated"),
                false => {
                    (format!("{id} is declared twice, here and at {}", last.place()), "keep one, or give each a `when`")
                }
            };
            return Err(declaration.fault(None, message).help(help.to_owned()));
        }
        draft.others.push(declaration);
        Ok(())
    }

    /// The resources that a reference to this draft means: itself unless it is a composite, and all its parts.
    pub fn members(&self, index: usize) -> Vec<usize> {
        let draft = &self.all[index];
        let parts = draft.expansion.iter().flat_map(|expansion| &expansion.parts);
        let mut members: Vec<usize> = parts.flat_map(|part| self.members(*part)).collect();
        members.extend((!draft.schema().capabilities.composite).then_some(index));
        members
    }

    /// The resources that a notification to this draft goes to.
    pub fn receivers(&self, index: usize) -> Vec<usize> {
        let draft = &self.all[index];
        if !draft.schema().capabilities.composite {
            return vec![index];
        }
        draft
            .expansion
            .iter()
            .flat_map(|expansion| &expansion.receivers)
            .flat_map(|part| self.receivers(*part))
            .collect()
    }
}
