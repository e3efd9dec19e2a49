//! `URL[#REF[:DIRECTORY]]`: a repository or a bundle, a branch or tag of it, and where in that the site is.

use std::fmt;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use git2::Oid;

use crate::git::Address;
use crate::mirror::names::STATE_BRANCHES;

const MOST_LISTED: usize = 8;

/// `bootstrap` knows an empty repository by these words, also in the answer of a box that has another version.
pub const NO_BRANCH_YET: &str = "has no branch or tag yet";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GitLocation {
    pub(super) address: Address,
    /// Empty for the remote's default branch.
    reference: String,
    /// With no `.` and no slash at either end. It may also name a site that is one file.
    pub(super) directory: String,
}

impl GitLocation {
    /// `None` for a plain file or directory, a working copy included. A relative path is made absolute.
    pub fn parse(text: &str) -> Option<Self> {
        let whole = Address::parse(text);
        let is_verbatim = whole.has_credentials() || Path::new(text).exists();
        let (address, fragment) = match text.trim().rsplit_once('#').filter(|_| !is_verbatim) {
            Some((address, fragment)) => (Address::parse(address), Some(fragment)),
            None => (whole, None),
        };
        if let Some(path) = address.local().filter(|_| !text.contains("://")) {
            let ends_in = |extension: &str| path.extension().is_some_and(|found| found.eq_ignore_ascii_case(extension));
            let is_bare = path.join("HEAD").is_file() && path.join("objects").is_dir();
            // By its name too, so that a repository on a disk that is not mounted yet stays the same site.
            let is_named_so = (ends_in("git") && !path.exists()) || (ends_in("bundle") && !path.is_dir());
            if !(is_bare || is_named_so || (fragment.is_some() && path.join(".git").exists())) {
                return None;
            }
        }
        let fragment = fragment.unwrap_or_default();
        let (reference, directory) = fragment.split_once(':').unwrap_or((fragment, ""));
        let directory = directory.split('/').filter(|part| !matches!(*part, "" | ".")).collect::<Vec<_>>().join("/");
        Some(Self { address, reference: reference.to_owned(), directory })
    }

    /// Refuses what can never be fetched, such as a URL with credentials in it.
    pub fn check(&self) -> Result<()> {
        ensure!(
            !self.directory.split('/').any(|part| part == ".."),
            "{self} cannot be used: `..` leaves the repository"
        );
        self.address.check()
    }

    /// Whether it is reached over a network.
    pub fn is_remote(&self) -> bool {
        self.address.local().is_none()
    }

    /// The repository alone, which is where reports are unless told otherwise.
    pub fn url(&self) -> String {
        self.address.to_string()
    }

    /// Where in the repository; empty for its top.
    pub fn directory(&self) -> &str {
        &self.directory
    }

    pub(super) fn bundle(&self) -> Option<&Path> {
        self.address.local().filter(|path| {
            path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("bundle")) && !path.is_dir()
        })
    }

    /// Picks the site's ref among those of the remote. A branch wins over a tag of the same name.
    pub(super) fn choose(&self, heads: Vec<(String, Oid)>) -> Result<(String, Oid)> {
        let name = &self.reference;
        let wanted = match name.as_str() {
            "" => ["HEAD", "refs/heads/main", "refs/heads/master"].map(str::to_owned),
            _ => [format!("refs/heads/{name}"), format!("refs/tags/{name}"), name.clone()],
        };
        if let Some(head) = wanted.iter().find_map(|wanted| heads.iter().find(|(name, _)| name == wanted)) {
            return Ok(head.clone());
        }
        let short =
            |name: &'_ str| name.strip_prefix("refs/heads/").or(name.strip_prefix("refs/tags/")).map(str::to_owned);
        let is_site = |name: &str| short(name).is_some() && !name.starts_with(STATE_BRANCHES) && !name.ends_with("^{}");
        let others: Vec<_> = heads.into_iter().filter(|(name, _)| is_site(name)).collect();
        let names = others.iter().take(MOST_LISTED).filter_map(|(name, _)| short(name)).collect::<Vec<_>>().join(", ");
        match (name.as_str(), &others[..]) {
            ("", [only]) => Ok(only.clone()),
            (_, []) => bail!("{} {NO_BRANCH_YET}; push the site to it", self.address),
            ("", _) => bail!("{0} has no default branch; name one as in {0}#NAME (it has {names})", self.address),
            _ => bail!("{} has no branch or tag named {name} (it has {names})", self.address),
        }
    }
}

/// Parses back to the same location, and never shows credentials.
impl fmt::Display for GitLocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let url = self.url();
        let is_working_copy =
            !url.contains("://") && self.address.local().is_some_and(|path| path.join(".git").exists());
        match (self.reference.as_str(), self.directory.as_str()) {
            ("", "") if !is_working_copy => f.write_str(&url),
            (reference, "") => write!(f, "{url}#{reference}"),
            (reference, directory) => write!(f, "{url}#{reference}:{directory}"),
        }
    }
}
