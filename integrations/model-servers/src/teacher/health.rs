//! Which failures are retried, the hold-back that all requests share, and when to give up.

use std::fmt;
use std::time::Duration;

use anyhow::{Result, ensure};
use rlcore::config::Oai;
use tokio::time::Instant;

use super::response::{Failure, Kind, WRONG_ADDRESS};

/// How long a teacher that has never responded is waited for, at an address where nothing listens.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// The same where something does, since it may be loading its model.
const STARTUP_TIMEOUT: Duration = Duration::from_secs(120);
/// Failures in a row that make an outage, and denials in a row that end all asking.
const MAX_STREAK: u32 = 5;
/// A request that breaks the server this often is taken for the cause.
const MAX_BROKEN: u32 = 8;
/// A warning is not repeated sooner.
const WARNING_INTERVAL: Duration = Duration::from_secs(30);

/// The error when the teacher stays away for `oai.outage_seconds`. It may yet come back.
#[derive(Debug)]
pub struct Outage(String);

/// The attempts at one question.
pub(super) struct Attempts {
    first: Instant,
    broken: u32,
}

pub(super) struct Health {
    outage_timeout: Duration,
    expects_outages: bool,
    has_replied: bool,
    /// Since the last reply: when the first failure came, and how many there were.
    failures: Option<(Instant, u32)>,
    denials: u32,
    held_until: Option<Instant>,
    last_warning: Option<(Instant, String)>,
}

impl Health {
    pub fn new(settings: &Oai) -> Self {
        Self {
            outage_timeout: Duration::from_secs_f64(settings.outage_seconds),
            expects_outages: false,
            has_replied: false,
            failures: None,
            denials: 0,
            held_until: None,
            last_warning: None,
        }
    }

    pub fn expect_outages(&mut self) {
        self.expects_outages = true;
    }

    pub fn is_down(&self) -> bool {
        self.failures.is_some_and(|(_, count)| count >= MAX_STREAK)
    }

    /// The time before which the server has asked for no requests, if it is still to come.
    pub fn held_until(&self) -> Option<Instant> {
        self.held_until.filter(|until| *until > Instant::now())
    }

    pub fn succeeded(&mut self) {
        if self.is_down() {
            tracing::info!("the teacher answers again");
        }
        self.expects_outages = true;
        self.has_replied = true;
        self.failures = None;
        self.denials = 0;
    }

    /// Counts a failure, and returns whether to retry. An error gives up on the server called `name`.
    pub fn failed(
        &mut self,
        failure: &Failure,
        attempts: &mut Attempts,
        name: &str,
    ) -> Result<bool> {
        let Failure { kind, message } = failure;
        let now = Instant::now();
        attempts.broken += u32::from(*kind == Kind::Broken);
        let retry_after = match kind {
            Kind::Transient { retry_after } => retry_after.unwrap_or_default(),
            Kind::Unreachable => Duration::ZERO,
            Kind::Broken if attempts.broken < MAX_BROKEN => Duration::ZERO,
            // A proxy says so while the server behind it restarts.
            Kind::Denied(WRONG_ADDRESS) if self.has_replied => Duration::ZERO,
            Kind::Denied(advice) => {
                // A gateway that has served us may deny one request, for its content or its price.
                self.denials += 1;
                let is_isolated = self.has_replied && self.denials < MAX_STREAK;
                ensure!(is_isolated, "the teacher at {name} said: {message}. {advice}");
                return Ok(false);
            }
            _ => return Ok(false),
        };
        let (since, count) = self.failures.get_or_insert((now, 0));
        *count += 1;
        let downtime = now - attempts.first.max(*since);
        let first_timeout =
            if *kind == Kind::Unreachable { CONNECT_TIMEOUT } else { STARTUP_TIMEOUT };
        ensure!(
            self.expects_outages || downtime < first_timeout.min(self.outage_timeout),
            "the teacher at {name} does not answer: {message}. Start it, or set OAI_BASE_URL, \
             OAI_API_KEY and OAI_MODEL as .env.example shows"
        );
        let outage = |what: &str, time: Duration| {
            Outage(format!("the teacher at {name} {what} {} s: {message}", time.as_secs()))
        };
        ensure!(retry_after <= self.outage_timeout, outage("asks for a pause of", retry_after));
        ensure!(downtime < self.outage_timeout, outage("has not answered for", downtime));
        self.held_until = self.held_until.max(Some(now + retry_after));
        if self
            .last_warning
            .as_ref()
            .is_none_or(|(at, last)| last != message || now - *at > WARNING_INTERVAL)
        {
            tracing::warn!("a request to the teacher failed, and will be sent again: {message}");
            self.last_warning = Some((now, message.into()));
        }
        Ok(true)
    }
}

impl Attempts {
    pub fn new() -> Self {
        Self { first: Instant::now(), broken: 0 }
    }
}

impl fmt::Display for Outage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}. Resume when it is back, or raise `oai.outage_seconds`", self.0)
    }
}

impl std::error::Error for Outage {}
