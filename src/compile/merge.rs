//! Makes one resource of the declarations that several modules have for one id.

use std::collections::HashSet;

use crate::model::{Field, Fields, KindSchema, Merging, Options, Value};
use crate::site::Declaration;
use crate::source::Fault;

/// The field that declarations add to, if the kind has one. Each of them then stands for its own share of the
/// resource, so one module may have several, and each may have its own `when`.
pub(super) fn shared_list(schema: &KindSchema) -> Option<&'static str> {
    schema.fields.iter().find(|field| field.merging == Merging::Union).map(|field| field.name)
}

/// Finds the first disagreement among the declarations of one id, and shows both places.
pub(super) fn check(schema: &KindSchema, all: &[&Declaration]) -> Result<(), Fault> {
    let has_shares = shared_list(schema).is_some();
    let when = |it: &Declaration| it.live.as_ref().and_then(|live| live.when_digest());
    if !has_shares {
        agree(schema, "enforce", all.iter().map(|it| (*it, it.options.enforce)))?;
        agree(schema, "when", all.iter().map(|it| (*it, when(it))))?;
    }
    for Field { name, merging, .. } in schema.fields {
        let default = match merging {
            Merging::AnyTrue | Merging::Union => continue,
            Merging::AgreeWithDefault(word) => Some(Value::Text((*word).to_owned())),
            Merging::Agree => None,
        };
        let values = all.iter().map(|it| (*it, it.fields.get(name).or(default.as_ref())));
        let counts = |value: Option<&Value>| match value {
            None => schema.capabilities.merges_only_if_identical,
            // Such a value is compared once it is rendered.
            Some(Value::Deferred) => !has_shares,
            Some(_) => true,
        };
        let template = |it: &Declaration| it.live.as_ref().and_then(|live| live.field_digest(name));
        agree(schema, name, values.filter(|(_, value)| counts(*value)).map(|(it, value)| (it, (value, template(it)))))?;
    }
    Ok(())
}

fn agree<'d, 'a: 'd, T: PartialEq>(
    schema: &KindSchema,
    field: &str,
    mut values: impl Iterator<Item = (&'d Declaration<'a>, T)>,
) -> Result<(), Fault> {
    let Some((earlier, wanted)) = values.next() else { return Ok(()) };
    let Some((later, _)) = values.find(|(_, value)| *value != wanted) else { return Ok(()) };
    let field_at = Some(field);
    let (message, help) = if later.place() == earlier.place() && later.module != earlier.module {
        let message = format!("two instances declare {}, and `{field}` differs between them", later.id);
        (message, "put `{{ instance }}` in its name".to_owned())
    } else {
        let message = format!("`{field}` of {} differs from that at {}", later.id, earlier.place_of(field_at));
        let help = match shared_list(schema) {
            Some(list) => format!("modules may add to `{list}`; other fields must agree"),
            None if schema.capabilities.merges_only_if_identical => {
                format!(
                    "two declarations of a {} merge only if they are identical; give each a label of its own",
                    schema.kind
                )
            }
            None => "modules may declare one resource only where they agree, defaults included".to_owned(),
        };
        (message, help)
    };
    Err(earlier.as_other_in(later.fault(field_at, message), field_at).help(help))
}

/// The fields of all the declarations together. It fails with the name of a field on which they differ.
pub(super) fn fields<'f>(
    schema: &KindSchema,
    all: impl IntoIterator<Item = &'f Fields>,
) -> Result<Fields, &'static str> {
    let mut merged = Fields::default();
    let mut listed: HashSet<(&str, &str)> = HashSet::new();
    for (name, value) in all.into_iter().flat_map(|fields| &fields.0) {
        let merging = schema.fields.iter().find(|field| field.name == *name).map(|field| field.merging);
        match (merged.0.iter_mut().find(|(known, _)| known == name).map(|(_, known)| known), value) {
            (None, _) => merged.0.push((name, value.clone())),
            (Some(known), _) if *known == Value::Deferred || *value == Value::Deferred => *known = Value::Deferred,
            (Some(Value::List(known)), Value::List(more)) if merging == Some(Merging::Union) => {
                known.extend(more.iter().filter(|item| !listed.contains(&(*name, item.as_str()))).cloned());
            }
            (Some(Value::Bool(known)), Value::Bool(more)) if merging == Some(Merging::AnyTrue) => *known |= more,
            (Some(known), _) if known == value => {}
            _ => return Err(name),
        }
        if let (Value::List(items), Some(Merging::Union)) = (value, merging) {
            listed.extend(items.iter().map(|item| (*name, item.as_str())));
        }
    }
    Ok(merged)
}

pub(super) fn options(a: Options, b: Options) -> Options {
    Options { timeout: a.timeout.max(b.timeout), enforce: a.enforce && b.enforce, keep: a.keep || b.keep }
}
