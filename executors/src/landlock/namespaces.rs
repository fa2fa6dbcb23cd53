//! Empty network, IPC and UTS namespaces, as a second wall behind the seccomp filter.
//!
//! Making a network namespace takes about a millisecond and joining one microseconds, so a
//! sandbox's commands share one set. The filter leaves them nothing to meet through there.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_long};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

use anyhow::Result;

use super::vfork::{self, Failure, step};

/// In the order of joining: the user namespace gives the right to join the others.
const FILES: [&CStr; 4] =
    [c"/proc/self/ns/user", c"/proc/self/ns/net", c"/proc/self/ns/ipc", c"/proc/self/ns/uts"];
const NETWORK: usize = 1;

pub(super) struct Namespaces([Option<OwnedFd>; 4]);

impl Namespaces {
    /// Makes them directly if we are privileged, and otherwise inside a user namespace.
    pub(super) fn new() -> Result<Self> {
        let namespaces = Self::make(false).or_else(|_| Self::make(true))?;
        // SAFETY: `join` makes only system calls.
        unsafe { vfork::run(0, None, &mut || namespaces.join()) }?;
        Ok(namespaces)
    }

    pub(super) fn in_user_namespace(&self) -> bool {
        self.0[0].is_some()
    }

    /// # Safety
    /// Only for a child of [`vfork`].
    pub(super) unsafe fn join(&self) -> Result<(), Failure> {
        // SAFETY: the caller vouches for the process.
        unsafe { self.enter(false) }
    }

    /// Joins all but the network's if the child is to stay `online`.
    ///
    /// # Safety
    /// Only for a child of [`vfork`].
    pub(super) unsafe fn enter(&self, online: bool) -> Result<(), Failure> {
        let wanted = self.0.iter().enumerate().filter(|(index, _)| !online || *index != NETWORK);
        for namespace in wanted.filter_map(|(_, namespace)| namespace.as_ref()) {
            // SAFETY: this changes only the child.
            step("setns", unsafe { libc::setns(namespace.as_raw_fd(), 0) })?;
        }
        Ok(())
    }

    fn make(user: bool) -> Result<Self> {
        let mut flags = libc::CLONE_NEWNET | libc::CLONE_NEWIPC | libc::CLONE_NEWUTS;
        let mut settings = Vec::new();
        if user {
            flags |= libc::CLONE_NEWUSER;
            // SAFETY: no pointer is passed.
            let (uid, gid) = unsafe { (libc::geteuid(), libc::getegid()) };
            // Each id maps to itself, so that a program is who it would be outside.
            settings = vec![
                (c"/proc/self/setgroups", "deny".to_owned()),
                (c"/proc/self/uid_map", format!("{uid} {uid} 1")),
                (c"/proc/self/gid_map", format!("{gid} {gid} 1")),
            ];
        }
        let mut opened = [const { None }; 4];
        // SAFETY: the body makes only system calls, on live strings. It opens descriptors in our
        // table, which nothing else owns.
        unsafe {
            let open = |path: &CStr, flags| {
                let fd = step("open", libc::open(path.as_ptr(), flags | libc::O_CLOEXEC))?;
                Ok(OwnedFd::from_raw_fd(fd as RawFd))
            };
            vfork::run(flags, None, &mut || {
                for (path, text) in &settings {
                    let file = open(path, libc::O_WRONLY)?;
                    let written = libc::write(file.as_raw_fd(), text.as_ptr().cast(), text.len());
                    step("mapping the user", written as c_long)?;
                }
                for (path, opened) in FILES.iter().zip(&mut opened).skip(usize::from(!user)) {
                    *opened = Some(open(path, libc::O_RDONLY)?);
                }
                Ok(())
            })?;
        }
        Ok(Self(opened))
    }
}
