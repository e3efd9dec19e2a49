//! Checking a site whose secrets may not all have been set yet.

use std::io::{self, Read};
use std::sync::Arc;

use super::validate::validate;
use crate::model::{Blobs, Content, Entry, Facts, Manifest, Mode};
use crate::site::Diagnostics;
use crate::source::Tree;

/// As [`validate`], but a secret with no file is no error, and hides no other error in its template.
pub fn validate_with_unset_secrets(tree: Arc<dyn Tree>, facts: &Facts) -> Result<(), Diagnostics> {
    validate(Arc::new(WithEverySecret(tree)), facts).map(drop)
}

/// A site with an empty file for each secret that it lacks.
struct WithEverySecret(Arc<dyn Tree>);

impl Blobs for WithEverySecret {
    fn open(&self, content: &Content) -> io::Result<Box<dyn Read + Send + '_>> {
        if content.len == 0 { Ok(Box::new(io::empty())) } else { self.0.open(content) }
    }
}

impl Tree for WithEverySecret {
    fn root(&self) -> &str {
        self.0.root()
    }

    fn entry(&self, path: &str) -> io::Result<Option<Entry>> {
        let stand_in = || match path.ends_with(".age") {
            true => Entry::File { content: Content::of(b""), mode: Mode::new(0o644) },
            false => Entry::Directory { mode: Mode::new(0o755) },
        };
        Ok(self.0.entry(path)?.or_else(|| path.starts_with("secrets/").then(stand_in)))
    }

    fn list(&self, path: &str) -> io::Result<Vec<String>> {
        self.0.list(path)
    }

    fn manifest(&self) -> Manifest {
        self.0.manifest()
    }
}
