//! Choosing among servers that do the same job, and waiting for those that are away.
//!
//! Whoever placed the servers also restarts them. This only finds one that answers.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use rlcore::{Limits, ensure_input, text};

use crate::AttemptError;

/// A server that was down gets no call for this long, except one that would give up otherwise.
const REST: Duration = Duration::from_millis(500);
/// The list in a file is read again after this long.
const FRESH: Duration = Duration::from_secs(1);
/// Keys whose server is remembered at least.
const REMEMBERED: usize = 1 << 14;

/// The servers of one config table.
pub struct Fleet {
    table: String,
    listed: Vec<String>,
    file: Option<PathBuf>,
    patience: Duration,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    servers: Vec<Server>,
    read: Option<Instant>,
    /// Each key's server: the newer half, and the older.
    homes: [HashMap<u64, String>; 2],
}

struct Server {
    url: String,
    open: usize,
    /// Among servers that are equally busy, the one with the fewest calls so far is next.
    calls: u64,
    resting_until: Option<Instant>,
}

/// What one call has met since a server last answered it.
struct Outage {
    since: Instant,
    tried: HashSet<String>,
    last: anyhow::Error,
}

/// Counts as a server's load while it lives.
struct Call<'a>(&'a Fleet, String);

/// Refuses a table's `urls`, `urls_file` and `outage_seconds` unless a [`Fleet`] can be made of them.
pub fn check(urls: &[String], file: Option<&Path>, outage_seconds: f64) -> Result<()> {
    ensure_input!(
        !urls.is_empty() || file.is_some(),
        "`urls` is empty. List the servers, as in [\"http://HOST:PORT\"]"
    );
    ensure_input!(
        (0.0..=Limits::MAX_SECONDS).contains(&outage_seconds),
        "`outage_seconds` is {outage_seconds}, but must be from 0 to {}",
        Limits::MAX_SECONDS
    );
    urls.iter().try_for_each(|url| base(url).map(drop).context("`urls`"))
}

impl Fleet {
    /// The servers at `urls`, and those that `file` lists, one to a line, at any moment. A call
    /// gives up once none has answered it for `outage_seconds`. Messages name `table`.
    pub fn new(
        table: &str,
        urls: &[String],
        file: Option<&Path>,
        outage_seconds: f64,
    ) -> Result<Self> {
        check(urls, file, outage_seconds)?;
        let fleet = Self {
            table: table.into(),
            listed: urls.iter().map(|url| base(url)).collect::<Result<_>>()?,
            file: file.map(Into::into),
            patience: Duration::from_secs_f64(outage_seconds),
            state: Mutex::default(),
        };
        fleet.refresh(&mut fleet.state())?;
        Ok(fleet)
    }

    /// Every server, with no final slash.
    pub fn urls(&self) -> Vec<String> {
        self.current().servers.iter().map(|server| server.url.clone()).collect()
    }

    /// Runs `attempt` with the URL of the least busy server, and again until it gives a result. Calls
    /// with the same `key` stay on one server for as long as that is up.
    pub async fn call<T, F>(&self, key: Option<u64>, attempt: impl Fn(String) -> F) -> Result<T>
    where
        F: Future<Output = Result<T, AttemptError>>,
    {
        let mut outage: Option<Outage> = None;
        loop {
            // However short the patience, each server gets its chance, even one that rests.
            let overdue = outage.as_ref().filter(|it| it.since.elapsed() >= self.patience);
            let is_overdue = overdue.is_some();
            let Some(call) = self.choose(key, overdue.map(|it| &it.tried)) else {
                if let Some(Outage { last, .. }) = outage.take_if(|_| is_overdue) {
                    let (table, seconds) = (&self.table, self.patience.as_secs_f64());
                    return Err(last.context(format!(
                        "no server of `{table}` has answered for {seconds} s (`outage_seconds`)"
                    )));
                }
                outage.get_or_insert_with(Outage::begin);
                tokio::time::sleep(self.patience.min(REST / 4)).await;
                continue;
            };
            let url = &call.1;
            match attempt(url.clone()).await {
                Ok(result) => return Ok(result),
                Err(AttemptError::Final(error)) => return Err(error.context(url.clone())),
                Err(AttemptError::Busy(wait)) => {
                    outage = None;
                    tokio::time::sleep(wait).await;
                }
                Err(AttemptError::Down(error)) => {
                    let outage = outage.get_or_insert_with(Outage::begin);
                    outage.last = self.rest(url, error);
                    outage.tried.insert(url.clone());
                }
            }
        }
    }

    /// A server that does not rest. With `tried`, any that is not among those.
    fn choose(&self, key: Option<u64>, tried: Option<&HashSet<String>>) -> Option<Call<'_>> {
        let mut state = self.current();
        let State { servers, homes, .. } = &mut *state;
        let home = key.and_then(|key| homes.iter().find_map(|homes| homes.get(&key)));
        let now = Instant::now();
        let rests = |one: &Server| one.resting_until.is_some_and(|end| end > now);
        let eligible = servers.iter_mut().filter(|one| match tried {
            Some(tried) => !tried.contains(&one.url),
            None => !rests(one),
        });
        let server =
            eligible.min_by_key(|one| (rests(one), Some(&one.url) != home, one.open, one.calls))?;
        (server.open, server.calls) = (server.open + 1, server.calls + 1);
        if homes[0].len() >= REMEMBERED {
            homes[1] = std::mem::take(&mut homes[0]);
        }
        homes[0].extend(key.map(|key| (key, server.url.clone())));
        Some(Call(self, server.url.clone()))
    }

    fn rest(&self, url: &str, error: anyhow::Error) -> anyhow::Error {
        if let Some(server) = self.state().servers.iter_mut().find(|server| server.url == url) {
            let before = server.resting_until.replace(Instant::now() + REST);
            // One line for an outage, however many calls meet it.
            if before.is_none_or(|end| end.elapsed() > 20 * REST) {
                tracing::warn!("{url} is down: {error:#}");
            }
        }
        error.context(url.to_owned())
    }

    fn current(&self) -> MutexGuard<'_, State> {
        let mut state = self.state();
        if self.file.is_some() && state.read.is_none_or(|read| read.elapsed() > FRESH) {
            // A file that is being replaced leaves the list as it was.
            let _ = self.refresh(&mut state);
        }
        state
    }

    fn refresh(&self, state: &mut State) -> Result<()> {
        state.read = Some(Instant::now());
        let mut urls = self.listed.clone();
        if let Some(file) = &self.file {
            let lines = text::read(file).with_context(|| format!("`{}.urls_file`", self.table))?;
            for (number, line) in (1..).zip(lines.lines().map(str::trim)) {
                if !line.is_empty() && !line.starts_with('#') {
                    urls.push(base(line).with_context(|| format!("{}:{number}", file.display()))?);
                }
            }
        }
        state.servers.retain(|server| urls.contains(&server.url));
        for url in urls {
            if state.servers.iter().all(|server| server.url != url) {
                state.servers.push(Server { url, open: 0, calls: 0, resting_until: None });
            }
        }
        Ok(())
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Outage {
    fn begin() -> Self {
        Self { since: Instant::now(), tried: HashSet::new(), last: anyhow!("none is up") }
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        if let Some(server) = self.0.state().servers.iter_mut().find(|one| one.url == self.1) {
            server.open = server.open.saturating_sub(1);
        }
    }
}

fn base(url: &str) -> Result<String> {
    let url = url.trim().trim_end_matches('/');
    let (scheme, rest) = url.split_once("://").unwrap_or(("", url));
    ensure_input!(
        !rest.split('/').next().unwrap_or_default().contains('@'),
        "an address holds credentials, and the run folder would store them. Put the token in the \
         environment"
    );
    ensure_input!(
        ["http", "https"].contains(&scheme.to_lowercase().as_str())
            && !rest.is_empty()
            && !rest.contains(|c: char| c.is_whitespace() || "?#".contains(c)),
        "{url:?} is no server's address. Write it as http://HOST:PORT"
    );
    Ok(url.into())
}
