//! Win32's conventions for errors, strings and ownership, as Rust types.

use std::ffi::{OsStr, c_void};
use std::io;
use std::os::windows::ffi::OsStrExt;
use std::os::windows::io::{FromRawHandle, OwnedHandle};
use std::ptr::null_mut;

use windows_sys::Win32::Foundation::{HANDLE, LocalFree, NTSTATUS, RtlNtStatusToDosError};
use windows_sys::Win32::Security::Authorization::ConvertStringSidToSidW;
use windows_sys::core::BOOL;

/// Memory that Windows gave us to release with `LocalFree`: a SID, an ACL or a descriptor.
pub(super) struct Local(pub(super) *mut c_void);

// SAFETY: the memory belongs to no thread, and is only read once it is filled.
unsafe impl Send for Local {}
// SAFETY: as above.
unsafe impl Sync for Local {}

impl Local {
    /// An empty place for a call to fill.
    pub(super) fn null() -> Self {
        Self(null_mut())
    }

    /// A SID from its text, such as `S-1-15-2-1`.
    pub(super) fn sid(text: &str) -> io::Result<Self> {
        let mut sid = Self::null();
        // SAFETY: the string ends with a NUL, and the result is ours to free.
        succeeded(unsafe { ConvertStringSidToSidW(wide(text).as_ptr(), &mut sid.0) })?;
        Ok(sid)
    }
}

impl Drop for Local {
    fn drop(&mut self) {
        // SAFETY: it is null, or was allocated for us with `LocalAlloc`.
        unsafe { LocalFree(self.0) };
    }
}

/// UTF-16 with a closing NUL.
pub(super) fn wide(text: impl AsRef<OsStr>) -> Vec<u16> {
    text.as_ref().encode_wide().chain([0]).collect()
}

pub(super) fn succeeded(result: BOOL) -> io::Result<()> {
    if result == 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// For the calls that return their error.
pub(super) fn no_error(code: u32) -> io::Result<()> {
    if code == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(code as i32)) }
}

pub(super) fn nt_succeeded(status: NTSTATUS) -> io::Result<()> {
    // SAFETY: no pointer is passed.
    if status >= 0 { Ok(()) } else { no_error(unsafe { RtlNtStatusToDosError(status) }) }
}

/// Takes over a handle, or reports the error of the call that returned null.
///
/// # Safety
///
/// `handle` must be null, or open and owned by nothing else.
pub(super) unsafe fn owned(handle: HANDLE) -> io::Result<OwnedHandle> {
    succeeded((!handle.is_null()).into())?;
    // SAFETY: the caller's promise.
    Ok(unsafe { OwnedHandle::from_raw_handle(handle) })
}
