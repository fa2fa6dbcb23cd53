//! Ports on the container's loopback that lead to the host's services, through mounted sockets.

use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::{fs, io, thread};

use crate::wire::{INIT, SERVICE_PREFIX};

/// The argument with which the init runs [`relay`].
pub(crate) const RELAY: &str = "relay";

/// A listener for each mounted socket. On the host's network, the service has its port already.
pub(crate) fn listen() -> io::Result<Vec<TcpListener>> {
    let mut listeners = Vec::new();
    for entry in fs::read_dir("/dev")? {
        let path = entry?.path();
        let port = path.to_str().and_then(|path| path.strip_prefix(SERVICE_PREFIX)?.parse().ok());
        let Some(port) = port else { continue };
        match TcpListener::bind((Ipv4Addr::LOCALHOST, port)) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => {}
            listener => listeners.push(listener?),
        }
    }
    listeners.iter().try_for_each(|listener| listener.set_nonblocking(true))?;
    Ok(listeners)
}

/// Gives a waiting connection to a process of its own, since the init must keep to one thread.
pub(crate) fn accept(listener: &TcpListener) -> io::Result<()> {
    let (client, _) = listener.accept()?;
    let mut command = Command::new(INIT);
    command.arg(RELAY).stdin(OwnedFd::from(client)).stdout(Stdio::null()).stderr(Stdio::null());
    command.spawn().map(drop)
}

/// Joins the connection on stdin to the socket of its port.
pub(crate) fn relay() -> io::Result<()> {
    let client = TcpStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    client.set_nodelay(true)?;
    let server = UnixStream::connect(format!("{SERVICE_PREFIX}{}", client.local_addr()?.port()))?;
    let mut from = client.try_clone()?;
    let mut to = server.try_clone()?;
    thread::Builder::new().spawn(move || {
        let _ = io::copy(&mut from, &mut to);
        to.shutdown(Shutdown::Write)
    })?;
    io::copy(&mut &server, &mut &client).map(drop)
}
