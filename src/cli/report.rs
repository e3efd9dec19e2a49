//! The words for a plan or an apply: the cause of a failure first, then the resources, then one line of verdict.

use std::collections::HashMap;

use anstyle::Style;

use super::output::{BAD, BOLD, Cell, DIM, GOOD, PLAIN, Text, WARN, cell, count, first_line, local_time, widths};
use crate::agent::NEEDS_REPLACE;
use crate::model::{AwaitedKey, Line, LineState, Outcome, Report, shell_word};

/// How many resources of one state an apply lists before it only counts them.
const BRIEF: usize = 40;

pub enum Wording {
    /// With the command that would carry it out.
    Plan {
        apply: String,
    },
    /// `whole` lists every resource, however many there are.
    Apply {
        whole: bool,
    },
    Rollback,
    Confirm,
}

pub fn describe(text: &mut Text, report: &Report, wording: &Wording) {
    if let Some(reason) = &report.reason {
        match report.outcome {
            Outcome::Failed | Outcome::RolledBack => text.push(BAD.bold(), "error: "),
            _ => text,
        }
        .paragraph(reason)
        .gap();
    }
    resources(text, report, wording);
    text.gap();
    for warning in &report.warnings {
        text.push(WARN.bold(), "warning: ").paragraph(warning);
    }
    text.gap();
    verdict(text, report, wording);
    next_step(text, report, wording);
    what_comes_next(text, report);
}

/// What the agent will do by itself after this report.
fn what_comes_next(text: &mut Text, report: &Report) {
    if let Some(deadline) = report.confirm_by {
        text.line(WARN, format_args!("It is rolled back at {} unless it is confirmed.", local_time(deadline)));
        text.hint("To keep it", format_args!("holdfast confirm {}", report.revision));
    }
    if let Some(site) = &report.follows {
        text.line(PLAIN, format_args!("The agent now follows {site}: what is saved there goes live, with no plan."));
        text.hint("To stop that", format_args!("holdfast apply {} --no-follow", shell_word(site)));
    }
}

fn resources(text: &mut Text, report: &Report, wording: &Wording) {
    use LineState::*;
    let planning = matches!(wording, Wording::Plan { .. });
    let limit = if planning || matches!(wording, Wording::Apply { whole: true }) { usize::MAX } else { BRIEF };
    let groups = [Failed, Skipped, Waiting, Changed, Unchanged]
        .map(|state| with_parts_together(report.resources.iter().filter(|line| line.state == state)));
    let shown = groups.iter().flat_map(|group| group.iter().take(limit));
    let widths = widths(&shown.map(|line| cells(line, planning)).collect::<Vec<_>>());
    for group in &groups {
        let mut whole = None;
        for (at, line) in group.iter().enumerate().take(limit) {
            if let Some(id) = line.part_of.as_ref().filter(|id| whole.replace(*id) != Some(id)) {
                // A whole that only loses a part is not dropped.
                let stays = group[at..].iter().take_while(|it| it.part_of == line.part_of).find(|it| !it.dropped);
                text.row(2, &widths, &[cells(stays.unwrap_or(line), planning).remove(0), cell(PLAIN, id)]);
            }
            if shown_diff(line, wording).is_some() {
                text.gap();
            }
            text.row(2, &widths, &cells(line, planning));
            details(text, line, report, wording);
        }
        if group.len() > limit {
            text.line(DIM, format_args!("  and {} more", group.len() - limit));
        }
    }
}

/// Keeps the order, except that the parts of a composite resource all stand where its first part is.
fn with_parts_together<'a>(lines: impl Iterator<Item = &'a Line>) -> Vec<&'a Line> {
    let mut firsts = HashMap::new();
    let place = |(index, line): (usize, &'a Line)| {
        (line.part_of.as_ref().map_or(index, |whole| *firsts.entry(whole).or_insert(index)), line)
    };
    let mut placed: Vec<_> = lines.enumerate().map(place).collect();
    placed.sort_by_key(|(place, _)| *place);
    placed.into_iter().map(|(_, line)| line).collect()
}

fn cells(line: &Line, planning: bool) -> Vec<Cell> {
    let (style, word): (Style, _) = match (line.state, planning) {
        (LineState::Failed, _) => (BAD, "failed"),
        (LineState::Skipped, _) => (WARN, "skipped"),
        (LineState::Waiting, _) => (WARN, line.state_name()),
        (LineState::Unchanged, _) => (DIM, "unchanged"),
        _ if line.reverted => (WARN, "reverted"),
        (_, true) if line.dropped => (WARN, "drop"),
        (_, false) if line.dropped => (GOOD, "dropped"),
        (_, true) => (GOOD, "change"),
        (_, false) => (GOOD, "changed"),
    };
    let note = match (&line.reason, &line.summary) {
        _ if !line.waits_for.is_empty() => format!("for {}", line.waits_for.join(", ")),
        (Some(reason), _) => first_line(reason).to_owned(),
        (None, _) if planning => line.foretold().unwrap_or_default(),
        (None, _) => line.what_happened().unwrap_or_default(),
    };
    let indent = if line.part_of.is_some() { "  " } else { "" };
    vec![
        cell(style, word),
        (PLAIN, format!("{indent}{}", line.id)),
        (if line.state == LineState::Failed { PLAIN } else { DIM }, note),
    ]
}

fn details(text: &mut Text, line: &Line, report: &Report, wording: &Wording) {
    let in_headline = |rest: &str| report.reason.as_ref().is_some_and(|headline| headline.contains(rest));
    if let Some((_, rest)) = line.reason.as_ref().and_then(|reason| reason.split_once('\n'))
        && !in_headline(rest)
    {
        text.block(6, PLAIN, rest);
    }
    let undo_matters = matches!(wording, Wording::Plan { .. } | Wording::Rollback) || report.rolled_back_to.is_some();
    if let Some(why) = line.irreversible.as_ref().filter(|_| undo_matters || line.dropped) {
        text.block(6, WARN, &format!("cannot be undone: {why}"));
    }
    if let Some(diff) = shown_diff(line, wording) {
        text.diff(6, diff).gap();
    }
}

fn shown_diff<'a>(line: &'a Line, wording: &Wording) -> Option<&'a str> {
    line.diff.as_deref().filter(|diff| !diff.is_empty() && !matches!(wording, Wording::Rollback))
}

fn verdict(text: &mut Text, report: &Report, wording: &Wording) {
    let (summary, revision) = (report.summary, report.revision);
    let planning = matches!(wording, Wording::Plan { .. });
    let counts = [
        (summary.failed, "failed"),
        (summary.skipped, "skipped"),
        (summary.only_waiting(), "waiting"),
        (summary.drifted, "drifted"),
        (summary.changed, if planning { "to change" } else { "changed" }),
        (summary.unchanged, "unchanged"),
    ];
    let is_quiet = counts[..5].iter().all(|(number, _)| *number == 0);
    let counts = counts.iter().filter(|(number, _)| *number > 0).map(|(number, word)| format!("{number} {word}"));
    let counts = Some(counts.collect::<Vec<_>>().join(", ")).filter(|counts| !counts.is_empty());
    let counts = counts.map(|counts| format!(": {counts}.")).unwrap_or(".".to_owned());
    let held = count(summary.unchanged, "resource");
    let (style, head, tail) = match (report.outcome, wording) {
        (Outcome::Planned, _) if is_quiet => (GOOD, "Nothing to change".into(), format!(": {held} as declared.")),
        (_, Wording::Plan { .. }) | (Outcome::Planned, _) => (BOLD, "Plan".into(), counts),
        (Outcome::Waiting, _) if report.confirm_by.is_some() => {
            (WARN, format!("Revision {revision} awaits confirmation"), counts)
        }
        (Outcome::Applied, Wording::Confirm) => (GOOD, format!("Confirmed revision {revision}"), counts),
        (Outcome::Applied, Wording::Rollback) if revision.0 == 0 => {
            (GOOD, "Rolled back".into(), "; no revision is in force.".to_owned())
        }
        (Outcome::Applied, Wording::Rollback) => (GOOD, format!("Rolled back to revision {revision}"), counts),
        (Outcome::Applied, _) if is_quiet => {
            (GOOD, "Nothing to change".into(), format!(": revision {revision}, {held} as declared."))
        }
        (Outcome::Applied, _) => (GOOD, format!("Applied revision {revision}"), counts),
        (Outcome::Waiting, _) => (WARN, format!("Revision {revision} is not converged"), counts),
        (Outcome::Failed, _) => (BAD, format!("Revision {revision} failed"), counts),
        (Outcome::RolledBack, _) => {
            let in_force = report.rolled_back_to.map(|earlier| format!("; revision {earlier} is in force."));
            (BAD, format!("Revision {revision} was rolled back"), in_force.unwrap_or(".".to_owned()))
        }
    };
    text.push(style.bold(), head).line(PLAIN, tail);
}

fn next_step(text: &mut Text, report: &Report, wording: &Wording) {
    let would_be_refused = report.warnings.iter().any(|warning| warning.ends_with(NEEDS_REPLACE));
    match (report.outcome, wording) {
        (_, Wording::Plan { .. }) if would_be_refused => {}
        (Outcome::Planned, Wording::Plan { apply }) if report.summary.changed > 0 && report.summary.failed == 0 => {
            text.hint("To carry it out", apply);
        }
        (_, Wording::Plan { .. }) => {}
        (Outcome::Failed | Outcome::RolledBack, _) => {
            text.hint("To see each step", format_args!("holdfast history --revision {}", report.revision));
        }
        _ => hint_at_key(text, report.resources.iter().flat_map(|line| &line.waits_for_keys)),
    }
}

/// Says how to set the first key that is awaited.
pub fn hint_at_key<'a>(text: &mut Text, mut awaited: impl Iterator<Item = &'a AwaitedKey>) {
    if let Some(key) = awaited.next() {
        text.hint(if key.mapped { "To give a node its value, on that node" } else { "To set a key" }, key.command());
    }
}
