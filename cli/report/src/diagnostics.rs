//! Diagnostics of common training problems, which hold only while the last steps show them.

use std::collections::VecDeque;

use rlcore::run::{EvalRow, MetricsRow};
use serde::Serialize;

use crate::{comparison, paired};

/// The most steps that a finding rests on.
const WINDOW: usize = 8;

type Metric = fn(&MetricsRow) -> Option<f64>;

/// Something in a run's metrics that surprises people.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Diagnostic {
    /// What is seen.
    pub title: &'static str,
    /// Its figures, its cause, and what to try.
    pub text: String,
}

/// Follows a run's rows, in their order, in bounded memory.
#[derive(Default)]
pub(crate) struct Monitor {
    first: Vec<MetricsRow>,
    recent: VecDeque<MetricsRow>,
    /// The best evaluation so far, with the reward around then. Before training that is unknown.
    best: Option<(EvalRow, Option<f64>)>,
    /// What the last evaluation showed.
    overfit: Option<Diagnostic>,
}

impl Monitor {
    pub fn step(&mut self, row: &MetricsRow) {
        self.first.extend((self.first.len() < WINDOW).then(|| row.clone()));
        if self.recent.len() == WINDOW {
            self.recent.pop_front();
        }
        self.recent.push_back(row.clone());
    }

    pub fn evaluation(&mut self, now: &EvalRow) {
        self.overfit = self.overfit(now);
        if self.best.as_ref().is_none_or(|(best, _)| now.score() > best.score()) {
            self.best = Some((now.clone(), self.mean(|row| row.reward)));
        }
    }

    /// What the last steps show, however few they are.
    pub fn diagnostics(&self) -> Vec<Diagnostic> {
        let found = [
            self.zero_gradient(),
            self.zero_variance(),
            self.truncated(),
            self.collapse(),
            self.gap(),
            self.overfit.clone(),
        ];
        found.into_iter().flatten().collect()
    }

    /// A loss of 0 is no sign of this: at a rollout's first update, a group's advantages cancel.
    fn zero_gradient(&self) -> Option<Diagnostic> {
        self.mean(|row| row.grad_norm).filter(|norm| *norm <= 1e-7)?;
        let text = "the gradient is 0: no completion did better than its peers, or none was kept \
                    for training";
        self.diagnostic("Nothing is being learned", text.into())
    }

    fn zero_variance(&self) -> Option<Diagnostic> {
        let share = self.mean(|row| row.zero_variance_groups).filter(|share| *share > 0.75)?;
        let advice = match self.mean(|row| row.pass_rate) {
            Some(rate) if rate > 0.5 => "Most completions pass: use harder tasks, or a curriculum",
            Some(_) => {
                "Most completions fail: use easier tasks, partial credit, a larger \
                 `sampling.group_size`, or a warm-up with `algorithm.use = \"sft\"`"
            }
            None => "Check that the rewards tell completions apart",
        };
        let text = format!(
            "{:.0}% of groups have one reward for all their completions, and so no advantage. {advice}",
            100.0 * share
        );
        self.diagnostic("Most groups have zero variance", text)
    }

    /// While many pass all the same, what is cut is mostly the talk after the code.
    fn truncated(&self) -> Option<Diagnostic> {
        let few_pass = self.mean(|row| row.pass_rate).is_none_or(|rate| rate < 0.2);
        let share = self.mean(|row| row.truncated).filter(|share| *share > 0.5 && few_pass)?;
        let text = format!(
            "{:.0}% of completions were truncated, at a token limit or for repeating themselves. The model \
             will learn to be brief as much as to be right. If that is not meant, raise \
             `sampling.max_new_tokens`",
            100.0 * share
        );
        self.diagnostic("Most completions are truncated", text)
    }

    fn collapse(&self) -> Option<Diagnostic> {
        // Unlike `entropy`, this estimate covers the zero-variance groups that a collapse brings.
        let before = mean(&self.first, |row| row.surprisal)?;
        let now = self.mean(|row| row.surprisal)?;
        let text = format!(
            "the entropy is {now:.3}, from {before:.3} at the start. A group's completions grow alike, \
             and the model stops finding new ones. Lower `train.lr`, or raise `kl_coef` or \
             `algorithm.entropy_coef`"
        );
        self.diagnostic("Entropy is collapsing", text).filter(|_| now < before / 4.0)
    }

    fn gap(&self) -> Option<Diagnostic> {
        // Older weights are meant to differ, and importance weights make up for any.
        let is_known = self
            .recent
            .iter()
            .any(|row| row.staleness.is_some() || row.other.contains_key("importance_cut"));
        let gap = self.mean(|row| row.logprob_gap).filter(|gap| !is_known && *gap > 0.05)?;
        let text = format!(
            "their log-probs differ by {gap:.3} a token, so the completions are not the policy's own. \
             Top-k, top-p and low precision do that. Turn them off, or set \
             `algorithm.importance.mode`"
        );
        self.diagnostic("The sampler differs from the trainer", text)
    }

    /// The fall must be more than the choice of tasks explains.
    fn overfit(&self, now: &EvalRow) -> Option<Diagnostic> {
        let (best, earlier) = self.best.as_ref()?;
        let earlier = earlier.or(mean(&self.first, |row| row.reward))?;
        let reward = self.mean(|row| row.reward)?;
        let [ours, theirs] = [now, best].map(|one| [(0, one)].into());
        let [_, high] = paired::difference(&comparison::differences(&ours, &theirs))?.1?;
        let text = format!(
            "the reward is {reward:.3}, up from {earlier:.3} around step {}, while held-out {} \
             has gone from {:.3} to {:.3}. The model is fitting the training tasks, or a weakness in \
             a reward. Read the completions that score best, add tasks, or raise `kl_coef`",
            best.step,
            now.summary.metric,
            best.score()?,
            now.score()?
        );
        let diagnostic = self.diagnostic("Reward rises while held-out results fall", text);
        diagnostic.filter(|_| high < 0.0 && reward > earlier)
    }

    fn mean(&self, metric: Metric) -> Option<f64> {
        mean(&self.recent, metric)
    }

    fn diagnostic(&self, title: &'static str, text: String) -> Option<Diagnostic> {
        let steps = match (self.recent.front()?.step, self.recent.back()?.step) {
            (first, last) if first == last => format!("step {last}"),
            (first, last) => format!("steps {first} to {last}"),
        };
        Some(Diagnostic { title, text: format!("In {steps}, {text}.") })
    }
}

fn mean<'a>(rows: impl IntoIterator<Item = &'a MetricsRow>, metric: Metric) -> Option<f64> {
    let mean = paired::mean(rows.into_iter().filter_map(metric));
    mean.is_finite().then_some(mean)
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use rlcore::Json;
    use serde_json::{from_value, json};

    use super::*;

    /// The titles that hold after 30 healthy steps, of which the `changed` ones have these changes,
    /// and whose held-out tasks pass this often, of 8, before and after.
    fn titles(changes: Json, changed: Range<u64>, passed: [[u64; 4]; 2]) -> Vec<&'static str> {
        let evaluation = |step: u64, passed: [u64; 4]| {
            let by_task =
                Vec::from_iter((0..).zip(passed).map(|(id, n)| json!([format!("{id}"), n, 8])));
            let rate = passed.iter().sum::<u64>() as f64 / 32.0;
            from_value(json!({ "step": step, "pass@1": rate, "by_task": by_task })).unwrap()
        };
        let mut monitor = Monitor::default();
        monitor.evaluation(&evaluation(0, passed[0]));
        for step in 1..=30 {
            let mut row = json!({
                "step": step, "reward": 0.5, "pass_rate": 0.4, "loss": 0.02, "grad_norm": 0.3,
                "flat_groups": 0.3, "truncated": 0.1, "surprisal": 1.0, "logprob_gap": 1e-6,
            });
            for (key, value) in
                changes.as_object().unwrap().iter().filter(|_| changed.contains(&step))
            {
                row[key] = value.clone();
            }
            monitor.step(&from_value(row).unwrap());
        }
        monitor.evaluation(&evaluation(30, passed[1]));
        monitor.diagnostics().iter().map(|diagnostic| diagnostic.title).collect()
    }

    #[test]
    fn a_diagnostic_holds_only_while_it_shows() {
        let (level, fall, noise) =
            ([[4; 4]; 2], [[6, 5, 7, 6], [2; 4]], [[6, 2, 7, 1], [1, 6, 2, 4]]);
        for (changes, passed, expected) in [
            (json!({}), level, None),
            (json!({ "loss": 1e-8 }), level, None),
            (json!({ "grad_norm": 0.0 }), level, Some("Nothing is being learned")),
            (json!({ "flat_groups": 0.9 }), level, Some("Most groups have zero variance")),
            (json!({ "truncated": 0.8 }), level, None),
            (
                json!({ "truncated": 0.8, "pass_rate": 0.1 }),
                level,
                Some("Most completions are truncated"),
            ),
            (json!({ "surprisal": 0.1 }), level, Some("Entropy is collapsing")),
            (json!({ "surprisal": null, "flat_groups": null }), level, None),
            (json!({ "logprob_gap": 0.2 }), level, Some("The sampler differs from the trainer")),
            (json!({ "logprob_gap": 0.2, "staleness": 1 }), level, None),
            (json!({ "logprob_gap": 0.2, "importance_cut": 0 }), level, None),
            (json!({ "reward": 0.9 }), fall, Some("Reward rises while held-out results fall")),
            (json!({ "reward": 0.9 }), noise, None),
            (json!({ "reward": 0.1 }), fall, None),
        ] {
            let found = titles(changes.clone(), 11..31, passed);
            assert_eq!(found, Vec::from_iter(expected), "{changes}");
            assert!(titles(changes.clone(), 11..21, passed).is_empty(), "{changes} has cleared");
        }
    }
}
