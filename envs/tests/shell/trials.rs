//! Reading tasks as a user does, and running them with the baselines or with given commands.

use std::path::{Path, PathBuf};

use anyhow::Result;
use envs::Baseline;
use rlcore::{BadInput, Config, Seed, Task, TaskSource, Toolchains, Trace, Verdict};
use serde_json::json;
use tempfile::TempDir;

use crate::scripted;

pub const HARBOR: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/harbor");

const DONE: &str = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT";

/// Tasks with no image still run in Landlock.
pub fn config() -> Config {
    let sandbox =
        ["sandbox.use=container", "sandbox.container.warm=0", "sandbox.container.network=host"];
    scripted::config(
        &[&sandbox[..], &["env.use=bash", "env.bash.turns=2", "sampling.max_new_tokens=3000"]]
            .concat(),
    )
}

pub fn read(path: impl AsRef<Path>) -> Result<Vec<Task>> {
    let settings = json!({ "path": path.as_ref() });
    config().build_named::<dyn TaskSource>("dataset", settings)?.known().collect()
}

pub fn one(path: impl AsRef<Path>) -> Task {
    read(path).unwrap().remove(0)
}

pub fn fixture(name: &str) -> Task {
    one(Path::new(HARBOR).join(name))
}

/// The message of an error that must be the user's.
#[track_caller]
pub fn refusal<T: std::fmt::Debug>(result: Result<T>) -> String {
    let error = result.unwrap_err();
    assert!(error.is::<BadInput>(), "not bad input: {error:#}");
    format!("{error:#}")
}

pub fn write(folder: &Path, files: &[(&str, &str)]) -> PathBuf {
    for (name, text) in files {
        let path = folder.join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    folder.into()
}

/// A Harbor task with no image, and `files` over its own. No other test's has the same content.
pub fn made(files: &[(&str, &str)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let own = [("task.toml", ""), ("instruction.md", "Do it."), ("tests/test.sh", "exit 1")];
    write(folder.path(), &own);
    write(folder.path(), &[("README.md", folder.path().to_str().unwrap())]);
    write(folder.path(), files);
    folder
}

pub async fn trial(task: &Task, by: Baseline) -> Result<envs::Trial> {
    envs::trial(&config(), &Toolchains::new(&config())?, task, by).await
}

pub async fn flaw(task: &Task) -> Option<String> {
    let found = envs::find_flaw(&config(), &Toolchains::new(&config()).unwrap(), task).await;
    found.unwrap_or_else(|error| panic!("{}: {error:#}", task.id))
}

/// An agent that runs one command in each step. The error is a fault's message.
pub async fn attempt(task: &Task, commands: &[&str]) -> Result<Trace, String> {
    let replies = commands.iter().flat_map(|command| [command, DONE]);
    let replies = Vec::from_iter(replies.map(|command| format!("```bash\n{command}\n```")));
    let runner = scripted::runner(&config(), &Vec::from_iter(replies.iter().map(String::as_str)));
    let episode = runner.episode(task, &config().sampling, Seed(0)).await.unwrap();
    episode.map(|mut episode| episode.traces.remove(0)).map_err(|fault| fault.message)
}

/// The verdict, and all that the agent was told after its first command.
pub async fn act(task: &Task, commands: &[&str]) -> (Verdict, String) {
    let trace =
        attempt(task, commands).await.unwrap_or_else(|fault| panic!("{commands:?}: {fault}"));
    let told = scripted::told(&trace).concat();
    (trace.verdict.unwrap(), told)
}

pub async fn score(task: &Task, commands: &[&str]) -> f64 {
    act(task, commands).await.0.score.unwrap()
}
