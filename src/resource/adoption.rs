//! What a kind writes into when it describes an object of the host as a declaration, for `holdfast adopt`.

use std::collections::BTreeMap;
use std::fmt::Display;

use anyhow::Result;

use crate::model::yaml::Dialect::Site;

/// Declares the object of this name as it is, such that a plan finds nothing to change. It only reads the host.
pub type Adopter = fn(name: &str, &mut Adoption) -> Result<()>;

/// The declarations found so far.
#[derive(Default)]
pub struct Adoption {
    /// By kind, and then by name.
    pub declared: BTreeMap<&'static str, BTreeMap<String, AdoptedFields>>,
    /// What could not be declared, with the reason.
    pub left_out: BTreeMap<String, String>,
}

impl Adoption {
    pub fn declare(&mut self, kind: &'static str, name: &str, fields: AdoptedFields) {
        self.declared.entry(kind).or_default().insert(name.to_owned(), fields);
    }

    pub fn leave_out(&mut self, what: impl Display, why: impl Display) {
        self.left_out.insert(what.to_string(), why.to_string());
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

    pub fn list(self, field: &'static str, items: &[String]) -> Self {
        let items: Vec<_> = items.iter().map(|item| Site.scalar(item)).collect();
        match format!("[{}]", items.join(", ")) {
            short if short.len() <= 80 => self.plain(field, short),
            _ => self.plain(field, items.iter().map(|item| format!("\n      - {item}")).collect::<String>()),
        }
    }
}
