//! A command's three standard handles.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::windows::io::{AsRawHandle, OwnedHandle};
use std::ptr::{null, null_mut};

use rlcore::Limits;
use windows_sys::Win32::Foundation::{
    DuplicateHandle, ERROR_BROKEN_PIPE, HANDLE_FLAG_INHERIT, SetHandleInformation, TRUE,
};
use windows_sys::Win32::Storage::FileSystem::FILE_GENERIC_READ;
use windows_sys::Win32::System::Pipes::{CreatePipe, PeekNamedPipe};
use windows_sys::Win32::System::Threading::GetCurrentProcess;

use super::folder::Folder;
use super::win32::{owned, succeeded};

/// Large, so that a program seldom waits for us to read.
const BUFFER_BYTES: u32 = 1 << 20;

/// Our end of stdout or stderr. It is polled and never read to its end, which may not come: any
/// process that another thread starts at the wrong moment inherits the other end.
pub(super) struct Capture {
    pipe: File,
    bytes: Vec<u8>,
    max_bytes: u64,
}

/// A file and not a pipe, as on contest judges. The handle can be inherited, and can only read.
pub(super) fn input(folder: &Folder, contents: &[u8]) -> io::Result<OwnedHandle> {
    let mut file = folder.private_file()?;
    file.write_all(contents)?;
    file.rewind()?;
    let mut copy = null_mut();
    // SAFETY: the file is open, and the copy is a new handle of this process.
    unsafe {
        let (us, file) = (GetCurrentProcess(), file.as_raw_handle());
        succeeded(DuplicateHandle(us, file, us, &mut copy, FILE_GENERIC_READ, TRUE, 0))?;
        owned(copy)
    }
}

impl Capture {
    /// Also returns the command's end, which can be inherited.
    pub(super) fn new(limits: &Limits) -> io::Result<(Self, OwnedHandle)> {
        let (mut read, mut write) = (null_mut(), null_mut());
        // SAFETY: null asks for the default security, and both handles are new.
        let (read, write) = unsafe {
            succeeded(CreatePipe(&mut read, &mut write, null(), BUFFER_BYTES))?;
            (owned(read)?, owned(write)?)
        };
        let flag = HANDLE_FLAG_INHERIT;
        // SAFETY: the handle is open.
        succeeded(unsafe { SetHandleInformation(write.as_raw_handle(), flag, flag) })?;
        let max_bytes = limits.output_kib.saturating_mul(1024);
        Ok((Self { pipe: read.into(), bytes: Vec::new(), max_bytes }, write))
    }

    /// Reads what is waiting, up to one byte past the limit. Returns whether there was so much
    /// that the program may have been waiting for us.
    pub(super) fn drain(&mut self) -> io::Result<bool> {
        let before = self.bytes.len();
        loop {
            let room = self.max_bytes.saturating_add(1) - self.bytes.len() as u64;
            let ready = room.min(self.waiting()?.into());
            if (&self.pipe).take(ready).read_to_end(&mut self.bytes)? == 0 {
                return Ok(self.bytes.len() - before >= BUFFER_BYTES as usize / 2);
            }
        }
    }

    pub(super) fn overflowed(&self) -> bool {
        self.bytes.len() as u64 > self.max_bytes
    }

    pub(super) fn finish(mut self) -> Vec<u8> {
        self.bytes.truncate(self.max_bytes as usize);
        self.bytes
    }

    fn waiting(&self) -> io::Result<u32> {
        let (pipe, mut bytes) = (self.pipe.as_raw_handle(), 0);
        // SAFETY: the pipe is open, and the results that are not wanted may be null.
        match succeeded(unsafe {
            PeekNamedPipe(pipe, null_mut(), 0, null_mut(), &mut bytes, null_mut())
        }) {
            Err(error) if error.raw_os_error() == Some(ERROR_BROKEN_PIPE as i32) => Ok(0),
            peeked => peeked.map(|()| bytes),
        }
    }
}
