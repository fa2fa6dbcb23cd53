//! A comparison in words: what it shows, and what it does not.

use rlcore::run::EvalMetric;
use rlcore::text::excerpt;

use crate::ArmResult;

/// Whether any arm differs from the baseline. With one arm, whether training changed it.
pub(crate) fn conclusion(baseline: &str, rows: &[ArmResult]) -> String {
    if rows.iter().all(|row| row.after.is_none()) {
        return "Not evaluated yet after training.".into();
    }
    if let [row] = rows {
        return of_one_arm(row);
    }
    let baseline = excerpt(baseline);
    let named = |holds: fn([f64; 2]) -> bool| {
        let rows = rows.iter().filter(|row| row.interval.is_some_and(holds));
        Vec::from_iter(rows.map(|row| excerpt(&row.arm))).join(", ")
    };
    let sides = [("Better", named(|[low, _]| low > 0.0)), ("Worse", named(|[_, high]| high < 0.0))];
    let sides = sides.iter().filter(|(_, arms)| !arms.is_empty());
    let sentence = |(side, arms): &(_, _)| format!("{side} than {baseline} beyond noise: {arms}.");
    match Vec::from_iter(sides.map(sentence)).join(" ") {
        found if !found.is_empty() => found,
        _ if named(|_| true).is_empty() => format!("No arm can be compared with {baseline}."),
        _ => format!("No arm differs from {baseline} beyond noise."),
    }
}

fn of_one_arm(row: &ArmResult) -> String {
    let ArmResult { metric, tasks, .. } = row;
    let (Some(change), Some([low, high])) = (row.change, row.change_interval) else {
        return format!("Held-out {metric} has too few results to tell a change from noise.");
    };
    let side = if low > 0.0 || high < 0.0 { "beyond" } else { "within" };
    format!(
        "On {tasks} tasks, held-out {metric} changed by {change:+.3}, which is {side} noise: its \
         95% interval is {low:+.3} to {high:+.3}."
    )
}

/// What the figures are, and what limits them.
pub(crate) fn caption(baseline: &str, rows: &[ArmResult]) -> String {
    let baseline_name = excerpt(baseline);
    let metric = rows.first().map_or(EvalMetric::PassAt1, |row| row.metric);
    let mut caption = format!("Held-out {metric}, as the mean over seeds.");
    for row in rows {
        let (arm, step) = (excerpt(&row.arm), row.step);
        if row.metric != metric {
            caption += &format!(" For {arm} it is {}.", row.metric);
        }
        for seed in &row.unfinished {
            caption +=
                &format!(" Seed {seed} of {arm} is left out: it has no result at step {step}.");
        }
    }
    let Some((first, others)) = rows.split_first().filter(|_| rows.len() > 1) else {
        return caption;
    };
    if first.arm != baseline || first.after.is_none() {
        return caption
            + &format!(" There are no differences, since {baseline_name} is not evaluated yet.");
    }
    caption += &format!(
        " Differences are from {baseline_name}, paired by seed and task, with 95% intervals."
    );
    let others = || others.iter().filter(|row| row.after.is_some());
    let shared =
        |row: &ArmResult| row.seeds.iter().filter(|seed| first.seeds.contains(seed)).count();
    if others().any(|row| row.difference.is_some() && shared(row) == 1) {
        caption += " With one seed in common, an interval covers the choice of tasks and not the luck of training.";
    }
    if others().any(|row| row.interval.is_some_and(|[low, high]| high <= low)) {
        caption += " An interval of no width means that every task gave the same difference, and not that it is certain.";
    }
    if others().any(|row| row.difference.is_none()) {
        caption += " An arm with other held-out tasks, or no seed in common, has none.";
    }
    if others().any(|row| row.step != first.step) {
        caption += " The arms have not all trained for as many steps.";
    }
    caption
}
