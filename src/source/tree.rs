//! The files of a site, wherever they are.

use std::io;

use crate::model::{Blobs, Entry, Listing, Manifest};

/// The first file of a site that is a directory.
pub const ROOT_FILE: &str = "holdfast.yaml";

/// Paths are from the site's root, with `/` and no `.` or `..`. As [`Blobs`], it opens any file that it has named.
pub trait Tree: Blobs {
    /// The path of the first file: `holdfast.yaml`, or the name of a site that is one file.
    fn root(&self) -> &str;
    /// The files are a git working tree, whose modes depend on the umask of whoever checked it out.
    fn is_checkout(&self) -> bool {
        false
    }
    /// What is at `path`, without following a link in its last component. Never leaves the site.
    fn entry(&self, path: &str) -> io::Result<Option<Entry>>;
    /// The names in a directory, sorted.
    fn list(&self, path: &str) -> io::Result<Vec<String>>;
    /// Everything that `entry` has found so far.
    fn manifest(&self) -> Manifest;
    /// The entries of an archive or a commit that the site names, once that has been unpacked.
    fn unpacked(&self, _key: &str) -> Option<&Listing> {
        None
    }
}
