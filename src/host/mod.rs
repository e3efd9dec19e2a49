//! The only code that changes the managed system.

pub mod accounts;
pub mod authorized_keys;
pub mod batch;
pub mod boot;
pub mod cores;
pub mod download;
mod environment;
pub mod facts;
pub mod firewall;
pub mod fs;
pub mod home;
pub mod http;
pub mod memory;
pub mod mounts;
pub mod notes;
pub mod own_unit;
pub mod packages;
pub mod podman;
pub mod process;
pub mod runtime_dirs;
mod session;
pub mod shadow;
pub mod space;
pub mod sshd;
pub mod sysctl;
pub mod systemd;
#[cfg(test)]
pub mod testing;
pub mod unit_effects;
pub mod unit_files;
pub mod unit_links;
pub mod unit_users;
pub mod upgrade;
pub mod users;
