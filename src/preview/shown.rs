//! A resource's fields and a node's settings as plain values, for people and for JSON.

use std::collections::BTreeSet;
use std::io::Read;
use std::time::Duration;

use serde_json::{Value as Json, json};

use super::stand_ins::{self, Assumed, Opener};
use crate::compile::Described;
use crate::model::{Blobs, Body, Digest, Id, Nested, Settings, Value};

/// The one name for the fields that give a file its bytes, so that going from one to another is no change.
pub const CONTENT: &str = "content";

#[derive(Clone, Debug, PartialEq)]
pub enum Shown {
    Plain(Json),
    Bytes(Body),
}

#[derive(Clone, Debug)]
pub struct ShownField {
    pub name: &'static str,
    pub value: Shown,
    /// If it reads the world: its template, and a digest of that with all that it names.
    pub template: Option<(String, Digest)>,
    pub assumed: Assumed,
    /// Why `value` is only its template.
    pub unrendered: Option<String>,
}

impl ShownField {
    fn plain(name: &'static str, value: Json) -> Self {
        Self { name, value: Shown::Plain(value), template: None, assumed: Assumed::default(), unrendered: None }
    }
}

/// The kind's own fields, then those that every resource has and that are not at their defaults.
pub fn fields_of(resource: &Described, opener: Option<&Opener>) -> Vec<ShownField> {
    let own = resource.fields.declared().filter_map(|(name, value)| own_field(resource, name, value, opener));
    let options = resource.options;
    let ids = |ids: &BTreeSet<Id>| (!ids.is_empty()).then(|| json!(ids));
    let common = [
        ("after", ids(&resource.after)),
        ("notify", ids(&resource.notify)),
        ("timeout", options.timeout.map(duration)),
        ("enforce", (!options.enforce).then_some(json!(false))),
        ("keep", options.keep.then_some(json!(true))),
    ];
    let common = common.into_iter().filter_map(|(name, value)| Some(ShownField::plain(name, value?)));
    let when = resource.conditions_digest().map(|digest| {
        let written = resource.conditions().join(" and ");
        ShownField { template: Some((written.clone(), digest)), ..ShownField::plain("when", json!(written)) }
    });
    own.chain(common).chain(when).collect()
}

fn own_field(resource: &Described, name: &'static str, value: &Value, opener: Option<&Opener>) -> Option<ShownField> {
    let (rendered, assumed) = match value {
        Value::Deferred => stand_ins::render(resource, name, opener),
        fixed => (Ok(Some(fixed.clone())), Assumed::default()),
    };
    let template = resource.template_of(name);
    let written = || template.as_ref().map_or("<known on the node>", |(text, _)| text);
    let value = match &rendered {
        Ok(Some(value)) => shown(value),
        Ok(None) => Shown::Plain(Json::Null),
        Err(_) if matches!(name, CONTENT | "template") => Shown::Bytes(Body::inline(written().as_bytes())),
        Err(_) => Shown::Plain(json!(written())),
    };
    let name = if matches!((name, &value), ("template" | "source", Shown::Bytes(_))) { CONTENT } else { name };
    Some(ShownField { name, value, template, assumed, unrendered: rendered.err() })
}

fn duration(time: Duration) -> Json {
    json!(humantime::format_duration(time).to_string())
}

fn shown(value: &Value) -> Shown {
    Shown::Plain(match value {
        Value::Body(body) => return Shown::Bytes(body.clone()),
        Value::Text(text) => json!(text),
        Value::Bool(truth) => json!(truth),
        Value::Int(number) => json!(number),
        Value::Mode(mode) => json!(mode.to_string()),
        Value::Duration(time) => duration(*time),
        Value::List(items) => json!(items),
        Value::Map(pairs) => pairs.iter().map(|(key, value)| (key.clone(), json!(value))).collect(),
        Value::Nested(nested) => of_nested(nested),
        Value::Deferred => Json::Null,
    })
}

fn of_nested(nested: &Nested) -> Json {
    match nested {
        Nested::Null => Json::Null,
        Nested::Bool(truth) => json!(truth),
        Nested::Number(text) => text.parse().unwrap_or_else(|_| json!(text)),
        Nested::Text(text) | Nested::Unquoted(text) => json!(text),
        Nested::List(items) => items.iter().map(of_nested).collect(),
        Nested::Map(pairs) => pairs.iter().map(|(key, item)| (key.clone(), of_nested(item))).collect(),
    }
}

/// The bytes of a body, or a description of them if there are more than `most` or they cannot be read.
pub fn bytes_of(body: &Body, blobs: &dyn Blobs, most: u64) -> Result<Vec<u8>, String> {
    let described = |why: &str| format!("{} bytes ({}), {why}", body.content.len, body.content.digest.short());
    if body.content.len > most {
        return Err(described("too large to show"));
    }
    let mut bytes = Vec::new();
    let read = body.open(blobs).and_then(|mut reader| reader.read_to_end(&mut bytes));
    read.map(|_| bytes).map_err(|error| described(&format!("which cannot be read: {error}")))
}

/// The settings that have a value, by names such as `rollout.soak`.
pub fn settings_of(settings: &Settings) -> Vec<(String, Json)> {
    fn add(name: String, value: Json, all: &mut Vec<(String, Json)>) {
        match value {
            Json::Null => {}
            Json::Object(_) if let Ok(time) = serde_json::from_value(value.clone()) => all.push((name, duration(time))),
            Json::Object(parts) => {
                let dot = if name.is_empty() { "" } else { "." };
                parts.into_iter().for_each(|(part, value)| add(format!("{name}{dot}{part}"), value, all));
            }
            other => all.push((name, other)),
        }
    }
    let (mut all, mut stored) = (Vec::new(), serde_json::to_value(settings).unwrap_or_default());
    stored["window"] = json!(settings.window.as_ref().map(ToString::to_string));
    add(String::new(), stored, &mut all);
    all
}
