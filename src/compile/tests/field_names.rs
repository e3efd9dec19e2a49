//! Kinds ask for their fields by name. This holds those names to the schemas, so that a misspelt one cannot go unseen.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::compile::recipe::parts_of;
use crate::model::{Body, Entry, FIELD_NAMES_USED, Field, Fields, KindSchema, Mode, Nested, Shape, Value};
use crate::resource::{KINDS, composite_at, schemas};

/// The site's parser acts on these, so the kind never asks for them.
const READ_BY_THE_PARSER: [&str; 2] = ["delimiters", "dialect"];
/// What a kind asks for only because it shares code with one that has the field.
const ASKED_BY_SHARED_CODE: [(&str, &str); 1] = [("link", "mode")];

/// Values of the field's shape, both such as kinds accept and such as they refuse.
fn samples(field: &Field) -> Vec<Value> {
    let texts = |texts: &[&str]| texts.iter().map(|text| Value::Text((*text).to_owned())).collect();
    match field.shape {
        Shape::Text | Shape::Command | Shape::Tree | Shape::Download => texts(&["/a", "1", "", "\0"]),
        Shape::SourceOrUrl | Shape::SourceOrDownload => texts(&["http://a", ""]),
        Shape::Keyword(words) => texts(words),
        Shape::Bool => vec![Value::Bool(true), Value::Bool(false)],
        Shape::Int => vec![Value::Int(1), Value::Int(-1)],
        Shape::Mode => vec![Value::Mode(Mode::new(0o644))],
        Shape::Duration => vec![Value::Duration(Duration::from_secs(1)), Value::Duration(Duration::ZERO)],
        Shape::List => vec![Value::List(vec!["a".into()]), Value::List(vec!["\0".into()]), Value::List(Vec::new())],
        Shape::Map => vec![Value::Map(vec![("a".into(), "b".into())]), Value::Map(vec![("=".into(), "\0".into())])],
        Shape::Nested => vec![Value::Nested(Nested::Map(vec![("a".into(), Nested::Null)]))],
        Shape::Inline | Shape::Source | Shape::SmallSource | Shape::Template => vec![Value::Body(Body::inline(*b"a"))],
    }
}

/// No field, all of them, and each two of them with each of their samples.
fn declarations(schema: &KindSchema) -> Vec<Fields> {
    let with_samples = |field: &'static Field| samples(field).into_iter().map(|value| (field.name, value));
    let singles: Vec<_> = schema.fields.iter().flat_map(with_samples).collect();
    let pair = |a: &(&'static str, Value), b: &(&'static str, Value)| Fields(vec![a.clone()]).with(b.0, b.1.clone());
    let pairs = singles.iter().flat_map(|a| singles.iter().map(move |b| pair(a, b)));
    let all = Fields(schema.fields.iter().map(|field| (field.name, samples(field).remove(0))).collect());
    pairs.chain([Fields::default(), all]).collect()
}

#[test]
fn every_kind_asks_for_all_the_fields_of_its_schema_and_no_others() {
    let entry = ("a".to_owned(), Entry::Directory { mode: Mode::new(0o755) });
    let mut wrong = Vec::new();
    for (position, schema) in schemas().iter().enumerate() {
        assert_eq!(schema.capabilities.composite, composite_at(position).is_some(), "{}", schema.kind);
        let name = ["/a", "a", "a.b"].into_iter().find_map(|name| (schema.canonical)(name).ok()).unwrap();
        FIELD_NAMES_USED.take();
        for fields in declarations(schema) {
            let _ = KINDS.get(position).map(|kind| (kind.parse(&name, &fields), kind.relations(&name, &fields)));
            let _ = parts_of(position, &name, &fields, Some(&entry));
            let _ = schema.capabilities.placement.map(|placement| placement(&name, &fields));
        }
        let used = FIELD_NAMES_USED.take();
        let declared: BTreeSet<String> = schema.fields.iter().map(|field| field.name.to_owned()).collect();
        let unknown = used.difference(&declared).filter(|field| !ASKED_BY_SHARED_CODE.contains(&(schema.kind, field)));
        wrong.extend(unknown.map(|field| format!("{} asks for `{field}`, which its schema lacks", schema.kind)));
        let unused = declared.difference(&used).filter(|field| !READ_BY_THE_PARSER.contains(&field.as_str()));
        wrong.extend(unused.map(|field| format!("{} never asks for its field `{field}`", schema.kind)));
    }
    assert_eq!(wrong, [""; 0]);
}
