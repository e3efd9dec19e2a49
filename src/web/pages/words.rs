//! Times, numbers, states and links as the pages write them.

use std::fmt::Display;

use askama::filters::Safe;
use indicatif::{HumanBytes, HumanCount};
use jiff::Timestamp;
use serde::Serialize;

use crate::api::Level;
use crate::model::Id;
use crate::model::yaml::is_unprintable;

/// Decides the colour and the mark, so that neither carries the meaning alone.
pub fn tone(state: impl AsRef<str>) -> &'static str {
    match state.as_ref() {
        "converged" | "applied" | "recovered" | "resumed" | "repaired" | "passing" => "good",
        "failed" | "rolled-back" | "contested" | "silent" | "unreadable" | "refused" | "stopped" => "bad",
        "waiting" | "drifted" | "skipped" | "paused" | "reverted" => "warn",
        "changed" | "pending" | "applying" | "underway" | "dropped" | "rebooted" => "info",
        _ => "quiet",
    }
}

pub fn tone_of(level: &Level) -> &'static str {
    match level {
        Level::Good => "good",
        Level::Busy => "info",
        Level::Warning => "warn",
        Level::Bad => "bad",
    }
}

/// The word that the API has for a state.
pub fn name(state: &impl Serialize) -> String {
    serde_json::to_value(state).ok().and_then(|word| word.as_str().map(str::to_owned)).unwrap_or_default()
}

pub fn number(count: impl Count) -> String {
    HumanCount(count.get()).to_string()
}

/// `1 repair`, `1,200 repairs`.
pub fn count(count: impl Count, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(count.get()), if count.get() == 1 { "" } else { "s" })
}

pub fn size(bytes: impl Count) -> String {
    HumanBytes(bytes.get()).to_string()
}

/// Templates pass some values by reference and some not.
pub trait Count {
    fn get(&self) -> u64;
}

impl Count for u64 {
    fn get(&self) -> u64 {
        *self
    }
}

impl Count for usize {
    fn get(&self) -> u64 {
        *self as u64
    }
}

impl<T: Count> Count for &T {
    fn get(&self) -> u64 {
        T::get(self)
    }
}

pub fn exact(at: &Timestamp) -> String {
    at.strftime("%Y-%m-%d %H:%M:%S UTC").to_string()
}

/// A `<time>` that reads `5 min ago` or `in 2 h`.
pub fn when(at: &Timestamp) -> Safe<String> {
    Safe(format!(r#"<time datetime="{at:.0}" title="{}">{}</time>"#, exact(at), relative(*at, Timestamp::now())))
}

fn relative(at: Timestamp, now: Timestamp) -> String {
    let seconds = now.duration_since(at).as_secs();
    let span = match seconds.unsigned_abs() {
        0..5 => return "just now".to_owned(),
        some @ 5..60 => format!("{some} s"),
        some @ 60..5400 => format!("{} min", (some + 30) / 60),
        some @ 5400..172_800 => format!("{} h", (some + 1800) / 3600),
        some @ 172_800..5_184_000 => format!("{} days", (some + 43_200) / 86_400),
        _ => return at.strftime("%Y-%m-%d").to_string(),
    };
    if seconds < 0 { format!("in {span}") } else { format!("{span} ago") }
}

pub fn lasted(seconds: &f64) -> String {
    match *seconds {
        ..1.0 => format!("{:.0} ms", seconds * 1000.0),
        ..120.0 => format!("{seconds:.1} s"),
        _ => format!("{:.0} min", seconds / 60.0),
    }
}

pub fn first_line(text: &str) -> &str {
    text.lines().next().unwrap_or_default()
}

pub fn later_lines(text: &str) -> &str {
    text.split_once('\n').map_or("", |(_, rest)| rest.trim_end())
}

/// The first `most` characters.
pub fn clip(text: &str, most: usize) -> &str {
    text.char_indices().nth(most).map_or(text, |(end, _)| &text[..end])
}

/// Prose in which what is between backticks is set as code.
pub fn prose(text: &str) -> Safe<String> {
    let parts: Vec<_> = text.split('`').map(escape).collect();
    let last = parts.len() - 1;
    let set = parts.into_iter().enumerate().map(|(index, part)| match index % 2 {
        0 => part,
        _ if index == last => format!("`{part}"),
        _ => format!("<code>{part}</code>"),
    });
    Safe(set.collect())
}

/// A line of a file, with the characters that a browser would hide or obey spelt out, as the command line does.
pub fn verbatim(text: &str) -> Safe<String> {
    let is_hidden = |c: char| (is_unprintable(c) && c != '\t') || matches!(c, '\u{2066}'..='\u{2069}');
    let piece = |piece: &str| match piece.char_indices().next_back().filter(|(_, last)| is_hidden(*last)) {
        Some((at, last)) => {
            format!(r#"{}<span class="control">{}</span>"#, escape(&piece[..at]), last.escape_default())
        }
        None => escape(piece),
    };
    Safe(text.split_inclusive(is_hidden).map(piece).collect())
}

fn escape(text: &str) -> String {
    askama::filters::escape(text, askama::filters::Html).map(|escaped| escaped.to_string()).unwrap_or_default()
}

pub fn link(path: &str, fields: &[(impl Serialize, impl Serialize)]) -> String {
    match serde_urlencoded::to_string(fields).unwrap_or_default() {
        query if query.is_empty() => path.to_owned(),
        query => format!("{path}?{query}"),
    }
}

/// Anyone can write a link to a page, so an address that came with a request leads on only to a path of this node.
pub fn own_page(next: &str) -> &str {
    let is_plain = next.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\');
    if is_plain && next.starts_with('/') && !next.starts_with("//") { next } else { "/" }
}

/// `path?name=value`.
pub fn href(path: &str, name: &str, value: impl Display) -> String {
    link(path, &[(name, value.to_string())])
}

/// `?id=ID`, or nothing for the whole node.
pub fn query_for(id: &Option<Id>) -> String {
    id.as_ref().map(|id| href("", "id", id)).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_read_as_people_say_them() {
        let now = Timestamp::from_second(1_700_000_000).unwrap();
        let said = [2, 45, 170, -1799, 3 * 3600, 9 * 86_400, 1_700_000_000]
            .map(|ago| relative(Timestamp::from_second(now.as_second() - ago).unwrap(), now));
        assert_eq!(said, ["just now", "45 s ago", "3 min ago", "in 30 min", "3 h ago", "9 days ago", "1970-01-01"]);
    }

    #[test]
    fn the_way_on_never_leads_to_another_site() {
        assert_eq!(own_page("/resource?id=file%3A%2Fa"), "/resource?id=file%3A%2Fa");
        for elsewhere in ["", "https://example.com", "//example.com", "/\\example.com", "/\t/example.com", "/a\r\nb"] {
            assert_eq!(own_page(elsewhere), "/");
        }
    }

    #[test]
    fn prose_sets_commands_as_code_and_keeps_markup_as_text() {
        assert_eq!(prose("<b> run `a <i>` or `x").0, "&#60;b&#62; run <code>a &#60;i&#62;</code> or `x");
    }
}
