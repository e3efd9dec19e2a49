//! The difference between two contents as text, whatever their encoding, line ends and size.

use std::fmt::Write;
use std::io::Read;
use std::time::{Duration, Instant};

use similar::udiff::UnifiedHunkHeader;
use similar::{Algorithm, capture_diff_slices_deadline, group_diff_ops};

use crate::model::{Blobs, Body, Content};

/// Larger contents are described by size and digest.
pub const LARGEST_DIFFED: u64 = 16 << 20;
/// Each line costs memory to compare, however short it is.
const MOST_LINES: usize = 1 << 20;
/// A longer diff is given as its first difference.
const LONGEST_DIFF: usize = 3 << 20;
/// After this, the diff is still right but may not be the shortest.
const TIME_LIMIT: Duration = Duration::from_millis(500);
const CONTEXT_LINES: usize = 3;
const CONTEXT_BYTES: usize = 40;
/// So much is read of a content before it is known to be worth reading whole.
const SAMPLE: u64 = 8 << 10;

const BINARY: &str = "binary";
const TOO_LARGE: &str = "too large to show";

pub fn is_binary(bytes: &[u8]) -> bool {
    bytes.contains(&0)
}

/// The diff of what is at `name`, or its sizes and why there is no diff. A side with no body did not exist.
pub fn of_bodies(blobs: &dyn Blobs, name: &str, before: Option<&Body>, after: Option<&Body>) -> String {
    let len = |body: Option<&Body>| body.map_or(0, |body| body.content.len);
    let label = |body: Option<&Body>| if body.is_some() { name } else { "/dev/null" };
    let diff = || {
        if len(before).max(len(after)) > LARGEST_DIFFED || len(before).abs_diff(len(after)) > LONGEST_DIFF as u64 {
            return Err(TOO_LARGE);
        }
        Ok(unified(label(before), label(after), &text_of(blobs, before)?, &text_of(blobs, after)?))
    };
    diff().unwrap_or_else(|why| not_shown(before.map(|body| body.content), after.map(|body| body.content), why))
}

pub fn text_of(blobs: &dyn Blobs, body: Option<&Body>) -> Result<Vec<u8>, &'static str> {
    let (mut text, not_kept) = (Vec::new(), |_| "not kept");
    let Some(body) = body else { return Ok(text) };
    let mut bytes = body.open(blobs).map_err(not_kept)?;
    for most in [SAMPLE, LARGEST_DIFFED] {
        bytes.by_ref().take(most).read_to_end(&mut text).map_err(not_kept)?;
        if is_binary(&text) {
            return Err(BINARY);
        }
    }
    Ok(text)
}

fn not_shown(before: Option<Content>, after: Option<Content>, why: &str) -> String {
    let size = |content: Option<Content>| {
        content.map_or("(none)".to_owned(), |Content { len, digest, .. }| format!("{len} bytes ({})", digest.short()))
    };
    format!("content: {} -> {}, {why}\n", size(before), size(after))
}

/// Remarks on what a reader could not see, then a unified diff. It is empty if the two are equal.
pub fn unified(old_label: &str, new_label: &str, old: &[u8], new: &[u8]) -> String {
    let sizes = |why| not_shown(Some(Content::of(old)), Some(Content::of(new)), why);
    if old == new {
        return String::new();
    } else if is_binary(old) || is_binary(new) {
        return sizes(BINARY);
    }
    let Some(hunks) = hunks(old, new) else {
        return line_ends(old, new) + &sizes(TOO_LARGE) + &first_difference(old, new);
    };
    let encoding = match str::from_utf8(&hunks) {
        Ok(_) => "",
        Err(_) => "encoding: each byte that is not UTF-8 is shown as \\xNN\n",
    };
    format!("{}{encoding}--- {old_label}\n+++ {new_label}\n{}", line_ends(old, new), spelt(&hunks))
}

pub fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split_inclusive(|byte| *byte == b'\n')
}

/// `None` if they would be too long to read, or too costly to find.
fn hunks(old: &[u8], new: &[u8]) -> Option<Vec<u8>> {
    let split = |text| lines(text).nth(MOST_LINES).is_none().then(|| lines(text).collect::<Vec<_>>());
    let (old, new) = (split(old)?, split(new)?);
    let steps = capture_diff_slices_deadline(Algorithm::Myers, &old, &new, Some(Instant::now() + TIME_LIMIT));
    let mut text = Vec::new();
    for hunk in group_diff_ops(steps, CONTEXT_LINES) {
        text.extend(format!("{}\n", UnifiedHunkHeader::new(&hunk)).bytes());
        for line in hunk.iter().flat_map(|step| step.iter_changes(&old, &new)) {
            let end = if line.value().ends_with(b"\n") { "" } else { "\n\\ No newline at end of file\n" };
            text.extend([line.tag().to_string().as_bytes(), line.value(), end.as_bytes()].concat());
            if text.len() > LONGEST_DIFF {
                return None;
            }
        }
    }
    Some(text)
}

/// The body of one hunk that spans all of these lines, each of which has its line end.
pub fn changed_lines(old: &[&[u8]], new: &[&[u8]]) -> Vec<u8> {
    let steps = capture_diff_slices_deadline(Algorithm::Myers, old, new, Some(Instant::now() + TIME_LIMIT));
    let lines = steps.iter().flat_map(|step| step.iter_changes(old, new));
    lines.flat_map(|line| [line.tag().to_string().as_bytes(), line.value()].concat()).collect()
}

/// Lines that differ only in their ends look the same, so that change is said in words.
fn line_ends(old: &[u8], new: &[u8]) -> String {
    let sort = |text| {
        let mut ends = lines(text).filter(|line| line.ends_with(b"\n")).map(|line| line.ends_with(b"\r\n"));
        let is_crlf = ends.next()?;
        Some(match ends.all(|other| other == is_crlf) {
            false => "mixed",
            true if is_crlf => "CRLF",
            true => "LF",
        })
    };
    match (sort(old), sort(new)) {
        (Some(from), Some(to)) if from != to => format!("line ends: {from} -> {to}\n"),
        _ => String::new(),
    }
}

/// It finds one edit in a file that is a single line, such as minified JSON.
fn first_difference(old: &[u8], new: &[u8]) -> String {
    let at = old.iter().zip(new).take_while(|(old, new)| old == new).count();
    let line = 1 + old[..at].iter().filter(|byte| **byte == b'\n').count();
    let around = |text: &[u8]| {
        let part = &text[at.saturating_sub(CONTEXT_BYTES)..text.len().min(at + CONTEXT_BYTES)];
        spelt(part).replace('\n', "\\n")
    };
    format!(
        "the first difference is in line {line}, at byte {}:\n  was: {}\n  now: {}\n",
        at + 1,
        around(old),
        around(new)
    )
}

pub fn spelt(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text += chunk.valid();
        for byte in chunk.invalid() {
            let _ = write!(text, "\\x{byte:02X}");
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Default::default() })]

        #[test]
        fn the_hunks_turn_the_old_bytes_into_the_new(
            old in prop::collection::vec(prop::sample::select(&b"ab\r\n\n\xe9"[..]), 0..60),
            new in prop::collection::vec(prop::sample::select(&b"ab\r\n\n\xe9"[..]), 0..60),
        ) {
            prop_assert_eq!(patched(&old, &hunks(&old, &new).unwrap()), new);
        }
    }

    fn patched(old: &[u8], hunks: &[u8]) -> Vec<u8> {
        let (old, mut new, mut done, mut last) = (lines(old).collect::<Vec<_>>(), Vec::new(), 0, b'@');
        for line in lines(hunks) {
            match line[0] {
                b'@' => {
                    let start = str::from_utf8(&line[4..]).unwrap().split([',', ' ']).next().unwrap();
                    let start = start.parse::<usize>().unwrap().saturating_sub(1);
                    new.extend(old[done..start].concat());
                    done = start;
                }
                b'\\' if last != b'-' => drop(new.pop()),
                b'+' | b' ' => new.extend(&line[1..]),
                _ => {}
            }
            done += usize::from(matches!(line[0], b' ' | b'-'));
            last = line[0];
        }
        [new, old[done..].concat()].concat()
    }

    #[test]
    fn a_byte_differs_from_the_text_that_spells_it() {
        assert!(unified("a", "b", b"\\xE9\n", b"\xe9\n").ends_with("@@ -1 +1 @@\n-\\xE9\n+\\xE9\n"));
    }
}
