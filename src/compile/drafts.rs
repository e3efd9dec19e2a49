//! From declarations to one draft per resource: ids made unique, shared ones merged, and trees expanded.

use std::collections::hash_map::Entry;
use std::ops::Range;

use foldhash::{HashMap, HashMapExt, HashSet};

use crate::model::{Fields, Id, KindSchema, Merging, Shape, Value};
use crate::resource::KINDS;
use crate::site::{Declaration, Faults, MAX_RESOURCES, too_many_resources};
use crate::source::{Fault, Tree, paths};

pub(super) struct Draft<'a> {
    pub first: Declaration<'a>,
    /// Further declarations of the same id, for a kind that merges.
    pub others: Vec<Declaration<'a>>,
    /// The drafts that stand for the entries of its tree.
    pub children: Range<usize>,
}

impl<'a> Draft<'a> {
    fn new(first: Declaration<'a>) -> Self {
        Self { first, others: Vec::new(), children: 0..0 }
    }

    pub fn declarations(&self) -> impl Iterator<Item = &Declaration<'a>> {
        std::iter::once(&self.first).chain(&self.others)
    }
}

#[derive(Default)]
pub(super) struct Drafts<'a> {
    pub all: Vec<Draft<'a>>,
    pub index: HashMap<Id, usize>,
}

impl<'a> Drafts<'a> {
    pub fn new(declarations: Vec<Declaration<'a>>, tree: &dyn Tree, faults: &mut Faults) -> Self {
        let count = declarations.len();
        let mut drafts = Self { all: Vec::with_capacity(count), index: HashMap::with_capacity(count) };
        for declaration in declarations {
            faults.check(drafts.add(declaration));
        }
        drafts.expand_trees(tree, faults);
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
        let (id, schema) = (&declaration.id, KINDS[declaration.kind].schema());
        let adds_up = schema.fields.iter().find(|field| field.merging == Merging::Union).map(|field| field.name);
        if adds_up.is_none() {
            let (message, help) = match draft.first.is_twin_of(&declaration) {
                true => (format!("`for_each` gives {id} twice"), "use `item` in the name, with no item repeated"),
                false => (
                    format!("{id} is declared twice, here and at {}", draft.first.place()),
                    "keep one, or give each a `when`",
                ),
            };
            return Err(Fault::new(declaration.place(), message).help(help.to_owned()));
        }
        for earlier in draft.declarations() {
            if let Err(field) = merge(schema, [&earlier.fields, &declaration.fields]) {
                let message = format!("`{field}` of {id} differs from that at {}", earlier.place_of(Some(field)));
                let help = format!("modules may add to `{}`; other fields must agree", adds_up.unwrap_or_default());
                return Err(Fault::new(declaration.place_of(Some(field)), message).help(help));
            }
        }
        draft.others.push(declaration);
        Ok(())
    }

    fn expand_trees(&mut self, tree: &dyn Tree, faults: &mut Faults) {
        let source = |(index, draft): (usize, &Draft)| {
            let field = KINDS[draft.first.kind].schema().fields.iter().find(|field| field.shape == Shape::Tree)?;
            Some((index, field.name, draft.first.fields.text(field.name)?.to_owned()))
        };
        let mut trees: Vec<_> = self.all.iter().enumerate().filter_map(source).collect();
        if trees.is_empty() {
            return;
        }
        // Where one tree is copied into another, the inner one wins.
        trees.sort_by_key(|(index, ..)| std::cmp::Reverse(self.all[*index].first.id.name().matches('/').count()));
        let mut taken: HashSet<String> = self.all.iter().map(|draft| draft.first.id.name().to_owned()).collect();
        for (index, field, dir) in trees {
            let start = self.all.len();
            faults.check(self.expand(index, field, &dir, tree, &mut taken));
            self.all[index].children = start..self.all.len();
        }
    }

    fn expand(
        &mut self,
        index: usize,
        field: &str,
        dir: &str,
        tree: &dyn Tree,
        taken: &mut HashSet<String>,
    ) -> Result<(), Fault> {
        let mut parent = self.all[index].first.clone();
        let fields = std::mem::take(&mut parent.fields);
        if let Some((live, _)) = fields.0.iter().find(|(_, value)| *value == Value::Deferred) {
            return Err(Fault::new(
                parent.place_of(Some(live)),
                format!("`{live}` of a copied tree cannot read the world"),
            ));
        }
        let room = MAX_RESOURCES.saturating_sub(self.all.len());
        let entries =
            paths::walk(tree, dir, room).map_err(|error| Fault::path(parent.place_of(Some(field)), &error, tree))?;
        if entries.len() > room {
            return Err(too_many_resources(parent.place()));
        }
        for child in KINDS[parent.kind].expand(parent.id.name(), &fields, &entries) {
            let kind = KINDS.iter().position(|kind| kind.schema().kind == child.kind).unwrap_or(parent.kind);
            let name = (KINDS[kind].schema().canonical)(&child.name);
            let name = name.map_err(|cause| Fault::new(parent.place_of(Some(field)), cause))?;
            let id = Id::new(child.kind, &name);
            if taken.insert(name) {
                self.index.insert(id.clone(), self.all.len());
                self.all.push(Draft::new(parent.child(id, kind, child.fields)));
            }
        }
        Ok(())
    }
}

/// The fields of several declarations of one id. It fails with the name of a field on which they differ.
pub(super) fn merge<'f>(
    schema: &KindSchema,
    parts: impl IntoIterator<Item = &'f Fields>,
) -> Result<Fields, &'static str> {
    let mut merged = Fields::default();
    for (name, value) in parts.into_iter().flat_map(|fields| &fields.0) {
        match (merged.0.iter_mut().find(|(known, _)| known == name), value) {
            (None, _) => merged.0.push((name, value.clone())),
            (Some((_, known)), _) if *known == Value::Deferred || *value == Value::Deferred => *known = Value::Deferred,
            (Some((_, Value::List(known))), Value::List(more))
                if schema.fields.iter().any(|field| field.name == *name && field.merging == Merging::Union) =>
            {
                let new: Vec<_> = more.iter().filter(|item| !known.contains(item)).cloned().collect();
                known.extend(new);
            }
            (Some((_, known)), _) if known == value => {}
            _ => return Err(name),
        }
    }
    Ok(merged)
}
