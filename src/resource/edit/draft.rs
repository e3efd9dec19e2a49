//! What a batch of edits makes of one file, which is then written once.
//!
//! Each edit works on the text that the one before it has left. That parses the file for every edit, so many edits are
//! made as one. Where taking their keys back by name gives the same bytes, a rollback needs no positions. Where they
//! remove keys, the last of them keeps the positions for all.

use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Context, Result};

use super::difference::Difference;
use super::document::{Action, Document};
use super::file::Found;
use super::history::History;
use super::record::{Record, Records};
use super::rivals::Rivals;
use super::spec::Spec;
use super::undo::Edited;
use super::undo_groups::MANY;
use crate::model::Body;
use crate::resource::{Cx, Item, path};

#[derive(Debug)]
pub struct Live {
    pub file: Arc<Found>,
    /// `None` if the file is as this edit declares it.
    pub new: Option<Arc<NewVersion>>,
    pub difference: Difference,
    pub edited: Edited,
    pub history: Arc<History>,
}

/// What the file is to hold.
#[derive(Debug)]
pub struct NewVersion {
    pub body: Body,
    /// How many edits have a part in it. It is of no use without all of them.
    pub edits: usize,
}

/// One edit's part in the new version.
struct Part {
    changes_file: bool,
    difference: Difference,
    edited: Edited,
}

struct Draft<'a> {
    cx: &'a Cx<'a>,
    history: &'a History,
    rivals: &'a Rivals<'a>,
    file: Arc<Found>,
    as_found: Rc<Document>,
    /// `None` until an edit has changed something.
    body: Option<Body>,
    /// The latest text, if it has been parsed.
    document: Option<Rc<Document>>,
    /// The edits that have had their turn, and have not failed.
    earlier: Vec<&'a Spec>,
    /// The maps that those have made or have found empty.
    made_maps: Records,
    is_file_made: bool,
}

/// `items` have one format, and their paths lead to one file. It gives a result for each, in order.
pub fn observe<'a>(
    cx: &'a Cx<'a>,
    history: &'a Arc<History>,
    rivals: &'a Rivals<'a>,
    items: &[&'a Item<Spec>],
) -> Result<Vec<Result<Live>>> {
    let mut file = Found::read(&items[0].spec.path)?;
    if let Some(left) = cx.keeper.after_drops(&file.path) {
        file.bytes = left.to_vec();
    }
    let file = Arc::new(file);
    let as_found = Rc::new(file.parse(items[0].spec.format)?);
    let document = Some(as_found.clone());
    let (body, earlier, made_maps, is_file_made) = Default::default();
    let mut draft =
        Draft { cx, history, rivals, file: file.clone(), as_found, body, document, earlier, made_maps, is_file_made };
    let parts = draft.add(items);
    let edits = parts.iter().flatten().filter(|part| part.changes_file).count();
    let version = draft.body.map(|body| Arc::new(NewVersion { body, edits }));
    let live = |Part { changes_file, difference, edited }| {
        let new = version.clone().filter(|_| changes_file);
        Live { file: file.clone(), new, difference, edited, history: history.clone() }
    };
    Ok(parts.into_iter().map(|part| part.map(live)).collect())
}

impl<'a> Draft<'a> {
    /// Halving finds the edits that cannot be made together with others, and those that fail.
    fn add(&mut self, items: &[&'a Item<Spec>]) -> Vec<Result<Part>> {
        if items.len() < MANY {
            return items.iter().map(|item| self.add_one(item)).collect();
        }
        if let Ok(Some(parts)) = self.add_together(items) {
            return parts.into_iter().map(Ok).collect();
        }
        let (first, second) = items.split_at(items.len() / 2);
        [first, second].into_iter().flat_map(|half| self.add(half)).collect()
    }

    /// First takes back the keys that the edit has given up, and then makes the declared ones hold.
    fn add_one(&mut self, Item { name, spec, .. }: &'a Item<Spec>) -> Result<Part> {
        let before = self.document(spec)?;
        let untouched = || self.file.untouched();
        before.refuse_inherited(&spec.action).with_context(untouched)?;
        let mut edited = Edited::new(&spec.path, spec.format, &self.file);

        let abandoned = self.abandoned(name, spec)?;
        let release = abandoned.release(&before);
        let released =
            release.as_ref().map(|action| before.edited(action)).transpose().with_context(untouched)?.flatten();
        edited.changes.extend(release.map(|action| Records::of(&before, &action)));

        let start = released.as_ref().unwrap_or(&before);
        let converged = start.edited(&spec.action).with_context(untouched)?;
        edited.changes.push(Records::of(start, &spec.action));

        let Some(after) = converged.or(released) else {
            // An earlier edit may have replaced the map that they are in, and may yet fail.
            let are_still_there = abandoned.release(&self.as_found).is_some_and(|back| !self.as_found.holds(&back));
            return Ok(self.part(spec, are_still_there, Difference::default(), edited));
        };
        let difference = Difference::between(&before.root, &after.root);
        let (bytes, steps) = after.text.finish();
        edited.steps = steps;
        self.accept(spec, bytes)?;
        Ok(self.part(spec, true, difference, edited))
    }

    /// Leaves the draft as it is unless it gives the parts.
    fn add_together(&mut self, items: &[&'a Item<Spec>]) -> Result<Option<Vec<Part>>> {
        let first = items[0].spec;
        if items.iter().any(|item| item.spec.path != first.path) {
            return Ok(None);
        }
        let before = self.document(first)?;
        let action = Action::all_of(items.iter().map(|item| &item.spec.action));
        before.refuse_inherited(&action)?;
        let mut abandoned: Vec<_> = items.iter().map(|it| self.abandoned(it.name, it.spec)).collect::<Result<_>>()?;
        let passes_keys_on = abandoned.iter().flat_map(|records| records.0.keys()).any(|key| action.sets(key));
        abandoned.iter_mut().for_each(|records| records.0.retain(|key, _| !action.sets(key)));
        let all_abandoned = Records(abandoned.iter().flat_map(|records| records.0.clone()).collect());
        let release = all_abandoned.release(&before);
        let released = release.map(|action| before.edited(&action)).transpose()?.flatten();
        let start = released.as_ref().unwrap_or(&before);
        let converged = start.edited(&action)?;
        let after = converged.as_ref().or(released.as_ref());
        let result = after.unwrap_or(&before);
        let records = Records::of(start, &action);
        let removes_keys = released.is_some() || records.0.values().any(|it| it.is_removal() && it.was.is_some());
        let may_share_undo = items.iter().all(|item| item.undo_keeping == items[0].undo_keeping);
        // A value that gives way to a map, or comes back, is the change of just one of the edits that share the map.
        let replaces_a_value = |it: &Record| it.is_map() && it.was.as_ref().is_some_and(|was| !was.is_map());
        if (removes_keys || passes_keys_on) && !may_share_undo
            || records.0.values().chain(abandoned.iter().flat_map(|it| it.0.values())).any(replaces_a_value)
            || !items.iter().all(|item| result.holds(&item.spec.action))
        {
            return Ok(None);
        }
        let own_change = |(Item { spec, .. }, abandoned): (&&Item<Spec>, &Records)| {
            let mut edited = Edited::new(&spec.path, spec.format, &self.file);
            let release = abandoned.release(&before).filter(|_| released.is_some());
            edited.changes.extend(release.map(|action| Records::of(&before, &action)));
            edited.changes.push(Records::of(start, &spec.action));
            let difference = Difference::at(&edited.changes, &before.root, &result.root);
            (!difference.is_empty() || !before.holds(&spec.action), difference, edited)
        };
        let changes: Vec<_> = items.iter().zip(&abandoned).map(own_change).collect();

        let mut shared_steps = Vec::new();
        if let Some(after) = after {
            let changing = changes.iter().filter(|(changes, ..)| *changes).map(|(.., edited)| &edited.changes[..]);
            let Some(by_name) = taken_back(after, Records::merge(changing))? else { return Ok(None) };
            let (bytes, steps) = after.text.clone().finish();
            // A rollback goes by the positions only if the names lead to the same values.
            if removes_keys && !Difference::between(&by_name.root, &before.root).in_values {
                shared_steps = steps;
            } else if removes_keys || by_name.text.finish().0 != self.bytes() {
                return Ok(None);
            }
            self.accept(first, bytes)?;
        }
        let part = |(item, (changes, difference, edited)): (&&'a Item<Spec>, _)| {
            self.part(item.spec, changes, difference, edited)
        };
        let mut parts: Vec<Part> = items.iter().zip(changes).map(part).collect();
        let changing = Vec::from_iter(parts.iter_mut().filter(|part| part.changes_file));
        if let Some((others, last)) = changing.into_iter().enumerate().next_back().filter(|_| !shared_steps.is_empty())
        {
            (last.edited.steps, last.edited.shared_by) = (shared_steps, others + 1);
        }
        Ok(Some(parts))
    }

    /// The keys that an edit has given up, and that no earlier one has taken over. With them come those that others have
    /// given up in a map that it replaces, since it would else keep them as a part of that map's original.
    fn abandoned(&self, name: &str, spec: &Spec) -> Result<Records> {
        let mut abandoned = self.history.abandoned(self.cx, name, spec)?;
        let is_taken_over = |key: &[String]| self.earlier.iter().any(|it| it.path == spec.path && it.action.sets(key));
        abandoned.0.retain(|key, _| !is_taken_over(key));
        for map in spec.action.maps_replaced(&self.as_found.root) {
            abandoned.0.append(&mut self.history.abandoned_inside(self.cx, spec, &map).0);
        }
        Ok(abandoned)
    }

    fn bytes(&self) -> &[u8] {
        self.body.as_ref().and_then(|body| body.bytes.as_deref()).unwrap_or(&self.file.bytes)
    }

    fn document(&mut self, spec: &Spec) -> Result<Rc<Document>> {
        let parse = || Document::parse(spec.format, self.bytes().to_vec()).map(Rc::new);
        let document = self.document.clone().map_or_else(parse, Ok)?;
        Ok(self.document.insert(document).clone())
    }

    fn accept(&mut self, spec: &Spec, bytes: Vec<u8>) -> Result<()> {
        path::refuse_kernel_file(&self.file.path, self.file.stat)?;
        self.rivals.refuse(spec, &self.file, self.bytes(), &bytes)?;
        self.body = Some(self.file.body(bytes)?);
        self.document = None;
        Ok(())
    }

    fn part(&mut self, spec: &'a Spec, changes_draft: bool, difference: Difference, mut edited: Edited) -> Part {
        // An earlier edit may have done the same, and may yet fail.
        let changes_file = changes_draft || !self.as_found.holds(&spec.action);
        edited.held = edited.changes.last().cloned().unwrap_or_default();
        edited.held.0.retain(|_, record| !record.is_removal());
        // A map that an earlier edit has made goes with the last of the edits that use it.
        for key in spec.action.keys_set() {
            match (edited.held.0.get(&key), self.made_maps.0.get(&key)) {
                (Some(own), None) if own.is_map() => _ = self.made_maps.0.insert(key, own.clone()),
                (None, Some(made)) => _ = edited.held.0.insert(key, made.clone()),
                _ => {}
            }
        }
        edited.created &= changes_file && !self.is_file_made;
        self.is_file_made |= edited.created;
        self.earlier.push(spec);
        Part { changes_file, difference, edited }
    }
}

/// What taking the keys of `stages` back by name makes of `document`, if that changes it.
fn taken_back(document: &Document, stages: [Records; 2]) -> Result<Option<Document>> {
    let mut result = None;
    for records in stages.iter().rev() {
        let current = result.as_ref().unwrap_or(document);
        result = records.release(current).map(|action| current.edited(&action)).transpose()?.flatten().or(result);
    }
    Ok(result)
}
