//! The journal: what is about to change and how to take it back, on disk before the host is touched.

use std::ops::Bound::Unbounded;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use anyhow::Result;
use parking_lot::Mutex;
use serde::Deserialize;

use super::records::{JOURNAL, JournalBatch, ONLY, OWED, OpenTransaction, Owed, TRANSACTION, select};
use crate::store::{Store, View, Writer};

pub struct Journal {
    store: Arc<Store>,
    next_key: AtomicU64,
    /// The journal may hold work that was cut short.
    needs_recovery: AtomicBool,
    /// The open transaction as this process left it, which a full disk may have kept from being stored.
    left: Mutex<Option<OpenTransaction>>,
}

impl Journal {
    pub fn open(store: Arc<Store>) -> Result<Self> {
        let next_key = newest(&store, |_| true)?.map_or(0, |(key, _)| key + 1);
        Ok(Self { store, next_key: next_key.into(), needs_recovery: true.into(), left: Mutex::default() })
    }

    /// Adds a batch unless it is empty, and gives its key.
    pub fn append(&self, writer: &mut Writer, batch: &JournalBatch) -> Result<u64> {
        let key = self.next_key.fetch_add(1, Relaxed);
        if !batch.is_empty() {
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
        Ok(open.map(|open| self.left.lock().clone().unwrap_or(open)))
    }

    pub fn put_transaction(&self, writer: &mut Writer, transaction: &OpenTransaction) -> Result<()> {
        writer.put(&TRANSACTION, ONLY, transaction)
    }

    /// Says how the open transaction is to be undone, in case that is left to a recovery. Undoing never waits for room,
    /// so where this cannot be stored, only this process knows it.
    pub fn abandon_transaction(&self, transaction: &OpenTransaction) {
        self.mark_for_recovery();
        *self.left.lock() = Some(transaction.clone());
        let _ = self.store.write(|writer| self.put_transaction(writer, transaction));
    }

    /// The keys of the open transaction's batches, oldest first.
    pub fn transaction_keys(&self) -> Result<Vec<u64>> {
        self.store.read(transaction_keys)
    }

    pub fn get(&self, key: u64) -> Result<JournalBatch> {
        Ok(self.store.read(|view| view.get(&JOURNAL, &key.to_be_bytes()))?.unwrap_or_default())
    }

    /// Ends the open transaction. The notifications that it alone sent are kept or cancelled with it.
    pub fn close_transaction(&self, writer: &mut Writer, committed: bool) -> Result<()> {
        for key in transaction_keys(writer)? {
            self.remove(writer, key)?;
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
        *self.left.lock() = None;
    }
}

fn transaction_keys(view: &impl View) -> Result<Vec<u64>> {
    /// A batch without its entries, which may be thousands.
    #[derive(Deserialize)]
    struct Heading {
        transaction: bool,
    }
    let batches = select(view, &JOURNAL.read_as::<Heading>(), |batch| batch.transaction)?;
    batches.iter().map(|(key, _)| Ok(u64::from_be_bytes(key[..].try_into()?))).collect()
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
