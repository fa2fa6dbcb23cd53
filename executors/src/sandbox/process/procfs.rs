//! What the kernel says about a task. Each result is `None` or empty if the task has gone.

use std::fs::{self, File};
use std::io::{self, Read};

use libc::{clockid_t, pid_t};

/// The unit of times in `/proc`, on every architecture that the filter knows.
const TICKS_PER_SECOND: f64 = 100.0;
const PF_FORKNOEXEC: u64 = 0x40;
/// The number in proc_pid_stat(5) of the first field after the name.
const FIRST_FIELD: usize = 3;

pub(crate) struct Stat {
    state: char,
    pub(crate) before_exec: bool,
    /// With that of the children that it has waited for.
    pub(crate) cpu_seconds: f64,
    pub(crate) threads: u64,
}

impl Stat {
    pub(crate) fn read(process: pid_t) -> Option<Self> {
        Self::parse(&read(process, "stat")?)
    }

    pub(crate) fn zombie(&self) -> bool {
        self.state == 'Z'
    }

    /// Whether a thread of `process` is running, or is kept from it only by a busy CPU or disk.
    pub(crate) fn busy(&self, process: pid_t) -> bool {
        let other = |thread| {
            let text = read(process, &format!("task/{thread}/stat"));
            text.and_then(|text| Self::parse(&text)).is_some_and(|stat| stat.thread_busy(thread))
        };
        self.thread_busy(process) || (self.threads > 1 && threads(process).into_iter().any(other))
    }

    /// `R` and `D` are the kernel's doing, where `S` and `T` are the program's. The exception is
    /// the parent in a `vfork`, which shows `D` for as long as its child likes.
    fn thread_busy(&self, thread: pid_t) -> bool {
        let in_vfork = |place: String| place.contains("vfork") || place == "kernel_clone";
        self.state == 'R' || (self.state == 'D' && !read(thread, "wchan").is_some_and(in_vfork))
    }

    fn parse(text: &str) -> Option<Self> {
        let fields = fields(text)?;
        let field = |number: usize| fields.get(number - FIRST_FIELD)?.parse::<u64>().ok();
        Some(Self {
            state: fields.first()?.chars().next()?,
            before_exec: field(9)? & PF_FORKNOEXEC != 0,
            cpu_seconds: (14..=17).filter_map(field).sum::<u64>() as f64 / TICKS_PER_SECOND,
            threads: field(20)?.max(1),
        })
    }
}

pub(crate) fn processes() -> io::Result<Vec<pid_t>> {
    numbered("/proc")
}

/// How many processes the kernel has killed for want of memory: in our container, if it keeps a
/// count, or else on the machine.
pub(crate) fn oom_kills() -> Option<u64> {
    let files = ["/sys/fs/cgroup/memory.events", "/proc/vmstat"];
    let text = files.into_iter().find_map(|file| fs::read_to_string(file).ok())?;
    text.lines().find_map(|line| line.strip_prefix("oom_kill "))?.parse().ok()
}

/// When a process started, in ticks since the machine did.
pub(crate) fn started(process: pid_t) -> Option<u64> {
    let stat = read(process, "stat")?;
    let ticks = *fields(&stat)?.get(22 - FIRST_FIELD)?;
    ticks.parse().ok()
}

pub(crate) fn threads(process: pid_t) -> Vec<pid_t> {
    numbered(&format!("/proc/{process}/task")).unwrap_or_default()
}

/// The peak resident memory of a task's process, or its present where the kernel keeps no peak.
///
/// `ru_maxrss` will not do: `execve` carries the trainer's peak over into it.
pub(crate) fn peak_kib(task: pid_t) -> Option<u64> {
    let status = read(task, "status")?;
    kib(&status, "VmHWM:").or_else(|| kib(&status, "VmRSS:"))
}

/// The resident memory of a task's process, in which pages that a fork left shared count once.
pub(crate) fn share_kib(task: pid_t) -> Option<u64> {
    let share = read(task, "smaps_rollup").and_then(|text| kib(&text, "Pss:"));
    share.or_else(|| kib(&read(task, "status")?, "VmRSS:"))
}

/// The exact CPU time of a process, without its children.
pub(crate) fn own_seconds(process: pid_t) -> Option<f64> {
    // As `clock_getcpuclockid` encodes it.
    clock_seconds((!process << 3) | 2)
}

#[allow(unsafe_code)]
pub(crate) fn clock_seconds(clock: clockid_t) -> Option<f64> {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a live value.
    let read = unsafe { libc::clock_gettime(clock, &mut time) } == 0;
    read.then(|| time.tv_sec as f64 + time.tv_nsec as f64 / 1e9)
}

pub(crate) fn numbered(folder: &str) -> io::Result<Vec<pid_t>> {
    let entries = fs::read_dir(folder)?;
    Ok(entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect())
}

/// The fields of a `stat` file after the name, which is of the program's own choosing.
fn fields(stat: &str) -> Option<Vec<&str>> {
    Some(stat.rsplit_once(')')?.1.split_whitespace().collect())
}

fn kib(text: &str, label: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(label))?.split_whitespace().next()?.parse().ok()
}

fn read(task: pid_t, file: &str) -> Option<String> {
    // These files claim to be empty, so `fs::read` would creep up on their size.
    let mut bytes = Vec::with_capacity(4096);
    File::open(format!("/proc/{task}/{file}")).ok()?.take(u64::MAX).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}
