//! Parsing and validating a site.

mod diagnostics;
mod keys;
mod schema;
mod starter;
mod yaml;

pub use diagnostics::*;
pub use schema::json_schema;
pub use starter::starter;
