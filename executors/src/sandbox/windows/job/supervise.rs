//! Watching a command until it ends or breaks a limit.

use std::io;
use std::os::windows::io::{AsRawHandle, OwnedHandle};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use rlcore::{Command, Outcome, Status};
use windows_sys::Win32::Foundation::{WAIT_OBJECT_0, WAIT_TIMEOUT};
use windows_sys::Win32::System::Threading::{GetExitCodeProcess, WaitForSingleObject};

use super::pipes::Capture;
use super::spawn::Child;
use super::usage::{Census, peak_bytes};
use super::win32::succeeded;
use crate::sandbox::meter::Meter;

/// The time between looks at the output.
const POLL_MILLISECONDS: u32 = 10;
/// The time between measurements, each of which lists every thread on the machine.
const TICK: Duration = Duration::from_millis(50);

pub(super) fn supervise(
    mut child: Child,
    command: &Command,
    cancelled: &AtomicBool,
) -> Result<Outcome> {
    let started = Instant::now();
    let (mut meter, mut census, mut measured_at) =
        (Meter::new(command), Census::default(), started);
    let (mut held_up, mut refused, mut broken) = (false, false, None);
    let exit_code = loop {
        ensure!(!cancelled.load(Ordering::Relaxed), "the command was cancelled");
        if let Some(code) = wait(&child.process)? {
            break Some(code);
        }
        for capture in &mut child.output {
            held_up |= capture.drain()?;
        }
        let gap = measured_at.elapsed();
        if gap >= TICK {
            measured_at = Instant::now();
            let usage = census.measure(&child.job.process_ids()?);
            let mut usage = usage.context("cannot measure a program")?;
            // A program that waits for us to read looks asleep.
            usage.busy |= std::mem::take(&mut held_up);
            usage.cpu_seconds = child.job.cpu_seconds()?;
            broken = meter.record(&usage, gap)?;
            refused |= child.job.was_refused_memory();
        }
        if child.output.iter().any(Capture::overflowed) || broken.is_some() {
            break None;
        }
    };
    child.job.end()?;
    for capture in &mut child.output {
        capture.drain()?;
    }

    // A program that broke a limit fails whether or not a measurement caught it in time.
    let cpu_seconds = child.job.cpu_seconds()?;
    meter.peak_kib = meter.peak_kib.max(peak_bytes(&child.process) >> 10);
    let overflowed = child.output.iter().any(Capture::overflowed).then_some(Status::OutputLimit);
    let unbroken = match exit_code {
        Some(0) => Status::Ok,
        _ if refused || child.job.was_refused_memory() => Status::MemoryLimit,
        _ => Status::RuntimeError,
    };
    let mut outcome = Outcome::new(overflowed.or(meter.broken(cpu_seconds)).unwrap_or(unbroken));
    outcome.exit_code = exit_code;
    [outcome.stdout, outcome.stderr] = child.output.map(Capture::finish);
    (outcome.seconds, outcome.cpu_seconds) = (started.elapsed().as_secs_f64(), cpu_seconds);
    outcome.peak_mib = meter.peak_kib as f64 / 1024.0;
    Ok(outcome)
}

/// Waits a moment, and returns the exit code if the process has ended.
fn wait(process: &OwnedHandle) -> io::Result<Option<i32>> {
    let (process, mut code) = (process.as_raw_handle(), 0);
    // SAFETY: the process is open.
    match unsafe { WaitForSingleObject(process, POLL_MILLISECONDS) } {
        WAIT_TIMEOUT => Ok(None),
        WAIT_OBJECT_0 => {
            // SAFETY: the process is open, and the code is ours to fill.
            succeeded(unsafe { GetExitCodeProcess(process, &mut code) })?;
            Ok(Some(code as i32))
        }
        _ => Err(io::Error::last_os_error()),
    }
}
