//! A working copy on this machine, for the commits and branches that it has fetched.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use git2::Repository;

use super::tree::GitTree;
use crate::source::{ROOT_FILE, Tree};

pub struct Checkout {
    root: PathBuf,
    /// The path of the site from the root.
    site: String,
}

impl Checkout {
    /// The one that `path` is in. Its site is `path` if that is a file, and else the nearest directory with a site.
    pub fn around(path: &Path) -> Option<Self> {
        let path = path.canonicalize().ok()?;
        let root = path.ancestors().find(|dir| dir.join(".git").exists())?;
        let mut inside = path.ancestors().take_while(|dir| dir.starts_with(root));
        let site = inside.find(|site| site.is_file() || site.join(ROOT_FILE).exists()).unwrap_or(root);
        Some(Self { site: site.strip_prefix(root).ok()?.to_str()?.to_owned(), root: root.to_owned() })
    }

    pub fn repository(&self) -> Result<Repository> {
        crate::git::open(&self.root).with_context(|| format!("cannot open the repository {}", self.root.display()))
    }

    /// The commit and the site that `COMMIT[:DIRECTORY]` names, as git spells commits; `None` if there is no such commit.
    pub fn site_at(&self, name: &str) -> Result<Option<(String, Arc<dyn Tree>)>> {
        let (revision, site) = name.split_once(':').unwrap_or((name, &self.site));
        let repo = self.repository()?;
        let Ok(commit) = repo.revparse_single(revision).and_then(|found| found.peel_to_commit()).map(|it| it.id())
        else {
            return Ok(None);
        };
        let site = site.split('/').filter(|part| !matches!(*part, "" | ".")).collect::<Vec<_>>().join("/");
        let tree =
            GitTree::open(repo, commit, &site, false).with_context(|| format!("cannot read the commit {revision}"))?;
        Ok(Some((commit.to_string(), Arc::new(tree))))
    }
}
