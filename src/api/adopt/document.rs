//! The declarations found so far, and their YAML in the order of the site's sections.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::PathBuf;

use serde::Serialize;

use crate::model::Id;
use crate::model::yaml::Dialect::Site;
use crate::resource::KINDS;

#[derive(Debug, Serialize)]
pub struct Adopted {
    pub yaml: String,
    pub resources: Vec<Id>,
    pub left_out: Vec<LeftOut>,
    #[serde(skip)]
    pub copies: Vec<Copy>,
}

#[derive(Debug, Serialize)]
pub struct LeftOut {
    pub what: String,
    pub why: String,
}

/// A file that a module's `source` names.
#[derive(Debug)]
pub struct Copy {
    pub from: PathBuf,
    /// From the module's directory.
    pub to: String,
    /// Not everyone may read it on the host, so not everyone should in the site.
    pub private: bool,
}

/// The fields of one resource, each already YAML.
#[derive(Default)]
pub struct Fields(Vec<(&'static str, String)>);

impl Fields {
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

#[derive(Default)]
pub struct Document {
    declared: BTreeMap<&'static str, BTreeMap<String, Fields>>,
    left_out: BTreeMap<String, String>,
    copies: BTreeMap<String, Copy>,
}

impl Document {
    pub fn declare(&mut self, kind: &'static str, name: &str, fields: Fields) {
        self.declared.entry(kind).or_default().insert(name.to_owned(), fields);
    }

    pub fn leave_out(&mut self, what: impl Display, why: impl Display) {
        self.left_out.insert(what.to_string(), why.to_string());
    }

    pub fn copy(&mut self, copy: Copy) {
        self.copies.insert(copy.to.clone(), copy);
    }

    pub fn finish(self) -> Adopted {
        let (mut sections, mut resources) = (Vec::new(), Vec::new());
        for schema in KINDS.iter().map(|kind| kind.schema()) {
            let Some(declared) = self.declared.get(schema.kind) else { continue };
            let mut section = format!("{}:\n", schema.section);
            for (name, Fields(fields)) in declared {
                resources.push(Id::new(schema.kind, name));
                section += &format!("  {}\n", Site.key(name, "  "));
                for (field, value) in fields {
                    section += &format!("    {field}:{}{value}\n", if value.starts_with('\n') { "" } else { " " });
                }
            }
            sections.push(section);
        }
        Adopted {
            yaml: sections.join("\n"),
            resources,
            left_out: self.left_out.into_iter().map(|(what, why)| LeftOut { what, why }).collect(),
            copies: self.copies.into_values().collect(),
        }
    }
}
