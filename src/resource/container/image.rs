//! `image`: the part of a container that fetches its image once, and then holds it to that digest.
//!
//! The container's unit runs the name `localhost/holdfast/NAME:current`. The image in use and the one before it each
//! have a name of their own besides, which keeps them on the disk. Other images are let go only when nothing can roll
//! back to them any more, so a revert needs no network.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::names::{canonical, unit_name};
use super::reference::Reference;
use crate::host::batch::each;
use crate::host::notes::Notes;
use crate::host::podman::{self, Podman};
use crate::model::{
    Body, Capabilities, Change, Consequence, Description, Field, FieldError, Fields, KindSchema, Shape, Subject,
};
use crate::resource::{Applied, Cx, Item, Kind, Need, Relations, Step, Thing, TransactionStage, Undoing};
use crate::source::unpack::decompressed;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30 * 60);
const QUERY_TIMEOUT: Duration = Duration::from_secs(5 * 60);
const NOTES: &str = "images";
const NO_PODMAN: &str = "podman is not installed; add `podman` to `packages`";

pub const IMAGE: Field = Field::new("image", Shape::Text, "The image, as REGISTRY/NAME:TAG or REGISTRY/NAME@sha256:….");
pub const ARCHIVE: Field = Field::new("archive", Shape::Source, "In place of `image`: a site file from `podman save`.");

pub struct Image;

#[derive(Debug)]
pub enum Source {
    Registry(Reference),
    Archive(Body),
}

/// The images that are kept for one container.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Kept {
    current: Option<Fetched>,
    previous: Option<Fetched>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Fetched {
    /// As [`Source::label`] gives it.
    source: String,
    id: String,
    digest: String,
}

#[derive(Debug)]
pub struct Live {
    kept: Kept,
    /// The id of the image that the unit would run.
    runnable: Option<String>,
}

impl Kind for Image {
    type Spec = Source;
    type Live = Live;
    type Undo = Kept;

    const SCHEMA: &'static KindSchema = &KindSchema {
        kind: "image",
        section: "",
        about: "A container's image, held by its digest.",
        name_is: "the name of a container",
        shorthand: None,
        capabilities: Capabilities::NONE,
        canonical,
        fields: &[IMAGE, ARCHIVE],
    };

    fn parse(&self, _: &str, fields: &Fields) -> Result<Source, Vec<FieldError>> {
        match fields.body("archive") {
            Some(body) => Ok(Source::Archive(body.clone())),
            None => Reference::parse(fields.text("image").unwrap_or_default())
                .map(Source::Registry)
                .map_err(|cause| vec![FieldError::at("image", cause)]),
        }
    }

    fn relations(&self, name: &str, _: &Fields) -> Result<Relations, Vec<FieldError>> {
        let mut watches: Vec<_> = podman::IMAGE_LISTS.iter().map(Subject::path).collect();
        // Where podman's storage has been moved, a missing image shows when the container fails to start.
        watches.push(Subject::Unit(unit_name(name).into()));
        let mut needs: Vec<_> = podman::SETTINGS.iter().map(|place| Need::Under(place.into())).collect();
        needs.push(Need::Thing(Thing::package("podman")));
        Ok(Relations { watches, needs, locks: vec!["images".into()], ..Relations::default() })
    }

    fn observe(&self, cx: &Cx, items: &[Item<Source>]) -> Vec<Result<Live>> {
        // podman sets up its storage when it is first run, which a plan must not cause.
        let images = if notes(cx).names().is_empty() { Ok(Vec::new()) } else { podman(cx).images() };
        each(images, items, |images, item| {
            let runnable = images.iter().find(|image| image.is_called(&current_tag(item.name)));
            Ok(Live { kept: notes(cx).read(item.name)?, runnable: runnable.map(|image| image.id.clone()) })
        })
    }

    fn diff(&self, item: &Item<Source>, live: &Live) -> Result<Option<Change>> {
        let label = item.spec.label();
        let summary = match (&live.kept.current, item.spec) {
            (Some(current), _) if current.source == label => {
                let restored = Change::new("restored").delta("id", live.runnable.as_ref(), Some(&current.id));
                return Ok((live.runnable.as_ref() != Some(&current.id)).then_some(restored));
            }
            _ if live.kept.from(&label).is_some() => "went back to the previous image",
            (_, Source::Registry(_)) => "pulled",
            (_, Source::Archive(_)) => "loaded",
        };
        Ok(Some(Change::new(summary).delta("image", live.kept.source(), Some(label))))
    }

    fn describe(&self, _: &Item<Source>, live: &Live) -> Description {
        let mut description: Description = vec![("id".into(), live.runnable.as_deref().unwrap_or("absent").into())];
        description.extend(live.kept.current.iter().map(|current| ("digest".into(), current.digest.clone())));
        description
    }

    fn vet(&self, cx: &Cx, item: &Item<Source>, _: &Live) -> Result<()> {
        ensure!(podman::is_installed(), NO_PODMAN);
        if podman(cx).container(item.name)?.is_some_and(|container| container.unit != unit_name(item.name)) {
            bail!("podman has a container of this name that Holdfast did not make; remove or rename that first");
        }
        Ok(())
    }

    fn capture(&self, cx: &Cx, _: &Item<Source>, live: &Live, change: &mut Change) -> Result<Kept> {
        if !podman::is_installed() && !cx.site_installs_software() {
            change.warnings.push(NO_PODMAN.into());
        }
        Ok(live.kept.clone())
    }

    fn apply(&self, cx: &Cx, steps: &[Step<Source, Live>]) -> Vec<Result<Applied>> {
        let apply = |Step { item, live }: &Step<Source, Live>| {
            let fetched = obtain(cx, item, live.kept.from(&item.spec.label()))?;
            let note = Some(format!("held at {}", fetched.digest));
            let previous = live.kept.all().find(|old| old.source != fetched.source).cloned();
            hold(cx, item.name, &Kept { current: Some(fetched), previous })?;
            if !item.judging {
                let_go(cx, &[item.name.to_owned()])?;
            }
            Ok(Applied { note, output: None })
        };
        steps.iter().map(apply).collect()
    }

    fn original(&self, _: &Source, _: Option<Kept>, _: Kept) -> Option<Kept> {
        Some(Kept::default())
    }

    fn plan_revert(&self, cx: &Cx, Undoing { name, undo, .. }: &Undoing<Kept>) -> Result<Option<Change>> {
        let kept: Kept = notes(cx).read(name)?;
        let mut change =
            if undo.current.is_some() { Change::new("went back to the kept image") } else { Change::removal() };
        // An archive has no name to go by, so the container's own counts too.
        let names = kept.source().into_iter().chain([*name]);
        change.consequences = names.map(|it| Consequence::Ends { verb: "removes", program: it.to_owned() }).collect();
        Ok((kept.current != undo.current).then(|| change.delta("image", kept.source(), undo.source())))
    }

    fn capture_drop(&self, cx: &Cx, undoing: &Undoing<Kept>, _: &Change) -> Result<Option<Kept>> {
        notes(cx).read(undoing.name).map(Some)
    }

    fn revert(&self, cx: &Cx, undoings: &[Undoing<Kept>]) -> Vec<Result<()>> {
        undoings.iter().map(|undoing| hold(cx, undoing.name, &undoing.undo)).collect()
    }

    fn sweep(&self, cx: &Cx, name: &str, _: &Kept) -> Result<()> {
        crate::host::fs::remove(&notes(cx).path(&format!("{name}.tar"))?)
    }

    fn on_transaction(&self, cx: &Cx, stage: TransactionStage) -> Result<()> {
        let names = notes(cx).names();
        if stage == TransactionStage::Begun || names.is_empty() || !podman::is_installed() {
            return Ok(());
        }
        if stage == TransactionStage::Undone {
            names.iter().try_for_each(|name| end_if_on_another_image(cx, name))?;
        }
        let_go(cx, &names).and(podman(cx).remove_unused_networks())
    }
}

impl Source {
    fn label(&self) -> String {
        match self {
            Self::Registry(reference) => reference.to_string(),
            Self::Archive(body) => format!("the archive {}", body.content.digest.short()),
        }
    }
}

impl Kept {
    fn all(&self) -> impl Iterator<Item = &Fetched> {
        self.current.iter().chain(&self.previous)
    }

    fn from(&self, source: &str) -> Option<&Fetched> {
        self.all().find(|fetched| fetched.source == source)
    }

    fn source(&self) -> Option<&str> {
        self.current.as_ref().map(|current| current.source.as_str())
    }
}

fn notes(cx: &Cx) -> Notes {
    Notes::new(cx.state_dir, NOTES)
}

/// The `image` that a container was last declared with.
pub fn held_reference(state_dir: Option<&Path>, name: &str) -> Result<String> {
    let kept: Kept = Notes::new(state_dir, NOTES).read(name)?;
    let source = kept.source().context("the state directory does not say which image it has")?;
    ensure!(Reference::parse(source).is_ok(), "its image is from an archive, which only its site has");
    Ok(source.to_owned())
}

fn podman<'a>(cx: &'a Cx) -> Podman<'a> {
    Podman { timeout: QUERY_TIMEOUT, cancel: cx.cancel }
}

/// The name that the container's unit runs.
pub fn current_tag(name: &str) -> String {
    format!("localhost/holdfast/{name}:current")
}

/// The name that keeps an image on the disk. With an empty id, it is the start of all such names.
fn keeping_tag(name: &str, id: &str) -> String {
    format!("localhost/holdfast/{name}:kept-{}", id.get(..12).unwrap_or(id))
}

/// Puts the declared image on the disk. `earlier` is what the same source gave before, and it must give that again.
fn obtain(cx: &Cx, item: &Item<Source>, earlier: Option<&Fetched>) -> Result<Fetched> {
    let podman = Podman { timeout: item.timeout.unwrap_or(DEFAULT_TIMEOUT), cancel: cx.cancel };
    let images = podman.images()?;
    if let Some(earlier) = earlier.filter(|earlier| images.iter().any(|image| image.id == earlier.id)) {
        return Ok(earlier.clone());
    }
    let tag = |id: &str| keeping_tag(item.name, id);
    let on_disk = |reference: &Reference| images.iter().find(|image| image.is_called(&reference.to_string())).cloned();
    let image = match item.spec {
        Source::Registry(reference) if reference.is_local() => {
            on_disk(reference).context("podman has no image of this name, and `localhost/` names no registry")?
        }
        Source::Registry(reference) => {
            let exact = earlier.filter(|_| !reference.has_digest()).map(|it| reference.with_digest(&it.digest));
            let reference = exact.as_ref().unwrap_or(reference);
            match on_disk(reference).filter(|_| reference.has_digest()) {
                Some(image) => image,
                None => podman.pull(&reference.to_string(), tag)?,
            }
        }
        Source::Archive(body) => {
            let path = notes(cx).path(&format!("{}.tar", item.name))?;
            // podman 4.3 takes no compressed archive.
            let mut archive = decompressed(body.open(cx.blobs)?)?;
            let loaded = podman::save_archive(&mut archive, &path).and_then(|()| podman.load(&path, tag));
            crate::host::fs::remove(&path)?;
            loaded?
        }
    };
    Ok(Fetched { source: item.spec.label(), id: image.id, digest: image.digest })
}

/// Records `kept`, and makes its current image the one that the unit runs. An image that has gone from the disk is
/// left to the next repair.
fn hold(cx: &Cx, name: &str, kept: &Kept) -> Result<()> {
    notes(cx).write(name, kept)?;
    let podman = podman(cx);
    let images = podman.images()?;
    let on_disk = |fetched: &Fetched| images.iter().find(|image| image.id == fetched.id);
    let mut tags: Vec<_> = kept.all().filter_map(on_disk).map(|image| (image, keeping_tag(name, &image.id))).collect();
    match kept.current.as_ref().and_then(on_disk) {
        Some(image) => tags.push((image, current_tag(name))),
        None => {
            let runnable = images.iter().find(|image| image.is_called(&current_tag(name)));
            runnable.map_or(Ok(()), |image| podman.untag(&image.id, &current_tag(name)))?;
        }
    }
    tags.iter().filter(|(image, tag)| !image.is_called(tag)).try_for_each(|(image, tag)| podman.tag(&image.id, tag))
}

/// A container that still runs the image of an undone revision would keep that on the disk. Its unit starts it again.
fn end_if_on_another_image(cx: &Cx, name: &str) -> Result<()> {
    let kept: Kept = notes(cx).read(name)?;
    let is_stale = |container: podman::Container| {
        container.unit == unit_name(name) && kept.all().all(|fetched| fetched.id != container.image)
    };
    if podman(cx).container(name)?.is_some_and(is_stale) { podman(cx).remove_container(name) } else { Ok(()) }
}

/// Removes the images that these containers keep no longer.
fn let_go(cx: &Cx, names: &[String]) -> Result<()> {
    let podman = podman(cx);
    let images = podman.images()?;
    let tidy = |name: &String| {
        let kept: Kept = notes(cx).read(name)?;
        let needed: Vec<_> = kept.all().map(|fetched| keeping_tag(name, &fetched.id)).collect();
        let start = keeping_tag(name, "");
        for tag in images.iter().flat_map(podman::Image::names) {
            if tag.starts_with(&start) && !needed.contains(tag) {
                podman.remove(tag)?;
            }
        }
        if needed.is_empty() { notes(cx).remove(name) } else { Ok(()) }
    };
    for name in names {
        // An image that is still in use is tried again after the next revision.
        if let Err(error) = tidy(name) {
            tracing::warn!("cannot remove an old image of the container {name}: {error:#}");
        }
    }
    Ok(())
}
