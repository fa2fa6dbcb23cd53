//! What a verifier gave, and how the steps' rewards become one verdict.

use std::collections::BTreeMap;

use anyhow::Result;
use rlcore::{Json, Status, Verdict, bad_input};

use crate::data::shell::TaskFailure;
use crate::data::shell::harbor::{MinReward, RewardScale, Strategy};
use crate::data::text::without_bom;
use crate::shell::workspace::{FULL_SCORE, task_failure, verdict};

const DEFAULT_KEY: &str = "reward";

/// The result of one step.
pub(super) struct StepResult {
    /// From 0 to 1.
    score: f64,
    /// The same on the task's own scale.
    stated: f64,
    rewards: BTreeMap<String, f64>,
    /// Unless the score is full.
    status: Status,
    pub detail: String,
    pub seconds: f64,
}

impl RewardScale {
    /// The result in the reward file `name`.
    pub(super) fn read(&self, name: &str, text: &str) -> Result<StepResult> {
        let trimmed = without_bom(text).trim();
        let key = self.key.as_deref().unwrap_or(DEFAULT_KEY);
        let broken = |what: &str| task_failure(format!("{name} {what}"), text.as_bytes());
        let rewards: BTreeMap<String, f64> = if name == "reward.txt" {
            let score = trimmed.parse::<f64>().ok().filter(|score| score.is_finite());
            [(key.into(), score.ok_or_else(|| broken("holds no number"))?)].into()
        } else {
            let number = |(key, value): (String, Json)| {
                Some((key, value.as_f64().or(value.as_bool().map(f64::from))?))
            };
            let table = serde_json::from_str::<BTreeMap<String, Json>>(trimmed).ok();
            let numbers = table.and_then(|table| table.into_iter().map(number).collect());
            numbers.ok_or_else(|| broken("is no table of numbers"))?
        };
        let only = rewards.values().next().filter(|_| rewards.len() == 1 && self.key.is_none());
        let Some(&stated) = rewards.get(key).or(only) else {
            let keys = Vec::from_iter(rewards.keys().map(String::as_str)).join(", ");
            let fix = bad_input!(
                "it has {{{}}}. In task.toml, name the score as `reward` under [metadata.temper]",
                rlcore::text::excerpt(&keys)
            );
            return Err(fix.context(TaskFailure(format!("{name} has no `{key}`"))));
        };
        let listed = rewards.iter().map(|(key, value)| format!("{key} = {value}"));
        let detail = rlcore::text::excerpt(&Vec::from_iter(listed).join(", "));
        let score = self.score(stated).map_err(|fix| {
            fix.context(TaskFailure(format!(
                "{name} holds {stated}, which is outside the task's range"
            )))
        })?;
        Ok(StepResult { score, stated, rewards, ..StepResult::failed(Status::WrongAnswer, detail) })
    }

    /// Those of a verifier that gives only its exit code.
    pub(super) fn verdict(&self, has_passed: bool, detail: String) -> StepResult {
        let stated = self.range[usize::from(has_passed)];
        let rewards = [(self.key.as_deref().unwrap_or(DEFAULT_KEY).into(), stated)].into();
        let failed = StepResult::failed(Status::WrongAnswer, detail);
        StepResult { score: has_passed.into(), stated, rewards, ..failed }
    }

    /// From 0 to 1, so that the 0 of a verifier that was broken is never above a failure's score.
    fn score(&self, stated: f64) -> Result<f64> {
        let [low, high] = self.range;
        let score = (stated - low) / (high - low);
        let slack = 1.0 - FULL_SCORE;
        rlcore::ensure_input!(
            (-slack..=1.0 + slack).contains(&score),
            "that is {low} to {high}. In task.toml, give another as `reward_range` under \
             [metadata.temper]"
        );
        Ok(score.clamp(0.0, 1.0))
    }
}

impl StepResult {
    pub(super) fn failed(status: Status, detail: String) -> Self {
        let stated = f64::NEG_INFINITY;
        Self { score: 0.0, stated, rewards: BTreeMap::new(), status, detail, seconds: 0.0 }
    }
}

impl MinReward {
    pub(super) fn admits(&self, result: &StepResult) -> bool {
        match self {
            Self::Score(least) => result.stated >= *least,
            Self::Each(table) => table
                .iter()
                .all(|(key, least)| result.rewards.get(key).is_some_and(|value| value >= least)),
        }
    }
}

impl Strategy {
    /// A step that was not reached scores 0. Left out, as in Harbor, it would pay to stop early.
    pub(super) fn verdict(self, results: &[StepResult], steps: usize) -> Verdict {
        let (counted, among) = match self {
            Self::Mean => (results, steps as f64),
            Self::Final => (results.get(steps - 1..).unwrap_or_default(), 1.0),
        };
        let score = counted.iter().fold(0.0, |sum, result| sum + result.score) / among;
        let short = Vec::from_iter(results.iter().filter(|result| result.score < FULL_SCORE));
        let mut lines = Vec::from_iter(short.iter().take(3).map(|result| result.detail.clone()));
        if results.len() < steps {
            lines.push(format!("{} of {steps} steps were not reached", steps - results.len()));
        }
        let status = short.last().map_or(Status::WrongAnswer, |result| result.status);
        let mut verdict = verdict(score, status, lines.join("\n"));
        for (key, value) in counted.iter().flat_map(|result| &result.rewards) {
            *verdict.rewards.entry(key.clone()).or_default() += value;
        }
        verdict.rewards.values_mut().for_each(|sum| *sum /= among);
        if let Self::Mean = self {
            verdict.passed = results.len() - short.len();
            verdict.total = steps;
        }
        verdict.seconds = results.iter().map(|result| result.seconds).sum();
        verdict
    }
}
