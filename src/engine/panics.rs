//! A panic is the failure of the work that caused it, and of nothing else.

use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::{Result, anyhow};

const MESSAGE: &str = "Holdfast met an internal error; see its log";

pub fn contain<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(anyhow!(MESSAGE)))
}

/// For work on `count` items at once, which all fail if it panics.
pub fn contain_all<T>(count: usize, work: impl FnOnce() -> Vec<Result<T>>) -> Vec<Result<T>> {
    contain(|| Ok(work())).unwrap_or_else(|_| (0..count).map(|_| Err(anyhow!(MESSAGE))).collect())
}

/// For work that may be repeated. If it panics, it is done again item by item, so that only the cause fails.
pub fn contain_each<I, T>(items: &[I], work: impl Fn(&[I]) -> Vec<Result<T>>) -> Vec<Result<T>> {
    let one_by_one = |_| items.chunks(1).flat_map(|item| contain_all(1, || work(item))).collect();
    contain(|| Ok(work(items))).unwrap_or_else(one_by_one)
}

/// Lets a test cause a fault. In a debug build with `HOLDFAST_TEST_FAULTS` set, a resource whose name ends in
/// `panic-in-STEP` or `abort-in-STEP` does that in that step. A release build has no such code.
pub fn inject<'a>(step: &str, names: impl IntoIterator<Item = &'a str>) {
    if cfg!(debug_assertions) && std::env::var_os("HOLDFAST_TEST_FAULTS").is_some() {
        for fault in names.into_iter().filter_map(|name| name.strip_suffix(step)) {
            assert!(!fault.ends_with("panic-in-"), "a test asked for this panic");
            if fault.ends_with("abort-in-") {
                std::process::abort();
            }
        }
    }
}
