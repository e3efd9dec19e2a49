//! What a kind's section looks like, as data. One table drives parsing, suggestions and the JSON Schema.

use super::{Fields, Mode, PackedTree};

#[derive(Debug)]
pub struct KindSchema {
    /// As in ids: `file`.
    pub kind: &'static str,
    /// As in sites: `files`. Empty for a kind that a site can refer to, but not declare.
    pub section: &'static str,
    pub about: &'static str,
    /// What the keys of the section are: "an absolute path".
    pub name_is: &'static str,
    /// The field that a bare scalar stands for.
    pub shorthand: Option<&'static str>,
    pub capabilities: Capabilities,
    /// Checks a name and gives its one spelling, in declarations and references alike.
    pub canonical: fn(&str) -> Result<String, String>,
    pub fields: &'static [Field],
}

/// What the compile stage and other kinds need to know of a kind, beyond its fields.
#[derive(Debug)]
pub struct Capabilities {
    pub naming: Naming,
    /// Several modules may declare one of its resources only with the very same fields.
    pub merges_only_if_identical: bool,
    /// It stands for other resources, and is none itself.
    pub composite: bool,
    /// Where and how an external provisioner is to place a resource's template; `None` if it cannot take one over.
    pub placement: Option<fn(name: &str, &Fields) -> Placement>,
    /// The archive or commit whose entries a resource stands for, as it does for those of a [`Shape::Tree`].
    pub packed_tree: Option<fn(&Fields) -> Option<PackedTree>>,
    pub on_host: &'static [Capability],
}

/// What a kind does on the host that other kinds must allow for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Capability {
    /// Applying it may bring users, units and programs that the site does not name.
    InstallsSoftware,
    /// Each resource manages the package of its name.
    ManagesPackage,
    /// Each resource manages the systemd unit of its name.
    ManagesUnit,
}

impl Capabilities {
    pub const NONE: Self = Self {
        naming: Naming::Global,
        merges_only_if_identical: false,
        composite: false,
        placement: None,
        packed_tree: None,
        on_host: &[],
    };
    pub const COMPOSITE: Self = Self { composite: true, ..Self::NONE };
    pub const PATH: Self = Self { naming: Naming::Path, ..Self::NONE };
    pub const LABEL: Self = Self { naming: Naming::Label, ..Self::NONE };
    /// For a kind that runs what the site says, where a blend of two declarations would be neither.
    pub const PROGRAM: Self = Self { merges_only_if_identical: true, ..Self::LABEL };
}

/// What a resource's name stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Naming {
    /// An object of the host that only this kind manages, such as a package.
    Global,
    /// Whatever is at that path. Resources of such kinds mean the same object if they have the same name.
    Path,
    /// Nothing on the host. A module's instance that has a name of its own also has labels of its own.
    Label,
}

#[derive(Debug)]
pub struct Placement {
    pub path: String,
    pub mode: Option<Mode>,
    pub owner: Option<String>,
    pub group: Option<String>,
}

/// What becomes of a field when several modules declare one resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Merging {
    /// Those that give it must give the same value.
    Agree,
    /// As `Agree`, and one that does not give it means this word.
    AgreeWithDefault(&'static str),
    /// It is true if any of them says so.
    AnyTrue,
    /// It is a list, and has the items of all of them.
    Union,
}

#[derive(Debug)]
pub struct Field {
    pub name: &'static str,
    pub shape: Shape,
    pub about: &'static str,
    /// What follows from writing it as null, if that leaves more access open than the author may mean.
    pub null_warning: Option<&'static str>,
    pub merging: Merging,
}

impl Field {
    pub const fn new(name: &'static str, shape: Shape, about: &'static str) -> Self {
        Self { name, shape, about, null_warning: None, merging: Merging::Agree }
    }

    /// The `state` of something that is either there or not.
    pub const fn presence(about: &'static str) -> Self {
        Self::new("state", Shape::Keyword(&["present", "absent"]), about).merging(Merging::AgreeWithDefault("present"))
    }

    pub const fn merging(self, merging: Merging) -> Self {
        Self { merging, ..self }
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
    /// A map or a list of any depth, whose scalars keep their types: `Nested`.
    Nested,
    /// A line for `sh -c` (`Text`), or a program and its arguments (`List`).
    Command,
    /// Text that becomes a file's bytes: `Body`.
    Inline,
    /// The path of a file in the site, copied as it is: `Body`.
    Source,
    /// As `Source`, for a file of at most 1 MiB: a `Body` that has its bytes at hand.
    SmallSource,
    /// The path of a template in the site, rendered: `Body`.
    Template,
    /// The path of a directory in the site: `Text`, the path from the site's root.
    Tree,
    /// As `Source`, or else a URL, which stays `Text`.
    SourceOrUrl,
    /// An address whose bytes have the digest in the field `sha256`: `Body` once fetched, `Text` until then.
    Download,
    /// As `Source`, or else a URL that is a `Download`.
    SourceOrDownload,
}
