//! `line`: one line or block in a file that is otherwise somebody else's.
//!
//! Only the lines that come and go are kept and shown, never the rest of the file, which may hold secrets. A batch reads,
//! searches and writes each file once, however many of its lines it manages.

mod document;
mod patch;
mod reversal;
mod rivals;
mod rule;
mod search;
mod sections;
mod spec;
mod splice;
#[cfg(test)]
mod tests;
mod text;
mod undo;

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;

use self::document::Document;
use self::patch::Patch;
pub use self::rivals::{files_of_the_site, undone_by};
use self::rule::{NoAnchor, Rule};
use self::sections::Sections;
use self::spec::{Spec, declared_lines};
use self::splice::{Merged, Numbering, Splice};
use self::text::{Text, joined, lines_of};
use self::undo::Undo;
use super::by_file::{by_file, by_real_file, in_order};
use super::program::Validator;
use super::{Applied, Cacheable, Cx, Item, Kind, Need, Occupant, Raced, Relations, Step, Thing, Undoing, path};
use crate::host::fs::{Edit, Put, Walk};
use crate::model::{
    Body, Capabilities, Change, Description, Digest, Excerpt, FieldError, Fields, Hunk, KindSchema, Subject,
};

pub struct Line;

#[derive(Debug)]
pub struct Live {
    file: Arc<Document>,
    sections: Arc<Sections>,
    patch: Patch,
    splice: Splice,
    /// Where the splice is, once those before it in the batch are made.
    hunks: Vec<Hunk>,
    /// In a plan, the edit cannot be worked out until other resources have been applied.
    unknown: bool,
}

impl Kind for Line {
    type Spec = Spec;
    type Live = Live;
    type Undo = Undo;

    const SCHEMA: &'static KindSchema = &KindSchema {
        kind: spec::KIND,
        section: "lines",
        about: "A line, or a block of lines, in a file whose other lines are left alone.",
        name_is: "a label",
        shorthand: None,
        capabilities: Capabilities::LABEL,
        canonical: super::program::label,
        fields: spec::FIELDS,
    };

    fn parse(&self, name: &str, fields: &Fields) -> Result<Spec, Vec<FieldError>> {
        spec::parse(name, fields)
    }

    fn relations(&self, _name: &str, fields: &Fields) -> Result<Relations, Vec<FieldError>> {
        path::fixed(fields, &["path", "markers"])?;
        path::check_early(fields, spec::combinations)?;
        let file = spec::declared_path(fields).map_err(|error| vec![error])?;
        Ok(Relations {
            watches: vec![Subject::path(&file)],
            provides: vec![Thing::Path(file.as_str().into())],
            occupant: path::occupant(fields, Occupant::File),
            needs: vec![Need::Parent(file.as_str().into()), Need::Thing(path::holder(&file))],
            claims: vec![path::content_claim(&file, Some("lines"))],
            locks: vec![file],
            ..Relations::default()
        })
    }

    fn observe(&self, cx: &Cx, items: &[Item<Spec>]) -> Vec<Result<Live>> {
        let mut walk = Walk::default();
        let files = by_real_file(items.iter().map(|item| &*item.spec.path));
        let observe = |(path, members): (&Path, Vec<usize>)| {
            let rules: Vec<&Rule> = members.iter().map(|at| &items[*at].spec.rule).collect();
            (members, observe_file(cx, &mut walk, path, &rules))
        };
        in_order(files.into_iter().map(observe))
    }

    fn diff(&self, item: &Item<Spec>, live: &Live) -> Result<Option<Change>> {
        let rule = &item.spec.rule;
        let summary = match (live.splice.inserted.is_empty(), live.splice.removed.is_empty()) {
            (true, true) if !live.unknown || rule.absent => return Ok(None),
            _ if rule.replacement.is_some() => "rewritten",
            (true, false) if rule.absent => "removed",
            (true, false) => "removed other matches",
            (_, true) => "added",
            (false, false) => "replaced",
        };
        path::refuse_kernel_file(&live.file.path, live.file.stat)?;
        let coming = if live.unknown { joined(lines_of(&rule.block)) } else { live.splice.coming() };
        let after = (!coming.is_empty()).then(|| Body::inline(coming));
        let mut warnings = Vec::from_iter(item.spec.validator.as_ref().and_then(Validator::warning));
        if live.unknown {
            warnings.push(
                "the lines that it starts from are not there yet, so it fails unless this site brings them".into(),
            );
        } else if !rule.absent {
            warnings.extend(live.sections.warnings(&live.patch));
        }
        let hunks = live.hunks.clone();
        let change = Change::new(splice::placed(summary, &hunks, &item.spec.path));
        Ok(Some(Change {
            after,
            warnings,
            removes: rule.absent,
            excerpt: Excerpt::of(&item.spec.path, hunks),
            ..change
        }))
    }

    fn describe(&self, item: &Item<Spec>, Live { patch, .. }: &Live) -> Description {
        let present = match &item.spec.rule {
            Rule { absent: true, .. } => !patch.found.is_empty(),
            Rule { replacement: Some(_), .. } => patch.rewritten.is_empty(),
            _ => patch.kept.is_some(),
        };
        let mut description: Description = vec![
            ("path".into(), item.spec.path.display().to_string()),
            ("state".into(), if present { "present" } else { "absent" }.into()),
        ];
        if !patch.found.is_empty() && !item.sensitive {
            let found = joined(patch.found.iter().flat_map(|(_, block)| lines_of(block)));
            description.push(("blake3".into(), Digest::of(&found).to_string()));
        }
        description
    }

    fn warnings(&self, item: &Item<Spec>, _live: &Live) -> Vec<String> {
        Vec::from_iter(item.spec.warning.map(str::to_owned))
    }

    fn vet(&self, cx: &Cx, item: &Item<Spec>, Live { file, splice, .. }: &Live) -> Result<()> {
        let Some(validator) = &item.spec.validator else { return Ok(()) };
        let body = file.body(&Merged::new([splice]).apply(&file.text, |_| false))?;
        validator.vet(cx, item, &file.path, &body, file.attributes(item.sensitive))
    }

    fn capture(&self, cx: &Cx, item: &Item<Spec>, live: &Live, change: &mut Change) -> Result<Undo> {
        let going = live.splice.going();
        if !going.is_empty() {
            change.before = Some(cx.keeper.keep(&mut &going[..], item.sensitive)?);
        }
        Ok(Undo::new(&item.spec.path, &live.file, live.patch.clone(), live.splice.clone()))
    }

    fn apply(&self, cx: &Cx, steps: &[Step<Spec, Live>]) -> Vec<Result<Applied>> {
        let files = by_file(steps.iter().map(|step| &*step.live.file.path));
        let mut plans = Vec::new();
        let mut left_out = Vec::new();
        for members in files.values() {
            let steps: Vec<_> = members.iter().map(|at| &steps[*at]).collect();
            let merged = Merged::new(steps.iter().map(|step| &step.live.splice));
            plans.push(new_version(cx, &steps, &merged).map(|edit| vec![edit]));
            left_out.push(merged.left_out);
        }
        let outcomes =
            path::commit_each(path::writing(cx), plans).into_iter().zip(left_out).map(|(landed, left_out)| {
                // A rule whose line another has just rewritten is observed again, and then works on the new line.
                let outcome =
                    |landed, is_left_out| if is_left_out { Err(Raced.into()) } else { Ok(path::applied(landed)) };
                landed.map(|landed| left_out.into_iter().map(|is_left_out| outcome(landed, is_left_out)).collect())
            });
        in_order(files.into_values().zip(outcomes))
    }

    fn original(&self, spec: &Spec, first: Option<Undo>, now: Undo) -> Option<Undo> {
        if spec.rule.absent { first?.only_made_files() } else { Some(Undo::original(first, now)) }
    }

    /// The file and the part of it, and whatever else tells this rule's lines from others.
    fn object(&self, Spec { path, rule, .. }: &Spec) -> Option<Digest> {
        let known_by_text = rule.pattern.is_none() && rule.scope.markers.is_none();
        let mut parts: Vec<&[u8]> = lines_of(&rule.block).filter(|_| known_by_text).collect();
        parts.push(path.as_os_str().as_encoded_bytes());
        let rewriting = rule.replacement.as_deref().and(rule.pattern.as_ref()).map(|pattern| pattern.as_str());
        let named = [
            ("below", rule.scope.below.as_deref()),
            ("above", rule.scope.above.as_deref()),
            ("markers", rule.scope.markers.as_ref().map(|markers| &*markers.begin)),
            ("match", rewriting),
            ("replace", rule.replacement.as_deref()),
        ];
        parts.extend(named.into_iter().filter_map(|(name, value)| Some([name, value?].map(str::as_bytes))).flatten());
        (!rule.absent).then(|| Digest::of_parts(parts))
    }

    fn plan_revert(&self, cx: &Cx, undoing: &Undoing<Undo>) -> Result<Option<Change>> {
        self.plan_reverts(cx, std::slice::from_ref(undoing)).remove(0)
    }

    fn plan_reverts(&self, cx: &Cx, undoings: &[Undoing<Undo>]) -> Vec<Result<Option<Change>>> {
        undo::plan(cx, undoings)
    }

    fn capture_drops(
        &self,
        cx: &Cx,
        undoings: &[Undoing<Undo>],
        changes: &[Option<&Change>],
    ) -> Vec<Result<Option<Undo>>> {
        let captured = undo::capture_drops(cx, undoings).into_iter().zip(changes);
        captured.map(|(undo, change)| change.map(|_| undo).transpose()).collect()
    }

    fn revert(&self, cx: &Cx, undoings: &[Undoing<Undo>]) -> Vec<Result<()>> {
        undo::revert(cx, undoings)
    }

    fn sweep(&self, _cx: &Cx, _name: &str, undo: &Undo) -> Result<()> {
        undo.sweep()
    }

    fn cacheable(&self, _name: &str, spec: &Spec) -> Option<Cacheable> {
        // A link's own fingerprint says nothing about the file that it leads to.
        (!spec.path.is_symlink()).then(|| Cacheable { path: spec.path.clone(), names_accounts: false })
    }

    fn slow(&self, spec: &Spec) -> bool {
        spec.validator.is_some()
    }
}

fn observe_file(cx: &Cx, walk: &mut Walk, path: &Path, rules: &[&Rule]) -> Result<Vec<Result<Live>>> {
    let mut file = Document::read(walk, path)?;
    if let Some(left) = cx.keeper.after_drops(&file.path) {
        file.text = Text::new(left.to_vec());
    }
    let file = Arc::new(file);
    let sections = Arc::new(Sections::of(&file.text));
    let search = rule::search(&file.text, rules, cx.cancel)?;
    let mut anchors_to_come = HashMap::new();
    let mut numbering = Numbering::default();
    let mut observe = |rule: &Rule| {
        let edit = match file.stat {
            None if rule.replacement.is_some() => {
                Err(NoAnchor("its file does not exist, so there is nothing to rewrite").into())
            }
            _ => rule.edit(&search, cx.cancel),
        };
        let unknown = cx.planning
            && edit.as_ref().is_err_and(|error| error.is::<NoAnchor>())
            && (file.stat.is_none()
                || *anchors_to_come
                    .entry(rule.scope.below.clone())
                    .or_insert_with(|| site_adds_anchor(cx, path, rule)));
        let (patch, splice) = if unknown { Default::default() } else { edit? };
        let hunks = numbering.hunks(&splice);
        Ok(Live { file: file.clone(), sections: sections.clone(), patch, splice, hunks, unknown })
    };
    Ok(rules.iter().map(|rule| observe(rule)).collect())
}

/// Another resource of the site adds the line that this rule's `below` looks for.
fn site_adds_anchor(cx: &Cx, path: &Path, rule: &Rule) -> bool {
    let mut lines = declared_lines(cx).filter(|other| other.path == path).flat_map(|other| &other.rule.block);
    rule.bounds.first().is_some_and(|below| lines.any(|line| below.is_match(line)))
}

/// The one write that serves all the lines of a file.
fn new_version<'a>(cx: &Cx, steps: &[&Step<'a, Spec, Live>], merged: &Merged) -> Result<Edit<'a>> {
    let file = &steps[0].live.file;
    // Two paths that lead to one file were read one after the other.
    anyhow::ensure!(steps.iter().all(|step| step.live.file.stat == file.stat), Raced);
    let body = file.body(&merged.apply(&file.text, |_| false))?;
    let attributes = file.attributes(steps.iter().any(|step| step.item.sensitive));
    // Each line has passed alone, but the file is to have them together.
    let mut passed = HashSet::new();
    for Step { item, .. } in steps.iter().filter(|_| steps.len() > 1) {
        if let Some(validator) = item.spec.validator.as_ref().filter(|validator| passed.insert(*validator)) {
            validator.vet(cx, item, &file.path, &body, attributes)?;
        }
    }
    Ok(Edit { path: &file.path, seen: file.stat, put: Put::File { body, attributes, xattrs: None } })
}
