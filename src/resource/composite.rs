//! Kinds that only stand for other resources, as a timer stands for two unit files and a service.
//!
//! The parts are ordinary resources, with their own undo, cache and watches. They share the whole's module and its
//! common fields: `after`, `notify`, `when`, `timeout`, `enforce`, `keep` and `sensitive`.

use super::{Adopter, Child};
use crate::model::{Body, FieldError, Fields, Id, KindSchema, Value};

pub trait Composite: Send + Sync {
    /// Its capabilities are `Capabilities::COMPOSITE`.
    fn schema(&self) -> &'static KindSchema;

    /// Pure. A part may be of any kind, a composite one or a directory with a tree included.
    ///
    /// A field that reads the world is `Deferred` at load, and so must be each field of a part that is made from it;
    /// [`derived`] does that. For such a part this is called again whenever the values change. The parts' names and
    /// edges are fixed at load, and a part that a later call leaves out is suspended.
    fn expand(&self, name: &str, fields: &Fields) -> Result<Parts, Vec<FieldError>>;

    /// For `holdfast adopt KIND:NAME`.
    fn adopter(&self) -> Option<Adopter> {
        None
    }

    /// Pure. Whether this is a part that starts a job with no help from Holdfast, as a timer's unit does.
    fn runs_by_itself(&self, _part: &Id) -> bool {
        false
    }

    /// Asks the host which of those parts' jobs failed when they last ran.
    fn failed_runs(&self, _parts: &[Id]) -> anyhow::Result<Vec<FailedRun>> {
        Ok(Vec::new())
    }
}

/// It shows in `status`, but is no failure of a resource: that would roll back the revision that mends the job.
#[derive(Debug)]
pub struct FailedRun {
    pub whole: Id,
    /// The systemd unit that ran it.
    pub unit: String,
    pub how: String,
    pub at: jiff::Timestamp,
}

/// A position in [`Parts::children`].
pub type PartIndex = usize;

/// The resources that another stands for, and the edges between them. Automatic edges need not be given.
#[derive(Debug, Default)]
pub struct Parts {
    pub children: Vec<Child>,
    pub edges: Vec<PartEdge>,
    /// Those that a notification to the whole goes to.
    pub receivers: Vec<PartIndex>,
}

#[derive(Clone, Copy, Debug)]
pub struct PartEdge {
    pub first: PartIndex,
    pub then: PartIndex,
    /// A change to `first` is a notification to `then`.
    pub notifies: bool,
}

impl Parts {
    pub fn add<const N: usize>(
        &mut self,
        kind: &KindSchema,
        name: impl Into<String>,
        fields: [(&'static str, Value); N],
    ) -> PartIndex {
        let is_known = |name: &str| kind.fields.iter().any(|field| field.name == name);
        debug_assert!(fields.iter().all(|(name, _)| is_known(name)), "a {} has no such field", kind.kind);
        self.children.push(Child { kind: kind.kind, name: name.into(), fields: Fields(fields.into()) });
        self.children.len() - 1
    }
}

/// A part's field that `make` builds from the whole's fields `inputs`. It is deferred while one of those is.
pub fn derived(fields: &Fields, inputs: &[&str], make: impl FnOnce() -> Value) -> Value {
    if inputs.iter().any(|input| fields.is_deferred(input)) { Value::Deferred } else { make() }
}

/// The `content` of a part that is a file.
pub fn content(text: &str) -> Value {
    Value::Body(Body::inline(text.as_bytes()))
}
