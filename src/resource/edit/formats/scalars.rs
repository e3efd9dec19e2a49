//! Single values, as several formats write them.

use crate::resource::edit::value::Value;

/// An unquoted word in a format that has types, but fewer ways to write them than YAML has.
pub fn number_or_refusal(word: &str) -> Result<Value, String> {
    match serde_json::from_str::<serde_json::Number>(word) {
        Ok(_) => Ok(Value::Number(word.to_owned())),
        Err(_) => {
            Err(format!("is {word}, which may or may not be text; put it in quotes, or write true, false or a number"))
        }
    }
}

/// A single value in a format that has only text.
pub fn as_text(value: &Value) -> Option<String> {
    match value {
        Value::Bool(truth) => Some(truth.to_string()),
        Value::Number(text) | Value::Text(text) | Value::Verbatim(text) => Some(text.clone()),
        Value::Null | Value::List(_) | Value::Map(_) => None,
    }
}
