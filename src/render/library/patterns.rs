//! Regular expressions, written as for Python and run by the `regex` crate, which never backtracks.

use std::collections::HashMap;
use std::sync::Arc;

use minijinja::Value;
use regex::{Regex, RegexBuilder};
use regex_syntax::hir::{Class, Hir, HirKind};

use super::call::{Argument, Call, Entry};
use super::support::tuple;
use crate::render::budget::{self, ITEM, Outcome, invalid};

pub(super) const FILTERS: &[Entry] =
    &[("regex_replace", replace), ("regex_search", search), ("regex_findall", find_all), ("regex_escape", escape)];

pub(super) const TESTS: &[Entry] = &[("match", matches), ("search", matches), ("regex", matches)];

const MAX_PATTERN: usize = 64 << 10;
const MAX_NESTING: u32 = 50;
/// A rendering keeps this many patterns compiled.
const MAX_KEPT: usize = 16;
/// Starts the name of an empty group that marks where a `$` matched before the text's final newline.
const END: &str = "holdfast_end_";

struct Pattern {
    regex: Regex,
    /// For each of the groups that the user wrote, from 0, its index in `regex`.
    groups: Vec<usize>,
    ends: Vec<usize>,
    /// How many letters and classes it has, with each repetition written out. The time to search grows with this.
    positions: usize,
    longest_match: usize,
}

/// The patterns that one rendering has compiled.
#[derive(Default)]
struct Kept(HashMap<String, Arc<Pattern>>);

/// The start and end of each group of a match.
type Groups = Vec<Option<(usize, usize)>>;

/// `around` is what goes before and after the user's pattern.
fn compile(call: &mut Call, python: &str, flags: [&Argument; 2], around: [&str; 2]) -> Outcome<Arc<Pattern>> {
    if python.len() > MAX_PATTERN {
        return Err(invalid(format!("the pattern is longer than the limit of {} KiB", MAX_PATTERN >> 10)));
    }
    let [ignores_case, is_multiline] = flags.map(|flag| flag.flag_or(false));
    let own_flags = python.strip_prefix("(?").unwrap_or_default().chars().take_while(char::is_ascii_lowercase);
    let is_multiline = is_multiline || own_flags.into_iter().any(|flag| flag == 'm');
    let flags = format!("{}{}", if ignores_case { "i" } else { "" }, if is_multiline { "m" } else { "" });
    let source = format!("{}(?{flags}:{}){}", around[0], translate(python, is_multiline), around[1]);
    let kept = &mut call.state.get_or_insert_extension_with(Kept::default).0;
    if let Some(pattern) = kept.get(&source) {
        return Ok(pattern.clone());
    }
    // A class such as `\w` is a table of kilobytes.
    budget::read((32 << 10) + 256 * source.len() + (16 << 10) * source.matches(['\\', '[']).count())?;
    let unusable = |cause: String| {
        let cause = cause.lines().last().unwrap_or_default().trim_start_matches("error: ");
        invalid(format!("the pattern {python:?} cannot be used: {cause}"))
    };
    let mut parser = regex_syntax::ParserBuilder::new().nest_limit(MAX_NESTING).build();
    let tree = parser.parse(&source).map_err(|error| unusable(error.to_string()))?;
    budget::read(size(&tree, true).saturating_mul(256))?;
    let regex = RegexBuilder::new(&source).build().map_err(|error| unusable(error.to_string()))?;
    let names: Vec<_> = regex.capture_names().collect();
    let (ends, groups) = (0..names.len()).partition(|index| names[*index].is_some_and(|name| name.starts_with(END)));
    budget::make(size(&tree, true), 16 * regex.captures_len())?;
    let longest_match = tree.properties().maximum_len().unwrap_or(usize::MAX);
    let pattern = Arc::new(Pattern { regex, groups, ends, positions: size(&tree, false), longest_match });
    if kept.len() == MAX_KEPT {
        kept.clear();
    }
    kept.insert(source, pattern.clone());
    Ok(pattern)
}

/// With `by_range`, a class counts once for each of its ranges.
fn size(tree: &Hir, by_range: bool) -> usize {
    match tree.kind() {
        HirKind::Literal(literal) => literal.0.len(),
        HirKind::Class(Class::Unicode(class)) if by_range => class.ranges().len(),
        HirKind::Repetition(repeated) => {
            size(&repeated.sub, by_range).saturating_mul(repeated.max.unwrap_or(repeated.min).max(1) as usize)
        }
        other => other.subs().iter().fold(1, |sum, part| sum.saturating_add(size(part, by_range))),
    }
}

/// Rewrites what the two syntaxes read differently.
fn translate(python: &str, is_multiline: bool) -> String {
    let mut out = String::new();
    // The length of `out` at the start of the class that is open.
    let mut class_start = None;
    let mut letters = python.chars();
    while let Some(letter) = letters.next() {
        let rest = letters.as_str();
        match (letter, class_start) {
            ('\\', _) => match letters.next() {
                Some('Z') => out.push_str(r"\z"),
                Some(letter) if letter.is_ascii_alphanumeric() => out.extend(['\\', letter]),
                Some(literal) => out.push_str(&format!(r"\x{{{:x}}}", u32::from(literal))),
                None => out.push('\\'),
            },
            ('[', None) => {
                out.push('[');
                if rest.starts_with('^') {
                    out.extend(letters.next());
                }
                class_start = Some(out.len());
            }
            (']', Some(start)) if out.len() > start => {
                out.push(']');
                class_start = None;
            }
            ('[' | ']' | '&' | '~', Some(_)) => out.extend(['\\', letter]),
            // Two dashes in a class would subtract one set from another.
            ('-', Some(start)) if out.len() == start || out.ends_with('-') => out.push_str(r"\x2d"),
            ('$', None) if !is_multiline => out.push_str(&format!(r"(?:\z|(?P<{END}{}>)\n\z)", out.len())),
            ('{', None) => {
                let bounds = rest.trim_start_matches(|letter: char| letter.is_ascii_digit() || letter == ',');
                let repeats = bounds.starts_with('}') && bounds.len() < rest.len();
                out.push_str(match repeats {
                    true if rest.starts_with(',') => "{0",
                    true => "{",
                    false => r"\{",
                });
            }
            _ => out.push(letter),
        }
    }
    out
}

impl Pattern {
    fn find(&self, text: &str, from: usize) -> Outcome<Option<Groups>> {
        // Only the first search is paid for in full, since the others seldom read to the end.
        let reading = match from {
            0 => text.len().saturating_mul(self.positions),
            _ => (text.len() - from).min(self.longest_match).saturating_mul(1 + self.positions / 8) / 8,
        };
        budget::read(reading.saturating_add((4 + self.regex.captures_len()) * ITEM))?;
        let captures = self.regex.captures_at(text, from);
        Ok(captures.map(|captures| {
            let end = self.ends.iter().find_map(|index| captures.get(*index)).map_or(usize::MAX, |end| end.start());
            let bounds =
                |index: &usize| captures.get(*index).map(|group| (group.start().min(end), group.end().min(end)));
            self.groups.iter().map(bounds).collect()
        }))
    }

    /// Calls `each` for up to `most` matches, and gives their number. As in Python, an empty match may follow another.
    fn each(&self, text: &str, most: usize, each: &mut dyn FnMut(&Groups) -> Outcome<()>) -> Outcome<usize> {
        let mut from = 0;
        let mut count = 0;
        while count < most
            && from <= text.len()
            && let Some(groups) = self.find(text, from)?
        {
            each(&groups)?;
            count += 1;
            let (start, end) = groups[0].unwrap_or_default();
            from = if start == end { end + text[end..].chars().next().map_or(1, char::len_utf8) } else { end };
        }
        Ok(count)
    }

    /// The number of the group that has this number or name.
    fn group(&self, name: &str) -> Outcome<usize> {
        let index = self.regex.capture_names().position(|known| known == Some(name));
        let named = || self.groups.iter().position(|group| Some(*group) == index);
        let number = name.parse().ok().or_else(named).filter(|number| *number < self.groups.len());
        number.ok_or_else(|| invalid(format!("the pattern has no group {name}")))
    }

    /// Splits a replacement into pieces of text, each followed by the group that goes after it.
    fn pieces(&self, replacement: &str) -> Outcome<Vec<(String, Option<usize>)>> {
        budget::make(replacement.matches('\\').count(), (2 + self.groups.len()) * ITEM)?;
        let mut pieces = Vec::new();
        let mut text = String::new();
        let mut rest = replacement;
        while let Some((before, after)) = rest.split_once('\\') {
            text.push_str(before);
            let digits = after.bytes().take(2).take_while(u8::is_ascii_digit).count();
            let group = after.strip_prefix("g<").and_then(|named| named.split_once('>'));
            if let Some((name, later)) =
                group.or((digits > 0 && !after.starts_with('0')).then(|| after.split_at(digits)))
            {
                pieces.push((std::mem::take(&mut text), Some(self.group(name)?)));
                rest = later;
                continue;
            }
            let letter = after.chars().next().ok_or_else(|| invalid("the replacement ends in a backslash"))?;
            match letter {
                'n' => text.push('\n'),
                'r' => text.push('\r'),
                't' => text.push('\t'),
                '\\' => text.push('\\'),
                _ if letter.is_ascii_alphanumeric() => {
                    return Err(invalid(format!("`\\{letter}` means nothing in a replacement")));
                }
                _ => text.extend(['\\', letter]),
            }
            rest = &after[letter.len_utf8()..];
        }
        pieces.push((text + rest, None));
        Ok(pieces)
    }
}

fn part(text: &str, group: Option<(usize, usize)>) -> Option<&str> {
    group.map(|(start, end)| &text[start..end])
}

fn replace(call: &mut Call) -> Outcome {
    let [pattern, replacement, ignores_case, is_multiline, most, required] =
        call.take(["pattern", "replacement", "ignorecase", "multiline", "count", "mandatory_count"])?;
    let pattern = compile(call, &pattern.text_or("")?, [&ignores_case, &is_multiline], ["", ""])?;
    let pieces = pattern.pieces(&replacement.text_or("")?)?;
    let text = call.subject().text()?;
    let mut out = String::new();
    let mut copied = 0;
    let most = Some(most.count_or(0)?).filter(|most| *most > 0).unwrap_or(usize::MAX);
    let count = pattern.each(&text, most, &mut |groups| {
        let (start, end) = groups[0].unwrap_or_default();
        budget::read(pieces.len() * ITEM)?;
        budget::append(&mut out, &text[copied..start])?;
        copied = end;
        pieces.iter().try_for_each(|(piece, group)| {
            budget::append(&mut out, piece)?;
            budget::append(&mut out, group.and_then(|group| part(&text, groups[group])).unwrap_or_default())
        })
    })?;
    match required.count_or(0)? {
        required if required > 0 && required != count => {
            Err(invalid(format!("the pattern matches {count} times, and `mandatory_count` is {required}")))
        }
        _ => Ok(Value::from(out + &text[copied..])),
    }
}

fn search(call: &mut Call) -> Outcome {
    let wanted = call.rest.split_off(call.rest.len().min(1));
    let [pattern, ignores_case, is_multiline] = call.take(["regex", "ignorecase", "multiline"])?;
    let pattern = compile(call, &pattern.text()?, [&ignores_case, &is_multiline], ["", ""])?;
    let text = call.subject().text()?;
    let Some(groups) = pattern.find(&text, 0)? else { return Ok(Value::from(())) };
    if wanted.is_empty() {
        return Ok(Value::from(part(&text, groups[0])));
    }
    let group = |wanted: &Value| {
        let name = wanted.as_str().and_then(|name| name.strip_prefix('\\'));
        let name = name.ok_or_else(|| invalid(r"`regex_search` takes groups as \1 or \g<name>"))?;
        let found = part(&text, groups[pattern.group(name.trim_start_matches("g<").trim_end_matches('>'))?]);
        budget::make(1, found.map_or(0, str::len)).map(|()| Value::from(found))
    };
    wanted.iter().map(group).collect()
}

fn find_all(call: &mut Call) -> Outcome {
    let [pattern, is_multiline, ignores_case] = call.take(["regex", "multiline", "ignorecase"])?;
    let pattern = compile(call, &pattern.text()?, [&ignores_case, &is_multiline], ["", ""])?;
    let text = call.subject().text()?;
    let mut found = Vec::new();
    pattern.each(&text, usize::MAX, &mut |groups| {
        budget::make(groups.len(), ITEM + part(&text, groups[0]).map_or(0, str::len))?;
        let group = |group: &Option<_>| Value::from(part(&text, *group).unwrap_or_default());
        found.push(match &groups[..] {
            [only] | [_, only] => group(only),
            _ => tuple(groups[1..].iter().map(group)),
        });
        Ok(())
    })?;
    Ok(Value::from(found))
}

fn escape(call: &mut Call) -> Outcome {
    let [syntax] = call.take(["re_type"])?;
    let special = match syntax.text_or("python")?.as_str() {
        "python" => "()[]{}?*+-|^$\\.&~# \t\n\r\x0b\x0c",
        "posix_basic" => "[].^$*\\",
        _ => return Err(invalid("`re_type` takes python or posix_basic")),
    };
    let mut escaped = String::new();
    for letter in call.subject().text()?.chars() {
        escaped.extend(special.contains(letter).then_some('\\').into_iter().chain([letter]));
    }
    Ok(Value::from(escaped))
}

fn matches(call: &mut Call) -> Outcome {
    let [pattern, ignores_case, is_multiline, way] = call.take(["pattern", "ignorecase", "multiline", "match_type"])?;
    let around = match way.text_or(call.name)?.as_str() {
        "match" => [r"\A", ""],
        "fullmatch" => [r"\A", r"\z"],
        "search" | "regex" => ["", ""],
        _ => return Err(invalid("`match_type` takes search, match or fullmatch")),
    };
    let pattern = compile(call, &pattern.text()?, [&ignores_case, &is_multiline], around)?;
    Ok(Value::from(pattern.find(&call.subject().text()?, 0)?.is_some()))
}
