//! A file's bytes, and the hashes by which the Hub knows them.

use std::fs::File;
use std::io::{self, Cursor, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use aws_lc_rs::digest;
use rlcore::bad_input;

/// Bytes to send.
pub(crate) struct Content {
    source: Source,
    pub digest: Digest,
}

/// The Hub lists a small file under its id in git, and a large one under its SHA-256.
pub(crate) struct Digest {
    pub size: u64,
    pub git: String,
    pub sha256: String,
}

pub(crate) struct Hasher {
    size: u64,
    git: digest::Context,
    sha256: digest::Context,
}

enum Source {
    File(PathBuf),
    Text(String),
}

impl Content {
    pub fn of_file(path: &Path) -> Result<Self> {
        let hash = || {
            let mut file = File::open(path)?;
            let mut hasher = Hasher::new(file.metadata()?.len());
            io::copy(&mut file, &mut hasher)?;
            io::Result::Ok(hasher.finish())
        };
        let digest =
            hash().map_err(|error| bad_input!("cannot read {}: {error}", path.display()))?;
        Ok(Self { source: Source::File(path.into()), digest })
    }

    pub fn of_text(text: String) -> Self {
        let mut hasher = Hasher::new(text.len() as u64);
        hasher.update(text.as_bytes());
        Self { source: Source::Text(text), digest: hasher.finish() }
    }

    /// At most `length` bytes from `start`.
    pub fn open(&self, start: u64, length: u64) -> Result<Box<dyn Read + Send>> {
        match &self.source {
            Source::Text(text) => {
                let mut cursor = Cursor::new(text.clone());
                cursor.set_position(start);
                Ok(Box::new(cursor.take(length)))
            }
            Source::File(path) => {
                let file = File::open(path);
                let mut file = file.with_context(|| format!("cannot read {}", path.display()))?;
                file.seek(SeekFrom::Start(start))?;
                Ok(Box::new(file.take(length)))
            }
        }
    }

    /// At most `length` bytes from the start.
    pub fn read(&self, length: u64) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.open(0, length)?.read_to_end(&mut bytes)?;
        Ok(bytes)
    }
}

impl Hasher {
    /// Git hashes a file's size before its bytes.
    pub fn new(expected_size: u64) -> Self {
        let mut git = digest::Context::new(&digest::SHA1_FOR_LEGACY_USE_ONLY);
        git.update(format!("blob {expected_size}\0").as_bytes());
        Self { size: 0, git, sha256: digest::Context::new(&digest::SHA256) }
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn update(&mut self, bytes: &[u8]) {
        self.size += bytes.len() as u64;
        self.git.update(bytes);
        self.sha256.update(bytes);
    }

    pub fn finish(self) -> Digest {
        let hex = |context: digest::Context| {
            context.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
        };
        Digest { size: self.size, git: hex(self.git), sha256: hex(self.sha256) }
    }
}

impl io::Write for Hasher {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
