//! The keys of a site that belong to no kind. These tables drive parsing, suggestions and the JSON Schema.

use crate::model::{Field, KindSchema, Shape};

/// A key whose value is not a plain field.
pub struct Key {
    pub name: &'static str,
    pub about: &'static str,
}

pub const REQUIRES: Key = Key { name: "requires", about: "The versions of Holdfast that may take this site: >=0.1" };
pub const VARS: Key =
    Key { name: "vars", about: "Values for templates. A node's win, then the site's, then a module's" };
pub const MODULES: Key = Key {
    name: "modules",
    about: "Directories in modules/ to use, each by name or as {use, as, vars, after}. In a module, those that it needs",
};
pub const USE: Key = Key { name: "use", about: "The name of a directory in modules/" };
pub const AS: Field = Field::new("as", Shape::Text, "The name of this instance. The default is the module's name");
pub const PARAMS: Key = Key { name: "params", about: "A module's vars that have a type, and are set where it is used" };
pub const PARAM_TYPES: &[&str] = &["string", "int", "bool", "list", "map"];
pub const PARAM_TYPE: Field = Field::new("type", Shape::Keyword(PARAM_TYPES), "The type of the param's value");
pub const PARAM_DOC: Field = Field::new("doc", Shape::Text, "What the param is for");
pub const PARAM_DEFAULT: Key =
    Key { name: "default", about: "Its value unless one is given. With none, one must be given" };
pub static PARAM_LIMITS: &[Field] = &[
    Field::new("match", Shape::Text, "A regular expression that the whole text, or each name of a map, must match"),
    Field::new("min", Shape::Int, "The lowest number, or the fewest entries"),
    Field::new("max", Shape::Int, "The highest number, or the most entries"),
];
pub const PARAM_EACH: Key = Key { name: "each", about: "What each item of a list, or each value of a map, takes" };
pub const PARAM_FIELDS: Key = Key { name: "fields", about: "The only names that a map may have, and what each takes" };
pub const NODE_FILES: Field =
    Field::new("node_files", Shape::Text, "A directory of the site in which each NAME.yaml is an entry of `nodes`");
pub const NODES: Key = Key { name: "nodes", about: "By node name or glob. Every matching entry applies, in order" };
pub const KEY: Field =
    Field::new("key", Shape::Text, "The public keys of one named node, as `holdfast secret key --entry` prints them");
pub const ROLLOUT: Key = Key { name: "rollout", about: "The order in which a fleet takes a commit" };
pub const WAVES: Key = Key { name: "waves", about: "Lists of node names or globs. Nodes in no wave go last" };
pub const WHEN: Key = Key { name: "when", about: "An expression. The resource is left out while it is false" };
pub const FOR_EACH: Key =
    Key { name: "for_each", about: "One resource per item of a list (`item`) or a map (`item.key`, `item.value`)" };

/// Top-level keys that start with this are ignored, so that anchors have somewhere to be.
pub const EXTENSION: &str = "x-";
/// A kind's field that changes the markers in its content.
pub const DELIMITERS: &str = "delimiters";
/// A kind's field that holds the digest of its `Shape::Download`.
pub const SHA256: &str = "sha256";

/// The built-in var that holds the name of a module's instance.
pub const INSTANCE: &str = "instance";

pub const AFTER: Field =
    Field::new("after", Shape::List, "Ids of resources, or module:NAME, that must be converged first");
pub const NOTIFY: Field = Field::new("notify", Shape::List, "Ids of resources to notify when this one changes");
static SENSITIVE: Field = Field::new("sensitive", Shape::Bool, "Hides the contents of all its parts");

/// The fields that a resource of `kind` has besides the kind's own, `when` and `for_each`.
pub fn common(kind: &KindSchema) -> impl Iterator<Item = &'static Field> + Clone + use<> {
    RESOURCE.iter().chain(kind.capabilities.composite.then_some(&SENSITIVE))
}

static RESOURCE: &[Field] = &[
    AFTER,
    NOTIFY,
    Field::new("timeout", Shape::Duration, "How long a change to it may take"),
    Field::new("enforce", Shape::Bool, "If false, drift is reported and not repaired"),
    Field::new("keep", Shape::Bool, "Leave it as it is when it is dropped from the site"),
];

/// For the whole site, or in a node's entry.
pub static SETTINGS: &[Field] = &[
    Field::new("on_failure", Shape::Keyword(&["rollback", "keep"]), "What to do with a revision that fails"),
    Field::new("changes_allowed", Shape::Bool, "If false, observe and report only"),
    Field::new("reboot_after", Shape::Text, "Reboot once if the last boot was before this RFC 3339 time"),
    Field::new("lifeline", Shape::Duration, "Roll a revision back unless its git source is reached again in this time"),
    Field::new("window", Shape::Text, "When the agent may start a revision or a reboot: Mon..Fri 02:00..04:00"),
    Field::new("report_output", Shape::Bool, "If true, the node's report to the fleet has the output of what failed"),
    Field::new("before", Shape::Command, "Runs once before a revision is applied; its failure stops the revision"),
];

pub const DIALECT: Field =
    Field::new("dialect", Shape::Keyword(&["default", "ansible"]), "`ansible` renders templates as Ansible does");

pub static MODULE: &[Field] = &[
    Field::new("provisioner", Shape::Keyword(&["holdfast", "external"]), "Who places the module's templated files"),
    DIALECT,
];

pub static PACING: &[Field] = &[
    Field::new("soak", Shape::Duration, "How long a wave runs a commit before the next takes it"),
    Field::new("silent_after", Shape::Duration, "How long a node may go without reporting"),
    Field::new("max_silent", Shape::Int, "How many silent nodes a wave may leave behind"),
];
