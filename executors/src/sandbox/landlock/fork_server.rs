//! Starting a command as a fork of a server that has already loaded it.
//!
//! A [`Command::forkable`] program is started once with `--fork-server` as its last argument, and a
//! socket as its stdout. It sends the address of a buffer, and then for each request that it reads
//! into that buffer it clones itself, and sends the clone's id. The clone makes the request's system
//! calls, which confine it, and runs as the command only if all succeed. The server never sees a
//! completion, its input or its tests.
//!
//! A request is words of 64 bits: the number of calls, then seven words for each, of which the first
//! is the server's own `clone`. Its descriptors arrive as numbers from [`FIRST_FD`] on.
#![allow(unsafe_code)]

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Read};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{mem, ptr};

use anyhow::{Context as _, Result, bail, ensure};
use libc::c_long;
use rlcore::Command;

use crate::sandbox::process::child::Confinement;
use crate::sandbox::process::group::Group;
use crate::sandbox::process::rlimits::{self, Rlimit};
use crate::sandbox::process::spawn::{self, Child, Streams};
use crate::sandbox::process::vfork::{CLONE_INTO_CGROUP, CgroupHandle, os_result};
use crate::sync::lock;

/// The server holds its standard streams and one more.
const FIRST_FD: u64 = 4;
const BUFFER_BYTES: usize = 1 << 16;
/// Where in the buffer the calls end, and what they point to starts.
const DATA: usize = 2048;
const TIMEOUT: Duration = Duration::from_secs(60);

type Key = (Vec<String>, BTreeMap<String, String>);

#[derive(Default)]
pub(super) struct ForkServers(Mutex<HashMap<Key, Arc<Mutex<State>>>>);

#[derive(Default)]
enum State {
    #[default]
    Unstarted,
    Serving(Server),
    Broken,
}

struct Server {
    _process: Child,
    socket: UnixStream,
    buffer: u64,
}

struct Request {
    buffer: u64,
    calls: Vec<[u64; 7]>,
    data: Vec<u8>,
    fds: Vec<RawFd>,
}

impl ForkServers {
    /// `None` if the command must be started the usual way, which is always right and only slower.
    pub(super) fn start(
        &self,
        command: &Command,
        folder: &Path,
        confinement: &Confinement,
        cgroup: Option<&CgroupHandle>,
    ) -> Option<Child> {
        if !command.forkable || !confinement.own_files.is_empty() || confinement.view.is_some() {
            return None;
        }
        let key = (command.argv.clone(), command.env.clone());
        let state = lock(&self.0).entry(key).or_default().clone();
        let start = || {
            let streams = Streams::new(command)?;
            let (reply, theirs) = socket_pair()?;
            let mut state = lock(&state);
            if let State::Unstarted = *state {
                *state = State::Serving(Server::start(command, confinement)?);
            }
            let State::Serving(server) = &mut *state else { return Ok(None) };
            let mut request = Request::new(server.buffer, cgroup);
            request.confine(command, folder, &streams, confinement, &theirs);
            let group = server.fork(&request)?;
            drop((state, theirs));
            streams.arm(&group)?;
            let listener =
                receive_descriptor(&reply).context("the fork could not confine itself")?;
            anyhow::Ok(Some(streams.attach(group, Some(listener), Vec::new())))
        };
        start().unwrap_or_else(|error| {
            if !matches!(mem::replace(&mut *lock(&state), State::Broken), State::Broken) {
                tracing::warn!(
                    "`{}` will be started afresh for each run, which is slower: {error:#}",
                    command.argv[0]
                );
            }
            None
        })
    }
}

impl Server {
    fn start(command: &Command, confinement: &Confinement) -> Result<Self> {
        let (socket, theirs) = socket_pair()?;
        let mut command = command.clone();
        command.argv.push("--fork-server".into());
        let _process = spawn::server(&command, confinement.namespaces, theirs.into())?;
        let buffer = receive_word(&socket).context("it cannot serve forks")?;
        Ok(Self { _process, socket, buffer })
    }

    fn fork(&mut self, request: &Request) -> Result<Group> {
        let mut bytes =
            words([request.calls.len() as u64].iter().chain(request.calls.as_flattened()));
        bytes.resize(DATA, 0);
        bytes.extend(&request.data);
        ensure!(bytes.len() <= BUFFER_BYTES, "the request is too long");
        let control = rights(&request.fds);
        let mut vector = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
        // SAFETY: a zeroed header is empty, and what it is then pointed at outlives the call.
        unsafe {
            let mut header: libc::msghdr = mem::zeroed();
            header.msg_iov = &mut vector;
            header.msg_iovlen = 1;
            header.msg_control = control.as_ptr().cast_mut().cast();
            header.msg_controllen = control.len() as _;
            os_result(libc::sendmsg(self.socket.as_raw_fd(), &header, libc::MSG_NOSIGNAL) as _)?;
        }
        let id = receive_word(&self.socket)? as libc::pid_t;
        ensure!(id > 1, "it could not clone itself");
        Ok(Group::forked(id))
    }
}

impl Request {
    /// The clone is our child, and not the server's, so that we can wait for it.
    fn new(buffer: u64, cgroup: Option<&CgroupHandle>) -> Self {
        let mut request = Self { buffer, calls: Vec::new(), data: Vec::new(), fds: Vec::new() };
        let flags = libc::CLONE_PARENT as u64;
        if let Some(CgroupHandle::Folder(folder)) = cgroup {
            // A `clone_args`.
            let mut args = [0; 11];
            args[0] = flags | CLONE_INTO_CGROUP;
            args[10] = request.descriptor(folder);
            let address = request.place(&words(&args));
            request.call(libc::SYS_clone3, &[address, size_of_val(&args) as u64]);
        } else {
            request.call(libc::SYS_clone, &[flags | libc::SIGCHLD as u64]);
        }
        if let Some(CgroupHandle::Tasks(tasks)) = cgroup {
            let arguments = [request.descriptor(tasks), request.place(b"0"), 1];
            request.call(libc::SYS_write, &arguments);
        }
        request
    }

    /// What `child.rs` does, less what the server has already done to itself.
    fn confine(
        &mut self,
        command: &Command,
        folder: &Path,
        streams: &Streams,
        confinement: &Confinement,
        reply: &UnixStream,
    ) {
        self.call(libc::SYS_setsid, &[]);
        let folder = self.place(&[folder.as_os_str().as_bytes(), b"\0"].concat());
        self.call(libc::SYS_chdir, &[folder]);
        for (target, stream) in (0..).zip(streams.theirs()) {
            let stream = self.descriptor(&stream);
            self.call(libc::SYS_dup3, &[stream, target]);
        }
        let ruleset = self.descriptor(confinement.ruleset);
        let reply = self.descriptor(reply);
        self.call(libc::SYS_landlock_restrict_self, &[ruleset]);
        for Rlimit { resource, soft, hard } in rlimits::of(&command.limits, true) {
            let limit = self.place(&words(&[soft, hard]));
            self.call(libc::SYS_prlimit64, &[0, resource as u64, limit]);
        }

        let instruction = |each: &libc::sock_filter| {
            u64::from(each.code)
                | u64::from(each.jt) << 16
                | u64::from(each.jf) << 24
                | u64::from(each.k) << 32
        };
        let filter =
            self.place(&words(&confinement.filter.iter().map(instruction).collect::<Vec<_>>()));
        let program = self.place(&words(&[confinement.filter.len() as u64, filter]));
        self.call(
            libc::SYS_seccomp,
            &[libc::SECCOMP_SET_MODE_FILTER.into(), confinement.flags, program],
        );
        // The listener is the next descriptor that is opened. This is a `msghdr` that holds it.
        let control = rights(&[(FIRST_FD + self.fds.len() as u64) as RawFd]);
        let vector = self.place(&words(&[folder, 1]));
        let header = [0, 0, vector, 1, self.place(&control), control.len() as u64, 0];
        let header = self.place(&words(&header));
        self.call(libc::SYS_sendmsg, &[reply, header]);
        self.call(libc::SYS_close_range, &[3, u32::MAX.into()]);
    }

    fn call(&mut self, number: c_long, arguments: &[u64]) {
        let mut call = [number as u64, 0, 0, 0, 0, 0, 0];
        call[1..=arguments.len()].copy_from_slice(arguments);
        self.calls.push(call);
    }

    /// The address that `bytes` will have in the clone.
    fn place(&mut self, bytes: &[u8]) -> u64 {
        self.data.resize(self.data.len().next_multiple_of(8), 0);
        self.data.extend(bytes);
        self.buffer + (DATA + self.data.len() - bytes.len()) as u64
    }

    /// The number that `fd` will have in the clone.
    fn descriptor(&mut self, fd: &impl AsRawFd) -> u64 {
        self.fds.push(fd.as_raw_fd());
        FIRST_FD + self.fds.len() as u64 - 1
    }
}

/// Both architectures that the filter knows have little-endian words of 64 bits.
fn words<'a>(words: impl IntoIterator<Item = &'a u64>) -> Vec<u8> {
    words.into_iter().flat_map(|word| word.to_le_bytes()).collect()
}

/// A `cmsghdr` that passes descriptors.
fn rights(fds: &[RawFd]) -> Vec<u8> {
    let kind = libc::SOL_SOCKET as u64 | (libc::SCM_RIGHTS as u64) << 32;
    let mut bytes = words(&[16 + size_of_val(fds) as u64, kind]);
    bytes.extend(fds.iter().flat_map(|fd| fd.to_le_bytes()));
    bytes
}

/// Ours gives up waiting after a while.
fn socket_pair() -> io::Result<(UnixStream, UnixStream)> {
    let (mut fds, kind) = ([0; 2], libc::SOCK_SEQPACKET | libc::SOCK_CLOEXEC);
    // SAFETY: the array has room for both, and nothing else owns what was just opened.
    let [ours, theirs] = unsafe {
        os_result(libc::socketpair(libc::AF_UNIX, kind, 0, fds.as_mut_ptr()))?;
        fds.map(|fd| UnixStream::from_raw_fd(fd))
    };
    ours.set_read_timeout(Some(TIMEOUT))?;
    Ok((ours, theirs))
}

fn receive_word(mut socket: &UnixStream) -> Result<u64> {
    let mut message = [0; 1024];
    let len = loop {
        match socket.read(&mut message) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            read => break read?,
        }
    };
    let Ok(word) = message[..len].try_into() else {
        bail!("it said `{}`", String::from_utf8_lossy(&message[..len]).trim());
    };
    Ok(u64::from_le_bytes(word))
}

fn receive_descriptor(socket: &UnixStream) -> Result<OwnedFd> {
    let mut control = [0_u64; 3];
    // SAFETY: the header points at a live buffer, which is aligned and has room for one descriptor.
    // If the kernel has filled it, nothing else owns that descriptor.
    unsafe {
        let mut header: libc::msghdr = mem::zeroed();
        header.msg_control = ptr::from_mut(&mut control).cast();
        header.msg_controllen = 20;
        while let Err(error) =
            os_result(libc::recvmsg(socket.as_raw_fd(), &mut header, libc::MSG_CMSG_CLOEXEC) as _)
        {
            ensure!(error.kind() == io::ErrorKind::Interrupted, error);
        }
        ensure!(control[0] == 20, "it ended");
        Ok(OwnedFd::from_raw_fd(control[2] as RawFd))
    }
}
