//! The fleet: the `state/*` branches of a remote, and the rollout that walks through them.
//!
//! There is no coordinator. Each node reads the reports of the waves before its own and decides for itself.

mod gate;
mod reports;
mod sighting;
mod survey;
mod waves;

pub use gate::{Gate, gate};
pub use reports::{Keys, Report, fetch as fetch_reports, fetched_reports, forget};
pub use survey::{Member, MemberState, Survey, Walk, survey};
