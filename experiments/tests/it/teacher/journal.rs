//! Resuming, replaying and adding to a journal.

use std::fs;

use super::problems::{Problem, number};
use super::server::Server;
use super::{TRAIN, good};
use crate::Project;

#[test]
fn a_resume_and_another_run_replay_the_journal_with_no_teacher() {
    let mut server = Server::new(good(30));
    let project = Project::taught_by(&server.url());
    let settings = "--set train.batch_size=6 --set train.keep_checkpoints=4 --set tasks.teacher.steering.return_after=5";
    project.run(&format!("{TRAIN} --out run {settings}"));
    server.stop();
    let state = |run: &str| (project.adapter(run), project.log(run, "rollouts.jsonl"));
    let first = state("run");
    // The student fails them all, so one has come back among the 24.
    assert_eq!(project.trained_on("run").len(), 23);

    project.run("train run/config.toml --out again --set tasks.teacher.replay=run/journal.jsonl");
    assert!(state("again") == first);
    for step in 2..=4 {
        fs::remove_dir_all(project.path(&format!("run/checkpoints/step-00000{step}"))).unwrap();
    }
    // As after a crash in the middle of a row.
    let journal = fs::read_to_string(project.path("run/journal.jsonl")).unwrap();
    project.write("run/journal.jsonl", &format!("{journal}{}", &journal[..60]));
    // At 0 it would skip the repeats that the journal records.
    let refusal = project.fail(2, "train --out run --resume --set tasks.teacher.reuse=0");
    assert!(refusal.contains("tasks.teacher.reuse: 3 -> 0"), "{refusal}");
    assert_eq!(project.run("train --out run --resume").len(), 3);
    assert!(state("run") == first);
    assert_eq!(project.run("train tiny.toml --tasks run/journal.jsonl --steps 1").len(), 1);
}

#[test]
fn separate_commands_take_turns_over_a_growing_file() {
    let server = Server::new([0, 1, 0, 2, 3].map(Problem::good));
    let project = Project::taught_by(&server.url());
    let train =
        format!("{TRAIN} --steps -1 --out run --resume --set tasks.teacher.replay=made.jsonl");
    assert_eq!(project.synth(2, "").0["tasks"], 2);
    assert_eq!(project.run(&train).len(), 1);
    // An editor has had the file.
    let made = fs::read_to_string(project.path("made.jsonl")).unwrap();
    project.write("made.jsonl", &format!("\u{feff}{}", made.trim_end().replace('\n', "\r\n\r\n")));
    let report = project.synth(4, "").0;
    assert!(
        report["tasks"] == 4 && report["kept"] == 2 && report["dropped"]["duplicate"] == 1,
        "{report}"
    );
    let asked = server.requests().len();
    assert_eq!(project.synth(3, "").0["tasks"], 4);
    assert_eq!(project.run(&train)[0]["step"], 2);
    assert!(project.trained_on("run") == [0, 1, 2, 3].into() && server.requests().len() == asked);
}

#[test]
fn synth_keeps_what_it_has_proven_and_never_spoils_another_file() {
    let server = Server::new(good(2));
    let project = Project::taught_by(&server.url());
    for other in ["notes", "{\"id\": \"half", "[\n{}\n]\n", r#"{"version":1,"id":"teacher-1",,}"#] {
        project.write("made.jsonl", other);
        let (_, log, status) = project.synth(1, "");
        assert!(status == 2 && log.contains("made.jsonl, line 1"), "{log}");
        assert_eq!(fs::read_to_string(project.path("made.jsonl")).unwrap(), other);
    }
    fs::remove_file(project.path("made.jsonl")).unwrap();
    let (report, _, status) =
        project.synth(3, "--set tasks.teacher.concurrency=1 --set tasks.teacher.max_misses=2");
    assert!(status == 1 && report["tasks"] == 2);
    assert_eq!(Vec::from_iter(project.rows("made.jsonl").iter().map(number)), [0, 1]);
}

#[test]
fn a_mix_goes_on_when_its_teacher_has_spent_its_budget() {
    let server = Server::new(good(9));
    let project = Project::taught_by(&server.url());
    let mix = "--set tasks.use=mix --set tasks.mix.old.dataset.path=tasks.jsonl --set tasks.mix.new.weight=9 \
        --set tasks.mix.new.teacher.concurrency=1 --set oai.token_budget=400";
    assert_eq!(project.run(&format!("train tiny.toml --out run {mix}")).len(), 4);
    let rollouts = project.rows("run/rollouts.jsonl");
    let taught =
        rollouts.iter().filter(|row| row["task_id"].as_str().unwrap().starts_with("new/teacher-"));
    assert!(taught.count() == 2 * 3 && project.rows("run/mix/new/journal.jsonl").len() == 2);
}

#[test]
fn a_mix_resumes_to_the_same_bits_after_a_part_is_exhausted() {
    let project = Project::new();
    let train = "train tiny.toml --set tasks.use=mix --set tasks.mix.a.dataset.path=tasks.jsonl \
        --set tasks.mix.b.teacher.replay=tasks.jsonl --set tasks.mix.b.weight=4 \
        --set tasks.mix.c.dataset.path=tasks.jsonl --set train.batch_size=6 --set sampling.group_size=2";
    project.run(&format!("{train} --out whole"));
    for steps in 2..=4 {
        project.run(&format!("{train} --out broken --resume --steps {steps}"));
    }
    assert!(project.log("whole", "rollouts.jsonl") == project.log("broken", "rollouts.jsonl"));
}
