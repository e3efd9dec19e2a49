//! The JSON Schema of `holdfast.yaml` and `module.yaml`, from the tables that parse them.

use serde_json::{Map, Value, json};

use super::keys::{self, Key};
use crate::model::{Field, KindSchema, Shape};

const SCALAR: [&str; 3] = ["string", "number", "boolean"];
const PARAM: &str = "#/definitions/param";

pub fn json_schema(kinds: &[&KindSchema]) -> Value {
    let vars = key(&keys::VARS, json!({"type": ["object", "null"]}));
    let modules = key(&keys::MODULES, uses(vars.clone()));
    let node = object(fields(keys::SETTINGS).chain([vars.clone(), modules.clone(), field(&keys::KEY)]));
    let waves = key(&keys::WAVES, json!({"type": ["array", "null"], "items": shape(Shape::List)}));
    let own_keys = [
        key(&keys::REQUIRES, shape(Shape::Text)),
        vars,
        modules,
        key(&keys::PARAMS, json!({"type": ["object", "null"], "additionalProperties": {"$ref": PARAM}})),
        field(&keys::NODE_FILES),
        field(&keys::KEY),
        key(&keys::NODES, json!({"type": ["object", "null"], "additionalProperties": node})),
        key(&keys::ROLLOUT, object(fields(keys::PACING).chain([waves]))),
    ];
    let sections = kinds.iter().filter(|kind| !kind.section.is_empty()).map(|kind| section(kind));
    let mut schema =
        object(own_keys.into_iter().chain(fields(keys::SETTINGS)).chain(fields(keys::MODULE)).chain(sections));
    schema["$schema"] = json!("http://json-schema.org/draft-07/schema#");
    schema["title"] = json!("A Holdfast site or module");
    schema["patternProperties"] = json!({format!("^{}", keys::EXTENSION): true});
    schema["definitions"] = json!({"template": {"type": "string", "pattern": r"\{[{%]"}, "param": param()});
    schema
}

/// The entries of `modules`, or one alone.
fn uses(vars: (String, Value)) -> Value {
    let module = key(&keys::USE, json!({"type": SCALAR}));
    let mut instance = object([module, field(&keys::AS), vars, field(&keys::AFTER)].into_iter());
    instance["required"] = json!([keys::USE.name]);
    let entry = json!({"anyOf": [{"type": SCALAR}, instance]});
    json!({"anyOf": [{"type": "array", "items": entry}, entry]})
}

fn param() -> Value {
    let default = key(&keys::PARAM_DEFAULT, json!({}));
    let each = key(&keys::PARAM_EACH, json!({"$ref": PARAM}));
    let map_fields = key(&keys::PARAM_FIELDS, json!({"type": "object", "additionalProperties": {"$ref": PARAM}}));
    let own = [field(&keys::PARAM_TYPE), field(&keys::PARAM_DOC), default, each, map_fields];
    let mut param = object(own.into_iter().chain(fields(keys::PARAM_LIMITS)));
    param["required"] = json!([keys::PARAM_TYPE.name]);
    json!({"anyOf": [param, {"enum": keys::PARAM_TYPES}]})
}

fn section(kind: &KindSchema) -> (String, Value) {
    let when = key(&keys::WHEN, shape(Shape::List));
    let for_each = key(&keys::FOR_EACH, or_template(json!({"type": ["array", "object"]})));
    let mut resource = object(fields(kind.fields).chain(keys::common(kind).map(field)).chain([when, for_each]));
    if kind.shorthand.is_some() {
        resource = json!({"anyOf": [resource, {"type": SCALAR}]});
    }
    let about = format!("{}. Each key is {}", kind.about.trim_end_matches('.'), kind.name_is);
    let section =
        json!({"title": kind.kind, "description": about, "type": ["object", "null"], "additionalProperties": resource});
    (kind.section.to_owned(), section)
}

fn object(properties: impl Iterator<Item = (String, Value)>) -> Value {
    json!({"type": ["object", "null"], "properties": properties.collect::<Map<_, _>>(), "additionalProperties": false})
}

fn key(key: &Key, mut schema: Value) -> (String, Value) {
    schema["description"] = json!(key.about);
    (key.name.to_owned(), schema)
}

fn fields(table: &'static [Field]) -> impl Iterator<Item = (String, Value)> {
    table.iter().map(field)
}

fn field(field: &Field) -> (String, Value) {
    key(&Key { name: field.name, about: field.about }, shape(field.shape))
}

fn or_template(schema: Value) -> Value {
    json!({"anyOf": [schema, {"$ref": "#/definitions/template"}, {"type": "null"}]})
}

fn shape(of: Shape) -> Value {
    match of {
        Shape::Text | Shape::Inline => json!({"type": ["string", "number", "boolean", "null"]}),
        Shape::Source | Shape::SmallSource | Shape::Template | Shape::Tree | Shape::Download => {
            json!({"type": ["string", "null"]})
        }
        Shape::Bool => or_template(json!({"enum": [true, false, "true", "false", "yes", "no", "on", "off"]})),
        Shape::Int => or_template(json!({"type": ["integer", "string"], "pattern": "^[-+]?[0-9]+$"})),
        Shape::Mode => or_template(json!({"type": ["integer", "string"], "pattern": "^(0[oO])?0*[0-7]{1,4}$"})),
        Shape::Duration => or_template(json!({"type": ["string", "integer"], "maximum": 0, "pattern": "^[0-9]"})),
        Shape::Keyword(words) => or_template(json!({"enum": words})),
        Shape::List | Shape::Command => json!({
            "type": ["array", "string", "number", "boolean", "null"],
            "items": {"type": ["array", "string", "number", "boolean", "null"]},
        }),
        Shape::SourceOrUrl | Shape::SourceOrDownload => shape(Shape::Source),
        Shape::Nested => or_template(json!({"type": ["object", "array"]})),
        Shape::Map => or_template(json!({
            "type": "object",
            "additionalProperties": {"type": ["string", "number", "boolean", "null"]},
        })),
    }
}
