//! Reading a stream that may be compressed. Its first bytes tell the format, since a URL often has no extension.

use std::io::{self, BufReader, Read};

use super::zstd::Frames;

/// `xz -9` needs 65 MiB.
const MOST_XZ_MEMORY_KIB: u32 = 256 << 10;

/// What is in a gzip, xz or Zstandard stream. Any other is passed on as it is.
pub fn decompressed<'a>(mut bytes: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut start = Vec::new();
    bytes.by_ref().take(6).read_to_end(&mut start)?;
    let whole = BufReader::with_capacity(64 << 10, io::Cursor::new(start.clone()).chain(bytes));
    Ok(match start[..] {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(whole)),
        [0xfd, b'7', b'z', b'X', b'Z', 0] => {
            Box::new(lzma_rust2::XzReader::new_mem_limit(whole, true, MOST_XZ_MEMORY_KIB))
        }
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Box::new(Frames::new(whole)),
        _ => Box::new(whole),
    })
}
