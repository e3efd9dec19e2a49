//! What changes for one node between two sites, as data. No secret is in it, and no value of a sensitive resource.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use utoipa::ToSchema;

use super::shown::{Shown, ShownField, bytes_of, fields_of, settings_of};
use crate::compile::{Described, Preview};
use crate::engine::{LARGEST_DIFFED, unified_diff};
use crate::model::{Digest, Id, Settings};

/// A longer value is compared line by line.
const LONGEST_IN_LINE: usize = 120;
const KEY: &str = "key";
const NEVER_SECRET: [&str; 6] = ["after", "enforce", "keep", "notify", "sensitive", "timeout"];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Difference {
    pub settings: Vec<FieldChange>,
    /// Those that are dropped come first. The others are in the order of application.
    #[schema(value_type = Vec<ResourceChange>)]
    pub resources: Vec<Arc<ResourceChange>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ResourceChange {
    pub id: Id,
    pub what: ChangeKind,
    pub module: String,
    /// Its fields are named, and their values left out.
    pub sensitive: bool,
    pub note: Option<String>,
    pub fields: Vec<FieldChange>,
    /// The same for two changes that differ at most in the unchanged lines around them.
    #[serde(skip)]
    pub likeness: Digest,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ChangeKind {
    Dropped,
    Changed,
    Added,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct FieldChange {
    pub field: String,
    pub from: Option<String>,
    pub to: Option<String>,
    /// A unified diff, in place of `from` and `to`.
    pub diff: Option<String>,
    /// What has changed, where the values do not show it.
    pub note: Option<String>,
}

impl ChangeKind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Dropped => "dropped",
            Self::Changed => "changed",
            Self::Added => "added",
        }
    }
}

impl Difference {
    pub fn is_empty(&self) -> bool {
        self.settings.is_empty() && self.resources.is_empty()
    }

    pub fn count(&self, what: ChangeKind) -> usize {
        self.resources.iter().filter(|change| change.what == what).count()
    }

    pub(super) fn likeness(&self) -> Digest {
        let settings = self.settings.iter().map(FieldChange::likeness);
        Digest::of_parts(settings.chain(self.resources.iter().map(|change| change.likeness)))
    }

    /// A key is not shown, so that nodes which each get their own have the same outcome.
    pub(super) fn add_key(&mut self, old: Option<&String>, new: Option<&String>) {
        let note = match (old, new) {
            _ if old == new => return,
            (None, _) => "the node gets a key",
            (_, None) => "the node loses its key",
            _ => "the node gets another key",
        };
        self.settings.push(FieldChange::noted(KEY, note));
    }
}

impl FieldChange {
    fn noted(field: &str, note: impl Into<String>) -> Self {
        Self { field: field.to_owned(), note: Some(note.into()), ..Self::default() }
    }

    fn of_values(field: &str, old: Option<&Json>, new: Option<&Json>) -> Self {
        let text = |value: &Json| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let (from, to) = (old.map(text), new.map(text));
        if from.iter().chain(&to).all(|text| text.len() <= LONGEST_IN_LINE && !text.contains('\n')) {
            // A line for a shell and a list of words may read the same, and so may a number and text.
            let (from, to) = if from == to { (old.map(Json::to_string), new.map(Json::to_string)) } else { (from, to) };
            return Self { field: field.to_owned(), from, to, ..Self::default() };
        }
        let lines = |value: &Json| value.as_str().map_or_else(|| format!("{value:#}"), str::to_owned) + "\n";
        let [old, new] = [old, new].map(|value| value.map(lines).unwrap_or_default());
        Self::of_texts(field, old.as_bytes(), new.as_bytes())
    }

    fn of_texts(field: &str, old: &[u8], new: &[u8]) -> Self {
        Self { field: field.to_owned(), diff: Some(unified_diff("old", "new", old, new)), ..Self::default() }
    }

    fn likeness(&self) -> Digest {
        let lines = self.diff.iter().flat_map(|diff| diff.split('\n')).filter(|line| !line.starts_with([' ', '@']));
        let rest = format!("{:?}", (&self.field, &self.from, &self.to, &self.note));
        Digest::of_parts(lines.chain([rest.as_str()]))
    }
}

/// With no `old`, all of `new` is added.
pub fn compare(old: Option<&Preview>, new: &Preview) -> Difference {
    let mut difference = Comparer::default().compare(old, new);
    difference.add_key(old.and_then(|old| old.settings.key.as_ref()), new.settings.key.as_ref());
    difference
}

/// Remembers each change that it has worked out, since most are the same for many nodes.
#[derive(Default)]
pub(super) struct Comparer(HashMap<Digest, Option<Arc<ResourceChange>>>);

/// A resource, and the site that has its files.
type Side<'a> = (&'a Described, &'a Preview);

impl Comparer {
    /// With no `old`, the node is new. It leaves out the node's key.
    pub fn compare(&mut self, old: Option<&Preview>, new: &Preview) -> Difference {
        let by_id = |preview| sides(preview).map(|side| (&side.0.id, side)).collect::<foldhash::HashMap<_, _>>();
        let (before, after) = (by_id(old), by_id(Some(new)));
        let dropped = sides(old).filter(|(it, _)| !after.contains_key(&it.id)).map(|side| (Some(side), None));
        let others = sides(Some(new)).map(|side| (before.get(&side.0.id).copied(), Some(side)));
        // A composite resource stands for its parts.
        let is_whole =
            |(old, new): &(Option<Side>, Option<Side>)| old.iter().chain(new).any(|(it, _)| it.part_of.is_none());
        let resources =
            dropped.chain(others).filter(is_whole).filter_map(|(old, new)| self.resource(old, new)).collect();
        Difference { settings: settings(old, new), resources }
    }

    fn resource(&mut self, old: Option<Side>, new: Option<Side>) -> Option<Arc<ResourceChange>> {
        let (before, after) = (old.map(|(it, _)| identity(it)), new.map(|(it, _)| identity(it)));
        if before == after {
            return None;
        }
        let is_hidden = [old, new].map(|side| side.is_some_and(|(it, _)| it.is_at_sensitive_path));
        let key = Digest::of(format!("{:?}", (before, after, is_hidden)).as_bytes());
        self.0.entry(key).or_insert_with(|| change(old, new).map(Arc::new)).clone()
    }
}

fn sides(preview: Option<&Preview>) -> impl Iterator<Item = Side<'_>> {
    preview.into_iter().flat_map(|preview| preview.resources.iter().map(move |it| (it, preview)))
}

fn identity(it: &Described) -> (&Id, &[u8; 32], &str, &BTreeSet<Id>, &BTreeSet<Id>) {
    (&it.id, &it.declared.0, &it.module, &it.after, &it.notify)
}

fn settings(old: Option<&Preview>, new: &Preview) -> Vec<FieldChange> {
    let (default, mut changes) = (Settings::default(), Vec::new());
    let earlier = old.map_or(&default, |old| &old.settings);
    if *earlier != new.settings {
        let (before, after) = (settings_of(earlier), settings_of(&new.settings));
        for name in before.iter().chain(&after).map(|(name, _)| name).collect::<BTreeSet<_>>() {
            let [from, to] = [&before, &after].map(|all| all.iter().find(|(it, _)| it == name).map(|(_, value)| value));
            changes.extend((from != to && name != KEY).then(|| FieldChange::of_values(name, from, to)));
        }
    }
    for (module, after) in &new.module_edges {
        if let Some(before) = old.and_then(|old| old.module_edges.get(module)).filter(|before| *before != after) {
            let [from, to] = [before, after].map(|ids| (!ids.is_empty()).then(|| serde_json::json!(ids)));
            changes.push(FieldChange::of_values(&format!("after of module:{module}"), from.as_ref(), to.as_ref()));
        }
        let provisioner = |site: &Preview| site.external_modules.contains(module).then(|| Json::from("external"));
        let [from, to] = [old.and_then(provisioner), provisioner(new)];
        if from != to {
            changes.push(FieldChange::of_values(
                &format!("provisioner of module:{module}"),
                from.as_ref(),
                to.as_ref(),
            ));
        }
    }
    changes
}

/// `None` if the two are only spelt differently.
fn change(old: Option<Side>, new: Option<Side>) -> Option<ResourceChange> {
    let (resource, _) = new.or(old)?;
    let both = || old.iter().chain(&new).map(|(it, _)| *it);
    // A resource that starts or stops reading a secret most likely has that secret in clear on its other side.
    let sensitive = both().any(|it| it.is_private() || it.reads_a_secret() != resource.reads_a_secret());
    let (what, note, fields) = match (old, new) {
        (_, None) if resource.options.keep => {
            (ChangeKind::Dropped, Some("it stays on the host, as `keep` says"), Vec::new())
        }
        (_, None) => (ChangeKind::Dropped, resource.fields.has("undo").then_some("its `undo` runs"), Vec::new()),
        (None, Some(new)) => (ChangeKind::Added, None, field_changes(None, new, sensitive)),
        (Some(old), Some(new)) => (ChangeKind::Changed, None, field_changes(Some(old), new, sensitive)),
    };
    if what == ChangeKind::Changed && fields.is_empty() {
        return None;
    }
    let (id, module, note) = (resource.id.clone(), resource.module.to_string(), note.map(str::to_owned));
    let head = Digest::of(format!("{:?}", (&id, what, &module, &note)).as_bytes());
    let likeness = Digest::of_parts(fields.iter().map(FieldChange::likeness).chain([head]));
    Some(ResourceChange { id, what, module, sensitive, note, fields, likeness })
}

fn field_changes(old: Option<Side>, new: Side, sensitive: bool) -> Vec<FieldChange> {
    let (before, after) = (old.map(|(it, _)| fields_of(it, None)).unwrap_or_default(), fields_of(new.0, None));
    let gone = before.iter().filter(|field| after.iter().all(|other| other.name != field.name));
    let mut changes = Vec::new();
    for name in after.iter().chain(gone).map(|field| field.name) {
        let [from, to] = [&before, &after].map(|fields| fields.iter().find(|field| field.name == name));
        let change = field_change(name, from.zip(old.map(|(_, site)| site)), to.map(|field| (field, new.1)));
        let is_clear_password =
            name.starts_with("password") && from.iter().chain(&to).any(|field| field.template.is_none());
        let is_hidden = is_clear_password || (sensitive && !NEVER_SECRET.contains(&name));
        changes.extend(change.map(|change| if is_hidden { FieldChange::noted(name, "(sensitive)") } else { change }));
    }
    if let Some((old, _)) = old.filter(|(old, _)| old.module != new.0.module) {
        let [from, to] = [old, new.0].map(|it| Json::from(&*it.module));
        changes.push(FieldChange::of_values("module", Some(&from), Some(&to)));
    }
    changes
}

type FieldSide<'a> = Option<(&'a ShownField, &'a Preview)>;

fn field_change(name: &str, old: FieldSide, new: FieldSide) -> Option<FieldChange> {
    let secrets = old.zip(new).and_then(|((old, _), (new, _))| changed_secrets(old, new));
    if let Some(change) = value_change(name, old, new) {
        return Some(FieldChange { note: secrets.or(change.note), ..change });
    }
    let [before, after] = [old, new].map(|side| side.and_then(|(field, _)| field.template.as_ref()));
    Some(match (before, after) {
        _ if before == after => return None,
        (Some((before, _)), Some((after, _))) if before != after => FieldChange {
            note: secrets.or(Some("its template, where that depends on the world".to_owned())),
            ..FieldChange::of_values(name, Some(&before.as_str().into()), Some(&after.as_str().into()))
        },
        _ if let Some(secrets) = secrets => FieldChange::noted(name, secrets),
        (None, _) => FieldChange::noted(name, "it now reads the world"),
        (_, None) => FieldChange::noted(name, "it no longer reads the world"),
        _ => FieldChange::noted(name, "a var, a secret or an included template that it may read has changed"),
    })
}

fn changed_secrets(old: &ShownField, new: &ShownField) -> Option<String> {
    let differs = |(name, digest): &(&String, &Digest)| old.assumed.secrets.get(*name).is_some_and(|it| it != *digest);
    let names: Vec<&str> = new.assumed.secrets.iter().filter(differs).map(|(name, _)| name.as_str()).collect();
    (!names.is_empty()).then(|| format!("the secret {} is changed or rekeyed", names.join(", ")))
}

fn value_change(name: &str, old: FieldSide, new: FieldSide) -> Option<FieldChange> {
    let [from, to] = [old, new].map(|side| side.map(|(field, _)| &field.value));
    let bytes = |side: FieldSide| match side.map(|(field, site)| (&field.value, site)) {
        Some((Shown::Bytes(body), site)) => bytes_of(body, &*site.tree, LARGEST_DIFFED),
        Some((Shown::Plain(value), _)) => Err(value.as_str().map_or_else(|| value.to_string(), str::to_owned)),
        None => Ok(Vec::new()),
    };
    Some(match (from, to) {
        (Some(Shown::Bytes(from)), Some(Shown::Bytes(to))) if from.content == to.content => return None,
        _ if from == to => return None,
        (Some(Shown::Bytes(_)), None) => FieldChange::noted(name, "the site no longer gives it"),
        (Some(Shown::Plain(from)), Some(Shown::Plain(to))) => FieldChange::of_values(name, Some(from), Some(to)),
        (Some(Shown::Plain(from)), None) => FieldChange::of_values(name, Some(from), None),
        (None, Some(Shown::Plain(to))) => FieldChange::of_values(name, None, Some(to)),
        _ => match (bytes(old), bytes(new)) {
            (Ok(old), Ok(new)) if old == new => FieldChange::noted(name, "empty"),
            (Ok(old), Ok(new)) => FieldChange::of_texts(name, &old, &new),
            (before, after) => {
                let size =
                    |bytes: Result<Vec<u8>, String>| bytes.map_or_else(|it| it, |it| format!("{} bytes", it.len()));
                FieldChange {
                    field: name.to_owned(),
                    from: from.map(|_| size(before)),
                    to: Some(size(after)),
                    ..FieldChange::default()
                }
            }
        },
    })
}
