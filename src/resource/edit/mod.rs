//! `edit`: some keys of an INI, environment, JSON, TOML or YAML file that is otherwise somebody else's.
//!
//! Only the keys that change are kept and shown, never the rest of the file, which may hold secrets.

mod adopt;
mod difference;
mod document;
mod draft;
mod file;
mod formats;
mod history;
mod record;
mod revert;
mod rivals;
mod spec;
#[cfg(test)]
mod tests;
mod text;
mod tree;
mod undo;
mod undo_groups;
mod value;
mod yaml_keys;

use std::sync::Arc;

use anyhow::{Result, ensure};

use self::draft::Live;
use self::history::History;
use self::rivals::Rivals;
use self::spec::Spec;
use self::undo::Undo;
pub use self::yaml_keys::YamlKeys;
use super::by_file::{by_real_file, in_order};
use super::program::Validator;
use super::{
    Adopter, Applied, Cacheable, Cx, Item, Kind, Merge, Need, Occupant, Raced, Relations, Step, Thing, Undoing, path,
};
use crate::host::fs::{self, Put, Walk};
use crate::model::{Capabilities, Change, Description, Digest, Excerpt, FieldError, Fields, KindSchema, Subject};

pub struct Edit;

impl Kind for Edit {
    type Spec = Spec;
    type Live = Live;
    type Undo = Undo;

    const ADOPTER: Option<Adopter> = Some(adopt::adopt);
    const ORIGINAL_UNTIL_LANDED: Option<Merge<Undo>> = Some(|first, now| Undo::original(|_| true, Some(first), now));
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
            // Its command is to judge this edit's change, and not those of others with it.
            alone: fields.has("validate"),
            sensitive: fields.bool("sensitive") == Some(true),
        })
    }

    fn observe(&self, cx: &Cx, items: &[Item<Spec>]) -> Vec<Result<Live>> {
        let files = by_file_and_format(&Vec::from_iter(items.iter().map(|item| item.spec)));
        let history = Arc::new(History::of(items.iter().map(|item| item.spec.path.clone())));
        let rivals = Rivals::new(cx);
        in_order(files.into_iter().flatten().map(|members| {
            let observed = draft::observe(cx, &history, &rivals, &Vec::from_iter(members.iter().map(|at| &items[*at])));
            (members, observed)
        }))
    }

    fn diff(&self, item: &Item<Spec>, Live { new, difference, edited, .. }: &Live) -> Result<Option<Change>> {
        if new.is_none() {
            return Ok(None);
        }
        let path = &item.spec.path;
        let summary =
            if edited.created { format!("created {}", path.display()) } else { difference.summary("changed", path) };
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
        let (Some(new), Some(validator)) = (new, &item.spec.validator) else { return Ok(()) };
        validator.vet(cx, item, &file.path, &new.body, file.attributes(item.sensitive))
    }

    fn capture(&self, cx: &Cx, item: &Item<Spec>, live: &Live, change: &mut Change) -> Result<Undo> {
        change.before = live.difference.keep_before(cx, item.sensitive)?;
        let mut edited = live.edited.clone();
        live.history.inherit(cx, item.name, item.spec, item.sensitive, &mut edited.held);
        Ok(Undo { files: vec![edited] })
    }

    fn apply(&self, cx: &Cx, steps: &[Step<Spec, Live>]) -> Vec<Result<Applied>> {
        let files = by_file_and_format(&Vec::from_iter(steps.iter().map(|step| step.item.spec)));
        let plans = files.iter().flat_map(|formats| formats.iter().enumerate()).map(|(turn, members)| {
            // Edits that take the file for another format are observed again, and then work on the new version.
            ensure!(turn == 0, Raced);
            new_version(&Vec::from_iter(members.iter().map(|at| &steps[*at])))
        });
        let landed = path::commit_each(path::writing(cx), plans.collect());
        in_order(files.into_iter().flatten().zip(landed).map(|(members, landed)| {
            let each = landed.map(|landed| members.iter().map(|_| Ok(path::applied(landed))).collect());
            (members, each)
        }))
    }

    fn original(&self, spec: &Spec, first: Option<Undo>, now: Undo) -> Option<Undo> {
        Some(Undo::original(|key| spec.action.sets(key), first, now))
    }

    fn object(&self, spec: &Spec) -> Option<Digest> {
        Some(Digest::of_parts([spec.path.as_os_str().as_encoded_bytes(), spec.format.name().as_bytes()]))
    }

    fn plan_revert(&self, cx: &Cx, undoing: &Undoing<Undo>) -> Result<Option<Change>> {
        self.plan_reverts(cx, std::slice::from_ref(undoing)).remove(0)
    }

    fn plan_reverts(&self, cx: &Cx, undoings: &[Undoing<Undo>]) -> Vec<Result<Option<Change>>> {
        revert::plan(cx, undoings)
    }

    fn capture_drops(
        &self,
        cx: &Cx,
        undoings: &[Undoing<Undo>],
        changes: &[Option<&Change>],
    ) -> Vec<Result<Option<Undo>>> {
        revert::capture_drops(cx, undoings, changes)
    }

    fn revert(&self, cx: &Cx, undoings: &[Undoing<Undo>]) -> Vec<Result<()>> {
        revert::revert(cx, undoings)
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

/// For each file that the paths lead to, and each format that it is taken for, the positions in the batch, in order.
fn by_file_and_format(specs: &[&Spec]) -> Vec<Vec<Vec<usize>>> {
    let format = |at: &usize| specs[*at].format.name();
    let by_format = |(_, mut members): (_, Vec<usize>)| {
        members.sort_by_key(format);
        members.chunk_by(|one, other| format(one) == format(other)).map(<[usize]>::to_vec).collect()
    };
    by_real_file(specs.iter().map(|spec| &*spec.path)).into_iter().map(by_format).collect()
}

/// The one write that serves all the edits of a file.
fn new_version<'a>(steps: &[&Step<'a, Spec, Live>]) -> Result<Vec<fs::Edit<'a>>> {
    let Live { file, new: Some(new), .. } = steps[0].live else { return Ok(Vec::new()) };
    // They are observed again if one of them has failed since.
    ensure!(steps.len() == new.edits, Raced);
    let attributes = file.attributes(steps.iter().any(|step| step.item.sensitive));
    let put = Put::File { body: new.body.clone(), attributes, xattrs: None };
    Ok(vec![fs::Edit { path: &file.path, seen: file.stat, put }])
}
