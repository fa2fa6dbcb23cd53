//! Filling a step's rows of `metrics.jsonl` and `rollouts.jsonl`.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use rlcore::run::{MetricsRow, RolloutRow, Seconds, TestsExcerpt, TraceRow, VERSION};
use rlcore::{Case, Episode, Group, Task, Tests, Timings, TraceId};

use super::rollout::StepRollout;
use crate::eval::{has_passed, is_truncated};
use crate::{Datum, Metrics};

const SHOWN_CASES: usize = 8;
const SHOWN_CHARS: usize = 240;

/// The row without its step, learning rate and staleness, or its source's metrics. The `rollout` took
/// `rollout_time` of the step's `total_time`.
pub(super) fn metrics_row(
    rollout: &StepRollout,
    learned: &Metrics,
    rollout_time: Duration,
    total_time: Duration,
) -> MetricsRow {
    let StepRollout { groups, set_aside, drawing, sampling, .. } = rollout;
    let results = || groups.iter().flat_map(|group| &group.episodes);
    let episodes = || results().flatten();
    let traces = || episodes().flat_map(|episode| &episode.traces).filter(|trace| !trace.frozen);
    let tokens = |episode: &Episode| {
        let turns = episode.traces.iter().flat_map(|trace| trace.turns());
        turns.map(|turn| turn.sampled.len() as f64).sum()
    };
    let share =
        |test: fn(&Episode) -> bool| mean(episodes().map(|episode| f64::from(test(episode))));
    let tested =
        episodes().flat_map(|episode| &episode.traces).any(|trace| trace.verdict.is_some());
    let compared = groups.iter().filter(|group| group.traces().count() > 1);
    // A demonstration's are all 0.
    let logprobs = traces().flat_map(|trace| trace.turns()).flat_map(|turn| &turn.logprobs);
    let reward_names = BTreeSet::from_iter(traces().flat_map(|trace| trace.scores.keys()));
    let mean_score = |name: &String| {
        let scores = traces().filter_map(|trace| trace.scores.get(name).copied());
        Some((name.clone(), mean(scores.map(f64::from))?))
    };
    let updates = learned.grad_norms.len();
    let mut row = MetricsRow {
        version: VERSION,
        reward: mean(traces().filter_map(|trace| trace.reward).map(f64::from)),
        pass_rate: share(has_passed).filter(|_| tested),
        loss: Some(learned.loss / updates.max(1) as f64),
        surprisal: mean(logprobs.map(|logprob| -f64::from(*logprob))).filter(|mean| *mean > 0.0),
        grad_norm: mean(learned.grad_norms.iter().copied()),
        completion_tokens: mean(episodes().map(tokens)),
        turns: mean(traces().map(|trace| trace.turns().count() as f64)),
        truncated: share(is_truncated),
        zero_variance_groups: mean(compared.map(|group| f64::from(group.has_zero_variance()))),
        faults: results().filter(|result| result.is_err()).count(),
        updates,
        trained_rows: learned.rows,
        rewards: reward_names.into_iter().filter_map(mean_score).collect(),
        seconds: Seconds {
            draw: drawing.as_secs_f64(),
            sample: sampling.as_secs_f64(),
            execute: rollout_time.saturating_sub(*drawing + *sampling).as_secs_f64(),
            learn: (total_time - rollout_time).as_secs_f64(),
            total: total_time.as_secs_f64(),
            reference: learned.reference_time.as_secs_f64(),
            optimizer: learned.optimizer_time.as_secs_f64(),
            episode: mean_timings(&Vec::from_iter(episodes().map(|episode| episode.timings))),
        },
        set_aside: (set_aside.total() > 0).then(|| set_aside.clone()),
        ..MetricsRow::default()
    };
    for (name, value) in learned.means() {
        match name {
            "kl" => row.kl = Some(value),
            "entropy" => row.entropy = Some(value),
            "clip_fraction" => row.clip_fraction = Some(value),
            "logprob_gap" => row.logprob_gap = Some(value),
            _ => drop(row.other.insert(name.into(), value.into())),
        }
    }
    row
}

/// A row for each episode.
pub(super) fn rollout_rows(step: u64, groups: &[Group], data: &[Datum]) -> Vec<RolloutRow> {
    let mut advantages = HashMap::<_, Vec<f64>>::new();
    for datum in data {
        let of_trace = advantages.entry((datum.segment.group, datum.segment.trace)).or_default();
        of_trace.extend(datum.advantages.iter().map(|advantage| f64::from(*advantage)));
    }
    let mut rows = Vec::new();
    for (slot, group) in groups.iter().enumerate() {
        for (episode, result) in group.episodes.iter().enumerate() {
            let traces = result.iter().flat_map(|episode| &episode.traces).enumerate();
            let mut traces = traces.map(|(index, trace)| {
                let tokens = advantages.get(&(slot, TraceId { episode, trace: index }));
                let advantage = mean(tokens.into_iter().flatten().copied());
                TraceRow { trace: trace.clone(), advantage }
            });
            rows.push(RolloutRow {
                version: VERSION,
                step,
                task_id: group.task.id.clone(),
                group: slot,
                episode,
                first_trace: traces.next(),
                other_traces: traces.collect(),
                tests: (episode == 0).then(|| tests_excerpt(&group.task)).flatten(),
                seconds: result.as_ref().ok().map(|episode| episode.timings),
                fault: result.as_ref().err().map(|fault| fault.message.clone()),
            });
        }
    }
    rows
}

fn mean_timings(all: &[Timings]) -> Option<Timings> {
    let mut means = Timings::default();
    means.boot = mean(all.iter().map(|one| one.boot))?;
    means.prepare = mean(all.iter().map(|one| one.prepare))?;
    means.generate = mean(all.iter().map(|one| one.generate))?;
    means.tools = mean(all.iter().map(|one| one.tools))?;
    means.grade = mean(all.iter().map(|one| one.grade))?;
    Some(means)
}

fn tests_excerpt(task: &Task) -> Option<TestsExcerpt> {
    let cut = |text: &str, most: usize| match text.char_indices().nth(most) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.into(),
    };
    let tests = task.tests()?;
    let mut excerpt = TestsExcerpt { total: tests.count(), ..TestsExcerpt::default() };
    let cases = match &tests {
        Tests::Stdio(cases) => cases.as_slice(),
        Tests::Calls { entry_point, cases } => {
            excerpt.entry_point = Some(entry_point.clone());
            cases
        }
        Tests::Asserts(code) => {
            excerpt.asserts = Some(cut(code, SHOWN_CASES * SHOWN_CHARS));
            &[]
        }
        _ => &[],
    };
    let show =
        |case: &Case| Case::new(cut(&case.input, SHOWN_CHARS), cut(&case.output, SHOWN_CHARS));
    excerpt.cases = cases.iter().take(SHOWN_CASES).map(show).collect();
    Some(excerpt)
}

fn mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    (count > 0.0).then(|| sum / count)
}
