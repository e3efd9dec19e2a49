//! The only code that changes the managed system.

pub mod accounts;
pub mod boot;
pub mod download;
pub mod facts;
pub mod fs;
pub mod http;
pub mod memory;
pub mod process;
mod session;
#[cfg(test)]
pub mod testing;
