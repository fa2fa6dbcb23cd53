//! Holds measurements against the limits.
//!
//! Waiting for a core or a disk is not charged, so that load does not change a verdict.

use std::time::Duration;

use anyhow::{Result, ensure};
use rlcore::{Command, Limits, Status};

/// A longer gap means that we were starved or suspended, which is not the program's fault.
const LONGEST_TICK: Duration = Duration::from_millis(200);
/// CPU time and sleep together may take this many times the limit.
pub(crate) const SLEEP_FACTOR: f64 = 1.5;
/// We give up on a starved program after this many times the limit, and no sooner than this.
const CLOCK_FACTOR: f64 = 20.0;
const LEAST_CLOCK_SECONDS: f64 = 60.0;

/// What a command's processes are using.
#[derive(Default)]
pub(crate) struct Usage {
    pub(crate) cpu_seconds: f64,
    /// Whether anything is running, or is kept from it only by a busy CPU or disk.
    pub(crate) busy: bool,
    /// The highest peak of one process.
    pub(crate) peak_kib: u64,
    /// The present memory of all processes, if there are several.
    pub(crate) total_kib: u64,
}

pub(crate) struct Meter<'a> {
    limits: &'a Limits,
    /// In place of the limit on CPU time.
    clock_limit: Option<f64>,
    clock_seconds: f64,
    /// With the CPU time that we spend on the program's questions, during which it sleeps.
    pub(crate) sleep_seconds: f64,
    total_kib: u64,
    pub(crate) peak_kib: u64,
}

pub(crate) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

impl<'a> Meter<'a> {
    pub(crate) fn new(command: &'a Command) -> Self {
        Self {
            limits: &command.limits,
            clock_limit: command.clock_seconds,
            clock_seconds: 0.0,
            sleep_seconds: 0.0,
            total_kib: 0,
            peak_kib: 0,
        }
    }

    /// Takes a measurement made `gap` after the last, and returns the limit that is broken.
    pub(crate) fn record(&mut self, usage: &Usage, gap: Duration) -> Result<Option<Status>> {
        let seconds = gap.min(LONGEST_TICK).as_secs_f64();
        self.clock_seconds += seconds;
        if !usage.busy {
            self.sleep_seconds += seconds;
        }
        // A total must be seen twice, since during `vfork` two processes show the same memory.
        self.peak_kib = self.peak_kib.max(usage.peak_kib).max(usage.total_kib.min(self.total_kib));
        self.total_kib = usage.total_kib;
        let broken = self.broken(usage.cpu_seconds);
        let patience = (CLOCK_FACTOR * self.limits.seconds).max(LEAST_CLOCK_SECONDS);
        ensure!(
            broken.is_some() || self.clock_seconds <= patience,
            "the machine is too busy to judge a program, which got {:.2} s of CPU time in {:.0} s. \
             Lower the sandbox's `concurrency`, or run less beside it",
            usage.cpu_seconds,
            self.clock_seconds
        );
        Ok(broken)
    }

    pub(crate) fn broken(&self, cpu_seconds: f64) -> Option<Status> {
        let limit = self.limits.seconds;
        if self.peak_kib > self.limits.memory_mib.saturating_mul(1024) {
            return Some(Status::MemoryLimit);
        }
        let late = match self.clock_limit {
            Some(clock_limit) => self.clock_seconds > clock_limit,
            None => cpu_seconds > limit || cpu_seconds + self.sleep_seconds > SLEEP_FACTOR * limit,
        };
        late.then_some(Status::Timeout)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How a program with the default 2 s ends if it gets `share` of a core, and after how long.
    fn end(busy: bool, share: f64) -> (Result<Status>, u32) {
        let command = Command::new(["program"], &Limits::default());
        let mut meter = Meter::new(&command);
        let ended = (1..1000).find_map(|tick| {
            let usage =
                Usage { busy, cpu_seconds: share * f64::from(tick) / 8.0, ..Usage::default() };
            Some((meter.record(&usage, Duration::from_millis(125)).transpose()?, tick / 8))
        });
        ended.unwrap()
    }

    #[test]
    fn starvation_is_a_fault_and_not_a_timeout() {
        assert!(matches!(end(true, 1.0), (Ok(Status::Timeout), 2)));
        assert!(matches!(end(false, 0.0), (Ok(Status::Timeout), 3)));
        assert!(matches!(end(true, 0.04), (Ok(Status::Timeout), 50)));
        let (ended, seconds) = end(true, 0.01);
        assert!(ended.unwrap_err().to_string().contains("`concurrency`"));
        assert_eq!(seconds, 60);
    }
}
