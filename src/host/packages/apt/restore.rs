//! Takes packages back to how the ledger says they were: versions, marks, holds and running units.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Instant;

use anyhow::{Result, anyhow};

use super::dpkg::Database;
use super::kept::{Before, Kept, Ledger, Run};
use super::session::Session;
use super::solver::{Solution, Solver, no_source_has};
use super::{marks, own, supplied, units};
use crate::host::packages::manager::{Effect, Forecast, Terms};
use crate::model::Cancel;

/// With these, apt knows only the files that it is given. It would otherwise download a version that a source lists.
const NO_SOURCES: [&str; 3] =
    ["-oDir::Etc::SourceList=/dev/null", "-oDir::Etc::SourceParts=/dev/null", "-oDir::Cache::srcpkgcache="];

fn runs_for<'a>(ledger: &'a Ledger, names: &[&str]) -> Vec<&'a Run> {
    ledger.runs.iter().filter(|run| run.packages.iter().any(|before| names.contains(&&*before.cause))).collect()
}

/// Each package as it was before the first of these runs that touched it.
fn earliest<'a>(runs: &[&'a Run]) -> Vec<&'a Before> {
    let newest_first = runs.iter().rev().flat_map(|run| &run.packages);
    newest_first.map(|before| (&before.name, before)).collect::<BTreeMap<_, _>>().into_values().collect()
}

/// `None` if the package is as it was.
fn way_back(before: &Before, database: &Database) -> Option<Effect> {
    let now = database.get(&before.name);
    let is_back = match (&before.was, &now) {
        (None, None) => true,
        (Some(was), Some(now)) => !was.whole || now.whole && now.version == was.version,
        (Some(was), None) => !was.whole,
        (None, Some(_)) => false,
    };
    let to = before.was.as_ref().map(|was| was.version.clone());
    (!is_back).then(|| Effect { name: before.name.clone(), from: now.map(|now| now.version), to })
}

pub fn forecast(names: &[&str], terms: &Terms) -> Result<Vec<Forecast>> {
    let solver = Solver::new(terms, Instant::now() + terms.timeout)?;
    let ledger = Kept::of(terms)?.ledger()?;
    let mut changed = earliest(&runs_for(&ledger, names));
    changed.retain(|before| way_back(before, &solver.database).is_some());
    let unobtainable = solver.unobtainable(changed.iter().filter_map(|before| before.was.as_ref()))?;
    let all: Vec<_> = changed.iter().map(|before| before.name.clone()).collect();
    let new = |cause: Option<&str>| {
        let new = changed.iter().filter(|it| it.was.is_none() && cause.is_none_or(|cause| it.cause == cause));
        new.map(|before| before.name.clone()).collect::<Vec<_>>()
    };
    let dependents = |new: Vec<String>| if new.is_empty() { Ok(Vec::new()) } else { solver.dependents(&new, &all) };
    // A simulation can fail while dpkg is interrupted, which the restore itself mends first.
    let any_is_needed = dependents(new(None)).is_ok_and(|dependents| !dependents.is_empty());
    let forecast = |name: &&str| {
        let own: Vec<_> = changed.iter().filter(|before| before.cause == *name).collect();
        let lost = own.iter().filter_map(|before| before.was.as_ref()).filter(|was| unobtainable.contains(was));
        let others = own.iter().filter(|before| before.name != solver.database.short(name));
        Forecast {
            irreversible: no_source_has(lost),
            effects: others.filter_map(|before| way_back(before, &solver.database)).collect(),
            needed_by: if any_is_needed { dependents(new(Some(name))).unwrap_or_default() } else { Vec::new() },
            warnings: Vec::new(),
        }
    };
    Ok(names.iter().map(forecast).collect())
}

pub fn restore(names: &[&str], terms: &Terms) -> Result<()> {
    let kept = Kept::of(terms)?;
    let ledger = kept.ledger()?;
    let runs = runs_for(&ledger, names);
    let befores = earliest(&runs);
    if befores.is_empty() {
        return Ok(());
    }
    own::drop_new_scripts(&kept, &befores)?;
    let mut session = Session::open(terms)?;
    // sudo refuses to go while root has no password, lest the admin be locked out. A moment ago the host had no sudo.
    session.env.push(("SUDO_FORCE_REMOVE", "yes".to_owned()));
    let outcome = restore_versions(&session, &befores);
    let wanted = befores.iter().filter_map(|before| before.was.as_ref());
    let marked = marks::set(wanted.map(|was| (was.name.clone(), marks::Marks::of(was))).collect(), terms.cancel);
    session.close().and(outcome).and(marked)?;

    for run in runs.iter().rev() {
        // This is no failure, since a unit may need a file that the rollback has yet to put back.
        if let Err(error) = run.units.put_back(terms.cancel) {
            tracing::warn!("a unit of a package that was put back is not as it was before: {error:#}");
        }
    }
    Ok(())
}

fn restore_versions(session: &Session, befores: &[&Before]) -> Result<()> {
    let solver = session.solver()?;
    let kept = Kept::of(solver.terms)?;
    let mut wanted: Vec<_> = befores.iter().filter_map(|before| way_back(before, &solver.database)).collect();
    let returning = befores.iter().filter(|before| wanted.iter().any(|effect| effect.name == before.name));
    let unobtainable = solver.unobtainable(returning.filter_map(|before| before.was.as_ref()))?;
    wanted.retain(|effect| unobtainable.iter().all(|lost| lost.name != effect.name));
    if wanted.is_empty() {
        return Ok(());
    }
    let (solution, obstacle) = most_of(&solver, &wanted);
    let is_new = |name: &str| befores.iter().any(|it| it.name == name && it.was.is_none() && !it.had_configuration);
    session.note_departures(solution.effects.iter().map(|effect| &*effect.name).filter(|name| is_new(name)));
    kept.offer_to_apt(&solver.database, &solution.effects);
    session.install(&solution)?;
    // The forecast has named a version that cannot come back, and a package that something else needs by now. What is
    // tied to either stays with it.
    let is_left = |effect: &Effect| effect.to.is_some() && solution.effects.iter().all(|it| it.name != effect.name);
    match obstacle {
        Some(error) if unobtainable.is_empty() && wanted.iter().any(is_left) => {
            Err(error.context("not every package could be put back"))
        }
        _ => Ok(()),
    }
}

/// The run that makes as many of these effects as apt can without any other, and why it is not all of them.
fn most_of(solver: &Solver, wanted: &[Effect]) -> (Solution, Option<anyhow::Error>) {
    let attempt = |effects: &[&Effect]| {
        let mut arguments = vec!["--no-install-recommends".to_owned()];
        let mut downloads = false;
        for Effect { name, to, .. } in effects {
            let file = to.as_ref().and_then(|version| solver.file_of(name, version));
            downloads |= to.is_some() && file.is_none();
            arguments.push(match (to, file) {
                (None, _) => format!("{name}-"),
                (Some(_), Some(file)) => file.display().to_string(),
                (Some(version), None) => format!("{name}={version}"),
            });
        }
        arguments.extend(NO_SOURCES.iter().filter(|_| !downloads).map(|option| option.to_string()));
        let solution = solver.simulate(arguments)?;
        let is_wanted = |effect: &Effect| wanted.iter().any(|it| it.name == effect.name && it.to == effect.to);
        match solution.effects.iter().find(|effect| effect.from != effect.to && !is_wanted(effect)) {
            Some(stray) => Err(anyhow!("apt would also have to change {}", stray.name)),
            None => Ok(solution),
        }
    };
    let all: Vec<_> = wanted.iter().collect();
    let obstacle = match attempt(&all) {
        Ok(solution) => return (solution, None),
        Err(error) => error,
    };
    // Versions that are tied together can only return together, so those are tried as one before any is tried alone.
    let (returning, leaving): (Vec<_>, Vec<_>) = all.iter().copied().partition(|effect| effect.to.is_some());
    let groups = [returning, leaving].into_iter().chain(all.iter().map(|effect| vec![*effect]));
    let mut taken: Vec<&Effect> = Vec::new();
    let mut best = Solution::default();
    for mut group in groups {
        group.retain(|effect| best.effects.iter().all(|made| made.name != effect.name));
        let more = [taken.clone(), group].concat();
        if more.len() > taken.len()
            && let Ok(solution) = attempt(&more)
        {
            taken = more;
            best = solution;
        }
    }
    (best, Some(obstacle))
}

/// Closes the ledger of a transaction.
pub fn end(state_dir: &Path, committed: bool, cancel: &Cancel) -> Result<()> {
    let kept = Kept::in_dir(state_dir);
    let forgotten = kept.ledger().and_then(|ledger| {
        if ledger.departures.is_empty() {
            return Ok(());
        }
        let database = Database::read()?;
        let mut gone = ledger.departures.iter().filter(|(package, _)| database.get(package).is_none());
        gone.try_for_each(|(package, units)| units::forget(package, units, cancel))
    });
    forgotten.and(if committed { kept.commit() } else { kept.discard() }).and(supplied::prune(&kept))
}
