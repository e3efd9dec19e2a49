//! Reading and writing records. A transaction opens each table once, and checks every record that it hands out.

use std::cell::RefCell;
use std::ops::Bound;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result};
use redb::{Durability, ReadableDatabase, ReadableTable, TableError, TableHandle};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::blob_tables::HEADS;
use super::database::Database;
use super::recent::Recent;
use super::record::{self, Definition};
use super::{Table, Vault};
use crate::model::Content;

type Bytes = &'static [u8];
type Bounds<'a> = (Bound<&'a [u8]>, Bound<&'a [u8]>);
pub(super) const ALL: Bounds<'static> = (Bound::Unbounded, Bound::Unbounded);

/// What the transactions of the node's own database share.
pub(super) struct Shared {
    pub vault: Vault,
    pub recent: Recent,
}

/// Reading, in either kind of transaction. A table that was never written is empty.
pub trait View: Sized {
    /// Lends the table of this name. The other methods are built on it.
    fn table<T>(&self, name: &str, read: impl FnOnce(Rows<'_>) -> Result<T>) -> Result<T>;

    fn has_blob(&self, content: &Content) -> Result<bool>;

    fn get<V: DeserializeOwned>(&self, table: &Table<V>, key: &[u8]) -> Result<Option<V>> {
        self.table(table.0, |rows| rows.get(key, |value| decode(table, value)))
    }

    /// Visits records in key order, or against it, until `visit` gives `false`.
    fn scan<V: DeserializeOwned>(
        &self,
        table: &Table<V>,
        range: (Bound<&[u8]>, Bound<&[u8]>),
        reverse: bool,
        mut visit: impl FnMut(&[u8], V) -> Result<bool>,
    ) -> Result<()> {
        self.table(table.0, |rows| rows.scan(range, reverse, &mut |key, value| visit(key, decode(table, value)?)))
    }

    /// Visits every record in key order.
    fn each<V: DeserializeOwned>(&self, table: &Table<V>, mut visit: impl FnMut(&[u8], V) -> Result<()>) -> Result<()> {
        self.scan(table, ALL, false, |key, value| visit(key, value).map(|()| true))
    }

    fn count<V>(&self, table: &Table<V>) -> Result<u64> {
        self.table(table.0, |rows| rows.count())
    }
}

fn decode<V: DeserializeOwned>(table: &Table<V>, value: &[u8]) -> Result<V> {
    rmp_serde::from_slice(value).with_context(|| format!("cannot understand a record of the table {}", table.0))
}

/// Either kind of redb table.
trait Tree {
    fn get(&self, key: &[u8]) -> redb::Result<Option<redb::AccessGuard<'_, Bytes>>>;
    fn range(&self, range: Bounds<'_>) -> redb::Result<redb::Range<'_, Bytes, Bytes>>;
    fn count(&self) -> redb::Result<u64>;
}

impl<T: ReadableTable<Bytes, Bytes>> Tree for T {
    fn get(&self, key: &[u8]) -> redb::Result<Option<redb::AccessGuard<'_, Bytes>>> {
        ReadableTable::get(self, key)
    }

    fn range(&self, range: Bounds<'_>) -> redb::Result<redb::Range<'_, Bytes, Bytes>> {
        ReadableTable::range(self, range)
    }

    fn count(&self) -> redb::Result<u64> {
        self.len()
    }
}

/// The checked bytes of one table's records.
pub struct Rows<'a> {
    database: &'a Database,
    name: &'a str,
    tree: Option<&'a dyn Tree>,
}

type Visit<'a> = dyn FnMut(&[u8], &[u8]) -> Result<bool> + 'a;

impl Rows<'_> {
    pub(super) fn get<T>(&self, key: &[u8], read: impl FnOnce(&[u8]) -> Result<T>) -> Result<Option<T>> {
        let Some(tree) = self.tree else { return Ok(None) };
        let Some(stored) = self.database.guard(|| tree.get(key))? else { return Ok(None) };
        read(self.checked(key, self.bytes(&stored)?)?).map(Some)
    }

    pub(super) fn scan(&self, range: Bounds<'_>, reverse: bool, visit: &mut Visit<'_>) -> Result<()> {
        let Some(tree) = self.tree else { return Ok(()) };
        let mut range = self.database.guard(|| tree.range(range))?;
        let mut next = || if reverse { range.next_back() } else { range.next() }.transpose();
        while let Some((key, stored)) = self.database.guard(&mut next)? {
            let key = self.bytes(&key)?;
            if !visit(key, self.checked(key, self.bytes(&stored)?)?)? {
                break;
            }
        }
        Ok(())
    }

    pub(super) fn count(&self) -> Result<u64> {
        self.tree.map_or(Ok(0), |tree| self.database.guard(|| tree.count()))
    }

    fn bytes<'g>(&self, guard: &'g redb::AccessGuard<'_, Bytes>) -> Result<&'g [u8]> {
        self.database.guard(|| redb::Result::<_>::Ok(guard.value()))
    }

    fn checked<'v>(&self, key: &[u8], stored: &'v [u8]) -> Result<&'v [u8]> {
        record::checked(self.name, key, stored)
            .ok_or_else(|| self.database.damaged(format!("a record of the table {} fails its checksum", self.name)))
    }
}

/// The tables that a transaction has opened. They are counted, so that a visitor can read while a scan is under way.
struct Opened<T>(RefCell<Vec<(Box<str>, Rc<T>)>>);

impl<T> Opened<T> {
    fn new() -> Self {
        Self(RefCell::default())
    }

    fn get(&self, name: &str, open: impl FnOnce() -> Result<T>) -> Result<Rc<T>> {
        if let Some((_, table)) = self.0.borrow().iter().find(|(known, _)| **known == *name) {
            return Ok(table.clone());
        }
        let table = Rc::new(open()?);
        self.0.borrow_mut().push((name.into(), table.clone()));
        Ok(table)
    }

    fn get_mut(&mut self, name: &str, open: impl FnOnce() -> Result<T>) -> Result<&mut T> {
        self.get(name, open)?;
        let entry = self.0.get_mut().iter_mut().find(|(known, _)| **known == *name);
        entry.and_then(|(_, table)| Rc::get_mut(table)).context("a table is written while it is being read")
    }
}

pub struct Reader {
    tables: Opened<Option<redb::ReadOnlyTable<Bytes, Bytes>>>,
    transaction: redb::ReadTransaction,
    pub(super) database: Arc<Database>,
    shared: Option<Arc<Shared>>,
}

impl Reader {
    pub(super) fn begin(database: Arc<Database>, shared: Option<Arc<Shared>>) -> Result<Self> {
        let transaction = database.guard(|| database.redb()?.begin_read())?;
        Ok(Self { tables: Opened::new(), transaction, database, shared })
    }

    pub(super) fn table_names(&self) -> Result<Vec<String>> {
        self.database.guard(|| self.transaction.list_tables().map(|all| all.map(|it| it.name().to_owned()).collect()))
    }
}

impl View for Reader {
    fn table<T>(&self, name: &str, read: impl FnOnce(Rows<'_>) -> Result<T>) -> Result<T> {
        let open = || match self.transaction.open_table(Definition::new(name)) {
            Err(TableError::TableDoesNotExist(_)) => Ok(None),
            other => other.map(Some),
        };
        let table = self.tables.get(name, || self.database.guard(open))?;
        read(Rows { database: &self.database, name, tree: table.as_ref().as_ref().map(|table| table as _) })
    }

    fn has_blob(&self, content: &Content) -> Result<bool> {
        has_blob(self, self.shared.as_deref(), content)
    }
}

type WriteTables<'a> = Opened<redb::Table<'a, Bytes, Bytes>>;

self_cell::self_cell! {
    struct Transaction {
        owner: redb::WriteTransaction,
        #[not_covariant]
        dependent: WriteTables,
    }
}

pub struct Writer {
    transaction: Transaction,
    database: Arc<Database>,
    pub(super) shared: Option<Arc<Shared>>,
    buffer: Vec<u8>,
    changed: bool,
}

impl Writer {
    pub(super) fn begin(database: Arc<Database>, shared: Option<Arc<Shared>>) -> Result<Self> {
        let transaction = Transaction::new(database.guard(|| database.redb()?.begin_write())?, |_| Opened::new());
        Ok(Self { transaction, database, shared, buffer: Vec::new(), changed: false })
    }

    pub fn put<V: Serialize>(&mut self, table: &Table<V>, key: &[u8], value: &V) -> Result<()> {
        self.put_with(table.0, key, |buffer| Ok(rmp_serde::encode::write_named(buffer, value)?))
    }

    pub fn delete<V>(&mut self, table: &Table<V>, key: &[u8]) -> Result<()> {
        // Deleting what is not there must not turn a transaction that changes nothing into a commit.
        if !self.changed && self.table(table.0, |rows| rows.get(key, |_| Ok(())))?.is_none() {
            return Ok(());
        }
        self.change(table.0, |table| table.remove(key).map(drop))
    }

    pub fn clear<V>(&mut self, table: &Table<V>) -> Result<()> {
        self.clear_named(table.0)
    }

    pub(super) fn clear_named(&mut self, name: &str) -> Result<()> {
        if self.table(name, |rows| rows.count())? == 0 {
            return Ok(());
        }
        self.start_changing()?;
        self.transaction.with_dependent_mut(|transaction, tables| {
            tables.0.get_mut().retain(|(known, _)| **known != *name);
            self.database.guard(|| transaction.delete_table(Definition::new(name)).map(drop))
        })
    }

    pub(super) fn put_bytes(&mut self, table: &str, key: &[u8], value: &[u8]) -> Result<()> {
        self.put_with(table, key, |buffer| {
            buffer.extend_from_slice(value);
            Ok(())
        })
    }

    fn put_with(&mut self, table: &str, key: &[u8], fill: impl FnOnce(&mut Vec<u8>) -> Result<()>) -> Result<()> {
        let mut buffer = std::mem::take(&mut self.buffer);
        buffer.clear();
        fill(&mut buffer)?;
        record::add_checksum(table, key, &mut buffer);
        self.change(table, |table| table.insert(key, &buffer[..]).map(drop))?;
        self.buffer = buffer;
        Ok(())
    }

    fn change(&mut self, name: &str, with: impl FnOnce(&mut redb::Table<Bytes, Bytes>) -> redb::Result) -> Result<()> {
        self.start_changing()?;
        let database = &self.database;
        self.transaction.with_dependent_mut(|transaction, tables| {
            let table = tables.get_mut(name, || database.guard(|| transaction.open_table(Definition::new(name))))?;
            database.guard(|| with(table))
        })
    }

    fn start_changing(&mut self) -> Result<()> {
        if !self.changed {
            self.database.engage()?;
            self.changed = true;
        }
        Ok(())
    }

    pub(super) fn has_changes(&self) -> bool {
        self.changed
    }

    /// Tells whether there was anything to commit.
    pub(super) fn commit(self, durable: bool) -> Result<bool> {
        let Self { transaction, database, changed, .. } = self;
        let needed = changed || (durable && database.unsynced.load(Relaxed));
        database.guard(|| -> Result<(), redb::Error> {
            let mut transaction = transaction.into_owner();
            if !needed {
                return Ok(transaction.abort()?);
            }
            transaction.set_durability(if durable { Durability::Immediate } else { Durability::None })?;
            transaction.commit()?;
            database.unsynced.store(!durable, Relaxed);
            Ok(())
        })?;
        Ok(needed)
    }
}

impl Database {
    /// One durable transaction on a database that no other thread uses.
    pub fn write<T>(self: &Arc<Self>, write: impl FnOnce(&mut Writer) -> Result<T>) -> Result<T> {
        let mut writer = Writer::begin(self.clone(), None)?;
        let value = write(&mut writer)?;
        writer.commit(true)?;
        Ok(value)
    }
}

impl View for Writer {
    fn table<T>(&self, name: &str, read: impl FnOnce(Rows<'_>) -> Result<T>) -> Result<T> {
        let database = &*self.database;
        self.transaction.with_dependent(|transaction, tables| {
            let table = tables.get(name, || database.guard(|| transaction.open_table(Definition::new(name))))?;
            read(Rows { database, name, tree: Some(&*table) })
        })
    }

    fn has_blob(&self, content: &Content) -> Result<bool> {
        has_blob(self, self.shared.as_deref(), content)
    }
}

/// A caller may store a reference to a blob that it was told is there, so asking protects the blob from collection.
fn has_blob(view: &impl View, shared: Option<&Shared>, content: &Content) -> Result<bool> {
    if let Some(shared) = shared {
        shared.recent.note(&content.digest);
    }
    Ok(view.table(HEADS.0, |rows| rows.get(&content.digest.0, |_| Ok(())))?.is_some())
}
