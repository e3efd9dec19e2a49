//! The real binary, on real files. One test program, because linking is slow.
#![allow(dead_code)]

mod access;
mod api;
mod http;
mod openapi;
mod secrets;
mod agent;
mod drops;
mod support;
mod transactions;
