//! Works out, by simulation, what apt would do for some orders, and keeps that within what the site declares.
//!
//! It changes nothing. A plan and a real run both go through it, so the plan shows what the run will do.

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Error, Result, anyhow, bail};

use super::catalog::{self, Release, resolve};
use super::dpkg::Database;
use super::kept::Kept;
use super::pins::Unpinned;
use super::run;
use super::syntax::{bare, version_matches, without_zero_epoch};
use crate::host::packages::manager::{Effect, Goal, Installed, Order, Terms};

/// An order that apt has to act on.
pub struct Move<'a> {
    /// Its position among the orders.
    pub order: usize,
    pub name: String,
    pub version: Option<&'a str>,
    /// For `apt-get install`.
    pub argument: String,
}

impl Move<'_> {
    pub fn is_removal(&self) -> bool {
        self.argument.ends_with('-')
    }

    pub fn is_from_file(&self) -> bool {
        self.argument.starts_with('/')
    }
}

/// One run of `apt-get install`.
#[derive(Clone, Default)]
pub struct Solution {
    pub arguments: Vec<String>,
    pub effects: Vec<Effect>,
}

/// What is to become of the packages that are no longer wanted.
#[derive(Default)]
pub struct Removal {
    pub solution: Solution,
    /// Each that stays, with the packages that need it.
    pub needed: Vec<(String, Vec<String>)>,
}

pub struct Solver<'a> {
    pub terms: &'a Terms<'a>,
    pub database: Database,
    pub deadline: Instant,
    unpinned: Unpinned,
}

impl<'a> Solver<'a> {
    pub fn new(terms: &'a Terms<'a>, deadline: Instant) -> Result<Self> {
        Ok(Self { terms, database: Database::read()?, deadline, unpinned: Unpinned::new()? })
    }

    pub fn simulate(&self, mut arguments: Vec<String>) -> Result<Solution> {
        if self.database.unfinished() {
            // These mend what an interrupted run left.
            arguments.splice(..0, ["--fix-broken", "--reinstall"].map(String::from));
        }
        arguments.extend(self.unpinned.option());
        let effects = run::simulate(&arguments, run::until(self.deadline), self.terms.cancel)?;
        Ok(Solution { arguments, effects })
    }

    /// The orders that install or remove something, removals first. [`Goal::Unneeded`] is for [`Self::removal`].
    pub fn moves<'o>(&self, orders: &[Order<'o>]) -> Result<Vec<Move<'o>>> {
        let mut moves = Vec::new();
        for (order, Order { name, goal }) in orders.iter().enumerate() {
            let name = self.database.short(name).to_owned();
            let (version, argument) = match *goal {
                Goal::Absent if self.database.get(&name).is_some() => (None, format!("{name}-")),
                Goal::Absent | Goal::Unneeded => continue,
                Goal::Present { version, .. } => {
                    let is_right = |found: Installed| {
                        found.whole && version.is_none_or(|version| version_matches(version, &found.version))
                    };
                    let found = resolve(&self.database, &name, self.terms.cancel)?;
                    if found.filter(|it| !it.stands_in || self.supplied(&name).is_none()).is_some_and(is_right) {
                        continue;
                    }
                    (version, self.to_install(&name, version)?)
                }
            };
            moves.push(Move { order, name, version, argument });
        }
        moves.sort_by_key(|one| !one.is_removal());
        Ok(moves)
    }

    /// The file of this version, if one is at hand.
    pub fn file_of(&self, name: &str, version: &str) -> Option<PathBuf> {
        Kept::of(self.terms).ok()?.find(&self.database, name, version)
    }

    /// The file that the site supplies for a package.
    fn supplied(&self, name: &str) -> Option<String> {
        let (_, file) = self.terms.files.iter().find(|(own, _)| self.database.short(own) == name)?;
        Some(file.display().to_string())
    }

    /// A version that no source has any more may still be at hand as a file.
    fn to_install(&self, name: &str, version: Option<&str>) -> Result<String> {
        if let Some(file) = self.supplied(name) {
            return Ok(file);
        }
        let Some(version) = version.map(without_zero_epoch) else { return Ok(name.to_owned()) };
        let is_listed =
            || Ok::<_, Error>(catalog::listed(&[name], self.terms.cancel)?.iter().any(|it| it.1 == version));
        Ok(match self.file_of(name, version) {
            Some(file) if !is_listed()? => file.display().to_string(),
            _ => format!("{name}={version}"),
        })
    }

    /// For moves that fail together: takes out each that also fails alone, and gives its order and its error.
    pub fn sift(&self, moves: &mut Vec<Move>) -> Vec<(usize, Error)> {
        let failures = moves.iter().filter_map(|one| Some((one.order, self.solve(std::slice::from_ref(one)).err()?)));
        let failures: Vec<_> = failures.collect();
        moves.retain(|one| failures.iter().all(|(order, _)| *order != one.order));
        failures
    }

    /// The one run that makes all these moves.
    pub fn solve(&self, moves: &[Move]) -> Result<Solution> {
        if moves.is_empty() {
            return Ok(Solution::default());
        }
        let mut arguments: Vec<_> = moves.iter().map(|one| one.argument.clone()).collect();
        arguments.extend(self.terms.recommends.map(|wanted| format!("-oAPT::Install-Recommends={wanted}")));
        let mut outcome = self.simulate(arguments.clone());
        let pins: Vec<_> = moves.iter().filter_map(|one| Some((&*one.name, one.version?))).collect();
        if !pins.is_empty() && !outcome.as_ref().is_ok_and(|solution| self.stray_removals(moves, solution).is_empty()) {
            let companions = catalog::companions(&pins, &self.database, self.terms.cancel)?;
            if !companions.is_empty() {
                arguments.extend(companions);
                outcome = self.simulate(arguments.clone());
            }
        }
        let mut solution = outcome.map_err(|error| self.explain(error, &pins))?;
        // Told what it must not do, apt may find another way, such as leaving out a recommendation.
        while let Some((argument, objection)) = solution.effects.iter().find_map(|effect| self.objection(moves, effect))
        {
            if arguments.contains(&argument) {
                bail!(objection);
            }
            arguments.push(argument);
            solution = self.simulate(arguments.clone()).map_err(|error| error.context(objection))?;
        }
        let stray = self.stray_removals(moves, &solution);
        if !stray.is_empty() {
            bail!("apt would also remove {}; declare that `state: absent` if it is meant", stray.join(", "));
        }
        if let Some(Effect { name, .. }) = solution.effects.iter().find(|effect| self.breaks_hold(moves, &effect.name))
        {
            bail!("apt would change {name}, which is on hold; declare its `hold`, or run `apt-mark unhold {name}`");
        }
        Ok(solution)
    }

    fn declared(&self, name: &str) -> Option<Goal<'a>> {
        self.terms.declared.iter().find(|order| self.database.short(order.name) == name).map(|order| order.goal)
    }

    /// If a side effect goes against the site: the argument that forbids it, and what to say if apt cannot obey.
    fn objection(&self, moves: &[Move], Effect { name, from, to }: &Effect) -> Option<(String, String)> {
        let goal = self.declared(name).filter(|_| moves.iter().all(|one| one.name != *name))?;
        match (goal, to) {
            (Goal::Present { .. }, None) => Some((
                format!("{name}={}", from.as_ref()?),
                format!("apt would also remove {name}, which the site declares"),
            )),
            (Goal::Absent, Some(_)) => {
                Some((format!("{name}-"), format!("it needs {name}, which the site declares absent")))
            }
            (Goal::Present { version: Some(pin), .. }, Some(to)) if !version_matches(pin, to) => Some((
                format!("{name}={}", without_zero_epoch(pin)),
                format!("it needs version {to} of {name}, which the site pins at {pin}"),
            )),
            _ => None,
        }
    }

    fn stray_removals<'s>(&self, moves: &[Move], solution: &'s Solution) -> Vec<&'s str> {
        let is_meant = |name: &str| {
            moves.iter().any(|one| one.is_removal() && one.name == name) || self.declared(name) == Some(Goal::Absent)
        };
        let going = solution.effects.iter().filter(|effect| effect.to.is_none()).map(|effect| &*effect.name);
        going.filter(|name| !is_meant(name)).collect()
    }

    /// The kind has already judged the hold of an installed package that is ordered to move.
    fn breaks_hold(&self, moves: &[Move], name: &str) -> bool {
        let is_ordered = moves.iter().any(|one| one.name == name) && self.database.get(name).is_some();
        let is_declared = matches!(self.declared(name), Some(Goal::Present { hold: Some(_), .. }));
        self.database.is_held(name) && !is_ordered && !is_declared
    }

    /// Puts the cause on the first line. apt's own words are on the later ones, which not everybody may see.
    fn explain(&self, error: Error, pins: &[(&str, &str)]) -> Error {
        let words = error.to_string();
        if let [(name, wanted)] = pins
            && words.contains("' was not found")
        {
            let known = catalog::show(&[name], self.terms.cancel);
            let mut versions: Vec<_> = known.iter().map(|release| &*release.version).collect();
            versions.dedup();
            let lacks_epoch = |version: &&&str| version.split_once(':').is_some_and(|it| version_matches(wanted, it.1));
            return error.context(match versions.iter().find(lacks_epoch) {
                Some(version) => format!("no source has this version; write it with its epoch, as in {version}"),
                None if versions.is_empty() => "no source has this package".to_owned(),
                None => {
                    format!("no source has this version; apt knows {}", versions[..versions.len().min(8)].join(", "))
                }
            });
        }
        let causes = [
            ("Unable to locate package", "no source has this package"),
            ("has no installation candidate", "no source has this package, or several provide it"),
            ("' was not found", "no source has this version"),
            ("nmet dependencies", "its dependencies cannot be met"),
        ];
        error.context(
            causes.iter().find(|(sign, _)| words.contains(sign)).map_or("apt cannot do this", |(_, cause)| cause),
        )
    }

    /// Removes those of `names` that no other package needs, and what apt installed for them alone.
    pub fn removal(&self, names: &[String]) -> Result<Removal> {
        let mut removal = Removal::default();
        let mut going = names.to_vec();
        if names.is_empty() {
            return Ok(removal);
        }
        if !self.dependents(names, names)?.is_empty() {
            for name in names {
                let dependents = self.dependents(std::slice::from_ref(name), names)?;
                if !dependents.is_empty() {
                    going.retain(|other| other != name);
                    removal.needed.push((name.clone(), dependents));
                }
            }
        }
        if going.is_empty() {
            return Ok(removal);
        }
        let with_orphans = |names: &[String]| {
            let arguments = std::iter::once("-oAPT::Get::AutomaticRemove=true".to_owned()).chain(to_remove(names));
            Ok::<_, Error>(self.simulate(arguments.collect())?.effects.into_iter().map(|effect| effect.name))
        };
        let mut orphans: Vec<_> = with_orphans(&going)?.filter(|name| !going.contains(name)).collect();
        if !orphans.is_empty() {
            let orphaned_already: HashSet<_> = with_orphans(&[])?.collect();
            orphans.retain(|name| {
                !orphaned_already.contains(name) && !matches!(self.declared(name), Some(Goal::Present { .. }))
            });
            let wider = [going.clone(), orphans].concat();
            if self.dependents(&wider, &wider)?.is_empty() {
                going = wider;
            }
        }
        let effect = |name: &String| Effect {
            name: name.clone(),
            from: self.database.get(name).map(|found| found.version),
            to: None,
        };
        let mut arguments = to_remove(&going);
        if self.database.unfinished() {
            arguments.insert(0, "--fix-broken".to_owned());
        }
        removal.solution = Solution { arguments, effects: going.iter().map(effect).collect() };
        Ok(removal)
    }

    /// What removing `names` would do to packages outside `bounds`: each that would go too, and each that apt would
    /// have to install in their place.
    pub fn dependents(&self, names: &[String], bounds: &[String]) -> Result<Vec<String>> {
        let effects = self.simulate(to_remove(names))?.effects;
        let outside = effects.into_iter().filter(|effect| !bounds.contains(&effect.name) && effect.from != effect.to);
        let name = |effect: Effect| match effect.to {
            None => effect.name,
            Some(_) => format!("a package that would otherwise need {}", effect.name),
        };
        Ok(outside.map(name).collect())
    }

    /// For each effect, the position in `names` of the package that it is due to, by following dependencies. An effect
    /// that none of them explains counts toward the first.
    pub fn causes(&self, names: &[&str], effects: &[Effect]) -> Vec<usize> {
        if names.len() < 2 || effects.len() < 2 {
            let own = |effect: &Effect| names.iter().position(|name| *name == effect.name);
            return effects.iter().map(|effect| own(effect).unwrap_or(0)).collect();
        }
        let listed = |it: &Effect| Some(format!("{}={}", it.name, it.to.as_ref().or(it.from.as_ref())?));
        let exact = |it: &Effect| self.supplied(&it.name).or_else(|| listed(it));
        let exact: Vec<_> = effects.iter().filter_map(exact).collect();
        let known = catalog::show(&exact.iter().map(String::as_str).collect::<Vec<_>>(), self.terms.cancel);
        let releases: Vec<Option<&Release>> =
            effects.iter().map(|effect| known.iter().find(|release| release.name == bare(&effect.name))).collect();
        let own = |at: usize| {
            let provides = |name: &&str| releases[at].is_some_and(|release| release.answers_to(name));
            names.iter().position(|name| *name == effects[at].name).or_else(|| names.iter().position(provides))
        };
        let mut causes: Vec<_> = (0..effects.len()).map(own).collect();
        // First what an order brings with it, and then what has to move because it depends on any of that.
        for dependents_too in [false, true] {
            let is_tied = |(a, b): (&Release, &Release)| a.brings(b) || (dependents_too && b.brings(a));
            let mut pending: Vec<_> = (0..effects.len()).filter(|at| causes[*at].is_some()).rev().collect();
            while let Some(at) = pending.pop() {
                for other in 0..effects.len() {
                    if causes[other].is_none() && releases[at].zip(releases[other]).is_some_and(is_tied) {
                        causes[other] = causes[at];
                        pending.push(other);
                    }
                }
            }
        }
        causes.into_iter().map(Option::unwrap_or_default).collect()
    }

    /// Those of these installed packages that could not be installed again once they are gone.
    pub fn unobtainable<'p>(&self, packages: impl IntoIterator<Item = &'p Installed>) -> Result<Vec<&'p Installed>> {
        let has_no_file = |it: &&Installed| {
            self.file_of(&it.name, &it.version).is_none() && !super::own::can_be_repacked(&self.database, it)
        };
        let mut missing: Vec<_> = packages.into_iter().filter(has_no_file).collect();
        let listed = catalog::listed(&missing.iter().map(|it| &*it.name).collect::<Vec<_>>(), self.terms.cancel)?;
        missing.retain(|it| !listed.contains(&(it.name.clone(), it.version.clone())));
        Ok(missing)
    }

    /// The installed packages that these effects replace or remove.
    pub fn replaced(&self, effects: &[Effect]) -> Vec<Installed> {
        let changing = effects.iter().filter(|effect| effect.from != effect.to);
        changing.filter_map(|effect| self.database.get(&effect.name)).filter(|found| found.whole).collect()
    }
}

/// Whether these moves take anything from a source. A file may need none, and then it installs with no network.
pub fn needs_sources(solver: &Solver, moves: &[Move]) -> bool {
    let installs = || moves.iter().filter(|one| !one.is_removal());
    let brings_others =
        |solution: Solution| solution.effects.iter().filter(|it| it.to.is_some()).count() > installs().count();
    // Empty lists would hide a recommendation.
    let wants_more = || solver.terms.recommends == Some(true) || solver.solve(moves).map_or(true, brings_others);
    installs().any(|one| !one.is_from_file())
        || (installs().any(|one| solver.supplied(&one.name).is_some()) && wants_more())
}

fn to_remove(names: &[String]) -> Vec<String> {
    names.iter().map(|name| format!("{name}-")).collect()
}

/// Says that these versions cannot come back; `None` if there are none.
pub fn no_source_has<'p>(packages: impl IntoIterator<Item = &'p Installed>) -> Option<String> {
    let versions: Vec<_> = packages.into_iter().map(|it| format!("version {} of {}", it.version, it.name)).collect();
    (!versions.is_empty()).then(|| format!("no source has {} any more", versions.join(" or ")))
}

/// Adds to an error of the solver that the lists that it went by could not be refreshed.
pub fn with_stale_lists(error: Error, refresh: &Error) -> Error {
    anyhow!("{error:#}\nThe lists may be out of date: {refresh:#}")
}
