//! The real binary, on real files. One test program, because linking is slow.
#![allow(dead_code)]

mod access;
mod agent;
mod api;
mod drops;
mod http;
mod openapi;
mod secrets;
mod support;
mod transactions;
