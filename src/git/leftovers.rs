//! Removing what a killed fetch, repack or commit left in one of Holdfast's own repositories.

use std::fs;
use std::path::{Path, PathBuf};

fn entries(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Nothing else may be writing the repository. A file that cannot be removed is met again by whatever it hinders.
pub fn clear_leftovers(repository: &Path) {
    let is_unfinished = |path: &PathBuf| path.extension().is_some_and(|end| end == "lock" || end == "new");
    let beside_refs = entries(repository).chain(entries(&repository.join("refs/heads/state"))).filter(is_unfinished);
    let is_whole_pack = |path: &PathBuf| {
        path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"pack-"))
            && path.with_extension("pack").exists()
            && path.with_extension("idx").exists()
    };
    let packs = entries(&repository.join("objects/pack")).filter(|path| !is_whole_pack(path));
    for path in beside_refs.chain(packs) {
        let _ = fs::remove_file(path);
    }
}
