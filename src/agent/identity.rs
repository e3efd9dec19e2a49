//! What a node remembers of its settings: its name, and whose commits it takes.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::types::Config;
use crate::host::facts::hostname;
use crate::store::{Store, Table, View};

const NAME: Table<String> = Table::new("node");
const SIGNERS: Table<Option<PathBuf>> = Table::new("signers");
const LONGEST: usize = 253;

/// A one-shot command takes no commit that the agent last run here would refuse.
pub fn signers(store: &Store, config: &Config) -> Result<Option<PathBuf>> {
    let given = config.allowed_signers.as_ref().map(std::path::absolute).transpose()?;
    let remembered = store.read(|view| view.get(&SIGNERS, b""))?.flatten();
    if config.resident.is_none() {
        return Ok(given.or(remembered));
    }
    if given != remembered {
        store.write(|writer| writer.put(&SIGNERS, b"", &given))?;
    }
    Ok(given)
}

/// The one given, else the one remembered, else the host's.
pub fn name(store: &Store, given: Option<&str>) -> Result<String> {
    let name = given.map(str::to_owned).or(store.read(|view| view.get(&NAME, b""))?).unwrap_or_else(hostname);
    ensure!(
        !name.is_empty() && name.len() <= LONGEST && !name.contains(char::is_control),
        "{name:?} cannot be a node's name; give --node 1 to {LONGEST} bytes with no control characters"
    );
    Ok(name)
}

/// For whatever changes the host. Merely looking under another name does not rename the node.
pub fn remember(store: &Store, name: &str) -> Result<()> {
    if store.read(|view| view.get(&NAME, b""))?.as_deref() == Some(name) {
        return Ok(());
    }
    store.write_lazily(|writer| writer.put(&NAME, b"", &name.to_owned()))
}
