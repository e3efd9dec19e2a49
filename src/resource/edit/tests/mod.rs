//! Edits of text alone, and the kind's contract.

mod examples;
mod generated;

use std::fs;

use anyhow::Result;
use serde_json::Value as Json;

use super::document::Document;
use super::formats::Format;
use super::record::Records;
use super::spec::{self, Spec};
use super::text::take_back;
use crate::model::{Fields, Nested, Value};
use crate::resource::contract::{Bench, Case, Declared};

fn spec(format: Format, set: &Json, unset: &Json) -> Result<Spec, String> {
    let mut fields = Fields(vec![("path", Value::Text(format!("/file.{}", format.name())))]);
    for (name, json) in [("set", set), ("unset", unset)].into_iter().filter(|(_, json)| !json.is_null()) {
        fields = fields.with(name, Value::Nested(Nested::from(json)));
    }
    spec::parse(&fields).map_err(|errors| errors[0].message.clone())
}

/// The edited text, and what a drop makes of that. On the way it checks the exact rollback, and a second edit.
fn edit(text: &[u8], Spec { format, action, .. }: &Spec) -> Result<(Vec<u8>, Vec<u8>)> {
    let before = Document::parse(*format, text.to_vec())?;
    before.refuse_inherited(action)?;
    let Some(after) = before.edited(action)? else { return Ok((text.to_vec(), text.to_vec())) };
    let (edited, steps) = after.text.finish();
    let (taken_back, way_back) = take_back(&edited, &steps).unwrap();
    assert_eq!(taken_back, text);
    assert_eq!(take_back(text, &way_back).unwrap().0, edited);
    let after = Document::parse(*format, edited.clone())?;
    assert!(after.edited(action)?.is_none(), "a second edit changes {:?}", String::from_utf8_lossy(&edited));
    let mut held = Records::of(&before, action);
    held.0.retain(|_, record| !record.is_removal());
    let dropped = held.release(&after).map(|release| after.edited(&release)).transpose()?.flatten();
    Ok((edited.clone(), dropped.map_or(edited, |dropped| dropped.text.finish().0)))
}

#[test]
fn an_edit_keeps_the_contract() {
    for (name, text, drifted) in [
        ("a.ini", Some("# head\r\n[s]\r\nport = 1 ; why"), "# head\r\n[s]\r\nport = 7 ; why"),
        ("a.yaml", Some("s:\n    port: 1\nz: [1]\n"), "s:\n    port: 7\nz: [1]\n"),
        ("new/deeper/a.json", None, "{}\n"),
    ] {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join(name);
        text.into_iter().for_each(|text| fs::write(&path, text).unwrap());
        let fields = [("path", path.to_str().unwrap()), ("set", r#"{"s": {"port": 2, "host": "a"}}"#)];
        Bench::default().verify(&Case {
            declared: Declared::new("edit", "tuning", &fields),
            state: &|| format!("{:?} {}", fs::read_to_string(&path).ok(), fs::read_dir(&dir).unwrap().count()),
            drift: &|| fs::write(&path, drifted).unwrap(),
            drop_restores: true,
        });
    }
}
