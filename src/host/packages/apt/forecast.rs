//! What orders would do to other packages, as far as the present lists tell.

use std::time::Instant;

use anyhow::Result;

use super::catalog::resolve;
use super::solver::{Solution, Solver, needs_sources, no_source_has};
use super::sources;
use crate::host::packages::manager::{Forecast, Goal, Order, Terms};

const REFRESH_DUE: &str = "the package lists will be refreshed first, so apt may choose other versions or dependencies";

pub fn of(orders: &[Order], terms: &Terms) -> Result<Vec<Forecast>> {
    let solver = Solver::new(terms, Instant::now() + terms.timeout)?;
    let mut forecasts = vec![Forecast::default(); orders.len()];
    let mut moves = solver.moves(orders)?;
    let mut failures = Vec::new();
    let solved = solver.solve(&moves).or_else(|_| {
        failures = solver.sift(&mut moves);
        solver.solve(&moves)
    });
    // New lists, or a source that the same revision adds, may yet make it possible.
    let doubt = |error: &anyhow::Error| format!("with the present package lists, this would fail: {error}");
    for (order, error) in &failures {
        forecasts[*order].warnings.push(doubt(error));
    }
    match solved {
        Ok(solution) => {
            let causes: Vec<_> = moves.iter().map(|one| (one.order, one.name.clone())).collect();
            share_out(&solver, &solution, &causes, &mut forecasts)?;
        }
        Err(error) => moves.iter().for_each(|one| forecasts[one.order].warnings.push(doubt(&error))),
    }
    if let Some(first) = moves.iter().find(|one| !one.is_removal())
        && !sources::lists_match(sources::digest())
        && needs_sources(&solver, &moves)
    {
        forecasts[first.order].warnings.push(REFRESH_DUE.to_owned());
    }

    let mut unneeded = unneeded(&solver, orders)?;
    let removal = solver.removal(&unneeded.iter().map(|(_, name)| name.clone()).collect::<Vec<_>>())?;
    for (name, dependents) in removal.needed {
        for (order, _) in unneeded.extract_if(.., |(_, other)| *other == name) {
            forecasts[order].needed_by.clone_from(&dependents);
        }
    }
    share_out(&solver, &removal.solution, &unneeded, &mut forecasts)?;
    Ok(forecasts)
}

/// The installed packages whose goal is [`Goal::Unneeded`], each after the position of its order.
pub fn unneeded(solver: &Solver, orders: &[Order]) -> Result<Vec<(usize, String)>> {
    let mut found = Vec::new();
    for (position, order) in orders.iter().enumerate().filter(|(_, order)| order.goal == Goal::Unneeded) {
        found.extend(resolve(&solver.database, order.name, solver.terms.cancel)?.map(|it| (position, it.name)));
    }
    Ok(found)
}

/// Gives each effect to the order that causes it. `orders` holds the position and the package of each.
fn share_out(
    solver: &Solver,
    solution: &Solution,
    orders: &[(usize, String)],
    forecasts: &mut [Forecast],
) -> Result<()> {
    let names: Vec<_> = orders.iter().map(|(_, name)| name.as_str()).collect();
    let causes = solver.causes(&names, &solution.effects);
    let replaced = solver.replaced(&solution.effects);
    let unobtainable = solver.unobtainable(&replaced)?;
    for (position, (order, name)) in orders.iter().enumerate() {
        let effects = solution.effects.iter().zip(&causes).filter(|(_, cause)| **cause == position);
        let mut effects: Vec<_> = effects.map(|(effect, _)| effect.clone()).collect();
        let lost = unobtainable.iter().copied().filter(|old| effects.iter().any(|effect| effect.name == old.name));
        forecasts[*order].irreversible = no_source_has(lost);
        effects.retain(|effect| effect.name != *name && effect.from != effect.to);
        forecasts[*order].effects = effects;
    }
    Ok(())
}
