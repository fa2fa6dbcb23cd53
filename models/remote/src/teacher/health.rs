//! When to try a failing server again, and when to give it up.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use anyhow::{Result, ensure};
use rlcore::config::Oai;
use tokio::time::Instant;

use super::answer::Kind;

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
/// For a teacher that has never answered: at an address where nothing listens, and otherwise,
/// since it may be loading its model.
const FIRST_PATIENCE: [Duration; 2] = [Duration::from_secs(3), Duration::from_secs(120)];
/// Failures in a row that make an outage, and denials in a row that end all asking.
const STREAK: u32 = 5;
/// A warning is not repeated sooner.
const QUIET: Duration = Duration::from_secs(30);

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

    /// Counts a denial, and returns whether it is final. A gateway that has served us may deny one
    /// request alone, for its content or its price.
    pub fn denied(&mut self) -> bool {
        self.denials += 1;
        !self.has_answered || self.denials >= STREAK
    }

    /// Counts the failure of a request's `attempt`, from 1, and returns the pause before its next.
    pub fn failed(&mut self, kind: Kind, said: &str, attempt: u32, name: &str) -> Result<Duration> {
        let now = Instant::now();
        let (since, count) = self.failures.get_or_insert((now, 0));
        *count += 1;
        let silence = now - *since;
        let asked = match kind {
            Kind::Passing { retry_after } => retry_after.unwrap_or_default(),
            _ => Duration::ZERO,
        };
        ensure!(
            asked <= self.patience,
            "the teacher at {name} asks for a pause of {} s: {said}. Come back then, or raise \
             `oai.outage_seconds`",
            asked.as_secs()
        );
        ensure!(
            self.expects_outages
                || silence
                    < FIRST_PATIENCE[usize::from(kind != Kind::Unreachable)].min(self.patience),
            "the teacher at {name} does not answer: {said}. Start it, or set OAI_BASE_URL, \
             OAI_API_KEY and OAI_MODEL as .env.example shows"
        );
        ensure!(
            silence < self.patience,
            "the teacher at {name} has not answered for {} s: {said}. Bring it back and resume, \
             or raise `oai.outage_seconds`",
            silence.as_secs()
        );
        self.closed_until = self.closed_until.max(Some(now + asked));
        if self.last_warning.as_ref().is_none_or(|(at, last)| last != said || now - *at > QUIET) {
            tracing::warn!("a request to the teacher failed, and will be sent again: {said}");
            self.last_warning = Some((now, said.into()));
        }
        // The jitter keeps requests that failed together from coming back together.
        let jitter = 0.5 + (RandomState::new().hash_one(0) % 512) as f64 / 1024.0;
        Ok((FIRST_PAUSE * (1 << (attempt - 1).min(10))).min(LONGEST_PAUSE).mul_f64(jitter))
    }
}
