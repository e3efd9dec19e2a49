//! What a key holds, in any format.

use std::collections::HashMap;
use std::fmt::Write;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Value {
    Null,
    Bool(bool),
    Number(String),
    Text(String),
    List(Vec<Value>),
    Map(Vec<(String, Value)>),
    /// What only the file's own reader can work out, such as a YAML alias or a shell's `$HOME`, as it is written.
    Verbatim(String),
}

/// The order of a map does not count, and neither does the spelling of a fraction.
impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        let fraction = |number: &str| number.parse::<f64>().ok().filter(|_| number.contains(['.', 'e', 'E']));
        match (self, other) {
            (Self::Null, Self::Null) => true,
            (Self::Bool(one), Self::Bool(other)) => one == other,
            (Self::Number(one), Self::Number(other)) => {
                one == other || fraction(one).is_some_and(|one| Some(one) == fraction(other))
            }
            (Self::Text(one), Self::Text(other)) | (Self::Verbatim(one), Self::Verbatim(other)) => one == other,
            (Self::List(one), Self::List(other)) => one == other,
            (Self::Map(one), Self::Map(other)) => {
                let by_key: HashMap<_, _> = other.iter().map(|(key, value)| (key, value)).collect();
                one.len() == other.len() && one.iter().all(|(key, value)| by_key.get(key) == Some(&value))
            }
            _ => false,
        }
    }
}

/// How a format writes a value on one line.
pub struct Notation {
    pub key: fn(&str) -> String,
    pub text: fn(&str) -> String,
    /// Between a key and its value.
    pub colon: &'static str,
    pub comma: &'static str,
    /// Inside the braces of a map that has keys.
    pub padding: &'static str,
}

/// For diffs, whatever the format.
const SHOWN: Notation = Notation { key: bare_or_quoted, text: quoted, colon: ": ", comma: ", ", padding: "" };

impl Notation {
    pub fn value(&self, value: &Value) -> String {
        match value {
            Value::Null => "null".to_owned(),
            Value::Bool(truth) => truth.to_string(),
            Value::Number(written) | Value::Verbatim(written) => written.clone(),
            Value::Text(text) => (self.text)(text),
            Value::List(items) => {
                format!("[{}]", items.iter().map(|item| self.value(item)).collect::<Vec<_>>().join(self.comma))
            }
            Value::Map(pairs) if pairs.is_empty() => "{}".to_owned(),
            Value::Map(pairs) => format!("{{{}}}", self.pairs(pairs)),
        }
    }

    pub fn pair(&self, key: &str, value: &Value) -> String {
        format!("{}{}{}", (self.key)(key), self.colon, self.value(value))
    }

    /// What goes between a map's braces.
    pub fn pairs(&self, pairs: &[(String, Value)]) -> String {
        let pairs: Vec<_> = pairs.iter().map(|(key, value)| self.pair(key, value)).collect();
        format!("{0}{1}{0}", self.padding, pairs.join(self.comma))
    }
}

impl Value {
    pub const EMPTY_MAP: Self = Self::Map(Vec::new());

    /// The value of a key that may be on several lines. Lines that all say the same count as one.
    pub fn of_lines(mut values: Vec<Self>) -> Self {
        let agree = values.first().is_some_and(|first| values.iter().all(|value| value == first));
        if agree { values.swap_remove(0) } else { Self::List(values) }
    }

    /// It is a list or a map, and is not empty.
    pub fn has_parts(&self) -> bool {
        matches!(self, Self::List(items) if !items.is_empty()) || matches!(self, Self::Map(pairs) if !pairs.is_empty())
    }

    pub fn shown(&self) -> String {
        SHOWN.value(self)
    }
}

/// In double quotes, with only those escapes that JSON, TOML and YAML all have.
pub fn quoted(text: &str) -> String {
    let mut quoted = String::from('"');
    for letter in text.chars() {
        match letter {
            '"' | '\\' => quoted.extend(['\\', letter]),
            '\n' => quoted += "\\n",
            '\t' => quoted += "\\t",
            _ if needs_escape(letter) => drop(write!(quoted, "\\u{:04x}", u32::from(letter))),
            _ => quoted.push(letter),
        }
    }
    quoted + "\""
}

fn needs_escape(letter: char) -> bool {
    letter.is_control() || matches!(letter, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

/// In the sort of quotes that `old` starts with, if it has any and they can hold the text.
pub fn quoted_like(old: &[u8], text: &str) -> Option<String> {
    match old.first()? {
        b'\'' if !text.contains(|letter| letter == '\'' || needs_escape(letter)) => Some(format!("'{text}'")),
        b'\'' | b'"' => Some(quoted(text)),
        _ => None,
    }
}

pub fn bare_or_quoted(key: &str) -> String {
    let is_bare = !key.is_empty() && key.chars().all(|letter| letter.is_ascii_alphanumeric() || "_-".contains(letter));
    if is_bare { key.to_owned() } else { quoted(key) }
}

/// The way to a key, as in `mysqld.port`.
pub fn dotted(path: &[impl AsRef<str>]) -> String {
    path.iter().map(|key| bare_or_quoted(key.as_ref())).collect::<Vec<_>>().join(".")
}
