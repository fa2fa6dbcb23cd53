//! Trees as archives. These keep links, modes and odd names, which the Hub and Windows would not.

use anyhow::Result;
use flate2::Compression;
use flate2::write::GzEncoder;
use tar::{EntryType, Header};

use crate::repository::{File, Git};

/// The same files give the same bytes. `git archive` would obey `export-ignore`, which often names
/// the tests.
pub(super) async fn pack(git: &Git, files: &[File]) -> Result<Vec<u8>> {
    let blobs = git.blobs(files).await?;
    let files = files.to_vec();
    tokio::task::spawn_blocking(move || {
        let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::default()));
        for (file, bytes) in files.iter().zip(blobs) {
            let mut header = Header::new_gnu();
            header.set_mode(if file.mode == 0o100644 { 0o644 } else { 0o755 });
            header.set_uid(0);
            header.set_gid(0);
            header.set_size(if file.is_regular() { file.size } else { 0 });
            if file.is_regular() {
                archive.append_data(&mut header, &file.path, &bytes[..])?;
            } else if file.is_submodule() {
                header.set_entry_type(EntryType::Directory);
                archive.append_data(&mut header, &file.path, &bytes[..])?;
            } else {
                header.set_entry_type(EntryType::Symlink);
                archive.append_link(&mut header, &file.path, &*String::from_utf8_lossy(&bytes))?;
            }
        }
        Ok(archive.into_inner()?.finish()?)
    })
    .await?
}
