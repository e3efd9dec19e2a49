//! HTTP in, JSON or HTML out: the same routes on the control socket and on TCP.
//!
//! Nothing here runs on the node loop or holds anything that it needs while waiting for a client, so no client can
//! hold up a repair. With no client, nothing here runs at all.

mod failure;
mod guard;
mod hosts;
mod limits;
mod pages;
mod routes;
mod server;
mod session;
mod shared;
mod socket;
mod stream;
mod tls;
mod trial;
mod viewer;
mod webhook;

pub use server::{Options, Server};
pub use socket::ShortPath;
pub use tls::Tls;
