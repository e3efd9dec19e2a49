//! Which resources need a look, which are being worked on, and how each stands.
//!
//! Nothing here does I/O, and the time is passed in. A resource is in one job at a time, which `claim` starts and
//! `settle` ends.

mod burst;
mod claim;
mod job;
mod pace;
mod pauses;
mod settle;
mod slot;
mod state;
mod states;
#[cfg(test)]
mod tests;
mod trials;

pub use self::job::{Effect, Job, Outcome, Task, Value};
pub use self::pace::back_off;
pub use self::pauses::Pauses;
pub use self::state::{Schedule, Summary};
pub use self::states::States;
