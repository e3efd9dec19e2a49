//! What applying or reverting one resource does.

use std::borrow::Cow;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{Body, Consequence, Content};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Change {
    /// A few words in the past tense that hold no value: "created", "changed content and mode", "restarted".
    pub summary: String,
    pub deltas: Vec<Delta>,
    /// The bytes that go. Set by `capture`, which keeps them.
    pub before: Option<Content>,
    /// The bytes that come.
    pub after: Option<Body>,
    /// Set when `before` and `after` are only a part of a file.
    pub excerpt: Option<Box<Excerpt>>,
    /// Other bytes that go, by path, such as the files that a purge removes. Set by `capture`.
    pub removed: Vec<(String, Content)>,
    /// It takes the object away, as for one that is declared absent. Dropping the resource does not bring it back.
    pub removes: bool,
    /// Paths other than its name that a drop frees for other resources, such as the parents that were made for it.
    pub vacated: Vec<String>,
    /// Why a revert could not take this back.
    pub irreversible: Option<String>,
    /// What an operator should know before this is applied.
    pub warnings: Vec<String>,
    /// Of a drop: what it does to programs and logins.
    pub consequences: Vec<Consequence>,
}

impl Change {
    pub fn new(summary: impl Into<String>) -> Self {
        Self { summary: summary.into(), ..Self::default() }
    }

    pub fn removal() -> Self {
        Self { removes: true, ..Self::new("removed") }
    }

    pub fn delta(mut self, field: &str, from: Option<impl ToString>, to: Option<impl ToString>) -> Self {
        let (from, to) = (from.map(|value| value.to_string()), to.map(|value| value.to_string()));
        self.deltas.push(Delta { field: field.to_owned(), from, to });
        self
    }
}

/// Where the lines of a change are, in a file that is otherwise not shown.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Excerpt {
    pub path: String,
    /// In the file's order. There are none when the lines stand for keys, and are not the file's own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hunks: Vec<Hunk>,
}

impl Excerpt {
    pub fn of(path: &Path, hunks: Vec<Hunk>) -> Option<Box<Self>> {
        Some(Box::new(Self { path: path.display().to_string(), hunks }))
    }
}

/// One run of lines that go, and those that take their place. Positions count from 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hunk {
    pub old_at: usize,
    pub going: usize,
    pub new_at: usize,
    pub coming: usize,
}

impl Hunk {
    pub fn reversed(self) -> Self {
        Self { old_at: self.new_at, going: self.coming, new_at: self.old_at, coming: self.going }
    }
}

/// One attribute's change. Values are for those who may see contents, and are left out for a sensitive resource.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Delta {
    pub field: String,
    pub from: Option<String>,
    pub to: Option<String>,
}

/// A live object as the mirror shows it: digests and metadata, never contents or values.
pub type Description = Vec<(Cow<'static, str>, String)>;

/// A kind's undo data, encoded, with the blobs that it needs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UndoData {
    #[serde(with = "serde_bytes")]
    pub bytes: Vec<u8>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub blobs: Vec<Content>,
    /// `bytes` is encrypted to the node's key.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub sealed: bool,
}
