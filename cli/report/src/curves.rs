//! Each metric against the step: an arm's mean, with the band from its least seed to its greatest.

use std::collections::{BTreeMap, BTreeSet};

use rlcore::Json;
use rlcore::run::{EvalMetric, MetricsRow};
use serde_json::json;

use crate::run::leaves;
use crate::study::Arm;
use crate::{Run, Study, paired};

const MAX_POINTS: u64 = 400;

/// Key, title and note. The page shows the first [`MAIN`] at once.
const KNOWN: [(&str, &str, &str); 18] = [
    ("held_out", "Held-out pass@1", "On tasks that were never trained on."),
    ("greedy", "Held-out pass@1, greedy", "One completion to each task, so it moves in jumps."),
    ("held_out_reward", "Held-out reward", "The mean reward of tasks that were never trained on."),
    ("reward", "Reward", "The mean over a step's completions, which varies with its tasks."),
    ("pass_rate", "Pass rate in training", "The share of completions that pass every test."),
    (
        "entropy",
        "Entropy",
        "In nats, over the tokens trained on. Near 0, completions are all alike.",
    ),
    ("completion_tokens", "Completion length", "In tokens."),
    ("truncated", "Truncated completions", "The share that were stopped before they ended."),
    ("flat_groups", "Zero-variance groups", "The share with equal rewards, which teach nothing."),
    ("kl", "KL from the reference", "The k3 estimate, a token."),
    ("greedy_reward", "Held-out reward, greedy", "One completion to each task."),
    ("surprisal", "Surprisal", "The entropy as estimated from all sampled tokens."),
    ("loss", "Loss", "No measure of progress: it stays near 0 in a run that learns."),
    ("grad_norm", "Gradient norm", "Before clipping."),
    ("clip_fraction", "Clipped tokens", "It is 0 with one update for each rollout."),
    ("logprob_gap", "Sampler against trainer", "The mean gap between their log-probs."),
    ("lr", "Learning rate", "After warm-up and decay."),
    ("seconds/total", "Seconds a step", "Without checkpoints and evaluation."),
];
const MAIN: usize = 10;
/// The axes of the first few start at 0, so that one task does not look like a steep gain.
const FROM_ZERO: usize = 3;

/// One run's values by key and step.
#[derive(Default)]
pub(crate) struct Series(BTreeMap<String, Vec<(u64, f64)>>);

impl Series {
    /// Its held-out results, to which its steps are then added.
    pub fn of(run: &Run) -> Self {
        let lists = [("held_out", &run.evaluations), ("greedy", &run.greedy)];
        let mut series = Self::default();
        for (key, list) in lists {
            for one in list.values() {
                let pass = one.score().filter(|_| one.summary.metric == EvalMetric::PassAt1);
                for (key, value) in
                    [(key.into(), pass), (format!("{key}_reward"), one.summary.reward)]
                {
                    if let Some(value) = value {
                        series.0.entry(key).or_default().push((one.step, value));
                    }
                }
            }
        }
        series
    }

    /// A source's figures are left to TensorBoard, since there may be one for each topic.
    pub fn add(&mut self, row: &MetricsRow) {
        for (key, value) in leaves(&json!(row), '/') {
            let is_kept =
                !["step", "version"].contains(&key.as_str()) && !key.starts_with("tasks/");
            if let Some(value) = value.as_f64().filter(|_| is_kept) {
                self.0.entry(key).or_default().push((row.step, value));
            }
        }
    }
}

/// `series` has an entry for each run of the study.
pub(crate) fn curves(study: &Study, series: &[Series]) -> Vec<Json> {
    let mut others: BTreeSet<&str> =
        series.iter().flat_map(|one| one.0.keys()).map(|key| &**key).collect();
    others.retain(|key| KNOWN.iter().all(|known| known.0 != *key) && !key.starts_with("seconds/"));
    let all = KNOWN.into_iter().chain(others.into_iter().map(|key| (key, key, "")));
    let curve = |(place, (key, title, note)): (usize, (&str, &str, &str))| {
        let points = || series.iter().filter_map(|one| one.0.get(key)).flatten();
        let steps: BTreeSet<u64> = points().map(|(step, _)| *step).collect();
        let span = (steps.last()? - steps.first()?).saturating_add(1);
        let width = if steps.len() as u64 > MAX_POINTS { span.div_ceil(MAX_POINTS - 1) } else { 1 };
        let lines = study.arms.iter().enumerate().filter_map(|(index, arm)| {
            let mut line = line(arm, series, key, width)?;
            line["arm"] = index.into();
            Some(line)
        });
        let note = match width {
            1 => note.to_owned(),
            _ => format!("{note} Each point is the mean of {width} steps."),
        };
        Some(json!({
            "title": title,
            "note": note,
            "main": place < MAIN,
            "from_zero": place < FROM_ZERO,
            "lines": Vec::from_iter(lines),
        }))
    };
    all.enumerate().filter_map(curve).collect()
}

/// Enough digits for the page to round the value as the terminal does.
pub(crate) fn short(value: f64) -> f64 {
    format!("{value:.6e}").parse().unwrap_or(value)
}

/// Each run is first averaged over buckets of `width` steps.
fn line(arm: &Arm, series: &[Series], key: &str, width: u64) -> Option<Json> {
    let mut buckets = BTreeMap::<u64, Vec<f64>>::new();
    for points in arm.runs.iter().filter_map(|run| series[*run].0.get(key)) {
        for bucket in points.chunk_by(|a, b| a.0 / width == b.0 / width) {
            let middle = (bucket[0].0 / width * width).saturating_add(width / 2);
            let mean = paired::mean(bucket.iter().map(|(_, value)| *value));
            buckets.entry(middle).or_default().push(mean);
        }
    }
    let column = |pick: fn(&[f64]) -> f64| {
        json!(Vec::from_iter(buckets.values().map(|values| short(pick(values)))))
    };
    let mut line = json!({ "step": Vec::from_iter(buckets.keys()) });
    line["mean"] = column(|values| paired::mean(values.iter().copied()));
    if arm.runs.len() > 1 {
        line["low"] = column(|values| values.iter().copied().fold(f64::MAX, f64::min));
        line["high"] = column(|values| values.iter().copied().fold(f64::MIN, f64::max));
    }
    (!buckets.is_empty()).then_some(line)
}
