//! One batch of one kind, from rendering to the record of what was done.
//!
//! Plans, transactions and repairs all go through here. Each step works on the resources that have no verdict yet.

mod act;
mod ahead;
mod record;
mod run;
mod survey;
mod trigger;
mod work;

pub use self::ahead::MOST_AHEAD;
pub use self::run::run;
pub use self::work::{Batch, BatchOptions, Work};
