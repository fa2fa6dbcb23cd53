//! `temper grade`. It plays the real env and rewards, with a given text in place of the model.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use async_trait::async_trait;
use experiments::print;
use futures::{StreamExt, stream};
use rlcore::{
    Adapter, Completion, Episode, Fault, Json, Message, Request, Runner, Sampler, Seed, Stop, Task,
    Template, bad_input, text, unknown_name,
};
use serde::Deserialize;
use serde_json::json;

use crate::options::{Settings, for_stdout};

#[derive(clap::Args)]
pub struct Args {
    /// A JSON Lines file of tasks
    #[arg(long, value_name = "PATH")]
    tasks: String,
    /// JSON Lines, each with task_id, completion and optionally language
    #[arg(long, value_name = "FILE")]
    completions: PathBuf,
    #[command(flatten)]
    settings: Settings,
    /// Print {task_id, status, passed, total, reward} for each row
    #[arg(long)]
    json: bool,
}

#[derive(Deserialize)]
struct Row {
    /// Text, or a number.
    task_id: Json,
    completion: String,
    language: Option<String>,
}

tokio::task_local! {
    /// The completion that the episode in play is answered with.
    static ANSWER: String;
}

/// A model whose tokens are characters, and which says only [`ANSWER`].
struct Replay;

impl Args {
    pub fn run(self) -> Result<()> {
        let config = self.settings.config(&[])?;
        let tasks = rltrain::load_tasks(&config, &self.tasks)?;
        let by_id: HashMap<&str, &Task> =
            tasks.iter().map(|task| (task.id.as_str(), task)).collect();
        let rows = text::read_rows::<Row>(&self.completions)?;
        rlcore::ensure_input!(!rows.is_empty(), "{} has no rows", self.completions.display());
        let runner = Runner::new(&config, Arc::new(Replay), Arc::new(Replay))?;
        let place = |line: &usize| format!("{}, line {line}", self.completions.display());
        tokio::runtime::Runtime::new()?.block_on(async {
            for (line, row) in &rows {
                row.task(&by_id)
                    .and_then(|task| runner.check_task(&task))
                    .with_context(|| place(line))?;
            }
            let asked: HashSet<String> = rows.iter().map(|(_, row)| row.id()).collect();
            let asked = tasks.iter().filter(|task| asked.contains(&task.id));
            runner.check(&asked.cloned().collect::<Vec<_>>()).await?;
            let grade = async |(line, row): &(usize, Row)| {
                let (task, seed) =
                    (row.task(&by_id)?, Seed(config.seed).child("row", *line as u64));
                let played = ANSWER
                    .scope(row.completion.clone(), runner.episode(&task, &config.sampling, seed))
                    .await?;
                anyhow::Ok(result(&row.task_id, &played))
            };
            let mut results = stream::iter(&rows).map(&grade).buffered(config.train.concurrency);
            while let Some(row) = results.next().await.transpose()? {
                let line = if self.json { row.to_string() } else { for_stdout(&summary(&row)) };
                print(format_args!("{line}\n"))?;
            }
            Ok(())
        })
    }
}

impl Row {
    fn id(&self) -> String {
        self.task_id.as_str().map_or_else(|| self.task_id.to_string(), str::to_owned)
    }

    fn task(&self, by_id: &HashMap<&str, &Task>) -> Result<Task> {
        let id = self.id();
        let Some(&task) = by_id.get(id.as_str()) else {
            let mut ids: Vec<_> = by_id.keys().collect();
            ids.sort_unstable();
            return Err(bad_input!("{}", unknown_name("task", &id, ids)));
        };
        let mut task = task.clone();
        // As in training, a task that names its language is answered in that one.
        let language = self
            .language
            .as_deref()
            .filter(|name| !name.trim().is_empty() && task.spec["language"].is_null());
        if let Some((language, spec)) = language.zip(task.spec.as_object_mut()) {
            spec.insert("language".into(), language.into());
        }
        Ok(task)
    }
}

fn result(task_id: &Json, played: &Result<Episode, Fault>) -> Json {
    let trace = played.as_ref().ok().and_then(|episode| episode.traces.first());
    match trace.and_then(|trace| Some((trace, trace.verdict.as_ref()?))) {
        Some((trace, verdict)) => json!({
            "task_id": task_id,
            "status": verdict.status,
            "passed": verdict.passed,
            "total": verdict.total,
            "reward": trace.reward,
            "scores": trace.scores,
            "detail": verdict.detail,
        }),
        None => json!({
            "task_id": task_id,
            "status": "fault",
            "passed": 0,
            "total": 0,
            "reward": null,
            "detail": played.as_ref().err().map_or("the env ran no test", |fault| &fault.message),
        }),
    }
}

fn summary(row: &Json) -> String {
    let reward = row["reward"].as_f64().map_or("none".into(), |reward| format!("{reward:.3}"));
    let status = row["status"].as_str().unwrap_or("");
    format!(
        "{}: {status}, {} of {} passed, reward {reward}",
        row["task_id"], row["passed"], row["total"]
    )
}

#[async_trait]
impl Sampler for Replay {
    async fn sample(&self, _: Request) -> Result<Completion> {
        let ids = ANSWER.try_with(|answer| self.encode(answer))??;
        let logprobs = vec![0.0; ids.len()];
        Ok(Completion::new(ids, logprobs, 0, Stop::Token))
    }

    async fn load(&self, _: &Adapter, _: u64) -> Result<()> {
        Ok(())
    }
}

impl Template for Replay {
    fn render(&self, _: &[Message]) -> Result<Vec<u32>> {
        Ok(Vec::new())
    }

    fn extend(&self, _: &[Message], _: &[u32], _: &[Message]) -> Result<Vec<u32>> {
        Ok(Vec::new())
    }

    fn parse(&self, sampled: &[u32]) -> Result<Message> {
        Ok(Message::assistant(
            sampled.iter().filter_map(|id| char::from_u32(*id)).collect::<String>(),
        ))
    }

    fn encode(&self, text: &str) -> Result<Vec<u32>> {
        Ok(text.chars().map(u32::from).collect())
    }

    fn context_len(&self) -> usize {
        usize::MAX
    }
}
