//! Atomic writes.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};

/// Replaces the file at `path`, so that a reader or a crash leaves the old contents or the new.
pub fn write_atomic(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    let write = || {
        let builder = &mut tempfile::Builder::new();
        // The umask decides, as for any new file.
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
        let mut staged = builder.tempfile_in(path.parent().unwrap_or(path))?;
        staged.write_all(contents.as_ref())?;
        staged.as_file().sync_all()?;
        staged.persist(path).map(drop).map_err(std::io::Error::from)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
