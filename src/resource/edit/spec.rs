//! The fields of an `edit`, checked and parsed, and the keys that it claims.

use std::path::{Path, PathBuf};

use super::document::{Action, Actions};
use super::formats::Format;
use super::tree::DEEPEST;
use super::value::{Value, dotted};
use crate::model::{Field, FieldError, Fields, Merging, Nested, Shape};
use crate::resource::program::{VALIDATE, Validator};
use crate::resource::{Ownership, Thing, path};

pub const KIND: &str = "edit";

pub const FIELDS: &[Field] = &[
    Field::new("path", Shape::Text, "The absolute path of the file."),
    Field::new("format", Shape::Keyword(Format::NAMES), "The file's format. The default follows from its extension."),
    Field::new("set", Shape::Nested, "The keys to set, as nested maps."),
    Field::new("unset", Shape::Nested, "The keys to remove: a list of names, or maps that lead to such lists."),
    VALIDATE,
    Field::new("sensitive", Shape::Bool, "Hides the values everywhere, and makes 0600 the mode of a new file.")
        .merging(Merging::AnyTrue),
];

#[derive(Debug)]
pub struct Spec {
    pub path: PathBuf,
    pub format: Format,
    /// `set` and `unset` together.
    pub action: Action,
    pub validator: Option<Validator>,
}

pub fn file(fields: &Fields) -> Result<(String, Format), FieldError> {
    let typed = fields.text("path").ok_or_else(|| FieldError::whole("an edit needs the `path` of its file"))?;
    let path = path::canonical(typed).map_err(|cause| FieldError::at("path", cause))?;
    let format = fields.text("format").map_or_else(|| Format::of(Path::new(&path)), Format::named);
    let unknown = || format!("this name does not tell the file's format; add `format`: {}", Format::NAMES.join(", "));
    Ok((path, format.ok_or_else(|| FieldError::at("path", unknown()))?))
}

pub fn parse(fields: &Fields) -> Result<Spec, Vec<FieldError>> {
    let (path, format) = file(fields).map_err(|error| vec![error])?;
    let mut errors = Vec::new();
    let action = action(fields, Some(format)).map_err(|error| errors.push(error)).unwrap_or(Action::Remove);
    let validator = Validator::parse(fields, &mut errors);
    path::verdict(errors).map(|()| Spec { path: path.into(), format, action, validator })
}

/// Each key that it sets or unsets is its own, and it shares the maps on the way to them. A value that reads the world
/// may turn out to be a map, so all that could be under its key is claimed with it.
pub fn claims(path: &str, format: Format, fields: &Fields) -> Result<Vec<Ownership>, FieldError> {
    fn add<'a>(file: &str, key: &mut Vec<&'a str>, action: &'a Action, claims: &mut Vec<Ownership>) {
        let name = if key.is_empty() { "the keys".to_owned() } else { format!("the key {}", dotted(key)) };
        let shared = match action {
            Action::Within(_) => Some("map"),
            Action::Remove => Some("unset"),
            _ => None,
        };
        claims.push(Ownership { thing: Thing::Named(format!("{name} of {file}")), aspect: "key", shared });
        let Action::Within(actions) = action else { return };
        for (name, action) in actions {
            key.push(name);
            add(file, key, action, claims);
            key.pop();
        }
    }
    let thing = Thing::Named(format!("the format of {path}"));
    let mut claims = vec![Ownership { thing, aspect: "format", shared: Some(format.name()) }];
    add(path, &mut Vec::new(), &action(fields, None)?, &mut claims);
    Ok(claims)
}

/// With no `format`, the values are left out and may be unknown.
fn action(fields: &Fields, format: Option<Format>) -> Result<Action, FieldError> {
    let set = if fields.is_deferred("set") { fields.outline("set") } else { fields.nested("set") };
    let mut action = match set {
        None if !fields.has("unset") => return Err(FieldError::whole("an edit needs `set`, `unset` or both")),
        None => Action::Within(Actions::new()),
        Some(Nested::List(_)) => return Err(FieldError::at("set", "`set` takes a map of keys and values, not a list")),
        Some(set) => setting(&mut Vec::new(), set, format).map_err(|cause| FieldError::at("set", cause))?,
    };
    if let (Some(unset), Action::Within(actions)) = (fields.nested("unset"), &mut action) {
        unsetting(&mut Vec::new(), unset, actions).map_err(|cause| FieldError::at("unset", cause))?;
    }
    Ok(action)
}

fn setting<'a>(key: &mut Vec<&'a str>, declared: &'a Nested, format: Option<Format>) -> Result<Action, String> {
    let admit = |format: Format, value: Result<Value, String>| {
        value.and_then(|value| format.syntax().admit(key, value)).map_err(|cause| format!("`{}` {cause}", dotted(key)))
    };
    let Nested::Map(pairs) = declared else {
        return format.map_or(Ok(Value::Null), |format| admit(format, value(declared, format))).map(Action::Put);
    };
    if key.len() == DEEPEST {
        return Err(format!("`set` is nested deeper than the limit of {DEEPEST} levels"));
    }
    format.filter(|_| !key.is_empty()).map(|format| admit(format, Ok(Value::EMPTY_MAP))).transpose()?;
    let mut actions = Actions::new();
    for (name, inner) in pairs {
        key.push(name);
        actions.insert(name.clone(), setting(key, inner, format)?);
        key.pop();
    }
    Ok(Action::Within(actions))
}

fn value(declared: &Nested, format: Format) -> Result<Value, String> {
    Ok(match declared {
        Nested::Null => Value::Null,
        Nested::Bool(truth) => Value::Bool(*truth),
        Nested::Number(number) => Value::Number(number.clone()),
        Nested::Text(text) => Value::Text(text.clone()),
        Nested::Unquoted(text) => format.syntax().unquoted(text)?,
        Nested::List(items) => Value::List(items.iter().map(|item| value(item, format)).collect::<Result<_, _>>()?),
        Nested::Map(pairs) => {
            let pair = |(key, item): &(String, Nested)| Ok((key.clone(), value(item, format)?));
            Value::Map(pairs.iter().map(pair).collect::<Result<_, String>>()?)
        }
    })
}

/// Adds the removals in `declared` to the actions of the map at `key`.
fn unsetting(key: &mut Vec<String>, declared: &Nested, actions: &mut Actions) -> Result<(), String> {
    let both = |key: &[String]| format!("`{}` is both set and unset", dotted(key));
    let name = match declared {
        Nested::List(several) => return several.iter().try_for_each(|one| unsetting(key, one, actions)),
        Nested::Map(pairs) => {
            for (name, inner) in pairs {
                key.push(name.clone());
                let mut removals = Actions::new();
                match actions.get_mut(name) {
                    Some(Action::Within(known)) => unsetting(key, inner, known)?,
                    Some(Action::Remove) => {}
                    Some(_) => return Err(both(key)),
                    None => unsetting(key, inner, &mut removals)?,
                }
                actions.extend((!removals.is_empty()).then(|| (name.clone(), Action::Within(removals))));
                key.pop();
            }
            return Ok(());
        }
        Nested::Null => return Err("a name is missing; list the keys to remove, as in {client: [port]}".into()),
        Nested::Bool(truth) => truth.to_string(),
        Nested::Number(name) | Nested::Text(name) | Nested::Unquoted(name) => name.clone(),
    };
    match actions.insert(name.clone(), Action::Remove).and_then(|earlier| earlier.value()) {
        Some(_) => Err(both(&[&key[..], &[name]].concat())),
        None => Ok(()),
    }
}
