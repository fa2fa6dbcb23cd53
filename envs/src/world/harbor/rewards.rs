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
    score: f64,
    rewards: BTreeMap<String, f64>,
    /// Unless the score is full.
    status: Status,
    pub detail: String,
    pub seconds: f64,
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

/// The marks in the reward file `name`. `chosen` names the score, if the task does.
pub(super) fn read(name: &str, text: &str, chosen: Option<&str>) -> Result<Marks> {
    let trimmed = text.trim_start_matches('\u{feff}').trim();
    if name == "reward.txt" {
        let score = trimmed.parse::<f64>().ok().filter(|score| score.is_finite());
        let unreadable = || site::broken(format!("{name} holds no number"), text.as_bytes());
        let score = score.ok_or_else(unreadable)?;
        let marks = Marks::failed(Status::WrongAnswer, format!("reward = {score}"));
        return Ok(marks.with_score(score, chosen));
    }
    let number = |(key, value): (String, Json)| {
        Some((key, value.as_f64().or(value.as_bool().map(f64::from))?))
    };
    let table = serde_json::from_str::<BTreeMap<String, Json>>(trimmed).ok();
    let rewards: BTreeMap<_, _> =
        table.and_then(|table| table.into_iter().map(number).collect()).ok_or_else(|| {
            site::broken(format!("{name} is no table of numbers"), text.as_bytes())
        })?;
    let only = rewards.values().next().filter(|_| rewards.len() == 1 && chosen.is_none());
    let key = chosen.unwrap_or(DEFAULT_KEY);
    let Some(&score) = rewards.get(key).or(only) else {
        let keys = Vec::from_iter(rewards.keys().map(String::as_str)).join(", ");
        let fix = bad_input!(
            "it has {{{}}}. In task.toml, name the score as `reward` under [metadata.temper]",
            rlcore::text::excerpt(&keys)
        );
        return Err(fix.context(Broken(format!("{name} has no `{key}`"))));
    };
    let listed = rewards.iter().map(|(key, value)| format!("{key} = {value}"));
    let detail = rlcore::text::excerpt(&Vec::from_iter(listed).join(", "));
    Ok(Marks { score, rewards, ..Marks::failed(Status::WrongAnswer, detail) })
}

impl Marks {
    pub(super) fn failed(status: Status, detail: String) -> Self {
        Self { score: 0.0, rewards: BTreeMap::new(), status, detail, seconds: 0.0 }
    }

    pub(super) fn with_score(self, score: f64, chosen: Option<&str>) -> Self {
        Self { score, rewards: [(chosen.unwrap_or(DEFAULT_KEY).into(), score)].into(), ..self }
    }
}

impl Gate {
    pub(super) fn admits(&self, marks: &Marks) -> bool {
        match self {
            Self::Score(least) => marks.score >= *least,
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
