//! A command's process group: measuring it, and ending it.
#![allow(unsafe_code)]

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::{fs, io, mem};

use anyhow::{Context as _, Result, ensure};
use libc::pid_t;

/// The unit of times in `/proc`, on every architecture that the filter knows.
const TICKS_PER_SECOND: f64 = 100.0;
const PF_FORKNOEXEC: u64 = 0x40;

/// Every process of a command. Dropping it kills and reaps them.
pub(super) struct Group {
    /// Reaped last of all, so that its id cannot pass to a stranger while we use it.
    leader: pid_t,
    forked: bool,
    reaped_seconds: f64,
    ended: bool,
}

/// What a group is using.
#[derive(Default)]
pub(super) struct Usage {
    /// Processes and threads, with zombies.
    pub(super) tasks: u64,
    pub(super) cpu_seconds: f64,
    /// Whether anything is running, or is kept from it only by a busy CPU or disk.
    pub(super) busy: bool,
    /// The highest peak of one process.
    pub(super) peak_kib: u64,
    /// The present memory of all processes, if there are several.
    pub(super) total_kib: u64,
}

struct Stat {
    busy: bool,
    zombie: bool,
    before_exec: bool,
    cpu_ticks: u64,
    threads: u64,
}

/// Makes orphans our children, since a container's init may never reap them.
pub(super) fn prepare() -> Result<()> {
    // SAFETY: no pointer is passed.
    if unsafe { libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1_u64) } != 0 {
        return Err(io::Error::last_os_error()).context("cannot adopt the sandbox's processes");
    }
    let own = fs::read_link("/proc/self").unwrap_or_default();
    ensure!(
        own.as_os_str() == std::process::id().to_string().as_str(),
        "the `landlock` sandbox measures programs through /proc. Mount it for this PID namespace"
    );
    Ok(())
}

/// The peak resident memory of a task's process.
///
/// `ru_maxrss` will not do: `execve` carries the trainer's peak over into it.
pub(super) fn peak_kib(task: pid_t) -> u64 {
    read_kib(task, "status", "VmHWM:").unwrap_or(0)
}

impl Group {
    pub(super) fn new(leader: pid_t) -> Self {
        Self { leader, forked: false, reaped_seconds: 0.0, ended: false }
    }

    pub(super) fn id(&self) -> pid_t {
        self.leader
    }

    pub(super) fn contains(&self, task: pid_t) -> bool {
        // SAFETY: no pointer is passed.
        task > 0 && unsafe { libc::getpgid(task) } == self.leader
    }

    /// Until this is called, measuring does not search `/proc`.
    pub(super) fn note_fork(&mut self) {
        self.forked = true;
    }

    pub(super) fn measure(&mut self) -> io::Result<Usage> {
        let mut members = if self.forked { numbered("/proc")? } else { vec![self.leader] };
        members.retain(|&pid| self.contains(pid));
        let mut usage = Usage::default();
        for &pid in &members {
            let Some(stat) = Stat::read(pid) else { continue };
            if stat.zombie && pid != self.leader && self.reap(pid, libc::WNOHANG).is_some() {
                continue;
            }
            usage.tasks += stat.threads;
            usage.cpu_seconds += stat.cpu_ticks as f64 / TICKS_PER_SECOND;
            usage.busy |= stat.busy;
            // The main thread may have left, and its entry then shows no memory.
            let mut living = pid;
            if stat.threads > 1 {
                for thread in numbered(&format!("/proc/{pid}/task")).unwrap_or_default() {
                    usage.busy |= Stat::read(thread).is_some_and(|stat| stat.busy);
                    living = if stat.zombie { thread } else { living };
                }
            }
            // Early in `execve`, the leader's memory is still the trainer's.
            if pid == self.leader && stat.before_exec {
                continue;
            }
            usage.peak_kib = usage.peak_kib.max(peak_kib(living));
            if members.len() > 1 {
                // Pages that a fork left shared are counted once.
                let share = read_kib(living, "smaps_rollup", "Pss:");
                usage.total_kib +=
                    share.or_else(|| read_kib(living, "status", "VmRSS:")).unwrap_or(0);
            }
        }
        usage.cpu_seconds += self.reaped_seconds;
        Ok(usage)
    }

    /// Kills and reaps every process. Returns how the leader ended, and the CPU time of all.
    pub(super) fn end(&mut self) -> (Option<ExitStatus>, f64) {
        self.ended = true;
        // SAFETY: no pointer is passed, and the unreaped leader keeps the id ours. The leader is
        // named too, in case it failed before it had a group.
        unsafe {
            libc::kill(-self.leader, libc::SIGKILL);
            libc::kill(self.leader, libc::SIGKILL);
        }
        // A process hands its children to us before it can be reaped, so none is missed.
        let mut status = None;
        while let Some((pid, ended)) = self.reap(-self.leader, 0) {
            status = if pid == self.leader { Some(ended) } else { status };
        }
        (status.or_else(|| Some(self.reap(self.leader, 0)?.1)), self.reaped_seconds)
    }

    fn reap(&mut self, target: pid_t, flags: i32) -> Option<(pid_t, ExitStatus)> {
        // SAFETY: `rusage` holds only integers.
        let (mut status, mut usage) = (0, unsafe { mem::zeroed::<libc::rusage>() });
        loop {
            // SAFETY: both pointers are to live values.
            let pid = unsafe { libc::wait4(target, &mut status, flags | libc::__WALL, &mut usage) };
            if pid > 0 {
                for time in [usage.ru_utime, usage.ru_stime] {
                    self.reaped_seconds += time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
                }
                return Some((pid, ExitStatus::from_raw(status)));
            }
            if pid == 0 || io::Error::last_os_error().kind() != io::ErrorKind::Interrupted {
                return None;
            }
        }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        if !self.ended {
            self.end();
        }
    }
}

impl Stat {
    /// `None` if the task has gone.
    fn read(task: pid_t) -> Option<Self> {
        let text = read(task, "stat")?;
        // The second field is a name of the program's own choosing.
        let fields: Vec<_> = text.rsplit_once(')')?.1.split_whitespace().collect();
        // Numbered as in proc_pid_stat(5).
        let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
        let state = *fields.first()?;
        Some(Self {
            // `R` and `D` are the kernel's doing, where `S` and `T` are the program's.
            busy: matches!(state, "R" | "D"),
            zombie: state == "Z",
            before_exec: field(9)? & PF_FORKNOEXEC != 0,
            cpu_ticks: (14..=17).filter_map(field).sum(),
            threads: field(20)?.max(1),
        })
    }
}

fn numbered(folder: &str) -> io::Result<Vec<pid_t>> {
    let entries = fs::read_dir(folder)?;
    Ok(entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect())
}

fn read_kib(task: pid_t, file: &str, label: &str) -> Option<u64> {
    let text = read(task, file)?;
    text.lines().find_map(|line| line.strip_prefix(label))?.split_whitespace().next()?.parse().ok()
}

fn read(task: pid_t, file: &str) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(format!("/proc/{task}/{file}")).ok()?).into_owned())
}
