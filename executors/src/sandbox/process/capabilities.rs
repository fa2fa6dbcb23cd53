//! Dropping Linux capabilities before `execve`.
#![allow(unsafe_code)]

use super::vfork::{Failure, step};

const CAPABILITY_VERSION_3: u32 = 0x2008_0522;

/// With no new privileges, root does not get its capabilities back from `execve`.
///
/// # Safety
/// Only for a child of [`super::vfork`].
pub(crate) unsafe fn drop_privileges() -> Result<(), Failure> {
    // SAFETY: the caller vouches for the process.
    unsafe { keep_capabilities(0) }
}

/// Gives up every capability that is not in `mask`, for good.
///
/// # Safety
/// Only for a child of [`super::vfork`].
pub(crate) unsafe fn keep_capabilities(mask: u32) -> Result<(), Failure> {
    let (mut header, mut held) = ([CAPABILITY_VERSION_3, 0], [0_u32; 6]);
    // SAFETY: these change only the child, and the pointers are to values of the kernel's layout.
    unsafe {
        step("no_new_privs", libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1_u64, 0_u64, 0_u64, 0_u64))?;
        if mask != 0 {
            step(
                "capget",
                libc::syscall(libc::SYS_capget, header.as_mut_ptr(), held.as_mut_ptr()),
            )?;
        }
        // Effective, permitted and inheritable; then the same for capabilities from 32 on.
        let kept = [held[0] & mask, held[1] & mask, 0, 0, 0, 0];
        step("capset", libc::syscall(libc::SYS_capset, header.as_mut_ptr(), kept.as_ptr()))?;
    }
    Ok(())
}
