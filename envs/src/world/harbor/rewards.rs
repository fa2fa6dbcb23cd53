//! What a verifier gave, and how the steps' rewards become one verdict.

use std::collections::BTreeMap;

use anyhow::Result;
use rlcore::{Json, Status, Verdict, bad_input};
use serde::Deserialize;

use crate::dataset::Fields;
use crate::world::{Broken, FULL_SCORE, site, verdict};

const DEFAULT_KEY: &str = "reward";

/// The result of one step.
pub(super) struct Marks {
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

/// Which of a verifier's numbers is the score, and what it may be.
pub(super) struct Scale {
    key: Option<String>,
    range: [f64; 2],
}

/// `min_reward`: what a step must reach for the next to be played.
#[derive(Deserialize)]
#[serde(untagged)]
pub(super) enum Gate {
    Score(f64),
    Each(BTreeMap<String, f64>),
}

#[derive(Clone, Copy)]
pub(super) enum Strategy {
    Mean,
    Final,
}

impl Scale {
    pub(super) fn take(own: &mut Fields) -> Result<Self> {
        let wanted = "the lowest and the highest score, as in [0, 100]";
        let range @ [low, high] = own.take("reward_range", wanted)?.unwrap_or([0.0, 1.0]);
        if low >= high || !f64::is_finite(high - low) {
            return Err(own.wrong("reward_range", &format!("{range:?}"), wanted));
        }
        Ok(Self { key: own.filled("reward")?, range })
    }

    /// The marks in the reward file `name`.
    pub(super) fn read(&self, name: &str, text: &str) -> Result<Marks> {
        let trimmed = text.trim_start_matches('\u{feff}').trim();
        let key = self.key.as_deref().unwrap_or(DEFAULT_KEY);
        let broken = |what: &str| site::broken(format!("{name} {what}"), text.as_bytes());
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
            return Err(fix.context(Broken(format!("{name} has no `{key}`"))));
        };
        let listed = rewards.iter().map(|(key, value)| format!("{key} = {value}"));
        let detail = rlcore::text::excerpt(&Vec::from_iter(listed).join(", "));
        let score = self.score(stated).map_err(|fix| {
            fix.context(Broken(format!("{name} holds {stated}, which is outside the task's range")))
        })?;
        Ok(Marks { score, stated, rewards, ..Marks::failed(Status::WrongAnswer, detail) })
    }

    /// Those of a verifier that gives only its exit code.
    pub(super) fn verdict(&self, has_passed: bool, detail: String) -> Marks {
        let stated = self.range[usize::from(has_passed)];
        let rewards = [(self.key.as_deref().unwrap_or(DEFAULT_KEY).into(), stated)].into();
        let failed = Marks::failed(Status::WrongAnswer, detail);
        Marks { score: has_passed.into(), stated, rewards, ..failed }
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

impl Marks {
    pub(super) fn failed(status: Status, detail: String) -> Self {
        let stated = f64::NEG_INFINITY;
        Self { score: 0.0, stated, rewards: BTreeMap::new(), status, detail, seconds: 0.0 }
    }
}

impl Gate {
    pub(super) fn admits(&self, marks: &Marks) -> bool {
        match self {
            Self::Score(least) => marks.stated >= *least,
            Self::Each(table) => table
                .iter()
                .all(|(key, least)| marks.rewards.get(key).is_some_and(|value| value >= least)),
        }
    }
}

impl Strategy {
    pub(super) fn take(top: &mut Fields) -> Result<Self> {
        let key = "multi_step_reward_strategy";
        match top.filled(key)?.map(|name| name.trim().to_lowercase()).as_deref() {
            None | Some("mean") => Ok(Self::Mean),
            Some("final") => Ok(Self::Final),
            Some(other) => Err(top.wrong(key, other, "\"mean\" or \"final\"")),
        }
    }

    /// A step that was not reached scores 0. Left out, as in Harbor, it would pay to stop early.
    pub(super) fn verdict(self, played: &[Marks], steps: usize) -> Verdict {
        let (counted, among) = match self {
            Self::Mean => (played, steps as f64),
            Self::Final => (played.get(steps - 1..).unwrap_or_default(), 1.0),
        };
        let score = counted.iter().fold(0.0, |sum, marks| sum + marks.score) / among;
        let short = Vec::from_iter(played.iter().filter(|marks| marks.score < FULL_SCORE));
        let mut lines = Vec::from_iter(short.iter().take(3).map(|marks| marks.detail.clone()));
        if played.len() < steps {
            lines.push(format!("{} of {steps} steps were not reached", steps - played.len()));
        }
        let status = short.last().map_or(Status::WrongAnswer, |marks| marks.status);
        let mut verdict = verdict(score, status, lines.join("\n"));
        for (key, value) in counted.iter().flat_map(|marks| &marks.rewards) {
            *verdict.rewards.entry(key.clone()).or_default() += value;
        }
        verdict.rewards.values_mut().for_each(|sum| *sum /= among);
        if let Self::Mean = self {
            (verdict.passed, verdict.total) = (played.len() - short.len(), steps);
        }
        verdict.seconds = played.iter().map(|marks| marks.seconds).sum();
        verdict
    }
}
