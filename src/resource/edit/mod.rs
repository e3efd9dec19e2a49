//! `edit`: some keys of an INI, environment, JSON, TOML or YAML file that is otherwise somebody else's.
//!
//! Only the keys that change are kept and shown, never the rest of the file, which may hold secrets.

mod adopt;
mod difference;
mod document;
mod file;
mod formats;
mod history;
mod record;
mod rivals;
mod spec;
#[cfg(test)]
mod tests;
mod text;
mod tree;
mod undo;
mod value;
mod yaml_keys;

use anyhow::{Context, Result};

use self::difference::Difference;
use self::file::Found;
use self::record::Records;
use self::spec::Spec;
use self::undo::{Edited, Undo};
pub use self::yaml_keys::YamlKeys;
use super::program::Validator;
use super::{Adopter, Applied, Cacheable, Cx, Item, Kind, Need, Occupant, Relations, Step, Thing, Undoing, path};
use crate::host::fs::{self, Put, Walk};
use crate::model::{Body, Capabilities, Change, Description, Digest, Excerpt, FieldError, Fields, KindSchema, Subject};

pub struct Edit;

#[derive(Debug)]
pub struct Live {
    file: Found,
    /// What the file is to hold, unless it holds that already.
    new: Option<Body>,
    difference: Difference,
    edited: Edited,
}

impl Kind for Edit {
    type Spec = Spec;
    type Live = Live;
    type Undo = Undo;

    const ADOPTER: Option<Adopter> = Some(adopt::adopt);
    const SCHEMA: &'static KindSchema = &KindSchema {
        kind: spec::KIND,
        section: "edits",
        about: "Keys of an ini, env, JSON, TOML or YAML file whose other keys, comments and layout are left alone.",
        name_is: "a label",
        shorthand: None,
        capabilities: Capabilities::LABEL,
        canonical: super::program::label,
        fields: spec::FIELDS,
    };

    const ALONE: bool = true;

    fn parse(&self, _name: &str, fields: &Fields) -> Result<Spec, Vec<FieldError>> {
        spec::parse(fields)
    }

    fn relations(&self, _name: &str, fields: &Fields) -> Result<Relations, Vec<FieldError>> {
        path::fixed(fields, &["path", "format", "unset", "sensitive"])?;
        let (file, format) = spec::file(fields).map_err(|error| vec![error])?;
        let mut claims = spec::claims(&file, format, fields).map_err(|error| vec![error])?;
        claims.push(path::content_claim(&file, Some("lines")));
        Ok(Relations {
            watches: vec![Subject::path(&file)],
            provides: vec![Thing::Path(file.as_str().into())],
            occupant: fields.has("set").then_some(Occupant::File),
            needs: vec![Need::Parent(file.as_str().into()), Need::Thing(path::holder(&file))],
            claims,
            locks: vec![file],
            sensitive: fields.bool("sensitive") == Some(true),
        })
    }

    fn observe(&self, cx: &Cx, items: &[Item<Spec>]) -> Vec<Result<Live>> {
        items.iter().map(|item| observe(cx, item)).collect()
    }

    fn diff(&self, item: &Item<Spec>, Live { file, new, difference, .. }: &Live) -> Result<Option<Change>> {
        if new.is_none() {
            return Ok(None);
        }
        path::refuse_kernel_file(&file.path, file.stat)?;
        let summary = match file.stat {
            Some(_) => difference.summary("changed", &item.spec.path),
            None => format!("created {}", item.spec.path.display()),
        };
        let warnings = Vec::from_iter(item.spec.validator.as_ref().and_then(Validator::warning));
        let excerpt = Excerpt::of(&item.spec.path, Vec::new());
        Ok(Some(Change { after: difference.after(), excerpt, warnings, ..Change::new(summary) }))
    }

    fn describe(&self, item: &Item<Spec>, live: &Live) -> Description {
        let keys = if live.new.is_none() { "as declared" } else { "not as declared" };
        vec![("path".into(), item.spec.path.display().to_string()), ("keys".into(), keys.into())]
    }

    fn warnings(&self, item: &Item<Spec>, Live { file, .. }: &Live) -> Vec<String> {
        let is_exposed = item.sensitive && file.stat.is_some_and(|stat| stat.mode.bits() & 0o004 != 0);
        let warning =
            || format!("it is sensitive, but all may read {}; give that a `mode` under `files`", file.path.display());
        Vec::from_iter(is_exposed.then(warning))
    }

    fn vet(&self, cx: &Cx, item: &Item<Spec>, Live { file, new, .. }: &Live) -> Result<()> {
        let Some(body) = new else { return Ok(()) };
        rivals::refuse(cx, item.spec, file, body.bytes.as_deref().unwrap_or_default())?;
        let Some(validator) = &item.spec.validator else { return Ok(()) };
        validator.vet(cx, item, &file.path, body, file.attributes(item.sensitive))
    }

    fn capture(&self, cx: &Cx, item: &Item<Spec>, live: &Live, change: &mut Change) -> Result<Undo> {
        change.before = live.difference.keep_before(cx, item.sensitive)?;
        let mut edited = live.edited.clone();
        history::inherit(cx, item.name, item.spec, item.sensitive, &mut edited.held);
        Ok(Undo { files: vec![edited] })
    }

    fn apply(&self, cx: &Cx, steps: &[Step<Spec, Live>]) -> Vec<Result<Applied>> {
        let plans = steps.iter().map(|Step { item, live: Live { file, new, .. } }| {
            let put = |body: &Body| Put::File {
                body: body.clone(),
                attributes: file.attributes(item.sensitive),
                xattrs: None,
            };
            Ok(new.iter().map(|body| fs::Edit { path: &file.path, seen: file.stat, put: put(body) }).collect())
        });
        path::commit_each(path::writing(cx), plans.collect())
            .into_iter()
            .map(|landed| landed.map(path::applied))
            .collect()
    }

    fn original(&self, spec: &Spec, first: Option<Undo>, now: Undo) -> Option<Undo> {
        Some(Undo::original(&spec.action, first, now))
    }

    fn object(&self, spec: &Spec) -> Option<Digest> {
        Some(Digest::of_parts([spec.path.as_os_str().as_encoded_bytes(), spec.format.name().as_bytes()]))
    }

    fn plan_revert(&self, cx: &Cx, undoing: &Undoing<Undo>) -> Result<Option<Change>> {
        self.plan_reverts(cx, std::slice::from_ref(undoing)).remove(0)
    }

    fn plan_reverts(&self, cx: &Cx, undoings: &[Undoing<Undo>]) -> Vec<Result<Option<Change>>> {
        undo::plan(cx, undoings)
    }

    fn capture_drops(&self, cx: &Cx, undoings: &[Undoing<Undo>], _: &[Option<&Change>]) -> Vec<Result<Option<Undo>>> {
        undo::capture_drops(cx, undoings)
    }

    fn revert(&self, cx: &Cx, undoings: &[Undoing<Undo>]) -> Vec<Result<()>> {
        undo::revert(cx, undoings)
    }

    fn sweep(&self, _cx: &Cx, _name: &str, undo: &Undo) -> Result<()> {
        undo.files.iter().try_for_each(|edited| fs::sweep(&Walk::default().resolve(&edited.path)?.0))
    }

    fn cacheable(&self, _name: &str, spec: &Spec) -> Option<Cacheable> {
        // A link's own fingerprint says nothing about the file that it leads to.
        (!spec.path.is_symlink()).then(|| Cacheable { path: spec.path.clone(), names_accounts: false })
    }

    fn slow(&self, spec: &Spec) -> bool {
        spec.validator.is_some()
    }
}

/// First takes back the keys that the edit has given up, and then makes the declared ones hold.
fn observe(cx: &Cx, Item { name, spec, .. }: &Item<Spec>) -> Result<Live> {
    let file = Found::read(&spec.path)?;
    let before = file.parse(spec.format)?;
    let untouched = || file.untouched();
    before.refuse_inherited(&spec.action).with_context(untouched)?;
    let mut edited = Edited::new(&spec.path, spec.format, &file);

    let release = history::abandoned(cx, name, spec)?.release(&before);
    let released = release.as_ref().map(|action| before.edited(action)).transpose().with_context(untouched)?.flatten();
    edited.changes.extend(release.map(|action| Records::of(&before, &action)));

    let start = released.as_ref().unwrap_or(&before);
    let converged = start.edited(&spec.action).with_context(untouched)?;
    edited.held = Records::of(start, &spec.action);
    edited.changes.push(edited.held.clone());
    edited.held.0.retain(|_, record| !record.is_removal());

    let Some(after) = converged.or(released) else {
        edited.created = false;
        return Ok(Live { file, new: None, difference: Difference::default(), edited });
    };
    let difference = Difference::between(&before.root, &after.root);
    let (bytes, steps) = after.text.finish();
    edited.steps = steps;
    Ok(Live { new: Some(file.body(bytes)?), file, difference, edited })
}
