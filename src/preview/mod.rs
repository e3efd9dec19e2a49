//! What a site means for its nodes, and what changes for them between two sites. It needs no host and no state.

mod difference;
mod fleet;
mod shown;
mod stand_ins;

pub use difference::{ChangeKind, Difference, FieldChange, ResourceChange, compare};
pub use fleet::{FleetDifference, Group, KnownFacts, Outcome, compare_sites};
pub use shown::{CONTENT, Shown, ShownField, bytes_of, fields_of, settings_of};
pub use stand_ins::Opener;
