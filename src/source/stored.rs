//! A site as a stored revision holds it.

use std::io::{self, Read};
use std::sync::Arc;

use super::Tree;
use crate::model::{Blobs, Content, Entry, Listing, Manifest};

/// Has what the load that made its manifest found, and nothing else.
pub struct StoredTree {
    manifest: Manifest,
    blobs: Arc<dyn Blobs>,
}

impl StoredTree {
    pub fn new(manifest: Manifest, blobs: Arc<dyn Blobs>) -> Self {
        Self { manifest, blobs }
    }
}

impl Tree for StoredTree {
    fn root(&self) -> &str {
        &self.manifest.root
    }

    fn entry(&self, path: &str) -> io::Result<Option<Entry>> {
        Ok(self.manifest.entries.get(path).cloned())
    }

    fn list(&self, path: &str) -> io::Result<Vec<String>> {
        let prefix = if path.is_empty() { String::new() } else { format!("{path}/") };
        let under = self.manifest.entries.range(prefix.clone()..).map_while(|(path, _)| path.strip_prefix(&prefix));
        Ok(under.filter(|name| !name.is_empty() && !name.contains('/')).map(str::to_owned).collect())
    }

    fn manifest(&self) -> Manifest {
        self.manifest.clone()
    }

    fn unpacked(&self, key: &str) -> Option<&Listing> {
        self.manifest.unpacked.get(key)
    }
}

impl Blobs for StoredTree {
    fn open(&self, content: &Content) -> io::Result<Box<dyn Read + Send + '_>> {
        self.blobs.open(content)
    }
}
