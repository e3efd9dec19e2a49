//! The no-op that needs no graph.
//!
//! When a pass finds every resource of a revision converged and cached, one record lists their paths with a digest of
//! all their fingerprints. While one `statx` of each gives that digest again, every cache entry would be a hit.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::loaded::Loaded;
use super::records::{Head, JOURNAL, ONLY, OWED, TRANSACTION, TROUBLES};
use super::{Engine, cache, report};
use crate::host::fs::Fingerprint;
use crate::model::{Digest, Outcome, Report, RevisionNo};
use crate::store::{Table, View};

pub const QUIET: Table<Quiet> = Table::new("cache.quiet");

#[derive(PartialEq, Serialize, Deserialize)]
pub struct Quiet {
    revision: RevisionNo,
    /// Each ends with a NUL.
    #[serde(with = "serde_bytes")]
    paths: Vec<u8>,
    objects: Digest,
}

fn digest(objects: &[Option<Fingerprint>]) -> Result<Digest> {
    Ok(Digest::of_parts([&rmp_serde::to_vec(objects)?[..], &cache::accounts().0]))
}

impl Engine {
    /// `accounts` is what [`cache::accounts`] gave before the pass that verified `objects`.
    pub(super) fn note_quiet(&self, loaded: &Loaded, objects: &[Option<Fingerprint>], accounts: Digest) -> Result<()> {
        if self.watcher.get().is_some() || objects.iter().any(Option::is_none) || accounts != cache::accounts() {
            return Ok(());
        }
        let mut paths = Vec::new();
        for node in &loaded.nodes {
            let cacheable =
                node.fixed.as_ref().and_then(|fixed| node.kind.cacheable(node.id.name(), fixed.resource.opaque()));
            let Some(cacheable) = cacheable else { return Ok(()) };
            paths.extend(cacheable.path.as_os_str().as_bytes().iter().chain(&[0]));
        }
        let quiet = Quiet { revision: loaded.revision, paths, objects: digest(objects)? };
        if self.store.read(|view| view.get(&QUIET, ONLY))?.as_ref() == Some(&quiet) {
            return Ok(());
        }
        self.store.write_lazily(|writer| writer.put(&QUIET, ONLY, &quiet))
    }

    /// The report of a pass over the revision in force, if it is certain that the pass would do nothing.
    pub fn quiet_report(&self) -> Result<Option<Report>> {
        let quiet = self.store.read(|view| {
            let (head, mut outstanding) = (Head::read(view)?, view.count(&TRANSACTION)? + view.count(&JOURNAL)?);
            outstanding += view.count(&OWED)? + view.count(&TROUBLES)? + head.undropped.len() as u64;
            let settled = outstanding == 0 && head.rejected.is_none() && head.interrupted.is_none();
            Ok(view.get(&QUIET, ONLY)?.filter(|quiet| settled && Some(quiet.revision) == head.revision))
        })?;
        let Some(quiet) = quiet else { return Ok(None) };
        let paths = quiet.paths.split(|byte| *byte == 0).filter(|path| !path.is_empty());
        let paths: Vec<&Path> = paths.map(|path| Path::new(OsStr::from_bytes(path))).collect();
        if !cache::is_of_this_boot(&self.store)? || digest(&Fingerprint::of_all(&paths))? != quiet.objects {
            return Ok(None);
        }
        let mut report = report::empty(quiet.revision, Outcome::Applied);
        (report.summary.unchanged, report.summary.cached) = (paths.len(), paths.len());
        Ok(Some(report))
    }
}
