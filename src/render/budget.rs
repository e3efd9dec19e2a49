//! What one rendering may spend.
//!
//! MiniJinja counts steps, but one step may compare, print or copy a value of any size. So every operation that looks
//! inside a value first pays for its weight, and every operation that makes more than it read pays beforehand. The costs are
//! counts and never times, so a template passes or fails alike on every machine and in every build.

use std::cell::Cell;
use std::fmt::Display;

use minijinja::{Error, ErrorKind, Value};

/// As MiniJinja counts them: an instruction is one, and so are 64 bytes of output.
pub(super) const MAX_STEPS: u64 = 5_000_000;
/// Of all the renderings of one load of a site, or of one resource that reads the world.
pub(super) const MAX_TOTAL_STEPS: u64 = 200 * MAX_STEPS;
/// The bytes that one rendering may read and make.
const MAX_DATA: usize = 1 << 30;
/// The text and the items of one value.
pub(super) const MAX_BYTES: usize = 128 << 20;
pub(super) const MAX_ITEMS: usize = 5_000_000;
/// The bytes that an item of a list or a map counts as.
pub(super) const ITEM: usize = 24;

pub(super) type Outcome<T = Value> = Result<T, Error>;

thread_local! {
    /// What the innermost rendering on this thread has left of [`MAX_DATA`].
    static LEFT: Cell<usize> = const { Cell::new(0) };
}

pub(super) fn invalid(cause: impl Display) -> Error {
    Error::new(ErrorKind::InvalidOperation, format!("{cause:#}"))
}

/// Runs one rendering, and also gives the data that it spent, as steps.
pub(super) fn metered<T>(render: impl FnOnce() -> T) -> (T, u64) {
    let outer = LEFT.replace(MAX_DATA);
    let result = render();
    let spent = MAX_DATA - LEFT.replace(outer);
    (result, spent as u64 * MAX_STEPS / MAX_DATA as u64)
}

/// Pays for reading `bytes`. Once it has failed, it fails for the rest of the rendering.
pub(super) fn read(bytes: usize) -> Outcome<()> {
    LEFT.set(LEFT.get().saturating_sub(bytes));
    match LEFT.get() {
        0 => Err(invalid(format!("the template works through more than the limit of {} GiB of data", MAX_DATA >> 30))),
        _ => Ok(()),
    }
}

/// Pays for a value of `count` times `bytes` that is about to be made.
pub(super) fn make(count: usize, bytes: usize) -> Outcome<()> {
    match count.saturating_mul(bytes) {
        total @ ..=MAX_BYTES => read(2 * total),
        _ => Err(too_large()),
    }
}

pub(super) fn too_large() -> Error {
    invalid(format!("a value would pass the limit of {} MiB or {MAX_ITEMS} items", MAX_BYTES >> 20))
}

/// Adds to text whose final length cannot be told beforehand.
pub(super) fn append(text: &mut String, more: &str) -> Outcome<()> {
    if text.len() + more.len() > MAX_BYTES {
        return Err(too_large());
    }
    read(2 * more.len())?;
    text.push_str(more);
    Ok(())
}
