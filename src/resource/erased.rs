//! [`Kind`] with its types erased, so that the engine can hold every kind in one list.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};

use super::{
    Applied, Cacheable, Child, Cx, Item, Kind, Opaque, Relations, Resource, Role, Step, TransactionStage, Undoing,
};
use crate::model::{Change, Description, Digest, Entry, FieldError, Fields, KindSchema, UndoData};

/// The methods of [`Kind`]. Undo data passes through here in clear.
pub trait AnyKind: Send + Sync {
    fn schema(&self) -> &'static KindSchema;
    fn role(&self) -> Role;
    fn alone(&self) -> bool;
    fn slow_to_observe(&self) -> bool;
    fn adopter(&self) -> Option<super::Adopter>;
    fn parse(&self, name: &str, fields: &Fields) -> Result<Resource, Vec<FieldError>>;
    fn relations(&self, name: &str, fields: &Fields) -> Result<Relations, Vec<FieldError>>;
    fn expand(&self, name: &str, fields: &Fields, tree: &[(String, Entry)]) -> Vec<Child>;
    fn observe(&self, cx: &Cx, items: &[Item<Opaque>]) -> Vec<Result<Box<Opaque>>>;
    fn diff(&self, item: &Item<Opaque>, live: &Opaque) -> Result<Option<Change>>;
    fn describe(&self, item: &Item<Opaque>, live: &Opaque) -> Description;
    fn warnings(&self, item: &Item<Opaque>, live: &Opaque) -> Vec<String>;
    fn needs_second_look(&self, live: &Opaque) -> bool;
    fn vet(&self, cx: &Cx, item: &Item<Opaque>, live: &Opaque) -> Result<()>;
    fn capture(&self, cx: &Cx, item: &Item<Opaque>, live: &Opaque, change: &mut Change) -> Result<UndoData>;
    fn apply(&self, cx: &Cx, steps: &[Step<Opaque, Opaque>]) -> Vec<Result<Applied>>;
    fn original(&self, spec: &Opaque, first: Option<&UndoData>, now: &UndoData) -> Result<Option<UndoData>>;
    fn original_until_landed(&self, first: &UndoData, now: &UndoData) -> Result<Option<UndoData>>;
    fn plan_reverts(&self, cx: &Cx, undoings: &[Undoing<&UndoData>]) -> Vec<Result<Option<Change>>>;
    fn capture_drops(
        &self,
        cx: &Cx,
        undoings: &[Undoing<&UndoData>],
        changes: &[Option<&Change>],
    ) -> Vec<Result<Option<UndoData>>>;
    fn revert(&self, cx: &Cx, undoings: &[Undoing<&UndoData>]) -> Vec<Result<()>>;
    fn notify_undeclared(&self, cx: &Cx, name: &str, undo: &UndoData) -> Result<()>;
    fn sweep(&self, cx: &Cx, name: &str, undo: &UndoData) -> Result<()>;
    fn cacheable(&self, name: &str, spec: &Opaque) -> Option<Cacheable>;
    fn object(&self, spec: &Opaque) -> Option<Digest>;
    fn footprint<'a>(&self, name: &'a str, spec: &Opaque) -> Option<(&'a Path, u64)>;
    fn slow(&self, spec: &Opaque) -> bool;
    fn poll(&self, spec: &Opaque) -> Option<Duration>;
    fn supported(&self) -> Result<()>;
    fn stops_process(&self, spec: &Opaque) -> bool;
    fn on_transaction(&self, cx: &Cx, stage: TransactionStage) -> Result<()>;
}

/// Wraps a kind for the registry.
pub struct Erased<K>(pub K);

fn typed<T: 'static>(value: &Opaque) -> &T {
    value.downcast_ref().expect("a kind is only handed what it made")
}

fn typed_item<'a, S: 'static>(item: &Item<'a, Opaque>) -> Item<'a, S> {
    let Item { name, spec, notified, sensitive, timeout, judging, undo_keeping } = *item;
    Item { name, spec: typed(spec), notified, sensitive, timeout, judging, undo_keeping }
}

impl<K: Kind> Erased<K> {
    fn encode(&self, undo: &K::Undo) -> Result<UndoData> {
        Ok(UndoData { bytes: rmp_serde::to_vec_named(undo)?, blobs: self.0.blobs(undo), sealed: false })
    }

    fn decode(undo: &UndoData) -> Result<K::Undo> {
        rmp_serde::from_slice(&undo.bytes).context("the stored undo data cannot be read")
    }

    fn typed_undoing<'a>(undoing: &Undoing<'a, &UndoData>) -> Result<Undoing<'a, K::Undo>> {
        let Undoing { name, undo, purpose, sensitive } = *undoing;
        Ok(Undoing { name, undo: Self::decode(undo)?, purpose, sensitive })
    }

    /// Hands `work` the undoings that can be decoded, with their positions. Each of the others gets its own error.
    fn with_readable<T>(
        undoings: &[Undoing<&UndoData>],
        work: impl FnOnce(&[Undoing<K::Undo>], &[usize]) -> Vec<Result<T>>,
    ) -> Vec<Result<T>> {
        let mut readable = Vec::new();
        let decoded: Vec<Result<()>> =
            undoings.iter().map(|undoing| Self::typed_undoing(undoing).map(|typed| readable.push(typed))).collect();
        let positions: Vec<usize> = (0..decoded.len()).filter(|at| decoded[*at].is_ok()).collect();
        let mut results = work(&readable, &positions).into_iter();
        decoded.into_iter().map(|read| read.and_then(|()| results.next().context("no result from the kind")?)).collect()
    }
}

impl<K: Kind> AnyKind for Erased<K> {
    fn schema(&self) -> &'static KindSchema {
        K::SCHEMA
    }

    fn role(&self) -> Role {
        K::ROLE
    }

    fn alone(&self) -> bool {
        K::ALONE
    }

    fn slow_to_observe(&self) -> bool {
        K::SLOW_TO_OBSERVE
    }

    fn adopter(&self) -> Option<super::Adopter> {
        K::ADOPTER
    }

    fn parse(&self, name: &str, fields: &Fields) -> Result<Resource, Vec<FieldError>> {
        Ok(Resource(Arc::new(self.0.parse(name, fields)?)))
    }

    fn relations(&self, name: &str, fields: &Fields) -> Result<Relations, Vec<FieldError>> {
        self.0.relations(name, fields)
    }

    fn expand(&self, name: &str, fields: &Fields, tree: &[(String, Entry)]) -> Vec<Child> {
        self.0.expand(name, fields, tree)
    }

    fn observe(&self, cx: &Cx, items: &[Item<Opaque>]) -> Vec<Result<Box<Opaque>>> {
        let items: Vec<_> = items.iter().map(typed_item).collect();
        self.0.observe(cx, &items).into_iter().map(|live| Ok(Box::new(live?) as Box<Opaque>)).collect()
    }

    fn diff(&self, item: &Item<Opaque>, live: &Opaque) -> Result<Option<Change>> {
        self.0.diff(&typed_item(item), typed(live))
    }

    fn describe(&self, item: &Item<Opaque>, live: &Opaque) -> Description {
        self.0.describe(&typed_item(item), typed(live))
    }

    fn warnings(&self, item: &Item<Opaque>, live: &Opaque) -> Vec<String> {
        self.0.warnings(&typed_item(item), typed(live))
    }

    fn needs_second_look(&self, live: &Opaque) -> bool {
        self.0.needs_second_look(typed(live))
    }

    fn vet(&self, cx: &Cx, item: &Item<Opaque>, live: &Opaque) -> Result<()> {
        self.0.vet(cx, &typed_item(item), typed(live))
    }

    fn capture(&self, cx: &Cx, item: &Item<Opaque>, live: &Opaque, change: &mut Change) -> Result<UndoData> {
        self.encode(&self.0.capture(cx, &typed_item(item), typed(live), change)?)
    }

    fn apply(&self, cx: &Cx, steps: &[Step<Opaque, Opaque>]) -> Vec<Result<Applied>> {
        let steps: Vec<_> =
            steps.iter().map(|step| Step { item: typed_item(&step.item), live: typed(step.live) }).collect();
        self.0.apply(cx, &steps)
    }

    fn original(&self, spec: &Opaque, first: Option<&UndoData>, now: &UndoData) -> Result<Option<UndoData>> {
        let first = first.map(Self::decode).transpose()?;
        self.0.original(typed(spec), first, Self::decode(now)?).map(|undo| self.encode(&undo)).transpose()
    }

    fn original_until_landed(&self, first: &UndoData, now: &UndoData) -> Result<Option<UndoData>> {
        K::ORIGINAL_UNTIL_LANDED.map(|merge| self.encode(&merge(Self::decode(first)?, Self::decode(now)?))).transpose()
    }

    fn plan_reverts(&self, cx: &Cx, undoings: &[Undoing<&UndoData>]) -> Vec<Result<Option<Change>>> {
        Self::with_readable(undoings, |readable, _| self.0.plan_reverts(cx, readable))
    }

    fn capture_drops(
        &self,
        cx: &Cx,
        undoings: &[Undoing<&UndoData>],
        changes: &[Option<&Change>],
    ) -> Vec<Result<Option<UndoData>>> {
        let captured = Self::with_readable(undoings, |readable, positions| {
            self.0.capture_drops(cx, readable, &positions.iter().map(|at| changes[*at]).collect::<Vec<_>>())
        });
        captured.into_iter().map(|undo| undo?.map(|undo| self.encode(&undo)).transpose()).collect()
    }

    fn revert(&self, cx: &Cx, undoings: &[Undoing<&UndoData>]) -> Vec<Result<()>> {
        Self::with_readable(undoings, |readable, _| self.0.revert(cx, readable))
    }

    fn notify_undeclared(&self, cx: &Cx, name: &str, undo: &UndoData) -> Result<()> {
        self.0.notify_undeclared(cx, name, &Self::decode(undo)?)
    }

    fn sweep(&self, cx: &Cx, name: &str, undo: &UndoData) -> Result<()> {
        self.0.sweep(cx, name, &Self::decode(undo)?)
    }

    fn cacheable(&self, name: &str, spec: &Opaque) -> Option<Cacheable> {
        self.0.cacheable(name, typed(spec))
    }

    fn object(&self, spec: &Opaque) -> Option<Digest> {
        self.0.object(typed(spec))
    }

    fn footprint<'a>(&self, name: &'a str, spec: &Opaque) -> Option<(&'a Path, u64)> {
        self.0.footprint(name, typed(spec))
    }

    fn slow(&self, spec: &Opaque) -> bool {
        self.0.slow(typed(spec))
    }

    fn poll(&self, spec: &Opaque) -> Option<Duration> {
        self.0.poll(typed(spec))
    }

    fn supported(&self) -> Result<()> {
        self.0.supported()
    }

    fn stops_process(&self, spec: &Opaque) -> bool {
        self.0.stops_process(typed(spec))
    }

    fn on_transaction(&self, cx: &Cx, stage: TransactionStage) -> Result<()> {
        self.0.on_transaction(cx, stage)
    }
}
