//! Each arm's held-out result against the baseline's, and the settings that differ.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use rlcore::run::{EvalMetric, EvalRow};
use rlcore::text::excerpt;
use serde::Serialize;

use crate::study::Arm;
use crate::{Study, paired};

/// The table that ends an ablation.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Comparison {
    /// What the figures mean.
    pub caption: String,
    /// The arms that have been evaluated.
    pub rows: Vec<ArmResult>,
    /// The settings that differ.
    pub differences: Vec<Difference>,
    /// Every arm's name, in the order of [`Difference::values`].
    pub arms: Vec<String>,
}

/// One arm's held-out result, at the last step at which all its runs were evaluated.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ArmResult {
    /// Its name.
    pub arm: String,
    /// Those of its runs.
    pub seeds: Vec<u64>,
    /// What the figures are.
    pub metric: EvalMetric,
    /// That step.
    pub step: u64,
    /// The mean before training.
    pub before: Option<f64>,
    /// The mean at that step.
    pub after: f64,
    /// Each seed's part of it.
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

/// By seed.
type Finals<'a> = BTreeMap<u64, &'a EvalRow>;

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
            caption: caption(&self.arms[0].name, &rows),
            rows,
            differences: keys.into_iter().filter_map(difference).collect(),
            arms: self.arms.iter().map(|arm| arm.name.clone()).collect(),
        }
    }

    fn result(&self, arm: &Arm) -> Option<ArmResult> {
        let finals = self.finals(arm)?;
        let baseline = &self.arms[0];
        let starts = self.runs_of(arm).map(|run| run.evaluation(0)?.score());
        let tasks = |arm: &Arm| arm.settings.get("hash of held_out").cloned();
        let is_comparable = arm.name != baseline.name && tasks(arm) == tasks(baseline);
        let theirs = self.finals(baseline).filter(|_| is_comparable);
        let found = theirs.and_then(|theirs| paired::difference(&differences(&finals, &theirs)));
        Some(ArmResult {
            arm: arm.name.clone(),
            seeds: finals.keys().copied().collect(),
            metric: finals.values().next()?.summary.metric,
            step: finals.values().next()?.step,
            before: starts.collect::<Option<Vec<_>>>().map(|all| paired::mean(all.into_iter())),
            after: paired::mean(finals.values().filter_map(|one| one.score())),
            by_seed: finals.values().filter_map(|one| one.score()).collect(),
            difference: found.map(|(mean, _)| mean),
            interval: found.and_then(|(_, interval)| interval),
        })
    }

    fn finals<'a>(&'a self, arm: &'a Arm) -> Option<Finals<'a>> {
        let runs = self.runs_of(arm).filter(|run| !run.evaluations.is_empty());
        let mut steps = runs.clone().next()?.evaluations.keys().rev();
        steps.find_map(|step| {
            runs.clone().map(|run| Some((run.seed(), run.evaluation(*step)?))).collect()
        })
    }
}

/// By seed and task, for those that all the evaluations share.
pub(crate) fn differences(ours: &Finals, theirs: &Finals) -> Vec<Vec<f64>> {
    let both = ours
        .iter()
        .filter_map(|(seed, one)| Some((one.task_scores(), theirs.get(seed)?.task_scores())));
    let both = Vec::from_iter(both);
    let mut tasks = both.first().map_or(Vec::new(), |(ours, _)| ours.keys().collect());
    tasks.retain(|task| both.iter().all(|(a, b)| a.contains_key(*task) && b.contains_key(*task)));
    both.iter().map(|(a, b)| tasks.iter().map(|task| a[*task] - b[*task]).collect()).collect()
}

fn caption(baseline: &str, rows: &[ArmResult]) -> String {
    let metric = rows.first().map_or(EvalMetric::PassAt1, |row| row.metric);
    let mut caption = format!("Held-out {metric}, as the mean over seeds.");
    for row in rows.iter().filter(|row| row.metric != metric) {
        caption += &format!(" For {} it is {}.", row.arm, row.metric);
    }
    let Some((first, others)) = rows.split_first().filter(|_| rows.len() > 1) else {
        return caption;
    };
    if first.arm != baseline {
        return caption
            + &format!(" There are no differences, since {baseline} has no evaluation.");
    }
    caption +=
        &format!(" Differences are from {baseline}, paired by seed and task, with 95% intervals.");
    let shared =
        |row: &ArmResult| row.seeds.iter().filter(|seed| first.seeds.contains(seed)).count();
    if others.iter().any(|row| row.difference.is_some() && shared(row) == 1) {
        caption += " With one seed in common, an interval covers the choice of tasks and not the luck of training.";
    }
    if others.iter().any(|row| row.interval.is_some_and(|[low, high]| high <= low)) {
        caption += " An interval of no width means that every task gave the same difference, and not that it is certain.";
    }
    if others.iter().any(|row| row.difference.is_none()) {
        caption += " An arm with other held-out tasks, or no seed in common, has none.";
    }
    if others.iter().any(|row| row.step != first.step) {
        caption += " The arms have not all trained for as many steps.";
    }
    caption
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
                format!("{:.3}", row.after),
                Vec::from_iter(row.by_seed.iter().map(|rate| format!("{rate:.3}"))).join(" "),
                or_dash(row.difference.map(|gap| format!("{gap:+.3}"))),
                or_dash(row.interval.map(|[low, high]| format!("{low:+.3} to {high:+.3}"))),
            ]
        });
        writeln!(f, "{}\n", self.caption)?;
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
