//! Watching a command until it ends or breaks a limit.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::process::ExitStatusExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use rlcore::{Command, Limits, Outcome, Status};

use super::attributes::WritableRoots;
use super::disk::Disk;
use super::notifications::NotificationHandler;
use super::procfs;
use super::spawn::Child;
use crate::sandbox::meter::Meter;

/// The time between measurements.
const TICK: Duration = Duration::from_millis(20);
/// How often we look for a command's end where the kernel cannot tell us of it.
const POLL_INTERVAL: Duration = Duration::from_millis(1);

struct Capture {
    bytes: Vec<u8>,
    max_bytes: u64,
    open: bool,
}

pub(crate) fn supervise(
    child: &mut Child,
    command: &Command,
    roots: &WritableRoots,
    mut disk: Option<&mut Disk>,
    cancelled: &AtomicBool,
) -> Result<Outcome> {
    let started = Instant::now();
    let limits = &command.limits;
    let mut meter = Meter::new(command);
    let mut handler = NotificationHandler::new(limits.processes, roots);
    let mut measured_at = started;
    // A total walks every page, which is costly beside a compiler. A completion may be rewarded by
    // it, but a shell's command needs one only near its limit.
    let total_threshold_kib =
        command.clock_seconds.map_or(0, |_| limits.memory_mib.saturating_mul(1024));
    if child.listener.is_none() {
        // Nothing will tell us of a fork.
        child.group.note_fork();
    }
    let mut captures = [Capture::new(limits), Capture::new(limits)];
    let broken = loop {
        ensure!(!cancelled.load(Ordering::Relaxed), "the command was cancelled");
        let [stdout, stderr] =
            [0, 1].map(|i| if captures[i].open { child.output[i].as_raw_fd() } else { -1 });
        let [pidfd, listener] =
            [&child.pidfd, &child.listener].map(|fd| fd.as_ref().map_or(-1, AsRawFd::as_raw_fd));
        let fds = [pidfd, listener, stdout, stderr];
        let wait =
            if pidfd < 0 { POLL_INTERVAL } else { TICK.saturating_sub(measured_at.elapsed()) };
        let [ended, notified, printed @ ..] = poll(fds, wait)?;
        if ended != 0 || (pidfd < 0 && child.group.leader_ended()) {
            break None;
        }
        for index in (0..2).filter(|&index| printed[index] != 0) {
            captures[index].drain(&child.output[index])?;
        }
        let overflowed = captures.iter().any(Capture::overflowed);
        if overflowed || measured_at.elapsed() >= TICK {
            let mut usage = child.group.measure(total_threshold_kib)?;
            // A program looks asleep while it waits for us to reply, to read or to see it end.
            usage.busy |= poll(fds, Duration::ZERO)?.iter().any(|ready| ready & libc::POLLIN != 0);
            let broken = meter.record(&usage, measured_at.elapsed())?;
            measured_at = Instant::now();
            if let Some(disk) = &mut disk
                && disk.is_over_budget(|| child.group.processes())?
            {
                break Some(Status::OutputLimit);
            }
            if overflowed || broken.is_some() {
                break broken;
            }
        }
        if let Some(listener) = child.listener.as_ref().filter(|_| notified & libc::POLLIN != 0) {
            let before = our_cpu_seconds();
            handler.handle(listener, &mut child.group).context("seccomp notification")?;
            meter.sleep_seconds += our_cpu_seconds() - before;
        }
        // It hangs up as the last process begins to exit, and would wake us until that is over.
        child.listener.take_if(|_| notified & libc::POLLHUP != 0);
    };
    let goes_on = child.group.outlives_leader && child.group.leader_ended();
    let (exit, cpu_seconds) = if goes_on { child.group.reap_leader() } else { child.group.end() };
    let exit = exit.context("the program's exit status was lost. Is SIGCHLD being ignored?")?;
    for (capture, pipe) in captures.iter_mut().zip(&child.output) {
        capture.drain(pipe)?;
    }

    // A program that broke a limit fails whether or not a measurement caught it in time.
    meter.peak_kib = meter.peak_kib.max(handler.peak_kib);
    let over_budget = disk.map_or(Ok(false), |disk| disk.is_over_budget(|| Ok(Vec::new())))?;
    let overflowed = over_budget || captures.iter().any(Capture::overflowed);
    let overflowed = overflowed.then_some(Status::OutputLimit);
    let unbroken = if exit.success() { Status::Ok } else { Status::RuntimeError };
    let status = overflowed.or(broken).or(meter.broken(cpu_seconds)).unwrap_or(unbroken);
    let mut outcome = Outcome::new(status);
    outcome.exit_code = exit.code();
    outcome.signal = exit.signal();
    [outcome.stdout, outcome.stderr] = captures.map(Capture::finish);
    outcome.seconds = started.elapsed().as_secs_f64();
    outcome.cpu_seconds = cpu_seconds;
    outcome.peak_mib = meter.peak_kib as f64 / 1024.0;
    Ok(outcome)
}

fn our_cpu_seconds() -> f64 {
    procfs::clock_seconds(libc::CLOCK_THREAD_CPUTIME_ID).unwrap_or(0.0)
}

impl Capture {
    fn new(limits: &Limits) -> Self {
        Self { bytes: Vec::new(), max_bytes: limits.output_kib.saturating_mul(1024), open: true }
    }

    /// Reads what is waiting, up to one byte past the limit.
    fn drain(&mut self, pipe: &File) -> io::Result<()> {
        let room = self.max_bytes.saturating_add(1) - self.bytes.len() as u64;
        match pipe.take(room).read_to_end(&mut self.bytes) {
            Ok(_) => self.open = false,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn overflowed(&self) -> bool {
        self.bytes.len() as u64 > self.max_bytes
    }

    fn finish(mut self) -> Vec<u8> {
        self.bytes.truncate(self.max_bytes as usize);
        self.bytes
    }
}

/// Waits until a descriptor is readable, and returns the events of each. -1 is skipped.
#[allow(unsafe_code)]
fn poll<const N: usize>(fds: [RawFd; N], timeout: Duration) -> io::Result<[i16; N]> {
    let mut polled = fds.map(|fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 });
    let milliseconds = timeout.as_micros().div_ceil(1000) as i32;
    // SAFETY: the array has `N` entries.
    if unsafe { libc::poll(polled.as_mut_ptr(), N as _, milliseconds) } < 0 {
        let error = io::Error::last_os_error();
        if error.kind() != io::ErrorKind::Interrupted {
            return Err(error);
        }
    }
    Ok(polled.map(|entry| entry.revents))
}
