//! New git objects, written straight into one pack with its index.
//!
//! This is the path of every repair and every `apply`. It does without libgit2, whose start alone loads OpenSSL and
//! the system's certificates, and which would hash and inflate each object a second time to index it. The formats are
//! version 2 of those in gitformat-pack(5), with no deltas; [`super::packing`] finds those later.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sha1::{Digest, Sha1};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ObjectId(#[serde(with = "serde_bytes")] [u8; 20]);

impl ObjectId {
    pub fn from_hex(text: &str) -> Option<Self> {
        hex::FromHex::from_hex(text).ok().map(Self)
    }

    pub fn of(oid: git2::Oid) -> Result<Self> {
        Ok(Self(oid.as_bytes().try_into()?))
    }

    pub fn oid(self) -> Result<git2::Oid> {
        Ok(git2::Oid::from_bytes(&self.0)?)
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

/// The entries of a tree. A directory's name ends in `/`, which also gives the order that git requires.
pub type Listing = BTreeMap<String, ObjectId>;

const HEADER: usize = 12;
const FASTEST: u8 = 1;

pub struct PackWriter {
    bytes: Vec<u8>,
    /// The offset and the checksum of each object.
    index: BTreeMap<ObjectId, (usize, u32)>,
    commits: u64,
}

pub struct Finished {
    pub name: String,
    pub pack: Vec<u8>,
    pub index: Vec<u8>,
    pub commits: u64,
}

impl PackWriter {
    pub fn new() -> Self {
        Self { bytes: b"PACK\0\0\0\x02\0\0\0\0".to_vec(), index: BTreeMap::new(), commits: 0 }
    }

    pub fn blob(&mut self, text: &str) -> ObjectId {
        self.add("blob", 3, text.as_bytes())
    }

    pub fn tree(&mut self, listing: &Listing) -> ObjectId {
        let mut body = Vec::new();
        for (name, id) in listing {
            let (mode, name) = name.strip_suffix('/').map_or(("100644 ", name.as_str()), |name| ("40000 ", name));
            body.extend_from_slice(&[mode.as_bytes(), name.as_bytes(), b"\0", &id.0].concat());
        }
        self.add("tree", 2, &body)
    }

    pub fn commit(&mut self, tree: ObjectId, parent: Option<ObjectId>, at: Timestamp, message: &str) -> ObjectId {
        let parent = parent.map(|parent| format!("parent {parent}\n")).unwrap_or_default();
        // Git has no dates before 1970.
        let who = format!("holdfast <holdfast@localhost> {} +0000", at.as_second().max(0));
        self.commits += 1;
        self.add("commit", 1, format!("tree {tree}\n{parent}author {who}\ncommitter {who}\n\n{message}").as_bytes())
    }

    fn add(&mut self, kind: &str, code: u8, body: &[u8]) -> ObjectId {
        let id =
            ObjectId(Sha1::new().chain_update(format!("{kind} {}\0", body.len())).chain_update(body).finalize().into());
        if self.index.contains_key(&id) {
            return id;
        }
        let start = self.bytes.len();
        let (mut byte, mut rest) = (code << 4 | (body.len() & 0xf) as u8, body.len() >> 4);
        while rest > 0 {
            self.bytes.push(byte | 0x80);
            (byte, rest) = ((rest & 0x7f) as u8, rest >> 7);
        }
        self.bytes.push(byte);
        self.bytes.extend_from_slice(&miniz_oxide::deflate::compress_to_vec_zlib(body, FASTEST));
        self.index.insert(id, (start, crc32fast::hash(&self.bytes[start..])));
        id
    }

    /// `None` if it holds no commit, for then nothing refers to its objects.
    pub fn finish(self) -> Result<Option<Finished>> {
        let Self { bytes: mut pack, index: objects, commits } = self;
        if commits == 0 {
            return Ok(None);
        }
        i32::try_from(pack.len()).context("the state is too large for one pack")?;
        pack[HEADER - 4..HEADER].copy_from_slice(&(objects.len() as u32).to_be_bytes());
        let checksum = Sha1::digest(&pack);
        pack.extend_from_slice(&checksum);

        let mut index = b"\xfftOc\0\0\0\x02".to_vec();
        let ids: Vec<_> = objects.keys().collect();
        index.extend((0..=u8::MAX).flat_map(|byte| (ids.partition_point(|id| id.0[0] <= byte) as u32).to_be_bytes()));
        index.extend(ids.iter().flat_map(|id| id.0));
        index.extend(objects.values().flat_map(|(_, crc)| crc.to_be_bytes()));
        index.extend(objects.values().flat_map(|(offset, _)| (*offset as u32).to_be_bytes()));
        index.extend_from_slice(&checksum);
        index.extend_from_slice(&Sha1::digest(&index));
        Ok(Some(Finished { name: hex::encode(checksum), pack, index, commits }))
    }
}
