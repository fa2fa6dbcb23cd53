//! A command's process group: measuring it, and ending it.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::{fs, io, mem, ptr};

use anyhow::{Context as _, Result, ensure};
use libc::pid_t;

use super::procfs::{self, Stat};
use crate::sandbox::meter::Usage;

/// Every process of a command. Dropping it kills and reaps them.
pub(crate) struct Group {
    /// Reaped last of all, so that its id cannot be reused while we use it.
    leader: pid_t,
    /// Whether the leader began in our memory, which it leaves with `execve`.
    execs: bool,
    /// Whether the other processes go on once the leader has ended by itself.
    pub(crate) outlives_leader: bool,
    forked: bool,
    reaped_seconds: f64,
    /// The CPU time at which each process was last seen, and the sum for those that have gone.
    /// A parent that ignores `SIGCHLD` leaves no other record of its children.
    seen_seconds: HashMap<pid_t, f64>,
    gone_seconds: f64,
    ended: bool,
}

/// Makes orphans our children, since a container's init may never reap them.
pub(crate) fn prepare() -> Result<()> {
    // SAFETY: no pointer is passed.
    if unsafe { libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1_u64) } != 0 {
        return Err(io::Error::last_os_error()).context("cannot adopt the sandbox's processes");
    }
    let own = fs::read_link("/proc/self").unwrap_or_default();
    ensure!(
        own.as_os_str() == std::process::id().to_string().as_str(),
        "the sandbox measures programs through /proc. Mount it for this PID namespace"
    );
    Ok(())
}

impl Group {
    pub(crate) fn new(leader: pid_t) -> Self {
        Self {
            leader,
            execs: true,
            outlives_leader: false,
            forked: false,
            reaped_seconds: 0.0,
            seen_seconds: HashMap::new(),
            gone_seconds: 0.0,
            ended: false,
        }
    }

    /// A group whose leader was made by a fork server.
    pub(crate) fn forked(leader: pid_t) -> Self {
        let mut group = Self::new(leader);
        group.execs = false;
        group
    }

    pub(crate) fn id(&self) -> pid_t {
        self.leader
    }

    pub(crate) fn contains(&self, task: pid_t) -> bool {
        // SAFETY: no pointer is passed.
        task > 0 && unsafe { libc::getpgid(task) } == self.leader
    }

    /// Until this is called, measuring does not search `/proc`.
    pub(crate) fn note_fork(&mut self) {
        self.forked = true;
    }

    /// Records the CPU time of a process, which may be about to go.
    pub(crate) fn note_time(&mut self, process: pid_t) {
        if let Some(seconds) = procfs::own_seconds(process) {
            self.seen_seconds.insert(process, seconds);
        }
    }

    pub(crate) fn pidfd(&self) -> Option<OwnedFd> {
        // SAFETY: no pointer is passed, and nothing else owns a descriptor that was just opened.
        unsafe {
            let fd = libc::syscall(libc::SYS_pidfd_open, self.leader, 0);
            (fd >= 0).then(|| OwnedFd::from_raw_fd(fd as _))
        }
    }

    /// Whether the first process has ended. It is left unreaped.
    pub(crate) fn leader_ended(&self) -> bool {
        let flags = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT;
        // SAFETY: `siginfo_t` holds only plain data, and the pointer is to a live one.
        unsafe {
            let mut info: libc::siginfo_t = mem::zeroed();
            libc::waitid(libc::P_PID, self.leader as _, &mut info, flags) < 0 || info.si_pid() != 0
        }
    }

    pub(crate) fn processes(&mut self) -> io::Result<Vec<pid_t>> {
        Ok(self.members()?.into_iter().map(|(pid, _)| pid).collect())
    }

    /// Processes and threads, with zombies.
    pub(crate) fn count_tasks(&mut self) -> io::Result<u64> {
        Ok(self.members()?.iter().map(|(_, stat)| stat.threads).sum())
    }

    /// The total is left at 0 while the processes' peaks add up to no more than
    /// `total_threshold_kib`.
    pub(crate) fn measure(&mut self, total_threshold_kib: u64) -> io::Result<Usage> {
        let members = self.members()?;
        let busy = |members: &[(pid_t, Stat)]| members.iter().any(|(pid, stat)| stat.busy(*pid));
        let mut usage = Usage { busy: busy(&members), ..Usage::default() };
        usage.cpu_seconds = self.cpu_seconds(members.iter().map(|(_, s)| s.cpu_seconds).sum());
        if !usage.busy && (members.len() > 1 || members.iter().any(|(_, s)| s.threads > 1)) {
            // Tasks that take turns can each be asleep at the moment that it is read.
            let before = self.seen_seconds.clone();
            usage.busy = busy(&self.members()?) || self.seen_seconds != before;
        }
        let (mut tasks, mut most_kib) = (Vec::new(), 0);
        // Early in `execve`, the leader's memory is still the trainer's.
        for (pid, stat) in
            members.iter().filter(|(pid, s)| !(*pid == self.leader && self.execs && s.before_exec))
        {
            // The main thread may have left, and its entry then shows no memory.
            let living = stat.zombie().then(|| procfs::threads(*pid).pop()).flatten();
            let living = living.unwrap_or(*pid);
            let peak_kib = procfs::peak_kib(living).unwrap_or(0);
            (usage.peak_kib, most_kib) = (usage.peak_kib.max(peak_kib), most_kib + peak_kib);
            tasks.push(living);
        }
        if members.len() > 1 && most_kib > total_threshold_kib {
            usage.total_kib = tasks.into_iter().filter_map(procfs::share_kib).sum();
        }
        Ok(usage)
    }

    /// Kills and reaps every process. Returns how the leader ended, and the CPU time of all.
    pub(crate) fn end(&mut self) -> (Option<ExitStatus>, f64) {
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
        (status.or_else(|| Some(self.reap(self.leader, 0)?.1)), self.cpu_seconds(0.0))
    }

    /// Like [`Self::end`] for a leader that has ended, but the other processes go on.
    pub(crate) fn reap_leader(&mut self) -> (Option<ExitStatus>, f64) {
        let status = self.reap(self.leader, 0).map(|(_, status)| status);
        self.is_alive();
        (status, self.cpu_seconds(0.0))
    }

    /// Whether processes remain, after reaping those that have ended. While any does, the group's id
    /// cannot be reused. Only for a group whose leader has been reaped.
    pub(crate) fn is_alive(&mut self) -> bool {
        while !self.ended {
            // SAFETY: a null pointer asks for no status.
            match unsafe { libc::waitpid(-self.leader, ptr::null_mut(), libc::WNOHANG) } {
                0 => break,
                reaped => self.ended = reaped < 0,
            }
        }
        !self.ended
    }

    /// The processes, after reaping the orphans that have ended.
    fn members(&mut self) -> io::Result<Vec<(pid_t, Stat)>> {
        let mut members = Vec::new();
        for pid in if self.forked { procfs::processes()? } else { vec![self.leader] } {
            let Some(stat) = self.contains(pid).then(|| Stat::read(pid)).flatten() else {
                continue;
            };
            self.note_time(pid);
            if !stat.zombie() || pid == self.leader || self.reap(pid, libc::WNOHANG).is_none() {
                members.push((pid, stat));
            }
        }
        let mut seen = mem::take(&mut self.seen_seconds);
        let gone: f64 = seen.extract_if(|&pid, _| !self.contains(pid)).map(|(_, time)| time).sum();
        (self.seen_seconds, self.gone_seconds) = (seen, self.gone_seconds + gone);
        Ok(members)
    }

    /// Each of the two records can miss time, so the higher is nearer the truth.
    fn cpu_seconds(&self, unreaped_seconds: f64) -> f64 {
        let seen = self.gone_seconds + self.seen_seconds.values().sum::<f64>();
        seen.max(self.reaped_seconds + unreaped_seconds)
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
