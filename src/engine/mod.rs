//! Check, journal, apply, undo and schedule. The engine knows no particular kind.
//!
//! Work reaches the host in two ways. A *pass* walks the whole graph in order on its caller's thread; callers run one
//! at a time, and a new revision's pass is a transaction. *Repairs* are started by events and timers, on threads of
//! their own, beside a pass. Both take their jobs from one schedule, which keeps them off each other's resources.
//!
//! [`Engine`] holds the parts that own state. The operations exported here are functions over it.

mod batch;
mod cache;
mod content_diff;
mod crashes;
mod diff;
mod drops;
mod enforce;
mod excerpt;
mod journal;
mod kept;
mod loaded;
mod no_op;
mod options;
mod panics;
mod parts;
mod pass;
mod pauses;
mod plan;
mod publish;
mod reads;
mod recorder;
mod records;
mod rejection;
mod releases;
mod repairs;
mod report;
mod retention;
mod revert;
mod revisions;
mod room;
mod running;
mod schedule;
mod scheduler;
mod scope;
mod secrecy;
mod status;
mod transaction;
mod uncommitted;
mod undo;
pub mod upgrade;
mod upgrade_state;
mod verdict;
mod withheld;

pub use self::content_diff::{LARGEST_DIFFED, unified as unified_diff};
pub use self::diff::{of_change as diff_of_change, of_event as diff_of_event};
pub use self::drops::would_drop;
pub use self::enforce::{enforce_stored, is_enforcing, refresh, start_quick_repairs};
pub use self::no_op::no_op_report;
pub use self::options::{Interrupted, PassOptions};
pub use self::panics::{contain, inject};
pub use self::parts::Engine;
pub use self::pauses::{longer_pause, pause, reload as load_pauses, resume};
pub use self::plan::plan;
pub use self::publish::{offer, publish};
pub use self::records::{Cut, OutageRetry, Rejected, any_sensitive};
pub use self::repairs::start_repairs;
pub use self::report::empty as empty_report;
pub use self::revisions::{Candidate, Follow, Unloadable};
pub use self::room::{give_space_back, shortage};
pub use self::schedule::back_off;
pub use self::scope::paused_for;
pub use self::secrecy::is_sensitive_now;
pub use self::status::Offer;
pub use self::transaction::apply;
pub use self::uncommitted::{Taken, Uncommitted, Waiting, apply_uncommitted, set_outage_retry};
pub use self::undo::recover;
pub use self::upgrade_state::Setup as UpgradeSetup;
