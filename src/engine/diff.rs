//! A change as text: its attributes, then a unified diff.

use std::fmt::Write;

use super::{content_diff, excerpt};
use crate::model::{Blobs, Body, Change, Event, Id};

pub fn of_event(blobs: &dyn Blobs, event: &Event) -> Option<String> {
    let change = Change {
        deltas: event.deltas.clone(),
        before: event.before,
        after: event.after.map(Body::blob),
        excerpt: event.excerpt.clone(),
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
    // A line that only moves is the same before and after.
    let is_moved = before.is_some() && change.excerpt.as_ref().is_some_and(|excerpt| excerpt.hunks.len() > 1);
    if is_moved || before.as_ref().map(|body| body.content) != change.after.as_ref().map(|body| body.content) {
        let sealed = before.iter().chain(&change.after).any(|body| body.content.sealed);
        let contents = || match &change.excerpt {
            Some(part) => excerpt::diff(blobs, part, before.as_ref(), change.after.as_ref()),
            None => content_diff::of_bodies(blobs, id.name(), before.as_ref(), change.after.as_ref()),
        };
        let shown = (!sensitive && !sealed).then(contents);
        text += shown.as_deref().unwrap_or("content: (sensitive)\n");
    }
    Some(text).filter(|text| !text.is_empty())
}
