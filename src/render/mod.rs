//! Templates, which read through an injected trait.
//!
//! A [`Term`] is a value as the site writes it. A [`Scope`] binds it to the vars, facts, includes and secrets that it
//! names, which gives an [`Expr`]. That needs nothing more from the site, and knows without being run whether it can
//! read the world.
//!
//! MiniJinja runs the templates, but not as they were written: `nesting` bounds their syntax, and `rewrite` routes
//! every operation through `library`, which pays for it from one `budget`. So any template, with any
//! values, ends in a result or an error, in bounded time, memory and stack.

mod analysis;
mod ansible;
mod bind;
mod budget;
mod dialect;
mod engine;
mod estimate;
mod explain;
mod expr;
mod functions;
mod guess;
mod invented;
mod library;
mod loader;
mod mutable;
mod nesting;
mod pending;
mod print;
mod reads;
mod rewrite;
mod run;
mod scope;
mod syntax;
mod template;
pub mod value;
mod warnings;
mod weight;
mod wildcards;
mod world;
mod yaml_scalar;

pub use bind::Given;
pub use dialect::Dialect;
pub use expr::{Expr, Inputs, Term, Uses, computed_later};
pub use invented::INVENTED_ADDRESSES;
pub use loader::{FactsAre, Loader, Parses};
pub use minijinja::Value as Datum;
pub use pending::{is_pending, need_the_world};
pub use reads::*;
pub use run::Run;
pub use scope::{Definition, Scope, Vars};
pub use syntax::Delimiters;
pub use template::Template;
pub use wildcards::Wildcard;
pub use world::Stop;
