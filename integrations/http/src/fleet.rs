//! A client-side load balancer, with sticky routing and failover.
//!
//! Whoever started the servers also restarts them. This only finds one that responds.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use rlcore::{Limits, ensure_input, text};

use crate::{AttemptError, parse_url};

/// A server that was down gets no call for this long, except one that would give up otherwise.
const COOLDOWN: Duration = Duration::from_millis(500);
/// The list in a file is read again after this long.
const REFRESH_INTERVAL: Duration = Duration::from_secs(1);
/// Sticky routing remembers at least this many keys.
const STICKY_KEYS: usize = 1 << 14;

/// The servers of one config table.
pub struct Fleet {
    table: String,
    listed: Vec<String>,
    file: Option<PathBuf>,
    outage_timeout: Duration,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    servers: Vec<Server>,
    refreshed_at: Option<Instant>,
    /// Each key's server, in two generations. The older is dropped when the newer is full.
    sticky: [HashMap<u64, String>; 2],
}

struct Server {
    url: String,
    in_flight: usize,
    /// Among servers that are equally busy, the one with the fewest calls so far is next.
    calls: u64,
    cooldown_until: Option<Instant>,
}

/// The failures of one call since a server last responded to it.
struct Outage {
    since: Instant,
    tried: HashSet<String>,
    last: anyhow::Error,
}

/// A request in flight to the server at this URL.
struct InFlight<'a>(&'a Fleet, String);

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
            outage_timeout: Duration::from_secs_f64(outage_seconds),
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
            // However short the timeout, each server is tried once, even one in its cooldown.
            let overdue = outage.as_ref().filter(|it| it.since.elapsed() >= self.outage_timeout);
            let is_overdue = overdue.is_some();
            let Some(call) = self.choose(key, overdue.map(|it| &it.tried)) else {
                if let Some(Outage { last, .. }) = outage.take_if(|_| is_overdue) {
                    let table = &self.table;
                    let seconds = self.outage_timeout.as_secs_f64();
                    return Err(last.context(format!(
                        "no server of `{table}` has answered for {seconds} s (`outage_seconds`)"
                    )));
                }
                outage.get_or_insert_with(Outage::begin);
                tokio::time::sleep(self.outage_timeout.min(COOLDOWN / 4)).await;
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
                    outage.last = self.mark_down(url, error);
                    outage.tried.insert(url.clone());
                }
            }
        }
    }

    /// A server that is not in its cooldown. With `tried`, any that is not among those.
    fn choose(&self, key: Option<u64>, tried: Option<&HashSet<String>>) -> Option<InFlight<'_>> {
        let mut state = self.current();
        let State { servers, sticky, .. } = &mut *state;
        let preferred = key.and_then(|key| sticky.iter().find_map(|sticky| sticky.get(&key)));
        let now = Instant::now();
        let is_cooling = |one: &Server| one.cooldown_until.is_some_and(|end| end > now);
        let eligible = servers.iter_mut().filter(|one| match tried {
            Some(tried) => !tried.contains(&one.url),
            None => !is_cooling(one),
        });
        let server = eligible.min_by_key(|one| {
            (is_cooling(one), Some(&one.url) != preferred, one.in_flight, one.calls)
        })?;
        server.in_flight += 1;
        server.calls += 1;
        if sticky[0].len() >= STICKY_KEYS {
            sticky[1] = std::mem::take(&mut sticky[0]);
        }
        sticky[0].extend(key.map(|key| (key, server.url.clone())));
        Some(InFlight(self, server.url.clone()))
    }

    fn mark_down(&self, url: &str, error: anyhow::Error) -> anyhow::Error {
        if let Some(server) = self.state().servers.iter_mut().find(|server| server.url == url) {
            let before = server.cooldown_until.replace(Instant::now() + COOLDOWN);
            // One line for an outage, however many calls meet it.
            if before.is_none_or(|end| end.elapsed() > 20 * COOLDOWN) {
                tracing::warn!("{url} is down: {error:#}");
            }
        }
        error.context(url.to_owned())
    }

    fn current(&self) -> MutexGuard<'_, State> {
        let mut state = self.state();
        if self.file.is_some()
            && state.refreshed_at.is_none_or(|at| at.elapsed() > REFRESH_INTERVAL)
        {
            // A file that is being replaced leaves the list as it was.
            let _ = self.refresh(&mut state);
        }
        state
    }

    fn refresh(&self, state: &mut State) -> Result<()> {
        state.refreshed_at = Some(Instant::now());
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
                state.servers.push(Server { url, in_flight: 0, calls: 0, cooldown_until: None });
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

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        if let Some(server) = self.0.state().servers.iter_mut().find(|one| one.url == self.1) {
            server.in_flight = server.in_flight.saturating_sub(1);
        }
    }
}

/// `text` with no final slash, so that a route can be appended.
fn base(text: &str) -> Result<String> {
    let text = text.trim().trim_end_matches('/');
    let url = parse_url(text);
    // A password with `#`, `?` or `\` in it is no part of the parsed authority.
    let authority = text.split('/').nth(2).unwrap_or(text);
    ensure_input!(
        !authority.contains('@') && !url.as_ref().map_or(text, |url| url.authority()).contains('@'),
        "an address holds credentials, and the run folder would store them. Put the token in the \
         environment"
    );
    ensure_input!(
        url.is_some_and(|url| url.query().is_none() && url.fragment().is_none())
            && !text.contains(char::is_whitespace),
        "{text:?} is no server's address. Write it as http://HOST:PORT"
    );
    Ok(text.into())
}

#[test]
fn a_base_url_is_http_with_no_credentials_query_or_fragment() {
    for password in ["1#secret", "?secret", "1\\secret"] {
        let error = base(&format!("http://me:{password}@host")).unwrap_err().to_string();
        assert!(error.contains("credentials") && !error.contains("secret"), "{error}");
    }
    assert_eq!(base(" HTTP://[::1]:80/a@b/ ").unwrap(), "HTTP://[::1]:80/a@b");
    for text in
        ["a:80", "http://", "ftp://a", "http://a?", "http://a#b", "http://a/b c", "http://a:x"]
    {
        assert!(base(text).unwrap_err().to_string().contains("http://HOST:PORT"), "{text}");
    }
    for text in ["http://me@a", "me:secret@a", "http://me:se/cret@a"] {
        assert!(base(text).unwrap_err().to_string().contains("credentials"), "{text}");
    }
}
