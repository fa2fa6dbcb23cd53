//! The resource limits that the kernel holds each of a command's processes to.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::ptr;

use rlcore::Limits;

/// `RLIMIT_DATA` counts a thread's whole stack, however little of it is used, so its hard limit
/// leaves at least this much room for those.
const THREAD_STACKS_MIB: u64 = 1024;
/// The soft limit on the stack where it cannot be lifted. glibc gives each thread a stack of this
/// size, and 64 of them fit in [`THREAD_STACKS_MIB`].
const BOUNDED_STACK_BYTES: u64 = 16 << 20;
const UNLIMITED: u64 = u64::MAX;

#[derive(Clone, Copy)]
pub(crate) struct Rlimit {
    pub(crate) resource: c_int,
    pub(crate) soft: u64,
    pub(crate) hard: u64,
}

/// No higher than our own. A command that is not `confined` has no notification handler to call
/// [`make_room_for_stack`], and gets all of that room from the start.
pub(crate) fn of(limits: &Limits, confined: bool) -> [Rlimit; 6] {
    let with_stacks = limits.memory_mib.saturating_add(limits.memory_mib.max(THREAD_STACKS_MIB));
    // Not the address space, of which runtimes reserve far more than they use.
    let mut data = fixed(libc::RLIMIT_DATA as c_int, with_stacks.saturating_mul(1 << 20));
    if confined {
        data.soft = data.hard.min(limits.memory_mib.saturating_mul(1 << 20));
    }
    [
        data,
        fixed(libc::RLIMIT_FSIZE as c_int, limits.file_mib.saturating_mul(1 << 20)),
        // The supervisor acts sooner. This holds while the trainer is suspended.
        fixed(libc::RLIMIT_CPU as c_int, limits.seconds.min(1e9).ceil() as u64 + 1),
        stack(),
        fixed(libc::RLIMIT_NOFILE as c_int, 1024),
        fixed(libc::RLIMIT_CORE as c_int, 0),
    ]
}

/// Keeps a thread's stack of `bytes`, which `task` is about to map, from counting as its data. What
/// it uses of that stack is still measured.
pub(crate) fn make_room_for_stack(task: libc::pid_t, bytes: u64) {
    let mut limit = libc::rlimit64 { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: each pointer is null, or to a live value.
    unsafe {
        if libc::prlimit64(task, libc::RLIMIT_DATA, ptr::null(), &mut limit) == 0 {
            limit.rlim_cur = limit.rlim_cur.saturating_add(bytes).min(limit.rlim_max);
            libc::prlimit64(task, libc::RLIMIT_DATA, &limit, ptr::null_mut());
        }
    }
}

/// The stack is memory like any other. A finite limit as large as that would also be the size of
/// every thread's stack, where with none glibc takes its default.
fn stack() -> Rlimit {
    let mut limit = fixed(libc::RLIMIT_STACK as c_int, UNLIMITED);
    if limit.hard != UNLIMITED {
        limit.soft = limit.hard.min(BOUNDED_STACK_BYTES);
    }
    limit
}

fn fixed(resource: c_int, wanted: u64) -> Rlimit {
    let mut own = libc::rlimit64 { rlim_cur: 0, rlim_max: UNLIMITED };
    // SAFETY: the pointer is to a live value.
    unsafe { libc::getrlimit64(resource as _, &mut own) };
    let limit = wanted.min(own.rlim_max);
    Rlimit { resource, soft: limit, hard: limit }
}
