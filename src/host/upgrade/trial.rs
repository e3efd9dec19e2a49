//! `upgrade/` in the state directory, which exists only while Holdfast is being upgraded.
//!
//! The old version writes [`Trial`] and the new one reads it; the new version writes [`Proof`] and the old one reads
//! it. So a later release may add fields to either, with defaults, and must change nothing else.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{program, units};
use crate::git::GitAccess;
use crate::model::RevisionNo;

/// systemd starts a judge that died again within seconds. One that stays away for this long was stopped or removed.
const JUDGE_IS_GONE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stage {
    /// The old agent is applying a revision that may replace its program.
    Applying,
    /// The program is replaced, and the backup is taken. Only in this stage may a new agent open the database.
    Trying,
    TakingBack,
}

/// The record of one upgrade. It is removed to give the verdict: whichever program is installed by then goes on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trial {
    pub stage: Stage,
    pub revision: RevisionNo,
    pub node: String,
    /// The agent's unit, and whether it was enabled.
    pub unit: String,
    pub was_enabled: bool,
    /// Where that unit finds its program.
    pub program: PathBuf,
    /// The old agent's process, and the boot that it ran in.
    pub pid: u32,
    pub boot: String,
    /// How long the new agent has to prove itself.
    pub within: Duration,
    pub source: Option<Source>,
    /// How often a judge has begun this stage.
    pub attempts: u32,
    /// Why the upgrade is taken back. With none, the revision was only interrupted.
    pub fault: Option<Fault>,
}

/// The git source, and all that the old agent used to reach it. The config file may be one for the new version by now.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Source {
    pub site: String,
    pub access: GitAccess,
    pub allowed_signers: Option<PathBuf>,
    /// The old agent fetched the revision from it.
    pub was_reached: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fault {
    pub reason: String,
    /// The new version may not be the cause, so the revision gets one more try.
    pub may_retry: bool,
}

/// What a new agent says once it has loaded the revision and looked at all of its resources.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Proof {
    /// systemd's id of this run of the unit, so that an earlier run's proof does not count.
    pub invocation: String,
    /// Why it could not do that.
    pub error: Option<String>,
    pub has_reached_source: bool,
    /// Why its last attempt to reach the source failed.
    pub fetch_error: Option<String>,
}

#[derive(Clone, Debug)]
pub struct TrialDir(PathBuf);

impl TrialDir {
    pub fn of(state_dir: &Path) -> Self {
        Self(state_dir.join("upgrade"))
    }

    pub fn old_program(&self) -> PathBuf {
        self.0.join("holdfast")
    }

    /// The database with the revision's transaction still open, so that the old program can undo it.
    pub fn backup(&self) -> PathBuf {
        self.0.join("backup.redb")
    }

    fn record(&self) -> PathBuf {
        self.0.join("trial.json")
    }

    fn proof_file(&self) -> PathBuf {
        self.0.join("proof.json")
    }

    fn excused_site_file(&self) -> PathBuf {
        self.0.join("excused-site.json")
    }

    /// A site that a new agent may follow without reaching it. It then has to reach the trial's source in its place.
    ///
    /// The old agent names the site that it would follow after a restart, if that is not the trial's source. The judge
    /// takes that back if the old program can reach the site.
    pub fn excused_site(&self) -> Option<String> {
        read(&self.excused_site_file()).ok()?
    }

    pub fn excuse_site(&self, site: Option<&str>) -> Result<()> {
        match site {
            Some(site) => program::write(&self.excused_site_file(), &mut &*serde_json::to_vec(site)?, 0o600),
            None => program::remove(&self.excused_site_file()),
        }
    }

    pub fn has_trial(&self) -> bool {
        self.record().exists()
    }

    pub fn trial(&self) -> Result<Option<Trial>> {
        read(&self.record())
    }

    pub fn save(&self, trial: &Trial) -> Result<()> {
        program::write(&self.record(), &mut &*serde_json::to_vec(trial)?, 0o600)
    }

    pub fn proof(&self) -> Option<Proof> {
        read(&self.proof_file()).ok()?
    }

    pub fn save_proof(&self, proof: &Proof) -> Result<()> {
        program::write(&self.proof_file(), &mut &*serde_json::to_vec(proof)?, 0o600)
    }

    pub fn save_backup(&self, backup: &mut File) -> Result<()> {
        program::write(&self.backup(), backup, 0o600)
    }

    pub fn remove_backup(&self) -> Result<()> {
        program::remove(&self.backup())
    }

    /// Keeps this process's program, and returns when it runs as the judge.
    pub fn start_judge(&self, trial: &Trial) -> Result<()> {
        self.dismiss_judge()?;
        let start = || {
            fs::create_dir(&self.0).with_context(|| format!("cannot make {}", self.0.display()))?;
            program::sync_parent(&self.0)?;
            program::copy(Path::new(program::RUNNING), &self.old_program())?;
            self.save(trial)?;
            units::start_judge(&self.old_program(), self.0.parent().unwrap_or(&self.0), &trial.unit)
        };
        start().inspect_err(|_| drop(self.dismiss_judge()))
    }

    /// Ends a trial from outside, and removes what it or an earlier one has left.
    pub fn dismiss_judge(&self) -> Result<()> {
        if !self.0.exists() {
            return Ok(());
        }
        units::stop_judge();
        self.clear()
    }

    /// The record goes first and the judge's program last, so that a judge can finish this after a loss of power.
    pub fn clear(&self) -> Result<()> {
        program::remove(&self.record())?;
        units::remove_judge()?;
        match fs::remove_dir_all(&self.0) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed.with_context(|| format!("cannot remove {}", self.0.display())),
        }
    }

    /// The judge holds this lock for as long as it runs.
    pub fn lock(&self) -> Result<File> {
        let directory = File::open(&self.0).with_context(|| format!("cannot open {}", self.0.display()))?;
        directory.lock()?;
        Ok(directory)
    }

    pub fn has_judge(&self) -> bool {
        File::open(&self.0).is_ok_and(|directory| directory.try_lock_shared().is_err())
    }

    /// Gives a test of whether the trial still goes on. The test ends a trial whose judge is gone, since nobody else
    /// would, and the node would wait for ever.
    pub fn follow(&self) -> impl FnMut() -> bool + use<> {
        let dir = self.clone();
        let mut judge_seen = Instant::now();
        move || {
            if dir.has_judge() {
                judge_seen = Instant::now();
            } else if judge_seen.elapsed() >= JUDGE_IS_GONE {
                tracing::warn!("{} is not running, so the upgrade of Holdfast stays without a verdict", units::JUDGE);
                dir.dismiss_judge().unwrap_or_else(|error| tracing::warn!("{error:#}"));
                return false;
            }
            dir.has_trial()
        }
    }
}

fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let parsed = match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        bytes => bytes.and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)),
    };
    parsed.with_context(|| format!("cannot read {}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_the_first_release_writes_is_still_read() {
        let trial = r#"{"stage":"trying","revision":7,"node":"a","unit":"holdfast.service","was_enabled":true,
            "program":"/usr/bin/holdfast","pid":9,"boot":"b","within":{"secs":300,"nanos":0},"attempts":1,"fault":null,
            "source":{"site":"git://h/s","allowed_signers":null,"was_reached":true,
            "access":{"ssh_key":"/k","known_hosts":null,"token_file":null,"ca":null}}}"#;
        let trial: Trial = serde_json::from_str(trial).unwrap();
        assert_eq!((trial.stage, trial.revision), (Stage::Trying, RevisionNo(7)));
        let proof = serde_json::to_value(Proof { invocation: "i".into(), ..Proof::default() }).unwrap();
        let first =
            serde_json::json!({"invocation": "i", "error": null, "has_reached_source": false, "fetch_error": null});
        assert!(first.as_object().unwrap().iter().all(|(name, value)| proof.get(name) == Some(value)), "{proof}");
    }
}
