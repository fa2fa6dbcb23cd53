//! The order of a dataset's tasks, and resuming it.

use rlcore::{Json, Seed, TaskSource};
use serde_json::json;

use crate::fakes::{config, dataset, refusal};

fn rows(count: usize) -> String {
    (0..count).map(|id| format!("{}\n", json!({"id": id, "prompt": "p", "tests": "t"}))).collect()
}

async fn draw(source: &mut Box<dyn TaskSource>, count: usize) -> Vec<usize> {
    let mut ids = Vec::new();
    for index in 0..count {
        let task = source.next(Seed(index as u64)).await.unwrap().unwrap();
        ids.push(task.id.parse().unwrap());
    }
    ids
}

#[tokio::test]
async fn each_epoch_is_a_new_permutation_that_the_seed_decides() {
    let order = async |seed| draw(&mut dataset(rows(10), &[seed]).unwrap(), 30).await;
    let drawn = order("seed=1").await;
    for epoch in drawn.chunks(10) {
        let mut sorted = epoch.to_vec();
        sorted.sort_unstable();
        assert_eq!(sorted, Vec::from_iter(0..10));
    }
    assert_ne!(drawn[..10], drawn[10..20]);
    assert_eq!(drawn, order("seed=1").await);
    assert_ne!(drawn, order("seed=2").await);
}

#[tokio::test]
async fn without_shuffling_the_file_repeats_in_order() {
    let mut source = dataset(rows(3), &["tasks.dataset.shuffle=false"]).unwrap();
    assert_eq!(draw(&mut source, 7).await, [0, 1, 2, 0, 1, 2, 0]);
}

#[tokio::test]
async fn a_resume_on_or_off_an_epoch_boundary_draws_the_same_tasks() {
    let fresh = || dataset(rows(4), &[]).unwrap();
    let unbroken = draw(&mut fresh(), 14).await;
    for stop in 0..=9 {
        let (mut before, mut after) = (fresh(), fresh());
        let mut drawn = draw(&mut before, stop).await;
        // The source may be in another epoch when it is restored.
        draw(&mut after, 1).await;
        after.restore(before.save().unwrap()).unwrap();
        drawn.extend(draw(&mut after, 14 - stop).await);
        assert_eq!(drawn, unbroken, "stopped after {stop}");
    }
}

#[test]
fn a_resume_refuses_changed_tasks_but_not_a_file_saved_another_way() {
    let state = dataset(rows(4), &[]).unwrap().save().unwrap();
    let restore = |text: String, state: &Json| dataset(text, &[]).unwrap().restore(state.clone());
    restore(rows(4).replace('\n', "\r\n\r\n"), &state).unwrap();
    for changed in [rows(5), rows(4).replace("\"t\"", "\"u\"")] {
        let message = refusal(restore(changed, &state).unwrap_err());
        assert!(message.contains("tasks.jsonl have changed since the checkpoint"), "{message}");
    }
    assert!(refusal(restore(rows(4), &Json::Null).unwrap_err()).contains("no dataset position"));
}

#[test]
fn a_resume_goes_by_the_rows_when_their_reader_has_changed() {
    let mut state = dataset(rows(4), &[]).unwrap().save().unwrap();
    state["hash"] = "of what another release made of these rows".into();
    let restore = |text: String| dataset(text, &[]).unwrap().restore(state.clone());
    restore(rows(4).replace('\n', "\r\n\r\n")).unwrap();
    assert!(restore(rows(4).replace("\"t\"", "\"u\"")).is_err());
}

/// The hash is what the first release gave for this file, which has a made-up row of each layout.
#[tokio::test]
async fn a_checkpoint_of_the_first_release_resumes_unless_its_rows_have_changed() {
    let rows = include_str!("../fixtures/first-release.jsonl");
    let hash = "a972623692c6805fa08ba7ca42f128f8f5c72891a72449ba76e6a7ff66b1544a";
    let state = json!({"drawn": 8, "hash": hash});
    let file = tempfile::NamedTempFile::new().unwrap();
    let dataset = |rows: &str| {
        std::fs::write(&file, rows).unwrap();
        let settings = json!({"path": file.path(), "shuffle": false});
        config(&[]).unwrap().build_named::<dyn TaskSource>("dataset", settings).unwrap()
    };
    let mut source = dataset(rows);
    let today = source.save().unwrap();
    assert_ne!(today["hash"], hash);
    source.restore(state.clone()).unwrap();
    assert_eq!(source.next(Seed(0)).await.unwrap().unwrap().id, "900");
    assert_eq!(source.save().unwrap()["rows_hash"], today["rows_hash"]);
    // That release left out the row with a final answer, and so do its run's later checkpoints.
    let mut later = dataset(rows);
    later.restore(source.save().unwrap()).unwrap();
    assert_eq!(later.known().count(), dataset(rows).known().count() - 1);
    for (old, new) in [("f(1) == 1", "f(1) == 2"), ("Return it.", "Keep it."), ("3 seconds", "4 s")]
    {
        let mut changed = dataset(&rows.replacen(old, new, 1));
        assert!(refusal(changed.restore(state.clone()).unwrap_err()).contains("have changed"));
    }
}

#[test]
fn the_bundled_sets_share_no_task() {
    let config = config(&[]).unwrap();
    let train: Box<dyn TaskSource> = config.build().unwrap();
    let heldout: Box<dyn TaskSource> =
        config.build_named("dataset", json!({"path": "bundled:heldout"})).unwrap();
    assert_eq!((train.known().count(), heldout.known().count()), (70, 26));
    for task in heldout.known().map(Result::unwrap) {
        assert!(train.known().all(|other| other.unwrap().id != task.id), "{}", task.id);
    }
}

#[test]
fn a_file_path_is_stored_absolute() {
    let stored = |set| config(&[set]).unwrap().values().unwrap()["tasks.dataset.path"].clone();
    let absolute = std::env::current_dir().unwrap().join("mine.jsonl");
    assert_eq!(stored("tasks.dataset.path=mine.jsonl"), absolute.to_str().unwrap());
    let mapped = format!("{}:prompt=Q", absolute.display());
    assert_eq!(stored("tasks.dataset.path=mine.jsonl:prompt=Q"), mapped);
    assert_eq!(stored("tasks.dataset.path=humaneval+"), "humaneval+");
    assert_eq!(stored("tasks.dataset.path=bundled:heldout"), "bundled:heldout");
}

#[test]
fn bad_paths_are_refused() {
    let message = |path: &str| {
        let config = config(&[&format!("tasks.dataset.path={path}")]);
        refusal(config.and_then(|config| config.build::<dyn TaskSource>()).err().unwrap())
    };
    insta::assert_snapshot!(message("bundled:held_out"), @"in `tasks.dataset`: unknown task set `bundled:held_out`. Did you mean `bundled:heldout`? Valid: bundled:train, bundled:heldout, bundled:programs, bundled:terminal, bundled:terminal-heldout");
    insta::assert_snapshot!(message(""), @"in `tasks.dataset`: `path` is empty. Name a file, or `bundled:train`");
    assert!(message("no-such.jsonl").starts_with("cannot read "));
    assert!(message("humaneval-plus").contains("Did you mean `humaneval"));
    assert!(message("src").starts_with("cannot read "));
}
