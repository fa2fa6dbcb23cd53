//! The way from a container to a service on this machine's loopback, which needs no network: a Unix
//! socket is mounted in the container, and its init listens at the service's port.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::Mutex;

use anyhow::{Context as _, Result};
use rlcore::bad_input;
use tempfile::TempDir;
use tokio::io::copy_bidirectional;
use tokio::net::{TcpStream, UnixListener};
use tokio::task::JoinSet;
use url::Url;

use super::wire::SERVICE_PREFIX;
use crate::sync::lock;

/// Each costs us two descriptors, and a container may open any number.
const MAX_CONNECTIONS: usize = 4096;

/// By port. Containers share them, so that a warm one suits any episode.
#[derive(Default)]
pub(super) struct Services(Mutex<HashMap<u16, Forwarder>>);

/// It stops when it is dropped.
struct Forwarder {
    socket: PathBuf,
    _folder: TempDir,
    _task: JoinSet<()>,
}

impl Services {
    /// The engine's option that lets a container reach `service`, a URL.
    pub(super) fn option(&self, service: &str) -> Result<String> {
        let url = Url::parse(service).ok().filter(|url| url.host_str() == Some("127.0.0.1"));
        let port = url.and_then(|url| url.port_or_known_default());
        let port = port.ok_or_else(|| {
            bad_input!("with an image, `services` takes only URLs of the host 127.0.0.1")
        })?;
        let mut known = lock(&self.0);
        let forwarder = known.remove(&port).map_or_else(|| Forwarder::start(port), Ok)?;
        let option = format!("--volume={}:{SERVICE_PREFIX}{port}:z", forwarder.socket.display());
        known.insert(port, forwarder);
        Ok(option)
    }
}

impl Forwarder {
    fn start(port: u16) -> Result<Self> {
        let advice = "cannot make a socket for containers. Set TMPDIR to a short path";
        let folder = tempfile::tempdir().context(advice)?;
        let socket = std::path::absolute(folder.path().join("socket"))?;
        let mut task = JoinSet::new();
        task.spawn(forward(UnixListener::bind(&socket).context(advice)?, port));
        Ok(Self { socket, _folder: folder, _task: task })
    }
}

async fn forward(listener: UnixListener, port: u16) {
    let mut connections = JoinSet::new();
    loop {
        let accepted = listener.accept().await;
        while connections.try_join_next().is_some() {}
        if let Ok((mut client, _)) = accepted
            && connections.len() < MAX_CONNECTIONS
        {
            connections.spawn(async move {
                let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
                server.set_nodelay(true)?;
                copy_bidirectional(&mut client, &mut server).await
            });
        }
    }
}
