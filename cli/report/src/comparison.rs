//! Each arm's held-out result against the baseline's, and the settings that differ.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use rlcore::run::{EvalMetric, EvalRow};
use rlcore::text::excerpt;
use serde::Serialize;

use crate::conclusion::{caption, conclusion};
use crate::study::Arm;
use crate::{Run, Study, paired};

/// The table that ends an ablation.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Comparison {
    /// What the figures show beyond noise.
    pub conclusion: String,
    /// What the figures mean.
    pub caption: String,
    /// The arms that have been evaluated.
    pub rows: Vec<ArmResult>,
    /// The settings that differ.
    pub differences: Vec<Difference>,
    /// Every arm's name, in the order of [`Difference::values`].
    pub arms: Vec<String>,
}

/// One arm's held-out result, at the last step at which any of its runs was evaluated.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ArmResult {
    /// Its name.
    pub arm: String,
    /// Those of its runs that were evaluated at that step.
    pub seeds: Vec<u64>,
    /// Those of the others, which are left out.
    pub unfinished: Vec<u64>,
    /// What the figures are.
    pub metric: EvalMetric,
    /// That step.
    pub step: u64,
    /// How many held-out tasks.
    pub tasks: usize,
    /// The mean before training.
    pub before: Option<f64>,
    /// The mean at that step, unless that is 0.
    pub after: Option<f64>,
    /// From before to after, paired by seed and task.
    pub change: Option<f64>,
    /// Its 95% interval.
    pub change_interval: Option<[f64; 2]>,
    /// The metric with greedy decoding, before and after.
    pub greedy: [Option<f64>; 2],
    /// The mean reward, before and after.
    pub reward: [Option<f64>; 2],
    /// Each seed's part of `after`.
    pub by_seed: Vec<f64>,
    /// From the baseline, over the seeds and tasks that both have. `None` if there are none.
    pub difference: Option<f64>,
    /// Its 95% interval.
    pub interval: Option<[f64; 2]>,
}

/// A config key, or a hash, that is not the same in all arms.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Difference {
    /// Dotted.
    pub key: String,
    /// For each arm, as JSON; `None` where it is unset.
    pub values: Vec<Option<String>>,
}

type BySeed<'a> = BTreeMap<u64, &'a EvalRow>;

impl Study {
    /// Compares each arm with the first.
    pub fn compare(&self) -> Comparison {
        let keys: BTreeSet<_> = self.arms.iter().flat_map(|arm| arm.settings.keys()).collect();
        let difference = |key: &String| {
            let value = |arm: &Arm| arm.settings.get(key).map(ToString::to_string);
            let values = Vec::from_iter(self.arms.iter().map(value));
            values
                .iter()
                .any(|value| *value != values[0])
                .then(|| Difference { key: key.clone(), values })
        };
        let rows = Vec::from_iter(self.arms.iter().filter_map(|arm| self.result(arm)));
        Comparison {
            conclusion: conclusion(&self.arms[0].name, &rows),
            caption: caption(&self.arms[0].name, &rows),
            rows,
            differences: keys.into_iter().filter_map(difference).collect(),
            arms: self.arms.iter().map(|arm| arm.name.clone()).collect(),
        }
    }

    fn result(&self, arm: &Arm) -> Option<ArmResult> {
        let step = self.last_step(arm)?;
        let (runs, others): (Vec<_>, Vec<_>) =
            self.runs_of(arm).partition(|run| run.evaluation(step).is_some());
        let summary = &runs.first()?.evaluation(step)?.summary;
        let before_and_after = |figure: fn(&Run, u64) -> Option<f64>| {
            [Some(0), (step > 0).then_some(step)].map(|step| {
                let all: Option<Vec<_>> = runs.iter().map(|run| figure(run, step?)).collect();
                Some(paired::mean(all?.into_iter()))
            })
        };
        let [before, after] = before_and_after(|run, step| run.evaluation(step)?.score());

        let finals = self.finals(arm);
        let change = paired::difference(&differences(&finals, &self.evaluations(arm, 0)));
        let baseline = &self.arms[0];
        let tasks = |arm: &Arm| arm.settings.get("hash of held_out").cloned();
        let found = paired::difference(&differences(&finals, &self.finals(baseline)))
            .filter(|_| arm.name != baseline.name && tasks(arm) == tasks(baseline));
        Some(ArmResult {
            arm: arm.name.clone(),
            seeds: self.evaluations(arm, step).into_keys().collect(),
            unfinished: others.iter().map(|run| run.seed()).collect(),
            metric: summary.metric,
            step,
            tasks: summary.tasks,
            before,
            after,
            change: change.map(|(mean, _)| mean),
            change_interval: change.and_then(|(_, interval)| interval),
            greedy: before_and_after(|run, step| run.greedy.get(&step)?.score()),
            reward: before_and_after(|run, step| run.evaluation(step)?.summary.reward),
            by_seed: finals.values().filter_map(|one| one.score()).collect(),
            difference: found.map(|(mean, _)| mean),
            interval: found.and_then(|(_, interval)| interval),
        })
    }

    fn last_step(&self, arm: &Arm) -> Option<u64> {
        self.runs_of(arm).filter_map(|run| run.evaluations.keys().next_back()).max().copied()
    }

    /// The arm's last evaluations. There are none if those were before training.
    fn finals<'a>(&'a self, arm: &'a Arm) -> BySeed<'a> {
        let step = self.last_step(arm).filter(|step| *step > 0);
        step.map(|step| self.evaluations(arm, step)).unwrap_or_default()
    }

    fn evaluations<'a>(&'a self, arm: &'a Arm, step: u64) -> BySeed<'a> {
        self.runs_of(arm).filter_map(|run| Some((run.seed(), run.evaluation(step)?))).collect()
    }
}

/// By seed and task, for those that all the evaluations share.
pub(crate) fn differences(ours: &BySeed, theirs: &BySeed) -> Vec<Vec<f64>> {
    let both = ours
        .iter()
        .filter_map(|(seed, one)| Some((one.task_scores(), theirs.get(seed)?.task_scores())));
    let both = Vec::from_iter(both);
    let mut tasks = both.first().map_or(Vec::new(), |(ours, _)| ours.keys().collect());
    tasks.retain(|task| both.iter().all(|(a, b)| a.contains_key(*task) && b.contains_key(*task)));
    both.iter().map(|(a, b)| tasks.iter().map(|task| a[*task] - b[*task]).collect()).collect()
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let or_dash = |text: Option<String>| text.unwrap_or("-".into());
        let header = ["arm", "step", "before", "after", "by seed", "difference", "95% interval"];
        let rows = self.rows.iter().map(|row| {
            vec![
                row.arm.clone(),
                row.step.to_string(),
                or_dash(row.before.map(|rate| format!("{rate:.3}"))),
                row.after.map_or("not yet".into(), |rate| format!("{rate:.3}")),
                Vec::from_iter(row.by_seed.iter().map(|rate| format!("{rate:.3}"))).join(" "),
                or_dash(row.difference.map(|gap| format!("{gap:+.3}"))),
                or_dash(row.interval.map(|[low, high]| format!("{low:+.3} to {high:+.3}"))),
            ]
        });
        writeln!(f, "{}\n{}\n", self.conclusion, self.caption)?;
        table(f, header.map(String::from).into(), rows)?;
        if self.differences.is_empty() {
            return writeln!(f, "\nNo setting differs.");
        }
        let rows = self.differences.iter().map(|Difference { key, values }| {
            [key.clone()].into_iter().chain(values.iter().cloned().map(or_dash)).collect()
        });
        writeln!(f)?;
        table(f, [vec!["setting".into()], self.arms.clone()].concat(), rows)
    }
}

fn table(
    f: &mut fmt::Formatter<'_>,
    header: Vec<String>,
    rows: impl Iterator<Item = Vec<String>>,
) -> fmt::Result {
    let safe = |row: Vec<String>| Vec::from_iter(row.iter().map(|cell| excerpt(cell)));
    let rows = Vec::from_iter([header].into_iter().chain(rows).map(safe));
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    for row in &rows {
        let padded = |(at, cell): (usize, &String)| format!("{cell:0$}  ", width(at).unwrap_or(0));
        writeln!(f, "{}", row.iter().enumerate().map(padded).collect::<String>().trim_end())?;
    }
    Ok(())
}
