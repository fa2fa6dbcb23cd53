//! The zip archive that Ray unpacks. Its hash names it, so the same entries give the same bytes.

use std::io::{Cursor, Write};

use anyhow::Result;
use zip::write::SimpleFileOptions;
use zip::{System, ZipWriter};

/// A fixed date, and Unix modes on any system.
const OPTIONS: SimpleFileOptions = SimpleFileOptions::DEFAULT.system(System::Unix);

pub(crate) type Archive = ZipWriter<Cursor<Vec<u8>>>;

pub(crate) fn add_file(zip: &mut Archive, name: &str, bytes: &[u8], mode: u32) -> Result<()> {
    zip.start_file(name, OPTIONS.compression_level(Some(1)).unix_permissions(mode))?;
    Ok(zip.write_all(bytes)?)
}

pub(crate) fn add_folder(zip: &mut Archive, name: &str) -> Result<()> {
    Ok(zip.add_directory(name, OPTIONS)?)
}
