//! The seccomp filter: what Landlock leaves open, and what the supervisor is notified of.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use libc::{BPF_JEQ, BPF_JSET, c_long, sock_filter};

use super::attributes;
use super::bpf::{self, choose, jump, load, ret};

const ALLOW: u32 = libc::SECCOMP_RET_ALLOW;
const NOTIFY: u32 = libc::SECCOMP_RET_USER_NOTIF;
const DENY: u32 = fail(libc::EPERM);

/// The `AUDIT_ARCH_*` value, where we know the system calls.
const ARCHITECTURE: Option<u32> = if cfg!(target_arch = "x86_64") {
    Some(0xC000_003E)
} else if cfg!(target_arch = "aarch64") {
    Some(0xC000_00B7)
} else {
    None
};

/// Calls from this number on look absent, save for `NEW_AND_HARMLESS`. That covers io_uring,
/// `clone3`, `openat2`, `pidfd_getfd`, the x32 ABI and whatever later kernels add.
const FIRST_NEW: u32 = 424;
const NEW_AND_HARMLESS: &[c_long] =
    &[libc::SYS_close_range, libc::SYS_faccessat2, libc::SYS_epoll_pwait2];

#[rustfmt::skip]
const DENIED: &[c_long] = &[
    // The network, and Unix sockets, which lead to the host's services.
    libc::SYS_socket, libc::SYS_connect, libc::SYS_bind,
    // Other processes.
    libc::SYS_ptrace, libc::SYS_process_vm_readv, libc::SYS_process_vm_writev, libc::SYS_kcmp,
    libc::SYS_setpriority, libc::SYS_ioprio_set, libc::SYS_sched_setscheduler,
    libc::SYS_sched_setparam, libc::SYS_sched_setattr, libc::SYS_migrate_pages,
    libc::SYS_move_pages,
    // Landlock does not guard watches; nor did it guard `truncate` before ABI 3.
    libc::SYS_truncate, libc::SYS_inotify_add_watch, libc::SYS_fanotify_init,
    // Memory and secrets that belong to no process, so that no limit counts and no kill frees them.
    libc::SYS_memfd_create, libc::SYS_shmget, libc::SYS_shmat, libc::SYS_shmctl, libc::SYS_msgget,
    libc::SYS_msgsnd, libc::SYS_msgrcv, libc::SYS_msgctl, libc::SYS_semget, libc::SYS_semop,
    libc::SYS_semtimedop, libc::SYS_semctl, libc::SYS_mq_open, libc::SYS_mq_unlink,
    libc::SYS_add_key, libc::SYS_request_key, libc::SYS_keyctl,
    // Parts of the kernel that no completion needs. With `seccomp` it could take our notifications.
    libc::SYS_unshare, libc::SYS_setns, libc::SYS_bpf, libc::SYS_perf_event_open,
    libc::SYS_userfaultfd, libc::SYS_syslog, libc::SYS_seccomp,
];

/// Landlock does not guard extended attributes. Told that there are none, `cp -a` carries on.
#[rustfmt::skip]
const UNSUPPORTED: &[c_long] = &[
    libc::SYS_setxattr, libc::SYS_lsetxattr, libc::SYS_fsetxattr,
    libc::SYS_removexattr, libc::SYS_lremovexattr, libc::SYS_fremovexattr,
];

const NOTIFIED: &[c_long] = &[libc::SYS_clone, libc::SYS_exit_group];

#[rustfmt::skip]
const SIGNALS: &[c_long] = &[
    libc::SYS_kill, libc::SYS_tkill, libc::SYS_tgkill,
    libc::SYS_rt_sigqueueinfo, libc::SYS_rt_tgsigqueueinfo,
];

/// These seem to succeed. So programs that detach their children still run, and none can stall the
/// machine's disks, or wait on them free of charge.
#[rustfmt::skip]
const IGNORED: &[c_long] = &[
    libc::SYS_setsid, libc::SYS_setpgid,
    libc::SYS_sync, libc::SYS_syncfs, libc::SYS_fsync, libc::SYS_fdatasync,
];

/// Older forms of the calls above, which only x86-64 has.
#[cfg(target_arch = "x86_64")]
const LEGACY: &[(c_long, u32)] = &[(libc::SYS_fork, NOTIFY), (libc::SYS_vfork, NOTIFY)];
#[cfg(not(target_arch = "x86_64"))]
const LEGACY: &[(c_long, u32)] = &[];

const F_SETOWN_EX: u32 = 15;

pub(crate) fn check_architecture() -> Result<()> {
    ensure!(
        ARCHITECTURE.is_some(),
        "the `landlock` sandbox runs on x86-64 and AArch64, and this machine is {}",
        std::env::consts::ARCH
    );
    Ok(())
}

/// The filter for a kernel whose Landlock does or does not confine signals. Unix sockets stay
/// closed to a command that is `online`.
pub(crate) fn assemble(signals_scoped: bool, online: bool) -> Result<Vec<sock_filter>> {
    let mut bodies = bodies(signals_scoped);
    if online {
        let internet = [libc::AF_INET as u32, libc::AF_INET6 as u32];
        bodies.insert(libc::SYS_socket as u32, choose(0, !0, &internet, ALLOW, DENY).to_vec());
        bodies.extend([libc::SYS_connect, libc::SYS_bind].map(|n| (n as u32, vec![ret(ALLOW)])));
    }
    let calls = 0..=bodies.keys().fold(FIRST_NEW, |last, call| last.max(call + 1));
    let body = |call| {
        let default = if call < FIRST_NEW { ALLOW } else { fail(libc::ENOSYS) };
        bodies.get(&call).cloned().unwrap_or_else(|| vec![ret(default)])
    };
    bpf::program(ARCHITECTURE.unwrap_or(0), calls.map(body))
}

/// The filter of a pod's command, which its user confines. It stays in its process group, where it
/// is measured and killed, and out of its other processes.
pub(crate) fn for_unprivileged(sockets: bool) -> Result<Vec<sock_filter>> {
    for_pod(sockets, &[ret(ALLOW)])
}

/// As [`for_unprivileged`], for a command that may be root. It cannot signal us by our id, or along
/// with everything else.
pub(crate) fn for_root() -> Result<Vec<sock_filter>> {
    let us = std::process::id();
    for_pod(true, &choose(0, !0, &[us, us.wrapping_neg(), u32::MAX], DENY, ALLOW))
}

fn for_pod(sockets: bool, on_signal: &[sock_filter]) -> Result<Vec<sock_filter>> {
    check_architecture()?;
    let body = |call: u32| {
        vec![ret(match c_long::from(call) {
            number if SIGNALS.contains(&number) => return on_signal.to_vec(),
            libc::SYS_setsid | libc::SYS_setpgid => fail(0),
            libc::SYS_ptrace | libc::SYS_process_vm_readv | libc::SYS_process_vm_writev => DENY,
            libc::SYS_socket if !sockets => DENY,
            number if call < FIRST_NEW || NEW_AND_HARMLESS.contains(&number) => ALLOW,
            _ => fail(libc::ENOSYS),
        })]
    };
    bpf::program(ARCHITECTURE.unwrap_or(0), (0..512).map(body))
}

/// What is done with each call that does not get the default.
fn bodies(signals_scoped: bool) -> BTreeMap<u32, Vec<sock_filter>> {
    let mut bodies = BTreeMap::new();
    let mut on =
        |call: c_long, body: &[sock_filter]| drop(bodies.insert(call as u32, body.to_vec()));
    for (calls, action) in [
        (DENIED, DENY),
        (UNSUPPORTED, fail(libc::EOPNOTSUPP)),
        (IGNORED, fail(0)),
        (NOTIFIED, NOTIFY),
        (attributes::CALLS, NOTIFY),
        (SIGNALS, if signals_scoped { ALLOW } else { NOTIFY }),
        (NEW_AND_HARMLESS, ALLOW),
    ] {
        calls.iter().for_each(|&call| on(call, &[ret(action)]));
    }
    LEGACY.iter().for_each(|&(call, action)| on(call, &[ret(action)]));
    // It can take disk space beyond the file size limit.
    on(libc::SYS_fallocate, &[ret(fail(libc::EOPNOTSUPP))]);
    // Event loops need a pair. A datagram pair could send to any address.
    let mut pair = vec![load(16), jump(BPF_JEQ, libc::AF_UNIX as u32, 1, 0), ret(DENY)];
    let connected = [libc::SOCK_STREAM as u32, libc::SOCK_SEQPACKET as u32];
    pair.extend(choose(1, 0xF, &connected, ALLOW, DENY));
    on(libc::SYS_socketpair, &pair);
    let stack = libc::MAP_STACK as u32;
    on(libc::SYS_mmap, &choose(3, stack, &[stack], NOTIFY, ALLOW));
    // Process 0 is the caller.
    on(libc::SYS_prlimit64, &choose(0, !0, &[0], ALLOW, DENY));
    on(libc::SYS_sched_setaffinity, &choose(0, !0, &[0], ALLOW, DENY));
    // The owner of a descriptor is sent signals.
    on(libc::SYS_fcntl, &choose(1, !0, &[libc::F_SETOWN as u32, F_SETOWN_EX], DENY, ALLOW));
    let harmless = [libc::FIONBIO, libc::FIONREAD, libc::FIOCLEX, libc::FIONCLEX].map(|n| n as u32);
    on(libc::SYS_ioctl, &choose(1, !0, &harmless, ALLOW, fail(libc::ENOTTY)));
    on(libc::SYS_openat, &open(2));
    on(libc::SYS_mknodat, &create(2));
    #[cfg(target_arch = "x86_64")]
    {
        on(libc::SYS_open, &open(1));
        on(libc::SYS_creat, &create(1));
        on(libc::SYS_mknod, &create(1));
    }
    bodies
}

/// Checks the argument with the flags of an `open`, and the mode that follows it.
fn open(flags: u32) -> Vec<sock_filter> {
    // Before ABI 3, a file that could be read could be emptied by opening it in these ways.
    let mask = (libc::O_TRUNC | libc::O_ACCMODE) as u32;
    let creating = (libc::O_CREAT | libc::O_TMPFILE & !libc::O_DIRECTORY) as u32;
    let mut body = vec![load(16 + 8 * flags), jump(BPF_JSET, creating, 0, 3)];
    body.extend(&create(flags + 1)[..3]);
    body.extend(choose(flags, mask, &[libc::O_TRUNC as u32, mask], DENY, ALLOW));
    body
}

/// Refuses a mode with a set-id bit, which would hand our user to whoever ran the file.
fn create(mode: u32) -> [sock_filter; 4] {
    let set_id = libc::S_ISUID | libc::S_ISGID;
    [load(16 + 8 * mode), jump(BPF_JSET, set_id, 0, 1), ret(DENY), ret(ALLOW)]
}

const fn fail(errno: i32) -> u32 {
    libc::SECCOMP_RET_ERRNO | errno as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_call_gets_its_own_action() {
        for scoped in [false, true] {
            let program = assemble(scoped, false).unwrap();
            let bodies = bodies(scoped);
            let run = |call: u32| bpf::follow(&program, call);
            for call in (0..600).chain([1 << 30, u32::MAX]) {
                let default = [ret(if call < 424 { ALLOW } else { fail(libc::ENOSYS) })];
                let body = bodies.get(&call).map_or(&default[..], Vec::as_slice);
                assert!(bpf::same(&run(call)[..body.len()], body), "{call}");
            }
            assert_eq!(run(libc::SYS_tgkill as u32)[0].k, if scoped { ALLOW } else { NOTIFY });
        }
    }
}
