//! A `healthcheck` table.

use anyhow::Result;

use super::environment;
use crate::data::fields::Fields;
use crate::data::spec::limits::MAX_SECONDS;

const KEYS: &[&str] = &[
    "command",
    "interval_sec",
    "timeout_sec",
    "start_period_sec",
    "start_interval_sec",
    "retries",
];

#[derive(Clone)]
pub(crate) struct Healthcheck {
    pub command: String,
    pub interval: f64,
    pub seconds: f64,
    pub start_period: f64,
    pub start_interval: f64,
    pub retries: u32,
}

impl Healthcheck {
    pub(crate) fn take(parent: &mut Fields) -> Result<Option<Self>> {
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
}
