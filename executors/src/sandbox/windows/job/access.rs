//! Opening files to an AppContainer, which only an entry in their access lists can do.
//!
//! An entry for each workspace would mean rewriting a toolchain's whole tree for each completion.
//! So a shared path gets one lasting entry, for a capability named after it, and a container holds
//! the capabilities of the paths in its spec. The entry widens no user's rights: a container needs
//! both its own entry and its user's.

use std::io;
use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context as _, Result};
use rlcore::SandboxSpec;
use windows_sys::Win32::Security::Authorization::{
    EXPLICIT_ACCESS_W, GRANT_ACCESS, GetNamedSecurityInfoW, SE_FILE_OBJECT, SetEntriesInAclW,
    SetNamedSecurityInfoW, TRUSTEE_IS_SID, TRUSTEE_W,
};
use windows_sys::Win32::Security::{
    ACCESS_ALLOWED_ACE, ACE_HEADER, ACL, DACL_SECURITY_INFORMATION as DACL, EqualSid, GetAce,
    INHERIT_ONLY_ACE, NO_INHERITANCE, PSID, SUB_CONTAINERS_AND_OBJECTS_INHERIT,
};
use windows_sys::Win32::Storage::FileSystem::{
    DELETE, FILE_GENERIC_EXECUTE, FILE_GENERIC_READ, FILE_GENERIC_WRITE,
};
use windows_sys::Win32::System::SystemServices::ACCESS_ALLOWED_ACE_TYPE;

use super::win32::{Local, no_error, wide};

const READ: u32 = FILE_GENERIC_READ | FILE_GENERIC_EXECUTE;
pub(super) const CHANGE: u32 = READ | FILE_GENERIC_WRITE | DELETE;
/// Every AppContainer. Windows opens its own folder and `Program Files` to them.
const ALL_PACKAGES: &str = "S-1-15-2-1";

/// A path of a spec, and the rights that commands get to it.
pub(super) struct Share {
    path: PathBuf,
    rights: u32,
}

/// A file's access list, and the descriptor that holds it.
struct List {
    acl: *mut ACL,
    _descriptor: Local,
}

pub(super) fn shares(spec: &SandboxSpec) -> Result<Vec<Share>> {
    let readable = spec.readable.iter().filter(|path| !path.starts_with("/proc/self"));
    let readable = readable.map(|path| (path, READ));
    let share = |(path, rights): (&PathBuf, u32)| {
        let real = path.canonicalize().with_context(|| format!("cannot share {}", path.display()));
        Ok(Share { path: real?, rights })
    };
    readable.chain(spec.writable.iter().map(|path| (path, CHANGE))).map(share).collect()
}

/// Gives `sid` rights to `path` and to all that is or will be under it.
pub(super) fn grant(path: &Path, sid: PSID, rights: u32) -> io::Result<()> {
    let entry = EXPLICIT_ACCESS_W {
        grfAccessPermissions: rights,
        grfAccessMode: GRANT_ACCESS,
        grfInheritance: match path.is_dir() {
            true => SUB_CONTAINERS_AND_OBJECTS_INHERIT,
            false => NO_INHERITANCE,
        },
        Trustee: TRUSTEE_W {
            TrusteeForm: TRUSTEE_IS_SID,
            ptstrName: sid.cast(),
            ..TRUSTEE_W::default()
        },
    };
    let (old, mut acl) = (List::of(path)?, null_mut());
    // No list means no restriction, and a list of our one entry would lock the user out.
    if old.acl.is_null() {
        return Ok(());
    }
    // SAFETY: there is one entry, and its SID and the old list outlive the call.
    no_error(unsafe { SetEntriesInAclW(1, &entry, old.acl, &mut acl) })?;
    let (_new, name, none) = (Local(acl.cast()), wide(path), null_mut());
    // SAFETY: the name ends with a NUL, and only the list, which is valid, is being set.
    no_error(unsafe {
        SetNamedSecurityInfoW(name.as_ptr(), SE_FILE_OBJECT, DACL, none, none, acl, null())
    })
}

impl Share {
    /// The capability that opens this share, which is entered in its list the first time.
    pub(super) fn capability(&self) -> Result<Local> {
        // A folder has its entry before its files do, so a second caller must wait for the first.
        static ENTERING: Mutex<()> = Mutex::new(());
        let text = self.capability_text();
        let (sid, all) = (Local::sid(&text)?, Local::sid(ALL_PACKAGES)?);
        let enter = || {
            let _turn = ENTERING.lock().unwrap_or_else(PoisonError::into_inner);
            let list = List::of(&self.path)?;
            let open = list.allows(&sid, self.rights) || list.allows(&all, self.rights);
            if open { Ok(()) } else { grant(&self.path, sid.0, self.rights) }
        };
        enter().with_context(|| {
            let path = self.path.display();
            let inherited = if self.path.is_dir() { "(OI)(CI)" } else { "" };
            let rights = if self.rights == READ { "RX" } else { "M" };
            format!(
                "cannot open {path} to the sandbox. Move it to a folder of your own, or run this \
                 once as an administrator: icacls \"{path}\" /grant \"*{text}:{inherited}{rights}\""
            )
        })?;
        Ok(sid)
    }

    /// Named capabilities have this form: a prefix, then a hash as eight numbers.
    fn capability_text(&self) -> String {
        let hash = blake3::hash(format!("temper {} {:?}", self.rights, self.path).as_bytes());
        let numbers = hash.as_bytes().as_chunks().0.iter().map(|&part| u32::from_le_bytes(part));
        numbers.fold("S-1-15-3-1024".into(), |text, number| format!("{text}-{number}"))
    }
}

impl List {
    fn of(path: &Path) -> io::Result<Self> {
        let (name, mut acl, mut descriptor) = (wide(path), null_mut(), Local::null());
        // SAFETY: the name ends with a NUL, and the parts that are not asked for may be null.
        no_error(unsafe {
            GetNamedSecurityInfoW(
                name.as_ptr(),
                SE_FILE_OBJECT,
                DACL,
                null_mut(),
                null_mut(),
                &mut acl,
                null_mut(),
                &mut descriptor.0,
            )
        })?;
        Ok(Self { acl, _descriptor: descriptor })
    }

    /// Whether one entry gives `sid` all of `rights`.
    fn allows(&self, sid: &Local, rights: u32) -> bool {
        // SAFETY: it is null, or points into the descriptor, which we hold.
        let Some(acl) = (unsafe { self.acl.as_ref() }) else { return false };
        (0..acl.AceCount).any(|index| {
            let mut entry = null_mut();
            // SAFETY: an entry starts with a header, and is read further only as the type that
            // the header names, in which a whole SID begins at `SidStart`.
            unsafe {
                if GetAce(self.acl, index.into(), &mut entry) == 0 {
                    return false;
                }
                let header = entry.cast::<ACE_HEADER>().read();
                let entry = entry.cast::<ACCESS_ALLOWED_ACE>();
                u32::from(header.AceType) == ACCESS_ALLOWED_ACE_TYPE
                    && u32::from(header.AceFlags) & INHERIT_ONLY_ACE == 0
                    && (*entry).Mask & rights == rights
                    && EqualSid((&raw mut (*entry).SidStart).cast(), sid.0) != 0
            }
        })
    }
}
