//! What a change to a package is called, and what it shows. Pure.

use crate::host::packages::{Effect, Forecast, Goal, Installed, backend, pins};
use crate::model::Change;

pub fn difference(goal: Goal, live: Option<&Installed>) -> Option<Change> {
    let had = live.map(|found| &found.version);
    let Goal::Present { version, hold, automatic } = goal else {
        return live.map(|_| Change::removal().delta("version", had, None::<&str>));
    };
    let mut change = Change::default();
    let moves = version.is_some_and(|version| had.is_none_or(|had| !backend().version_matches(version, had)));
    if moves {
        change = change.delta("version", had, version);
    }
    let hold = hold.filter(|hold| *hold != live.is_some_and(|found| found.held));
    if hold.is_some() {
        change = change.delta("hold", live.map(|found| found.held), hold);
    }
    let automatic = automatic.filter(|automatic| live.is_some_and(|found| found.automatic != *automatic));
    if automatic.is_some() {
        change = change.delta("automatic", live.map(|found| found.automatic), automatic);
    }
    let summary = match (live, hold, automatic) {
        (None, ..) => "installed",
        (Some(found), ..) if !found.whole => "finished installing",
        _ if moves => "changed version",
        (_, Some(true), _) => "held",
        (_, Some(false), _) => "released from hold",
        (.., Some(true)) => "marked as a dependency",
        (.., Some(false)) => "marked as manually installed",
        (_, None, None) => return None,
    };
    Some(Change { summary: summary.into(), ..change })
}

/// Adds the difference between two texts of a package's pin.
pub fn with_pin(change: Option<Change>, from: Option<&str>, to: Option<&str>) -> Option<Change> {
    if from == to {
        return change;
    }
    let [old, new] = [from, to].map(|text| text.and_then(pins::version_in));
    let summary = match to {
        None => "removed its pin",
        Some(_) if old == new => "restored its pin",
        Some(_) => "set its pin",
    };
    let change = change.unwrap_or_else(|| Change::new(summary));
    Some(if old == new { change } else { change.delta("pin", old, new) })
}

/// Names the other packages in the summary, and gives their versions as deltas.
pub fn with_forecast(mut change: Change, forecast: Forecast) -> Change {
    if let Some(others) = side_effects(&forecast.effects) {
        change.summary = format!("{} ({others})", change.summary);
    }
    for Effect { name, from, to } in forecast.effects {
        change = change.delta(&name, from, to);
    }
    change.irreversible = forecast.irreversible;
    change.warnings.extend(forecast.warnings);
    change
}

/// "also installs a, b; removes c", or `None` if there are no effects.
pub fn side_effects(effects: &[Effect]) -> Option<String> {
    let verb = |effect: &Effect| match (&effect.from, &effect.to) {
        (None, _) => "installs",
        (_, None) => "removes",
        _ => "changes the version of",
    };
    let clause = |wanted: &str| {
        let mut names: Vec<_> = effects.iter().filter(|effect| verb(effect) == wanted).map(|it| &*it.name).collect();
        names.sort_unstable();
        (!names.is_empty()).then(|| format!("{wanted} {}", names.join(", ")))
    };
    let clauses: Vec<_> = ["installs", "changes the version of", "removes"].into_iter().filter_map(clause).collect();
    (!clauses.is_empty()).then(|| format!("also {}", clauses.join("; ")))
}
