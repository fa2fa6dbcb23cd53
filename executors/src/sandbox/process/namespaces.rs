//! Empty network, IPC and UTS namespaces, as a second layer behind the seccomp filter.
//!
//! Making a network namespace takes about a millisecond and joining one microseconds, so a
//! sandbox's commands share one set. The filter leaves them nothing to meet through there.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_long};
use std::net::Ipv4Addr;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

use anyhow::{Context as _, Result};
use tokio::net::{TcpListener, TcpSocket};

use super::vfork::{self, Failure, step};

/// In the order of joining: the user namespace gives the right to join the others.
const FILES: [&CStr; 4] =
    [c"/proc/self/ns/user", c"/proc/self/ns/net", c"/proc/self/ns/ipc", c"/proc/self/ns/uts"];
const NETWORK: usize = 1;
const BACKLOG: u32 = 1024;

pub(crate) struct Namespaces([Option<OwnedFd>; 4]);

/// The network namespace of one workspace.
pub(crate) struct Network(pub(crate) OwnedFd);

impl Namespaces {
    /// Makes them directly if we are privileged, and otherwise inside a user namespace.
    pub(crate) fn new() -> Result<Self> {
        let namespaces = Self::make(false).or_else(|_| Self::make(true))?;
        // SAFETY: `join` makes only system calls.
        unsafe { vfork::run(0, None, &mut || namespaces.join()) }?;
        Ok(namespaces)
    }

    pub(crate) fn in_user_namespace(&self) -> bool {
        self.0[0].is_some()
    }

    /// # Safety
    /// Only for a child of [`vfork`].
    pub(crate) unsafe fn join(&self) -> Result<(), Failure> {
        for namespace in self.0.iter().flatten() {
            // SAFETY: this changes only the child.
            step("setns", unsafe { libc::setns(namespace.as_raw_fd(), 0) })?;
        }
        Ok(())
    }

    /// Another network beside these, with only a loopback, on which we listen at `ports`.
    pub(crate) fn private_network(&self, ports: &[u16]) -> Result<(Network, Vec<TcpListener>)> {
        let mut namespace = None;
        let mut sockets = Vec::from_iter(ports.iter().map(|_| None));
        // SAFETY: the body makes only system calls, on live data. It opens descriptors in our table,
        // which nothing else owns.
        unsafe {
            vfork::run(0, None, &mut || {
                self.join()?;
                step("unshare", libc::unshare(libc::CLONE_NEWNET))?;
                let file = libc::open(FILES[NETWORK].as_ptr(), libc::O_RDONLY | libc::O_CLOEXEC);
                namespace = Some(OwnedFd::from_raw_fd(step("open", file)? as RawFd));
                let mut up: libc::ifreq = std::mem::zeroed();
                up.ifr_name[0] = b'l' as _;
                up.ifr_name[1] = b'o' as _;
                up.ifr_ifru.ifru_flags = libc::IFF_UP as _;
                let kind = libc::SOCK_STREAM | libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;
                for socket in &mut sockets {
                    let fd = step("socket", libc::socket(libc::AF_INET, kind, 0))? as RawFd;
                    *socket = Some(TcpSocket::from_raw_fd(fd));
                    step("starting the loopback", libc::ioctl(fd, libc::SIOCSIFFLAGS, &up))?;
                }
                Ok(())
            })?;
        }
        let listen = |(socket, port): (TcpSocket, &u16)| {
            socket.bind((Ipv4Addr::LOCALHOST, *port).into())?;
            socket.listen(BACKLOG)
        };
        let listeners = sockets.into_iter().flatten().zip(ports).map(listen);
        Ok((
            Network(namespace.context("no network was made")?),
            listeners.collect::<Result<_, _>>()?,
        ))
    }

    fn make(user: bool) -> Result<Self> {
        let mut flags = libc::CLONE_NEWNET | libc::CLONE_NEWIPC | libc::CLONE_NEWUTS;
        let mut settings = Vec::new();
        if user {
            flags |= libc::CLONE_NEWUSER;
            // SAFETY: no pointer is passed.
            let (uid, gid) = unsafe { (libc::geteuid(), libc::getegid()) };
            // Each id maps to itself, so that a program is who it would be outside.
            settings = vec![
                (c"/proc/self/setgroups", "deny".to_owned()),
                (c"/proc/self/uid_map", format!("{uid} {uid} 1")),
                (c"/proc/self/gid_map", format!("{gid} {gid} 1")),
            ];
        }
        let mut opened = [const { None }; 4];
        // SAFETY: the body makes only system calls, on live strings. It opens descriptors in our
        // table, which nothing else owns.
        unsafe {
            let open = |path: &CStr, flags| {
                let fd = step("open", libc::open(path.as_ptr(), flags | libc::O_CLOEXEC))?;
                Ok(OwnedFd::from_raw_fd(fd as RawFd))
            };
            vfork::run(flags, None, &mut || {
                for (path, text) in &settings {
                    let file = open(path, libc::O_WRONLY)?;
                    let written = libc::write(file.as_raw_fd(), text.as_ptr().cast(), text.len());
                    step("mapping the user", written as c_long)?;
                }
                for (path, opened) in FILES.iter().zip(&mut opened).skip(usize::from(!user)) {
                    *opened = Some(open(path, libc::O_RDONLY)?);
                }
                Ok(())
            })?;
        }
        Ok(Self(opened))
    }
}
