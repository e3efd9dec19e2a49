//! The real binary in throwaway Debian hosts, with real systemd, apt, useradd and nftables. Needs root.

mod accounts;
mod adopt;
mod app_server;
mod containers;
mod dangers;
mod failed_jobs;
mod firewall;
mod fleet;
mod guest;
mod harness;
mod homes;
mod judge;
mod library;
mod logins;
mod mounts;
mod packages;
mod packaging;
mod reboot;
mod repositories;
mod self_upgrade;
mod services;
#[allow(dead_code, reason = "it serves both test programs")]
#[path = "../e2e/support.rs"]
mod support;
mod sysctl;
mod timers;
mod two_apps;
mod upgrade;
mod web_server;
