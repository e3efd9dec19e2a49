//! What a kind writes into when it describes an object of the host as a declaration, for `holdfast adopt`.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::PathBuf;

use anyhow::Result;

use crate::model::Id;
use crate::model::yaml::Dialect::Site;

/// Declares the object of this name as it is, such that a plan finds nothing to change but what
/// [`Adoption::first_apply`] names. It only reads the host.
pub type Adopter = fn(name: &str, &mut Adoption) -> Result<()>;

/// The declarations found so far.
#[derive(Default)]
pub struct Adoption {
    /// What may be a secret is taken too.
    pub with_secrets: bool,
    /// Files can go beside the YAML.
    pub as_module: bool,
    pub state_dir: Option<PathBuf>,
    /// By kind, and then by name.
    pub declared: BTreeMap<&'static str, BTreeMap<String, AdoptedFields>>,
    /// What could not be declared, with the reason.
    pub left_out: BTreeMap<String, String>,
    /// What applying a declaration will change, where its kind cannot hold the object just as it is.
    pub changes: BTreeMap<Id, String>,
    /// By where each goes.
    pub copies: BTreeMap<String, AdoptedCopy>,
    /// Paths that are still to be adopted, with all that is under them.
    pub paths: Vec<String>,
    /// Other objects that are still to be adopted.
    pub others: Vec<Id>,
}

/// A file that a module's YAML names.
#[derive(Debug)]
pub struct AdoptedCopy {
    pub from: PathBuf,
    /// From the module's directory.
    pub to: String,
    /// Not everyone may read it on the host, so not everyone should in the site.
    pub private: bool,
}

impl Adoption {
    pub fn declare(&mut self, kind: &'static str, name: &str, fields: AdoptedFields) {
        self.declared.entry(kind).or_default().insert(name.to_owned(), fields);
    }

    pub fn leave_out(&mut self, what: impl Display, why: impl Display) {
        self.left_out.insert(what.to_string(), why.to_string());
    }

    pub fn first_apply(&mut self, kind: &str, name: &str, change: impl Display) {
        self.changes.insert(Id::new(kind, name), change.to_string());
    }

    /// Has a file of the host copied into the module, and gives its path there.
    pub fn copy(&mut self, path: &str, private: bool) -> String {
        let to = format!("files{path}");
        self.copies.insert(to.clone(), AdoptedCopy { from: path.into(), to: to.clone(), private });
        to
    }

    /// Adds `env` to the fields if secrets are wanted, since that is where programs are given theirs.
    pub fn with_env(
        &mut self,
        kind: &str,
        name: &str,
        fields: AdoptedFields,
        env: &[(String, String)],
    ) -> AdoptedFields {
        if env.is_empty() {
            return fields;
        } else if self.with_secrets {
            let pair = |(name, value): &(String, String)| {
                format!("\n      {} {}", Site.key(name, "      "), Site.scalar(value))
            };
            return fields.plain("env", env.iter().map(pair).collect::<String>());
        }
        let names: Vec<_> = env.iter().map(|(name, _)| name.as_str()).collect();
        let why = format!("{} may hold secrets; see `holdfast secret set`, or add --with-secrets", names.join(", "));
        self.leave_out(format_args!("the env of {kind}:{name}"), why);
        fields
    }
}

/// The fields of one resource, each already YAML.
#[derive(Default)]
pub struct AdoptedFields(pub Vec<(&'static str, String)>);

impl AdoptedFields {
    /// For a number, a mode, a boolean or a keyword.
    pub fn plain(mut self, field: &'static str, value: impl Display) -> Self {
        self.0.push((field, value.to_string()));
        self
    }

    pub fn text(self, field: &'static str, text: &str) -> Self {
        self.plain(field, Site.scalar(text))
    }

    pub fn content(self, text: &str) -> Self {
        self.plain("content", Site.block(text, "      "))
    }

    pub fn list_if_any(self, field: &'static str, items: &[String]) -> Self {
        if items.is_empty() { self } else { self.list(field, items) }
    }

    pub fn list(self, field: &'static str, items: &[String]) -> Self {
        let items: Vec<_> = items.iter().map(|item| Site.scalar(item)).collect();
        match format!("[{}]", items.join(", ")) {
            short if short.len() <= 80 => self.plain(field, short),
            _ => self.plain(field, items.iter().map(|item| format!("\n      - {item}")).collect::<String>()),
        }
    }
}
