//! Accepting connections, none of which may sit idle for long.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::body::Body;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use rlcore::bad_input;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::watch;

use super::Server;

/// For a request's headers, from the last reply on. Our clients drop idle connections sooner.
const HEADER_TIMEOUT: Duration = Duration::from_secs(30);
/// Bounds the headers, and what is read ahead of a body that is queued.
const BUFFER_BYTES: usize = 32 << 10;
/// A whole step's completions may arrive at once.
const BACKLOG: u32 = 4096;

pub(super) async fn listen(address: &str) -> Result<TcpListener> {
    let bind = async {
        let address = tokio::net::lookup_host(address).await?.next();
        let address = address.ok_or(io::ErrorKind::AddrNotAvailable)?;
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        // On Windows, this would let another program take the port.
        socket.set_reuseaddr(cfg!(unix))?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    bind.await.map_err(|error: io::Error| {
        bad_input!("cannot listen on `{address}`: {error}. Give a free HOST:PORT of this machine")
    })
}

/// Each connection subscribes to `closing`, and ends after its reply once that is sent to.
pub(super) async fn accept(
    listener: TcpListener,
    server: &Arc<Server>,
    closing: &watch::Sender<()>,
) -> Infallible {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                tokio::spawn(serve_connection(stream, server.clone(), closing.subscribe()));
            }
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
    }
}

async fn serve_connection(
    stream: TcpStream,
    server: Arc<Server>,
    mut closing: watch::Receiver<()>,
) {
    let _ = stream.set_nodelay(true);
    let respond = hyper::service::service_fn(move |request| {
        let response = server.clone().respond(request.map(Body::new));
        async { Ok::<_, Infallible>(response.await) }
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT).max_buf_size(BUFFER_BYTES);
    let mut connection = std::pin::pin!(http.serve_connection(TokioIo::new(stream), respond));
    tokio::select! {
        _ = &mut connection => return,
        _ = closing.changed() => connection.as_mut().graceful_shutdown(),
    }
    let _ = connection.await;
}
