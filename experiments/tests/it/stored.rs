//! What earlier releases stored must stay readable. `tests/stored/make.sh` made these folders.

use std::fs;
use std::path::Path;

use rlcore::Json;
use serde_json::json;

use crate::{Project, succeeded};

/// The runs were made elsewhere, so every command says where the model is now.
const MOVED: &str = "--model model --set device=cpu";
const MOVED_TASKS: &str = "--tasks tasks.jsonl --set eval.tasks=tasks.jsonl";

/// A project with a copy of all that is stored in the first format.
fn project() -> Project {
    let project = Project::new();
    copy(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/stored/v1"), &project.path(""));
    project
}

fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let target = to.join(entry.file_name());
        if entry.path().is_dir() {
            copy(&entry.path(), &target);
        } else {
            fs::copy(entry.path(), target).unwrap();
        }
    }
}

/// The command that goes on with one arm of `study`.
fn ablate(project: &Project, seeds: &str) -> String {
    fs::copy(project.path("study/default/seed-0/config.toml"), project.path("study.toml")).unwrap();
    format!(
        "ablate study.toml --profiles default --seeds {seeds} --out study {MOVED} {MOVED_TASKS}"
    )
}

#[track_caller]
fn assert_takes_a_third_step(project: &Project, run: &str, flags: &str) {
    let (adapter, metrics) = (project.adapter(run), project.log(run, "metrics.jsonl"));
    let rows = project.run(&format!("train --out {run} --resume --steps 3 {MOVED} {flags}"));
    // A run that began again would reach step 3 too.
    let steps = Vec::from_iter(rows.iter().filter(|row| row["pass@1"].is_null()));
    assert!(steps.len() == 1 && steps[0]["step"] == 3, "{rows:?}");
    assert_eq!(project.log(run, "metrics.jsonl")[..2], metrics[..]);
    assert_eq!(project.listing(&format!("{run}/checkpoints")).last().unwrap(), "step-000003");
    assert!(project.adapter(run) != adapter, "the step left the adapter as it was");
}

#[track_caller]
fn assert_sound(rows: &[Json], count: usize) {
    assert!(rows.len() == count && rows.iter().all(|row| row["ok"] == true), "{rows:?}");
}

#[test]
fn a_stored_run_resumes_with_the_steps_that_it_had_drawn() {
    let project = project();
    assert!(project.path("run/checkpoints/step-000002/ahead/steps.json").is_file());
    assert_takes_a_third_step(&project, "run", MOVED_TASKS);
}

#[test]
fn a_stored_run_resumes_from_its_journal() {
    let project = project();
    let journal = || fs::read_to_string(project.path("taught/journal.jsonl")).unwrap();
    let before = journal();
    assert_takes_a_third_step(&project, "taught", "--set tasks.teacher.replay=tasks.jsonl");
    assert_eq!(journal(), before);
}

#[test]
fn stored_adapters_are_evaluated_and_sampled() {
    let project = project();
    let rows = project.run(&format!("eval --adapter run {MOVED} --tasks tasks.jsonl --samples 1"));
    let all = rows.last().unwrap();
    assert!(all["tasks"] == 8 && all["faults"] == 0, "{all}");
    let logprobs = |flags: &str| {
        project.run(&format!("generate {flags} --max-new-tokens 4 Hi"))[0]["logprobs"].clone()
    };
    let with = |adapter: &str| logprobs(&format!("{MOVED} --adapter {adapter}"));
    let trained = with("run");
    assert_eq!(with("run/checkpoints/step-000002"), trained);
    assert_eq!(with("exported"), trained);
    assert_ne!(logprobs(MOVED), trained);
    assert!(with("run/best").is_array());
}

#[test]
fn a_stored_run_is_reported_and_exported() {
    let project = project();
    project.said("report run taught --to report.html");
    assert!(project.path("report.html").is_file());
    for flags in ["--to peft", "--to merged --merge"] {
        assert_eq!(project.run(&format!("export run --model model {flags}"))[0]["step"], 2);
    }
}

#[test]
#[ignore = "needs git"]
fn stored_tasks_are_still_proven() {
    let project = project();
    for file in ["tasks.jsonl", "taught/journal.jsonl"] {
        assert_sound(&project.run(&format!("tasks check {file}")), 8);
    }
    if cfg!(target_os = "linux") {
        assert_sound(&project.run("tasks check terminal.jsonl"), 1);
        // Its own verifier lets code under test write the reward.
        assert_sound(&project.run("tasks check mined --set shell_tasks.strict=false"), 1);
    }
}

#[test]
fn a_stored_split_opens_and_its_seed_still_gives_it() {
    let project = project();
    let manifest = |folder: &str| -> envs::Manifest {
        rlcore::text::read_json(&project.path(&format!("{folder}/manifest.json"))).unwrap()
    };
    assert_sound(&project.run("tasks check split/heldout.jsonl"), 2);
    project.said("tasks split tasks.jsonl --heldout 2 --out again");
    assert_eq!(manifest("again"), manifest("split"));
}

#[test]
fn a_report_finds_an_ablation_in_a_folder_of_runs() {
    let project = project();
    copy(&project.path("study"), &project.path("runs/study"));
    let table = succeeded(project.command("report runs").output().unwrap());
    assert!(table.contains("Differences are from rloo") && table.contains("default"), "{table}");
}

#[test]
fn a_stored_ablation_is_reported_and_gains_a_seed() {
    let project = project();
    let table = succeeded(project.command("report study").output().unwrap());
    assert!(table.contains("Differences are from rloo"), "{table}");
    let adapter = project.adapter("study/default/seed-0");
    let rows = project.run(&ablate(&project, "0,1"));
    assert!(rows.len() == 1 && rows[0]["seeds"] == json!([0, 1]), "{rows:?}");
    assert!(project.adapter("study/default/seed-0") == adapter, "the stored run was trained again");
    assert_eq!(project.json("study/ablation.json")["arms"], json!(["rloo", "default"]));
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs git"]
fn mining_resumes_from_a_stored_folder() {
    let project = project();
    let git = |arguments: &str| project.command_of("git", arguments);
    succeeded(git("init -q -b main calc").output().unwrap());
    let history = fs::File::open(project.path("calc.history")).unwrap();
    succeeded(git("-C calc fast-import --quiet").stdin(history).output().unwrap());
    let journal = || fs::read_to_string(project.path("mined/mining.jsonl")).unwrap();
    let before = journal();
    let mut mine = project.command("mine calc --out mined --json --test-command");
    mine.arg("sh test.sh").env("XDG_CACHE_HOME", project.path("cache"));
    let summary: Json = serde_json::from_str(&succeeded(mine.output().unwrap())).unwrap();
    assert!(summary["candidates"] == 3 && summary["tasks"] == 1, "{summary}");
    // A candidate that was proven again would have another row.
    assert_eq!(journal(), before);
    assert_eq!(project.json("mined/summary.json")["runs"].as_array().unwrap().len(), 1);
}

#[test]
fn a_newer_format_is_refused_and_left_as_it_is() {
    let project = project();
    let resume = format!("train --out run --resume --steps 3 {MOVED} {MOVED_TASKS}");
    for (file, command) in [
        ("run/checkpoints/step-000002/checksums.json", resume.clone()),
        ("run/best/checksums.json", resume),
        ("exported/temper.json", format!("generate {MOVED} --adapter exported Hi")),
        ("study/ablation.json", ablate(&project, "0")),
        ("study/ablation.json", "report study".into()),
    ] {
        tests::edit_json(&project.path(file), &json!({ "version": 2 }));
        let said = project.fail(2, &command);
        assert!(said.contains("has format version 2, and this release reads"), "{file}: {said}");
        assert_eq!(project.json(file)["version"], 2);
        tests::edit_json(&project.path(file), &json!({ "version": 1 }));
    }
}
