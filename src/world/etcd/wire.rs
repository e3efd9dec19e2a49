//! The JSON of etcd's gateway, and where keys lie in etcd: `ROOT/global/NAME` and `ROOT/mapped/NAME/NODE`.
//!
//! The gateway writes bytes in base64 and 64-bit numbers as strings, and leaves out every zero and empty field.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use crate::world::{Entry, Key};

pub fn base64(bytes: impl AsRef<[u8]>) -> String {
    STANDARD.encode(bytes)
}

/// The `key` of a request for one key.
pub fn path(root: &str, key: &Key) -> String {
    base64(match &key.node {
        None => format!("{root}global/{}", key.name),
        Some(node) => format!("{root}mapped/{}/{node}", key.name),
    })
}

/// The `range_end` of a request for everything under `root`: `0` is the byte after its final `/`.
pub fn end(root: &str) -> String {
    base64(format!("{}0", root.strip_suffix('/').unwrap_or(root)))
}

fn number<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    String::deserialize(deserializer)?.parse().map_err(D::Error::custom)
}

fn bytes<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    STANDARD.decode(String::deserialize(deserializer)?).map_err(D::Error::custom)
}

#[derive(Deserialize)]
pub struct Header {
    #[serde(default, deserialize_with = "number")]
    pub revision: u64,
}

#[derive(Deserialize)]
pub struct KeyValue {
    #[serde(deserialize_with = "bytes")]
    pub key: Vec<u8>,
    #[serde(default, deserialize_with = "bytes")]
    value: Vec<u8>,
    #[serde(deserialize_with = "number")]
    pub mod_revision: u64,
}

impl KeyValue {
    /// `None` for what another program has put under the root and is not a key of the world.
    pub fn decode(self, root: &str) -> Option<(Key, Entry)> {
        let key = match str::from_utf8(&self.key).ok()?.strip_prefix(root)?.split_once('/')? {
            ("global", name) => Key::global(name),
            ("mapped", rest) => rest.rsplit_once('/').map(|(name, node)| Key::mapped(name, node))?,
            _ => return None,
        };
        key.check().ok()?;
        Some((key, Entry { value: String::from_utf8_lossy(&self.value).into_owned(), version: self.mod_revision }))
    }
}

#[derive(Deserialize)]
pub struct Range {
    pub header: Header,
    #[serde(default)]
    pub kvs: Vec<KeyValue>,
    #[serde(default)]
    pub more: bool,
}

#[derive(Deserialize)]
pub struct Txn {
    pub header: Header,
    #[serde(default)]
    pub succeeded: bool,
    responses: Vec<TxnStep>,
}

#[derive(Deserialize)]
struct TxnStep {
    response_range: Option<Range>,
}

impl Txn {
    /// The version that the transaction's first step read.
    pub fn found(&self) -> Option<u64> {
        Some(self.responses.first()?.response_range.as_ref()?.kvs.first()?.mod_revision)
    }
}

#[derive(Deserialize)]
pub struct Token {
    pub token: String,
}

/// One line of a watch.
#[derive(Deserialize)]
pub struct Streamed {
    pub result: Option<Watched>,
    pub error: Option<Problem>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Watched {
    pub canceled: bool,
    pub cancel_reason: String,
    pub events: Vec<Event>,
}

#[derive(Deserialize)]
pub struct Event {
    #[serde(rename = "type")]
    kind: Option<String>,
    pub kv: KeyValue,
}

impl Event {
    pub fn is_deletion(&self) -> bool {
        self.kind.as_deref() == Some("DELETE")
    }
}

#[derive(Deserialize)]
pub struct Problem {
    /// A gRPC status.
    #[serde(default)]
    pub code: u32,
    pub message: String,
}
