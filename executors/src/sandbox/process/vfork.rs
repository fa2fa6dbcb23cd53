//! Starting a process from a large, threaded one.
//!
//! `fork` would copy the trainer's page tables and make it fault on every page that it next writes.
//! So the child borrows our memory until it execs, as in `posix_spawn`. Until then it makes only
//! system calls, on data prepared beforehand: it must not allocate, lock or unwind.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_long, c_void};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::{io, mem, ptr};

use anyhow::{Context as _, Result, ensure};

use super::group::Group;

const STACK_BYTES: usize = 64 << 10;
pub(crate) const CLONE_INTO_CGROUP: u64 = 1 << 33;

/// The step that failed, and its errno.
pub(crate) type Failure = (&'static str, c_int);

/// How a new process joins a cgroup. Moving a whole process there would wait milliseconds for a
/// global lock.
pub(crate) enum CgroupHandle {
    /// The `tasks` file of a v1 cgroup, through which a thread moves itself.
    Tasks(File),
    /// The folder of a v2 cgroup, in which a process can be born.
    Folder(File),
}

struct ChildArgs<'a> {
    cgroup_handle: Option<&'a CgroupHandle>,
    body: &'a mut dyn FnMut() -> Result<(), Failure>,
    failure: Option<Failure>,
}

/// Runs `body` in a new process, and returns once that has called `execve` or ended.
///
/// # Safety
/// `body` must not allocate, lock or unwind.
pub(crate) unsafe fn start(
    flags: c_int,
    cgroup_handle: Option<&CgroupHandle>,
    body: &mut dyn FnMut() -> Result<(), Failure>,
) -> Result<Group> {
    let mut child_args = ChildArgs { cgroup_handle, body, failure: None };
    let mut stack = Vec::<u128>::with_capacity(STACK_BYTES / size_of::<u128>());
    let stack = stack.spare_capacity_mut().as_mut_ptr_range();
    let flags = flags | libc::CLONE_VM | libc::CLONE_VFORK;
    // SAFETY: this thread sleeps while the child uses `child_args` and `stack`, which is aligned
    // and far larger than it needs. Signals are blocked, so none of our handlers runs in the child.
    let pid = unsafe {
        let (mut all, mut before) = (mem::zeroed(), mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let child_args = ptr::from_mut(&mut child_args).cast();
        let pid = if let Some(CgroupHandle::Folder(folder)) = cgroup_handle {
            // A `clone_args`.
            let mut args = [0_u64; 11];
            args[0] = flags as u64 | CLONE_INTO_CGROUP;
            args[4] = libc::SIGCHLD as u64;
            args[5] = stack.start as u64;
            args[6] = STACK_BYTES as u64;
            args[10] = folder.as_raw_fd() as u64;
            clone3(&args, child_args)
        } else {
            os_result(libc::clone(child, stack.end.cast(), flags | libc::SIGCHLD, child_args))
        };
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut());
        pid
    };
    let group = Group::new(pid.context("cannot start a process")?);
    match child_args.failure {
        Some((step, errno)) => Err(io::Error::from_raw_os_error(errno)).context(step),
        None => Ok(group),
    }
}

/// Runs `body` to its end in a process that then exits, and shares our descriptors until then.
///
/// # Safety
/// As for [`start`].
pub(crate) unsafe fn run(
    flags: c_int,
    cgroup_handle: Option<&CgroupHandle>,
    body: &mut dyn FnMut() -> Result<(), Failure>,
) -> Result<()> {
    let mut finished = false;
    let mut body = || body().map(|()| finished = true);
    // SAFETY: the caller vouches for `body`.
    unsafe { start(flags | libc::CLONE_FILES, cgroup_handle, &mut body) }?;
    ensure!(finished, "the process that tried it was killed");
    Ok(())
}

pub(crate) fn step(name: &'static str, result: impl Into<c_long>) -> Result<c_long, Failure> {
    let result = result.into();
    if result < 0 { Err((name, errno())) } else { Ok(result) }
}

pub(crate) fn errno() -> c_int {
    io::Error::last_os_error().raw_os_error().unwrap_or(0)
}

pub(crate) fn os_result(result: c_int) -> io::Result<c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

extern "C" fn child(child_args: *mut c_void) -> c_int {
    // SAFETY: `start` passes its `child_args` and sleeps, and this is the child that it made.
    unsafe {
        let child_args = &mut *child_args.cast::<ChildArgs>();
        let entered = match child_args.cgroup_handle {
            Some(CgroupHandle::Tasks(tasks)) => {
                let written = libc::write(tasks.as_raw_fd(), c"0".as_ptr().cast(), 1);
                step("joining the cgroup", written as c_long)
            }
            _ => Ok(0),
        };
        child_args.failure = entered.and_then(|_| (child_args.body)()).err();
        // `exit_group` would notify the supervisor, which is waiting for us.
        libc::syscall(libc::SYS_exit, 127);
    }
    127
}

/// The C library has no wrapper for this call, whose child wakes on a bare stack.
///
/// # Safety
/// `args` must name a stack, and `child_args` must suit [`child`].
unsafe fn clone3(args: &[u64; 11], child_args: *mut c_void) -> io::Result<c_int> {
    let child: extern "C" fn(*mut c_void) -> c_int = child;
    let result: c_long;
    #[cfg(target_arch = "x86_64")]
    // SAFETY: for us this is one system call. The child never returns from `child`.
    unsafe {
        std::arch::asm!(
            "syscall", "test rax, rax", "jnz 2f", "mov rdi, r12", "call r13", "ud2", "2:",
            inlateout("rax") libc::SYS_clone3 => result, in("rdi") args.as_ptr(),
            in("rsi") size_of_val(args), in("r12") child_args, in("r13") child,
            lateout("rcx") _, lateout("r11") _,
        );
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: for us this is one system call. The child never returns from `child`.
    unsafe {
        std::arch::asm!(
            "svc 0", "cbnz x0, 2f", "mov x0, x9", "blr x10", "brk 0", "2:",
            in("x8") libc::SYS_clone3, inlateout("x0") args.as_ptr() as c_long => result,
            in("x1") size_of_val(args), in("x9") child_args, in("x10") child,
        );
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    {
        let _ = (args, child_args, child);
        result = -c_long::from(libc::ENOSYS);
    }
    if result < 0 { Err(io::Error::from_raw_os_error(-result as _)) } else { Ok(result as _) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sandbox::process::hierarchy::{self, Version};

    /// This needs no controller, so it runs beside a v1 memory controller too.
    #[test]
    #[ignore = "needs the right to make a v2 cgroup"]
    fn a_process_is_born_in_a_v2_cgroup() {
        let folder = tempfile::tempdir_in(hierarchy::own(Version::V2).unwrap()).unwrap().keep();
        let cgroup_handle = CgroupHandle::Folder(File::open(&folder).unwrap());
        let mut seen = [0_u8; 4096];
        // SAFETY: the body makes only system calls, and reads no more than fits.
        let ran = unsafe {
            run(0, Some(&cgroup_handle), &mut || {
                let fd = step("open", libc::open(c"/proc/self/cgroup".as_ptr(), 0))? as c_int;
                libc::read(fd, seen.as_mut_ptr().cast(), seen.len());
                step("close", libc::close(fd)).map(drop)
            })
        };
        hierarchy::remove(&folder).unwrap();
        ran.unwrap();
        let name = folder.file_name().unwrap().to_str().unwrap();
        assert!(String::from_utf8_lossy(&seen).contains(name));
    }
}
