//! What is asked of our own process: signals, files to spare, and no token for others to read.

use anyhow::Result;

/// Ctrl-C and SIGTERM, from the moment that this is made.
pub(crate) struct Signals {
    #[cfg(unix)]
    both: (tokio::signal::unix::Signal, tokio::signal::unix::Signal),
    #[cfg(windows)]
    both: (tokio::signal::windows::CtrlC, tokio::signal::windows::CtrlBreak),
}

impl Signals {
    pub fn new() -> Result<Self> {
        #[cfg(unix)]
        let both = {
            use tokio::signal::unix::{SignalKind, signal};
            (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?)
        };
        #[cfg(windows)]
        let both = (tokio::signal::windows::ctrl_c()?, tokio::signal::windows::ctrl_break()?);
        Ok(Self { both })
    }

    pub async fn next(&mut self) {
        tokio::select! {
            _ = self.both.0.recv() => {}
            _ = self.both.1.recv() => {}
        }
    }
}

/// Empties a variable where it lies, so that neither a child nor `/proc/PID/environ` has its value.
#[allow(unsafe_code)]
pub(crate) fn erase(variable: &str) {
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
