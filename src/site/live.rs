//! The parts of a declaration that read the world, and are rendered again whenever that changes.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use super::shape;
use crate::model::{Digest, Field, Fields, Id, Subject, Value};
use crate::render::{Expr, Reading, Reads, Run, Stop, Uses, value};
use crate::source::Place;

#[derive(Clone, Debug, Default)]
pub struct Live {
    when: Vec<Expr>,
    fields: Vec<(&'static Field, Place, Expr)>,
    pub uses: Uses,
    /// The commands that `output()` names by a label of the instance, each with its full id.
    own_commands: HashMap<Id, Id>,
}

/// What rendering met, whether or not it gave a result.
#[derive(Default)]
pub struct Secrets {
    /// Something was read that must not be shown.
    pub read: bool,
    /// Why a secret could not be opened.
    pub unopened: Option<String>,
}

/// Of unrendered templates and the vars that they use.
pub(super) fn digest<'e>(expressions: impl IntoIterator<Item = &'e Expr>) -> Digest {
    let mut hasher = blake3::Hasher::new();
    expressions.into_iter().for_each(|expr| expr.feed(&mut hasher));
    hasher.finalize().into()
}

impl Live {
    pub(super) fn new(when: Vec<Expr>) -> Self {
        Self { when, ..Self::default() }
    }

    pub(super) fn defer(&mut self, field: &'static Field, place: Place, expr: Expr) {
        self.fields.push((field, place, expr));
    }

    /// `None` if nothing reads the world.
    pub(super) fn finish(mut self) -> Option<Arc<Self>> {
        let mut uses = Uses::default();
        self.expressions().for_each(|expr| uses.add(&expr.uses()));
        self.uses = uses;
        (!self.when.is_empty() || !self.fields.is_empty()).then(|| Arc::new(self))
    }

    /// The same without its fields.
    pub(super) fn when_alone(self: &Arc<Self>) -> Option<Arc<Self>> {
        if self.fields.is_empty() {
            return Some(self.clone());
        }
        let mut alone = Self::new(self.when.clone()).finish()?;
        Arc::make_mut(&mut alone).rename_outputs(&self.own_commands);
        Some(alone)
    }

    /// Makes `output()` of each key of `labels` read the command that is its value.
    pub(super) fn rename_outputs(&mut self, labels: &HashMap<Id, Id>) {
        for (id, place) in std::mem::take(&mut self.uses.outputs) {
            let full = labels.get(&id).cloned();
            self.uses.outputs.insert(full.clone().unwrap_or_else(|| id.clone()), place);
            self.own_commands.extend(full.map(|full| (id, full)));
        }
    }

    pub fn expressions(&self) -> impl Iterator<Item = &Expr> {
        self.when.iter().chain(self.fields.iter().map(|(_, _, expr)| expr))
    }

    pub fn conditions(&self) -> &[Expr] {
        &self.when
    }

    pub fn field(&self, name: &str) -> Option<&Expr> {
        self.fields.iter().find(|(field, ..)| field.name == name).map(|(.., expr)| expr)
    }

    /// One deferred field, whatever the conditions say; `None` if it is not among them.
    pub fn render_field(&self, name: &str, reads: &Arc<dyn Reads>) -> Option<Result<Option<Value>, Stop>> {
        let (field, place, expr) = self.fields.iter().find(|(field, ..)| field.name == name)?;
        Some(
            self.run(reads).evaluate(expr).and_then(|datum| shape::convert(field, &datum, place).map_err(Stop::Failed)),
        )
    }

    fn run(&self, reads: &Arc<dyn Reads>) -> Arc<Run> {
        match self.own_commands.is_empty() {
            true => Run::new(reads.clone()),
            false => Run::new(Arc::new(InInstance { reads: reads.clone(), own_commands: self.own_commands.clone() })),
        }
    }

    /// The same for two that have the same conditions; `None` if it has none.
    pub fn when_digest(&self) -> Option<Digest> {
        (!self.when.is_empty()).then(|| self.digest_with_commands(&self.when))
    }

    /// The same for two that render `field` alike; `None` if it is not deferred.
    pub fn field_digest(&self, field: &str) -> Option<Digest> {
        Some(self.digest_with_commands(std::slice::from_ref(self.field(field)?)))
    }

    /// One template reads another command in each instance, if its `output()` names a label of the instance.
    fn digest_with_commands(&self, expressions: &[Expr]) -> Digest {
        let mut hasher = blake3::Hasher::new();
        for expr in expressions {
            expr.feed(&mut hasher);
            for full in expr.uses().outputs.keys().filter_map(|id| self.own_commands.get(id)) {
                hasher.update(full.as_str().as_bytes());
            }
        }
        hasher.finalize().into()
    }

    /// `fields` with the deferred ones rendered; `None` while `when` is false.
    pub fn render(
        &self,
        fields: &Fields,
        reads: &Arc<dyn Reads>,
        secrets: &mut Secrets,
    ) -> Result<Option<Fields>, Stop> {
        let run = self.run(reads);
        let mut rendered = self.render_in(fields, &run);
        secrets.read |= run.is_sensitive();
        secrets.unopened = run.unopened_secret();
        if let Err(Stop::Waiting(subjects)) = &mut rendered {
            for subject in subjects {
                if let Subject::Output(id) = subject
                    && let Some(full) = self.own_commands.get(id)
                {
                    *id = full.clone();
                }
            }
        }
        rendered
    }

    fn render_in(&self, fields: &Fields, run: &Arc<Run>) -> Result<Option<Fields>, Stop> {
        for condition in &self.when {
            if !value::truth(&run.evaluate(condition)?) {
                return Ok(None);
            }
        }
        let mut fields = fields.clone();
        let mut waits = Vec::new();
        for (field, place, expr) in &self.fields {
            match run.evaluate(expr) {
                Ok(datum) => {
                    let value = shape::convert(field, &datum, place).map_err(Stop::Failed)?;
                    let at = fields.0.iter().position(|(name, _)| *name == field.name);
                    at.map(|at| fields.0.splice(at..=at, value.map(|value| (field.name, value))));
                }
                Err(Stop::Waiting(subjects)) => {
                    waits.extend(subjects.into_iter().filter(|subject| !waits.contains(subject)).collect::<Vec<_>>());
                }
                Err(failed) => return Err(failed),
            }
        }
        if waits.is_empty() { Ok(Some(fields)) } else { Err(Stop::Waiting(waits)) }
    }
}

/// The world as an instance sees it, in which a command of its own goes by its label alone.
struct InInstance {
    reads: Arc<dyn Reads>,
    own_commands: HashMap<Id, Id>,
}

impl Reads for InInstance {
    fn kv(&self, key: &str) -> anyhow::Result<Option<String>> {
        self.reads.kv(key)
    }

    fn kv_map(&self, key: &str) -> anyhow::Result<Vec<(String, String)>> {
        self.reads.kv_map(key)
    }

    fn file(&self, path: &Path) -> anyhow::Result<Option<Reading>> {
        self.reads.file(path)
    }

    fn output(&self, command: &Id) -> anyhow::Result<Option<Reading>> {
        self.reads.output(self.own_commands.get(command).unwrap_or(command))
    }

    fn decrypt(&self, name: &str, file: &[u8]) -> anyhow::Result<Option<Vec<u8>>> {
        self.reads.decrypt(name, file)
    }
}
