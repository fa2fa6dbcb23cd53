//! The worker: this machine's sandbox behind HTTP, from its start to its graceful stop.

mod connections;
mod credentials;
mod gate;
mod grading;
mod metrics;
mod options;
mod reply;
mod requests;
mod routes;
mod upload;
mod workspaces;

use std::convert::Infallible;
use std::io::Write;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::Result;
use rlcore::Config;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use self::credentials::Credentials;
use self::gate::Gate;
pub(crate) use self::grading::Grading;
pub use self::options::Options;
pub(crate) use self::reply::Reply;
use self::requests::Requests;
use self::workspaces::Workspaces;
use crate::process::{self, Signals};
use crate::token;

/// A workspace's commands may sleep for minutes, and so get more turns than answers.
const COMMANDS_PER_ANSWER: usize = 8;
/// How long the last replies may take to leave.
const FLUSH: Duration = Duration::from_secs(3);

/// The queues are apart, so that nothing waits for a turn behind what is waiting for it.
struct Service {
    options: Options,
    credentials: Credentials,
    grading: Arc<Grading>,
    requests: Requests,
    workspaces: Workspaces,
    answers: Gate,
    commands: Gate,
    /// One for each open workspace.
    places: Gate,
}

/// Serves the sandbox and the languages of `config` until SIGTERM or Ctrl-C. Once it listens, it
/// prints its URL on stdout.
///
/// It erases `TEMPER_WORKER_TOKEN` from the environment, and in a disposable pod starts the program
/// again without it, so call it before anything else.
pub fn serve(config: &Config, options: &Options) -> Result<()> {
    options.check()?;
    let credentials = Credentials::load()?;
    let (running, waiting) = (options.running(), options.waiting as usize);
    if let Some(files) = process::raise_file_limit().filter(|files| *files < 2 * waiting as u64) {
        tracing::warn!("only {files} files may be open. Raise `ulimit -Hn`, or lower --waiting");
    }
    let service = Service {
        options: options.clone(),
        credentials,
        grading: Arc::new(Grading::new(config)?),
        requests: Requests::default(),
        workspaces: Workspaces::default(),
        answers: Gate::new(running, waiting),
        commands: Gate::new(COMMANDS_PER_ANSWER * running, waiting),
        places: Gate::new(options.workspaces as usize, waiting),
    };
    process::erase(token::VARIABLE);
    tokio::runtime::Runtime::new()?.block_on(Arc::new(service).run())
}

impl Service {
    async fn run(self: Arc<Self>) -> Result<()> {
        let mut signals = Signals::new()?;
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
        let _ = timeout(FLUSH, closing.closed()).await;
        Ok(())
    }

    async fn expire(&self) -> Infallible {
        let age = Duration::from_secs_f64(self.options.expire_seconds);
        loop {
            sleep(age / 4).await;
            let requests = self.requests.expire(age);
            let workspaces = self.workspaces.expire(age).await;
            for (kind, count) in [("request", requests), ("workspace", workspaces)] {
                self.grading.counters.add(
                    "expired_total",
                    format!("kind=\"{kind}\""),
                    count as f64,
                );
            }
        }
    }

    /// From the first signal on, only work in hand and open workspaces are served. This ends when
    /// there are none, when the grace is over, or at a second signal.
    async fn drain(&self, signals: &mut Signals) {
        signals.next().await;
        self.answers.close();
        self.places.close();
        let grace = self.options.grace_seconds;
        tracing::info!("stopping within {grace} s; a second signal stops at once");
        let gates = [&self.answers, &self.commands, &self.places];
        let idle = async {
            while gates.iter().any(|gate| gate.running() > 0) || self.workspaces.count() > 0 {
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
