//! `line`: one line or block in a file that is otherwise somebody else's.
//!
//! Only the lines that come and go are kept and shown, never the rest of the file, which may hold secrets.

mod text;
mod undo;

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use regex::bytes::Regex;

use self::text::{Block, Patch, Rule, Text};
use self::undo::Undo;
use super::program::{VALIDATE, Validator};
use super::{Applied, Cacheable, Cx, Item, Kind, Need, Occupant, Raced, Relations, Step, Thing, Undoing, path};
use crate::host::fs::{self, Attributes, Edit, Landed, Put, Stat, Walk};
use crate::model::{
    Body, Capabilities, Change, Description, Digest, Field, FieldError, Fields, KindSchema, Mode, Shape, Subject,
};

pub struct Line;

const LARGEST_FILE: u64 = 16 << 20;
const MOST_LINES: usize = 1_000_000;

#[derive(Debug)]
pub struct Spec {
    path: PathBuf,
    rule: Rule,
    validator: Option<Validator>,
}

#[derive(Debug)]
pub struct Live {
    file: Arc<Document>,
    patch: Patch,
}

/// A file as it was read, which the lines in it share.
#[derive(Debug)]
struct Document {
    /// Past any links.
    path: PathBuf,
    stat: Option<Stat>,
    missing_parents: usize,
    text: Text,
}

impl Document {
    fn read(walk: &mut Walk, declared: &Path) -> Result<Self> {
        let (path, stat) = walk.resolve(declared)?;
        let bytes = stat.map(|stat| walk.read(&path, &stat, LARGEST_FILE)).transpose()?.unwrap_or_default();
        let lines = bytes.iter().filter(|byte| **byte == b'\n').count();
        ensure!(lines <= MOST_LINES, "{} has more than the limit of {MOST_LINES} lines", path.display());
        let wide = bytes.starts_with(b"\xff\xfe") || bytes.starts_with(b"\xfe\xff");
        ensure!(!wide, "{} is in UTF-16; convert it to UTF-8, or declare it whole under `files`", path.display());
        Ok(Self { missing_parents: walk.missing_parents(&path)?, path, stat, text: Text::new(&bytes) })
    }

    /// Of a file that is made for these lines.
    fn attributes(&self, sensitive: bool) -> Attributes {
        Attributes { mode: (sensitive && self.stat.is_none()).then_some(Mode::new(0o600)), ..Attributes::default() }
    }

    fn with(&self, patches: &[&Patch]) -> Body {
        let mut text = self.text.clone();
        text.apply(patches);
        Body::inline(text.to_bytes())
    }

    fn put(&self, cx: &Cx, put: Put) -> Result<Landed> {
        fs::commit(&[Edit { path: &self.path, seen: self.stat, put }], cx.blobs).remove(0)
    }
}

/// One error for each of several resources that failed together.
fn shared(error: &anyhow::Error) -> anyhow::Error {
    if error.is::<Raced>() { Raced.into() } else { anyhow!("{error:#}") }
}

fn joined<'a>(blocks: impl IntoIterator<Item = &'a Block>) -> Vec<u8> {
    blocks.into_iter().flatten().flat_map(|line| line.iter().copied().chain(*b"\n")).collect()
}

fn declared_path(fields: &Fields) -> Result<String, FieldError> {
    let typed = fields.text("path").ok_or_else(|| FieldError::whole("a line needs the `path` of its file"))?;
    path::canonical(typed).map_err(|cause| FieldError::at("path", cause))
}

fn combinations(fields: &Fields) -> Vec<FieldError> {
    let may_be_absent = fields.has("state") && fields.text("state") != Some("present");
    let enough = fields.has("line") || fields.has("match") && may_be_absent;
    Vec::from_iter(
        (!enough).then(|| FieldError::whole("a line needs `line`; `match` alone goes only with `state: absent`")),
    )
}

impl Kind for Line {
    type Spec = Spec;
    type Live = Live;
    type Undo = Undo;

    const SCHEMA: &'static KindSchema = &KindSchema {
        kind: "line",
        section: "lines",
        about: "A line, or a block of lines, in a file whose other lines are left alone.",
        name_is: "a label",
        shorthand: None,
        capabilities: Capabilities::LABEL,
        canonical: super::program::label,
        fields: &[
            path::STATE,
            Field::new("path", Shape::Text, "The absolute path of the file."),
            Field::new("line", Shape::Text, "One whole line, or several in a row."),
            Field::new("match", Shape::Text, "A regular expression for the lines that this one replaces."),
            VALIDATE,
        ],
    };

    fn parse(&self, _name: &str, fields: &Fields) -> Result<Spec, Vec<FieldError>> {
        let mut errors = combinations(fields);
        let path = declared_path(fields).map_err(|error| errors.push(error)).unwrap_or_default().into();
        for field in ["line", "match"].into_iter().filter(|field| fields.text(field) == Some("")) {
            errors.push(FieldError::at(field, format!("`{field}` is empty; give it text, or leave the field out")));
        }
        let pattern = fields.text("match").map(Regex::new).transpose().unwrap_or_else(|error| {
            let cause = error.to_string();
            let cause = cause.rsplit("error: ").next().unwrap_or_default();
            errors.push(FieldError::at("match", format!("this is not a regular expression: {cause}")));
            None
        });
        let block = Text::new(fields.text("line").unwrap_or_default().as_bytes()).into_block();
        let rule = Rule { absent: path::is_absent(fields), block, pattern };
        let validator = Validator::parse(fields, &mut errors);
        path::verdict(errors).map(|()| Spec { path, rule, validator })
    }

    fn relations(&self, _name: &str, fields: &Fields) -> Result<Relations, Vec<FieldError>> {
        path::fixed(fields, &["path"])?;
        path::check_early(fields, combinations)?;
        let file = declared_path(fields).map_err(|error| vec![error])?;
        Ok(Relations {
            watches: vec![Subject::path(&file)],
            provides: vec![Thing::Path(file.as_str().into())],
            needs: vec![Need::Parent(file.as_str().into()), Need::Thing(path::holder(&file))],
            claims: vec![path::content_claim(&file, Some("lines"))],
            locks: vec![file],
            occupant: path::occupant(fields, Occupant::File),
            sensitive: false,
        })
    }

    fn observe(&self, _cx: &Cx, items: &[Item<Spec>]) -> Vec<Result<Live>> {
        let (mut walk, mut files) = (Walk::default(), HashMap::new());
        let observe = |spec: &'_ Spec, file: &Result<Arc<Document>>| {
            file.as_ref()
                .map(|file| Live { patch: file.text.patch_for(&spec.rule), file: file.clone() })
                .map_err(shared)
        };
        let mut read = |path: &Path| Document::read(&mut walk, path).map(Arc::new);
        let specs = items.iter().map(|item| item.spec);
        specs.map(|spec| observe(spec, files.entry(&spec.path).or_insert_with(|| read(&spec.path)))).collect()
    }

    fn diff(&self, item: &Item<Spec>, Live { patch, .. }: &Live) -> Result<Option<Change>> {
        let summary = match (patch.placed.is_empty(), patch.removed().next().is_none()) {
            (true, true) => return Ok(None),
            (true, false) if item.spec.rule.absent => "removed",
            (true, false) => "removed other matches",
            (false, true) => "added",
            (false, false) => "replaced",
        };
        let after = (!patch.placed.is_empty()).then(|| Body::inline(joined(&patch.placed)));
        let warnings = Vec::from_iter(item.spec.validator.as_ref().and_then(Validator::warning));
        Ok(Some(Change { after, warnings, removes: item.spec.rule.absent, ..Change::new(summary) }))
    }

    fn describe(&self, item: &Item<Spec>, Live { patch, .. }: &Live) -> Description {
        let present = if item.spec.rule.absent { !patch.found.is_empty() } else { patch.kept.is_some() };
        let mut description: Description = vec![
            ("path".into(), item.spec.path.display().to_string()),
            ("state".into(), if present { "present" } else { "absent" }.into()),
        ];
        if !patch.found.is_empty() && !item.sensitive {
            let found = joined(patch.found.iter().map(|(_, block)| block));
            description.push(("blake3".into(), crate::model::Digest::of(&found).to_string()));
        }
        description
    }

    fn vet(&self, cx: &Cx, item: &Item<Spec>, Live { file, patch }: &Live) -> Result<()> {
        let Some(validator) = &item.spec.validator else { return Ok(()) };
        validator.vet(cx, item, &file.path, &file.with(&[patch]), file.attributes(item.sensitive))
    }

    fn capture(&self, cx: &Cx, item: &Item<Spec>, live: &Live, change: &mut Change) -> Result<Undo> {
        let going = joined(live.patch.removed().map(|(_, block)| block));
        if !going.is_empty() {
            change.before = Some(cx.keeper.keep(&mut &going[..], item.sensitive)?);
        }
        Ok(Undo::new(&item.spec.path, live))
    }

    fn apply(&self, cx: &Cx, steps: &[Step<Spec, Live>]) -> Vec<Result<Applied>> {
        let mut by_file = BTreeMap::<&Path, Vec<_>>::new();
        steps.iter().for_each(|step| by_file.entry(&step.live.file.path).or_default().push(step));
        let written: BTreeMap<_, _> = by_file.iter().map(|(path, steps)| (*path, write(cx, steps))).collect();
        let outcome = |step: &Step<Spec, Live>| written[&*step.live.file.path].as_ref().copied().map_err(shared);
        steps.iter().map(|step| outcome(step).map(path::applied)).collect()
    }

    fn original(&self, spec: &Spec, first: Option<Undo>, now: Undo) -> Option<Undo> {
        (!spec.rule.absent).then(|| Undo::original(first, now))
    }

    /// With no `match`, the text is all that tells one line from another.
    fn object(&self, Spec { path, rule, .. }: &Spec) -> Option<Digest> {
        let text = rule.block.iter().filter(|_| rule.pattern.is_none()).map(|line| &line[..]);
        (!rule.absent).then(|| Digest::of_parts(text.chain([path.as_os_str().as_encoded_bytes()])))
    }

    fn plan_revert(&self, cx: &Cx, undoing: &Undoing<Undo>) -> Result<Option<Change>> {
        undo::plan_revert(cx, undoing)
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

/// Writes a file once for all its lines.
fn write(cx: &Cx, steps: &[&Step<Spec, Live>]) -> Result<Landed> {
    let file = &steps[0].live.file;
    let body = file.with(&steps.iter().map(|step| &step.live.patch).collect::<Vec<_>>());
    let attributes = file.attributes(steps.iter().any(|step| step.item.sensitive));
    // Each line has passed alone, but the file is to have them together.
    let mut passed = Vec::new();
    for Step { item, .. } in steps.iter().filter(|_| steps.len() > 1) {
        if let Some(validator) = item.spec.validator.as_ref().filter(|validator| !passed.contains(validator)) {
            validator.vet(cx, item, &file.path, &body, attributes)?;
            passed.push(validator);
        }
    }
    file.put(cx, Put::File { body, attributes, xattrs: None })
}
