//! A running container, and the messages to and from its init.
//!
//! Threads of its own carry the messages, so that it belongs to no runtime and can be dropped
//! anywhere.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, Write};
use std::process::{Child, ChildStdout, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, PoisonError, mpsc};
use std::thread;
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use rlcore::text::tail;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::engine::{CALL_TIMEOUT, Engine};
use super::names;
use super::wire::{Header, Kind, encode};
use crate::sync::lock;

/// How long a container gets to end by itself once its input has.
const GRACE: Duration = Duration::from_secs(15);

pub(super) struct Container {
    name: String,
    engine: Arc<Engine>,
    /// Dropping it ends the init's input.
    requests: Mutex<Option<mpsc::Sender<Vec<u8>>>>,
    next_id: AtomicU64,
    shared: Arc<Shared>,
}

#[derive(Default)]
pub(super) struct Reply {
    pub(super) stdout: Vec<u8>,
    pub(super) stderr: Vec<u8>,
    pub(super) end: End,
}

#[derive(Clone, Default)]
pub(super) enum End {
    Done(Vec<String>),
    Failed(String),
    /// The init has been killed, as when the container is full of memory that no process holds.
    #[default]
    Destroyed,
    /// The init did not reply in time, and the container has been removed.
    Silent,
    /// The engine failed, with this log.
    Broken(String),
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    ended: Condvar,
}

#[derive(Default)]
struct State {
    pending: HashMap<u64, (Reply, oneshot::Sender<Reply>)>,
    end: Option<End>,
}

/// Stops a request's command when nobody waits for it any more.
struct PendingRequest<'a>(&'a Container, u64);

impl Container {
    /// Returns at once. Requests wait in the pipe until the init runs.
    pub(super) fn start(engine: &Arc<Engine>, options: &[String]) -> Result<Self> {
        let name = names::next()?;
        let log = tempfile::tempfile().context("set TMPDIR")?;
        let mut command = engine.command("reap");
        command.args(["run", &format!("--name={name}")]).args(options).stderr(log.try_clone()?);
        let mut child = command.spawn().with_context(|| engine.cannot_start())?;
        let (mut input, output) =
            child.stdin.take().zip(child.stdout.take()).context("no pipes")?;
        let (requests, queue) = mpsc::channel::<Vec<u8>>();
        let shared = Arc::<Shared>::default();
        let listener = shared.clone();
        thread::Builder::new().spawn(move || listener.listen(child, output, log))?;
        thread::Builder::new().spawn(move || queue.iter().try_for_each(|m| input.write_all(&m)))?;
        let engine = engine.clone();
        let requests = Mutex::new(Some(requests));
        Ok(Self { name, engine, requests, next_id: AtomicU64::new(0), shared })
    }

    pub(super) fn has_ended(&self) -> bool {
        lock(&self.shared.state).end.is_some()
    }

    /// Waits for the reply for about `seconds`. An error is a failure of the engine.
    pub(super) async fn request(
        &self,
        kind: Kind,
        fields: &[String],
        body: &[u8],
        seconds: f64,
    ) -> Result<Reply> {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let (sender, mut receiver) = oneshot::channel();
        let _pending = PendingRequest(self, id);
        self.shared.expect(id, sender);
        self.send(encode(kind, id, fields, body));
        // Counted in ticks, so that time for which we were suspended is not held against it.
        for _ in 0..seconds.ceil() as u64 {
            if let Ok(reply) = timeout(Duration::from_secs(1), &mut receiver).await {
                let reply = reply?;
                let End::Broken(log) = &reply.end else { return Ok(reply) };
                bail!("`{} run` failed:\n{log}", self.engine.name);
            }
        }
        let unfinished = lock(&self.shared.state).pending.remove(&id);
        self.destroy().await?;
        Ok(Reply { end: End::Silent, ..unfinished.map(|(reply, _)| reply).unwrap_or_default() })
    }

    /// Kills the container without the init's help.
    pub(super) async fn destroy(&self) -> Result<()> {
        lock(&self.shared.state).end.get_or_insert(End::Destroyed);
        let removed =
            self.engine.call(&names::removal(&self.engine, &self.name), CALL_TIMEOUT).await;
        // So that `remove` tries again.
        removed.map(drop).inspect_err(|_| lock(&self.shared.state).end = Some(End::Silent))
    }

    /// Starts the container's removal, and says when that is over.
    pub(super) fn remove(&self) -> oneshot::Receiver<()> {
        let (removed, receiver) = oneshot::channel();
        if lock(&self.requests).take().is_none() {
            return receiver;
        }
        let shared = self.shared.clone();
        let mut force = self.engine.command("reap");
        force.args(names::removal(&self.engine, &self.name));
        force.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        // Without a thread, the init still ends with its input.
        let _ = thread::Builder::new().spawn(move || {
            let waited =
                shared.ended.wait_timeout_while(lock(&shared.state), GRACE, |s| s.end.is_none());
            let end = waited.unwrap_or_else(PoisonError::into_inner).0.end.clone();
            if !matches!(end, Some(End::Destroyed)) {
                let _ = force.status();
            }
            let _ = removed.send(());
        });
        receiver
    }

    fn send(&self, message: Vec<u8>) {
        if let Some(requests) = &*lock(&self.requests) {
            // If the engine has gone, the listener says why.
            let _ = requests.send(message);
        }
    }
}

impl Shared {
    fn expect(&self, id: u64, sender: oneshot::Sender<Reply>) {
        let mut state = lock(&self.state);
        match state.end.clone() {
            Some(end) => drop(sender.send(Reply { end, ..Reply::default() })),
            None => drop(state.pending.insert(id, (Reply::default(), sender))),
        }
    }

    fn listen(&self, mut child: Child, output: ChildStdout, mut log: File) {
        let mut output = BufReader::new(output);
        while self.receive(&mut output).is_ok() {}
        drop(output);
        // The engines keep these codes for their own failures, and the init never uses them.
        let end = match child.wait().ok().and_then(|status| status.code()) {
            Some(125..=127 | 255) | None => {
                let text = log.rewind().and_then(|()| io::read_to_string(log));
                End::Broken(tail(text.unwrap_or_default().as_bytes()))
            }
            Some(_) => End::Destroyed,
        };
        let mut state = lock(&self.state);
        let end = state.end.get_or_insert(end).clone();
        for (_, (reply, sender)) in state.pending.drain() {
            let _ = sender.send(Reply { end: end.clone(), ..reply });
        }
        self.ended.notify_all();
    }

    fn receive(&self, output: &mut impl Read) -> io::Result<()> {
        let header = Header::read(output)?;
        let mut body = Vec::new();
        output.take(header.body_bytes).read_to_end(&mut body)?;
        let mut state = lock(&self.state);
        let Some((mut reply, sender)) = state.pending.remove(&header.id) else { return Ok(()) };
        match header.kind {
            Kind::Stdout => reply.stdout.extend(body),
            Kind::Stderr => reply.stderr.extend(body),
            kind => {
                reply.end = match kind {
                    Kind::Done => End::Done(header.fields),
                    _ => End::Failed(header.fields.concat()),
                };
                let _ = sender.send(reply);
                return Ok(());
            }
        }
        state.pending.insert(header.id, (reply, sender));
        Ok(())
    }
}

impl Drop for PendingRequest<'_> {
    fn drop(&mut self) {
        let Self(container, id) = *self;
        if lock(&container.shared.state).pending.remove(&id).is_some() {
            container.send(encode(Kind::Stop, id, &[], &[]));
        }
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        drop(self.remove());
    }
}
