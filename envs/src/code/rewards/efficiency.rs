//! Efficiency rewards: `speed`, `memory` and `length`. Each scores from 0 to 1.
//!
//! A wrong completion scores 0, since the quickest and shortest completion is to give up.

use anyhow::Result;
use rlcore::{Context, Plugin, Reward, Task, Trace, Verdict, ensure_input};
use serde::{Deserialize, Serialize};

use super::{TraceReward, passes_all, runs_code, verdict_reward};
use crate::data::spec::question;

#[derive(Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Speed {
    /// A correct completion scores 1 if its slowest run takes up to this CPU time, 1/2 at twice
    /// that, and 1/3 at four times. Differences below it are mostly noise, which normalised
    /// advantages would magnify.
    free_seconds: f64,
}

#[derive(Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Memory {
    /// A correct completion scores 1 up to this peak memory, 1/2 at twice that, and 1/3 at four
    /// times. A runtime takes most of it before the program starts.
    free_mib: f64,
}

#[derive(Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Length {
    /// The score is `half_tokens / (half_tokens + tokens)`.
    half_tokens: f64,
    /// Whether only correct completions score. If not, giving up early is rewarded too.
    correct_only: bool,
}

rlcore::register!(dyn Reward, "speed", Speed);
rlcore::register!(dyn Reward, "memory", Memory);
rlcore::register!(dyn Reward, "length", Length);

impl Default for Speed {
    fn default() -> Self {
        Self { free_seconds: 0.1 }
    }
}

impl Default for Memory {
    fn default() -> Self {
        Self { free_mib: 64.0 }
    }
}

impl Default for Length {
    fn default() -> Self {
        Self { half_tokens: 256.0, correct_only: true }
    }
}

impl Plugin<dyn Reward> for Speed {
    fn check(&mut self) -> Result<()> {
        check_positive("free_seconds", self.free_seconds)
    }

    fn build(self, _: &Context) -> Result<Box<dyn Reward>> {
        Ok(usage_reward(|verdict| verdict.cpu_seconds, self.free_seconds))
    }
}

impl Plugin<dyn Reward> for Memory {
    fn check(&mut self) -> Result<()> {
        check_positive("free_mib", self.free_mib)
    }

    fn build(self, _: &Context) -> Result<Box<dyn Reward>> {
        Ok(usage_reward(|verdict| verdict.peak_mib, self.free_mib))
    }
}

impl Plugin<dyn Reward> for Length {
    fn check(&mut self) -> Result<()> {
        check_positive("half_tokens", self.half_tokens)
    }

    fn build(self, _: &Context) -> Result<Box<dyn Reward>> {
        let tokens = |trace: &Trace| trace.turns().map(|turn| turn.sampled.len()).sum::<usize>();
        let score = move |trace: &Trace| {
            if self.correct_only && !passes_all(trace.verdict.as_ref()?) {
                return Some(0.0);
            }
            Some((self.half_tokens / (self.half_tokens + tokens(trace) as f64)) as f32)
        };
        let applies_to = if self.correct_only { question::is_judged } else { |_: &Task| true };
        Ok(Box::new(TraceReward { applies_to, score }))
    }
}

/// 1 for using up to `free`, a half at twice that, a third at four times, and so on.
fn usage_reward(used: fn(&Verdict) -> f64, free: f64) -> Box<dyn Reward> {
    verdict_reward(runs_code, move |verdict| {
        let doublings = (used(verdict) / free).max(1.0).log2();
        if passes_all(verdict) { (1.0 / (1.0 + doublings)) as f32 } else { 0.0 }
    })
}

fn check_positive(key: &str, value: f64) -> Result<()> {
    ensure_input!(value > 0.0 && value.is_finite(), "`{key}` is {value}, but must be above 0");
    Ok(())
}
