//! Reading a stream that may be compressed. Its first bytes tell the format, since a URL often has no extension.

use std::io::{self, BufRead, BufReader, Read};

use flate2::bufread::GzDecoder;

use super::zstd::Frames;

/// `xz -9` needs 65 MiB.
const MOST_XZ_MEMORY_KIB: u32 = 256 << 10;

/// What is in a gzip, xz or Zstandard stream. Any other is passed on as it is.
pub fn decompressed<'a>(mut bytes: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut start = Vec::new();
    bytes.by_ref().take(6).read_to_end(&mut start)?;
    let whole = BufReader::with_capacity(64 << 10, io::Cursor::new(start.clone()).chain(bytes));
    Ok(match start[..] {
        [0x1f, 0x8b, ..] => Box::new(GzipMembers(Some(GzDecoder::new(whole)))),
        [0xfd, b'7', b'z', b'X', b'Z', 0] => {
            Box::new(lzma_rust2::XzReader::new_mem_limit(whole, true, MOST_XZ_MEMORY_KIB))
        }
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Box::new(Frames::new(whole)),
        _ => Box::new(whole),
    })
}

/// The members of a gzip file as one stream. Zeros may follow, since bsdtar pads what it writes to a pipe.
struct GzipMembers<R>(Option<GzDecoder<R>>);

impl<R: BufRead> Read for GzipMembers<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(member) = &mut self.0 {
            let count = member.read(buffer)?;
            if count > 0 || buffer.is_empty() {
                return Ok(count);
            }
            let rest = member.get_mut();
            while let zeros @ 1.. = rest.fill_buf()?.iter().take_while(|byte| **byte == 0).count() {
                rest.consume(zeros);
            }
            let has_more = !rest.fill_buf()?.is_empty();
            self.0 = self.0.take().filter(|_| has_more).map(|member| GzDecoder::new(member.into_inner()));
        }
        Ok(0)
    }
}
