//! The node's name: the one given, else the one remembered, else the host's.

use anyhow::{Result, ensure};

use crate::host::facts::hostname;
use crate::store::{Store, Table, View};

const NAME: Table<String> = Table::new("node");
const LONGEST: usize = 253;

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
