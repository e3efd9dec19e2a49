//! Replaces trees and composite resources by their parts, and those by theirs, until only plain resources are left.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::sync::Arc;

use foldhash::HashMap;

use super::digests;
use super::drafts::{Draft, Drafts, Expansion};
use super::graph::Download;
use super::packed;
use super::recipe::{Derivation, Whole, identify, parts_of};
use crate::model::{Body, Content, Digest, Entry, FieldError, Fields, Naming, Shape, Value};
use crate::resource::{Child, PartEdge, schemas};
use crate::site::{Declaration, Faults, MAX_RESOURCES, SHA256, too_many_resources};
use crate::source::{Fault, Tree, paths};

/// Of parts within parts.
const MAX_DEPTH: usize = 8;

pub(super) struct Expander<'e, 'a> {
    tree: &'e dyn Tree,
    downloads: &'e BTreeMap<String, Content>,
    faults: &'e mut Faults,
    drafts: Drafts<'a>,
    waiting: BinaryHeap<Turn>,
    /// The drafts whose names are paths, by path. It is filled only if there is something to expand.
    at_path: HashMap<String, usize>,
    missing: Vec<Download>,
    warnings: &'e mut Vec<String>,
}

/// A draft that is still to be expanded. The greatest goes first, and whoever is first to make a part keeps it. So a
/// composite's part wins over an entry of a tree, and a tree that is copied into another wins over the outer one.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Turn {
    is_composite: bool,
    slashes: usize,
    draft: Reverse<usize>,
    depth: usize,
}

/// What all the parts of one draft are made from.
struct Parent<'a> {
    declarations: Vec<Declaration<'a>>,
    is_composite: bool,
    is_unpacked: bool,
    depth: usize,
    /// For the parts that depend on what it reads of the world, with the digest of its fields as they are at load.
    whole: Option<(Arc<Whole>, Digest)>,
}

impl<'e, 'a> Expander<'e, 'a> {
    /// The drafts of these declarations and of all their parts, and the downloads that they lack.
    pub fn run(
        declarations: Vec<Declaration<'a>>,
        tree: &'e dyn Tree,
        downloads: &'e BTreeMap<String, Content>,
        faults: &'e mut Faults,
        warnings: &'e mut Vec<String>,
    ) -> (Drafts<'a>, Vec<Download>) {
        let drafts = Drafts::new(declarations, faults);
        let mut expander = Self {
            tree,
            downloads,
            faults,
            drafts,
            waiting: BinaryHeap::new(),
            at_path: HashMap::default(),
            missing: Vec::new(),
            warnings,
        };
        (0..expander.drafts.all.len()).for_each(|index| expander.prepare(index, 0));
        if !expander.waiting.is_empty() {
            let paths = expander
                .drafts
                .all
                .iter()
                .zip(0..)
                .filter(|(draft, _)| draft.schema().capabilities.naming == Naming::Path);
            expander.at_path = paths.map(|(draft, index)| (draft.first.id.name().to_owned(), index)).collect();
        }
        while let Some(turn) = expander.waiting.pop() {
            let expanded = expander.expand(turn);
            expander.faults.check(expanded);
        }
        // Some parts have gained declarations since they were prepared.
        for draft in expander.drafts.all.iter_mut().filter(|draft| draft.is_part) {
            expander.faults.check(draft.merge());
        }
        (expander.drafts, expander.missing)
    }

    /// Settles a draft's fields, and gives it a turn if it has parts.
    fn prepare(&mut self, index: usize, depth: usize) {
        let draft = &mut self.drafts.all[index];
        self.missing.extend(take_download(draft, self.downloads));
        self.faults.check(draft.merge());
        let is_composite = draft.schema().capabilities.composite;
        draft.is_unpacked |= packed::tree_of(draft).is_some();
        if is_composite || tree_of(draft).is_some() || packed::tree_of(draft).is_some() {
            let slashes = draft.first.id.name().matches('/').count();
            self.waiting.push(Turn { is_composite, slashes, draft: Reverse(index), depth });
        }
    }

    fn expand(&mut self, Turn { is_composite, draft: Reverse(index), depth, .. }: Turn) -> Result<(), Fault> {
        let draft = &self.drafts.all[index];
        let Some(fields) = draft.fields().cloned() else { return Ok(()) };
        if depth == MAX_DEPTH {
            return Err(draft.first.fault(None, format!("its parts are nested past the limit of {MAX_DEPTH} levels")));
        }
        let entries: Vec<_> =
            if is_composite { vec![None] } else { self.entries(index)?.into_iter().map(Some).collect() };
        let draft = &self.drafts.all[index];
        let id = draft.first.id.clone();
        let kind = draft.first.kind;
        let whole = || Arc::new(Whole { id: id.clone(), kind, source: draft.source() });
        let parent = Parent {
            declarations: draft.declarations().cloned().collect(),
            is_composite,
            is_unpacked: draft.is_unpacked,
            depth,
            whole: fields.any_deferred().then(|| (whole(), digests::of_fields(&fields))),
        };
        let mut expansion = Expansion::default();
        for entry in &entries {
            let parts = parts_of(kind, id.name(), &fields, entry.as_ref());
            let Some(parts) = self.drafts.all[index].objections(parts, self.faults) else { return Ok(()) };
            let mut made = Vec::with_capacity(parts.children.len());
            for child in parts.children {
                let (part, is_its_own) = self.add_part(&parent, child, entry.as_ref())?;
                expansion.parts.extend(is_its_own.then_some(part));
                self.drafts.all[part].is_unpacked |= is_its_own && self.drafts.all[index].is_unpacked;
                made.push(part);
            }
            let between_drafts = |edge: &PartEdge| PartEdge { first: made[edge.first], then: made[edge.then], ..*edge };
            expansion.edges.extend(parts.edges.iter().map(between_drafts));
            expansion.receivers.extend(parts.receivers.iter().map(|receiver| made[*receiver]));
        }
        self.drafts.all[index].expansion = Some(Box::new(expansion));
        Ok(())
    }

    /// What is in the tree that a draft copies, by path from that tree.
    fn entries(&mut self, index: usize) -> Result<Vec<(String, Entry)>, Fault> {
        let draft = &self.drafts.all[index];
        if let Some(tree) = packed::tree_of(draft) {
            let listing = self.tree.unpacked(&tree.key()).cloned();
            self.drafts.lacking_trees.extend(listing.is_none().then_some(index));
            return Ok(listing.unwrap_or_default());
        }
        let Some((field, dir)) = tree_of(draft) else { return Ok(Vec::new()) };
        let room = MAX_RESOURCES.saturating_sub(self.drafts.all.len());
        let place = draft.first.place_of(Some(field));
        let unreadable = |error| draft.first.with_usage(Fault::path(place.clone(), &error, self.tree));
        let entries = paths::walk(self.tree, dir, room).map_err(unreadable)?;
        if entries.len() > room {
            return Err(too_many_resources(draft.first.place()));
        }
        self.warnings
            .extend(paths::mode_warning(self.tree, dir, &entries).map(|warning| format!("{place}: {warning}")));
        Ok(entries)
    }

    /// The draft that stands for `child`, and whether that is a part of `parent` and not something in its place.
    fn add_part(
        &mut self,
        parent: &Parent<'a>,
        child: Child,
        entry: Option<&(String, Entry)>,
    ) -> Result<(usize, bool), Fault> {
        let first = &parent.declarations[0];
        let (kind, id) = identify(&child).map_err(|FieldError { message, .. }| first.fault(None, message))?;
        let is_path = schemas()[kind].capabilities.naming == Naming::Path;
        let same_object = if is_path { self.at_path.get(id.name()) } else { self.drafts.index.get(&id) }.copied();
        let mut declarations = parent.declarations.iter().map(|it| it.child(id.clone(), kind, child.fields.clone()));
        let whole = parent.whole.as_ref().filter(|_| child.fields.any_deferred());
        if let Some(index) = same_object {
            let known = &mut self.drafts.all[index];
            if parent.is_unpacked && whole.is_none() && known.first.id == id && only_adjusts(known, &child) {
                let mut rest = child.fields.clone();
                rest.0.retain(|(field, _)| known.declarations().all(|it| !it.fields.has(field)));
                known.others.extend(parent.declarations.iter().map(|it| it.child(id.clone(), kind, rest.clone())));
                return known.merge().map(|()| (index, true));
            } else if !known.is_part || !parent.is_composite {
                return Ok((index, false));
            } else if known.first.id != id || known.derivation.is_some() || whole.is_some() || known.expansion.is_some()
            {
                let message =
                    format!("{} and another resource both have {id} as a part, and cannot share it", first.id);
                return Err(known.first.as_other_in(first.fault(None, message), None));
            }
            // A part that two wholes share cannot take their edges, since one whole may come after the other.
            known.others.extend(declarations);
            for declaration in known.declarations_mut() {
                declaration.after.clear();
                declaration.notify.clear();
            }
            return Ok((index, true));
        }
        let index = self.drafts.all.len();
        let Some(own) = declarations.next().filter(|_| index < MAX_RESOURCES) else {
            return Err(too_many_resources(first.place()));
        };
        let mut draft = Draft::new(own);
        draft.others.extend(declarations);
        draft.is_part = true;
        if let Some((whole, fields)) = whole {
            draft.derivation = Some(Box::new(Derivation { whole: whole.clone(), entry: entry.cloned() }));
            // What it renders to also depends on the whole's other fields.
            for templated in draft.declarations_mut().filter_map(|it| it.templated.as_mut()) {
                templated.digest = Digest::of_parts([templated.digest, *fields]);
            }
        }
        self.at_path.extend(is_path.then(|| (id.name().to_owned(), index)));
        self.drafts.index.insert(id, index);
        self.drafts.all.push(draft);
        self.prepare(index, parent.depth + 1);
        Ok((index, true))
    }
}

/// Whether the site declares a file of an archive only to give it a mode, an owner or the like. Taking the entry's place
/// would leave that file empty.
fn only_adjusts(declared: &Draft, entry: &Child) -> bool {
    let gives_content = |shape| matches!(shape, Shape::Inline | Shape::Source | Shape::Template | Shape::Download);
    let contents = || declared.schema().fields.iter().filter(|field| gives_content(field.shape));
    let says_more =
        |fields: &Fields| contents().any(|it| fields.has(it.name)) || fields.text("state") == Some("absent");
    !declared.is_part && says_more(&entry.fields) && !declared.declarations().any(|it| says_more(&it.fields))
}

/// The field that names a tree for the draft to copy, and the tree's path in the site.
fn tree_of<'d>(draft: &'d Draft) -> Option<(&'static str, &'d str)> {
    let field = draft.schema().fields.iter().find(|field| field.shape == Shape::Tree)?;
    Some((field.name, draft.fields()?.text(field.name)?))
}

/// Puts a download's bytes in place of its address if they are at hand, and otherwise asks for them.
fn take_download(draft: &mut Draft, downloads: &BTreeMap<String, Content>) -> Option<Download> {
    let is_download = |shape| matches!(shape, Shape::Download | Shape::SourceOrDownload);
    let field = draft.schema().fields.iter().find(|field| is_download(field.shape))?.name;
    let url = draft.declarations().find_map(|it| it.fields.text(field))?.trim().to_owned();
    let sha256 = draft.declarations().find_map(|it| it.fields.text(SHA256))?.trim().to_ascii_lowercase();
    let Some(content) = downloads.get(&sha256) else {
        return Some(Download { id: draft.first.id.clone(), url, sha256, timeout: draft.first.options.timeout });
    };
    for declaration in draft.declarations_mut().filter(|it| it.fields.text(field).is_some()) {
        declaration.fields = std::mem::take(&mut declaration.fields).with(field, Value::Body(Body::blob(*content)));
    }
    None
}
