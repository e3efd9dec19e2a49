//! Describing what is on the host as a site, such that a plan of that site finds nothing to change.
//!
//! It only reads the host, and needs no database. Private keys and password hashes are left out, and named as left out.

mod changed;
mod document;
mod paths;
mod request;

use anyhow::Context;

use self::document::Document;
pub use self::document::{Adopted, Copy};
use self::paths::Paths;
pub use self::request::Request;
use super::{Error, Result};
use crate::model::{Id, Naming};
use crate::resource::{AnyKind, KINDS, kind_named};

pub fn adopt(request: &Request) -> Result<Adopted> {
    let mut document = Document::default();
    let mut paths = Paths::new(request);
    let ids = request.wanted.iter().map(|wanted| canonical(wanted)).collect::<Result<Vec<_>>>()?;
    for id in &ids {
        let name = id.name();
        match kind_named(id.kind()).and_then(|kind| kind.adopter()) {
            Some(adopt) => adopt(name, &mut document.found),
            None => paths.named(&mut document, name.as_ref()),
        }
        .with_context(|| format!("cannot adopt {}", if name.starts_with('/') { name } else { id.as_str() }))?;
    }
    if request.changed {
        changed::adopt(&mut document, &mut paths)?;
    }
    Ok(document.finish())
}

/// A path is adopted as whatever is there, so its kind has no say.
fn is_adoptable(kind: &dyn AnyKind) -> bool {
    kind.adopter().is_some() || kind.schema().capabilities.naming == Naming::Path
}

fn canonical(wanted: &str) -> Result<Id> {
    let id = if wanted.starts_with('/') { Ok(Id::new("directory", wanted)) } else { wanted.parse::<Id>() };
    let id = id.map_err(|error| Error::bad_request(error.to_string()))?;
    let kind = kind_named(id.kind()).filter(|kind| is_adoptable(*kind)).ok_or_else(|| {
        let adoptable: Vec<_> =
            KINDS.iter().filter(|kind| is_adoptable(**kind)).map(|kind| kind.schema().kind).collect();
        Error::bad_request(format!("cannot adopt {id}; the kinds that can be adopted are {}", adoptable.join(", ")))
    })?;
    let name = (kind.schema().canonical)(id.name());
    Ok(Id::new(id.kind(), &name.map_err(|why| Error::bad_request(format!("cannot adopt {wanted}: {why}")))?))
}
