//! The only code that changes the managed system.

pub mod process;
