//! Tidying up before Ctrl-C or SIGTERM ends a command that has no handler of its own.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::io::{self, Read};
use std::os::fd::IntoRawFd;
use std::sync::atomic::{AtomicI32, Ordering};
use std::{mem, ptr, thread};

/// Where the handler writes a signal's number.
static PIPE: AtomicI32 = AtomicI32::new(-1);

/// Has `tidy` run before either signal kills the process. Any other handler, earlier or later,
/// takes precedence.
pub(super) fn before_dying(tidy: extern "C" fn()) -> io::Result<()> {
    let (mut caught, pipe) = io::pipe()?;
    PIPE.store(pipe.into_raw_fd(), Ordering::Relaxed);
    thread::Builder::new().spawn(move || {
        let mut signal = [0];
        if caught.read_exact(&mut signal).is_ok() {
            tidy();
            // SAFETY: no pointer is passed.
            unsafe { libc::kill(libc::getpid(), signal[0].into()) };
        }
    })?;
    for signal in [libc::SIGINT, libc::SIGTERM] {
        if handler(signal) == libc::SIG_DFL {
            // SAFETY: `catch` makes only calls that a handler may.
            unsafe { libc::signal(signal, catch as *const () as _) };
        }
    }
    Ok(())
}

extern "C" fn catch(signal: c_int) {
    // Tokio's handler also calls the one that it replaced.
    if handler(signal) == catch as *const () as libc::sighandler_t {
        // SAFETY: the pipe is never closed, and the pointer is to one live byte.
        unsafe {
            libc::signal(signal, libc::SIG_DFL);
            libc::write(PIPE.load(Ordering::Relaxed), [signal as u8].as_ptr().cast(), 1);
        }
    }
}

fn handler(signal: c_int) -> libc::sighandler_t {
    // SAFETY: a `sigaction` holds only plain data, and the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        action.sa_sigaction
    }
}
