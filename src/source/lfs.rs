//! Git LFS leaves a small pointer in place of a file. It must never be installed as if it were that file.

use std::io;

/// The format allows no larger pointer.
pub(super) const LARGEST_POINTER: u64 = 1024;

pub(super) fn refuse_pointer(bytes: &[u8]) -> io::Result<()> {
    let mut lines = bytes.split(|byte| *byte == b'\n');
    let is_pointer = bytes.len() as u64 <= LARGEST_POINTER
        && lines.next().is_some_and(|first| first.trim_ascii_end() == b"version https://git-lfs.github.com/spec/v1")
        && lines.any(|line| line.starts_with(b"oid sha256:"));
    if is_pointer {
        return Err(io::Error::other(
            "it is a Git LFS pointer and not the file itself, and Holdfast fetches nothing from LFS; \
             commit the file without LFS, give it by `url`, or in a checkout run `git lfs pull`",
        ));
    }
    Ok(())
}
