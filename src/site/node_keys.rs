//! The `key` of each node, read without the rest of the site, so that an error elsewhere does not hide one.

use std::collections::HashMap;
use std::sync::Arc;

use super::document::{Pairs, Reader, get, take};
use super::yaml::{Data, MAX_FILE, Yaml};
use super::{Faults, keys};
use crate::source::fleet::Keys;
use crate::source::{Place, Tree, paths};
use crate::store::keys::PublicKeys;

/// A node's key if it has one, or why that cannot be told.
type Found = Result<Option<PublicKeys>, String>;

pub struct NodeKeys {
    tree: Arc<dyn Tree>,
    /// Those in the site's `nodes`, or why they cannot be read.
    inline: Result<HashMap<String, Found>, String>,
    node_files: Option<String>,
}

/// The key that the value of a `key` field gives.
pub(super) fn parse(value: &Yaml) -> Result<PublicKeys, String> {
    match &value.data {
        Data::Scalar(text) => text.text.parse(),
        _ => Err(format!("it is {}, not one line of text", value.noun())),
    }
}

/// Whether a file that does not parse may have a key in it.
pub fn may_hold_a_key(tree: &dyn Tree, path: &str) -> bool {
    paths::read_bytes(tree, path, MAX_FILE).is_ok_and(|bytes| String::from_utf8_lossy(&bytes).contains("age1"))
}

fn open(tree: &dyn Tree, path: &str) -> Result<Pairs, String> {
    match Reader::open(tree, path, &Place::whole(path), &mut Faults::default()) {
        Some((_, pairs)) => Ok(pairs),
        None if may_hold_a_key(tree, path) => Err(format!("{path} has an error")),
        None => Ok(Pairs::new()),
    }
}

fn in_entry(entry: &[(super::yaml::Key, Yaml)], file: &str) -> Found {
    get(entry, keys::KEY.name).map(parse).transpose().map_err(|_| format!("the `key` in {file} is malformed"))
}

impl NodeKeys {
    pub fn read(tree: Arc<dyn Tree>) -> Self {
        let root = tree.root().to_owned();
        let mut pairs = open(&*tree, &root);
        let node_files = match pairs.as_ref().ok().and_then(|pairs| get(pairs, keys::NODE_FILES.name)) {
            Some(Yaml { data: Data::Scalar(dir), .. }) => Some(dir.text.to_string()),
            // A first file that does not parse still says where the nodes' files are.
            _ => paths::read_text(&*tree, &root, MAX_FILE).unwrap_or_default().lines().find_map(|line| {
                let dir = line.strip_prefix(keys::NODE_FILES.name)?.strip_prefix(':')?.split(" #").next()?;
                Some(dir.trim().trim_matches(['"', '\'']).to_owned()).filter(|dir| !dir.is_empty())
            }),
        };
        let mut inline = HashMap::new();
        if let Some(Data::Map(nodes)) = pairs.as_mut().ok().and_then(|it| take(it, keys::NODES.name)).map(|it| it.data)
        {
            for (name, entry) in &nodes {
                if let Data::Map(entry) = &entry.data {
                    inline.insert(name.name.text.to_string(), in_entry(entry, &root));
                }
            }
        }
        Self { tree, inline: pairs.map(|_| inline), node_files }
    }

    /// The key in a node's own file wins over one in `nodes`.
    pub fn of(&self, node: &str) -> Found {
        let files = self.node_files.iter().filter(|_| !node.contains('/'));
        let files = files.flat_map(|dir| ["yml", "yaml"].map(|extension| format!("{dir}/{node}.{extension}")));
        for path in files.filter_map(|path| paths::join("", &path).ok()) {
            if paths::find_file(&*self.tree, &path).is_ok()
                && let Some(key) = in_entry(&open(&*self.tree, &path)?, &path)?
            {
                return Ok(Some(key));
            }
        }
        self.inline.as_ref().map_err(String::clone)?.get(node).cloned().unwrap_or(Ok(None))
    }
}

impl Keys for NodeKeys {
    fn signing_key(&self, node: &str) -> Result<Option<String>, String> {
        Ok(self.of(node)?.map(|keys| keys.signing))
    }
}
