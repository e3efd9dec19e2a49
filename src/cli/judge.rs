//! `judge-upgrade`: the old program watches an upgrade of Holdfast, and takes it back if the new one does not work.
//!
//! Its record says how far it has come, and every step can be repeated, so it goes on after a crash or a loss of power.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail};

use super::failure::{self, Exit};
use super::holder::{Reservation, SOCKET};
use super::run::notify_systemd;
use super::transport::{self, Call};
use super::{Context, client};
use crate::agent::{self, Agent};
use crate::host::boot::boot_id;
use crate::host::packages::{self, own};
use crate::host::systemd;
use crate::host::upgrade::units::{self, AgentUnit};
use crate::host::upgrade::{Fault, Seen, Source, Stage, Trial, TrialDir, Verdict, Watch, program};
use crate::model::Cancel;
use crate::source::{GitSource, Location};
use crate::store::{self, OpenError, RestoreError, Store};

const LOOK_AT_OLD_AGENT: Duration = Duration::from_millis(100);
const LOOK_AT_NEW_AGENT: Duration = Duration::from_millis(300);
const ANSWER_WITHIN: Duration = Duration::from_secs(5);
/// How long a command that had the database before the judge reserved it may keep it.
const DATABASE_FREE_WITHIN: Duration = Duration::from_secs(60);
/// Such a run of apt ends at its own timeout, which is 30 minutes unless the site gives another.
const APT_ENDS_WITHIN: Duration = Duration::from_secs(31 * 60);
/// A trial that is cut this often has failed. After as many tries at a rollback, the old agent is started regardless.
const MOST_ATTEMPTS: u32 = 3;

pub fn run(cx: &Context) -> failure::Result {
    let state_dir = cx.config.state_dir()?;
    let dir = TrialDir::of(&state_dir);
    let _lock = dir.lock()?;
    match dir.trial()? {
        Some(trial) => Judge { state_dir, dir: dir.clone(), trial }.run()?,
        None => notify_systemd("READY=1"),
    }
    dir.clear()?;
    Ok(Exit::Done)
}

struct Judge {
    state_dir: PathBuf,
    dir: TrialDir,
    trial: Trial,
}

impl Judge {
    fn unit(&self) -> AgentUnit<'_> {
        AgentUnit(&self.trial.unit)
    }

    fn run(mut self) -> Result<()> {
        // While no agent answers, a command of the new version would open the database itself.
        let _reservation = Reservation::make(&self.state_dir);
        let has_booted = self.trial.boot != boot_id()?;
        if has_booted {
            // The agent's unit waits for this one to be ready.
            self.unit().block()?;
        }
        notify_systemd("READY=1");
        if self.trial.stage == Stage::Applying {
            self.watch_old_agent(has_booted)?;
        }
        if self.trial.stage == Stage::Applying {
            if !has_booted && self.trial.attempts == 0 && !own::may_be_changing() && !self.is_replaced() {
                // The same program starts again, and tidies up as it does after any other revision.
                return Ok(());
            }
            self.give_up_on_old_agent()?;
        }
        if self.trial.stage == Stage::Trying {
            let Some(fault) = self.try_new_agent()? else {
                tracing::info!("the new Holdfast has passed, and revision {} stays", self.trial.revision);
                return Ok(());
            };
            self.decide(Some(fault))?;
        }
        self.take_back()
    }

    fn is_replaced(&self) -> bool {
        !program::has_same_bytes(&self.dir.old_program(), &self.trial.program)
    }

    /// Returns when the old agent has handed over, or is gone.
    fn watch_old_agent(&mut self, has_booted: bool) -> Result<()> {
        let process = PathBuf::from(format!("/proc/{}", self.trial.pid));
        loop {
            // In this order, since the agent's last word counts.
            let is_gone = has_booted || !process.exists();
            self.trial = self.dir.trial()?.context("the record of the upgrade is gone")?;
            if is_gone || self.trial.stage != Stage::Applying {
                wait_out_a_shutdown();
                return Ok(());
            }
            sleep(LOOK_AT_OLD_AGENT);
        }
    }

    /// The old agent ended in the middle of the revision.
    fn give_up_on_old_agent(&mut self) -> Result<()> {
        self.begin_attempt();
        self.unit().block()?;
        self.unit().stop()?;
        if own::may_be_changing() {
            packages::backend().sweep(APT_ENDS_WITHIN, &Cancel::default())?;
        }
        // A script of the new package may be what stopped it, and would do so at every try.
        let reason = "the agent was stopped, or lost power, while Holdfast was being replaced".to_owned();
        self.decide(self.is_replaced().then_some(Fault { reason, may_retry: true }))
    }

    fn decide(&mut self, fault: Option<Fault>) -> Result<()> {
        wait_out_a_shutdown();
        let reason = fault.as_ref().map_or("it was interrupted", |fault| &fault.reason);
        tracing::warn!("taking revision {} back: {reason}", self.trial.revision);
        self.trial = Trial { stage: Stage::TakingBack, attempts: 0, fault, ..self.trial.clone() };
        self.save();
        Ok(())
    }

    /// A full disk must not keep the judge from its work. The most that is lost is the count of its attempts.
    fn save(&self) {
        self.dir.save(&self.trial).unwrap_or_else(|error| tracing::warn!("{error:#}"));
    }

    /// Tells whether this stage has attempts left.
    fn begin_attempt(&mut self) -> bool {
        self.trial.attempts += 1;
        self.save();
        self.trial.attempts <= MOST_ATTEMPTS
    }

    /// `None` if it has passed.
    fn try_new_agent(&mut self) -> Result<Option<Fault>> {
        let failed = |what: &str| Ok(Some(Fault { reason: format!("the new Holdfast {what}"), may_retry: false }));
        self.unit().stop()?;
        // The old agent has had its last word now, which may be that it could not commit.
        self.trial = self.dir.trial()?.context("the record of the upgrade is gone")?;
        if self.trial.fault.is_some() {
            return Ok(self.trial.fault.clone());
        }
        if !self.begin_attempt() {
            return failed(&format!(
                "was on trial {MOST_ATTEMPTS} times when the host went down, and may be the cause"
            ));
        }
        let (unit, trial) = (self.unit(), &self.trial);
        let source = self.source_to_reach()?;
        tracing::info!("trying the Holdfast of revision {}", trial.revision);
        unit.unblock()?;
        if let Err(error) = unit.start() {
            return failed(&format!("has a unit that cannot be started: {error:#}"));
        }
        match self.watch_new_agent(Watch::new(trial.within, source.is_some(), trial.was_enabled))? {
            Verdict::Passed => Ok(None),
            Verdict::Failed(what) => {
                let log = systemd::journal(&trial.unit, &Cancel::default());
                failed(format!("{what}\n{}", since_last_stop(&log)).trim_end())
            }
            Verdict::CutOff(why) => {
                // The new agent may hold the lock on the cache of the source.
                unit.stop()?;
                if source.is_some_and(|source| self.reach(&source).is_ok()) {
                    return failed(&format!("cannot reach the source, and the old one can: {why}"));
                }
                let reason =
                    format!("the new Holdfast could not reach the source, and neither could the old one: {why}");
                Ok(Some(Fault { reason, may_retry: true }))
            }
        }
    }

    /// A source that the old program can reach: the one that the agent follows after a restart, or else the trial's.
    fn source_to_reach(&self) -> Result<Option<Source>> {
        let Some(source) = self.trial.source.clone() else { return Ok(None) };
        let followed = self.dir.excused_site().map(|site| Source { site, ..source.clone() });
        if let Some(followed) = followed.filter(|followed| self.reach(followed).is_ok()) {
            self.dir.excuse_site(None)?;
            return Ok(Some(followed));
        }
        Ok(Some(source).filter(|source| source.was_reached || self.reach(source).is_ok()))
    }

    fn watch_new_agent(&self, mut watch: Watch) -> Result<Verdict> {
        let runtime = client::runtime().map_err(|failure| failure.0)?;
        let started = Instant::now();
        loop {
            let answers = runtime.block_on(answers(&self.state_dir));
            let seen = Seen { answers, proof: self.dir.proof(), unit: self.unit().state()? };
            if let Some(verdict) = watch.judge(&seen, started.elapsed()) {
                return Ok(verdict);
            }
            sleep(LOOK_AT_NEW_AGENT);
        }
    }

    fn reach(&self, source: &Source) -> Result<()> {
        let Location::Git(location) = Location::parse(&source.site) else { return Ok(()) };
        let cache = self.state_dir.join("git");
        let source = GitSource::new(&cache, location, source.access.clone(), source.allowed_signers.clone());
        source.fetch(&Cancel::default()).map(drop)
    }

    /// Ends with the old program running as the agent, even if not all else could be put back.
    fn take_back(&mut self) -> Result<()> {
        let has_attempts_left = self.begin_attempt();
        if has_attempts_left {
            self.unit().block()?;
            self.unit().stop()?;
            self.restore_database()?;
            self.undo()?;
        } else {
            tracing::warn!("the rollback was cut or has failed {MOST_ATTEMPTS} times; the old agent goes on from here");
        }
        let unit = self.unit();
        let warn = |error: anyhow::Error| tracing::warn!("{error:#}");
        unit.stop().unwrap_or_else(warn);
        if self.is_replaced() {
            program::copy(&self.dir.old_program(), &self.trial.program)?;
        }
        unit.unblock()?;
        if self.trial.was_enabled {
            unit.enable().unwrap_or_else(warn);
        }
        // The agent waits until the record is gone.
        match unit.start() {
            Err(error) if has_attempts_left => return Err(error),
            started => started.unwrap_or_else(warn),
        }
        Ok(())
    }

    /// The backup is removed once it is in place, so that a rollback that is cut does not start from the beginning.
    fn restore_database(&self) -> Result<()> {
        let backup = self.dir.backup();
        if !backup.exists() {
            return Ok(());
        }
        let restored = when_free(|| {
            let mut restored = store::restore(&self.state_dir, &backup, true);
            if matches!(&restored, Err(RestoreError::Failed(error)) if store::is_full(error)) {
                std::fs::remove_file(self.state_dir.join(store::FILE_NAME))?;
                restored = store::restore(&self.state_dir, &backup, true);
            }
            match restored {
                Err(RestoreError::Held(_)) => Ok(None),
                restored => Ok(Some(restored?)),
            }
        })?;
        // It holds nothing that the backup lacks, since the new agent acknowledged no write.
        drop(restored.replaced.map(std::fs::remove_file));
        self.dir.remove_backup()
    }

    fn undo(&self) -> Result<()> {
        let store = when_free(|| match Store::open(&self.state_dir) {
            Ok(store) => Ok(Some(store)),
            Err(OpenError::Held) => Ok(None),
            Err(OpenError::Other(error)) => Err(error),
        })?;
        let node = Some(self.trial.node.clone());
        let config = agent::Config { state_dir: self.state_dir.clone(), node, ..agent::Config::default() };
        let agent = Agent::start(Arc::new(store), config)?;
        let undone = agent.take_upgrade_back(self.trial.fault.as_ref());
        agent.stop();
        undone
    }
}

/// A unit's log without the lines of the old agent. systemd also logs a stop when it restarts a unit that has crashed.
fn since_last_stop(log: &str) -> String {
    let lines: Vec<&str> = log.lines().collect();
    let is_stop = |pair: &[&str]| pair[1].starts_with("Stopped ") && !pair[0].contains("Scheduled restart job");
    lines[lines.windows(2).rposition(is_stop).map_or(0, |at| at + 2)..].join("\n")
}

/// The trial goes on after the next boot. systemd stops the judge before long.
fn wait_out_a_shutdown() {
    while units::is_shutting_down() {
        sleep(Duration::from_secs(1));
    }
}

/// Repeats `open` while it gives `None`, which says that another process has the database.
fn when_free<T>(mut open: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let started = Instant::now();
    while started.elapsed() < DATABASE_FREE_WITHIN {
        if let Some(opened) = open()? {
            return Ok(opened);
        }
        sleep(LOOK_AT_OLD_AGENT);
    }
    bail!("another process keeps the database open")
}

/// Only the status code counts, since the body is a later version's.
async fn answers(state_dir: &Path) -> bool {
    let ask = async {
        let stream = transport::connect(&state_dir.join(SOCKET)).await.ok()?;
        Some(transport::exchange(stream, Call::get("/v1/status").request().ok()?).await.ok()?.status().is_success())
    };
    tokio::time::timeout(ANSWER_WITHIN, ask).await == Ok(Some(true))
}

#[cfg(test)]
mod tests {
    use super::since_last_stop;

    #[test]
    fn the_log_of_a_new_agent_outlasts_its_restart() {
        let new = "Started a.service.\nno luck\na.service: Scheduled restart job, restart counter is at 1.\n\
                   Stopped a.service.\nStarted a.service.";
        assert_eq!(since_last_stop(&format!("from the old agent\nStopped a.service.\n{new}")), new);
        assert_eq!(since_last_stop(new), new);
    }
}
