//! The rows of `metrics.jsonl` and `rollouts.jsonl`.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use rlcore::{Case, Group, Json, Task, Tests, TraceId};
use serde::Deserialize;
use serde_json::json;

use crate::eval::{has_passed, is_truncated};
use crate::folder::FORMAT_VERSION;
use crate::{Datum, Metrics};

const SHOWN_CASES: usize = 8;
const SHOWN_CHARS: usize = 240;

/// Wall-clock time by phase.
pub(crate) struct Phases {
    /// Waiting for the task source.
    pub draw: Duration,
    /// While the sampler had work. Programs run meanwhile.
    pub sample: Duration,
    /// All of drawing tasks and playing their episodes.
    pub rollout: Duration,
    pub learn: Duration,
    pub total: Duration,
}

/// A value that was not measured, such as `kl` with no reference, is null.
pub(crate) fn metrics_row(
    step: u64,
    groups: &[Group],
    learned: &Metrics,
    lr: f64,
    phases: &Phases,
) -> Json {
    let episodes = || groups.iter().flat_map(|group| &group.episodes).flatten();
    let traces = || episodes().flat_map(|episode| &episode.traces).filter(|trace| !trace.frozen);
    let tokens = |episode: &rlcore::Episode| {
        episode
            .traces
            .iter()
            .flat_map(|trace| trace.turns())
            .map(|turn| turn.sampled.len() as f64)
            .sum()
    };
    let share = |test: fn(&rlcore::Episode) -> bool| {
        mean(episodes().map(|episode| f64::from(test(episode))))
    };
    let tested =
        episodes().flat_map(|episode| &episode.traces).any(|trace| trace.verdict.is_some());
    let compared = groups.iter().filter(|group| group.traces().count() > 1);
    // A demonstration's are all 0.
    let drawn = traces().flat_map(|trace| trace.turns()).flat_map(|turn| &turn.logprobs);
    let updates = learned.grad_norms.len();
    let mut row = json!({
        "version": FORMAT_VERSION,
        "step": step,
        "reward": mean(traces().filter_map(|trace| trace.reward).map(f64::from)),
        "pass_rate": share(has_passed).filter(|_| tested),
        "loss": learned.loss / updates.max(1) as f64,
        "kl": null,
        "entropy": null,
        "surprisal": mean(drawn.map(|logprob| -f64::from(*logprob))).filter(|mean| *mean > 0.0),
        "clip_fraction": null,
        "grad_norm": mean(learned.grad_norms.iter().copied()),
        "logprob_gap": null,
        "completion_tokens": mean(episodes().map(tokens)),
        "turns": mean(traces().map(|trace| trace.turns().count() as f64)),
        "truncated": share(is_truncated),
        "flat_groups": mean(compared.map(|group| f64::from(group.is_flat()))),
        "faults": groups.iter().flat_map(|group| &group.episodes).filter(|episode| episode.is_err()).count(),
        "lr": lr,
        "updates": updates,
        "trained_rows": learned.rows,
        "rewards": {},
        "seconds": {
            "draw": phases.draw.as_secs_f64(),
            "sample": phases.sample.as_secs_f64(),
            "execute": phases.rollout.saturating_sub(phases.draw + phases.sample).as_secs_f64(),
            "learn": phases.learn.as_secs_f64(),
            "total": phases.total.as_secs_f64(),
            "reference": learned.reference_time.as_secs_f64(),
            "optimizer": learned.optimizer_time.as_secs_f64(),
        },
    });
    let timings = Vec::from_iter(episodes().map(|episode| json!(episode.timings)));
    for phase in
        timings.first().and_then(Json::as_object).into_iter().flat_map(|first| first.keys())
    {
        let seconds = timings.iter().filter_map(|timings| timings[phase].as_f64());
        row["seconds"]["episode"][phase] = json!(mean(seconds));
    }
    for (name, value) in learned.means() {
        row[name] = value.into();
    }
    for name in
        traces().flat_map(|trace| trace.scores.keys()).collect::<std::collections::BTreeSet<_>>()
    {
        row["rewards"][name] =
            json!(mean(traces().filter_map(|trace| trace.scores.get(name)).map(|s| f64::from(*s))));
    }
    row
}

/// A row for each episode. Its first trace stands in the row itself, and any others in a list.
pub(crate) fn rollout_rows(step: u64, groups: &[Group], data: &[Datum]) -> Result<Vec<Json>> {
    let mut advantages = HashMap::<_, Vec<f64>>::new();
    for datum in data {
        let of_trace = advantages.entry((datum.segment.group, datum.segment.trace)).or_default();
        of_trace.extend(datum.advantages.iter().map(|advantage| f64::from(*advantage)));
    }
    let mut rows = Vec::new();
    for (slot, group) in groups.iter().enumerate() {
        for (episode, result) in group.episodes.iter().enumerate() {
            let mut row = json!({
                "version": FORMAT_VERSION,
                "step": step,
                "task_id": group.task.id,
                "group": slot,
                "episode": episode,
                "reward": null,
                "advantage": null,
                "verdict": null,
            });
            let mut traces = Vec::new();
            for (trace, value) in result.iter().flat_map(|episode| &episode.traces).enumerate() {
                let mut value = serde_json::to_value(value)?;
                let tokens = advantages.get(&(slot, TraceId { episode, trace }));
                value["advantage"] = json!(mean(tokens.into_iter().flatten().copied()));
                traces.push(value);
            }
            if let Some((Json::Object(first), others)) = traces.split_first() {
                first.iter().for_each(|(key, value)| row[key] = value.clone());
                if !others.is_empty() {
                    row["other_traces"] = others.into();
                }
            }
            if let Some(tests) = (episode == 0).then(|| tests_excerpt(&group.task)).flatten() {
                row["tests"] = tests;
            }
            match result {
                Ok(episode) => row["seconds"] = json!(episode.timings),
                Err(fault) => row["fault"] = fault.message.as_str().into(),
            }
            rows.push(row);
        }
    }
    Ok(rows)
}

/// The start of a task's tests, for people. The whole may take megabytes.
fn tests_excerpt(task: &Task) -> Option<Json> {
    let cut = |text: &str, most: usize| match text.char_indices().nth(most) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.into(),
    };
    let tests = Tests::deserialize(&task.spec["tests"]).ok()?;
    let mut excerpt = json!({ "total": tests.count() });
    let cases = match &tests {
        Tests::Stdio(cases) => cases.as_slice(),
        Tests::Calls { entry_point, cases } => {
            excerpt["entry_point"] = entry_point.as_str().into();
            cases
        }
        Tests::Asserts(code) => {
            excerpt["asserts"] = cut(code, SHOWN_CASES * SHOWN_CHARS).into();
            &[]
        }
        _ => &[],
    };
    let show =
        |case: &Case| Case::new(cut(&case.input, SHOWN_CHARS), cut(&case.output, SHOWN_CHARS));
    excerpt["cases"] = json!(Vec::from_iter(cases.iter().take(SHOWN_CASES).map(show)));
    Some(excerpt)
}

fn mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    (count > 0.0).then(|| sum / count)
}
