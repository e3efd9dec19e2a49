//! Ids, specs and records: plain data that every other folder shares.
//!
//! Types that derive `Deserialize` are stored as named MessagePack. A field may be added with `#[serde(default)]`;
//! renaming or removing one is a change of format.

mod cancel;
mod change;
mod consequence;
mod content;
mod digest;
mod event;
mod fields;
mod id;
mod mode;
mod packed;
mod report;
mod revision;
mod schema;
mod settings;
mod shell;
mod state;
mod subject;
mod tense;
mod trigger;
mod wait;
mod window;
pub mod yaml;

pub use cancel::*;
pub use change::*;
pub use consequence::*;
pub use content::*;
pub use digest::*;
pub use event::*;
pub use fields::*;
pub use id::*;
pub use mode::*;
pub use packed::*;
pub use report::*;
pub use revision::*;
pub use schema::*;
pub use settings::*;
pub use shell::*;
pub use state::*;
pub use subject::*;
pub use trigger::*;
pub use wait::*;
pub use window::*;
