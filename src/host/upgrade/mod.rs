//! What an upgrade of Holdfast itself keeps on the host, and how its judge controls the agent's unit.
//!
//! The *judge* is a copy of the old program, which runs as a systemd unit of its own. It starts before the program is
//! replaced and at every boot, and it removes itself after its verdict.

pub mod program;
mod trial;
pub mod units;
mod watch;

pub use self::trial::{Fault, Proof, Source, Stage, Trial, TrialDir};
pub use self::watch::{Seen, Verdict, Watch};
