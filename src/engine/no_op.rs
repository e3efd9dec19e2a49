//! The no-op that needs no graph.
//!
//! When a pass finds every resource of a revision converged and cached, one record lists their paths with a digest of
//! all their fingerprints. While one `statx` of each gives that digest again, every cache entry would be a hit.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::Result;

use super::cache::{self, NO_OP, NoOp};
use super::loaded::Loaded;
use super::parts::Engine;
use super::records::{Head, JOURNAL, ONLY, OWED, TRANSACTION, TROUBLES};
use super::report;
use crate::host::fs::Fingerprint;
use crate::model::{Digest, Outcome, Report};
use crate::store::View;

/// `None` if some object is missing.
fn digest(objects: &[Option<Fingerprint>]) -> Option<Digest> {
    let mut hasher = blake3::Hasher::new();
    let mut bytes = Vec::new();
    for some in objects.chunks(512) {
        bytes.clear();
        for object in some {
            bytes.extend_from_slice(&object.as_ref()?.to_bytes());
        }
        hasher.update(&bytes);
    }
    Some(hasher.update(&cache::accounts().0).finalize().into())
}

/// `accounts` is what [`cache::accounts`] gave before the pass that verified `objects`.
pub fn remember(engine: &Engine, loaded: &Loaded, objects: &[Option<Fingerprint>], accounts: Digest) -> Result<()> {
    if engine.scheduler.is_watching() {
        return Ok(());
    }
    let Some(objects) = digest(objects).filter(|_| accounts == cache::accounts()) else { return Ok(()) };
    let mut paths = Vec::new();
    for node in &loaded.nodes {
        let spec = node.fixed.as_ref().map(|fixed| fixed.resource.opaque());
        let Some(cacheable) = spec.and_then(|spec| node.kind.cacheable(node.id.name(), spec)) else { return Ok(()) };
        paths.extend(cacheable.path.as_os_str().as_bytes().iter().chain(&[0]));
    }
    let no_op = NoOp { revision: loaded.revision, paths, objects };
    if engine.store.read(|view| view.get(&NO_OP, ONLY))?.as_ref() == Some(&no_op) {
        return Ok(());
    }
    engine.store.write_lazily(|writer| writer.put(&NO_OP, ONLY, &no_op))
}

/// The report of a pass over the revision in force, if it is certain that the pass would do nothing.
pub fn no_op_report(engine: &Engine) -> Result<Option<Report>> {
    let no_op = engine.store.read(|view| {
        let head = Head::read(view)?;
        let open = view.count(&TRANSACTION)? + view.count(&JOURNAL)? + view.count(&OWED)? + view.count(&TROUBLES)?;
        let settled = open == 0 && head.undropped.is_empty() && head.rejected.is_none() && head.interrupted.is_none();
        Ok(view.get(&NO_OP, ONLY)?.filter(|no_op| settled && Some(no_op.revision) == head.revision))
    })?;
    let Some(no_op) = no_op else { return Ok(None) };
    let paths = no_op.paths.split(|byte| *byte == 0).filter(|path| !path.is_empty());
    let paths: Vec<&Path> = paths.map(|path| Path::new(OsStr::from_bytes(path))).collect();
    if !cache::is_of_this_boot(&engine.store)? || digest(&Fingerprint::of_all(&paths)) != Some(no_op.objects) {
        return Ok(None);
    }
    let mut report = report::empty(no_op.revision, Outcome::Applied);
    report.summary.unchanged = paths.len();
    report.summary.cached = paths.len();
    Ok(Some(report))
}
