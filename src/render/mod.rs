//! Templates, which read through an injected trait.
//!
//! A [`Term`] is a value as the site writes it. A [`Scope`] binds it to the vars, facts, includes and secrets that it
//! names, which gives an [`Expr`]. That needs nothing more from the site, and knows without being run whether it can
//! read the world.

mod analysis;
mod bind;
mod dialect;
mod estimate;
mod explain;
mod expr;
mod functions;
mod loader;
mod reads;
mod run;
mod scope;
mod template;
pub mod value;

pub use dialect::Dialect;
pub use expr::{Expr, Inputs, Term, Uses};
pub use loader::Loader;
pub use minijinja::Value as Datum;
pub use reads::*;
pub use run::{Run, Stop};
pub use scope::{Definition, Given, Scope, Vars};
pub use template::{Delimiters, Template};
