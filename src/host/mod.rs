//! The only code that changes the managed system.

pub mod boot;
pub mod process;
