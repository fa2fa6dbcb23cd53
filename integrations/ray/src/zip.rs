//! Writing a zip archive, the format that every release of Ray unpacks.

use std::io::Write;

use anyhow::Result;
use flate2::write::DeflateEncoder;
use flate2::{Compression, Crc};

/// The format counts entries in 16 bits, and keeps the highest count for an extension.
pub(crate) const MOST_ENTRIES: usize = 0xfffe;

/// The same entries give the same bytes.
#[derive(Default)]
pub(crate) struct Zip {
    body: Vec<u8>,
    directory: Vec<u8>,
    entries: u16,
}

impl Zip {
    /// A `name` that ends in a slash is a folder.
    pub fn add(&mut self, name: &str, bytes: &[u8], executable: bool) -> Result<()> {
        let (mut crc, mut packed) = (Crc::new(), DeflateEncoder::new(vec![], Compression::fast()));
        crc.update(bytes);
        packed.write_all(bytes)?;
        let packed = packed.finish()?;
        // Version 2.0, names in UTF-8, deflate, midnight on 1 January 1980.
        let mut shared = [20u16, 1 << 11, 8, 0, 0x21].map(u16::to_le_bytes).concat();
        let sizes = [crc.sum(), packed.len().try_into()?, bytes.len().try_into()?];
        shared.extend(sizes.map(u32::to_le_bytes).concat());
        shared.extend([name.len().try_into()?, 0].map(u16::to_le_bytes).concat());

        let mode: u32 = if executable { 0o100755 } else { 0o100644 };
        let place = [mode << 16, self.body.len().try_into()?].map(u32::to_le_bytes).concat();
        // Made on Unix, so that the mode counts.
        let listed: [&[u8]; 5] = [b"PK\x01\x02\x14\x03", &shared, &[0; 6], &place, name.as_bytes()];
        self.directory.extend(listed.concat());
        let stored: [&[u8]; 4] = [b"PK\x03\x04", &shared, name.as_bytes(), &packed];
        self.body.extend(stored.concat());
        self.entries += 1;
        Ok(())
    }

    pub fn finish(mut self) -> Result<Vec<u8>> {
        let place = [self.directory.len().try_into()?, self.body.len().try_into()?];
        self.body.append(&mut self.directory);
        self.body.extend(b"PK\x05\x06");
        self.body.extend([0, 0, self.entries, self.entries].map(u16::to_le_bytes).concat());
        self.body.extend(place.map(u32::to_le_bytes).concat());
        self.body.extend([0, 0]);
        Ok(self.body)
    }
}
