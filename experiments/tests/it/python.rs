//! The Python module. Its own tests are in `python/tests`.

use std::path::Path;
use std::process::Command;

use crate::{CLIENTS, Project, succeeded};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../python");

/// With the module, and with the command as pip would install it.
fn python(project: &Project, program: &str) -> Command {
    let mut command = project.command_of(program, "-B");
    let ours = Path::new(env!("CARGO_BIN_EXE_temper")).parent().unwrap();
    let path = format!("{}:{}", ours.display(), std::env::var("PATH").unwrap());
    command.env("PATH", path).env("PYTHONPATH", format!("{FOLDER}:{FOLDER}/tests"));
    command.env("PYTHONDONTWRITEBYTECODE", "1").env("TEMPER_DEVICE", "cpu");
    command
}

fn passes(class: &str) {
    let project = Project::new();
    let name = format!("test_module.{class}");
    succeeded(python(&project, "python3").args(["-m", "unittest", &name]).output().unwrap());
}

#[test]
fn it_trains_with_trls_reward_functions() {
    passes("Training");
}

#[test]
fn it_evaluates() {
    passes("Evaluation");
}

#[test]
fn it_grades_for_other_trainers() {
    passes("Grading");
}

#[test]
#[ignore = "needs datasets and Jupyter"]
fn the_notebook_runs() {
    let project = Project::new();
    let mut notebook = python(&project, CLIENTS);
    let shown = succeeded(notebook.args(["-m", "run_notebook"]).output().unwrap());
    assert!(shown.contains("step 2/2") && shown.contains("'brevity': -0."), "{shown}");
    let steps = project.log("runs/run-1", "metrics.jsonl");
    assert!(steps.iter().any(|step| step["rewards"]["grade"].as_f64() > Some(0.0)), "{steps:?}");
}
