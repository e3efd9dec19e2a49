//! What a kind's section looks like, as data. One table drives parsing, suggestions and the JSON Schema.

#[derive(Debug)]
pub struct KindSchema {
    /// As in ids: `file`.
    pub kind: &'static str,
    /// As in sites: `files`.
    pub section: &'static str,
    pub about: &'static str,
    /// What the keys of the section are: "an absolute path".
    pub name_is: &'static str,
    /// The field that a bare scalar stands for.
    pub shorthand: Option<&'static str>,
    /// A list field that several modules may add to under one id; their other fields must agree.
    pub merges: Option<&'static str>,
    /// Checks a name and gives its one spelling, in declarations and references alike.
    pub canonical: fn(&str) -> Result<String, String>,
    pub fields: &'static [Field],
}

#[derive(Debug)]
pub struct Field {
    pub name: &'static str,
    pub shape: Shape,
    pub about: &'static str,
    /// What follows from writing it as null, if that leaves more access open than the author may mean.
    pub null_warning: Option<&'static str>,
}

impl Field {
    pub const fn new(name: &'static str, shape: Shape, about: &'static str) -> Self {
        Self { name, shape, about, null_warning: None }
    }

    pub const fn warn_if_null(self, consequence: &'static str) -> Self {
        Self { null_warning: Some(consequence), ..self }
    }
}

/// What a field accepts. Each says which [`super::Value`] the kind receives; a null counts as not declared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// Any scalar, as it was typed: `Text`.
    Text,
    /// `Bool`.
    Bool,
    /// `Int`.
    Int,
    /// `Mode`.
    Mode,
    /// `Duration`.
    Duration,
    /// One of these words in any letter case: `Text`, spelt as here.
    Keyword(&'static [&'static str]),
    /// A list of scalars, or one scalar: `List`.
    List,
    /// A map of scalars: `Map`.
    Map,
    /// A line for `sh -c` (`Text`), or a program and its arguments (`List`).
    Command,
    /// Text that becomes a file's bytes: `Body`.
    Inline,
    /// The path of a file in the site, copied as it is: `Body`.
    Source,
    /// The path of a template in the site, rendered: `Body`.
    Template,
    /// The path of a directory in the site: `Text`, the path from the site's root.
    Tree,
    /// An address whose bytes have the digest in the field `sha256`: `Body` once fetched, `Text` until then.
    Download,
}
