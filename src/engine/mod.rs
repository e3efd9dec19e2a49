//! Order, check, journal, apply, undo and schedule. It knows no particular kind.

pub mod graph;
