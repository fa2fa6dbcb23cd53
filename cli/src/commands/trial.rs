//! `temper trial`.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use envs::Baseline;
use futures::{StreamExt, stream};
use rlcore::{
    Config, Json, Runner, Seed, Task, Timings, Toolchains, Verdict, bad_input, ensure_input,
};
use rltrain::Policy;
use serde_json::json;

use crate::commands::options::Model;
use crate::commands::task_defaults::{dataset, with_task_defaults};
use crate::output::print_result;
use crate::process::block_on;

#[derive(clap::Args)]
pub struct Args {
    /// A Harbor task or dataset, or a file of SWE-bench or terminal rows. Without --config, they
    /// run in the `bash` env and the container sandbox, with 1024 tokens a turn
    path: String,
    /// Who works on the tasks
    #[arg(long, value_enum, ignore_case = true)]
    agent: Agent,
    #[command(flatten)]
    model: Model,
    /// Write each SWE-bench row's diff to this new file, as predictions in JSON Lines
    #[arg(long, value_name = "FILE")]
    predictions: Option<PathBuf>,
    /// Print {id, status, reward, timings, ...} for each task
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Agent {
    /// Runs the reference solution
    Oracle,
    /// Does nothing
    Nop,
    /// The model, in the `bash` env
    Bash,
}

impl Args {
    pub fn run(self) -> Result<()> {
        if let Some(path) = &self.predictions {
            ensure_input!(!path.exists(), "{} exists. Name a new file", path.display());
        }
        let resolve = with_task_defaults(|suggested| {
            self.model.suggesting(suggested, "sampling.temperature", &[])
        })?;
        let tasks = dataset(&self.path)?.known().collect::<Result<Vec<_>>>()?;
        if let Some(task) = tasks.iter().find(|task| !envs::is_shell_task(task)) {
            return Err(bad_input!(
                "task `{}` is solved with code, and not in a shell. Use `temper eval` or `temper tasks check`",
                task.id
            ));
        }
        let mut config = resolve(tasks.as_slice())?;
        // Every agent is graded as in an evaluation.
        config.shell_tasks.strict = false;
        let toolchains = Toolchains::new(&config)?;
        let policy =
            (self.agent == Agent::Bash).then(|| config.build::<dyn Policy>()).transpose()?;
        let runner = policy.as_ref().map(|policy| {
            let sampler = config.sampler(policy.sampler(), policy.template())?;
            Runner::with(toolchains.clone(), &config, sampler, policy.template())
        });
        let runner = runner.transpose()?;
        block_on(async {
            if let Some(runner) = &runner {
                runner.check(&tasks).await?;
            }
            let attempt = async |(index, task): (usize, &Task)| match &runner {
                Some(runner) => by_model(runner, &config, task, index).await,
                None => self.by_baseline(&toolchains, &config, task).await,
            };
            let rows = stream::iter(tasks.iter().enumerate()).map(&attempt);
            self.show(rows.buffered(config.train.concurrency), &config).await
        })
    }

    async fn by_baseline(
        &self,
        toolchains: &Toolchains,
        config: &Config,
        task: &Task,
    ) -> Result<Json> {
        let by = if self.agent == Agent::Oracle { Baseline::Oracle } else { Baseline::Nop };
        Ok(match envs::trial(config, toolchains, task, by).await {
            Ok(trial) => {
                let mut row = result(task, &trial.verdict, trial.timings);
                row["patch"] = trial.patch.into();
                row
            }
            Err(error) => fault(task, &format!("{error:#}")),
        })
    }

    /// Writes each row as it comes, so that a long trial which is stopped keeps its results.
    async fn show(
        &self,
        rows: impl futures::Stream<Item = Result<Json>>,
        config: &Config,
    ) -> Result<()> {
        let create = |path: &PathBuf| {
            File::create_new(path).with_context(|| format!("cannot write {}", path.display()))
        };
        let mut predictions = self.predictions.as_ref().map(create).transpose()?;
        let name = match self.agent {
            Agent::Oracle => "oracle",
            Agent::Nop => "nop",
            Agent::Bash => &config.model.name,
        };
        let mut rows = std::pin::pin!(rows);
        let (mut tasks, mut solved, mut faults) = (0, 0, 0);
        while let Some(mut row) = rows.next().await.transpose()? {
            let patch = row.as_object_mut().and_then(|row| row.shift_remove("patch"));
            if let Some((file, patch)) = predictions.as_mut().zip(patch.filter(Json::is_string)) {
                let row = json!({ "instance_id": row["id"], "model_name_or_path": name, "model_patch": patch });
                writeln!(file, "{row}").context("cannot write the predictions")?;
            }
            tasks += 1;
            solved += usize::from(row["status"] == "ok");
            faults += usize::from(row["status"] == "fault");
            print_result(self.json, &row, summary(&row))?;
        }
        tracing::info!("{solved} of {tasks} tasks are solved");
        ensure!(faults == 0, "{faults} of the tasks could not be run");
        Ok(())
    }
}

async fn by_model(runner: &Runner, config: &Config, task: &Task, index: usize) -> Result<Json> {
    let seed = Seed(config.seed).child("trial", index as u64);
    let episode = match runner.episode(task, &config.sampling, seed).await? {
        Ok(episode) => episode,
        Err(lost) => return Ok(fault(task, &lost.message)),
    };
    let tested = episode.traces.first().and_then(|trace| Some((trace, trace.verdict.as_ref()?)));
    let Some((trace, verdict)) = tested else { return Ok(fault(task, "the env ran no test")) };
    let mut row = result(task, verdict, episode.timings);
    trace.notes.iter().for_each(|(key, note)| row[key] = note.clone());
    (row["turns"], row["messages"]) = (trace.turns().count().into(), json!(trace.messages));
    Ok(row)
}

fn result(task: &Task, verdict: &Verdict, timings: Timings) -> Json {
    json!({
        "id": task.id,
        "status": verdict.status,
        "reward": verdict.score,
        "timings": timings,
        "rewards": verdict.rewards,
        "detail": verdict.detail,
    })
}

fn fault(task: &Task, detail: &str) -> Json {
    let timings = Timings::default();
    json!({ "id": task.id, "status": "fault", "reward": null, "timings": timings, "detail": detail })
}

fn summary(row: &Json) -> String {
    let text = |key: &str| row[key].as_str().unwrap_or_default();
    let Some(reward) = row["reward"].as_f64() else {
        return format!("{}: fault: {}", text("id"), text("detail"));
    };
    let phases = row["timings"].as_object().into_iter().flatten();
    let seconds: f64 = phases.filter_map(|(_, seconds)| seconds.as_f64()).sum();
    format!("{}: {}, reward {reward:.3}, {seconds:.1} s", text("id"), text("status"))
}
