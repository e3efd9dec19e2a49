//! What the engine keeps in the store.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use anyhow::Result;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::model::{
    Content, Description, Digest, Id, Inputs, ModuleName, Origin, Revision, RevisionNo, Trouble, UndoData,
};
use crate::render::Reading;
use crate::store::{Store, Table, Vault, View, Writer};

/// The key of a table that holds one record.
pub const ONLY: &[u8] = b"";

pub const HEAD: Table<Head> = Table::new("head");
pub const REVISIONS: Table<Revision> = Table::new("revisions");
pub const INPUTS: Table<Inputs> = Table::new("inputs");
/// The bytes that storing a revision added.
pub const WEIGHTS: Table<u64> = Table::new("weights");
pub const OUTLINE: Table<Vec<Declared>> = Table::new("outline");
pub const LAST_GOOD: Table<Sealable> = Table::new("last-good");
pub const OUTPUTS: Table<Sealable> = Table::new("outputs");
pub const TRANSACTION: Table<OpenTransaction> = Table::new("machine.transaction");
pub const JOURNAL: Table<JournalBatch> = Table::new("machine.journal");
pub const OWNED: Table<Owned> = Table::new("machine.owned");
pub const OWED: Table<Owed> = Table::new("machine.owed");
pub const TROUBLES: Table<Trouble> = Table::new("machine.troubles");
/// By path. The history of each has been sealed.
pub const SENSITIVE_PATHS: Table<SensitivePath> = Table::new("sensitive-paths");

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SensitivePath {
    /// The whole file is sensitive, and not only some lines in it.
    pub whole: bool,
}

pub fn key(id: &Id) -> &[u8] {
    id.as_str().as_bytes()
}

/// The records of a table that `wanted` picks, with their keys.
pub fn select<V: DeserializeOwned>(
    view: &impl View,
    table: &Table<V>,
    wanted: fn(&V) -> bool,
) -> Result<Vec<(Vec<u8>, V)>> {
    let mut found = Vec::new();
    view.each(table, |key, record| {
        found.extend(wanted(&record).then(|| (key.to_vec(), record)));
        Ok(())
    })?;
    Ok(found)
}

/// All of a table that is keyed by resource.
pub fn by_id<V: DeserializeOwned>(store: &Store, table: &Table<V>) -> Result<HashMap<Id, V>> {
    let records = store.read(|view| select(view, table, |_| true))?;
    records.into_iter().map(|(key, record)| Ok((String::from_utf8(key)?.parse()?, record))).collect()
}

fn is_false(flag: &bool) -> bool {
    !flag
}

/// Which revision is in force, and which others the node has to remember.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Head {
    /// The revision in force. It changes only when a transaction commits.
    pub revision: Option<RevisionNo>,
    /// The site that an agent follows.
    pub site: Option<String>,
    pub rejected: Option<Rejected>,
    pub interrupted: Option<Cut>,
    /// Resources that left the site and are not reverted yet.
    pub undropped: Vec<Declared>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pin: Option<Pin>,
    /// Until a revision has committed, an agent follows the site of the last that was tried, unless this is set.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unfollowed_try: Option<UnfollowedTry>,
}

/// The last revision that was tried was pinned or needed a confirmation, so its site is not to be followed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UnfollowedTry {
    /// The site that was tried before it.
    pub earlier_site: Option<String>,
}

/// A site that was applied once and is not followed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pin {
    /// If it is the head's site too, the agent follows none.
    pub site: String,
    /// The commit or the digest of the followed site at that time. The agent takes only another.
    pub seen: Option<String>,
}

impl Head {
    pub fn read(view: &impl View) -> Result<Self> {
        Ok(view.get(&HEAD, ONLY)?.unwrap_or_default())
    }
}

/// A revision that the agent does not take again by itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rejected {
    pub revision: RevisionNo,
    pub digest: Digest,
    /// Why it failed. `None` when it did not, and an operator rolled it back.
    pub reason: Option<String>,
    /// It failed on a full disk, and gets another try once this many bytes are free.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry_with_free_space: Option<u64>,
    /// The revision that an operator has since rolled back from. It need not be the rejected one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub left_by_hand: Option<RevisionNo>,
    /// It was rolled back because the node could not reach its source.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry_after_outage: Option<OutageRetry>,
}

/// Whether a revision that lost its source gets its one other try.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum OutageRetry {
    /// Only if the source stays away for this long without the revision.
    IfAwayFor(Duration),
    Due,
}

/// A revision whose transaction was cut and undone, and is to be tried again.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cut {
    pub revision: RevisionNo,
    pub times: u32,
    pub by_hand: bool,
}

/// One resource of the revision in force: enough to compare, list and drop it without loading that revision.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Declared {
    pub id: Id,
    pub module: ModuleName,
    pub origin: Origin,
    pub digest: Digest,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub object: Option<Digest>,
    #[serde(default, skip_serializing_if = "is_false")]
    pub keep: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notifies: Vec<Id>,
    /// It came from an archive or a commit.
    #[serde(default, skip_serializing_if = "is_false")]
    pub is_unpacked: bool,
    /// The composite resource that it is a part of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub part_of: Option<Id>,
}

impl Declared {
    /// A resource of which only its name is known.
    pub fn named(id: Id, module: ModuleName) -> Self {
        let (origin, digest, object, keep, notifies) = Default::default();
        Self { id, module, origin, digest, object, keep, notifies, is_unpacked: false, part_of: None }
    }
}

/// Exists from before a revision's first change until it is committed or wholly undone.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OpenTransaction {
    pub revision: RevisionNo,
    /// Earlier attempts that were cut.
    pub interruptions: u32,
    pub by_hand: bool,
    /// The agent took it from the site that it follows, with no request from an operator.
    #[serde(default, skip_serializing_if = "is_false")]
    pub by_agent: bool,
    /// It was left at a shutdown, which does not count against the revision.
    pub excused: bool,
    /// Set before a rollback starts, so that one that is cut goes on as a rollback.
    pub failure: Option<String>,
    /// The database's disk was full when it failed.
    #[serde(default, skip_serializing_if = "is_false")]
    pub disk_was_full: bool,
    /// The failure if it is cut. With none, it is tried again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fails_if_cut: Option<String>,
    /// It waits this long for its source.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry_after_outage: Option<Duration>,
}

/// What one batch is about to do. A repair's goes when the repair is recorded; a transaction's, when that ends.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct JournalBatch {
    pub transaction: bool,
    pub entries: Vec<JournalEntry>,
    /// Ownership as it was before this batch.
    pub owned: Vec<(Id, ModuleName, Option<Owned>)>,
    /// The outputs that it replaced.
    pub outputs: Vec<(Id, Sealable)>,
    /// The resources that had no output until it gave them one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub first_outputs: Vec<Id>,
}

impl JournalBatch {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.owned.is_empty() && self.outputs.is_empty() && self.first_outputs.is_empty()
    }

    pub fn of_transaction() -> Self {
        Self { transaction: true, ..Self::default() }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JournalEntry {
    pub id: Id,
    pub module: ModuleName,
    pub undo: UndoData,
    #[serde(default, skip_serializing_if = "is_false")]
    pub sensitive: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notifies: Vec<Id>,
    /// What the change destroys, so that history can name it even if the change is never recorded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub before: Option<Content>,
    /// What a transaction's change writes, so that undoing it keeps no copy of that. The blob may not be stored.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub after: Option<Content>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub removed: Vec<(String, Content)>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub found: Description,
}

impl JournalEntry {
    pub fn new(id: &Id, module: &ModuleName, undo: UndoData, sensitive: bool) -> Self {
        let (notifies, before, after, removed, found) = Default::default();
        Self { id: id.clone(), module: module.clone(), undo, sensitive, notifies, before, after, removed, found }
    }
}

/// Holdfast has taken charge of this resource.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Owned {
    /// The digest of the rendering that was last applied or found in place.
    pub digest: Digest,
    /// What a drop goes back to; with none, a drop leaves the object alone.
    pub original: Option<UndoData>,
    #[serde(default, skip_serializing_if = "is_false")]
    pub sensitive: bool,
}

/// Whether any of these resources was sensitive when it was last applied.
pub fn any_sensitive<'a>(store: &Store, mut ids: impl Iterator<Item = &'a Id>) -> Result<bool> {
    store.read(|view| {
        ids.try_fold(false, |found, id| Ok(found || view.get(&OWNED, key(id))?.is_some_and(|it| it.sensitive)))
    })
}

/// A notification that is not delivered yet.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Owed {
    /// Changes with every sending, so that a delivery never cancels a later one.
    pub token: u64,
    /// Only the open transaction sent it, so it goes if that is undone.
    pub provisional: bool,
}

/// Owes `receiver` a notification. It stays provisional only while every sender is part of the open transaction.
pub fn owe(writer: &mut Writer, receiver: &Id, token: u64, provisional: bool) -> Result<()> {
    let provisional = provisional && writer.get(&OWED, key(receiver))?.is_none_or(|owed| owed.provisional);
    writer.put(&OWED, key(receiver), &Owed { token, provisional })
}

/// What a resource read for its last rendering that passed validation and checks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LastGood {
    pub declared: Digest,
    pub rendered: Digest,
    pub sensitive: bool,
    pub readings: Readings,
    /// The later rendering that failed, and why, so that a restart does not try it again.
    pub bad: Option<(Digest, String)>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Readings {
    pub keys: BTreeMap<String, Option<String>>,
    pub maps: BTreeMap<String, Vec<(String, String)>>,
    pub files: BTreeMap<String, Option<Reading>>,
    pub outputs: BTreeMap<Id, Option<Reading>>,
}

/// Bytes that are encrypted to the node's key when they are sensitive.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sealable {
    #[serde(with = "serde_bytes")]
    bytes: Vec<u8>,
    pub sealed: bool,
}

impl Sealable {
    pub fn new(vault: &Vault, bytes: Vec<u8>, sensitive: bool) -> Result<Self> {
        Ok(Self { bytes: if sensitive { vault.seal(&bytes)? } else { bytes }, sealed: sensitive })
    }

    pub fn open(self, vault: &Vault) -> Result<Vec<u8>> {
        if self.sealed { vault.unseal(&self.bytes) } else { Ok(self.bytes) }
    }
}

impl LastGood {
    pub fn stored(&self, vault: &Vault) -> Result<Sealable> {
        Sealable::new(vault, rmp_serde::to_vec_named(self)?, self.sensitive)
    }
}

pub fn seal(vault: &Vault, undo: UndoData, sensitive: bool) -> Result<UndoData> {
    Ok(if sensitive { UndoData { bytes: vault.seal(&undo.bytes)?, sealed: true, ..undo } } else { undo })
}

impl Owned {
    /// The digest of one that stands until a change has landed. No rendering has it, so each look takes charge again.
    pub const UNLANDED: Digest = Digest([0; 32]);

    /// The original, unless it went with a key that was given up.
    pub fn original(&self, vault: &Vault) -> Option<UndoData> {
        self.original.clone().filter(|undo| !(undo.sealed && vault.is_lost(&undo.bytes)))
    }
}

pub fn unseal(vault: &Vault, undo: UndoData) -> Result<UndoData> {
    Ok(if undo.sealed { UndoData { bytes: vault.unseal(&undo.bytes)?, sealed: false, ..undo } } else { undo })
}
