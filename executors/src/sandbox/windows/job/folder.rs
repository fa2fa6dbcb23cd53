//! A workspace's folder, handled as the hostile ground that it is once a command has run.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::windows::fs::{MetadataExt, OpenOptionsExt};
use std::os::windows::io::AsRawHandle;
use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut};
use std::time::Duration;

use anyhow::{Context as _, Result};
use rlcore::ensure_input;
use windows_sys::Wdk::Foundation::OBJECT_ATTRIBUTES;
use windows_sys::Wdk::Storage::FileSystem::{
    FILE_CREATE, FILE_DELETE_ON_CLOSE, FILE_DIRECTORY_FILE, FILE_NON_DIRECTORY_FILE, FILE_OPEN,
    FILE_OPEN_IF, FILE_OPEN_REPARSE_POINT, FILE_SYNCHRONOUS_IO_NONALERT, NtCreateFile,
};
use windows_sys::Win32::Foundation::{
    ERROR_ACCESS_DENIED, ERROR_DIRECTORY, ERROR_FILE_NOT_FOUND, ERROR_PATH_NOT_FOUND,
    OBJ_CASE_INSENSITIVE, UNICODE_STRING,
};
use windows_sys::Win32::Storage::FileSystem::{
    DELETE, FILE_ATTRIBUTE_NORMAL, FILE_ATTRIBUTE_REPARSE_POINT, FILE_FLAG_BACKUP_SEMANTICS,
    FILE_GENERIC_READ, FILE_GENERIC_WRITE, FILE_SHARE_DELETE, FILE_SHARE_READ, FILE_SHARE_WRITE,
    SYNCHRONIZE,
};
use windows_sys::Win32::System::IO::IO_STATUS_BLOCK;

use super::win32::{nt_succeeded, owned};

/// In UTF-16 units, as NTFS counts.
const LONGEST_NAME: usize = 255;

pub(super) struct Folder {
    /// Keeps a command from renaming the folder. It is first, so that it closes before the removal.
    root: File,
    work: PathBuf,
    outer: Outer,
}

/// Holds `work`, and is out of the command's reach.
struct Outer(PathBuf);

impl Folder {
    pub(super) fn new() -> Result<Self> {
        let make = || -> io::Result<Self> {
            // The name is also the AppContainer's, which must be unique among all of the user's.
            let outer = tempfile::Builder::new().prefix("temper-").rand_bytes(12).tempdir()?;
            let outer = Outer(outer.keep());
            let work = outer.0.join("work");
            fs::create_dir(&work)?;
            let mut options = OpenOptions::new();
            options.read(true).share_mode(FILE_SHARE_READ | FILE_SHARE_WRITE);
            let root = options.custom_flags(FILE_FLAG_BACKUP_SEMANTICS).open(&work)?;
            Ok(Self { root, work, outer })
        };
        make().with_context(|| {
            format!("cannot make a workspace in {}. Set TMP", std::env::temp_dir().display())
        })
    }

    pub(super) fn path(&self) -> &Path {
        &self.work
    }

    pub(super) fn name(&self) -> String {
        self.outer.0.file_name().unwrap_or_default().to_string_lossy().into()
    }

    /// A file that no command can open by name, and that goes when it is closed.
    pub(super) fn private_file(&self) -> io::Result<File> {
        tempfile::tempfile_in(&self.outer.0)
    }

    pub(super) fn write(&self, path: &str, contents: &[u8]) -> Result<()> {
        let (folders, name) = split(path)?;
        let write = || {
            let parent = self.descend(&folders, FILE_OPEN_IF)?;
            // Whatever is there may be a link, so it is replaced and never written to.
            let removal = FILE_DELETE_ON_CLOSE | FILE_NON_DIRECTORY_FILE;
            drop(open(&parent, name, DELETE, FILE_OPEN, removal));
            open(&parent, name, FILE_GENERIC_WRITE, FILE_CREATE, FILE_NON_DIRECTORY_FILE)?
                .write_all(contents)
        };
        write().with_context(|| format!("cannot write `{path}` in the workspace"))
    }

    pub(super) fn read(&self, path: &str, max_bytes: u64) -> Result<Option<Vec<u8>>> {
        let (folders, name) = split(path)?;
        let found = self.descend(&folders, FILE_OPEN).and_then(|parent| {
            unlinked(open(&parent, name, FILE_GENERIC_READ, FILE_OPEN, FILE_NON_DIRECTORY_FILE)?)
        });
        let absent =
            [ERROR_FILE_NOT_FOUND, ERROR_PATH_NOT_FOUND, ERROR_DIRECTORY, ERROR_ACCESS_DENIED];
        let absent = absent.map(|code| Some(code as i32));
        let file = match found {
            Err(error) if absent.contains(&error.raw_os_error()) => return Ok(None),
            found => found.with_context(|| format!("cannot read `{path}` in the workspace"))?,
        };
        let mut contents = Vec::new();
        file.take(max_bytes).read_to_end(&mut contents)?;
        Ok(Some(contents))
    }

    /// Opens one folder at a time, so that no link is followed even while a command runs.
    fn descend(&self, folders: &[&str], disposition: u32) -> io::Result<File> {
        folders.iter().try_fold(unlinked(self.root.try_clone()?)?, |parent, name| {
            unlinked(open(&parent, name, FILE_GENERIC_READ, disposition, FILE_DIRECTORY_FILE)?)
        })
    }
}

impl Drop for Outer {
    /// On Windows `remove_dir_all` follows no link and does not recurse. A virus scanner may hold
    /// a new file for a moment.
    fn drop(&mut self) {
        let mut removed = fs::remove_dir_all(&self.0);
        for milliseconds in [10, 50, 250] {
            removed = removed.or_else(|_| {
                std::thread::sleep(Duration::from_millis(milliseconds));
                fs::remove_dir_all(&self.0)
            });
        }
        if let Err(error) = removed {
            tracing::warn!("cannot remove the workspace {}: {error}", self.0.display());
        }
    }
}

fn split(path: &str) -> Result<(Vec<&str>, &str)> {
    let mut parts: Vec<_> = path.split('/').filter(|&part| part != ".").collect();
    ensure_input!(
        !parts.is_empty() && parts.iter().all(|part| is_plain(part)),
        "`{path}` is not a path inside the workspace. Write `/` between names that Windows allows"
    );
    let name = parts.pop().unwrap_or_default();
    Ok((parts, name))
}

/// Whether every Windows program takes `name` for one file in its folder: not a drive, a stream or
/// a device, nor another file's name with dots or spaces after it.
fn is_plain(name: &str) -> bool {
    let stem = name.split('.').next().unwrap_or_default().trim_end().to_ascii_uppercase();
    let port = stem.strip_prefix("COM").or(stem.strip_prefix("LPT"));
    let device = ["CON", "PRN", "AUX", "NUL", "CONIN$", "CONOUT$"].contains(&&*stem)
        || port.is_some_and(|port| port.chars().count() == 1 && "0123456789¹²³".contains(port));
    (1..=LONGEST_NAME).contains(&name.encode_utf16().count())
        && !name.contains(|letter: char| letter < ' ' || r#"\:*?"<>|"#.contains(letter))
        && !name.ends_with(['.', ' '])
        && !device
}

/// Opens a name in a folder that is already open. A link is opened itself, and not followed.
fn open(
    parent: &File,
    name: &str,
    access: u32,
    disposition: u32,
    options: u32,
) -> io::Result<File> {
    let mut units: Vec<u16> = name.encode_utf16().collect();
    let bytes = size_of_val(&*units) as u16;
    let name = UNICODE_STRING { Length: bytes, MaximumLength: bytes, Buffer: units.as_mut_ptr() };
    let attributes = OBJECT_ATTRIBUTES {
        Length: size_of::<OBJECT_ATTRIBUTES>() as u32,
        RootDirectory: parent.as_raw_handle(),
        ObjectName: &name,
        Attributes: OBJ_CASE_INSENSITIVE,
        ..OBJECT_ATTRIBUTES::default()
    };
    let (mut handle, mut status) = (null_mut(), IO_STATUS_BLOCK::default());
    // SAFETY: all that is pointed to outlives the call, which is synchronous, and gives us a new
    // handle if it succeeds.
    unsafe {
        nt_succeeded(NtCreateFile(
            &mut handle,
            access | SYNCHRONIZE,
            &attributes,
            &mut status,
            null(),
            FILE_ATTRIBUTE_NORMAL,
            FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE,
            disposition,
            options | FILE_OPEN_REPARSE_POINT | FILE_SYNCHRONOUS_IO_NONALERT,
            null(),
            0,
        ))?;
        owned(handle).map(File::from)
    }
}

/// Refuses a symbolic link, a junction or any other reparse point.
fn unlinked(file: File) -> io::Result<File> {
    match file.metadata()?.file_attributes() & FILE_ATTRIBUTE_REPARSE_POINT {
        0 => Ok(file),
        _ => Err(io::Error::from_raw_os_error(ERROR_ACCESS_DENIED as i32)),
    }
}
