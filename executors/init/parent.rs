//! Being the parent of one program, and of every orphan that it leaves.
//!
//! | Role | Where | Why |
//! |---|---|---|
//! | `keep` | In a container | Its entry point's processes are known by their ancestor |
//! | `reap` | Around the engine's `run` | Its daemons would otherwise be Temper's zombies |
//! | `tether` | Around a build or a pull | It is ended when our input is, so also by a crash |

use std::ffi::{OsStr, OsString};
use std::io::Read;
use std::os::fd::AsRawFd;
use std::os::unix::process::ExitStatusExt;
use std::process::{self, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{fs, io, iter, thread};

use crate::{processes, sys};

const GLANCE: Duration = Duration::from_millis(100);
/// How long an engine gets to tidy up. Some of its daemons serve other containers, and stay.
const GRACE: Duration = Duration::from_secs(10);
/// The engines' own code for a failure of theirs.
const ENGINE_FAILED: i32 = 125;

pub(crate) fn run(role: &OsStr, argv: Vec<OsString>) -> io::Result<()> {
    let (program, arguments) = argv.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let tethered = role == "tether";
    sys::adopt_orphans()?;
    let stdin = if tethered { Stdio::null() } else { Stdio::inherit() };
    let child = Command::new(program).args(arguments).stdin(stdin).spawn()?.id() as i32;
    let endings = sys::endings()?;
    let mut code = ENGINE_FAILED;
    let mut ended_at = None::<Instant>;
    let mut cut_at = None;
    loop {
        match sys::reap() {
            Err(_) => break,
            Ok(Some(reaped)) if reaped.pid == child => {
                code = ExitStatus::from_raw(reaped.status).code().unwrap_or(ENGINE_FAILED);
                ended_at = (role != "keep").then(Instant::now);
            }
            Ok(Some(_)) => {}
            Ok(None) => match cut_at {
                Some(cut_at) => end(cut_at)?,
                None if ended_at.is_some_and(|at| tethered || at.elapsed() > GRACE) => break,
                None => cut_at = pause(&endings, tethered)?.then(Instant::now),
            },
        }
    }
    process::exit(code)
}

/// Waits for a child's end, and says whether the tether was cut.
fn pause(mut endings: &fs::File, tethered: bool) -> io::Result<bool> {
    let fds = iter::once(if tethered { 0 } else { -1 }).chain([endings.as_raw_fd()]);
    let cut = sys::wait(fds, GRACE / 10)?;
    let _ = endings.read(&mut [0; 1024]);
    Ok(cut)
}

/// Podman removes a build's container only if it lives to see a step fail. So the steps, which are
/// in PID namespaces of their own, are killed first.
fn end(cut_at: Instant) -> io::Result<()> {
    let namespace = |process: &str| fs::read_link(format!("/proc/{process}/ns/pid")).ok();
    for pid in processes::descendants(None)? {
        let step = namespace(&pid.to_string()).is_some_and(|its| Some(its) != namespace("self"));
        if step || cut_at.elapsed() > 2 * GRACE {
            sys::kill(pid, sys::SIGKILL);
        } else if cut_at.elapsed() > GRACE {
            sys::kill(pid, sys::SIGTERM);
        }
    }
    thread::sleep(GLANCE);
    Ok(())
}
