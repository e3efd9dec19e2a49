//! `directory`: its owner and mode, a tree copied into it, and the removal of what the site does not declare in it.

mod packed;
mod purge;

use std::path::Path;

use anyhow::{Result, bail};

use self::purge::{Policy, Stray};
use super::path::undo::{self, Undo};
use super::path::was::Was;
use super::path::{self, Access, Found, Survey};
use super::{Applied, Cacheable, Child, Cx, Item, Kind, Need, Occupant, Relations, Step, Thing, Undoing, file, link};
use crate::host::fs::{Edit, Put, Type, Walk};
use crate::model::{
    Body, Capabilities, Change, Content, Description, Entry, Field, FieldError, Fields, KindSchema, Shape, Subject,
    Value,
};

pub struct Directory;

#[derive(Debug)]
pub struct Spec {
    absent: bool,
    purge: bool,
    access: Access,
    warning: Option<String>,
}

#[derive(Debug)]
pub struct Live {
    found: Found,
    /// What is in it and should not be, each directory before its entries.
    strays: Vec<Stray>,
}

impl Kind for Directory {
    type Spec = Spec;
    type Live = Live;
    type Undo = Undo;

    const SCHEMA: &'static KindSchema = &KindSchema {
        kind: "directory",
        section: "directories",
        about: "A directory, and a tree of files in it.",
        name_is: "an absolute path",
        shorthand: None,
        capabilities: Capabilities { packed_tree: Some(packed::tree), ..Capabilities::PATH },
        canonical: path::canonical,
        fields: &[
            path::STATE,
            path::MODE,
            path::OWNER,
            path::GROUP,
            Field::new("source", Shape::Tree, "A directory of the site, copied with its links and permission bits."),
            packed::ARCHIVE,
            packed::SHA256,
            packed::STRIP,
            packed::GIT,
            packed::COMMIT,
            Field::new("purge", Shape::Bool, "Removes what is in it that the site does not declare."),
        ],
    };

    fn parse(&self, name: &str, fields: &Fields) -> Result<Spec, Vec<FieldError>> {
        let mut errors = Vec::new();
        let absent = path::is_absent(fields);
        let purge = fields.bool("purge") == Some(true);
        if name == "/" && (absent || purge) {
            errors.push(FieldError::whole("/ can be neither purged nor absent; check the vars in this name"));
        }
        let access = Access::parse(fields, &mut errors);
        let warning = path::ignored_when_absent(fields, &["source", "archive", "git", "mode", "owner", "group"]);
        path::verdict(errors).map(|()| Spec { absent, purge, access, warning })
    }

    fn relations(&self, name: &str, fields: &Fields) -> Result<Relations, Vec<FieldError>> {
        path::fixed(fields, &["state", "source", "purge", "strip", "git", "commit"])?;
        packed::parse(fields).map_err(|error| vec![error])?;
        let mut relations = path::relations(name, fields);
        relations.occupant = path::occupant(fields, Occupant::Directory);
        relations.claims.push(path::content_claim(name, None));
        relations.needs.push(Need::Thing(path::mount_at(name)));
        if path::is_absent(fields) {
            // It goes after what is in it. So it must not be their parent, and provides a name that no entry can have.
            relations.provides = vec![Thing::Path(Path::new(name).join("\0"))];
            relations.needs.push(Need::Under(name.into()));
        }
        if path::is_absent(fields) || fields.bool("purge") == Some(true) {
            relations.watches.push(Subject::Entries(Path::new(name).into()));
        }
        Ok(relations)
    }

    fn expand(&self, name: &str, fields: &Fields, tree: &[(String, Entry)]) -> Vec<Child> {
        let inherit =
            |names: &[&str]| Fields(fields.0.iter().filter(|(name, _)| names.contains(name)).cloned().collect());
        let child = |(relative, entry): &(String, Entry)| {
            let owned = inherit(&["owner", "group"]);
            let (schema, fields) = match entry {
                Entry::File { content, mode } => {
                    let source = Value::Body(Body::blob(*content));
                    (file::File::SCHEMA, owned.with("source", source).with("mode", Value::Mode(*mode)))
                }
                Entry::Link { target } => (link::Link::SCHEMA, owned.with("target", Value::Text(target.clone()))),
                Entry::Directory { mode } => {
                    (Self::SCHEMA, inherit(&["owner", "group", "purge"]).with("mode", Value::Mode(*mode)))
                }
            };
            Child { kind: schema.kind, name: [name.trim_end_matches('/'), relative].join("/"), fields }
        };
        if path::is_absent(fields) { Vec::new() } else { tree.iter().map(child).collect() }
    }

    fn observe(&self, cx: &Cx, items: &[Item<Spec>]) -> Vec<Result<Live>> {
        let mut survey = Survey::default();
        let observe = |Item { name, spec, .. }: &Item<Spec>| {
            let found = survey.look(cx, Path::new(name), &spec.access)?;
            let strays = match found.stat.filter(|stat| stat.is == Type::Directory && (spec.purge || spec.absent)) {
                Some(stat) => purge::strays(
                    cx,
                    &mut survey.walk,
                    (Path::new(name), stat),
                    Policy { absent: spec.absent, purge: spec.purge },
                )?,
                None => Vec::new(),
            };
            Ok(Live { found, strays })
        };
        items.iter().map(observe).collect()
    }

    fn diff(&self, item: &Item<Spec>, live: &Live) -> Result<Option<Change>> {
        let spec = item.spec;
        let found = &live.found;
        let change = match found.is() {
            None if spec.absent => return Ok(None),
            None => Some(found.compare(&spec.access, Type::Directory, Change::new("created"))),
            Some(Type::Directory) if spec.absent => Some(Change::removal()),
            Some(Type::Directory) => path::summarise(found.compare(&spec.access, Type::Directory, Change::default())),
            // /lib and /var/run are such links, and a host does not survive their loss.
            Some(Type::Link) => bail!("a link is there, not a directory; declare the path it leads to, or remove it"),
            Some(other) => return Err(path::obstacle(other, Type::Directory)),
        };
        Ok(purge::tell(change, &live.strays))
    }

    fn describe(&self, item: &Item<Spec>, live: &Live) -> Description {
        let mut description = live.found.describe(item.sensitive);
        if !live.strays.is_empty() {
            description.push(("undeclared".into(), live.strays.len().to_string()));
        }
        description
    }

    fn warnings(&self, item: &Item<Spec>, _live: &Self::Live) -> Vec<String> {
        Vec::from_iter(item.spec.warning.clone())
    }

    fn capture(&self, cx: &Cx, item: &Item<Spec>, live: &Live, change: &mut Change) -> Result<Undo> {
        let mut walk = Walk::default();
        let was = match &live.found.stat {
            None => Was::Nothing,
            Some(stat) if item.spec.absent => Was::whole(cx, &mut walk, (Path::new(item.name), stat), None, false)?,
            Some(stat) => Was::managed(stat, live.found.wanted),
        };
        Ok(Undo { purged: purge::keep(cx, &mut walk, &live.strays, change)?, ..Undo::new(was, &live.found) })
    }

    fn apply(&self, cx: &Cx, steps: &[Step<Spec, Live>]) -> Vec<Result<Applied>> {
        let plans = steps.iter().map(|Step { item, live }| {
            let attributes = live.found.wanted;
            let put = if item.spec.absent { Put::Nothing } else { Put::Directory { attributes, xattrs: None } };
            let own = Edit { path: Path::new(item.name), seen: live.found.stat, put };
            let needed = item.spec.absent || own.seen.is_none_or(|seen| !attributes.hold_for(&seen));
            let purged =
                live.strays.iter().rev().map(|(path, stat)| Edit { path, seen: Some(*stat), put: Put::Nothing });
            Ok(purged.chain(needed.then_some(own)).collect())
        });
        path::commit_each(path::writing(cx), plans.collect())
            .into_iter()
            .map(|landed| landed.map(path::applied))
            .collect()
    }

    fn original(&self, spec: &Spec, first: Option<Undo>, now: Undo) -> Option<Undo> {
        Some(Undo::original(spec.absent, first, now))
    }

    fn plan_revert(&self, cx: &Cx, undoing: &Undoing<Undo>) -> Result<Option<Change>> {
        undo::plan_revert(cx, undoing, Type::Directory)
    }

    fn capture_drop(&self, cx: &Cx, undoing: &Undoing<Undo>, change: &Change) -> Result<Option<Undo>> {
        undo::capture_drop(cx, undoing, change, Type::Directory)
    }

    fn revert(&self, cx: &Cx, undoings: &[Undoing<Undo>]) -> Vec<Result<()>> {
        undo::revert(cx, undoings, Type::Directory)
    }

    fn sweep(&self, _cx: &Cx, name: &str, undo: &Undo) -> Result<()> {
        undo.sweep(name)
    }

    fn blobs(&self, undo: &Undo) -> Vec<Content> {
        undo.blobs()
    }

    fn cacheable(&self, name: &str, spec: &Spec) -> Option<Cacheable> {
        (!spec.purge).then(|| spec.access.cacheable(name))
    }

    fn slow(&self, _spec: &Spec) -> bool {
        false
    }
}
