//! `train.report_to`, with W&B's client offline and MLflow's on a local store.

use rlcore::Json;
use serde_json::json;

use crate::{CLIENTS, Project, findings, succeeded};

const STORE: &str = "sqlite:///mlflow.db";

#[test]
#[ignore = "needs W&B and MLflow"]
fn both_trackers_follow_a_run_through_its_resume() {
    let project = Project::new();
    let quiet = "WANDB_ERROR_REPORTING=false\nMLFLOW_DISABLE_TELEMETRY=true";
    project.write(".env", &format!("{quiet}\nWANDB_PROJECT=mine\nTEMPER_PYTHON='{CLIENTS}'"));
    let output = |program: &str, arguments: &str| {
        let mut command = project.command_of(program, arguments);
        command.env("WANDB_MODE", "offline").env("MLFLOW_TRACKING_URI", STORE);
        command.env("MLFLOW_DISABLE_TELEMETRY", "true").env("HOME", project.path(""));
        let output = command.output().unwrap();
        succeeded(output.clone());
        output
    };
    let held_out = "--set eval.tasks=tasks.jsonl --set eval.samples=1";
    let both = r#"--set train.report_to=["wandb","mlflow"]"#;
    let temper = env!("CARGO_BIN_EXE_temper");
    output(temper, &format!("train tiny.toml --steps 2 --out run {held_out} {both}"));
    output(temper, "train --out run --resume --steps 3");

    let script = tests::golden("../peers/tracked.py");
    let found = &findings(&output(CLIENTS, &format!("-I {} run {STORE}", script.display())))[0];
    let steps = project.log("run", "metrics.jsonl");
    let rewards = Json::from_iter(steps.iter().map(|row| json!([row["step"], row["reward"]])));
    let evaluated = json!([[0, 0.0], [2, 0.0], [3, 0.0]]);
    let completion = &project.log("run", "rollouts.jsonl")[0]["messages"][1]["content"];

    let [mlflow] = &found["mlflow"].as_array().unwrap()[..] else { panic!("{found}") };
    assert_eq!([&mlflow["status"], &mlflow["params"]["train.lr"]], ["FINISHED", "0.01"]);
    assert_eq!(mlflow["metrics"]["train/reward"], rewards);
    assert_eq!(mlflow["metrics"]["eval/pass_at_1"], evaluated);
    assert_eq!(&mlflow["samples"]["completions"][0]["completion"], completion);

    let [first, resumed] = &found["wandb"].as_array().unwrap()[..] else { panic!("{found}") };
    assert_eq!([&first["id"], &first["project"]], [&resumed["id"], &json!("mine")]);
    assert!(first["config"]["train.lr"] == 0.01 && resumed["exit_code"] == 0, "{found}");
    let history = |name: &str| {
        let rows = [first, resumed].into_iter().flat_map(|run| run["history"].as_array().unwrap());
        Json::from_iter(rows.filter_map(|row| Some(json!([row["step"], row.get(name)?.as_f64()]))))
    };
    assert_eq!([history("train/reward"), history("eval/pass@1")], [rewards, evaluated]);
    assert_eq!(&first["tables"][0]["data"][0][2], completion);
}

#[test]
fn a_missing_client_is_refused_before_the_run_begins() {
    let project = Project::new();
    let train = r#"train tiny.toml --out run --set train.report_to=["wandb"]"#;
    succeeded(project.command_of("python3", "-m venv --without-pip bare").output().unwrap());
    for (python, words) in [("bare/bin/python", "-m pip install wandb"), ("no", "cannot run no")] {
        project.write(".env", &format!("TEMPER_PYTHON={python}"));
        assert!(project.fail(2, train).contains(words) && !project.path("run").exists());
    }
}
