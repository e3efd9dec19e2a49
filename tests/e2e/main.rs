//! The real binary, on real files. One test program, because linking is slow.
#![allow(dead_code)]

mod access;
mod adopt;
mod agent;
mod api;
mod cli;
mod cluster;
mod delivery;
mod clock;
mod costs;
mod docs;
mod formats;
mod drops;
mod etcd;
mod backup;
mod browser;
mod chromium;
mod full_disk;
mod http;
mod kills;
mod commands;
mod drift;
mod drops;
mod files;
mod http;
mod lines;
mod openapi;
mod pages;
mod secrets;
mod structure;
mod site;
mod support;
mod transactions;
mod world;
