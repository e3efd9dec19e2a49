//! Keys, and the limits on keys and values.

use serde::{Deserialize, Serialize};

use super::WorldError;

pub const MAX_KEY_BYTES: usize = 1024;
/// Under the 1.5 MiB that etcd takes by default, so that both worlds hold the same values.
pub const MAX_VALUE_BYTES: usize = 1024 * 1024;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Key {
    pub name: String,
    /// The node whose value this is, for a mapped key.
    pub node: Option<String>,
}

impl Key {
    pub fn global(name: impl Into<String>) -> Self {
        Self { name: name.into(), node: None }
    }

    pub fn mapped(name: impl Into<String>, node: impl Into<String>) -> Self {
        Self { name: name.into(), node: Some(node.into()) }
    }

    pub(super) fn check(&self) -> Result<(), WorldError> {
        check_name(&self.name)?;
        let unfit = |c: char| c == '/' || c.is_control();
        match &self.node {
            Some(node) if node.is_empty() || node.len() > 255 || node.contains(unfit) => {
                Err(WorldError::Invalid("a node's name has 1 to 255 bytes, with no / and no control character".into()))
            }
            _ => Ok(()),
        }
    }
}

pub fn check_name(name: &str) -> Result<(), WorldError> {
    if name.is_empty() {
        Err(WorldError::Invalid("a key cannot be empty".into()))
    } else if name.len() > MAX_KEY_BYTES {
        Err(WorldError::TooLarge(format!("the key has {} bytes, and the limit is {MAX_KEY_BYTES}", name.len())))
    } else if name.contains(char::is_control) {
        Err(WorldError::Invalid(format!("the key {name:?} holds a control character")))
    } else {
        Ok(())
    }
}

pub fn check_value(value: &str) -> Result<(), WorldError> {
    match value.len() {
        ..=MAX_VALUE_BYTES => Ok(()),
        len => Err(WorldError::TooLarge(format!(
            "the value has {len} bytes, and the limit is {MAX_VALUE_BYTES}; keep large data in a file"
        ))),
    }
}
