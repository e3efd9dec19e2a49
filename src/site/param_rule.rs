//! What a param takes: its type, and the limits and parts that a module may add to that.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use regex::Regex;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::document::{Pairs, Reader, get, names, take};
use super::yaml::{Data, Key, Yaml};
use super::{keys, shape};
use crate::model::Value;
use crate::render::{Datum, computed_later, is_pending, value};
use crate::source::did_you_mean;

/// It reaches the computation that applies it as JSON, and so is part of a module's digest.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Rule {
    /// One of [`keys::PARAM_TYPES`].
    pub type_name: String,
    pattern: Option<Pattern>,
    min: Option<i64>,
    max: Option<i64>,
    each: Option<Box<Rule>>,
    fields: Option<Vec<MapField>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct MapField {
    name: String,
    rule: Rule,
    is_required: bool,
    default: Json,
}

/// A regular expression that must match a whole text.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
struct Pattern {
    written: String,
    whole: Regex,
}

impl TryFrom<String> for Pattern {
    type Error = regex::Error;

    fn try_from(written: String) -> Result<Self, regex::Error> {
        // Alone first, since `a)|(b` would be valid inside the anchors.
        Regex::new(&written)?;
        Ok(Self { whole: Regex::new(&format!(r"\A(?:{written})\z"))?, written })
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        pattern.written
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.written == other.written
    }
}

impl Reader<'_> {
    /// Reads the declaration of the param, item or field that `key` names. It gives the rule, which is `None` after an
    /// error, and the `default`.
    pub fn rule(&mut self, key: &Key, path: &str, value: Yaml) -> (Option<Rule>, Option<Yaml>) {
        let before = self.faults.count();
        let mut pairs = match value.data {
            Data::Scalar(_) => vec![(Key::named(keys::PARAM_TYPE.name, value.span), value)],
            _ => self.map(value, "a param", "`type`, `default` and `doc`").unwrap_or_default(),
        };
        let known = [keys::PARAM_TYPE.name, keys::PARAM_DEFAULT.name, keys::PARAM_DOC.name].into_iter();
        let known = known.chain(names(keys::PARAM_LIMITS)).chain([keys::PARAM_EACH.name, keys::PARAM_FIELDS.name]);
        self.only(&mut pairs, known, || format!("the param `{path}`"));
        self.literal(&pairs, &keys::PARAM_DOC);
        let default = pairs.iter().find(|(key, _)| &*key.name.text == keys::PARAM_DEFAULT.name);
        let default = default.map(|(_, value)| value.clone());
        let Some(Value::Text(type_name)) = self.literal(&pairs, &keys::PARAM_TYPE) else {
            if self.faults.count() == before {
                let help = format!("give it one of {}", keys::PARAM_TYPES.join(", "));
                self.fault(key.span, format!("the param `{path}` has no `type`"), help);
            }
            return (None, default);
        };
        self.refuse_what_does_not_fit(&pairs, path, &type_name);
        let [pattern, min, max] = [0, 1, 2].map(|index| self.literal(&pairs, &keys::PARAM_LIMITS[index]));
        let [min, max] = [min, max].map(|limit| if let Some(Value::Int(limit)) = limit { Some(limit) } else { None });
        let pattern = match pattern {
            Some(Value::Text(written)) => Pattern::try_from(written)
                .map_err(|error| self.fault(key.span, format!("the `match` of `{path}` is not valid: {error}"), None))
                .ok(),
            _ => None,
        };
        let each = take(&mut pairs, keys::PARAM_EACH.name).and_then(|each| self.each(key, path, each));
        let fields = take(&mut pairs, keys::PARAM_FIELDS.name).map(|fields| self.map_fields(path, fields));
        (Some(Rule { type_name, pattern, min, max, each, fields }), default)
    }

    fn refuse_what_does_not_fit(&mut self, pairs: &Pairs, path: &str, type_name: &str) {
        let unfit: &[&str] = match type_name {
            "string" => &["min", "max", "each", "fields"],
            "int" => &["match", "each", "fields"],
            "list" => &["match", "fields"],
            "map" if get(pairs, keys::PARAM_FIELDS.name).is_some() => &["match", "min", "max", "each"],
            "map" => &[],
            _ => &["match", "min", "max", "each", "fields"],
        };
        for (key, _) in pairs.iter().filter(|(key, _)| unfit.contains(&&*key.name.text)) {
            let what = if type_name == "map" { "map with `fields`" } else { type_name };
            self.fault(key.span, format!("`{}` means nothing for `{path}`, whose type is {what}", key.name.text), None);
        }
    }

    fn each(&mut self, key: &Key, path: &str, each: Yaml) -> Option<Box<Rule>> {
        let (rule, default) = self.rule(key, &format!("{path}.*"), each);
        if let Some(default) = default {
            self.fault(default.span, "`each` cannot have a `default`", None);
        }
        rule.map(Box::new)
    }

    fn map_fields(&mut self, path: &str, fields: Yaml) -> Vec<MapField> {
        let mut found = Vec::new();
        for (key, value) in self.map(fields, "`fields`", "names to types").unwrap_or_default() {
            let (name, path) = (key.name.text.to_string(), format!("{path}.{}", key.name.text));
            let (Some(rule), default) = self.rule(&key, &path, value) else { continue };
            let is_required = default.is_none();
            let default = default.filter(|default| !default.is_null()).and_then(|default| {
                let checked = rule.apply(&path, &shape::literal(&default));
                checked.map_err(|message| self.fault(default.span, message, None)).ok()
            });
            found.push(MapField { name, rule, is_required, default: default.as_ref().map_or(Json::Null, value::json) });
        }
        found
    }
}

/// Takes a value, then the param's name, its encoded rule and whether it is optional.
pub(super) fn check(inputs: &[Datum]) -> Result<Datum, String> {
    let [given, name, rule, optional] = inputs else { unreachable!("whoever defers a check gives four inputs") };
    if given.is_none() && optional.is_true() {
        return Ok(given.clone());
    }
    let rule = Rule::decode(rule.as_str().unwrap_or_default());
    let rule = rule.map_err(|error| format!("the param `{name}` cannot be checked: {error}"))?;
    rule.apply(name.as_str().unwrap_or_default(), given)
}

impl Rule {
    /// A rule that is only a type is that type's name, which is what the digests of stored revisions hold.
    pub fn encode(&self) -> String {
        if *self == Self::of_type(&self.type_name) {
            return self.type_name.clone();
        }
        serde_json::to_string(self).expect("a rule is plain data")
    }

    /// Its patterns are slow to compile, and `validate` and `diff` apply one rule for every node.
    fn decode(encoded: &str) -> serde_json::Result<Rc<Self>> {
        const MOST_REMEMBERED: usize = 256;
        thread_local! {
            static DECODED: RefCell<HashMap<String, Rc<Rule>>> = RefCell::default();
        }
        if keys::PARAM_TYPES.contains(&encoded) {
            return Ok(Rc::new(Self::of_type(encoded)));
        }
        DECODED.with_borrow_mut(|decoded| {
            if let Some(rule) = decoded.get(encoded) {
                return Ok(rule.clone());
            }
            if decoded.len() == MOST_REMEMBERED {
                decoded.clear();
            }
            let rule = Rc::new(serde_json::from_str(encoded)?);
            decoded.insert(encoded.to_owned(), Rc::clone(&rule));
            Ok(rule)
        })
    }

    pub fn of_type(type_name: &str) -> Self {
        Self { type_name: type_name.to_owned(), ..Self::default() }
    }

    /// The value with the types of its parts, and their defaults filled in. Text that spells a number or a boolean
    /// becomes one, since that is all that a key of the world or a template with text around it can give.
    pub fn apply(&self, path: &str, given: &Datum) -> Result<Datum, String> {
        // A part that reads the world is checked when it is rendered.
        if is_pending(given)
            && let Some(later) = computed_later(given, check, &[path.into(), self.encode().into(), false.into()])
        {
            return Ok(later);
        }
        let text = value::text(given).filter(|_| !given.is_none());
        let refuse = |wanted: &str| {
            let found = match &text {
                _ if given.is_none() => "null".to_owned(),
                Some(text) => excerpt(text),
                None => shape::noun(given).to_owned(),
            };
            format!("the param `{path}` takes {wanted}, not {found}")
        };
        let word = text.as_deref().map(str::trim);
        match self.type_name.as_str() {
            "int" => {
                let number = word.and_then(whole_number).ok_or_else(|| refuse("a whole number"))?;
                self.unmet_limit(number).map_or(Ok(number.into()), |limit| Err(refuse(&limit)))
            }
            "bool" => word.and_then(value::boolean).map(Datum::from).ok_or_else(|| refuse("true or false")),
            "list" if value::is_list(given) => self.list(path, given),
            "list" => Err(refuse("a list")),
            "map" if value::pairs(given).is_some() => self.map(path, given),
            "map" => Err(refuse("a map")),
            _ => {
                let text = text.as_deref().ok_or_else(|| refuse("a single value"))?;
                let unmet = self.unmet_pattern(text);
                unmet.map_or(Ok(text.into()), |pattern| Err(refuse(&format!("text that matches `{pattern}`"))))
            }
        }
    }

    fn unmet_pattern(&self, text: &str) -> Option<&str> {
        self.pattern.as_ref().filter(|pattern| !pattern.whole.is_match(text)).map(|pattern| pattern.written.as_str())
    }

    fn unmet_limit(&self, number: i64) -> Option<String> {
        let low = self.min.filter(|min| number < *min).map(|min| format!("at least {min}"));
        low.or(self.max.filter(|max| number > *max).map(|max| format!("at most {max}")))
    }

    fn check_count(&self, path: &str, given: &Datum) -> Result<(), String> {
        let count = value::items(given).count();
        let unmet = self.unmet_limit(count as i64);
        unmet.map_or(Ok(()), |limit| Err(format!("the param `{path}` has {count} entries, and takes {limit}")))
    }

    fn list(&self, path: &str, given: &Datum) -> Result<Datum, String> {
        self.check_count(path, given)?;
        let Some(each) = &self.each else { return Ok(given.clone()) };
        value::items(given).enumerate().map(|(index, item)| each.entry(&format!("{path}[{index}]"), &item)).collect()
    }

    /// An entry that is only a name, as in `roles: {app: }`, has the defaults of all its fields.
    fn entry(&self, path: &str, given: &Datum) -> Result<Datum, String> {
        if given.is_none() && self.fields.is_some() { self.map(path, given) } else { self.apply(path, given) }
    }

    fn map(&self, path: &str, given: &Datum) -> Result<Datum, String> {
        let named = |(key, item): (Datum, Datum)| (value::text(&key).unwrap_or_default(), item);
        let entries = value::pairs(given).into_iter().flatten().map(named);
        if let Some(fields) = &self.fields {
            return with_fields(fields, path, entries.collect());
        }
        self.check_count(path, given)?;
        if self.pattern.is_none() && self.each.is_none() {
            return Ok(given.clone());
        }
        let checked = entries.map(|(name, item)| {
            if let Some(pattern) = self.unmet_pattern(&name) {
                return Err(format!("the param `{path}` takes names that match `{pattern}`, not {}", excerpt(&name)));
            }
            let item = self.each.as_ref().map_or(Ok(item.clone()), |each| each.entry(&format!("{path}.{name}"), &item));
            Ok((Datum::from(name), item?))
        });
        Ok(Datum::from_pairs(checked.collect::<Result<Vec<_>, String>>()?))
    }
}

fn with_fields(fields: &[MapField], path: &str, given: BTreeMap<String, Datum>) -> Result<Datum, String> {
    let known = || fields.iter().map(|field| field.name.as_str());
    if let Some(unknown) = given.keys().find(|name| !known().any(|field| field == *name)) {
        let all = || format!("these are known: {}", known().collect::<Vec<_>>().join(", "));
        let help = did_you_mean(unknown, known()).unwrap_or_else(all);
        return Err(format!("the param `{path}` has no field `{unknown}`; {help}"));
    }
    let checked = fields.iter().map(|MapField { name, rule, is_required, default }| {
        let value = match given.get(name).filter(|value| !value.is_none()) {
            Some(value) => rule.apply(&format!("{path}.{name}"), value)?,
            None if *is_required => return Err(format!("the param `{path}` needs the field `{name}`")),
            None => from_json(default),
        };
        Ok((Datum::from(name.as_str()), value))
    });
    Ok(Datum::from_pairs(checked.collect::<Result<Vec<_>, String>>()?))
}

fn from_json(json: &Json) -> Datum {
    match json {
        Json::Null => Datum::from(()),
        Json::Bool(truth) => Datum::from(*truth),
        Json::Number(number) => value::typed(&number.to_string()),
        Json::String(text) => Datum::from(text.as_str()),
        Json::Array(items) => items.iter().map(from_json).collect(),
        Json::Object(pairs) => {
            Datum::from_pairs(pairs.iter().map(|(name, item)| (Datum::from(name.as_str()), from_json(item))))
        }
    }
}

fn excerpt(text: &str) -> String {
    format!("{:?}", text.chars().take(80).collect::<String>())
}

/// `0644` is refused, since its author may mean it as octal.
fn whole_number(word: &str) -> Option<i64> {
    word.parse().ok().filter(|number: &i64| number.to_string() == word)
}
