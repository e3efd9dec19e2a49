//! Bytes of any size, stored once by digest and streamed in both directions.
//!
//! A blob exists once its head does. Its chunks are written first, under a random name, because the digest is known only
//! at the end. No transaction stays open while the caller reads or writes.

use std::io::{self, Read, Write};

use anyhow::{Context, Result, anyhow, ensure};
use serde_bytes::ByteBuf;

use super::blob_tables::{CHUNKS, HEADS, Head, chunk_key};
use super::error::{from_io, into_io};
use super::{Store, Vault, View, Writer};
use crate::model::{Blobs, Content, Digest};

/// redb rounds a page up to a power of two, so this leaves room for the key and the checksum below one.
const CHUNK: usize = 128 * 1024 - 128;
/// What one commit of an import holds, and so the longest that another writer waits for it.
const BATCH: usize = 4 * CHUNK;
const WRITE_BACK_EVERY: u32 = 32;
const INLINE: usize = 1024;

fn new_object() -> Result<u64> {
    getrandom::u64().map_err(|error| anyhow!("cannot get random bytes: {error}"))
}

impl Writer {
    /// Stores bytes that are at hand under `content`, which is `Content::of(bytes)` or `Vault::content(bytes)`.
    pub fn put_blob(&mut self, content: &Content, bytes: &[u8]) -> Result<()> {
        if self.has_blob(content)? {
            return Ok(());
        }
        if content.sealed {
            let sealed = self.shared.as_ref().context("this database has no key")?.vault.seal(bytes)?;
            return self.finish_blob(content, None, &sealed);
        }
        self.finish_blob(content, None, bytes)
    }

    /// Writes the last bytes and the head. `begun` is the name and the number of the chunks before them.
    fn finish_blob(&mut self, content: &Content, begun: Option<(u64, u32)>, rest: &[u8]) -> Result<()> {
        let mut head = Head { len: content.len, sealed: content.sealed, chunks: None, inline: None };
        match begun {
            None if rest.len() <= INLINE => head.inline = Some(ByteBuf::from(rest)),
            None => head.chunks = Some(self.put_chunks((new_object()?, 0), rest)?),
            Some(begun) => head.chunks = Some(self.put_chunks(begun, rest)?),
        }
        self.put(&HEADS, &content.digest.0, &head)
    }

    fn put_chunks(&mut self, (object, mut count): (u64, u32), bytes: &[u8]) -> Result<(u64, u32)> {
        for chunk in bytes.chunks(CHUNK) {
            self.put_bytes(CHUNKS.0, &chunk_key(object, count), chunk)?;
            count += 1;
        }
        Ok((object, count))
    }
}

impl Store {
    /// Streams bytes of any size into a blob, in commits of its own that the next durable commit makes durable.
    pub fn import(&self, bytes: &mut dyn Read, seal: bool) -> Result<Content> {
        let mut import = Import { store: self, epoch: self.epoch(), pending: Vec::new(), begun: None };
        let mut clear = Hashing { bytes, hasher: blake3::Hasher::new() };
        if seal {
            // Without the key the blob could be sealed but not named, so find that out before reading it.
            self.vault().keyed(&Digest::default())?;
            let mut sealer = self.vault().sealer(&mut import)?;
            io::copy(&mut clear, &mut sealer).and_then(|_| sealer.finish()).map_err(from_io)?;
        } else {
            io::copy(&mut clear, &mut import).map_err(from_io)?;
        }
        let digest = clear.hasher.finalize().into();
        let digest = if seal { self.vault().keyed(&digest)? } else { digest };
        import.finish(Content { digest, len: clear.hasher.count(), sealed: seal })
    }
}

struct Hashing<'a> {
    bytes: &'a mut dyn Read,
    hasher: blake3::Hasher,
}

impl Read for Hashing<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let count = self.bytes.read(out)?;
        self.hasher.update(&out[..count]);
        Ok(count)
    }
}

struct Import<'a> {
    store: &'a Store,
    epoch: u64,
    pending: Vec<u8>,
    begun: Option<(u64, u32)>,
}

impl Import<'_> {
    fn commit<T>(&self, write: impl FnOnce(&mut Writer) -> Result<T>) -> Result<T> {
        self.store.write_lazily(|writer| {
            let whole = self.begun.is_none() || self.store.epoch() == self.epoch;
            ensure!(whole, "another write to the database failed while this content was being stored; try again");
            write(writer)
        })
    }

    fn spill(&mut self) -> Result<()> {
        let begun = match self.begun {
            Some(begun) => begun,
            None => {
                let object = new_object()?;
                self.store.shared.recent.begin_import(object);
                *self.begun.insert((object, 0))
            }
        };
        let (object, count) = self.commit(|writer| writer.put_chunks(begun, &self.pending))?;
        self.begun = Some((object, count));
        self.pending.clear();
        if count % WRITE_BACK_EVERY == 0 {
            let database = self.store.database()?;
            database.disk.write_back().map_err(|error| database.place.io(error))?;
        }
        Ok(())
    }

    fn finish(mut self, content: Content) -> Result<Content> {
        let is_new = self.commit(|writer| match writer.has_blob(&content)? {
            true => Ok(false),
            false => writer.finish_blob(&content, self.begun, &self.pending).map(|()| true),
        })?;
        if let Some((object, _)) = self.begun.take_if(|_| is_new) {
            self.store.shared.recent.end_import(object);
        }
        Ok(content)
    }
}

impl Write for Import<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = bytes.len().min(BATCH - self.pending.len());
        self.pending.extend_from_slice(&bytes[..count]);
        if self.pending.len() == BATCH {
            self.spill().map_err(into_io)?;
        }
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Import<'_> {
    /// Takes back the chunks of an import that failed or was a duplicate. What stays behind is collected later.
    fn drop(&mut self) {
        if let Some((object, count)) = self.begun {
            if self.store.epoch() == self.epoch {
                let _ = self.store.delete_chunks(object, count);
            }
            self.store.shared.recent.end_import(object);
        }
    }
}

impl Blobs for Store {
    fn open(&self, content: &Content) -> io::Result<Box<dyn Read + Send + '_>> {
        self.shared.recent.note(&content.digest);
        let head = self.read(|view| view.get(&HEADS, &content.digest.0)).map_err(into_io)?.ok_or_else(|| {
            let message = format!("the content {} is no longer in the database", content.digest.short());
            io::Error::new(io::ErrorKind::NotFound, message)
        })?;
        let sealed = head.sealed;
        let stored = Stored::new(head, |key| self.read(|view| chunk(view, key)));
        if !sealed {
            return Ok(Box::new(stored));
        }
        // `NoKey` stays a type that callers can ask for.
        let unsealer = self.vault().unsealer(stored).map_err(|error| match error.downcast::<super::NoKey>() {
            Ok(no_key) => io::Error::other(no_key),
            Err(error) => into_io(error),
        })?;
        Ok(Box::new(unsealer))
    }
}

fn chunk(view: &impl View, key: &[u8]) -> Result<Vec<u8>> {
    let chunk = view.table(CHUNKS.0, |rows| rows.get(key, |bytes| Ok(bytes.to_vec())))?;
    chunk.context("a part of some content is missing from the database; run `holdfast verify`")
}

/// A blob's bytes as they are stored, fetched a chunk at a time.
struct Stored<F> {
    fetch: F,
    object: u64,
    indexes: std::ops::Range<u32>,
    at_hand: io::Cursor<Vec<u8>>,
}

impl<F: FnMut(&[u8]) -> Result<Vec<u8>>> Stored<F> {
    fn new(head: Head, fetch: F) -> Self {
        let (object, count) = head.chunks.unwrap_or_default();
        Self { fetch, object, indexes: 0..count, at_hand: io::Cursor::new(head.inline.unwrap_or_default().into_vec()) }
    }
}

impl<F: FnMut(&[u8]) -> Result<Vec<u8>>> Read for Stored<F> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.at_hand.position() == self.at_hand.get_ref().len() as u64 && !self.indexes.is_empty() {
            let chunk = (self.fetch)(&chunk_key(self.object, self.indexes.start)).map_err(into_io)?;
            self.at_hand = io::Cursor::new(chunk);
            self.indexes.start += 1;
        }
        self.at_hand.read(out)
    }
}

/// Whether a blob is whole and is what its digest says. With no `vault`, a sealed one is only seen to be whole.
pub(super) fn is_sound(view: &impl View, digest: &[u8], head: Head, vault: Option<&Vault>) -> Result<bool> {
    let (len, sealed) = (head.len, head.sealed);
    let mut stored = Stored::new(head, |key| chunk(view, key));
    let mut hasher = blake3::Hasher::new();
    let found: Digest = match (sealed, vault) {
        (false, _) => hasher.update_reader(stored).map_err(from_io)?.finalize().into(),
        (true, Some(vault)) => {
            vault.keyed(&hasher.update_reader(vault.unsealer(stored)?).map_err(from_io)?.finalize().into())?
        }
        (true, None) => return Ok(io::copy(&mut stored, &mut io::sink()).map_err(from_io)? > len),
    };
    Ok(found.0 == digest && hasher.count() == len)
}
