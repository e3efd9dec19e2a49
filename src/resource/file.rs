//! `file`: a regular file's content, owner and mode.

use std::path::Path;

use anyhow::{Result, bail};

use super::path::undo::{self, Undo};
use super::path::was::Was;
use super::path::{self, Access, Found, Survey};
use super::program::{VALIDATE, Validator};
use super::{Applied, Cacheable, Cx, Item, Kind, Occupant, Relations, Step, Undoing};
use crate::host::cores::in_shares;
use crate::host::fs::{self, Edit, Put, Type, Walk};
use crate::host::http;
use crate::model::{
    Body, Capabilities, Change, Consequence, Content, Description, Digest, Field, FieldError, Fields, KindSchema,
    Merging, Mode, Placement, Shape,
};

pub struct File;

const SOURCES: [&str; 4] = ["content", "source", "template", "url"];

#[derive(Debug)]
pub struct Spec {
    absent: bool,
    holds: Holds,
    /// The content is written only when the file is missing.
    once: bool,
    access: Access,
    // An agent keeps a spec for each file, so what few of them have is boxed.
    warning: Option<Box<str>>,
    validator: Option<Box<Validator>>,
}

#[derive(Debug)]
enum Holds {
    /// The content is not managed.
    Anything,
    Body(Body),
    /// A `url` that nobody has fetched yet, as when a site is only validated.
    Unfetched,
}

#[derive(Debug)]
pub struct Live {
    found: Found,
    /// Of a regular file whose content is managed.
    digest: Option<Digest>,
    /// The content is as declared, or is not managed.
    content_holds: bool,
}

impl Spec {
    /// What has to be written for the file to conform, if anything.
    fn to_write(&self, live: &Live) -> Option<Body> {
        match &self.holds {
            _ if self.absent || live.content_holds => None,
            Holds::Body(body) => Some(body.clone()),
            Holds::Anything | Holds::Unfetched => Some(Body::inline([])),
        }
    }
}

fn combinations(fields: &Fields) -> Vec<FieldError> {
    let mut errors = Vec::new();
    if let [first, second, ..] = SOURCES.into_iter().filter(|field| fields.has(field)).collect::<Vec<_>>()[..] {
        errors.push(FieldError::at(second, format!("`{first}` and `{second}` both give the content; keep only one")));
    }
    match (fields.has("url"), fields.has("sha256")) {
        (true, false) => errors.push(FieldError::at("url", "a `url` needs `sha256`; `sha256sum FILE` prints it")),
        (false, true) => errors.push(FieldError::at("sha256", "`sha256` goes only with `url`")),
        _ => {}
    }
    if is_once(fields) && !has_content(fields) {
        errors.push(FieldError::at("once", "`once` needs a field that gives the content; without one, leave it out"));
    }
    errors
}

fn is_once(fields: &Fields) -> bool {
    fields.bool("once") == Some(true)
}

fn has_content(fields: &Fields) -> bool {
    SOURCES.iter().any(|field| fields.has(field))
}

/// About fields that other fields leave without effect.
fn warning(fields: &Fields) -> Option<String> {
    if path::is_absent(fields) {
        return path::ignored_when_absent(fields, &[&SOURCES[..], &["mode", "owner", "group", "validate"]].concat());
    }
    let copied = ["source", "url"].into_iter().find(|field| fields.has(field));
    match (["delimiters", "dialect"].into_iter().find(|field| fields.has(field)), copied) {
        (Some(field), Some(copied)) => Some(format!(
            "nothing comes of `{field}`, because `{copied}` is copied as it is; use `template` to render it"
        )),
        _ => (fields.has("validate") && !has_content(fields))
            .then(|| "`validate` checks only content that this resource writes; give it to the file's lines".into()),
    }
}

fn placement(name: &str, fields: &Fields) -> Placement {
    let text = |field| fields.text(field).map(str::to_owned);
    Placement { path: name.to_owned(), mode: fields.mode("mode"), owner: text("owner"), group: text("group") }
}

/// What the site puts in each file whose declaration does not read the world.
pub fn declared_contents(cx: &Cx) -> Vec<Consequence> {
    let content = |(name, resource): (&str, Option<&super::Resource>)| {
        let Holds::Body(body) = &resource?.spec::<Spec>()?.holds else { return None };
        Some(Consequence::Content { path: name.into(), left: Some(body.clone()) })
    };
    cx.site.of_kind(File::SCHEMA.kind).into_iter().filter_map(content).collect()
}

impl Kind for File {
    type Spec = Spec;
    type Live = Live;
    type Undo = Undo;

    const SCHEMA: &'static KindSchema = &KindSchema {
        kind: "file",
        section: "files",
        about: "A regular file.",
        name_is: "an absolute path",
        shorthand: None,
        capabilities: Capabilities { placement: Some(placement), ..Capabilities::PATH },
        canonical: path::canonical,
        fields: &[
            path::STATE,
            Field::new("content", Shape::Inline, "The text of the file."),
            Field::new("source", Shape::Source, "A file of the site, copied as it is."),
            Field::new("template", Shape::Template, "A Jinja template of the site."),
            Field::new("url", Shape::Download, "An http or https address to fetch the content from."),
            Field::new("sha256", Shape::Text, "The SHA-256 of what `url` gives, in hexadecimal."),
            Field::new("once", Shape::Bool, "Writes the content only when the file is missing."),
            path::MODE,
            path::OWNER,
            path::GROUP,
            VALIDATE,
            Field::new("sensitive", Shape::Bool, "Hides the content everywhere, and makes 0600 the default mode.")
                .merging(Merging::AnyTrue),
            Field::new("delimiters", Shape::List, "Other markers for values, then perhaps statements and comments."),
            Field::new("dialect", Shape::Keyword(&["default", "ansible"]), "`ansible` renders as Ansible does."),
        ],
    };

    fn parse(&self, name: &str, fields: &Fields) -> Result<Spec, Vec<FieldError>> {
        let mut errors = combinations(fields);
        if name == "/" {
            errors.push(FieldError::whole("/ is a directory and cannot be a file"));
        }
        if let Some(Err(cause)) = fields.text("url").map(http::check_url) {
            errors.push(FieldError::at("url", cause));
        }
        if fields.text("sha256").is_some_and(|hex| hex.len() != 64 || !hex.bytes().all(|c| c.is_ascii_hexdigit())) {
            errors.push(FieldError::at("sha256", "a SHA-256 is 64 hexadecimal digits; `sha256sum FILE` prints it"));
        }
        let absent = path::is_absent(fields);
        let holds = match SOURCES.into_iter().find(|field| !absent && fields.has(field)) {
            Some(field) => fields.body(field).cloned().map_or(Holds::Unfetched, Holds::Body),
            None => Holds::Anything,
        };
        let access = Access::parse(fields, &mut errors);
        let validator = Validator::parse(fields, &mut errors).map(Box::new);
        path::verdict(errors).map(|()| Spec {
            absent,
            holds,
            once: is_once(fields),
            access,
            warning: warning(fields).map(Box::from),
            validator,
        })
    }

    fn relations(&self, name: &str, fields: &Fields) -> Result<Relations, Vec<FieldError>> {
        path::fixed(fields, &["sensitive", "sha256", "once"])?;
        path::check_early(fields, combinations)?;
        let mut relations = path::relations(name, fields);
        relations.occupant = path::occupant(fields, Occupant::File);
        relations.sensitive = fields.bool("sensitive") == Some(true);
        if path::is_absent(fields) || has_content(fields) && !is_once(fields) {
            relations.claims.push(path::content_claim(name, None));
        } else {
            relations.provides.push(path::holder(name));
        }
        Ok(relations)
    }

    fn observe(&self, cx: &Cx, items: &[Item<Spec>]) -> Vec<Result<Live>> {
        let observe = |survey: &mut Survey, item: &Item<Spec>| {
            let path = Path::new(item.name);
            let mut found = survey.look(cx, path, &item.spec.access)?;
            found.wanted.mode = found.wanted.mode.or(item.sensitive.then_some(Mode::new(0o600)));
            let file = found.stat.filter(|stat| stat.is == Type::File);
            let (Some(stat), Holds::Body(body), false) = (file, &item.spec.holds, item.spec.once) else {
                return Ok(Live { found, digest: None, content_holds: file.is_some() });
            };
            let digest = path::digest(cx, &mut survey.walk, path, &stat)?;
            let declared = match &body.bytes {
                Some(bytes) if body.content.sealed => Digest::of(bytes),
                _ => path::clear_digest(cx, &body.content)?,
            };
            Ok(Live { found, digest: Some(digest), content_holds: digest == declared })
        };
        in_shares(items, |items| {
            let mut survey = Survey::default();
            items.iter().map(|item| observe(&mut survey, item)).collect()
        })
    }

    fn diff(&self, item: &Item<Spec>, live: &Live) -> Result<Option<Change>> {
        let spec = item.spec;
        let found = &live.found;
        let summary = match (found.is(), &spec.holds) {
            (None, _) if spec.absent => return Ok(None),
            (Some(Type::File | Type::Link), _) if spec.absent => return Ok(Some(Change::removal())),
            (_, Holds::Unfetched) => bail!("its url has not been fetched"),
            (None, _) => Some("created"),
            (Some(Type::File), _) => None,
            (Some(Type::Link), Holds::Body(_)) if !spec.once => Some("replaced a link"),
            // With no content to give it, a link that is in use would become an empty file.
            (Some(other), _) => return Err(path::obstacle(other, Type::File)),
        };
        let mut change = Change { after: spec.to_write(live), ..Change::new(summary.unwrap_or_default()) };
        if change.after.is_some() {
            path::refuse_kernel_file(Path::new(item.name), found.stat)?;
        }
        change.warnings.extend(spec.validator.as_deref().and_then(Validator::warning));
        let change = found.compare(&spec.access, Type::File, change);
        Ok(if summary.is_some() { Some(change) } else { path::summarise(change) })
    }

    fn describe(&self, item: &Item<Spec>, live: &Live) -> Description {
        let mut description = live.found.describe(item.sensitive);
        if let (Some(digest), Some(stat), false) = (live.digest, live.found.stat, item.sensitive) {
            description.extend([("size".into(), stat.size.to_string()), ("blake3".into(), digest.to_string())]);
        }
        description
    }

    fn vet(&self, cx: &Cx, item: &Item<Spec>, live: &Live) -> Result<()> {
        let Some((validator, body)) = item.spec.validator.as_ref().zip(item.spec.to_write(live)) else { return Ok(()) };
        validator.vet(cx, item, Path::new(item.name), &body, live.found.wanted)
    }

    fn warnings(&self, item: &Item<Spec>, _live: &Self::Live) -> Vec<String> {
        Vec::from_iter(item.spec.warning.as_deref().map(str::to_owned))
    }

    fn capture(&self, cx: &Cx, item: &Item<Spec>, live: &Live, change: &mut Change) -> Result<Undo> {
        let spec = item.spec;
        let found = &live.found;
        let written = spec.to_write(live).map(|body| body.content);
        let Some(stat) = &found.stat else { return Ok(Undo { written, ..Undo::new(Was::Nothing, found) }) };
        if !spec.absent && (spec.once || matches!(spec.holds, Holds::Anything)) {
            return Ok(Undo::new(Was::managed(stat, found.wanted), found));
        }
        let stored = match &spec.holds {
            // The revision has these very bytes, which may be many.
            Holds::Body(Body { content, bytes: None }) if live.content_holds && !item.sensitive => Some(*content),
            _ => None,
        };
        let was = Was::whole(cx, &mut Walk::default(), (Path::new(item.name), stat), stored, item.sensitive)?;
        if spec.absent || !live.content_holds {
            change.before = was.content();
        }
        Ok(Undo { written, ..Undo::new(was, found) })
    }

    fn apply(&self, cx: &Cx, steps: &[Step<Spec, Live>]) -> Vec<Result<Applied>> {
        let edit = |Step { item, live }: &'_ Step<'_, Spec, Live>| match item.spec.to_write(live) {
            Some(body) => Put::File { body, attributes: live.found.wanted, xattrs: None },
            None if item.spec.absent => Put::Nothing,
            None => Put::Attributes(live.found.wanted),
        };
        let edits = steps.iter().map(|step| Edit {
            path: Path::new(step.item.name),
            seen: step.live.found.stat,
            put: edit(step),
        });
        fs::commit(&edits.collect::<Vec<_>>(), path::writing(cx))
            .into_iter()
            .map(|landed| landed.map(path::applied))
            .collect()
    }

    fn original(&self, spec: &Spec, first: Option<Undo>, now: Undo) -> Option<Undo> {
        Some(Undo::original(spec.absent, first, now))
    }

    fn plan_revert(&self, cx: &Cx, undoing: &Undoing<Undo>) -> Result<Option<Change>> {
        undo::plan_revert(cx, undoing, Type::File)
    }

    fn capture_drop(&self, cx: &Cx, undoing: &Undoing<Undo>, change: &Change) -> Result<Option<Undo>> {
        undo::capture_drop(cx, undoing, change, Type::File)
    }

    fn revert(&self, cx: &Cx, undoings: &[Undoing<Undo>]) -> Vec<Result<()>> {
        undo::revert(cx, undoings, Type::File)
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

    fn footprint<'a>(&self, name: &'a str, spec: &Spec) -> Option<(&'a Path, u64)> {
        match &spec.holds {
            Holds::Body(body) if !spec.once => Some((Path::new(name), body.content.len)),
            _ => spec.absent.then(|| (Path::new(name), 0)),
        }
    }

    fn slow(&self, spec: &Spec) -> bool {
        spec.validator.is_some() || matches!(&spec.holds, Holds::Body(body) if body.content.len > 4 << 20)
    }
}
