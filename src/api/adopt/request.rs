//! What to adopt, and how to write it.

#[derive(Clone, Debug, Default)]
pub struct Request {
    /// Resource ids, and absolute paths that stand for whatever is there.
    pub wanted: Vec<String>,
    /// Also what people have added to the host or changed on it: packages, accounts and files under `/etc`.
    pub changed: bool,
    /// Also what is inside a directory.
    pub recursive: bool,
    pub with_secrets: bool,
    /// Contents go in files beside the YAML, which the caller copies, instead of in it.
    pub as_module: bool,
    /// Has what no tool of the system records, such as the name under which an image was pulled.
    pub state_dir: Option<std::path::PathBuf>,
}
