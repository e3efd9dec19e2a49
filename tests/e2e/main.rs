//! The real binary, on real files. One test program, because linking is slow.
#![allow(dead_code)]

mod access;
mod adopt;
mod agent;
mod api;
mod backup;
mod browser;
mod chromium;
mod cli;
mod clock;
mod cluster;
mod commands;
mod costs;
mod delivery;
mod docs;
mod drift;
mod drops;
mod etcd;
mod files;
mod formats;
mod full_disk;
mod git_source;
mod http;
mod kills;
mod lines;
mod mirror;
mod openapi;
mod pages;
mod remotes;
mod rollout;
mod secrets;
mod site;
mod structure;
mod support;
mod transactions;
mod world;
