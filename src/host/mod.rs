//! The only code that changes the managed system.

pub mod facts;
pub mod accounts;
pub mod boot;
pub mod download;
pub mod fs;
pub mod http;
pub mod process;
mod session;
#[cfg(test)]
pub mod testing;
