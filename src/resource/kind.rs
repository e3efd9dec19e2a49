//! The one trait that every kind implements, and what the engine hands to it.
//!
//! For a batch of one kind the engine calls `observe`, `diff`, `capture` and `vet`, makes the undo data durable, calls
//! `apply`, then observes and diffs again: a difference that is still there is a failure. A batch never holds two
//! resources with an edge between them. A plan stops after `capture`.

use std::fmt::Debug;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Resource;
pub use crate::host::fs::{Identity, Raced};
use crate::model::{
    Blobs, Cancel, Change, Content, Description, Digest, Entry, FieldError, Fields, Id, KindSchema, Subject,
};
use crate::world::World;

/// Makes one record of an earlier and a later one.
pub type Merge<U> = fn(U, U) -> U;

pub trait Kind: Send + Sync + 'static {
    /// A declaration, parsed.
    type Spec: Debug + Send + Sync + 'static;
    /// What is on the host.
    type Live: Debug + Send + Sync + 'static;
    /// All that `revert` needs, with no spec at hand. It is stored, so its fields are part of the format.
    type Undo: Debug + Serialize + DeserializeOwned;

    const SCHEMA: &'static KindSchema;

    /// Pure. Checks the rules between fields; their shapes are checked already.
    fn parse(&self, name: &str, fields: &Fields) -> Result<Self::Spec, Vec<FieldError>>;

    /// Pure. Fields that read the world are `Deferred`; one that the graph depends on is refused here.
    fn relations(&self, name: &str, fields: &Fields) -> Result<Relations, Vec<FieldError>>;

    /// Pure. The resources that stand for the entries of this one's `Shape::Tree` field, by path from that tree.
    fn expand(&self, _name: &str, _fields: &Fields, _tree: &[(String, Entry)]) -> Vec<Child> {
        Vec::new()
    }

    /// Changes nothing. One result per item, in order. What cannot be read is an error, never "absent".
    fn observe(&self, cx: &Cx, items: &[Item<Self::Spec>]) -> Vec<Result<Self::Live>>;

    /// Pure. `None` when converged; an error when it cannot be, such as a FIFO where a file is declared.
    fn diff(&self, item: &Item<Self::Spec>, live: &Self::Live) -> Result<Option<Change>>;

    /// Pure. Leaves out digests of a sensitive item's content.
    fn describe(&self, item: &Item<Self::Spec>, live: &Self::Live) -> Description;

    /// Pure. What an operator should know about the object as it is, even when there is nothing to change.
    fn warnings(&self, _item: &Item<Self::Spec>, _live: &Self::Live) -> Vec<String> {
        Vec::new()
    }

    /// Pure. For a kind that is slow to observe: observing other resources at the same time may have caused this result.
    fn needs_second_look(&self, _live: &Self::Live) -> bool {
        false
    }

    /// A last test before anything is journalled. Its failure leaves the object untouched and its notification owed.
    fn vet(&self, _cx: &Cx, _item: &Item<Self::Spec>, _live: &Self::Live) -> Result<()> {
        Ok(())
    }

    /// Records how the object is now. Bytes that the change destroys go through [`Keeper::keep`] and into `change`.
    /// It is also called, with an empty change, when a resource is first seen and conforms.
    fn capture(&self, cx: &Cx, item: &Item<Self::Spec>, live: &Self::Live, change: &mut Change) -> Result<Self::Undo>;

    /// One result per step, in order. What is reported done is durable.
    fn apply(&self, cx: &Cx, steps: &[Step<Self::Spec, Self::Live>]) -> Vec<Result<Applied>>;

    /// What a drop goes back to. `first` is the answer from earlier, and `now` what was just captured. `None` leaves
    /// the object alone, as for one that is declared absent.
    fn original(&self, spec: &Self::Spec, first: Option<Self::Undo>, now: Self::Undo) -> Option<Self::Undo>;

    /// For a kind whose change can give a part of the object back, which `original` then forgets: the same of `first`
    /// and `now`, with nothing forgotten. It is kept until the change has landed, so that another try knows that part.
    const ORIGINAL_UNTIL_LANDED: Option<Merge<Self::Undo>> = None;

    /// Changes nothing. What `revert` would do, with the bytes that it would destroy kept; `None` when there is
    /// nothing to do. A change that only has `irreversible` to tell is reported and passed to `revert` all the same.
    fn plan_revert(&self, cx: &Cx, undoing: &Undoing<Self::Undo>) -> Result<Option<Change>>;

    /// Records how the object is before `change`, the plan of a drop, so that a rollback can take the drop back. With
    /// `None`, enforcing the previous revision has to do that.
    fn capture_drop(&self, _cx: &Cx, _undoing: &Undoing<Self::Undo>, _change: &Change) -> Result<Option<Self::Undo>> {
        Ok(None)
    }

    /// `plan_revert` for a whole batch, in the order of `revert`. A kind overrides it when its resources share an object.
    fn plan_reverts(&self, cx: &Cx, undoings: &[Undoing<Self::Undo>]) -> Vec<Result<Option<Change>>> {
        undoings.iter().map(|undoing| self.plan_revert(cx, undoing)).collect()
    }

    /// `capture_drop` for the batch that `plan_reverts` was given, with the change that it planned for each.
    fn capture_drops(
        &self,
        cx: &Cx,
        undoings: &[Undoing<Self::Undo>],
        changes: &[Option<&Change>],
    ) -> Vec<Result<Option<Self::Undo>>> {
        let capture = |(undoing, change): (_, &Option<&Change>)| {
            change.map_or(Ok(None), |change| self.capture_drop(cx, undoing, change))
        };
        undoings.iter().zip(changes).map(capture).collect()
    }

    /// Takes changes back, in the order given. It may be repeated, or follow an `apply` that never ran or was cut.
    fn revert(&self, cx: &Cx, undoings: &[Undoing<Self::Undo>]) -> Vec<Result<()>>;

    /// For a [`Role::Process`] that the site no longer declares: what it has loaded was taken back after its own revert.
    fn notify_undeclared(&self, _cx: &Cx, _name: &str, _undo: &Self::Undo) -> Result<()> {
        Ok(())
    }

    /// Clears what a cut `apply` or `revert` may have left beside the object, such as a temporary file.
    fn sweep(&self, _cx: &Cx, _name: &str, _undo: &Self::Undo) -> Result<()> {
        Ok(())
    }

    /// The blobs that `undo` refers to.
    fn blobs(&self, _undo: &Self::Undo) -> Vec<Content> {
        Vec::new()
    }

    /// What it manages, where its name does not say. When that changes, the old one is dropped.
    fn object(&self, _spec: &Self::Spec) -> Option<Digest> {
        None
    }

    /// The path whose `statx` covers all that this resource manages, if there is one. Only such resources are cached.
    fn cacheable(&self, _name: &str, _spec: &Self::Spec) -> Option<Cacheable> {
        None
    }

    /// The path that it fills and the bytes that it puts there, so that a revision that cannot fit is refused.
    fn footprint<'a>(&self, _name: &'a str, _spec: &Self::Spec) -> Option<(&'a Path, u64)> {
        None
    }

    /// It may run a process or wait on the network, so it is kept out of the way of quick repairs.
    fn slow(&self, _spec: &Self::Spec) -> bool {
        true
    }

    /// How often to look again, for what the system gives no events about.
    fn poll(&self, _spec: &Self::Spec) -> Option<Duration> {
        None
    }

    /// Refuses a site with this kind in it on a host that cannot carry it out, before anything is touched.
    fn supported(&self) -> Result<()> {
        Ok(())
    }

    /// For a [`Role::Process`]: this declaration has it not running.
    fn stops_process(&self, _spec: &Self::Spec) -> bool {
        false
    }

    /// Called for every kind, declared or not, so that one can manage what it keeps outside the store for a rollback.
    fn on_transaction(&self, _cx: &Cx, _stage: TransactionStage) -> Result<()> {
        Ok(())
    }

    const ROLE: Role = Role::Object;

    /// Each of its resources is a batch of its own, because what one does decides what the next observes.
    const ALONE: bool = false;

    /// Observing one of its resources waits for a program of the site, so a pass observes several at once.
    const SLOW_TO_OBSERVE: bool = false;

    /// For `holdfast adopt KIND:NAME`.
    const ADOPTER: Option<super::Adopter> = None;
}

/// How the engine treats a kind's resources.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Object,
    /// A running thing that loads other resources: it is notified again after a rollback.
    Process,
    /// It judges a revision and changes nothing: `diff` is `None` or an error.
    Judge,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TransactionStage {
    /// Nothing has been changed yet, and every earlier transaction is closed.
    Begun,
    /// Nothing will roll it back. A crash may cost this call.
    Committed,
    /// All of it that can be taken back has been. A crash may cost this call.
    Undone,
}

/// What a resource watches, provides, needs and locks. The graph matches these into edges.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Relations {
    pub watches: Vec<Subject>,
    pub provides: Vec<Thing>,
    /// What it puts at the paths that it provides, if it is sure to put something there.
    pub occupant: Option<Occupant>,
    pub needs: Vec<Need>,
    /// No two jobs that share one of these names run at once.
    pub locks: Vec<String>,
    /// It is a batch of its own, as those of a kind that is [`Kind::ALONE`] are.
    pub alone: bool,
    /// No other resource may claim the same thing, unless both claims are shared in the same way.
    pub claims: Vec<Ownership>,
    /// Its contents are hidden even when it reads no secret.
    pub sensitive: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occupant {
    /// A regular file, so nothing can be under its path.
    File,
    Directory,
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Thing {
    Path(PathBuf),
    User(String),
    Group(String),
    /// Any other, under a name that its kind makes up.
    Named(String),
}

impl Thing {
    pub fn package(name: &str) -> Self {
        Self::Named(format!("the package {name}"))
    }

    pub fn unit(full_name: &str) -> Self {
        Self::Named(format!("the unit {full_name}"))
    }

    /// A group cannot go while it is some user's own.
    pub fn removed_users() -> Self {
        Self::Named("the removal of users".into())
    }
}

/// Each is met by whichever resources provide it, and by the host if none does.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Need {
    Thing(Thing),
    /// The nearest provided ancestor of this path.
    Parent(PathBuf),
    /// Every provided path at or under this one.
    Under(PathBuf),
    /// As `Under`, and a change to any of them notifies this resource.
    NotifiedUnder(PathBuf),
}

/// A resource's claim to be the one that decides about a thing, or about one aspect of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ownership {
    pub thing: Thing,
    /// What of it is claimed. Claims on different aspects do not collide.
    pub aspect: &'static str,
    /// Claims that give the same word here may share.
    pub shared: Option<&'static str>,
}

/// A resource that another stands for. A declaration of the same object in the site takes its place.
#[derive(Clone, Debug)]
pub struct Child {
    pub kind: &'static str,
    pub name: String,
    pub fields: Fields,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cacheable {
    pub path: PathBuf,
    /// The verdict also rests on the user and group databases.
    pub names_accounts: bool,
}

/// One resource, as a kind sees it.
#[derive(Debug)]
pub struct Item<'a, S: ?Sized> {
    pub name: &'a str,
    pub spec: &'a S,
    /// A notification is owed to it. This is false when it is observed again after `apply`.
    pub notified: bool,
    pub sensitive: bool,
    /// The declared `timeout`; the kind has a default.
    pub timeout: Option<Duration>,
    /// It is observed as part of a transaction or an `apply`, not on a timer or an event.
    pub judging: bool,
    pub undo_keeping: UndoKeeping,
}

/// How a resource's undo data is kept. Only resources that agree in this may hold each other's.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct UndoKeeping {
    /// It is encrypted, as it is for what was sensitive too.
    pub sealed: bool,
    /// A rollback takes it back, which it never does with a repair.
    pub in_transaction: bool,
}

#[derive(Debug)]
pub struct Step<'a, S: ?Sized, L: ?Sized> {
    pub item: Item<'a, S>,
    pub live: &'a L,
}

#[derive(Debug, Default)]
pub struct Applied {
    /// For the event: "written in place, which is not atomic".
    pub note: Option<String>,
    /// What `output()` gives for this resource from now on.
    pub output: Option<Vec<u8>>,
}

#[derive(Debug)]
pub struct Undoing<'a, U> {
    pub name: &'a str,
    pub undo: U,
    pub purpose: Purpose,
    pub sensitive: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// Back to just before the change.
    Rollback,
    /// Back to before Holdfast came, as far as that is safe.
    Drop,
}

/// The object cannot be reached for now, as a key while etcd is down. The resource waits for what is named.
#[derive(Debug, thiserror::Error)]
#[error("waiting for {0}")]
pub struct Unavailable(pub String);

/// What a kind may use besides the host.
pub struct Cx<'a> {
    pub node: &'a str,
    /// `None` when the store is in memory.
    pub state_dir: Option<&'a Path>,
    pub blobs: &'a dyn Blobs,
    pub keeper: &'a dyn Keeper,
    pub world: &'a dyn World,
    pub site: &'a dyn Declarations,
    pub cancel: &'a Cancel,
    /// Nothing has been applied, so a user, package or unit that the site declares may be missing without error.
    pub planning: bool,
}

pub trait Keeper: Send + Sync {
    /// Keeps these bytes, sealed if they are sensitive. They are durable by the time `apply` or `revert` is called.
    fn keep(&self, bytes: &mut dyn Read, sensitive: bool) -> Result<Content>;

    /// Whether a sensitive resource has left a file at this path.
    fn was_sensitive(&self, _path: &Path) -> Result<bool> {
        Ok(false)
    }

    /// In a plan: what the file at this real path holds once the drops, which come first, have edited it.
    fn after_drops(&self, _path: &Path) -> Option<&[u8]> {
        None
    }

    /// In a plan: whether a dropped command has the guard with this digest, and its `undo` comes first.
    fn guard_calls_after_drops(&self, _guard: &Digest) -> bool {
        false
    }

    /// What Holdfast made at this path for a resource that has since been dropped, and had to leave in place.
    fn leftover(&self, path: &Path) -> Result<Option<Identity>>;

    /// Remembers leftovers, and forgets those that are `None`. This is durable with the record of the revert.
    fn note_leftovers(&self, leftovers: &[(&Path, Option<Identity>)]) -> Result<()>;

    /// What a drop of this resource would go back to, if Holdfast is in charge of it.
    fn original(&self, _id: &Id) -> Result<Option<Original>> {
        Ok(None)
    }
}

/// A kind's `Undo`, encoded and in clear.
pub struct Original {
    pub bytes: Vec<u8>,
    pub sensitive: bool,
}

/// The rest of the revision.
pub trait Declarations: Send + Sync {
    fn declares(&self, id: &Id) -> bool;
    /// Some resource provides this path, or one under it.
    fn provides_at_or_under(&self, path: &Path) -> bool;
    /// Some resource provides a path under this one. What cannot tell the two apart gives the safer answer.
    fn provides_under(&self, path: &Path) -> bool {
        self.provides_at_or_under(path)
    }
    /// The path is of a release that is being replaced, and is dropped once the new one has passed its checks.
    fn is_outgoing(&self, _path: &Path) -> bool {
        false
    }
    /// The names of all resources of a kind, each with its spec unless that reads the world.
    fn of_kind(&self, kind: &str) -> Vec<(&str, Option<&Resource>)>;
}
