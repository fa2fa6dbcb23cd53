//! A request's body, which stays in the sender's socket until it is wanted.

use std::time::Duration;

use axum::body::{Body, BodyDataStream, HttpBody};
use axum::http::StatusCode;
use futures::StreamExt;
use tokio::time::{Instant, timeout, timeout_at};

use super::Reply;

/// A body may pause for this long, and fall this far behind the slowest rate.
const STALL_TIMEOUT: Duration = Duration::from_secs(10);
const SLOWEST_BYTES_PER_SECOND: f64 = 256.0 * 1024.0;
/// For how long the rest of a refused body is thrown away.
const LINGER: Duration = Duration::from_secs(5);

/// The most that a body may hold.
#[derive(Clone, Copy)]
pub(super) struct Limit {
    pub mib: u32,
    /// The flag that sets it.
    pub flag: &'static str,
}

pub(super) struct Upload {
    /// `None` once there is no more to read.
    chunks: Option<BodyDataStream>,
    declared_bytes: u64,
    /// With `Expect: 100-continue`, the client sends nothing until it is asked to.
    expects_continue: bool,
}

impl Upload {
    pub fn new(body: Body, expects_continue: bool) -> Self {
        let declared_bytes = body.size_hint().lower();
        let chunks = (!body.is_end_stream()).then(|| body.into_data_stream());
        Self { chunks, declared_bytes, expects_continue }
    }

    /// Refuses a body that is known to be too large.
    pub fn check(&self, limit: Limit) -> Result<(), Reply> {
        limit.check(self.declared_bytes)
    }

    /// Hands `take` each piece. A slow sender is refused, since it holds a permit.
    pub async fn read(mut self, limit: Limit, mut take: impl FnMut(&[u8])) -> Result<(), Reply> {
        let start = Instant::now();
        let mut bytes = 0;
        self.expects_continue = false;
        while let Some(chunks) = &mut self.chunks {
            let due = start + Duration::from_secs_f64(bytes as f64 / SLOWEST_BYTES_PER_SECOND);
            match timeout_at(due.min(Instant::now()) + STALL_TIMEOUT, chunks.next()).await {
                Ok(None) => self.chunks = None,
                Ok(Some(Ok(chunk))) => {
                    bytes += chunk.len() as u64;
                    limit.check(bytes)?;
                    take(&chunk);
                }
                Ok(Some(Err(_))) | Err(_) => {
                    let message = "the request's body was cut, or came too slowly";
                    return Err(Reply::error(StatusCode::REQUEST_TIMEOUT, message));
                }
            }
        }
        Ok(())
    }
}

impl Limit {
    fn check(self, bytes: u64) -> Result<(), Reply> {
        let Self { mib, flag } = self;
        if bytes > u64::from(mib) << 20 {
            let message = format!("the request is over {mib} MiB. Raise the worker's {flag}");
            return Err(Reply::error(StatusCode::PAYLOAD_TOO_LARGE, message));
        }
        Ok(())
    }
}

/// A socket that is closed with unread data is reset, and the client would lose the refusal.
impl Drop for Upload {
    fn drop(&mut self) {
        let unread = self.chunks.take().filter(|_| !self.expects_continue);
        if let (Some(mut chunks), Ok(runtime)) = (unread, tokio::runtime::Handle::try_current()) {
            let discard = async move { while let Some(Ok(_)) = chunks.next().await {} };
            runtime.spawn(timeout(LINGER, discard));
        }
    }
}
