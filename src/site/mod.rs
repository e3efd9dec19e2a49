//! Parsing and validating a site.
//!
//! [`Site`] reads the YAML files and checks their structure. For one node it then gives [`Declaration`]s: resources
//! with vars, `when` and `for_each` worked out, and each field in its declared shape. Kinds are known only by their
//! schemas. Nothing stops at the first error: all go into one [`Faults`].

mod data;
mod declaration;
mod declare;
mod diagnostics;
mod document;
mod faults;
mod fields;
mod ids;
mod instances;
mod keys;
pub mod library;
mod live;
mod load;
mod module;
mod node_keys;
mod param_rule;
mod params;
mod root;
mod schema;
mod secret_reads;
mod settings;
mod shape;
mod starter;
mod var_origins;
mod vars;
mod yaml;

pub use data::plain_data;
pub use declaration::*;
pub use diagnostics::*;
pub use faults::Faults;
pub use ids::reference;
pub use keys::SHA256;
pub use live::{Live, Secrets};
pub use load::{Selection, Site};
pub use module::{MODULE_FILE, MODULES, check_name as check_module_name};
pub use node_keys::{NodeKeys, may_hold_a_key};
pub use root::{node_files_of, rollout_of};
pub use schema::json_schema;
pub use starter::starter;
pub use var_origins::VarValue;
