//! A workspace's AppContainer: a low-integrity identity with no privileges and no network, which
//! can open only what names it.
//!
//! Processes of one container can open each other and share its profile's folder, so no two
//! workspaces have the same one.

use std::ffi::{CStr, c_void};
use std::io;
use std::mem::transmute;
use std::ptr::{null, null_mut};
use std::sync::{LazyLock, Mutex, PoisonError};

use anyhow::{Context as _, Result};
use windows_sys::Win32::Security::{FreeSid, PSID, SECURITY_CAPABILITIES, SID_AND_ATTRIBUTES};
use windows_sys::Win32::System::LibraryLoader::{
    GetProcAddress, LOAD_LIBRARY_SEARCH_SYSTEM32, LoadLibraryExW,
};
use windows_sys::Win32::System::SystemServices::SE_GROUP_ENABLED;
use windows_sys::core::{HRESULT, PCWSTR, w};

use super::access::{self, Share};
use super::folder::Folder;
use super::win32::{Local, wide};

type Create =
    unsafe extern "system" fn(PCWSTR, PCWSTR, PCWSTR, *const c_void, u32, *mut PSID) -> HRESULT;
type Delete = unsafe extern "system" fn(PCWSTR) -> HRESULT;

/// Profiles share registry keys, so they are made and deleted in turn.
static PROFILES: LazyLock<Option<Mutex<(Create, Delete)>>> = LazyLock::new(load);

pub(super) struct Container {
    name: String,
    sid: PSID,
    capabilities: Vec<Local>,
}

// SAFETY: the SID belongs to no thread, and is only read until it is dropped.
unsafe impl Send for Container {}
// SAFETY: as above.
unsafe impl Sync for Container {}

impl Container {
    pub(super) fn new(folder: &Folder, shares: &[Share]) -> Result<Self> {
        let capabilities = shares.iter().map(Share::capability).collect::<Result<_>>()?;
        let (name, mut sid) = (folder.name(), null_mut());
        let profiles = PROFILES.as_ref().context("this system has no AppContainers")?;
        let result = {
            let calls = profiles.lock().unwrap_or_else(PoisonError::into_inner);
            let (name, about) = (wide(&name), w!("A workspace of Temper's"));
            // SAFETY: the strings end with a NUL, and the list of capabilities may be empty.
            unsafe { calls.0(name.as_ptr(), name.as_ptr(), about, null(), 0, &mut sid) }
        };
        worked(result).context("cannot make an AppContainer")?;
        let container = Self { name, sid, capabilities };
        access::grant(folder.path(), sid, access::CHANGE).with_context(|| {
            let path = folder.path().display();
            format!("cannot open {path} to the sandbox. Set TMP to an NTFS folder of your own")
        })?;
        Ok(container)
    }

    /// Lends `start` the identity that a process is to be created with.
    pub(super) fn with_identity<T>(&self, start: impl FnOnce(&SECURITY_CAPABILITIES) -> T) -> T {
        let enabled =
            |sid: &Local| SID_AND_ATTRIBUTES { Sid: sid.0, Attributes: SE_GROUP_ENABLED as u32 };
        let mut held: Vec<_> = self.capabilities.iter().map(enabled).collect();
        start(&SECURITY_CAPABILITIES {
            AppContainerSid: self.sid,
            Capabilities: if held.is_empty() { null_mut() } else { held.as_mut_ptr() },
            CapabilityCount: held.len() as u32,
            Reserved: 0,
        })
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        // SAFETY: the profile's maker allocated it, and nothing uses it after this.
        unsafe { FreeSid(self.sid) };
        let Some(profiles) = PROFILES.as_ref() else { return };
        let calls = profiles.lock().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: the name ends with a NUL.
        if let Err(error) = worked(unsafe { calls.1(wide(&self.name).as_ptr()) }) {
            tracing::warn!("cannot delete the AppContainer {}: {error}", self.name);
        }
    }
}

/// The two calls are looked up, since importing them would crash a system that lacks them.
fn load() -> Option<Mutex<(Create, Delete)>> {
    type Found = unsafe extern "system" fn() -> isize;
    // SAFETY: the name ends with a NUL, and names a library of the system, which is never freed.
    let library =
        unsafe { LoadLibraryExW(w!("userenv.dll"), null_mut(), LOAD_LIBRARY_SEARCH_SYSTEM32) };
    if library.is_null() {
        return None;
    }
    // SAFETY: the library is loaded, and the name is a C string.
    let find = |name: &CStr| unsafe { GetProcAddress(library, name.as_ptr().cast()) };
    let (create, delete) =
        (find(c"CreateAppContainerProfile")?, find(c"DeleteAppContainerProfile")?);
    // SAFETY: these are the signatures in `userenv.h`.
    Some(Mutex::new(unsafe {
        (transmute::<Found, Create>(create), transmute::<Found, Delete>(delete))
    }))
}

fn worked(result: HRESULT) -> io::Result<()> {
    if result < 0 { Err(io::Error::from_raw_os_error(result)) } else { Ok(()) }
}
