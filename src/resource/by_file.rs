//! For kinds whose resources share files: a batch is split by file, and its results are put back in order.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::path;
use crate::host::fs::Walk;

/// The positions in a batch that name each path.
pub fn by_file<'a>(paths: impl Iterator<Item = &'a Path>) -> BTreeMap<&'a Path, Vec<usize>> {
    let mut files = BTreeMap::<_, Vec<_>>::new();
    paths.enumerate().for_each(|(at, path)| files.entry(path).or_default().push(at));
    files
}

/// The same for all the paths that lead to one file, which may be missing. It is only for telling files apart.
pub fn real_path(walk: &mut Walk, declared: &Path) -> PathBuf {
    let Ok((path, _)) = walk.resolve(declared) else { return declared.to_owned() };
    let below = |above: &Path| Some(above.canonicalize().ok()?.join(path.strip_prefix(above).ok()?));
    path.ancestors().skip(1).find_map(below).unwrap_or(path)
}

/// As [`by_file`], with the paths that lead to one file under the first of them.
pub fn by_real_file<'a>(paths: impl Iterator<Item = &'a Path>) -> Vec<(&'a Path, Vec<usize>)> {
    let mut walk = Walk::default();
    let mut files = BTreeMap::new();
    for (path, members) in by_file(paths) {
        files.entry(real_path(&mut walk, path)).or_insert((path, Vec::new())).1.extend(members);
    }
    files.values_mut().for_each(|(_, members)| members.sort_unstable());
    files.into_values().collect()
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
