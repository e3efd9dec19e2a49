//! The agent's part in an upgrade of Holdfast itself: as the new version, it proves itself before it touches the host.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::node::Node;
use crate::engine::{self, PassOptions, upgrade};
use crate::git::GitAccess;
use crate::host::boot::boot_id;
use crate::host::own_unit;
use crate::host::upgrade::{Proof, Trial, TrialDir, program};
use crate::source::Location;

const LOOK_FOR_VERDICT: Duration = Duration::from_millis(100);
const FETCH_AGAIN: Duration = Duration::from_secs(2);

/// The judge runs in another directory than the agent.
fn absolute(path: &Option<PathBuf>) -> Option<PathBuf> {
    path.as_deref().and_then(|path: &Path| std::path::absolute(path).ok())
}

impl Node {
    /// Lets later revisions have an upgrade judged, and shows one that is being judged now.
    pub(super) fn prepare_for_upgrades(&self) {
        let dir = TrialDir::of(&self.config.state_dir);
        if let Ok(Some(trial)) = dir.trial() {
            upgrade::show(&self.engine, &trial);
        }
        let Some((resident, within)) = self.config.resident.as_ref().zip(self.config.upgrade_within) else { return };
        let Some((unit, program)) = own_unit::name().zip(program::path()) else { return };
        // A loss of power has cut the judge's last step.
        if !dir.has_trial() && !dir.has_judge() {
            dir.dismiss_judge().unwrap_or_else(|error| tracing::warn!("{error:#}"));
        }
        let git = &self.config.git;
        self.engine.upgrade.set_up(engine::UpgradeSetup {
            dir,
            unit: unit.to_owned(),
            program,
            within,
            site: resident.site.clone(),
            access: GitAccess {
                ssh_key: absolute(&git.ssh_key),
                known_hosts: absolute(&git.known_hosts),
                token_file: absolute(&git.token_file),
                ca: absolute(&git.ca),
            },
            allowed_signers: self.config.allowed_signers.clone(),
        });
    }

    /// For an old agent that is stopping. After `apply OTHER-URL`, the next agent goes back to the site in its settings.
    pub(super) fn hand_over(&self) -> Result<()> {
        let Some(resident) = &self.config.resident else { return Ok(()) };
        let dir = TrialDir::of(&self.config.state_dir);
        let is_own = |trial: &Trial| trial.pid == std::process::id() && boot_id().is_ok_and(|boot| boot == trial.boot);
        let Some(source) = dir.trial()?.filter(is_own).and_then(|trial| trial.source) else { return Ok(()) };
        let next = self.first_source(resident.site.as_deref())?.filter(|next| matches!(next, Location::Git(_)));
        dir.excuse_site(next.map(|next| next.to_string()).filter(|next| *next != source.site).as_deref())
    }

    /// If this agent is on trial, gives the judge its proof, and returns when it has passed or is stopped.
    pub(super) fn stand_trial(&self) {
        let engine = &self.engine;
        if !engine.upgrade.was_started_on_trial() {
            return;
        }
        let _turn = self.following.lock();
        let dir = TrialDir::of(&self.config.state_dir);
        let mut proof = Proof {
            invocation: std::env::var("INVOCATION_ID").unwrap_or_default(),
            error: engine::contain(|| self.look_at_host()).err().map(|error| format!("{error:#}")),
            ..Proof::default()
        };
        let mut saved = None;
        let mut next_fetch = Instant::now();
        let mut goes_on = dir.follow();
        // What a shutdown has cut is no failure to report.
        while !engine.cancel.is_cancelled() && goes_on() {
            if saved.as_ref() != Some(&proof) && dir.save_proof(&proof).is_ok() {
                saved = Some(proof.clone());
            }
            if !proof.has_reached_source && Instant::now() >= next_fetch {
                proof.fetch_error = self.fetch_source(&dir).err().map(|error| format!("{error:#}"));
                proof.has_reached_source = proof.fetch_error.is_none();
                next_fetch = Instant::now() + FETCH_AGAIN;
            }
            engine.cancel.sleep(LOOK_FOR_VERDICT);
        }
        if !engine.cancel.is_cancelled() {
            tracing::info!("the trial of this version is over");
            upgrade::passed(engine).unwrap_or_else(|error| tracing::warn!("{error:#}"));
        }
    }

    /// A plan loads, renders and observes as the agent's work does, and changes nothing.
    fn look_at_host(&self) -> Result<()> {
        let engine = &self.engine;
        let Some(number) = engine.revisions.head()?.revision else { return Ok(()) };
        engine::plan(engine, &engine.revisions.load(number, None)?, &PassOptions::default()).map(drop)
    }

    fn fetch_source(&self, dir: &TrialDir) -> Result<()> {
        let mut site = self.site.lock().clone();
        if site.as_ref().is_some_and(|site| dir.excused_site() == Some(site.to_string())) {
            site = dir.trial()?.and_then(|trial| trial.source).map(|source| Location::parse(&source.site));
        }
        let Some(Location::Git(location)) = site else { return Ok(()) };
        self.git_source(&location, &self.git_cache())?.fetch(&self.engine.cancel).map(drop)
    }
}
