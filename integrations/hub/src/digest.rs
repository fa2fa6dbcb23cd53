//! The hashes by which the Hub lists a file.

use std::io::{self, BufRead, BufReader, Read};

use aws_lc_rs::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY, SHA256};

/// The Hub keeps larger files, and binary ones, in its storage.
const MAX_INLINE_BYTES: u64 = 10 << 20;

pub(crate) struct Digest {
    pub size: u64,
    /// The git object id of the bytes.
    pub blob_id: String,
    /// That of their LFS pointer. It stands in for the SHA-256, which `hf-hub` drops from listings.
    pub pointer_id: String,
    /// Whether the file is likely to be sent inside a commit request.
    pub is_inline: bool,
}

impl Digest {
    /// `size` must be the number of bytes that `source` holds.
    pub fn new(source: impl Read, size: u64) -> io::Result<Self> {
        let mut source = BufReader::with_capacity(64 << 10, source);
        let is_inline = size <= MAX_INLINE_BYTES && !source.fill_buf()?.contains(&0);
        let mut blob = blob_hasher(size);
        let mut sha256 = Context::new(&SHA256);
        while let chunk @ [_, ..] = source.fill_buf()? {
            blob.update(chunk);
            sha256.update(chunk);
            let length = chunk.len();
            source.consume(length);
        }
        let oid = hex(sha256);
        let text =
            format!("version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize {size}\n");
        let mut pointer = blob_hasher(text.len() as u64);
        pointer.update(text.as_bytes());
        Ok(Self { size, blob_id: hex(blob), pointer_id: hex(pointer), is_inline })
    }
}

/// Git hashes a file's size before its bytes.
fn blob_hasher(size: u64) -> Context {
    let mut hasher = Context::new(&SHA1_FOR_LEGACY_USE_ONLY);
    hasher.update(format!("blob {size}\0").as_bytes());
    hasher
}

fn hex(hasher: Context) -> String {
    hasher.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}
