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
    List(Vec<Nested>),
    Map(Vec<(String, Nested)>),
}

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
