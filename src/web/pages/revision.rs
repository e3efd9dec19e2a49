//! One revision: what it declares differently from the one that it replaced, or from any other.

use askama::Template;
use axum::extract::Path;
use axum::response::Response;

use super::diff::Diff;
use super::visit::{Frame, ROWS, Visit};
use super::words;
use crate::api::{Api, DiffQuery, Error, RevisionView};
use crate::model::RevisionNo;
use crate::preview::{Difference, FieldChange};

#[derive(Template)]
#[template(path = "revision.html")]
struct Page {
    frame: Frame,
    revision: RevisionView,
    from: Option<RevisionNo>,
    difference: Difference,
}

impl Page {
    /// What became of a field, unless a diff shows that.
    fn words(field: &FieldChange) -> String {
        let values = match (&field.from, &field.to) {
            (None, None) => None,
            (None, Some(to)) => Some(to.clone()),
            (Some(from), to) => Some(format!("{from} → {}", to.as_deref().unwrap_or("(none)"))),
        };
        values.into_iter().chain(field.note.clone()).collect::<Vec<_>>().join("; ")
    }
}

pub async fn page(visit: Visit, Path(number): Path<String>) -> Response {
    let make = move |api: &Api, frame: Frame| {
        let number =
            number.parse().map(RevisionNo).map_err(|_| Error::not_found("a revision is named by its number"))?;
        let query = DiffQuery { from: frame.query.number("from")? };
        let (revision, difference) =
            (api.revision(frame.access, number)?, api.difference(frame.access, number, &query)?);
        Ok(Page { frame, from: query.from.map(RevisionNo).or(revision.replaces), revision, difference })
    };
    visit.show_slow(make).await
}
