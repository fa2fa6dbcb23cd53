//! The hashes by which the Hub lists a file.

use std::io::{self, BufRead, BufReader, Read};

use aws_lc_rs::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY, SHA256};

/// The Hub keeps larger files, and binary ones, in its storage.
const MAX_INLINE_BYTES: u64 = 10 << 20;

pub(crate) struct Digest {
    pub size: u64,
    /// The git object id of the bytes.
    pub blob_id: String,
    /// What an LFS pointer names them by.
    pub sha256: String,
    /// Whether the file is likely to be sent inside a commit request.
    pub is_inline: bool,
}

impl Digest {
    /// `size` must be the number of bytes that `source` holds.
    pub fn new(source: impl Read, size: u64) -> io::Result<Self> {
        let mut source = BufReader::with_capacity(64 << 10, source);
        let is_inline = size <= MAX_INLINE_BYTES && !source.fill_buf()?.contains(&0);
        let mut blob = Context::new(&SHA1_FOR_LEGACY_USE_ONLY);
        // Git hashes a file's size before its bytes.
        blob.update(format!("blob {size}\0").as_bytes());
        let mut sha256 = Context::new(&SHA256);
        while let chunk @ [_, ..] = source.fill_buf()? {
            blob.update(chunk);
            sha256.update(chunk);
            let length = chunk.len();
            source.consume(length);
        }
        Ok(Self { size, blob_id: hex(blob), sha256: hex(sha256), is_inline })
    }
}

fn hex(hasher: Context) -> String {
    hasher.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}
