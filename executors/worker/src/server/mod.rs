//! The worker: this machine's sandbox behind HTTP, from its start to its graceful stop.

mod admission;
mod connections;
mod credentials;
mod file_injection;
mod grading;
mod idempotency;
mod metrics;
mod options;
mod reply;
mod routes;
mod run_code;
mod upload;
mod workspaces;

use std::convert::Infallible;
use std::io::Write;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::Result;
use rlcore::Config;
use rlcore::signals::Signals;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use self::admission::AdmissionQueue;
use self::credentials::Credentials;
use self::grading::Grader;
use self::idempotency::IdempotencyCache;
pub use self::options::Options;
use self::reply::Reply;
use self::workspaces::Workspaces;
use crate::{process, token};

/// A workspace's commands may sleep for minutes, and so get more permits than completions.
const COMMANDS_PER_COMPLETION: usize = 8;
/// How long the last replies may take to be sent.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(3);

/// Each kind of request has its own queue, since one shared queue could deadlock.
struct Server {
    options: Options,
    credentials: Credentials,
    grader: Arc<Grader>,
    requests: IdempotencyCache,
    workspaces: Workspaces,
    completions: AdmissionQueue,
    commands: AdmissionQueue,
    /// Each open workspace holds a permit.
    workspace_slots: AdmissionQueue,
}

/// Serves the sandbox and the languages of `config` until SIGTERM or Ctrl-C. Once it listens, it
/// prints its URL on stdout.
///
/// It erases `TEMPER_WORKER_TOKEN` from the environment, and in a disposable pod starts the program
/// again without it, so call it before anything else.
pub fn serve(config: &Config, options: &Options) -> Result<()> {
    options.check()?;
    let credentials = Credentials::load()?;
    let running = options.running();
    let waiting = options.waiting as usize;
    if let Some(files) = process::raise_file_limit().filter(|files| *files < 2 * waiting as u64) {
        tracing::warn!("only {files} files may be open. Raise `ulimit -Hn`, or lower --waiting");
    }
    let server = Server {
        options: options.clone(),
        credentials,
        grader: Arc::new(Grader::new(config)?),
        requests: IdempotencyCache::default(),
        workspaces: Workspaces::default(),
        completions: AdmissionQueue::new(running, waiting),
        commands: AdmissionQueue::new(COMMANDS_PER_COMPLETION * running, waiting),
        workspace_slots: AdmissionQueue::new(options.workspaces as usize, waiting),
    };
    process::erase_variable(token::VARIABLE);
    tokio::runtime::Runtime::new()?.block_on(Arc::new(server).run())
}

impl Server {
    async fn run(self: Arc<Self>) -> Result<()> {
        let mut signals = Signals::listen()?;
        let listener = connections::listen(&self.options.listen).await?;
        let address = listener.local_addr()?;
        if !address.ip().is_loopback() {
            tracing::warn!("other machines can reach {address}, without TLS");
        }
        // Whoever started it need not be reading.
        let _ = writeln!(std::io::stdout(), "http://{address}");
        let closing = watch::Sender::new(());
        tokio::select! {
            never = connections::accept(listener, &self, &closing) => match never {},
            never = self.expire() => match never {},
            () = self.drain(&mut signals) => {}
        }
        self.requests.cancel_all();
        self.workspaces.clear().await;
        closing.send_replace(());
        let _ = timeout(FLUSH_TIMEOUT, closing.closed()).await;
        Ok(())
    }

    async fn expire(&self) -> Infallible {
        let age = Duration::from_secs_f64(self.options.expire_seconds);
        loop {
            sleep(age / 4).await;
            let requests = self.requests.expire(age);
            let workspaces = self.workspaces.expire(age).await;
            for (kind, count) in [("request", requests), ("workspace", workspaces)] {
                let labels = format!("kind=\"{kind}\"");
                self.grader.counters.add("expired_total", labels, count as f64);
            }
        }
    }

    /// From the first signal on, only running requests and open workspaces are served. This ends
    /// when there are none, when the grace period is over, or at a second signal.
    async fn drain(&self, signals: &mut Signals) {
        signals.next().await;
        self.completions.close();
        self.workspace_slots.close();
        let grace = self.options.grace_seconds;
        tracing::info!("stopping within {grace} s; a second signal stops at once");
        let queues = [&self.completions, &self.commands, &self.workspace_slots];
        let idle = async {
            while queues.iter().any(|queue| queue.running() > 0) || self.workspaces.count() > 0 {
                sleep(Duration::from_millis(20)).await;
            }
        };
        tokio::select! {
            _ = timeout(Duration::from_secs_f64(grace), idle) => {}
            () = signals.next() => {}
        }
    }
}

/// `None` if the deadline comes first.
async fn until<T>(deadline: Option<Instant>, work: impl Future<Output = T>) -> Option<T> {
    match deadline {
        Some(deadline) => tokio::time::timeout_at(deadline, work).await.ok(),
        None => Some(work.await),
    }
}

fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}
