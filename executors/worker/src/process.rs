//! Changes to our own process: erasing the token, and raising the limit on open files.

/// Zeroes a variable in place, so that neither a child nor `/proc/PID/environ` has its value.
#[allow(unsafe_code)]
pub(crate) fn erase_variable(variable: &str) {
    let Ok(name) = std::ffi::CString::new(variable) else { return };
    // SAFETY: `getenv` gives null or a string in writable memory, and only its own bytes are
    // written. The worker has started no thread yet, and nothing else reads this variable.
    unsafe {
        let value = libc::getenv(name.as_ptr());
        if !value.is_null() {
            value.write_bytes(0, libc::strlen(value));
        }
    }
}

/// Raises the limit on open files as far as allowed, and gives it. Each waiting request takes one.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
pub(crate) fn raise_file_limit() -> Option<u64> {
    let mut limit = libc::rlimit64 { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: both calls get a valid `rlimit64` that outlives them.
    unsafe {
        (libc::getrlimit64(libc::RLIMIT_NOFILE, &mut limit) == 0).then_some(())?;
        limit.rlim_cur = limit.rlim_cur.max(limit.rlim_max.min(1 << 20));
        (libc::setrlimit64(libc::RLIMIT_NOFILE, &limit) == 0).then_some(limit.rlim_cur)
    }
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn raise_file_limit() -> Option<u64> {
    None
}
