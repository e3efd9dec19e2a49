//! The top-level keys of a YAML file, for commands that write a setting into a file that is the user's.

use anyhow::Result;

use super::document::{Action, Actions, Document};
use super::formats::Format;
use super::value::Value;

/// Comments, order and layout stay as they are.
pub struct YamlKeys(Document);

impl YamlKeys {
    pub fn parse(bytes: Vec<u8>) -> Result<Self> {
        Document::parse(Format::Yaml, bytes).map(Self)
    }

    /// `None` unless the key holds one plain value.
    pub fn get(&self, key: &str) -> Option<String> {
        match self.0.root.get(key)?.value() {
            Value::Text(text) | Value::Number(text) | Value::Verbatim(text) => Some(text).filter(|it| !it.is_empty()),
            Value::Bool(value) => Some(value.to_string()),
            Value::Null | Value::List(_) | Value::Map(_) => None,
        }
    }

    /// `None` removes the key.
    pub fn set(&mut self, key: &str, value: Option<&str>) -> Result<()> {
        if value.is_none() && self.0.root.get(key).is_none() {
            return Ok(());
        }
        let action = value.map_or(Action::Remove, |text| Action::Put(Value::Text(text.to_owned())));
        if let Some(edited) = self.0.edited(&Action::Within(Actions::from([(key.to_owned(), action)])))? {
            self.0 = edited;
        }
        Ok(())
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.0.text.finish().0
    }
}
