//! The contract that every kind keeps, as one test: observing writes nothing, a second apply changes nothing, revert
//! restores and can be repeated, drift is seen, and a drop goes back to the original.
//!
//! A kind's tests describe a [`Case`] and hand it to [`Bench::verify`]. The bench also drives single steps.

use std::collections::HashMap;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;

use super::{
    AnyKind, Applied, Cx, Declarations, Identity, Item, Keeper, Opaque, Purpose, Resource, Step, Undoing, kind_named,
};
use crate::model::{Blobs, Body, Cancel, Change, Content, Digest, Fields, Id, Shape, UndoData, Value};
use crate::store::Store;
use crate::world::{self, World};

/// One declaration on a host that does not conform to it yet.
pub struct Case<'a> {
    pub declared: Declared,
    /// All of the host that the resource may touch, read without the kind's help.
    pub state: &'a dyn Fn() -> String,
    /// Makes the converged object differ again.
    pub drift: &'a dyn Fn(),
    /// A drop leaves the host as it was before. Otherwise it leaves it alone, as for what is declared absent.
    pub drop_restores: bool,
}

pub struct Declared {
    pub kind: &'static dyn AnyKind,
    pub name: String,
    pub resource: Resource,
    pub sensitive: bool,
    pub notified: bool,
}

/// Fields from their text, in the shapes that the kind's schema gives them. Lists are split at commas.
pub fn fields(kind: &dyn AnyKind, typed: &[(&str, &str)]) -> Fields {
    let field = |(name, text): &(&str, &str)| {
        let field = kind.schema().fields.iter().find(|field| field.name == *name).expect(name);
        let items = || text.split(',').filter(|item| !item.is_empty());
        let value = match field.shape {
            Shape::Bool => Value::Bool(text.parse().unwrap()),
            Shape::Int => Value::Int(text.parse().unwrap()),
            Shape::Mode => Value::Mode(text.parse().unwrap()),
            Shape::Duration => Value::Duration(humantime::parse_duration(text).unwrap()),
            Shape::List => Value::List(items().map(Into::into).collect()),
            Shape::Nested => Value::Nested((&serde_json::from_str::<serde_json::Value>(text).unwrap()).into()),
            Shape::SourceOrUrl | Shape::SourceOrDownload => Value::Text((*text).into()),
            Shape::Map => {
                Value::Map(items().filter_map(|it| it.split_once('=')).map(|(k, v)| (k.into(), v.into())).collect())
            }
            Shape::Inline | Shape::Source | Shape::SmallSource | Shape::Template => {
                Value::Body(Body::inline(text.as_bytes()))
            }
            Shape::Text | Shape::Keyword(_) | Shape::Command | Shape::Tree | Shape::Download => {
                Value::Text((*text).into())
            }
        };
        (field.name, value)
    };
    Fields(typed.iter().map(field).collect())
}

impl Declared {
    #[track_caller]
    pub fn new(kind: &str, name: &str, typed: &[(&str, &str)]) -> Self {
        let kind = kind_named(kind).expect("a kind of the registry");
        let fields = fields(kind, typed);
        let (sensitive, resource) =
            (kind.relations(name, &fields).unwrap().sensitive, kind.parse(name, &fields).unwrap());
        Self { kind, name: name.to_owned(), resource, sensitive, notified: false }
    }

    pub fn item(&self) -> Item<'_, Opaque> {
        let Self { sensitive, notified, .. } = *self;
        Item {
            name: &self.name,
            spec: self.resource.opaque(),
            notified,
            sensitive,
            timeout: None,
            judging: true,
            undo_keeping: Default::default(),
        }
    }
}

/// Everything that a kind is handed, in memory.
pub struct Bench {
    pub world: Arc<dyn World>,
    pub cancel: Cancel,
    pub planning: bool,
    /// What else the site declares. A name that is a path is provided.
    pub site: Vec<Id>,
    state_dir: tempfile::TempDir,
    kept: Mutex<HashMap<Digest, Vec<u8>>>,
    leftovers: Mutex<HashMap<PathBuf, Option<Identity>>>,
}

/// What one apply did.
#[derive(Debug)]
pub struct Done {
    pub change: Change,
    pub undo: UndoData,
    pub applied: Applied,
}

impl Default for Bench {
    fn default() -> Self {
        let world = world::open(Arc::new(Store::in_memory().unwrap()), None).unwrap();
        Self {
            world,
            cancel: Cancel::default(),
            planning: false,
            site: Vec::new(),
            state_dir: tempfile::tempdir().unwrap(),
            kept: Mutex::default(),
            leftovers: Mutex::default(),
        }
    }
}

impl Bench {
    pub fn cx(&self) -> Cx<'_> {
        let Self { world, cancel, planning, .. } = self;
        let state_dir = Some(self.state_dir.path());
        Cx {
            node: "test-node",
            state_dir,
            blobs: self,
            keeper: self,
            world: &**world,
            site: self,
            cancel,
            planning: *planning,
        }
    }

    pub fn observe(&self, declared: &Declared) -> Result<Box<Opaque>> {
        declared.kind.observe(&self.cx(), &[declared.item()]).remove(0)
    }

    pub fn diff(&self, declared: &Declared) -> Result<Option<Change>> {
        declared.kind.diff(&declared.item(), &*self.observe(declared)?)
    }

    /// Takes the steps that the engine takes. `None` if there was nothing to do.
    pub fn converge(&self, declared: &Declared) -> Result<Option<Done>> {
        let (kind, cx, item, live) = (declared.kind, self.cx(), declared.item(), self.observe(declared)?);
        let Some(mut change) = kind.diff(&item, &*live)? else { return Ok(None) };
        kind.vet(&cx, &item, &*live)?;
        let undo = kind.capture(&cx, &item, &*live, &mut change)?;
        let applied = kind.apply(&cx, &[Step { item, live: &*live }]).remove(0)?;
        Ok(Some(Done { change, undo, applied }))
    }

    /// As the engine does it: only if the kind says that there is something to do.
    pub fn revert(&self, declared: &Declared, undo: &UndoData, purpose: Purpose) -> Result<Option<Change>> {
        let undoing = Undoing { name: &declared.name, undo, purpose, sensitive: declared.sensitive };
        declared.kind.sweep(&self.cx(), &declared.name, undo)?;
        let change = declared.kind.plan_reverts(&self.cx(), std::slice::from_ref(&undoing)).remove(0)?;
        if change.is_some() {
            declared.kind.revert(&self.cx(), &[undoing]).remove(0)?;
        }
        Ok(change)
    }

    pub fn text(&self, content: &Content) -> String {
        io::read_to_string(self.open(content).unwrap()).unwrap()
    }

    /// Holds one case to the whole contract.
    pub fn verify(&self, case: &Case) {
        let Case { declared, state, drift, drop_restores } = case;
        let (kind, cx, item, id) = (declared.kind, self.cx(), declared.item(), &declared.name);
        let before = state();

        let live = self.observe(declared).unwrap();
        let mut change = kind.diff(&item, &*live).unwrap().unwrap_or_else(|| panic!("{id} conforms from the start"));
        let found = kind.describe(&item, &*live);
        let unused = kind.capture(&cx, &item, &*live, &mut change).unwrap();
        let undoing = |undo| Undoing { name: id, undo, purpose: Purpose::Rollback, sensitive: declared.sensitive };
        kind.plan_reverts(&cx, &[undoing(&unused)]).remove(0).unwrap();
        assert_eq!(state(), before, "{id}: planning writes nothing");
        kind.revert(&cx, &[undoing(&unused)]).remove(0).unwrap();
        assert_eq!(state(), before, "{id}: reverting an apply that never ran changes nothing");

        let done = self.converge(declared).unwrap().expect("a change");
        let after = state();
        assert_ne!(after, before, "{id}: applying changes the host");
        assert_ne!(kind.describe(&item, &*self.observe(declared).unwrap()), found, "{id}: the change shows");
        assert!(self.converge(declared).unwrap().is_none(), "{id}: a second apply changes nothing");
        assert_eq!(state(), after, "{id}: observing writes nothing");

        for round in ["reverting restores", "reverting again changes nothing"] {
            self.with_only(&done.undo.blobs, || self.revert(declared, &done.undo, Purpose::Rollback)).unwrap();
            assert_eq!(state(), before, "{id}: {round}");
            kind.revert(&cx, &[undoing(&done.undo)]).remove(0).unwrap();
        }

        let first = self.converge(declared).unwrap().expect("a change").undo;
        let original = kind.original(item.spec, None, &first).unwrap();
        drift();
        let repair = self.converge(declared).unwrap().unwrap_or_else(|| panic!("{id}: drift is seen"));
        assert!(self.diff(declared).unwrap().is_none(), "{id}: drift is repaired");

        let repaired = state();
        if let Some(original) = kind.original(item.spec, original.as_ref(), &repair.undo).unwrap() {
            self.with_only(&original.blobs, || self.revert(declared, &original, Purpose::Drop)).unwrap();
        }
        assert_eq!(state(), if *drop_restores { before } else { repaired }, "{id}: after a drop");
    }

    /// Runs `act` as if every blob but these had been collected.
    fn with_only<T>(&self, blobs: &[Content], act: impl FnOnce() -> T) -> T {
        let unnamed = |digest: &Digest| blobs.iter().all(|blob| blob.digest != *digest);
        let collected: Vec<_> = self.kept.lock().extract_if(|digest, _| unnamed(digest)).collect();
        let result = act();
        self.kept.lock().extend(collected);
        result
    }
}

impl Blobs for Bench {
    fn open(&self, content: &Content) -> io::Result<Box<dyn Read + Send + '_>> {
        let bytes = self.kept.lock().get(&content.digest).cloned().ok_or(io::ErrorKind::NotFound)?;
        Ok(Box::new(io::Cursor::new(bytes)))
    }
}

impl Keeper for Bench {
    fn keep(&self, reader: &mut dyn Read, sensitive: bool) -> Result<Content> {
        let mut bytes = Vec::new();
        reader.read_to_end(&mut bytes)?;
        let clear = Content::of(&bytes);
        let content =
            if sensitive { Content { digest: Digest::of(&clear.digest.0), sealed: true, ..clear } } else { clear };
        self.kept.lock().insert(content.digest, bytes);
        Ok(content)
    }

    fn leftover(&self, path: &Path) -> Result<Option<Identity>> {
        Ok(self.leftovers.lock().get(path).copied().flatten())
    }

    fn note_leftovers(&self, leftovers: &[(&Path, Option<Identity>)]) -> Result<()> {
        self.leftovers.lock().extend(leftovers.iter().map(|(path, identity)| (path.to_path_buf(), *identity)));
        Ok(())
    }
}

impl Declarations for Bench {
    fn declares(&self, id: &Id) -> bool {
        self.site.contains(id)
    }

    fn provides_at_or_under(&self, path: &Path) -> bool {
        self.site.iter().any(|id| Path::new(id.name()).starts_with(path))
    }

    fn of_kind(&self, kind: &str) -> Vec<(&str, Option<&Resource>)> {
        self.site.iter().filter(|id| id.kind() == kind).map(|id| (id.name(), None)).collect()
    }
}
