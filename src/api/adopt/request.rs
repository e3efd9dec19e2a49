//! What to adopt, and how to write it.

#[derive(Clone, Debug, Default)]
pub struct Request {
    /// Resource ids, and absolute paths that stand for whatever is there.
    pub wanted: Vec<String>,
    /// Also the packages that were installed by hand, and the conffiles that were edited.
    pub changed: bool,
    /// Also what is inside a directory.
    pub recursive: bool,
    pub with_secrets: bool,
    /// Contents go in files beside the YAML, which the caller copies, instead of in it.
    pub as_module: bool,
}
