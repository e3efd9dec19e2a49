//! Tries out a source before apt is given it, since one bad source makes every `apt-get update` fail.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use tempfile::TempDir;

use crate::host::process::{Finished, Run};
use crate::model::Cancel;

pub const SOURCE_PARTS: &str = "/etc/apt/sources.list.d";
const LOCK_POLL: Duration = Duration::from_secs(1);
/// Words of apt's, and what they mean. The first that is found counts.
const CAUSES: [(&str, &str); 6] = [
    ("not valid yet", "its index is dated after this host's clock"),
    ("ertificate", "its TLS certificate cannot be verified; is `ca-certificates` installed?"),
    ("signature", "it is not signed with this `key`"),
    ("is not signed", "it is not signed with this `key`"),
    ("does not have a Release file", "it has no such suite at this `url`, or cannot be reached"),
    ("have the component", "it has no such component"),
];

pub fn sources_path(name: &str) -> String {
    format!("{SOURCE_PARTS}/holdfast-{name}.sources")
}

/// A source in a directory of its own.
pub struct Candidate<'a> {
    directory: TempDir,
    file: PathBuf,
    timeout: Duration,
    cancel: &'a Cancel,
}

impl<'a> Candidate<'a> {
    pub fn new(name: &str, stanza: &str, timeout: Duration, cancel: &'a Cancel) -> Result<Self> {
        let directory = tempfile::tempdir().context("cannot make a temporary directory")?;
        let file = directory.path().join(Path::new(&sources_path(name)).strip_prefix(SOURCE_PARTS)?);
        fs::write(&file, stanza).with_context(|| format!("cannot write {}", file.display()))?;
        Ok(Self { directory, file, timeout, cancel })
    }

    fn update(&self, options: &[&str]) -> Result<Finished> {
        // With no caches, apt keeps nothing that was worked out from this set of sources.
        let update = ["apt-get", "-qq", "-oDir::Cache::pkgcache=", "-oDir::Cache::srcpkgcache=", "update"];
        let mut run = Run::new([&update, options].concat(), self.timeout);
        run.env = vec![("LC_ALL".into(), "C.UTF-8".into()), ("LANGUAGE".into(), String::new())];
        run.finish(self.cancel)
    }

    /// Fails if another source names the same repository, which apt would refuse or trust through another key.
    pub fn check_against_other_sources(&self) -> Result<()> {
        for other in fs::read_dir(SOURCE_PARTS).into_iter().flatten() {
            let other = other?;
            let link = self.directory.path().join(other.file_name());
            if link != self.file {
                std::os::unix::fs::symlink(other.path(), link)?;
            }
        }
        let directory = self.directory.path().to_string_lossy();
        let mut finished = self.update(&["--print-uris", &format!("-oDir::Etc::SourceParts={directory}")])?;
        let own = self.file.to_string_lossy();
        let is_clash = |line: &&str| {
            line.contains("Conflicting values") || (line.contains("configured multiple times") && line.contains(&*own))
        };
        if let Some(line) = finished.tail.lines().find(is_clash) {
            let line = line.replace(&*directory, SOURCE_PARTS);
            bail!("another source of apt's names the same repository; remove that one\n{line}");
        }
        finished.tail = finished.tail.replace(&*directory, SOURCE_PARTS);
        if finished.status.success() { Ok(()) } else { Err(finished.failure("apt cannot read its sources: apt-get")) }
    }

    /// Fetches its index into apt's lists, and leaves the other lists as they are.
    pub fn fetch(&self) -> Result<()> {
        let only_this = format!("-oDir::Etc::SourceList={}", self.file.display());
        let options = [
            &only_this,
            "-oDir::Etc::SourceParts=-",
            "-oAPT::Get::List-Cleanup=false",
            "-oAPT::Update::Error-Mode=any",
            "-oAcquire::Retries=1",
        ];
        let started = Instant::now();
        let mut finished = self.update(&options)?;
        while finished.tail.contains("Could not get lock")
            && started.elapsed() < self.timeout
            && self.cancel.sleep(LOCK_POLL)
        {
            finished = self.update(&options)?;
        }
        // A misspelt component is only a warning to apt.
        let lines = || finished.tail.lines().filter(|line| ["E: ", "W: "].iter().any(|start| line.starts_with(start)));
        if finished.status.success() && !lines().any(|line| line.contains("have the component")) {
            return Ok(());
        }
        let cause = CAUSES.iter().find(|(sign, _)| lines().any(|line| line.contains(sign)));
        bail!("{}\n{}", cause.map_or("its index cannot be fetched", |(_, cause)| cause), finished.tail)
    }
}
