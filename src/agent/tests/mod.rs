//! The whole node in process, against simple models of what the host must hold.

mod cache;
mod crash;

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Agent, Config, Error, Request};
use crate::model::Report;
use crate::store::Store;

#[derive(Clone, Debug, PartialEq, Eq)]
enum Object {
    File { text: String, mode: u32 },
    Link(String),
    Directory { mode: u32 },
}

/// By path under the managed folder.
type Host = BTreeMap<String, Object>;

fn read_host(root: &Path) -> Host {
    let object = |entry: walkdir::DirEntry| {
        let (path, mode) = (entry.path(), fs::symlink_metadata(entry.path()).unwrap().permissions().mode() & 0o7777);
        let object = match entry.file_type() {
            kind if kind.is_symlink() => Object::Link(fs::read_link(path).unwrap().display().to_string()),
            kind if kind.is_dir() => Object::Directory { mode },
            _ => Object::File { text: fs::read_to_string(path).unwrap(), mode },
        };
        (path.strip_prefix(root).unwrap().display().to_string(), object)
    };
    walkdir::WalkDir::new(root).min_depth(1).into_iter().map(|entry| object(entry.unwrap())).collect()
}

fn write_host(root: &Path, host: &Host) {
    fs::create_dir_all(root).unwrap();
    for (name, object) in host {
        let path = root.join(name);
        match object {
            Object::File { text, .. } => fs::write(&path, text).unwrap(),
            Object::Link(target) => symlink(target, &path).unwrap(),
            Object::Directory { .. } => fs::create_dir(&path).unwrap(),
        }
        if let Object::File { mode, .. } | Object::Directory { mode } = object {
            fs::set_permissions(&path, fs::Permissions::from_mode(*mode)).unwrap();
        }
    }
}

/// A site that declares `host` under `root`. JSON is YAML.
fn site_of(root: &Path, host: &Host) -> serde_json::Value {
    let mut site = serde_json::json!({"files": {}, "links": {}, "directories": {}});
    for (name, object) in host {
        let (section, fields) = match object {
            Object::File { text, mode } => ("files", serde_json::json!({"content": text, "mode": format!("{mode:o}")})),
            Object::Link(target) => ("links", serde_json::json!({"target": target})),
            Object::Directory { mode } => ("directories", serde_json::json!({"mode": format!("{mode:o}")})),
        };
        site[section][root.join(name).to_str().unwrap()] = fields;
    }
    site
}

/// A site, a state directory and a managed folder. It is in memory, since these tests sync thousands of times.
struct Scratch(tempfile::TempDir);

impl Scratch {
    fn new() -> Self {
        Self(tempfile::tempdir_in("/dev/shm").unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn declare(&self, site: &serde_json::Value) {
        fs::write(self.path("site.yaml"), site.to_string()).unwrap();
    }

    fn start(&self, store: Store) -> anyhow::Result<Agent> {
        let config = Config { state_dir: self.path("state"), node: Some("node".into()), ..Config::default() };
        Agent::start(Arc::new(store), config)
    }

    /// Applies the site, or the stored revision, leaving the mirror out.
    fn apply(&self, agent: &Agent, site: bool) -> Result<Report, Error> {
        let site = site.then(|| self.path("site.yaml").display().to_string());
        let request = Request { site, replace: true, ..Request::default() };
        agent.node.apply(&mut agent.node.following.lock(), &request, Arc::new(|_| ()))
    }
}
