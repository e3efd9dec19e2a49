//! Describes a file as an edit that sets each of its keys to what it holds now.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};

use super::file::Found;
use super::formats::Format;
use super::spec::KIND;
use super::tree::Entry;
use super::value::{Value, dotted};
use crate::model::yaml::Dialect::Site;
use crate::resource::{AdoptedFields, Adoption, path};

/// A key with one of these in its name may hold a secret.
const SECRET_WORDS: [&str; 7] = ["pass", "secret", "token", "credential", "private", "apikey", "psk"];

/// An edit's label says nothing about the host, so `name` is the path of the file.
pub fn adopt(name: &str, adoption: &mut Adoption) -> Result<()> {
    let path = path::canonical(name).map_err(|_| anyhow!("name an edit by its file, as in edit:/etc/mysql/my.cnf"))?;
    let file = Found::read(Path::new(&path))?;
    let is_private = file.stat.context("nothing is there")?.mode.bits() & 0o004 == 0;
    ensure!(
        !is_private || adoption.with_secrets,
        "not everybody may read it, so it may hold secrets; add --with-secrets"
    );
    let named = Format::of(Path::new(&path));
    let format = named.unwrap_or(if path.starts_with("/etc/default/") { Format::Env } else { Format::Ini });
    let document = file.parse(format)?;
    let set = Reader { path: &path, format, adoption }.map(&mut Vec::new(), &document.root);
    ensure!(!set.is_empty(), "it has no key that an edit could set");
    let mut fields = AdoptedFields::default().text("path", &path);
    if named.is_none() {
        fields = fields.plain("format", format.name());
    }
    if is_private {
        fields = fields.plain("sensitive", true);
    }
    adoption.declare(KIND, &path[1..].replace('/', "-"), fields.plain("set", set));
    Ok(())
}

struct Reader<'a> {
    path: &'a str,
    format: Format,
    adoption: &'a mut Adoption,
}

impl Reader<'_> {
    /// The keys of the map at `key`, each on a new line.
    fn map<'e>(&mut self, key: &mut Vec<&'e str>, map: &'e Entry) -> String {
        let indent = "  ".repeat(3 + key.len());
        let mut yaml = String::new();
        for (name, entry) in map.entries() {
            key.push(name);
            let value = if entry.entries().next().is_some() {
                self.map(key, entry)
            } else {
                self.leaf(key, entry).map(|value| format!(" {value}")).unwrap_or_else(|why| {
                    self.adoption.leave_out(format_args!("{} of {}", dotted(key), self.path), why);
                    String::new()
                })
            };
            yaml.extend((!value.is_empty()).then(|| format!("\n{indent}{}{value}", Site.key(name, &indent))));
            key.pop();
        }
        yaml
    }

    fn leaf(&self, key: &[&str], entry: &Entry) -> Result<String, &'static str> {
        let value = entry.value();
        let name = key.last().map(|name| name.to_lowercase().replace(['_', '-'], "")).unwrap_or_default();
        let is_secret = matches!(value, Value::Text(_)) && SECRET_WORDS.iter().any(|word| name.contains(word));
        if is_secret && !self.adoption.with_secrets {
            return Err("it may be a secret; see `holdfast secret set`, or add --with-secrets");
        }
        let is_settable =
            entry.objection.is_none() && self.format.syntax().admit(key, value.clone()).is_ok_and(|same| same == value);
        flow(&value).filter(|_| is_settable).ok_or("an edit cannot set such a value")
    }
}

/// On one line. `None` if a site cannot say it so that it means the same.
fn flow(value: &Value) -> Option<String> {
    Some(match value {
        Value::Null | Value::Bool(_) => value.shown(),
        // A site takes a number with an exponent for text.
        Value::Number(number) if number.contains(['e', 'E']) => return None,
        Value::Number(number) => serde_json::from_str::<serde_json::Number>(number).ok().map(|_| number.clone())?,
        // Without quotes, a word such as `no` would not be text in every format.
        Value::Text(text) if Site.scalar(text) == *text => format!("\"{text}\""),
        Value::Text(text) => Site.scalar(text),
        Value::List(items) => format!("[{}]", items.iter().map(flow).collect::<Option<Vec<_>>>()?.join(", ")),
        Value::Map(pairs) => {
            let pair = |(key, item): &(String, Value)| Some(format!("{}: {}", Site.scalar(key), flow(item)?));
            format!("{{{}}}", pairs.iter().map(pair).collect::<Option<Vec<_>>>()?.join(", "))
        }
        Value::Verbatim(_) => return None,
    })
}
