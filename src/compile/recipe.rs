//! Renders a resource that reads the world.

use std::sync::Arc;

use super::digests;
use super::drafts::merge;
use crate::model::{Digest, FieldError, Fields, Id, Origin, Subject};
use crate::render::{Reads, Run, Stop};
use crate::resource::{AnyKind, Resource};
use crate::site::Live;

#[derive(Clone, Debug)]
pub struct Rendered {
    pub resource: Resource,
    /// Of the rendered fields. Never stored as it is when `sensitive`.
    pub digest: Digest,
    pub sensitive: bool,
}

#[derive(Debug)]
pub enum Rendering {
    Ready(Rendered),
    /// Its `when` is false.
    Suspended,
    Waiting(Vec<Subject>),
    Failed(String),
}

/// The declarations of one resource, with their deferred fields.
pub(super) struct Recipe {
    pub id: Id,
    pub kind: &'static dyn AnyKind,
    pub origin: Origin,
    pub parts: Vec<(Fields, Option<Arc<Live>>)>,
    /// Whatever it reads.
    pub sensitive: bool,
}

impl Recipe {
    pub fn render(&self, reads: Arc<dyn Reads>) -> Rendering {
        let run = Run::new(reads);
        // The cause may quote a value, so it never goes on the first line, and nowhere if that may be a secret.
        let failed = |headline: String, cause: String| {
            let hidden = self.sensitive || run.is_sensitive();
            let cause = if hidden { "the cause is not shown, since it may quote a secret" } else { &cause };
            Rendering::Failed(format!("{headline}\n{cause}"))
        };
        let mut parts = Vec::new();
        for (fields, live) in &self.parts {
            match live.as_ref().map_or_else(|| Ok(Some(fields.clone())), |live| live.render(fields, &run)) {
                Ok(fields) => parts.extend(fields),
                Err(Stop::Waiting(subjects)) => return Rendering::Waiting(subjects),
                Err(Stop::Failed(fault)) => {
                    if let Some(reason) = run.unopened_secret() {
                        return Rendering::Failed(reason);
                    }
                    let help = fault.help.as_ref().map(|help| format!("; {help}")).unwrap_or_default();
                    return failed(
                        format!("the template at {} cannot be rendered", fault.place),
                        format!("{}{help}", fault.message),
                    );
                }
            }
        }
        if parts.is_empty() {
            return Rendering::Suspended;
        }
        let parse = || {
            let differs = |field| vec![FieldError::at(field, "the modules that declare it do not agree")];
            let fields = merge(self.kind.schema(), &parts).map_err(differs)?;
            let sensitive =
                self.kind.relations(self.id.name(), &fields)?.sensitive || self.sensitive || run.is_sensitive();
            Ok(Rendered {
                resource: self.kind.parse(self.id.name(), &fields)?,
                digest: digests::of_fields(&fields),
                sensitive,
            })
        };
        parse().map_or_else(
            |errors: Vec<FieldError>| {
                let field = errors
                    .iter()
                    .find_map(|error| error.field)
                    .map_or("the resource".into(), |field| format!("`{field}`"));
                let causes: Vec<_> = errors.into_iter().map(|error| error.message).collect();
                failed(
                    format!("{field} at {} is not valid with the values that it reads", self.origin),
                    causes.join("\n"),
                )
            },
            Rendering::Ready,
        )
    }
}
