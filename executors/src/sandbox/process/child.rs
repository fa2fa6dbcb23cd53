//! What a command's first process does to itself before it execs.
//!
//! All of this runs in a child of [`vfork`], and so makes only system calls.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::{mem, ptr};

use anyhow::Result;

use super::capabilities::drop_privileges;
use super::namespaces::{Namespaces, Network};
use super::rlimits::Rlimit;
use super::vfork::{self, Failure, errno, step};
use super::view::View;
use super::workspace_user::WorkspaceUser;

const F_SETSIG: c_int = 10;
const SIGSET_BYTES: usize = 8;
const LANDLOCK_ACCESS_FS_READ_FILE: u32 = 4;

/// All that the child needs, prepared beforehand because it must not allocate.
pub(crate) struct ExecSetup<'a> {
    pub(crate) program: &'a CStr,
    /// Ends in null, as `env` does.
    pub(crate) argv: Vec<*const c_char>,
    pub(crate) env: Vec<*const c_char>,
    pub(crate) folder: &'a CStr,
    pub(crate) stdio: [RawFd; 3],
    pub(crate) kill_pipe: [RawFd; 2],
    pub(crate) rlimits: [Rlimit; 6],
    pub(crate) confinement: Option<Confinement<'a>>,
    /// In place of a confinement, with the limit on processes.
    pub(crate) run_as: Option<(&'a WorkspaceUser, u64)>,
}

/// The child opens descriptors in here, so it must share our table.
pub(crate) struct Confinement<'a> {
    pub(crate) ruleset: &'a OwnedFd,
    pub(crate) filter: &'a [libc::sock_filter],
    /// For installing it.
    pub(crate) flags: u64,
    pub(crate) namespaces: Option<&'a Namespaces>,
    /// In place of that of `namespaces`.
    pub(crate) network: Option<&'a Network>,
    pub(crate) view: Option<&'a View>,
    /// Files under `/proc/self`, each with the descriptor that the child opens for it.
    pub(crate) own_files: Vec<(CString, Option<OwnedFd>)>,
    pub(crate) listener: Option<OwnedFd>,
}

impl ExecSetup<'_> {
    /// Returns only if it fails.
    ///
    /// # Safety
    /// Only for a child of [`vfork`]. The strings that the setup points to must be alive.
    pub(crate) unsafe fn apply(&mut self) -> Result<(), Failure> {
        // SAFETY: the caller vouches for the process and the strings.
        unsafe {
            self.detach()?;
            libc::umask(0o022);
            // Addresses leak into hashes, and so into results. Containers may refuse this.
            libc::personality(libc::ADDR_NO_RANDOMIZE as _);
            match &mut self.confinement {
                Some(confinement) => confinement.enter()?,
                // As root, since a command may have locked its user out of the folder.
                None if self.run_as.is_some() => {}
                // Where not even this can be had, the user has chosen to run without it.
                None => drop_privileges().unwrap_or(()),
            }
            step("chdir", libc::chdir(self.folder.as_ptr()))?;
            self.run_as.map_or(Ok(()), |(run_as, processes)| run_as.enter(processes))?;
            self.exec()
        }
    }

    /// Leaves our terminal and our signal handlers behind.
    ///
    /// # Safety
    /// Only for a child of [`vfork`].
    unsafe fn detach(&self) -> Result<(), Failure> {
        // SAFETY: these change only the child and the kill pipe. Each pointer is to a live value.
        unsafe {
            arm(self.kill_pipe, step("setsid", libc::setsid())? as c_int)?;
            for signal in 1..=64 {
                libc::signal(signal, libc::SIG_DFL);
            }
            let (mut all, none) = (mem::zeroed(), mem::zeroed());
            let at_once = libc::timespec { tv_sec: 0, tv_nsec: 0 };
            libc::sigfillset(&mut all);
            // This discards a Ctrl-C that came before `setsid`. The C library's wrapper may unwind.
            let take = libc::SYS_rt_sigtimedwait;
            let nowhere = ptr::null_mut::<libc::siginfo_t>();
            while libc::syscall(take, &all, nowhere, &at_once, SIGSET_BYTES) > 0 {}
            step("sigprocmask", libc::sigprocmask(libc::SIG_SETMASK, &none, ptr::null_mut()))?;
        }
        Ok(())
    }

    /// # Safety
    /// As for [`Self::apply`].
    unsafe fn exec(&self) -> Result<(), Failure> {
        // SAFETY: the descriptor table is the child's own before anything in it changes. The
        // strings outlive the call, and both lists end in null.
        unsafe {
            let flags = libc::CLOSE_RANGE_UNSHARE | libc::CLOSE_RANGE_CLOEXEC;
            let closed = libc::syscall(libc::SYS_close_range, 3, u32::MAX, flags);
            if closed < 0 && self.confinement.is_none() {
                // Before Linux 5.11. An unconfined child never shared our table. A pod has done this
                // once for all, since under gVisor it would take much of a command's time.
                for fd in (3..4096).filter(|_| self.run_as.is_none()) {
                    libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC);
                }
            } else {
                step("close_range", closed)?;
            }
            for (target, fd) in (0..).zip(self.stdio) {
                step("dup2", libc::dup2(fd, target))?;
            }
            for Rlimit { resource, soft, hard } in self.rlimits {
                let limit = libc::rlimit { rlim_cur: soft as _, rlim_max: hard as _ };
                step("setrlimit", libc::setrlimit(resource as _, &limit))?;
            }
            // A command that was starting while this program was written holds it open, briefly.
            for _ in 0..5000 {
                libc::execve(self.program.as_ptr(), self.argv.as_ptr(), self.env.as_ptr());
                if errno() != libc::ETXTBSY {
                    break;
                }
                libc::poll(ptr::null_mut(), 0, 1);
            }
        }
        Err(("execve", errno()))
    }
}

impl Confinement<'_> {
    /// Confines a process that runs nothing, to learn whether this machine lets us.
    pub(crate) fn probe(mut self) -> Result<()> {
        // SAFETY: `enter` makes only system calls, in a child that shares our descriptors.
        unsafe { vfork::run(0, None, &mut || self.enter()) }
    }

    /// # Safety
    /// Only for a child of [`vfork`] that shares our descriptors.
    unsafe fn enter(&mut self) -> Result<(), Failure> {
        let ruleset = self.ruleset.as_raw_fd();
        // SAFETY: these change only the child, and each pointer is to a live value of the kernel's
        // layout. Nothing else owns a descriptor that was just opened.
        unsafe {
            self.namespaces.map_or(Ok(()), |namespaces| namespaces.join())?;
            if let Some(Network(network)) = self.network {
                step("setns", libc::setns(network.as_raw_fd(), libc::CLONE_NEWNET))?;
            }
            if let Some(view) = self.view {
                step("setns", libc::setns(view.namespace.as_raw_fd(), libc::CLONE_NEWNS))?;
            }
            drop_privileges()?;
            for (path, opened) in &mut self.own_files {
                let fd = step("open", libc::open(path.as_ptr(), libc::O_PATH | libc::O_CLOEXEC))?;
                *opened = Some(OwnedFd::from_raw_fd(fd as RawFd));
                // A packed, little-endian `landlock_path_beneath_attr` that allows reading.
                let rule = [LANDLOCK_ACCESS_FS_READ_FILE, 0, fd as u32];
                step("Landlock", libc::syscall(libc::SYS_landlock_add_rule, ruleset, 1, &rule, 0))?;
            }
            step("Landlock", libc::syscall(libc::SYS_landlock_restrict_self, ruleset, 0))?;

            let len = self.filter.len() as u16;
            let filter = self.filter.as_ptr().cast_mut();
            let program = libc::sock_fprog { len, filter };
            let listener = step(
                "seccomp with user notification, which the kernel must offer and no outer sandbox \
                 may be using (as WSL does, unless .wslconfig has `networkingMode=nat`)",
                libc::syscall(
                    libc::SYS_seccomp,
                    libc::SECCOMP_SET_MODE_FILTER,
                    self.flags,
                    &program,
                ),
            )?;
            self.listener = Some(OwnedFd::from_raw_fd(listener as RawFd));
        }
        Ok(())
    }
}

/// Sets each end of a pipe to send `group` SIGKILL when the other closes.
pub(crate) fn arm(kill_pipe: [RawFd; 2], group: c_int) -> Result<(), Failure> {
    for fd in kill_pipe {
        // SAFETY: no pointer is passed.
        unsafe {
            step("fcntl", libc::fcntl(fd, libc::F_SETOWN, -group))?;
            step("fcntl", libc::fcntl(fd, F_SETSIG, libc::SIGKILL))?;
            step("fcntl", libc::fcntl(fd, libc::F_SETFL, libc::O_ASYNC))?;
        }
    }
    Ok(())
}

/// The flags with which this kernel installs the filter.
pub(crate) fn filter_flags() -> u64 {
    let plain = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
    // This keeps signals from interrupting a fork that we are deciding on (Linux 5.19).
    let better = plain | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    // SAFETY: with no program, nothing is installed. The flags are checked before it is read.
    unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, better, 0_usize) };
    if errno() == libc::EFAULT { better } else { plain }
}
