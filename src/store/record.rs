//! Tables and the bytes of a record: named MessagePack, then a CRC-32 of the table's name, the key and the value.

use std::marker::PhantomData;

/// A table of named MessagePack records under byte keys, declared as a constant by the code that owns it.
///
/// A restore discards tables whose name starts with `cache.`, and on another machine also those with `machine.`.
/// Names that start with `store.` are the store's own.
pub struct Table<V>(pub(super) &'static str, PhantomData<fn() -> V>);

impl<V> Table<V> {
    pub const fn new(name: &'static str) -> Self {
        Self(name, PhantomData)
    }

    /// The same table, for reading only some of each record's fields.
    pub const fn read_as<Part>(&self) -> Table<Part> {
        Table::new(self.0)
    }
}

pub(super) type Definition<'a> = redb::TableDefinition<'a, &'static [u8], &'static [u8]>;

fn checksum(table: &str, key: &[u8], value: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    [table.as_bytes(), key, value].into_iter().for_each(|part| hasher.update(part));
    hasher.finalize().to_le_bytes()
}

pub(super) fn add_checksum(table: &str, key: &[u8], value: &mut Vec<u8>) {
    value.extend(checksum(table, key, value));
}

/// The value in a stored record, unless it is damaged.
pub(super) fn checked<'a>(table: &str, key: &[u8], stored: &'a [u8]) -> Option<&'a [u8]> {
    let (value, sum) = stored.split_last_chunk()?;
    (checksum(table, key, value) == *sum).then_some(value)
}
