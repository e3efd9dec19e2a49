//! The declarations found so far, and their YAML in the order of the site's sections.

use serde::Serialize;

use crate::model::Id;
use crate::model::yaml::Dialect::Site;
use crate::resource::{AdoptedCopy, AdoptedFields, Adoption, schemas};

#[derive(Debug, Serialize)]
pub struct Adopted {
    pub yaml: String,
    pub resources: Vec<Id>,
    pub left_out: Vec<LeftOut>,
    /// What the first apply will change.
    pub changes: Vec<FirstChange>,
    /// Where a search did not go.
    pub not_looked_at: Vec<String>,
    #[serde(skip)]
    pub copies: Vec<AdoptedCopy>,
}

#[derive(Debug, Serialize)]
pub struct LeftOut {
    pub what: String,
    pub why: String,
}

#[derive(Debug, Serialize)]
pub struct FirstChange {
    pub id: Id,
    pub what: String,
}

pub struct Document {
    pub found: Adoption,
    pub not_looked_at: Vec<String>,
}

impl Document {
    pub fn finish(self) -> Adopted {
        let mut sections = Vec::new();
        let mut resources = Vec::new();
        for schema in schemas() {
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
            changes: self.found.changes.into_iter().map(|(id, what)| FirstChange { id, what }).collect(),
            not_looked_at: self.not_looked_at,
            copies: self.found.copies.into_values().collect(),
        }
    }
}
