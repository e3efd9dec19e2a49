//! Describing what is on the host as a site, such that a plan of that site finds nothing to change.
//!
//! It only reads the host, and needs no database. Private keys and password hashes are left out, and named as left out.

mod changed;
mod document;
mod paths;
mod request;
mod system;

use anyhow::Context;

use self::document::Document;
pub use self::document::{Adopted, Copy};
use self::paths::Paths;
pub use self::request::Request;
use super::{Error, Result};
use crate::model::Id;
use crate::resource::kind_named;

const ADOPTABLE: [&str; 8] = ["file", "directory", "link", "package", "service", "user", "group", "sysctl"];

pub fn adopt(request: &Request) -> Result<Adopted> {
    let (mut document, mut paths) = (Document::default(), Paths::new(request));
    let ids = request.wanted.iter().map(|wanted| canonical(wanted)).collect::<Result<Vec<_>>>()?;
    let mut system = system::System::default();
    for id in &ids {
        let (name, document) = (id.name(), &mut document);
        match id.kind() {
            "package" => system.package(document, name),
            "service" => system.service(document, name),
            "user" => system.user(document, name),
            "group" => system.group(document, name),
            "sysctl" => system.sysctl(document, name),
            _ => paths.named(document, name.as_ref()),
        }
        .with_context(|| format!("cannot adopt {}", if name.starts_with('/') { name } else { id.as_str() }))?;
    }
    if request.changed {
        changed::adopt(&mut document, &mut paths, &mut system)?;
    }
    Ok(document.finish())
}

fn canonical(wanted: &str) -> Result<Id> {
    let id = if wanted.starts_with('/') { Ok(Id::new("directory", wanted)) } else { wanted.parse::<Id>() };
    let id = id.map_err(|error| Error::bad_request(error.to_string()))?;
    let kind = kind_named(id.kind()).filter(|_| ADOPTABLE.contains(&id.kind())).ok_or_else(|| {
        Error::bad_request(format!("cannot adopt {id}; the kinds that can be adopted are {}", ADOPTABLE.join(", ")))
    })?;
    let name = (kind.schema().canonical)(id.name());
    Ok(Id::new(id.kind(), &name.map_err(|why| Error::bad_request(format!("cannot adopt {wanted}: {why}")))?))
}
