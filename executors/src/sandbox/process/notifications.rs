//! Answers the kernel's questions about forks, signals, exits, thread stacks and file attributes.
//!
//! `RLIMIT_NPROC` does not bind root and counts all of a user's processes, and Landlock confines
//! signals only from ABI 6. Deciding here holds for every user and ABI. A call that we let
//! through is judged on its registers alone, which a program cannot change after we have read them.
#![allow(unsafe_code)]

use std::os::fd::{AsRawFd, OwnedFd};
use std::{io, mem};

use libc::{c_int, c_long, pid_t};

use super::attributes::{self, Request, Roots};
use super::group::Group;
use super::{procfs, rlimits};

const NAMESPACES: c_int = libc::CLONE_NEWUSER
    | libc::CLONE_NEWNS
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWNET
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWUTS
    | libc::CLONE_NEWCGROUP;

pub(crate) struct Gate<'a> {
    roots: &'a Roots,
    max_tasks: u64,
    /// The last count, and every task admitted since.
    tasks: u64,
    /// The highest peak of a process at its exit, which is the last moment that it can be read.
    pub(crate) peak_kib: u64,
}

impl<'a> Gate<'a> {
    pub(crate) fn new(max_tasks: u64, roots: &'a Roots) -> Self {
        Self { roots, max_tasks, tasks: 1, peak_kib: 0 }
    }

    /// Answers one question. `listener` must be readable.
    pub(crate) fn answer(&mut self, listener: &OwnedFd, group: &mut Group) -> io::Result<()> {
        let fd = listener.as_raw_fd();
        // SAFETY: it holds only integers.
        let mut question: libc::seccomp_notif = unsafe { mem::zeroed() };
        // SAFETY: the request writes one `seccomp_notif`.
        if unsafe { libc::ioctl(fd, libc::SECCOMP_IOCTL_NOTIF_RECV, &mut question) } < 0 {
            return unless_withdrawn();
        }
        let (error, flags) = if attributes::CALLS.contains(&question.data.nr.into()) {
            let request = Request::read(&question, self.roots);
            // Had the asker died, what we read might be that of a stranger with its id.
            // SAFETY: the request reads one id.
            if unsafe { libc::ioctl(fd, libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &question.id) } < 0 {
                return unless_withdrawn();
            }
            let failed = request.and_then(|request| request.apply(&self.roots.paths)).err();
            (failed.map_or(0, |error| -error.raw_os_error().unwrap_or(libc::EPERM)), 0)
        } else {
            match self.refusal(&question, group)? {
                Some(errno) => (-errno, 0),
                None => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            }
        };
        let mut reply = libc::seccomp_notif_resp { id: question.id, val: 0, error, flags };
        // SAFETY: the request reads one `seccomp_notif_resp`.
        while unsafe { libc::ioctl(fd, libc::SECCOMP_IOCTL_NOTIF_SEND, &mut reply) } < 0 {
            if io::Error::last_os_error().kind() != io::ErrorKind::Interrupted {
                return unless_withdrawn();
            }
        }
        Ok(())
    }

    fn refusal(
        &mut self,
        question: &libc::seccomp_notif,
        group: &mut Group,
    ) -> io::Result<Option<c_int>> {
        let first = question.data.args[0] as c_int;
        Ok(match c_long::from(question.data.nr) {
            libc::SYS_exit_group => {
                let task = question.pid as pid_t;
                self.peak_kib = self.peak_kib.max(procfs::peak_kib(task).unwrap_or(0));
                group.note_time(task);
                None
            }
            libc::SYS_mmap => {
                let task = question.pid as pid_t;
                if group.contains(task) {
                    rlimits::make_room_for_stack(task, question.data.args[1]);
                }
                None
            }
            libc::SYS_kill if first == 0 || first == -group.id() => None,
            libc::SYS_kill
            | libc::SYS_tkill
            | libc::SYS_tgkill
            | libc::SYS_rt_sigqueueinfo
            | libc::SYS_rt_tgsigqueueinfo => (!group.contains(first)).then_some(libc::ESRCH),
            libc::SYS_clone if first & NAMESPACES != 0 => Some(libc::EPERM),
            libc::SYS_clone if first & libc::CLONE_THREAD != 0 => self.admit(group)?,
            // The filter asks about nothing else but forks.
            _ => {
                group.note_fork();
                self.admit(group)?
            }
        })
    }

    /// A count misses forks that are under way, at most one for each task. So a program that forks
    /// from many tasks at once can pass the limit, though it cannot double it.
    fn admit(&mut self, group: &mut Group) -> io::Result<Option<c_int>> {
        if self.tasks >= self.max_tasks {
            self.tasks = group.count_tasks()?;
        }
        let room = self.tasks < self.max_tasks;
        self.tasks += u64::from(room);
        Ok((!room).then_some(libc::EAGAIN))
    }
}

/// A question is withdrawn when its asker is killed or interrupted.
fn unless_withdrawn() -> io::Result<()> {
    let error = io::Error::last_os_error();
    match error.raw_os_error() {
        Some(libc::ENOENT | libc::EINTR) => Ok(()),
        _ => Err(error),
    }
}
