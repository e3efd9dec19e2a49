//! What one client, or all of them, may take. Past these, a request is refused or its connection closed.

use std::time::Duration;

/// The most TCP connections. It is well under the usual limit of 1,024 descriptors, which repairs need too.
pub const CONNECTIONS: usize = 256;
pub const HEAD_BYTES: usize = 64 << 10;
/// The time for a TLS handshake, for a request's head, and between the requests of one connection.
pub const HEAD_TIME: Duration = Duration::from_secs(10);
/// The time for a request's whole body, and for a client that takes nothing of its answer.
pub const STALL: Duration = Duration::from_secs(30);
pub const BODY_BYTES: usize = 2 << 20;
/// The largest body of a page's form, which can be sent without a token.
pub const FORM_BYTES: usize = 16 << 10;

/// How much of each kind of work the clients of one class may have under way.
pub struct Quota {
    /// Quick reads. More wait their turn.
    pub reads: usize,
    /// Event streams and watches.
    pub streams: usize,
    /// Plans, applies, backups and the like.
    pub jobs: usize,
}

pub const WITHOUT_TOKEN: Quota = Quota { reads: 1, streams: 32, jobs: 4 };
pub const WITH_TOKEN: Quota = Quota { reads: 4, streams: 128, jobs: 8 };
pub const CONTROL: Quota = Quota { reads: 16, streams: 1024, jobs: 128 };
