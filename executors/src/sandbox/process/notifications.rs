//! Handles seccomp user notifications for forks, signals, exits, thread stacks and file attributes.
//!
//! `RLIMIT_NPROC` does not bind root and counts all of a user's processes, and Landlock confines
//! signals only from ABI 6. Deciding here holds for every user and ABI. A call that we let
//! through is judged on its registers alone, which a program cannot change after we have read them.
#![allow(unsafe_code)]

use std::os::fd::{AsRawFd, OwnedFd};
use std::{io, mem};

use libc::{c_int, c_long, pid_t};

use super::attributes::{self, Request, WritableRoots};
use super::group::Group;
use super::{procfs, rlimits};

const NAMESPACES: c_int = libc::CLONE_NEWUSER
    | libc::CLONE_NEWNS
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWNET
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWUTS
    | libc::CLONE_NEWCGROUP;

pub(crate) struct NotificationHandler<'a> {
    roots: &'a WritableRoots,
    max_tasks: u64,
    /// The last count, and every task admitted since.
    tasks: u64,
    /// The highest peak of a process at its exit, which is the last moment that it can be read.
    pub(crate) peak_kib: u64,
}

impl<'a> NotificationHandler<'a> {
    pub(crate) fn new(max_tasks: u64, roots: &'a WritableRoots) -> Self {
        Self { roots, max_tasks, tasks: 1, peak_kib: 0 }
    }

    /// Handles one notification. `listener` must be readable.
    pub(crate) fn handle(&mut self, listener: &OwnedFd, group: &mut Group) -> io::Result<()> {
        let fd = listener.as_raw_fd();
        // SAFETY: it holds only integers.
        let mut notification: libc::seccomp_notif = unsafe { mem::zeroed() };
        // SAFETY: the request writes one `seccomp_notif`.
        if unsafe { libc::ioctl(fd, libc::SECCOMP_IOCTL_NOTIF_RECV, &mut notification) } < 0 {
            return unless_cancelled();
        }
        let (error, flags) = if attributes::CALLS.contains(&notification.data.nr.into()) {
            let request = Request::read(&notification, self.roots);
            // Had the caller died, what we read might be that of a process that reuses its id.
            // SAFETY: the request reads one id.
            if unsafe { libc::ioctl(fd, libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &notification.id) } < 0
            {
                return unless_cancelled();
            }
            let failed = request.and_then(|request| request.apply(&self.roots.paths)).err();
            (failed.map_or(0, |error| -error.raw_os_error().unwrap_or(libc::EPERM)), 0)
        } else {
            match self.refusal(&notification, group)? {
                Some(errno) => (-errno, 0),
                None => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            }
        };
        let mut reply = libc::seccomp_notif_resp { id: notification.id, val: 0, error, flags };
        // SAFETY: the request reads one `seccomp_notif_resp`.
        while unsafe { libc::ioctl(fd, libc::SECCOMP_IOCTL_NOTIF_SEND, &mut reply) } < 0 {
            if io::Error::last_os_error().kind() != io::ErrorKind::Interrupted {
                return unless_cancelled();
            }
        }
        Ok(())
    }

    fn refusal(
        &mut self,
        notification: &libc::seccomp_notif,
        group: &mut Group,
    ) -> io::Result<Option<c_int>> {
        let first = notification.data.args[0] as c_int;
        Ok(match c_long::from(notification.data.nr) {
            libc::SYS_exit_group => {
                let task = notification.pid as pid_t;
                self.peak_kib = self.peak_kib.max(procfs::peak_kib(task).unwrap_or(0));
                group.note_time(task);
                None
            }
            libc::SYS_mmap => {
                let task = notification.pid as pid_t;
                if group.contains(task) {
                    rlimits::make_room_for_stack(task, notification.data.args[1]);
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
            // The filter sends no other notification but for forks.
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

/// A notification is cancelled when its caller is killed or interrupted.
fn unless_cancelled() -> io::Result<()> {
    let error = io::Error::last_os_error();
    match error.raw_os_error() {
        Some(libc::ENOENT | libc::EINTR) => Ok(()),
        _ => Err(error),
    }
}
