//! One batch of orders, from waiting for the lock to setting the holds.
//!
//! Every run is tried in simulation first. That finds the orders that would sink the others, and any package that
//! would go without the site saying so.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

use super::policy::{self, Policy};
use super::run::{self, APT_GET};
use super::{LOCK_POLL, archive, companions, is_listed, resolve, sources};
use crate::host::batch::shared;
use crate::host::dpkg::{self, Database};
use crate::host::own_unit;
use crate::host::packages::{Goal, Installed, Order, Terms, version_matches};

pub fn fulfil(orders: &[Order], terms: &Terms) -> Vec<Result<()>> {
    let mut results: Vec<Result<()>> = orders.iter().map(|_| Ok(())).collect();
    let whole = Session::open(terms).and_then(|mut session| {
        let outcome = session.carry_out(orders, &mut results);
        session.close().and(outcome)
    });
    results.into_iter().map(|own| own.and_then(|()| shared(&whole))).collect()
}

struct Session<'a> {
    terms: &'a Terms<'a>,
    started: Instant,
    policy: Policy,
    /// The outcome of refreshing the lists, which is tried once at most.
    refreshed: Option<Result<()>>,
    /// Options that mend what an interrupted run left.
    mending: Vec<String>,
}

/// An order that needs apt, as an argument of `apt-get install`.
struct Move {
    order: usize,
    argument: String,
    /// What it replaces or removes.
    from: Option<Installed>,
}

impl<'a> Session<'a> {
    fn open(terms: &'a Terms<'a>) -> Result<Self> {
        let started = Instant::now();
        let mut told = None;
        while let Some(holder) = dpkg::lock_holder() {
            if started.elapsed() >= terms.timeout || !terms.cancel.sleep(LOCK_POLL) {
                bail!("{holder} still holds the package lock; let it finish, or raise `timeout`");
            }
            if told.as_ref() != Some(&holder) {
                tracing::warn!("waiting for the package lock, which {holder} holds");
                told = Some(holder);
            }
        }
        Ok(Self { terms, started, policy: Policy::impose(&terms.services)?, refreshed: None, mending: Vec::new() })
    }

    fn close(self) -> Result<()> {
        if self.policy.denied_own_restart() {
            own_unit::owe_restart();
        }
        if self.terms.cancel.is_cancelled() { Ok(()) } else { policy::withdraw() }
    }

    fn left(&self) -> Duration {
        self.terms.timeout.saturating_sub(self.started.elapsed())
    }

    fn carry_out(&mut self, orders: &[Order], results: &mut [Result<()>]) -> Result<()> {
        let database = self.recover()?;
        let mut moves = Vec::new();
        let mut unneeded = Vec::new();
        for (order, Order { name, goal }) in orders.iter().enumerate() {
            let from = match goal {
                Goal::Absent => database.get(name),
                _ => resolve(&database, name, self.terms.cancel)?,
            };
            match (goal, &from) {
                (Goal::Present { version, .. }, _) => {
                    if let Some(argument) = self.to_install(database.short(name), *version, from.as_ref())? {
                        moves.push(Move { order, argument, from });
                    }
                }
                (Goal::Absent, Some(found)) => moves.push(Move { order, argument: format!("{}-", found.name), from }),
                (Goal::Unneeded, Some(found)) => unneeded.push(found.clone()),
                (_, None) => {}
            }
        }
        self.keep_old_versions(&moves);
        let mut leaving: HashSet<_> = self.terms.leaving.iter().map(|name| database.short(name).to_owned()).collect();
        leaving.extend(unneeded.iter().map(|package| package.name.clone()));
        leaving.extend(moves.iter().filter_map(|step| step.argument.strip_suffix('-')).map(str::to_owned));
        let moves = self.feasible(moves, &leaving, results);
        let moved = self.make(&moves);
        for step in &moves {
            results[step.order] = shared(&moved);
        }
        self.set_holds(orders, &moves, results)?;
        self.remove_unneeded(unneeded)
    }

    /// Finishes what an interrupted dpkg left. If that fails, the orders may yet be what removes the cause.
    fn recover(&mut self) -> Result<Database> {
        let database = Database::read()?;
        if !database.unfinished() {
            return Ok(database);
        }
        tracing::warn!("dpkg was interrupted; finishing its work first");
        if let Err(error) = self.change(&["dpkg", "--force-confdef", "--force-confold", "--configure", "--pending"]) {
            tracing::warn!("{error:#}");
        }
        let database = Database::read()?;
        if database.unfinished() {
            self.mending = vec!["--fix-broken".to_owned(), "--reinstall".to_owned()];
        }
        Ok(database)
    }

    fn to_install(&self, name: &str, version: Option<&str>, from: Option<&Installed>) -> Result<Option<String>> {
        let is_right = |found: &Installed| version.is_none_or(|version| version_matches(version, &found.version));
        if from.is_some_and(|found| found.whole && is_right(found)) {
            return Ok(None);
        }
        let Some(version) = version else { return Ok(Some(name.to_owned())) };
        let version = version.strip_prefix("0:").unwrap_or(version);
        Ok(Some(match archive(name, version) {
            Some(file) if !is_listed(name, version, self.terms.cancel)? => file.display().to_string(),
            _ => format!("{name}={version}"),
        }))
    }

    /// Downloads the versions that are about to go, so that a rollback needs no network.
    fn keep_old_versions(&self, moves: &[Move]) {
        let mut old = Vec::new();
        for step in moves {
            let Some(from) = &step.from else { continue };
            old.push(from.clone());
            if !step.argument.ends_with('-') {
                old.extend(companions(&from.name, self.terms.cancel).unwrap_or_default());
            }
        }
        if let Err(error) = self.download(&old) {
            tracing::warn!("cannot download the installed versions, which a rollback would need: {error:#}");
        }
    }

    /// Those that no source lists are passed over.
    fn download(&self, installed: &[Installed]) -> Result<()> {
        let wanted: Vec<_> = installed
            .iter()
            .filter(|old| old.whole && archive(&old.name, &old.version).is_none())
            .filter(|old| is_listed(&old.name, &old.version, self.terms.cancel).unwrap_or(false))
            .map(|old| format!("{}={}", old.name, old.version))
            .collect();
        if wanted.is_empty() {
            return Ok(());
        }
        let options = ["--download-only", "--reinstall", "--allow-change-held-packages", "install"];
        let argv: Vec<_> = APT_GET.into_iter().chain(options).chain(wanted.iter().map(String::as_str)).collect();
        run::query(&argv, self.left() / 2, self.terms.cancel).map(drop)
    }

    /// The removal itself may be what cuts the network.
    fn keep_before_removal(&mut self, names: &[String]) -> Result<()> {
        let database = Database::read()?;
        let going: Vec<_> = names.iter().filter_map(|name| database.get(name)).collect();
        let outcome = match self.download(&going) {
            Err(_) if self.refresh() => self.download(&going),
            outcome => outcome,
        };
        outcome.context("it stays, as what a rollback needs cannot be downloaded; `state: absent` removes it anyway")
    }

    /// The moves that apt can make. The others get their error.
    fn feasible(&mut self, moves: Vec<Move>, leaving: &HashSet<String>, results: &mut [Result<()>]) -> Vec<Move> {
        let (removals, installs): (Vec<_>, Vec<_>) = moves.iter().partition(|step| step.argument.ends_with('-'));
        let downloads = installs.iter().any(|step| !step.argument.starts_with('/'));
        if downloads && !sources::lists_match(sources::digest()) {
            self.refresh();
        }
        let all = [removals, installs].concat();
        if all.is_empty() || self.try_out(&all, leaving).is_ok() {
            return moves;
        }
        if downloads && self.refresh() && self.try_out(&all, leaving).is_ok() {
            return moves;
        }
        for step in all {
            results[step.order] = self.try_out(&[step], leaving).map_err(|error| match &self.refreshed {
                Some(Err(stale)) => anyhow::anyhow!("{error:#}\nThe lists may be out of date: {stale:#}"),
                _ => error,
            });
        }
        moves.into_iter().filter(|step| results[step.order].is_ok()).collect()
    }

    fn try_out(&self, moves: &[&Move], leaving: &HashSet<String>) -> Result<()> {
        let mut going = self.simulate(moves.iter().map(|step| step.argument.clone())).map_err(with_cause)?;
        going.retain(|name| !leaving.contains(name));
        if !going.is_empty() {
            bail!("apt would also remove {}; declare that `state: absent` if it is meant", going.join(", "));
        }
        Ok(())
    }

    fn simulate(&self, arguments: impl IntoIterator<Item = String>) -> Result<Vec<String>> {
        let arguments: Vec<_> = self.mending.iter().cloned().chain(arguments).collect();
        run::simulate(&arguments, self.left(), self.terms.cancel)
    }

    /// Tells whether this call was the one that tried. A source that is down does not stop the others being used.
    fn refresh(&mut self) -> bool {
        if self.refreshed.is_some() {
            return false;
        }
        let sources = sources::digest();
        let argv = [&APT_GET[..], &["-oAPT::Update::Error-Mode=any", "update"]].concat();
        let outcome =
            run::query(&argv, self.left() / 2, self.terms.cancel).and_then(|_| sources::note_refresh(sources));
        if let Err(error) = &outcome {
            tracing::warn!("cannot refresh the package lists: {error:#}");
        }
        self.refreshed = Some(outcome);
        true
    }

    fn make(&mut self, moves: &[Move]) -> Result<()> {
        if moves.is_empty() {
            return Ok(());
        }
        let held = moves.iter().filter_map(|step| step.from.as_ref()).filter(|from| from.held);
        self.mark("unhold", held.map(|from| from.name.clone()).collect())?;
        let arguments: Vec<_> = moves.iter().map(|step| step.argument.clone()).collect();
        match self.install(&arguments) {
            // A mirror deletes the files that old lists name.
            Err(error) if error.to_string().contains("Failed to fetch") && self.refresh() => self.install(&arguments),
            outcome => outcome,
        }
    }

    /// Holds that were lifted for a move come back whether or not it worked.
    fn set_holds(&self, orders: &[Order], moves: &[Move], results: &[Result<()>]) -> Result<()> {
        let database = Database::read()?;
        let lifted: HashSet<_> = moves
            .iter()
            .filter(|step| step.from.as_ref().is_some_and(|from| from.held))
            .map(|step| step.order)
            .collect();
        let (mut holding, mut releasing) = (Vec::new(), Vec::new());
        for (index, order) in orders.iter().enumerate() {
            let declared = match order.goal {
                Goal::Present { hold, .. } if results[index].is_ok() => hold,
                _ => None,
            };
            let Some(hold) = declared.or(lifted.contains(&index).then_some(true)) else { continue };
            if let Some(found) = resolve(&database, order.name, self.terms.cancel)?.filter(|found| found.held != hold) {
                if hold { holding.push(found.name) } else { releasing.push(found.name) }
            }
        }
        self.mark("hold", holding).and(self.mark("unhold", releasing))
    }

    /// Removes those that no other package needs, and what apt installed for them alone.
    fn remove_unneeded(&mut self, mut packages: Vec<Installed>) -> Result<()> {
        let removal = |names: &[String]| names.iter().map(|name| format!("{name}-")).collect::<Vec<_>>();
        let ours: Vec<_> = packages.iter().map(|package| package.name.clone()).collect();
        let within = |names: &[String], bounds: &[String]| -> Result<bool> {
            Ok(self.simulate(removal(names))?.iter().all(|name| bounds.contains(name)))
        };
        let mut going = ours.clone();
        if !ours.is_empty() && !within(&ours, &ours)? {
            going.clear();
            for name in &ours {
                if within(std::slice::from_ref(name), &ours)? {
                    going.push(name.clone());
                }
            }
        }
        if going.is_empty() {
            return Ok(());
        }
        let orphans = || std::iter::once("-oAPT::Get::AutomaticRemove=true".to_owned());
        let orphaned_already = self.simulate(orphans())?;
        let mut wider = self.simulate(orphans().chain(removal(&going)))?;
        let stays = |name: &String| self.terms.staying.iter().any(|kept| kept.split(':').next() == Some(name));
        wider.retain(|name| going.contains(name) || !(orphaned_already.contains(name) || stays(name)));
        if wider.len() > going.len() && within(&wider, &wider)? {
            going = wider;
        }
        if self.terms.reversible {
            self.keep_before_removal(&going)?;
        }
        packages.retain(|package| package.held && going.contains(&package.name));
        self.mark("unhold", packages.into_iter().map(|package| package.name).collect())?;
        self.install(&removal(&going))
    }

    fn install(&self, arguments: &[String]) -> Result<()> {
        let arguments = self.mending.iter().chain(arguments).map(String::as_str);
        self.change(&APT_GET.into_iter().chain(["install"]).chain(arguments).collect::<Vec<_>>())
    }

    /// It has a timeout of its own, so that a hold comes back after a run that used up all the time.
    fn mark(&self, verb: &str, names: Vec<String>) -> Result<()> {
        if names.is_empty() {
            return Ok(());
        }
        let argv: Vec<_> = ["apt-mark", verb, "--"].into_iter().chain(names.iter().map(String::as_str)).collect();
        run::outliving(&argv, &[], super::QUERY_TIMEOUT, self.terms.cancel)
    }

    fn change(&self, argv: &[&str]) -> Result<()> {
        run::outliving(argv, &self.policy.environment(), self.left(), self.terms.cancel)
    }
}

/// apt's own words are on the later lines, which not everybody may see.
fn with_cause(error: anyhow::Error) -> anyhow::Error {
    let causes = [
        ("Unable to locate package", "no source has this package"),
        ("has no installation candidate", "no source has this package, or several provide it"),
        ("' was not found", "no source has this version"),
        ("nmet dependencies", "its dependencies cannot be met"),
    ];
    let words = error.to_string();
    error.context(causes.iter().find(|(sign, _)| words.contains(sign)).map_or("apt cannot do this", |(_, cause)| cause))
}
