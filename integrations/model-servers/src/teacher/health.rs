//! When to try a failing server again, and when to give it up.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use anyhow::{Result, ensure};
use rlcore::config::Oai;
use tokio::time::Instant;

use super::answer::{Failure, Kind, WRONG_PLACE};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
/// For a teacher that has never answered: at an address where nothing listens, and otherwise,
/// since it may be loading its model.
const FIRST_PATIENCE: [Duration; 2] = [Duration::from_secs(3), Duration::from_secs(120)];
/// Failures in a row that make an outage, and denials in a row that end all asking.
const STREAK: u32 = 5;
/// A request that breaks the server this often is taken for the cause.
const MOST_BROKEN: u32 = 8;
/// A warning is not repeated sooner.
const QUIET: Duration = Duration::from_secs(30);

/// The error when the teacher stays away for `oai.outage_seconds`. It may yet come back.
#[derive(Debug)]
pub struct Outage(String);

/// The tries of one question.
pub(super) struct Attempts {
    first: Instant,
    /// After the next failure.
    pause: Duration,
    broken: u32,
}

pub(super) struct Health {
    patience: Duration,
    expects_outages: bool,
    has_answered: bool,
    /// Since the last reply: when the first failure came, and how many there were.
    failures: Option<(Instant, u32)>,
    denials: u32,
    closed_until: Option<Instant>,
    last_warning: Option<(Instant, String)>,
}

impl Health {
    pub fn new(settings: &Oai) -> Self {
        Self {
            patience: Duration::from_secs_f64(settings.outage_seconds),
            expects_outages: false,
            has_answered: false,
            failures: None,
            denials: 0,
            closed_until: None,
            last_warning: None,
        }
    }

    pub fn expect_outages(&mut self) {
        self.expects_outages = true;
    }

    pub fn is_down(&self) -> bool {
        self.failures.is_some_and(|(_, count)| count >= STREAK)
    }

    /// The time before which the server has asked for no requests, if it is still to come.
    pub fn closed_until(&self) -> Option<Instant> {
        self.closed_until.filter(|until| *until > Instant::now())
    }

    pub fn succeeded(&mut self) {
        if self.is_down() {
            tracing::info!("the teacher answers again");
        }
        (self.expects_outages, self.has_answered) = (true, true);
        (self.failures, self.denials) = (None, 0);
    }

    /// Counts a failure, and returns the pause before the request is sent again, or `None` if it
    /// should not be. An error gives the server called `name` up.
    pub fn failed(
        &mut self,
        failure: &Failure,
        attempts: &mut Attempts,
        name: &str,
    ) -> Result<Option<Duration>> {
        let (Failure { kind, message: said }, now) = (failure, Instant::now());
        attempts.broken += u32::from(*kind == Kind::Broken);
        let asked = match kind {
            Kind::Passing { retry_after } => retry_after.unwrap_or_default(),
            Kind::Unreachable => Duration::ZERO,
            Kind::Broken if attempts.broken < MOST_BROKEN => Duration::ZERO,
            // A proxy says so while the server behind it restarts.
            Kind::Denied(WRONG_PLACE) if self.has_answered => Duration::ZERO,
            Kind::Denied(advice) => {
                // A gateway that has served us may deny one request, for its content or its price.
                self.denials += 1;
                let is_alone = self.has_answered && self.denials < STREAK;
                ensure!(is_alone, "the teacher at {name} said: {said}. {advice}");
                return Ok(None);
            }
            _ => return Ok(None),
        };
        let (since, count) = self.failures.get_or_insert((now, 0));
        *count += 1;
        let silence = now - attempts.first.max(*since);
        let first_patience = FIRST_PATIENCE[usize::from(*kind != Kind::Unreachable)];
        ensure!(
            self.expects_outages || silence < first_patience.min(self.patience),
            "the teacher at {name} does not answer: {said}. Start it, or set OAI_BASE_URL, \
             OAI_API_KEY and OAI_MODEL as .env.example shows"
        );
        let outage = |what: &str, time: Duration| {
            Outage(format!("the teacher at {name} {what} {} s: {said}", time.as_secs()))
        };
        ensure!(asked <= self.patience, outage("asks for a pause of", asked));
        ensure!(silence < self.patience, outage("has not answered for", silence));
        self.closed_until = self.closed_until.max(Some(now + asked));
        if self.last_warning.as_ref().is_none_or(|(at, last)| last != said || now - *at > QUIET) {
            tracing::warn!("a request to the teacher failed, and will be sent again: {said}");
            self.last_warning = Some((now, said.into()));
        }
        // The jitter keeps requests that failed together from coming back together.
        let jitter = 0.5 + (RandomState::new().hash_one(0) % 512) as f64 / 1024.0;
        let pause = attempts.pause;
        attempts.pause = (2 * pause).min(LONGEST_PAUSE);
        Ok(Some(pause.mul_f64(jitter)))
    }
}

impl Attempts {
    pub fn new() -> Self {
        Self { first: Instant::now(), pause: FIRST_PAUSE, broken: 0 }
    }
}

impl fmt::Display for Outage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}. Go on when it is back, or raise `oai.outage_seconds`", self.0)
    }
}

impl std::error::Error for Outage {}
