//! How a blob is stored: a head under its digest, and chunks under a random number.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::Table;

pub(super) const HEADS: Table<Head> = Table::new("store.blobs");
/// Plain bytes, not MessagePack, by object and index.
pub(super) const CHUNKS: Table<()> = Table::new("store.chunks");

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Head {
    /// Of the bytes in clear.
    pub len: u64,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub sealed: bool,
    /// The name and the number of its chunks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chunks: Option<(u64, u32)>,
    /// All of a small blob.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inline: Option<ByteBuf>,
}

pub(super) fn chunk_key(object: u64, index: u32) -> Vec<u8> {
    [&object.to_be_bytes()[..], &index.to_be_bytes()].concat()
}
