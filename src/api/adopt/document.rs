//! The declarations found so far, and their YAML in the order of the site's sections.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Serialize;

use crate::model::Id;
use crate::model::yaml::Dialect::Site;
use crate::resource::{AdoptedFields, Adoption, KINDS};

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

#[derive(Default)]
pub struct Document {
    pub found: Adoption,
    copies: BTreeMap<String, Copy>,
}

impl Document {
    pub fn copy(&mut self, copy: Copy) {
        self.copies.insert(copy.to.clone(), copy);
    }

    pub fn finish(self) -> Adopted {
        let mut sections = Vec::new();
        let mut resources = Vec::new();
        for schema in KINDS.iter().map(|kind| kind.schema()) {
            let Some(declared) = self.found.declared.get(schema.kind) else { continue };
            let mut section = format!("{}:\n", schema.section);
            for (name, AdoptedFields(fields)) in declared {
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
            left_out: self.found.left_out.into_iter().map(|(what, why)| LeftOut { what, why }).collect(),
            copies: self.copies.into_values().collect(),
        }
    }
}
