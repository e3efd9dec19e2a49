//! `link`: a symbolic link.

use std::path::Path;

use anyhow::Result;

use super::path::undo::{self, Undo};
use super::path::was::Was;
use super::path::{self, Access, Found, Survey};
use super::{Applied, Cacheable, Cx, Item, Kind, Relations, Step, Undoing};
use crate::host::fs::{self, Edit, Put, Type, Walk};
use crate::model::{Capabilities, Change, Content, Description, Field, FieldError, Fields, KindSchema, Shape};

pub struct Link;

#[derive(Debug)]
pub struct Spec {
    /// `None` when it is to be absent.
    target: Option<String>,
    access: Access,
    warning: Option<String>,
}

impl Kind for Link {
    type Spec = Spec;
    type Live = Found;
    type Undo = Undo;

    const SCHEMA: &'static KindSchema = &KindSchema {
        kind: "link",
        section: "links",
        about: "A symbolic link.",
        name_is: "an absolute path",
        shorthand: Some("target"),
        capabilities: Capabilities::PATH,
        canonical: path::canonical,
        fields: &[
            path::STATE,
            Field::new("target", Shape::Text, "What it points to, exactly as written. That need not exist."),
            path::OWNER,
            path::GROUP,
        ],
    };

    fn parse(&self, _name: &str, fields: &Fields) -> Result<Spec, Vec<FieldError>> {
        let mut errors = Vec::new();
        let absent = path::is_absent(fields);
        match fields.text("target") {
            None if !absent => errors.push(FieldError::whole("a link needs a `target`, or `state: absent`")),
            Some(target) if target.is_empty() || target.len() > 4095 || target.contains('\0') => {
                errors.push(FieldError::at("target", "a target is a path of 1 to 4095 bytes, with no NUL character"));
            }
            _ => {}
        }
        let access = Access::parse(fields, &mut errors);
        let target = fields.text("target").filter(|_| !absent).map(Into::into);
        let warning = path::ignored_when_absent(fields, &["target", "owner", "group"]);
        path::verdict(errors).map(|()| Spec { target, access, warning })
    }

    fn relations(&self, name: &str, fields: &Fields) -> Result<Relations, Vec<FieldError>> {
        let mut relations = path::relations(name, fields);
        if path::is_absent(fields) {
            relations.claims.push(path::content_claim(name, None));
        } else {
            relations.provides.push(path::holder(name));
        }
        Ok(relations)
    }

    fn observe(&self, cx: &Cx, items: &[Item<Spec>]) -> Vec<Result<Found>> {
        let mut survey = Survey::default();
        items.iter().map(|item| survey.look(cx, Path::new(item.name), &item.spec.access)).collect()
    }

    fn diff(&self, item: &Item<Spec>, found: &Found) -> Result<Option<Change>> {
        let spec = item.spec;
        let now = found.target.as_deref();
        let summary = match (found.is(), &spec.target) {
            (None, None) => return Ok(None),
            (Some(Type::Link), None) => Some("removed"),
            (None, Some(_)) => Some("created"),
            (Some(Type::File), Some(_)) => Some("replaced a file"),
            (Some(Type::Link), Some(_)) => None,
            (Some(other), _) => return Err(path::obstacle(other, Type::Link)),
        };
        let mut change = Change { removes: spec.target.is_none(), ..Change::new(summary.unwrap_or_default()) };
        // As bytes: `Path` takes `a/` for `a`, and the kernel does not.
        if now.map(Path::as_os_str) != spec.target.as_deref().map(AsRef::as_ref) {
            change = change.delta("target", now.map(Path::display), spec.target.as_ref());
        }
        let change = found.compare(&spec.access, Type::Link, change);
        Ok(if summary.is_some() { Some(change) } else { path::summarise(change) })
    }

    fn describe(&self, item: &Item<Spec>, found: &Found) -> Description {
        found.describe(item.sensitive)
    }

    fn warnings(&self, item: &Item<Spec>, _live: &Self::Live) -> Vec<String> {
        Vec::from_iter(item.spec.warning.clone())
    }

    fn capture(&self, cx: &Cx, item: &Item<Spec>, found: &Found, change: &mut Change) -> Result<Undo> {
        let whole = |stat| Was::whole(cx, &mut Walk::default(), (Path::new(item.name), stat), None, item.sensitive);
        let was = found.stat.as_ref().map_or(Ok(Was::Nothing), whole)?;
        change.before = was.content();
        Ok(Undo::new(was, found))
    }

    fn apply(&self, cx: &Cx, steps: &[Step<Spec, Found>]) -> Vec<Result<Applied>> {
        let edits = steps.iter().map(|Step { item, live }| {
            let link = |target: &String| Put::Link { target: target.into(), attributes: live.wanted };
            Edit {
                path: Path::new(item.name),
                seen: live.stat,
                put: item.spec.target.as_ref().map_or(Put::Nothing, link),
            }
        });
        fs::commit(&edits.collect::<Vec<_>>(), path::writing(cx))
            .into_iter()
            .map(|landed| landed.map(path::applied))
            .collect()
    }

    fn original(&self, spec: &Spec, first: Option<Undo>, now: Undo) -> Option<Undo> {
        Some(Undo::original(spec.target.is_none(), first, now))
    }

    fn plan_revert(&self, cx: &Cx, undoing: &Undoing<Undo>) -> Result<Option<Change>> {
        undo::plan_revert(cx, undoing, Type::Link)
    }

    fn capture_drop(&self, cx: &Cx, undoing: &Undoing<Undo>, change: &Change) -> Result<Option<Undo>> {
        undo::capture_drop(cx, undoing, change, Type::Link)
    }

    fn revert(&self, cx: &Cx, undoings: &[Undoing<Undo>]) -> Vec<Result<()>> {
        undo::revert(cx, undoings, Type::Link)
    }

    fn sweep(&self, _cx: &Cx, name: &str, undo: &Undo) -> Result<()> {
        undo.sweep(name)
    }

    fn blobs(&self, undo: &Undo) -> Vec<Content> {
        undo.blobs()
    }

    fn cacheable(&self, name: &str, spec: &Spec) -> Option<Cacheable> {
        Some(spec.access.cacheable(name))
    }

    fn slow(&self, _spec: &Spec) -> bool {
        false
    }
}
