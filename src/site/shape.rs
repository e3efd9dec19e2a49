//! From YAML to what templates see, and from there to a field's value in the shape that its kind declares.

use std::time::Duration;

use super::yaml::{Data, Scalar, Yaml};
use crate::model::{Body, Field, Nested, Shape, Value};
use crate::render::{Datum, Delimiters, Term, value};
use crate::source::{Fault, Place, Span, did_you_mean};

/// A longer duration could overflow a deadline.
const MAX_DURATION: Duration = Duration::from_secs(100 * 365 * 86_400);

fn scalar(scalar: &Scalar) -> Datum {
    match scalar.plain {
        true if scalar.is_null() => Datum::from(()),
        true => value::typed(&scalar.text),
        false => Datum::from(&*scalar.text),
    }
}

fn key(name: &Scalar) -> Datum {
    if name.is_null() { Datum::from(&*name.text) } else { scalar(name) }
}

/// The value as it stands, templates or not.
pub(super) fn literal(yaml: &Yaml) -> Datum {
    match &yaml.data {
        Data::Scalar(text) => scalar(text),
        Data::List(items) => items.iter().map(literal).collect(),
        Data::Map(pairs) => Datum::from_pairs(pairs.iter().map(|(name, value)| (key(&name.name), literal(value)))),
    }
}

pub(super) fn template(text: &Scalar, span: Span, file: &Place, delimiters: &Delimiters) -> Option<Term> {
    (!text.raw && delimiters.are_in(&text.text)).then(|| Term::Template((*text.text).into(), file.at(span)))
}

pub(super) fn term(yaml: &Yaml, file: &Place, delimiters: &Delimiters) -> Term {
    let fixed = |term: &Term| if let Term::Value(value) = term { Some(value.clone()) } else { None };
    match &yaml.data {
        Data::Scalar(text) => template(text, yaml.span, file, delimiters).unwrap_or_else(|| Term::Value(scalar(text))),
        Data::List(items) => {
            let items: Vec<_> = items.iter().map(|item| term(item, file, delimiters)).collect();
            items.iter().map(fixed).collect::<Option<Datum>>().map_or(Term::List(items), Term::Value)
        }
        Data::Map(pairs) => {
            let name = |name: &super::yaml::Key| {
                template(&name.name, name.span, file, delimiters).unwrap_or_else(|| Term::Value(key(&name.name)))
            };
            let pairs: Vec<_> = pairs.iter().map(|(key, value)| (name(key), term(value, file, delimiters))).collect();
            let values: Option<Vec<_>> = pairs.iter().map(|(key, value)| fixed(key).zip(fixed(value))).collect();
            values.map_or(Term::Map(pairs), |values| Term::Value(Datum::from_pairs(values)))
        }
    }
}

pub(super) fn noun(datum: &Datum) -> &'static str {
    match datum {
        _ if value::is_list(datum) => "a list",
        _ if value::pairs(datum).is_some() => "a map",
        _ if value::text(datum).is_some() => "a single value",
        _ => "bytes or a function",
    }
}

/// `None` for null. The path of a `Source` or a `Tree` comes back as `Text`; a `Template` is given already rendered.
pub(super) fn convert(field: &Field, datum: &Datum, place: &Place) -> Result<Option<Value>, Fault> {
    let name = field.name;
    let wrong = |found: &Datum, wanted: &str| {
        let help = (field.shape == Shape::Inline).then(|| "put quotes around it, or use `| tojson`".to_owned());
        Fault::new(place.clone(), format!("`{name}` takes {wanted}, not {}", noun(found))).help(help)
    };
    let texts = |list: &Datum| {
        let flat = value::items(list).flat_map(|item| match value::is_list(&item) {
            true => value::items(&item).collect(),
            false => vec![item],
        });
        let text = |item: Datum| value::text(&item).ok_or_else(|| wrong(&item, "a list of single values"));
        flat.filter(|item| !item.is_none()).map(text).collect::<Result<Vec<_>, _>>()
    };
    Ok(Some(match field.shape {
        _ if datum.is_none() => return Ok(None),
        Shape::List | Shape::Command if value::is_list(datum) => Value::List(texts(datum)?),
        Shape::Inline | Shape::Template if let Some(bytes) = datum.as_bytes() => Value::Body(Body::inline(bytes)),
        Shape::Nested if value::text(datum).is_none() => {
            Value::Nested(nested(datum).ok_or_else(|| wrong(datum, "maps, lists and single values"))?)
        }
        Shape::Map => {
            let pair = |(key, item): (Datum, Datum)| {
                value::text(&key).zip(value::text(&item)).ok_or_else(|| wrong(&item, "a map of single values"))
            };
            Value::Map(value::pairs(datum).ok_or_else(|| wrong(datum, "a map"))?.map(pair).collect::<Result<_, _>>()?)
        }
        Shape::List => parse(field, &value::text(datum).ok_or_else(|| wrong(datum, "a list"))?, place)?,
        _ => parse(field, &value::text(datum).ok_or_else(|| wrong(datum, "a single value"))?, place)?,
    }))
}

/// `None` if it holds bytes or a function, or has a key that is not a single value.
pub(super) fn nested(datum: &Datum) -> Option<Nested> {
    if let Some(pairs) = value::pairs(datum) {
        return pairs.map(|(key, item)| value::text(&key).zip(nested(&item))).collect::<Option<_>>().map(Nested::Map);
    }
    if value::is_list(datum) {
        return value::items(datum).map(|item| nested(&item)).collect::<Option<_>>().map(Nested::List);
    }
    let text = value::text(datum)?;
    Some(match value::json(datum) {
        serde_json::Value::Null => Nested::Null,
        serde_json::Value::Bool(truth) => Nested::Bool(truth),
        serde_json::Value::Number(_) => Nested::Number(text),
        _ if datum.is_safe() && value::typed(&text).is_safe() => Nested::Unquoted(text),
        _ => Nested::Text(text),
    })
}

/// A single value.
pub(super) fn parse(field: &Field, text: &str, place: &Place) -> Result<Value, Fault> {
    let word = text.trim();
    let wrong = |wanted: &str| {
        let shown: String = word.chars().take(80).collect();
        Fault::new(place.clone(), format!("`{}` takes {wanted}, not {shown:?}", field.name))
    };
    Ok(match field.shape {
        Shape::Text | Shape::Command | Shape::Source | Shape::SmallSource | Shape::Tree | Shape::Download => {
            Value::Text(text.to_owned())
        }
        Shape::SourceOrUrl | Shape::SourceOrDownload => Value::Text(text.to_owned()),
        Shape::Inline | Shape::Template => Value::Body(Body::inline(text.as_bytes())),
        Shape::List if word.is_empty() => Value::List(Vec::new()),
        Shape::List => Value::List(vec![text.to_owned()]),
        Shape::Map => return Err(wrong("a map")),
        Shape::Nested => return Err(wrong("a map or a list")),
        Shape::Bool => Value::Bool(value::boolean(word).ok_or_else(|| wrong("true or false"))?),
        Shape::Int => Value::Int(word.parse().map_err(|_| wrong("a whole number"))?),
        Shape::Mode => Value::Mode(word.parse().map_err(|_| wrong("three or four octal digits, such as 0644"))?),
        Shape::Duration => {
            // `5M` would be five months, and is far more often a slip for five minutes.
            let duration = humantime::parse_duration(&word.to_lowercase()).ok().filter(|time| *time <= MAX_DURATION);
            Value::Duration(duration.ok_or_else(|| wrong("a duration with a unit, such as 500ms, 20s or 5m"))?)
        }
        Shape::Keyword(words) => {
            let unknown = || wrong(&words.join(" or ")).help(did_you_mean(word, words.iter().copied()));
            Value::Text((*words.iter().find(|known| known.eq_ignore_ascii_case(word)).ok_or_else(unknown)?).to_owned())
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::site::{Faults, yaml};

    #[test]
    fn a_nested_value_keeps_its_order_and_its_types() {
        let convert = |text: &str| {
            let yaml = yaml::parse(&"f".into(), text, &mut Faults::default()).unwrap();
            convert(&Field::new("set", Shape::Nested, ""), &literal(&yaml), &Place::whole("f"))
        };
        let list = [Nested::Number("1".into()), Nested::Text("1".into()), Nested::Bool(true), Nested::Null];
        let inner = Nested::Map(vec![("b".into(), Nested::List(list.into()))]);
        let expected = Nested::Map(vec![("z".into(), inner), ("a".into(), Nested::Unquoted("1.10".into()))]);
        assert_eq!(convert("{z: {b: [1, '1', True, ~]}, a: 1.10}").unwrap(), Some(Value::Nested(expected)));
        assert!(convert("word").unwrap_err().message.contains("a map or a list"));
    }
}
