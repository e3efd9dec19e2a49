//! A key of the world, held at a value.
//!
//! Every write is a compare-and-set from the version that was seen, so a key that skips lesser values is never lowered
//! by a race. A key is taken back only while this node's resources were the last to write it.

#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::num::IntErrorKind;
use std::time::Instant;

use anyhow::{Error, Result, ensure};
use serde::{Deserialize, Serialize};

use super::{Applied, Cx, Item, Kind, Ownership, Purpose, Raced, Relations, Step, Thing, Unavailable, Undoing};
use crate::model::{
    Body, Capabilities, Change, Description, Digest, Field, FieldError, Fields, KindSchema, Shape, Subject, Value,
};
use crate::world::{self, Entry, Expect, Key, WorldError, Write};

/// How many writes are started together, to share a commit and a timeout.
const WRITES_AT_ONCE: usize = 64;
/// A longer value is shown as a diff, and kept as a blob.
const SHORT_VALUE_BYTES: usize = 200;

pub struct Kv;

#[derive(Debug)]
pub struct Spec {
    key: String,
    mapped: bool,
    /// `None` when the key must not exist.
    value: Option<String>,
    /// Set by `skip_less_than`.
    rising: Option<Compare>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Compare {
    Int,
    String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Undo {
    key: Key,
    value: Option<String>,
    rising: Option<Compare>,
}

impl Compare {
    fn as_str(self) -> &'static str {
        match self {
            Self::Int => "int",
            Self::String => "string",
        }
    }

    /// What is not an integer is neither greater nor less than one.
    fn is_greater(self, one: &str, other: &str) -> bool {
        match self {
            Self::Int => integer(one).zip(integer(other)).is_some_and(|(one, other)| one > other),
            Self::String => one > other,
        }
    }
}

/// White space around the digits is let pass, since `echo 7 | holdfast kv set KEY -` stores a newline.
fn integer(text: &str) -> Option<i128> {
    match text.trim_ascii().parse::<i128>() {
        Ok(number) => Some(number),
        Err(error) if *error.kind() == IntErrorKind::PosOverflow && is_digits(text) => Some(i128::MAX),
        Err(_) => None,
    }
}

fn is_digits(text: &str) -> bool {
    text.trim_ascii().trim_start_matches('+').bytes().all(|byte| byte.is_ascii_digit())
}

impl Spec {
    /// A value that is not rendered yet is read as none.
    fn read(name: &str, fields: &Fields) -> Result<Self, Vec<FieldError>> {
        let fixed = ["key", "mapped", "skip_less_than", "compare"].into_iter();
        let mut errors: Vec<_> = (fixed.filter(|field| fields.get(field) == Some(&Value::Deferred)))
            .map(|field| FieldError::at(field, format!("`{field}` may use only vars and facts, not the world")))
            .collect();
        let key = fields.text("key").unwrap_or(name);
        if let Err(error) = world::check_name(key) {
            errors.push(FieldError { field: fields.has("key").then_some("key"), message: error.to_string() });
        }
        let compare = if fields.text("compare") == Some("string") { Compare::String } else { Compare::Int };
        let rising = (fields.bool("skip_less_than") == Some(true)).then_some(compare);
        if rising.is_some() && !fields.has("value") {
            errors.push(FieldError::at("skip_less_than", "`skip_less_than` needs a `value` to compare with"));
        }
        let (mapped, value) = (fields.bool("mapped") == Some(true), fields.text("value").map(str::to_owned));
        if errors.is_empty() { Ok(Self { key: key.to_owned(), mapped, value, rising }) } else { Err(errors) }
    }

    fn key(&self, node: &str) -> Key {
        Key { name: self.key.clone(), node: self.mapped.then(|| node.to_owned()) }
    }

    fn is_met_by(&self, stored: Option<&str>, notified: bool) -> bool {
        match (self.rising, stored, self.value.as_deref()) {
            (Some(compare), Some(stored), Some(value)) if !notified && compare.is_greater(stored, value) => true,
            (_, stored, value) => stored == value,
        }
    }
}

fn value_of(entry: &Option<Entry>) -> Option<&str> {
    entry.as_ref().map(|entry| entry.value.as_str())
}

fn is_long(value: Option<&str>) -> bool {
    value.is_some_and(|value| value.len() > SHORT_VALUE_BYTES || value.contains('\n'))
}

fn change(from: Option<&str>, to: Option<&str>) -> Change {
    let change = Change::new(match (from, to) {
        (None, _) => "created",
        (_, None) => "deleted",
        _ => "changed value",
    });
    if is_long(from) || is_long(to) {
        Change { after: to.map(|value| Body::inline(value.as_bytes())), ..change }
    } else {
        change.delta("value", from, to)
    }
}

/// Keeps a value that goes and is not in the change's deltas.
fn keep(cx: &Cx, from: Option<&str>, change: &mut Change) -> Result<()> {
    if let Some(value) = from.filter(|_| change.deltas.is_empty() && !change.summary.is_empty()) {
        change.before = Some(cx.keeper.keep(&mut value.as_bytes(), false)?);
    }
    Ok(())
}

/// Only a shared world says when it is back, so only that is waited for. The local one fails, and is retried.
fn translate(cx: &Cx, error: WorldError) -> Error {
    match error {
        WorldError::Conflict { .. } => Raced.into(),
        WorldError::Unavailable(_) if cx.world.is_shared() => Unavailable("etcd".into()).into(),
        error => error.into(),
    }
}

fn get(cx: &Cx, key: &Key) -> Result<Option<Entry>> {
    cx.world.get(key).map_err(|error| translate(cx, error))
}

fn write_all(cx: &Cx, writes: &[Write]) -> Vec<Result<()>> {
    let together = |writes: &[Write]| {
        let deadline = Instant::now() + world::TIMEOUT;
        let answers: Vec<_> = writes.iter().map(|write| cx.world.submit_own(write.clone())).collect();
        answers.into_iter().map(move |answer| world::await_answer(answer, deadline, cx.cancel))
    };
    let results = writes.chunks(WRITES_AT_ONCE).flat_map(together);
    results.map(|result| result.map(drop).map_err(|error| translate(cx, error))).collect()
}

/// Resources that share a key race each other as a matter of course, so a loser with a greater value goes again.
fn raise(cx: &Cx, spec: &Spec) -> Result<()> {
    let (key, deadline) = (spec.key(cx.node), Instant::now() + world::TIMEOUT);
    loop {
        let stored = get(cx, &key)?;
        ensure!(!spec.is_met_by(value_of(&stored), false) && Instant::now() < deadline, Raced);
        let write = Write { key: key.clone(), value: spec.value.clone(), expect: Expect::unchanged(stored.as_ref()) };
        match world::await_answer(cx.world.submit_own(write), deadline, cx.cancel) {
            Err(WorldError::Conflict { .. }) => {}
            result => return result.map(drop).map_err(|error| translate(cx, error)),
        }
    }
}

enum Way {
    /// There is nothing of ours to take back.
    Leave,
    /// Taking it back would lower it.
    Refuse,
    /// Back from this entry.
    Back(Option<Entry>),
}

/// `held` tells whether a resource of the revision holds a key, and whether as a mapped one.
fn way_back(cx: &Cx, undoing: &Undoing<Undo>, held: impl FnOnce(&str, bool) -> bool) -> Result<Way> {
    let Undo { key, value, rising } = &undoing.undo;
    let stored = get(cx, key)?;
    let ours = || cx.world.is_own(key).map_err(|error| translate(cx, error));
    if value_of(&stored) == value.as_deref() || !ours()? {
        return Ok(Way::Leave);
    }
    if undoing.purpose == Purpose::Drop && held(&key.name, key.node.is_some()) {
        return Ok(Way::Leave);
    }
    let raises =
        |compare: Compare| value.as_deref().zip(value_of(&stored)).is_some_and(|(a, b)| compare.is_greater(a, b));
    Ok(if rising.is_none_or(raises) { Way::Back(stored) } else { Way::Refuse })
}

/// The keys that the revision holds. A resource whose value reads the world is taken to hold the key of its name.
fn held_keys<'a>(cx: &'a Cx) -> impl Iterator<Item = (&'a str, bool)> {
    cx.site.of_kind(Kv::SCHEMA.kind).into_iter().map(|(name, resource)| {
        resource.and_then(|resource| resource.spec::<Spec>()).map_or((name, false), |spec| (&spec.key, spec.mapped))
    })
}

const NEVER_LOWERED: &str = "a key with skip_less_than is never lowered";

impl Kind for Kv {
    type Spec = Spec;
    type Live = Option<Entry>;
    type Undo = Undo;

    const SCHEMA: &'static KindSchema = &KindSchema {
        kind: "kv",
        section: "kv",
        about: "Keys of the world, which templates read with kv() and kv_map()",
        name_is: "the key to hold, or a label if `key` names that",
        shorthand: Some("value"),
        capabilities: Capabilities::NONE,
        canonical: |name| world::check_name(name).map(|()| name.to_owned()).map_err(|error| error.to_string()),
        fields: &[
            Field::new("value", Shape::Text, "The value, byte for byte. With none, the key must not exist"),
            Field::new("key", Shape::Text, "The key, if it is not the resource's name"),
            Field::new("mapped", Shape::Bool, "Hold this node's own value of a mapped key"),
            Field::new("skip_less_than", Shape::Bool, "Leave a greater stored value alone, unless notified"),
            Field::new("compare", Shape::Keyword(&["int", "string"]), "How skip_less_than compares; int by default"),
        ],
    };

    fn parse(&self, name: &str, fields: &Fields) -> Result<Spec, Vec<FieldError>> {
        let spec = Spec::read(name, fields)?;
        let Some(value) = &spec.value else { return Ok(spec) };
        world::check_value(value).map_err(|error| vec![FieldError::at("value", error.to_string())])?;
        if spec.rising == Some(Compare::Int) && value.trim_ascii().parse::<i128>().is_err() {
            let message = "with `skip_less_than` the value must be an integer; add `compare: string` to compare text";
            return Err(vec![FieldError::at("value", message)]);
        }
        Ok(spec)
    }

    fn relations(&self, name: &str, fields: &Fields) -> Result<Relations, Vec<FieldError>> {
        let Spec { key, mapped, rising, .. } = Spec::read(name, fields)?;
        let thing = Thing::Named(format!("the {}key {key}", if mapped { "mapped " } else { "" }));
        Ok(Relations {
            watches: vec![if mapped { Subject::MappedKey(key.into()) } else { Subject::Key(key.into()) }],
            claims: vec![Ownership { thing, aspect: "value", shared: rising.map(Compare::as_str) }],
            ..Relations::default()
        })
    }

    fn observe(&self, cx: &Cx, items: &[Item<Spec>]) -> Vec<Result<Option<Entry>>> {
        items.iter().map(|item| get(cx, &item.spec.key(cx.node))).collect()
    }

    fn diff(&self, item: &Item<Spec>, live: &Option<Entry>) -> Result<Option<Change>> {
        ensure!(!item.sensitive, "its value holds a secret, and the world is not encrypted; put the secret in a file");
        if item.spec.is_met_by(value_of(live), item.notified) {
            return Ok(None);
        }
        let raised = item.spec.rising.is_some() && !item.spec.is_met_by(value_of(live), false);
        let irreversible = raised.then(|| NEVER_LOWERED.to_owned());
        Ok(Some(Change { irreversible, ..change(value_of(live), item.spec.value.as_deref()) }))
    }

    /// A digest of a short value could be guessed against, so the version stands for it.
    fn describe(&self, _item: &Item<Spec>, live: &Option<Entry>) -> Description {
        match live {
            Some(entry) => vec![("state".into(), "present".into()), ("version".into(), entry.version.to_string())],
            None => vec![("state".into(), "absent".into())],
        }
    }

    fn capture(&self, cx: &Cx, item: &Item<Spec>, live: &Option<Entry>, change: &mut Change) -> Result<Undo> {
        keep(cx, value_of(live), change)?;
        Ok(Undo { key: item.spec.key(cx.node), value: value_of(live).map(str::to_owned), rising: item.spec.rising })
    }

    fn apply(&self, cx: &Cx, steps: &[Step<Spec, Option<Entry>>]) -> Vec<Result<Applied>> {
        let write = |Step { item, live }: &Step<Spec, Option<Entry>>| Write {
            key: item.spec.key(cx.node),
            value: item.spec.value.clone(),
            expect: Expect::unchanged(live.as_ref()),
        };
        let results = write_all(cx, &steps.iter().map(write).collect::<Vec<_>>());
        let settle = |(Step { item, .. }, result): (&Step<Spec, _>, Result<()>)| match result {
            Err(error) if error.is::<Raced>() && item.spec.rising.is_some() && !item.notified => raise(cx, item.spec),
            result => result,
        };
        steps.iter().zip(results).map(settle).map(|result| result.map(|()| Applied::default())).collect()
    }

    fn original(&self, spec: &Spec, first: Option<Undo>, now: Undo) -> Option<Undo> {
        let first = first.filter(|first| first.key == now.key);
        (spec.value.is_some() && spec.rising.is_none()).then(|| first.unwrap_or(now))
    }

    fn object(&self, spec: &Spec) -> Option<Digest> {
        Some(Digest::of_parts([spec.key.as_bytes(), &[u8::from(spec.mapped)]]))
    }

    fn plan_revert(&self, cx: &Cx, undoing: &Undoing<Undo>) -> Result<Option<Change>> {
        Ok(match way_back(cx, undoing, |key, mapped| held_keys(cx).any(|held| held == (key, mapped)))? {
            Way::Leave => None,
            Way::Refuse => Some(Change { irreversible: Some(NEVER_LOWERED.into()), ..Change::new("left as it is") }),
            Way::Back(stored) => {
                let mut change = change(value_of(&stored), undoing.undo.value.as_deref());
                keep(cx, value_of(&stored), &mut change)?;
                Some(change)
            }
        })
    }

    fn revert(&self, cx: &Cx, undoings: &[Undoing<Undo>]) -> Vec<Result<()>> {
        let held: HashSet<_> = held_keys(cx).collect();
        let (mut results, mut places, mut writes) = (Vec::new(), Vec::new(), Vec::new());
        for undoing in undoings {
            let way = way_back(cx, undoing, |key, mapped| held.contains(&(key, mapped)));
            if let Ok(Way::Back(stored)) = &way {
                let Undo { key, value, .. } = &undoing.undo;
                places.push(results.len());
                writes.push(Write {
                    key: key.clone(),
                    value: value.clone(),
                    expect: Expect::unchanged(stored.as_ref()),
                });
            }
            results.push(way.map(drop));
        }
        for (place, result) in places.into_iter().zip(write_all(cx, &writes)) {
            // After a race, someone else has written the key, so it is theirs.
            results[place] = result.or_else(|error| if error.is::<Raced>() { Ok(()) } else { Err(error) });
        }
        results
    }

    /// The schedule knows whether the world is shared, and then keeps keys out of the way of quick repairs.
    fn slow(&self, _spec: &Spec) -> bool {
        false
    }
}
