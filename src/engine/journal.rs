//! The journal: what is about to change and how to take it back, on disk before the host is touched.

use std::ops::Bound::Unbounded;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use anyhow::Result;

use super::records::{JOURNAL, JournalBatch, ONLY, OWED, OpenTransaction, Owed, TRANSACTION, select};
use crate::store::{Store, View, Writer};

pub struct Journal {
    store: Arc<Store>,
    next_key: AtomicU64,
    /// The journal may hold work that was cut short.
    needs_recovery: AtomicBool,
    /// This process left the open transaction on purpose, and may not have been able to store that.
    excused: AtomicBool,
}

impl Journal {
    pub fn open(store: Arc<Store>) -> Result<Self> {
        let next_key = newest(&store, |_| true)?.map_or(0, |(key, _)| key + 1);
        Ok(Self { store, next_key: next_key.into(), needs_recovery: true.into(), excused: false.into() })
    }

    /// Adds a batch unless it is empty, and gives its key.
    pub fn append(&self, writer: &mut Writer, batch: &JournalBatch) -> Result<u64> {
        let key = self.next_key.fetch_add(1, Relaxed);
        if !batch.entries.is_empty() || !batch.owned.is_empty() {
            writer.put(&JOURNAL, &key.to_be_bytes(), batch)?;
        }
        Ok(key)
    }

    pub fn remove(&self, writer: &mut Writer, key: u64) -> Result<()> {
        writer.delete(&JOURNAL, &key.to_be_bytes())
    }

    /// The newest batch of the open transaction, or the newest of those outside it.
    pub fn newest(&self, of_transaction: bool) -> Result<Option<(u64, JournalBatch)>> {
        newest(&self.store, |batch| batch.transaction == of_transaction)
    }

    pub fn transaction(&self) -> Result<Option<OpenTransaction>> {
        let open = self.store.read(|view| view.get(&TRANSACTION, ONLY))?;
        Ok(open.map(|open| OpenTransaction { excused: open.excused || self.excused.load(Relaxed), ..open }))
    }

    pub fn put_transaction(&self, writer: &mut Writer, transaction: &OpenTransaction) -> Result<()> {
        writer.put(&TRANSACTION, ONLY, transaction)
    }

    /// Leaves the open transaction to the next recovery, without counting that against its revision.
    pub fn excuse_transaction(&self) {
        self.needs_recovery.store(true, Relaxed);
        self.excused.store(true, Relaxed);
        if let Ok(Some(open)) = self.transaction() {
            // On a full disk this fails too, and then only this process knows.
            let _ = self.store.write(|writer| self.put_transaction(writer, &open));
        }
    }

    /// Ends the open transaction. The notifications that it alone sent are kept or cancelled with it.
    pub fn close_transaction(&self, writer: &mut Writer, committed: bool) -> Result<()> {
        for (key, _) in select(writer, &JOURNAL, |batch| batch.transaction)? {
            writer.delete(&JOURNAL, &key)?;
        }
        for (key, owed) in select(writer, &OWED, |owed| owed.provisional)? {
            match committed {
                true => writer.put(&OWED, &key, &Owed { provisional: false, ..owed })?,
                false => writer.delete(&OWED, &key)?,
            }
        }
        writer.delete(&TRANSACTION, ONLY)
    }

    pub fn needs_recovery(&self) -> bool {
        self.needs_recovery.load(Relaxed)
    }

    pub fn mark_for_recovery(&self) {
        self.needs_recovery.store(true, Relaxed);
    }

    pub fn mark_recovered(&self) {
        self.needs_recovery.store(false, Relaxed);
        self.excused.store(false, Relaxed);
    }
}

fn newest(store: &Store, wanted: impl Fn(&JournalBatch) -> bool) -> Result<Option<(u64, JournalBatch)>> {
    let mut found = None;
    store.read(|view| {
        view.scan(&JOURNAL, (Unbounded, Unbounded), true, |key, batch| {
            let key = u64::from_be_bytes(key.try_into()?);
            found = wanted(&batch).then_some((key, batch));
            Ok(found.is_none())
        })
    })?;
    Ok(found)
}
