//! A resource's fields after rendering, each in the type that its [`super::Shape`] promises.

use std::time::Duration;

use super::{Body, Mode};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    Text(String),
    Bool(bool),
    Int(i64),
    Mode(Mode),
    Duration(Duration),
    List(Vec<String>),
    Map(Vec<(String, String)>),
    Nested(Nested),
    Body(Body),
    /// Declared, but it reads the world and is not rendered yet. `parse` never sees this.
    Deferred,
}

/// The value of a [`super::Shape::Nested`] field. A map keeps its order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Nested {
    Null,
    Bool(bool),
    /// As it was typed.
    Number(String),
    Text(String),
    /// Written without quotes, where other YAML readers would see a number or a boolean: `no`, `0644`, `0.50`.
    Unquoted(String),
    List(Vec<Nested>),
    Map(Vec<(String, Nested)>),
}

#[cfg(test)]
impl From<&serde_json::Value> for Nested {
    fn from(json: &serde_json::Value) -> Self {
        use serde_json::Value as Json;
        match json {
            Json::Null => Self::Null,
            Json::Bool(truth) => Self::Bool(*truth),
            Json::Number(number) => Self::Number(number.to_string()),
            Json::String(text) => Self::Text(text.clone()),
            Json::Array(items) => Self::List(items.iter().map(Self::from).collect()),
            Json::Object(pairs) => Self::Map(pairs.iter().map(|(key, item)| (key.clone(), item.into())).collect()),
        }
    }
}

/// The entry of [`Fields`] that holds the outlines, by field. No schema has such a field.
const OUTLINES: &str = "(outlines)";

/// The declared fields of one resource, less those that every resource has.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Fields(pub Vec<(&'static str, Value)>);

macro_rules! getter {
    ($name:ident, $variant:ident, $type:ty, |$value:ident| $result:expr) => {
        pub fn $name(&self, field: &str) -> Option<$type> {
            match self.get(field)? {
                Value::$variant($value) => Some($result),
                _ => None,
            }
        }
    };
}

impl Fields {
    pub fn get(&self, field: &str) -> Option<&Value> {
        note_use(field);
        self.0.iter().find(|(name, _)| *name == field).map(|(_, value)| value)
    }

    pub fn has(&self, field: &str) -> bool {
        self.get(field).is_some()
    }

    /// Whether the field reads the world, and is not rendered yet.
    pub fn is_deferred(&self, field: &str) -> bool {
        self.get(field) == Some(&Value::Deferred)
    }

    /// The maps and keys of a nested field that reads the world, as far as they are known at load. The rest is null.
    pub fn outline(&self, field: &str) -> Option<&Nested> {
        self.0
            .iter()
            .find_map(|(name, value)| match value {
                Value::Nested(Nested::Map(pairs)) if *name == OUTLINES => pairs.iter().find(|(of, _)| of == field),
                _ => None,
            })
            .map(|(_, outline)| outline)
    }

    pub fn set_outlines(&mut self, outlines: Vec<(String, Nested)>) {
        self.0.extend((!outlines.is_empty()).then_some((OUTLINES, Value::Nested(Nested::Map(outlines)))));
    }

    /// The fields that the site gives, without the outlines.
    pub fn declared(&self) -> impl Iterator<Item = (&'static str, &Value)> {
        self.0.iter().filter(|(name, _)| *name != OUTLINES).map(|(name, value)| (*name, value))
    }

    pub fn any_deferred(&self) -> bool {
        self.0.iter().any(|(_, value)| *value == Value::Deferred)
    }

    pub fn with(mut self, field: &'static str, value: Value) -> Self {
        self.0.retain(|(name, _)| *name != field);
        self.0.push((field, value));
        self
    }

    /// A uid or a gid. The largest number means "no change" to the kernel.
    pub fn account_id(&self, field: &'static str) -> Result<Option<u32>, FieldError> {
        let id = self.int(field).map(|id| u32::try_from(id).ok().filter(|id| *id != u32::MAX).ok_or(()));
        id.transpose().map_err(|()| FieldError::at(field, format!("`{field}` must be from 0 to {}", u32::MAX - 1)))
    }

    getter!(text, Text, &str, |value| value);
    getter!(bool, Bool, bool, |value| *value);
    getter!(int, Int, i64, |value| *value);
    getter!(mode, Mode, Mode, |value| *value);
    getter!(duration, Duration, Duration, |value| *value);
    getter!(list, List, &[String], |value| value);
    getter!(map, Map, &[(String, String)], |value| value);
    getter!(nested, Nested, &Nested, |value| value);
    getter!(body, Body, &Body, |value| value);
}

/// A kind's objection to a declaration. It is shown at the field, or at the name when there is none.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FieldError {
    pub field: Option<&'static str>,
    pub message: String,
}

impl FieldError {
    pub fn at(field: &'static str, message: impl Into<String>) -> Self {
        note_use(field);
        Self { field: Some(field), message: message.into() }
    }

    pub fn whole(message: impl Into<String>) -> Self {
        Self { field: None, message: message.into() }
    }
}

#[cfg(test)]
thread_local! {
    /// The names that fields were asked for by, so that a test can hold each kind to its schema.
    pub static FIELD_NAMES_USED: std::cell::RefCell<std::collections::BTreeSet<String>> = Default::default();
}

fn note_use(_field: &str) {
    #[cfg(test)]
    FIELD_NAMES_USED.with_borrow_mut(|names| names.insert(_field.to_owned()));
}
