//! For kinds whose resources share files: a batch is split by file, and its results are put back in order.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;

use super::path;

/// The positions in a batch that belong to each file.
pub fn by_file<'a>(paths: impl Iterator<Item = &'a Path>) -> BTreeMap<&'a Path, Vec<usize>> {
    let mut files = BTreeMap::<_, Vec<_>>::new();
    paths.enumerate().for_each(|(at, path)| files.entry(path).or_default().push(at));
    files
}

/// Turns the results of each file's members back into the order of the batch. All of them share a failure of the file.
pub fn in_order<T>(files: impl Iterator<Item = (Vec<usize>, Result<Vec<Result<T>>>)>) -> Vec<Result<T>> {
    let mut results = BTreeMap::new();
    for (members, outcome) in files {
        match outcome {
            Ok(outcomes) => results.extend(members.into_iter().zip(outcomes)),
            Err(error) => results.extend(members.into_iter().map(|at| (at, Err(path::shared(&error))))),
        }
    }
    results.into_values().collect()
}
