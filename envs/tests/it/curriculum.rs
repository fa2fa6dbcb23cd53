//! Steering, with a student whose chances are known.

use std::collections::BTreeMap;

use rlcore::{
    Episode, Fault, Group, OpenContext, Seed, Status, Task, TaskSource, Toolchains, Trace, Verdict,
};
use serde_json::json;

use crate::fakes::{config, dataset};

const STEERED: &str = "tasks.dataset.curriculum=true";

/// A third each of `trivial`, `fair` and `hopeless` tasks, with that word under `key` and in the id.
fn pool(count: usize, key: &str) -> String {
    let row = |index: usize| {
        let level = ["trivial", "fair", "hopeless"][index % 3];
        let cases = json!([{ "input": "", "output": "1" }]);
        format!(
            "{}\n",
            json!({ "id": format!("{level}-{index}"), "prompt": "p", "cases": cases, key: level })
        )
    };
    (0..count).map(row).collect()
}

fn chance(task: &Task) -> f64 {
    match task.id.split('-').next().unwrap() {
        "trivial" => 1.0,
        "fair" => 0.5,
        _ => 0.0,
    }
}

/// Draws and answers a task for each number.
async fn train(
    source: &mut Box<dyn TaskSource>,
    draws: std::ops::Range<u64>,
    chance: impl Fn(&Task) -> f64,
) -> Vec<Group> {
    let mut groups = Vec::new();
    for draw in draws {
        let seed = Seed(7).child("draw", draw);
        let mut task = source.next(seed).await.unwrap().unwrap();
        task.spec["language"] = task.spec["ask_in"].clone();
        let episode = |index| {
            let passes = seed.child("answer", index).uniform() < chance(&task);
            let mut trace = Trace::default();
            let status = if passes { Status::Ok } else { Status::WrongAnswer };
            trace.verdict = Some(Verdict::new(status, passes.into(), 1));
            trace.reward = Some(passes.into());
            Ok(Episode::new(vec![trace]))
        };
        let episodes = (0..8).map(episode).collect();
        groups.push(Group::new(task, episodes));
        source.observe(groups.last().unwrap());
    }
    groups
}

fn flat_share(groups: &[Group]) -> f64 {
    groups.iter().filter(|group| group.has_zero_variance()).count() as f64 / groups.len() as f64
}

#[tokio::test]
async fn labels_steer_among_tasks_that_have_never_been_seen_and_results_among_the_others() {
    for (tasks, key) in [(6000, "difficulty"), (6000, "Topic"), (60, "nothing")] {
        let mut uniform = dataset(pool(tasks, key), &[]).unwrap();
        let mut steered = dataset(pool(tasks, key), &[STEERED]).unwrap();
        let uniform = flat_share(&train(&mut uniform, 0..300, chance).await);
        let flat = flat_share(&train(&mut steered, 0..300, chance).await);
        assert!(uniform > 0.6 && flat < uniform / 3.0, "{key}: {flat} against {uniform}");
        if key == "difficulty" {
            let rates = &steered.metrics()["pass_rates"]["difficulty"];
            assert!(rates["trivial"] == 1.0 && rates["hopeless"] == 0.0, "{rates}");
            assert!((0.35..0.65).contains(&rates["fair"].as_f64().unwrap()), "{rates}");
        }
    }
}

#[tokio::test]
async fn it_follows_a_student_that_has_grown() {
    let mut source = dataset(pool(6000, "difficulty"), &[STEERED]).unwrap();
    train(&mut source, 0..300, chance).await;
    let grown = train(&mut source, 300..900, |task| (chance(task) + 0.5).min(1.0)).await;
    assert!(flat_share(&grown[300..]) < 0.2);
}

#[tokio::test]
async fn a_hard_task_comes_back_later_and_then_later_still() {
    let settings = [STEERED, "tasks.dataset.steering.return_after=50"];
    let mut source = dataset(pool(9000, "nothing"), &settings).unwrap();
    let first = train(&mut source, 0..1, |_| 0.0).await.remove(0).task.id;
    let later = train(&mut source, 1..500, |task| if task.id == first { 0.0 } else { 0.5 }).await;
    let returns = (1..).zip(&later).filter(|(_, group)| group.task.id == first);
    assert_eq!(Vec::from_iter(returns.map(|(draw, _)| draw)), [50, 150]);
}

#[tokio::test]
async fn the_curriculum_ignores_faults() {
    let mut source = dataset(pool(3, "difficulty"), &[STEERED]).unwrap();
    let task = source.next(Seed(0)).await.unwrap().unwrap();
    let before = source.save().unwrap();
    source.observe(&Group::new(task, vec![Err(Fault::new("down")); 8]));
    assert_eq!(source.save().unwrap(), before);
}

#[tokio::test]
async fn the_language_with_mixed_results_is_asked_for_more_and_the_other_still_is() {
    let languages = r#"executors.use=["python","go"]"#;
    let toolchains = Toolchains::new(&config(&[languages]).unwrap()).unwrap();
    let mut source = dataset(pool(6000, "nothing"), &[STEERED]).unwrap();
    source.open(&OpenContext::new(&toolchains, &[])).await.unwrap();
    let chance = |task: &Task| if task.spec["language"] == "go" { 0.5 } else { 1.0 };
    let mut counts = BTreeMap::<String, usize>::new();
    for group in train(&mut source, 0..400, chance).await {
        *counts.entry(group.task.spec["language"].as_str().unwrap().into()).or_default() += 1;
    }
    assert!(counts["go"] > 300 && counts["python"] > 15, "{counts:?}");
}

#[tokio::test]
async fn a_restored_curriculum_draws_the_same_tasks() {
    let fresh = || {
        dataset(pool(90, "difficulty"), &[STEERED, "tasks.dataset.steering.return_after=30"])
            .unwrap()
    };
    let (mut first, mut second) = (fresh(), fresh());
    train(&mut first, 0..45, chance).await;
    second.restore(first.save().unwrap().to_string().parse().unwrap()).unwrap();
    assert!(train(&mut first, 45..150, chance).await == train(&mut second, 45..150, chance).await);
}
