//! A site's errors as users see them. They carry their source lines, so they can be shown far from the site.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use annotate_snippets::{Annotation, AnnotationKind, Group, Level, Origin, Renderer, Snippet};
use serde::{Deserialize, Serialize};

use super::faults::{Faults, MAX_FAULTS};
use super::yaml::MAX_FILE;
use crate::source::{Blame, Fault, Note, Span, Tree, Within, paths};

/// A longer source line is cut, on either side of the error.
const MAX_SHOWN: usize = 400;

/// Every error in a site. `Display` shows each with its source line, without colour.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Diagnostics(pub Vec<Diagnostic>);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Diagnostic {
    pub file: String,
    /// From 1; 0 for the file as a whole.
    pub line: u32,
    /// From 1, in characters.
    pub column: u32,
    pub message: String,
    pub help: Option<String>,
    #[serde(default)]
    pub excerpt: Option<Excerpt>,
    /// The site may be sound, but is not for this node or this version.
    #[serde(default)]
    pub refusal: bool,
    /// Other places that it involves, such as the line that uses the module in which it is.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub related: Vec<Related>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Related {
    pub file: String,
    pub line: u32,
    pub label: String,
    pub excerpt: Excerpt,
}

/// The source line of an error, in three parts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Excerpt {
    pub before: String,
    pub at: String,
    pub after: String,
}

impl Diagnostics {
    /// One line that quotes nothing from the site's values.
    pub fn summary(&self) -> String {
        match self.0.as_slice() {
            [] => "the site is not valid".to_owned(),
            [only] if only.refusal => only.message.clone(),
            [only] => format!("the site has an error at {}", only.position()),
            [first, ..] if self.0.len() >= MAX_FAULTS => {
                format!("the site has {MAX_FAULTS} errors or more, the first at {}", first.position())
            }
            [first, ..] => format!("the site has {} errors, the first at {}", self.0.len(), first.position()),
        }
    }

    /// The summary, then each error with its source line.
    pub fn render(&self, colour: bool) -> String {
        let renderer = if colour { Renderer::styled() } else { Renderer::plain() };
        let each = self.0.iter().map(|diagnostic| renderer.render(&[diagnostic.group()]));
        std::iter::once(self.summary()).chain(each).collect::<Vec<_>>().join("\n\n")
    }
}

impl fmt::Display for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.render(false))
    }
}

impl std::error::Error for Diagnostics {}

impl Diagnostic {
    pub fn position(&self) -> String {
        if self.line == 0 { self.file.clone() } else { format!("{}:{}:{}", self.file, self.line, self.column) }
    }

    fn group(&self) -> Group<'_> {
        let title = Level::ERROR.primary_title(&self.message);
        let group = match &self.excerpt {
            Some(excerpt) => title.element(
                excerpt.snippet(&self.file, self.line).annotation(AnnotationKind::Primary.span(excerpt.span())),
            ),
            None => title.element(Origin::path(self.position())),
        };
        let related = self.related.iter().map(|Related { file, line, label, excerpt }| {
            excerpt.snippet(file, *line).annotation(AnnotationKind::Context.span(excerpt.span()).label(label))
        });
        group.elements(related).elements(self.help.iter().map(|help| Level::HELP.message(help)))
    }
}

impl Excerpt {
    fn snippet<'a>(&self, file: &'a str, line: u32) -> Snippet<'a, Annotation<'a>> {
        Snippet::source(format!("{}{}{}", self.before, self.at, self.after)).path(file).line_start(line as usize)
    }

    fn span(&self) -> std::ops::Range<usize> {
        self.before.len()..self.before.len() + self.at.len()
    }
}

impl Faults {
    /// `value` if nothing is wrong. Otherwise the faults in the order of the site, with lines read from `tree`.
    pub fn verdict<T>(self, tree: &dyn Tree, value: Option<T>) -> Result<T, Diagnostics> {
        if let Some(value) = value.filter(|_| self.count() == 0) {
            return Ok(value);
        }
        let mut texts: HashMap<Arc<str>, Arc<str>> = HashMap::new();
        let mut text_of = |file: &Arc<str>| {
            let read = || paths::read_text(tree, file, MAX_FILE).unwrap_or_default().into();
            texts.entry(file.clone()).or_insert_with(read).clone()
        };
        let describe = |fault: Fault| {
            let related = fault.notes.iter().filter_map(|Note { place, label }| {
                let excerpt = excerpt(&text_of(&place.file), place.span)?;
                Some(Related { file: place.file.to_string(), line: place.span.line, label: label.clone(), excerpt })
            });
            Diagnostic { related: related.collect(), ..diagnose(&fault, &text_of(&fault.place.file)) }
        };
        let mut all: Vec<_> = self.into_vec().into_iter().map(describe).collect();
        all.sort_by_cached_key(|one| (one.file != tree.root(), one.file.clone(), one.line, one.column));
        Err(Diagnostics(all))
    }
}

fn diagnose(fault: &Fault, text: &str) -> Diagnostic {
    let outer = fault.place.span;
    let span = fault.within.as_ref().and_then(|within| narrow(text, outer, within)).unwrap_or(outer);
    let excerpt = excerpt(text, span);
    // Text pasted from a web page has these, and the line looks right.
    let parts = || excerpt.iter().flat_map(|excerpt| [&excerpt.before, &excerpt.at, &excerpt.after]);
    let unseen = parts().any(|part| part.contains('\u{a0}'));
    let unseen = unseen.then(|| "this line has a no-break space (U+00A0); type a plain space instead".to_owned());
    Diagnostic {
        file: fault.place.file.to_string(),
        line: span.line,
        column: span.column,
        message: fault.message.clone(),
        help: unseen.or_else(|| fault.help.clone()),
        excerpt,
        refusal: fault.blame == Blame::Refusal,
        related: Vec::new(),
    }
}

fn offset_of(line: &str, characters: usize) -> usize {
    line.char_indices().nth(characters).map_or(line.len(), |(offset, _)| offset)
}

/// Finds a part of a value in the file, from the value's start on.
fn narrow(text: &str, outer: Span, within: &Within) -> Option<Span> {
    // A folded value has more lines in the file than in itself.
    let lines = text.lines().zip(1..).skip(outer.line.checked_sub(1)? as usize).take(within.lines + 20);
    let mut matches = lines.flat_map(|(line, number)| {
        let from = if number == outer.line { offset_of(line, outer.column.saturating_sub(1) as usize) } else { 0 };
        line[from..].match_indices(&within.text).map(move |(offset, _)| (&line[..from + offset], number))
    });
    let (before, line) = matches.nth(within.earlier)?;
    Some(Span { line, column: before.chars().count() as u32 + 1, width: within.text.chars().count() as u32 })
}

fn excerpt(text: &str, span: Span) -> Option<Excerpt> {
    let line = text.lines().nth(span.line.checked_sub(1)? as usize)?;
    let (before, rest) = line.split_at(offset_of(line, span.column.saturating_sub(1) as usize));
    let (at, after) = rest.split_at(if span.width == 0 { rest.len() } else { offset_of(rest, span.width as usize) });
    let head = |part: &str| part.chars().take(MAX_SHOWN).collect::<String>();
    // Blanks stand for what is cut in front, so that the column that is shown stays true.
    let hidden = before.chars().count().saturating_sub(MAX_SHOWN);
    let before = " ".repeat(hidden) + &before[offset_of(before, hidden)..];
    Some(Excerpt { before, at: head(at), after: head(after) })
}
