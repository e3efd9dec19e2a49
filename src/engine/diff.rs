//! A change as text: its attributes, then a unified diff.

use std::fmt::Write;
use std::io::Read;
use std::time::{Duration, Instant};

use similar::DiffableStr;
use similar::algorithms::{Capture, Compact, Replace, myers};
use similar::udiff::UnifiedHunkHeader;

use crate::model::{Blobs, Body, Change, Content, Event, Id};

/// Larger contents are described by size and digest.
pub const LARGEST_DIFFED: u64 = 1 << 20;
/// After this, the diff is still right but may not be the shortest.
const TIME_LIMIT: Duration = Duration::from_millis(500);
const CONTEXT: usize = 3;

pub fn of_event(blobs: &dyn Blobs, event: &Event) -> Option<String> {
    let change = Change {
        deltas: event.deltas.clone(),
        before: event.before,
        after: event.after.map(Body::blob),
        removed: event.removed.clone(),
        ..Change::default()
    };
    of_change(blobs, event.id.as_ref()?, &change, event.sensitive)
}

pub fn of_change(blobs: &dyn Blobs, id: &Id, change: &Change, sensitive: bool) -> Option<String> {
    let mut text = String::new();
    for delta in &change.deltas {
        let _ = match (&delta.from, &delta.to) {
            (Some(from), Some(to)) if !sensitive => writeln!(text, "{}: {from} -> {to}", delta.field),
            (None, Some(to)) if !sensitive => writeln!(text, "{}: {to}", delta.field),
            (Some(from), None) if !sensitive => writeln!(text, "{}: {from} -> (none)", delta.field),
            _ => writeln!(text, "{}: (sensitive)", delta.field),
        };
    }
    for (path, content) in &change.removed {
        let _ = writeln!(text, "removed: {path} ({} bytes)", content.len);
    }
    let before = change.before.map(Body::blob);
    if before.as_ref().map(|body| body.content) != change.after.as_ref().map(|body| body.content) {
        let sealed = before.iter().chain(&change.after).any(|body| body.content.sealed);
        let shown = (!sensitive && !sealed).then(|| contents(blobs, id.name(), before.as_ref(), change.after.as_ref()));
        text += shown.as_deref().unwrap_or("content: (sensitive)\n");
    }
    Some(text).filter(|text| !text.is_empty())
}

fn contents(blobs: &dyn Blobs, name: &str, before: Option<&Body>, after: Option<&Body>) -> String {
    let (Some(old), Some(new)) = (text_of(blobs, before), text_of(blobs, after)) else {
        let size = |body: Option<&Body>| match body.map(|body| body.content) {
            Some(Content { len, digest, .. }) => format!("{len} bytes ({})", digest.short()),
            None => "(none)".to_owned(),
        };
        return format!("content: {} -> {}, binary or too large to show\n", size(before), size(after));
    };
    let label = |body: Option<&Body>| if body.is_some() { name } else { "/dev/null" };
    let hunks = hunks(&old, &new);
    if hunks.is_empty() { hunks } else { format!("--- {}\n+++ {}\n{hunks}", label(before), label(after)) }
}

/// `TextDiff` does this too, but builds in every algorithm, for which the static binary has no room.
fn hunks(old: &str, new: &str) -> String {
    let (old, new) = (old.tokenize_lines(), new.tokenize_lines());
    let mut steps = Compact::new(Replace::new(Capture::new()), &old, &new);
    let Ok(()) =
        myers::diff_deadline(&mut steps, &old, 0..old.len(), &new, 0..new.len(), Some(Instant::now() + TIME_LIMIT));
    let mut text = String::new();
    for hunk in steps.into_inner().into_inner().into_grouped_ops(CONTEXT) {
        let _ = writeln!(text, "{}", UnifiedHunkHeader::new(&hunk));
        for line in hunk.iter().flat_map(|step| step.iter_changes(&old, &new)) {
            let end = if line.value().ends_with_newline() { "" } else { "\n\\ No newline at end of file\n" };
            let _ = write!(text, "{}{}{end}", line.tag(), line.value());
        }
    }
    text
}

fn text_of(blobs: &dyn Blobs, body: Option<&Body>) -> Option<String> {
    let mut text = String::new();
    if let Some(body) = body {
        (body.content.len <= LARGEST_DIFFED && !body.content.sealed).then_some(())?;
        body.open(blobs).ok()?.read_to_string(&mut text).ok()?;
    }
    Some(text).filter(|text| !text.contains('\0'))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Default::default() })]

        #[test]
        fn hunks_are_those_of_the_librarys_own_unified_diff(head in "([ab]\n){0,12}", old in "[ab\r\n]{0,30}", new in "[ab\r\n]{0,30}") {
            let (old, new) = (format!("{head}{old}"), format!("{head}{new}"));
            prop_assert_eq!(super::hunks(&old, &new), similar::TextDiff::from_lines(&old, &new).unified_diff().to_string());
        }
    }
}
