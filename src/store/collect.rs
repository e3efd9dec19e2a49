//! Deleting the blobs that nothing refers to, while other threads go on storing and using blobs.

use std::collections::HashSet;
use std::ops::Bound;

use anyhow::Result;

use super::blob_tables::{CHUNKS, HEADS, chunk_key};
use super::recent::prefix;
use super::transaction::ALL;
use super::{Store, View, history};
use crate::model::Digest;

/// Records per commit, so that no other writer waits long.
const BATCH: usize = 256;

impl Store {
    /// Deletes the blobs that neither `live` nor the history refers to. A blob that was imported, asked for or opened
    /// since the previous collection began is spared, since its user may not have stored a reference yet.
    pub fn collect(&self, live: &HashSet<Digest>) -> Result<()> {
        let spared = self.shared.recent.take_used();
        let mut unwanted = Vec::new();
        self.read(|view| {
            view.table(HEADS.0, |rows| {
                rows.scan(ALL, false, &mut |key, _| {
                    let digest = Digest(key.try_into()?);
                    if !live.contains(&digest) && !spared.contains(&prefix(key)) && !history::refers_to(view, &digest)?
                    {
                        unwanted.push(digest);
                    }
                    Ok(true)
                })
            })
        })?;
        for batch in unwanted.chunks(BATCH) {
            self.write_lazily(|writer| {
                for digest in batch {
                    let wanted_again = self.shared.recent.was_used(digest);
                    if !wanted_again && !history::refers_to(writer, digest)? {
                        writer.delete(&HEADS, &digest.0)?;
                    }
                }
                Ok(())
            })?;
        }
        self.delete_headless_chunks()?;
        // redb reuses the space only after a durable commit.
        if unwanted.is_empty() { Ok(()) } else { self.write(|_| Ok(())) }
    }

    pub(super) fn delete_headless_chunks(&self) -> Result<()> {
        self.headless_chunks()?.into_iter().try_for_each(|(object, count)| self.delete_chunks(object, count))
    }

    /// The name and the number of the chunks of deleted blobs, and of imports that a crash cut short.
    fn headless_chunks(&self) -> Result<Vec<(u64, u32)>> {
        // With no writer in between, each object in this view either has its head or is listed as being imported.
        let (view, mut wanted) = self.between_writes(|| -> Result<_> {
            let view = super::Reader::begin(self.database()?, None)?;
            Ok((view, self.shared.recent.importing()))
        })?;
        view.each(&HEADS, |_, head| {
            wanted.extend(head.chunks.map(|(object, _)| object));
            Ok(())
        })?;
        let mut headless = Vec::new();
        let mut below = Bound::Unbounded;
        // Only the last chunk of each object is read.
        while let Some((object, index)) = last_chunk(&view, below.as_ref().map(Vec::as_slice))? {
            if !wanted.contains(&object) {
                headless.push((object, index + 1));
            }
            below = Bound::Excluded(chunk_key(object, 0));
        }
        Ok(headless)
    }

    pub(super) fn delete_chunks(&self, object: u64, count: u32) -> Result<()> {
        const CHUNKS_PER_COMMIT: u32 = 16;
        (0..count).step_by(CHUNKS_PER_COMMIT as usize).try_for_each(|first| {
            let mut indexes = first..count.min(first + CHUNKS_PER_COMMIT);
            self.write_lazily(|writer| indexes.try_for_each(|index| writer.delete(&CHUNKS, &chunk_key(object, index))))
        })
    }
}

fn last_chunk(view: &impl View, below: Bound<&[u8]>) -> Result<Option<(u64, u32)>> {
    let mut last = None;
    view.table(CHUNKS.0, |rows| {
        rows.scan((Bound::Unbounded, below), true, &mut |key, _| {
            last = key.last_chunk().map(|index| (prefix(key), u32::from_be_bytes(*index)));
            Ok(false)
        })
    })?;
    Ok(last)
}
