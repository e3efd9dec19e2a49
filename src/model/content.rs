//! References to bytes that may be too large to hold.

use std::io::{self, Read};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Digest;

/// Names a blob.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Content {
    pub digest: Digest,
    /// Of the bytes in clear.
    pub len: u64,
    /// The blob is encrypted to the node's key, and `digest` is keyed by it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub sealed: bool,
}

impl Content {
    pub fn of(bytes: &[u8]) -> Self {
        Self { digest: Digest::of(bytes), len: bytes.len() as u64, sealed: false }
    }
}

/// Gives the bytes of blobs in clear, wherever they are: in the store, or in a site that is not stored yet.
pub trait Blobs: Send + Sync {
    fn open(&self, content: &Content) -> io::Result<Box<dyn Read + Send + '_>>;
}

/// What a file is to hold: bytes at hand, or a blob to stream.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Body {
    pub content: Content,
    pub bytes: Option<Arc<[u8]>>,
}

impl Body {
    pub fn inline(bytes: impl Into<Arc<[u8]>>) -> Self {
        let bytes = bytes.into();
        Self { content: Content::of(&bytes), bytes: Some(bytes) }
    }

    pub fn blob(content: Content) -> Self {
        Self { content, bytes: None }
    }

    pub fn open<'a>(&'a self, blobs: &'a dyn Blobs) -> io::Result<Box<dyn Read + Send + 'a>> {
        match &self.bytes {
            Some(bytes) => Ok(Box::new(&bytes[..])),
            None => blobs.open(&self.content),
        }
    }
}
