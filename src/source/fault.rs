//! Something wrong at a place in a site's files.

use std::fmt;
use std::sync::Arc;

use super::Tree;
use super::paths::{self, PathError};
use crate::model::Origin;

/// Line and column count from 1, in characters. Line 0 stands for a file as a whole.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    pub line: u32,
    pub column: u32,
    /// 0 for the rest of the line.
    pub width: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub file: Arc<str>,
    pub span: Span,
}

impl Place {
    pub fn whole(file: &str) -> Self {
        Self { file: file.into(), span: Span::default() }
    }

    /// Another place in the same file.
    pub fn at(&self, span: Span) -> Self {
        Self { file: self.file.clone(), span }
    }

    pub fn dir(&self) -> &str {
        paths::parent(&self.file)
    }
}

impl From<Place> for Origin {
    fn from(place: Place) -> Self {
        Self { file: place.file, line: place.span.line }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.span.line)
    }
}

/// Boxed, since it travels in results that seldom fail.
#[derive(Clone, Debug)]
pub struct Fault(Box<Details>);

#[derive(Clone, Debug)]
pub struct Details {
    pub place: Place,
    /// The part of the value at `place` that is at fault. Quotes and indentation hide where that is in the file.
    pub within: Option<Within>,
    pub message: String,
    pub help: Option<String>,
    pub blame: Blame,
    pub notes: Vec<Note>,
}

/// Another place that a fault involves, such as the line that uses the module in which it was found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Note {
    pub place: Place,
    pub label: String,
}

#[derive(Clone, Debug)]
pub struct Within {
    pub text: String,
    /// How often the same text comes earlier in the value.
    pub earlier: usize,
    /// How many lines the value has.
    pub lines: usize,
}

/// What a fault depends on, which matters when a site is checked for a node that is only imagined.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blame {
    /// It is wrong for any node.
    Text,
    /// A node with other vars or modules might not have it.
    Selection,
    /// A node of another name might not have it.
    NodeName,
    /// A node with other facts might not have it.
    Facts,
    /// The site is not for this node or this version. The message quotes no value.
    Refusal,
}

impl Fault {
    pub fn new(place: Place, message: impl Into<String>) -> Self {
        let message = message.into();
        Self(Box::new(Details { place, within: None, message, help: None, blame: Blame::Text, notes: Vec::new() }))
    }

    /// Shows another place with the fault, unless that place is shown already.
    pub fn note(mut self, note: impl Into<Option<Note>>) -> Self {
        let is_new = |note: &Note| note.place != self.place && !self.notes.contains(note);
        let new = note.into().filter(is_new);
        self.0.notes.extend(new);
        self
    }

    pub fn help(mut self, help: impl Into<Option<String>>) -> Self {
        self.0.help = help.into().or(self.0.help.take());
        self
    }

    pub fn blame(mut self, blame: Blame) -> Self {
        self.0.blame = blame;
        self
    }

    /// A path written at `place` cannot be used.
    pub fn path(place: Place, error: &PathError, tree: &dyn Tree) -> Self {
        let help = match error {
            PathError::Missing(path) => {
                let siblings = paths::names(tree, paths::parent(path)).unwrap_or_default();
                did_you_mean(path.rsplit('/').next().unwrap_or(path), siblings.iter().map(String::as_str))
            }
            PathError::Outside(_) | PathError::LinkOutside(_) => {
                Some("put the file in the site, and give its path from the file that names it".to_owned())
            }
            _ => None,
        };
        Self::new(place, error.to_string()).help(help)
    }
}

impl std::ops::Deref for Fault {
    type Target = Details;

    fn deref(&self) -> &Details {
        &self.0
    }
}

impl std::ops::DerefMut for Fault {
    fn deref_mut(&mut self) -> &mut Details {
        &mut self.0
    }
}

/// Suggests the nearest of `names`, if one is near enough to be what was meant.
pub fn did_you_mean<'a>(typed: &str, names: impl IntoIterator<Item = &'a str>) -> Option<String> {
    let lower = typed.to_lowercase();
    let allowed = (typed.len() / 3).clamp(1, 4);
    let distance = |name: &str| {
        let name = name.to_lowercase();
        let shared = lower.chars().zip(name.chars()).take_while(|(a, b)| a == b).map(|(a, _)| a.len_utf8()).sum();
        let (typed_rest, name_rest) = (&lower[shared..], &name[shared..]);
        let near = typed_rest.len().abs_diff(name_rest.len()) <= allowed && typed_rest.len() <= 256;
        let edits = near.then(|| strsim::osa_distance(typed_rest, name_rest)).filter(|edits| *edits <= allowed);
        edits.or((shared >= 3 && (typed_rest.is_empty() || name_rest.is_empty())).then_some(allowed + 1))
    };
    let near = names.into_iter().filter(|name| *name != typed).filter_map(|name| Some((distance(name)?, name)));
    near.min().map(|(_, name)| format!("did you mean `{name}`?"))
}
