//! What one stored revision declares differently from another.

use std::sync::Arc;

use super::{Access, Api, DiffQuery, Result};
use crate::engine;
use crate::model::RevisionNo;
use crate::preview::{Difference, FieldChange, ResourceChange};

impl Api {
    /// Without a token it names what differs, and gives no values.
    pub fn difference(&self, access: Access, to: RevisionNo, query: &DiffQuery) -> Result<Difference> {
        let replaced = self.revision(access, to)?.replaces;
        let from = query.from.map(RevisionNo).or(replaced).filter(|from| from.0 > 0);
        let from = from.map(|from| self.revision(access, from)).transpose()?.map(|from| from.revision);
        let mut difference = self.agent.difference(from, to)?;
        self.show_only(&mut difference.settings, access.sees_contents());
        for change in &mut difference.resources {
            let change: &mut ResourceChange = Arc::make_mut(change);
            // A revision may have in clear what a later one has made a secret.
            let has_become_sensitive = engine::is_sensitive_now(self.store(), &change.id)?;
            change.sensitive |= has_become_sensitive;
            self.show_only(&mut change.fields, access.sees_contents() && !has_become_sensitive);
        }
        Ok(difference)
    }

    /// Leaves each field its name, and with `values` those too, less any secret in them.
    fn show_only(&self, fields: &mut [FieldChange], values: bool) {
        for field in fields {
            for text in [&mut field.from, &mut field.to, &mut field.diff] {
                *text = text.as_deref().filter(|_| values).map(|text| self.store().vault().redact(text));
            }
            if !values {
                field.note.get_or_insert_with(|| "(not shown)".to_owned());
            }
        }
    }
}
