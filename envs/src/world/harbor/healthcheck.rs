//! A `healthcheck` table, and waiting for its command to succeed.

use std::time::{Duration, Instant};

use anyhow::Result;
use rlcore::Status;

use super::environment;
use crate::dataset::Fields;
use crate::limits::MAX_SECONDS;
use crate::world::site::{self, Site};

const KEYS: &[&str] = &[
    "command",
    "interval_sec",
    "timeout_sec",
    "start_period_sec",
    "start_interval_sec",
    "retries",
];

#[derive(Clone)]
pub(super) struct Healthcheck {
    command: String,
    interval: f64,
    seconds: f64,
    start_period: f64,
    start_interval: f64,
    retries: u32,
}

impl Healthcheck {
    pub(super) fn take(parent: &mut Fields) -> Result<Option<Self>> {
        if !parent.has("healthcheck") {
            return Ok(None);
        }
        let mut table = parent.table("healthcheck", KEYS)?;
        let mut pause = |key, default| match table.take::<f64>(key, "a number")?.unwrap_or(default)
        {
            pause @ 0.0..=MAX_SECONDS => Ok(pause),
            pause => Err(table.wrong(key, &pause.to_string(), &format!("from 0 to {MAX_SECONDS}"))),
        };
        Ok(Some(Self {
            interval: pause("interval_sec", 5.0)?,
            start_period: pause("start_period_sec", 0.0)?,
            start_interval: pause("start_interval_sec", 5.0)?,
            seconds: environment::seconds(&mut table, "timeout_sec")?.unwrap_or(30.0),
            retries: table.take("retries", "a whole number")?.unwrap_or(3),
            command: table.text("command", "Add a shell command whose exit 0 means healthy")?,
        }))
    }

    /// As in Docker, failures in the start period do not count.
    pub(super) async fn wait(&self, site: &Site, user: Option<&str>) -> Result<()> {
        let command = site.command(&self.command, user, self.seconds);
        let (start, mut failures) = (Instant::now(), 0);
        loop {
            let is_starting = start.elapsed().as_secs_f64() < self.start_period;
            let outcome = site.workspace.exec(&command).await?;
            if outcome.status == Status::Ok {
                return Ok(());
            }
            failures += u32::from(!is_starting);
            if failures >= self.retries.max(1) {
                let what = format!("the healthcheck {}", site::ending(&command, &outcome));
                return Err(site::broken(what, &outcome.stdout));
            }
            let pause = if is_starting { self.start_interval } else { self.interval };
            tokio::time::sleep(Duration::from_secs_f64(pause)).await;
        }
    }
}
