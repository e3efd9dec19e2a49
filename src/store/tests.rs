//! The store, through what the rest of the crate uses.
