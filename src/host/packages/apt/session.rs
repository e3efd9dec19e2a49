//! One batch of orders, from waiting for the lock to setting the marks.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

use super::catalog::resolve;
use super::dpkg::{self, Database, LOCK_POLL};
use super::kept::{Before, Kept, Run};
use super::marks::{self, Marks};
use super::policy::Policy;
use super::run::{self, APT_GET};
use super::solver::{Move, Solution, Solver, needs_sources, with_stale_lists};
use super::{forecast, own, sources, units};
use crate::host::batch::shared;
use crate::host::packages::manager::{Effect, Goal, Order, Terms};

/// For each order, what it did to other packages.
type Outcomes = Vec<Result<Vec<Effect>>>;

pub fn fulfil(orders: &[Order], terms: &Terms) -> Outcomes {
    let mut outcomes: Outcomes = orders.iter().map(|_| Ok(Vec::new())).collect();
    let whole = Session::open(terms).and_then(|mut session| {
        let outcome = session.carry_out(orders, &mut outcomes);
        session.close().and(outcome)
    });
    outcomes.into_iter().map(|own| own.and_then(|effects| shared(&whole).map(|()| effects))).collect()
}

pub struct Session<'a> {
    terms: &'a Terms<'a>,
    deadline: Instant,
    policy: Policy,
    kept: Kept,
    /// More for the packages' scripts.
    pub env: Vec<(&'static str, String)>,
    /// The outcome of refreshing the lists, which is tried once at most.
    refreshed: Option<Result<()>>,
}

impl<'a> Session<'a> {
    /// Waits for the lock, and finishes what an interrupted dpkg left.
    pub fn open(terms: &'a Terms<'a>) -> Result<Self> {
        let deadline = Instant::now() + terms.timeout;
        let mut told = None;
        while let Some(holder) = dpkg::lock_holder() {
            if Instant::now() >= deadline || !terms.cancel.sleep(LOCK_POLL) {
                bail!("{holder} still holds the package lock; let it finish, or raise `timeout`");
            }
            if told.as_ref() != Some(&holder) {
                tracing::warn!("waiting for the package lock, which {holder} holds");
                told = Some(holder);
            }
        }
        let kept = Kept::of(terms)?;
        let was_interrupted = Database::read()?.unfinished();
        let policy = Policy::impose(&terms.services)?;
        let session = Self { terms, deadline, policy, kept, env: Vec::new(), refreshed: None };
        if was_interrupted {
            tracing::warn!("dpkg was interrupted; finishing its work first");
            // If this fails, the orders may yet be what removes the cause.
            if let Err(error) =
                session.change(&["dpkg", "--force-confdef", "--force-confold", "--configure", "--pending"])
            {
                tracing::warn!("{error:#}");
            }
        }
        Ok(session)
    }

    pub fn close(self) -> Result<()> {
        self.policy.lift(self.terms.cancel)
    }

    /// It goes by the packages as they are now.
    pub fn solver(&self) -> Result<Solver<'a>> {
        Solver::new(self.terms, self.deadline)
    }

    /// A download or a refresh gets half of the time, so that one that stalls leaves some for the rest.
    fn half_of_the_time_left(&self) -> Duration {
        run::until(self.deadline) / 2
    }

    fn carry_out(&mut self, orders: &[Order], outcomes: &mut Outcomes) -> Result<()> {
        let solver = self.solver()?;
        let mut moves = solver.moves(orders)?;
        let mut marks = BTreeMap::new();
        let mut made = self.make(&solver, orders, &mut moves, outcomes, &mut marks);
        // A mirror deletes the files that old lists name.
        if made.as_ref().is_err_and(|error| error.to_string().contains("Failed to fetch")) && self.refresh() {
            made = self.make(&solver, orders, &mut moves, outcomes, &mut marks);
        }
        if made.is_err() {
            moves.iter().for_each(|one| outcomes[one.order] = shared(&made).map(|()| Vec::new()));
        }

        let database = Database::read()?;
        for (order, _) in orders.iter().zip(outcomes.iter()).filter(|(_, outcome)| outcome.is_ok()) {
            if let Goal::Present { hold, automatic, .. } = order.goal
                && let Some(found) = resolve(&database, order.name, self.terms.cancel)?
            {
                let marks: &mut Marks = marks.entry(found.name).or_default();
                *marks = Marks { held: hold.or(marks.held), automatic: automatic.or(marks.automatic) };
            }
        }
        marks::set(marks, self.terms.cancel)?;
        self.remove_unneeded(orders)
    }

    /// Makes the moves that apt can, and takes the others out of `moves`. `marks` gets those to set afterwards, whether
    /// or not the run worked: apt lifts the hold of what it changes, and marks as manual what is named to it.
    fn make(
        &mut self,
        solver: &Solver,
        orders: &[Order],
        moves: &mut Vec<Move>,
        outcomes: &mut Outcomes,
        marks: &mut BTreeMap<String, Marks>,
    ) -> Result<()> {
        let solution = self.solve(solver, moves, outcomes)?;
        let causes = solver.causes(&moves.iter().map(|one| &*one.name).collect::<Vec<_>>(), &solution.effects);
        let causes: Vec<_> = causes.into_iter().map(|position| &moves[position]).collect();
        if self.terms.reversible {
            if let Err(error) = self.keep_replaced(solver, &solution) {
                tracing::warn!("cannot keep the installed versions, so a rollback would need the network: {error:#}");
            }
            own::keep(&self.kept, &solver.database, &solution.effects, self.terms.cancel)?;
            self.record(solver, &solution, causes.iter().map(|one| orders[one.order].name))?;
        }
        moves.iter().for_each(|one| outcomes[one.order] = Ok(Vec::new()));
        for (effect, cause) in solution.effects.iter().zip(causes) {
            let is_side_effect = effect.name != cause.name;
            let pin = format!("{}=", effect.name);
            let was_named = solution.arguments.iter().any(|argument| argument.starts_with(&pin));
            let new = Marks { held: None, automatic: (is_side_effect && was_named).then_some(true) };
            marks.insert(effect.name.clone(), solver.database.get(&effect.name).as_ref().map_or(new, Marks::of));
            if let Ok(effects) = &mut outcomes[cause.order] {
                effects.extend((is_side_effect && effect.from != effect.to).then(|| effect.clone()));
            }
        }
        self.kept.offer_to_apt(&solver.database, &solution.effects);
        self.install(&solution)
    }

    fn solve(&mut self, solver: &Solver, moves: &mut Vec<Move>, outcomes: &mut Outcomes) -> Result<Solution> {
        let downloads = needs_sources(solver, moves);
        if downloads && !sources::lists_match(sources::digest()) {
            self.refresh();
        }
        let mut solved = solver.solve(moves);
        if solved.is_err() && downloads && self.refresh() {
            solved = solver.solve(moves);
        }
        solved.or_else(|_| {
            for (order, error) in solver.sift(moves) {
                outcomes[order] = Err(match &self.refreshed {
                    Some(Err(refresh)) => with_stale_lists(error, refresh),
                    _ => error,
                });
            }
            solver.solve(moves)
        })
    }

    /// Tells whether this call was the one that tried. A source that is down does not stop the others being used.
    fn refresh(&mut self) -> bool {
        if self.refreshed.is_some() {
            return false;
        }
        let sources = sources::digest();
        // The lists of a source that has gone stay, since a rollback brings it back with no network.
        let options = ["-oAPT::Update::Error-Mode=any", "-oAPT::Get::List-Cleanup=false", "update"];
        let argv = [&APT_GET[..], &options].concat();
        let outcome = run::query(&argv, self.half_of_the_time_left(), self.terms.cancel);
        let outcome = outcome.and_then(|_| sources::note_refresh(sources));
        if let Err(error) = &outcome {
            tracing::warn!("cannot refresh the package lists: {error:#}");
        }
        self.refreshed = Some(outcome);
        true
    }

    fn keep_replaced(&self, solver: &Solver, solution: &Solution) -> Result<()> {
        let replaced = solver.replaced(&solution.effects);
        self.kept.keep(&solver.database, &replaced, self.half_of_the_time_left(), self.terms.cancel)
    }

    /// Notes how each package that a run will touch is now. `causes` names the order that each effect is due to.
    fn record<'n>(&self, solver: &Solver, solution: &Solution, causes: impl Iterator<Item = &'n str>) -> Result<()> {
        let before = |(Effect { name, .. }, cause): (&Effect, &str)| Before {
            name: name.clone(),
            was: solver.database.get(name),
            had_configuration: solver.database.has_only_configuration(name),
            cause: cause.to_owned(),
        };
        let packages: Vec<_> = solution.effects.iter().zip(causes).map(before).collect();
        if packages.is_empty() {
            return Ok(());
        }
        let installed = packages.iter().filter(|before| before.was.is_some()).map(|before| &*before.name);
        let run = Run { units: units::states(installed, self.terms.cancel), packages };
        self.kept.amend(|ledger| ledger.runs.push(run))
    }

    /// Notes the units of packages that are about to go, so that their links can be cleared when the transaction ends.
    pub fn note_departures<'n>(&self, packages: impl Iterator<Item = &'n str>) {
        let departures = packages.map(|package| (package.to_owned(), units::of(package, self.terms.cancel)));
        let departures: Vec<_> = departures.filter(|(_, units)| !units.is_empty()).collect();
        // Links that stay are no reason to give up a removal, least of all on a full disk.
        if !departures.is_empty()
            && let Err(error) = self.kept.amend(|ledger| ledger.departures.extend(departures))
        {
            tracing::warn!("the links to the units of a removed package will stay: {error:#}");
        }
    }

    fn remove_unneeded(&mut self, orders: &[Order]) -> Result<()> {
        let solver = self.solver()?;
        let unneeded = forecast::unneeded(&solver, orders)?;
        let removal = solver.removal(&unneeded.iter().map(|(_, name)| name.clone()).collect::<Vec<_>>())?;
        if self.terms.reversible && !removal.solution.effects.is_empty() {
            // The removal itself may be what cuts the network.
            let kept = match self.keep_replaced(&solver, &removal.solution) {
                Err(_) if self.refresh() => self.keep_replaced(&solver, &removal.solution),
                kept => kept,
            };
            kept.context("it stays, as what a rollback needs cannot be downloaded; `state: absent` removes it anyway")?;
            let names: Vec<_> = unneeded.iter().map(|(_, name)| name.as_str()).collect();
            let causes = solver.causes(&names, &removal.solution.effects);
            self.record(&solver, &removal.solution, causes.into_iter().map(|at| orders[unneeded[at].0].name))?;
            self.note_departures(removal.solution.effects.iter().map(|effect| &*effect.name));
        }
        self.install(&removal.solution)?;
        // What stays is a mere dependency from now on.
        let dependency = Marks { held: None, automatic: Some(true) };
        marks::set(removal.needed.into_iter().map(|(name, _)| (name, dependency)).collect(), self.terms.cancel)
    }

    pub fn install(&self, solution: &Solution) -> Result<()> {
        if solution.arguments.is_empty() {
            return Ok(());
        }
        let arguments = solution.arguments.iter().map(String::as_str);
        let installed = self.change(&APT_GET.into_iter().chain(["install"]).chain(arguments).collect::<Vec<_>>());
        // dpkg stops at a script that fails, and leaves the triggers of the packages before it, such as `ldconfig`.
        if installed.is_err()
            && let Err(error) = self.change(&["dpkg", "--triggers-only", "--pending"])
        {
            tracing::debug!("{error:#}");
        }
        installed
    }

    fn change(&self, argv: &[&str]) -> Result<()> {
        let env = [&self.policy.environment()[..], &self.env].concat();
        run::outliving(argv, &env, run::until(self.deadline), self.terms.cancel)
    }
}
