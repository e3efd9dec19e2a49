//! Describing what is on the host as a site, such that a plan of that site finds nothing to change.
//!
//! It only reads the host, and needs no database. Private keys and password hashes are left out, and named as left out.

mod accounts;
mod changed;
mod document;
mod paths;
mod request;
mod unowned;

use anyhow::Context;

pub use self::document::Adopted;
use self::document::Document;
use self::paths::Paths;
pub use self::request::Request;
use super::{Error, Result};
use crate::model::{Id, KindSchema, Naming};
pub use crate::resource::AdoptedCopy as Copy;
use crate::resource::{Adoption, adopter_of, schemas};

pub fn adopt(request: &Request) -> Result<Adopted> {
    let Request { with_secrets, as_module, state_dir, .. } = request.clone();
    let found = Adoption { with_secrets, as_module, state_dir, ..Adoption::default() };
    let mut document = Document { found, not_looked_at: Vec::new() };
    let mut paths = Paths::new(request);
    let ids = request.wanted.iter().map(|wanted| canonical(wanted)).collect::<Result<Vec<_>>>()?;
    for id in &ids {
        let name = id.name();
        let is_path = adopter_of(id.kind()).is_none();
        adopt_one(&mut document, &mut paths, id, request.recursive)
            .with_context(|| format!("cannot adopt {}", if is_path { name } else { id.as_str() }))?;
    }
    if request.changed {
        changed::adopt(&mut document, &mut paths)?;
    }
    while let Some(id) = document.found.others.pop() {
        if let Err(error) = adopt_one(&mut document, &mut paths, &id, false) {
            document.found.leave_out(id, format_args!("{error:#}"));
        }
    }
    Ok(document.finish())
}

fn adopt_one(document: &mut Document, paths: &mut Paths, id: &Id, recursive: bool) -> anyhow::Result<()> {
    let Some(adopt) = adopter_of(id.kind()) else { return paths.named(document, id.name().as_ref(), recursive) };
    adopt(id.name(), &mut document.found)?;
    let parts = std::mem::take(&mut document.found.paths);
    parts.iter().try_for_each(|path| paths.named(document, path.as_ref(), true).with_context(|| path.clone()))
}

/// A path is adopted as whatever is there, so its kind has no say.
fn is_adoptable(schema: &KindSchema) -> bool {
    adopter_of(schema.kind).is_some() || schema.capabilities.naming == Naming::Path
}

fn canonical(wanted: &str) -> Result<Id> {
    let id = if wanted.starts_with('/') { Ok(Id::new("directory", wanted)) } else { wanted.parse::<Id>() };
    let id = id.map_err(|error| Error::bad_request(error.to_string()))?;
    let adoptable = || schemas().iter().filter(|schema| is_adoptable(schema));
    let schema = adoptable().find(|schema| schema.kind == id.kind()).ok_or_else(|| {
        let kinds: Vec<_> = adoptable().map(|schema| schema.kind).collect();
        Error::bad_request(format!("cannot adopt {id}; the kinds that can be adopted are {}", kinds.join(", ")))
    })?;
    let name = (schema.canonical)(id.name());
    Ok(Id::new(id.kind(), &name.map_err(|why| Error::bad_request(format!("cannot adopt {wanted}: {why}")))?))
}
