//! `temper grade`. It plays the real env and rewards, with a given text in place of the model.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use async_trait::async_trait;
use futures::{StreamExt, stream};
use rlcore::{
    Adapter, Completion, Episode, Fault, Json, Message, Request, Runner, Sampler, Seed, Stop, Task,
    TaskSource, Template, bad_input, text, unknown_name,
};
use serde::Deserialize;
use serde_json::json;

use crate::commands::options::{Settings, for_stdout};
use crate::print;

#[derive(clap::Args)]
pub struct Args {
    /// A file or folder of tasks, or a Hub dataset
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

/// A model that says only [`ANSWER`].
struct Replay {
    /// Loaded only if a reward counts tokens. Without it, they are characters.
    tokenizer: Option<Arc<dyn Template>>,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let config = self.settings.config_for_any_language()?;
        let source =
            config.build_named::<dyn TaskSource>("dataset", json!({ "path": self.tasks }))?;
        let rows = text::read_rows::<Row>(&self.completions)?;
        rlcore::ensure_input!(!rows.is_empty(), "{} has no rows", self.completions.display());
        let asked: HashSet<String> = rows.iter().map(|(_, row)| row.id()).collect();
        let mut by_id = BTreeMap::new();
        for task in source.known() {
            let task = task?;
            by_id.insert(task.id.clone(), asked.contains(&task.id).then_some(task));
        }
        let counts_tokens =
            config.values()?.get("rewards.length.weight").is_some_and(|weight| *weight != 0.0);
        let tokenizer = counts_tokens.then(|| models::template(&config.model)).transpose()?;
        let replay = Arc::new(Replay { tokenizer });
        let runner = Runner::new(&config, replay.clone(), replay)?;
        let place = |line: &usize| format!("{}, line {line}", self.completions.display());
        tokio::runtime::Runtime::new()?.block_on(async {
            let (mut seen, mut tasks) = (HashSet::new(), Vec::new());
            for (line, row) in rows.iter().filter(|(_, row)| seen.insert((row.id(), &row.language)))
            {
                let checked =
                    row.task(&by_id).and_then(|task| runner.check_task(&task).map(|()| task));
                tasks.push(checked.with_context(|| place(line))?);
            }
            runner.check(&tasks).await?;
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

    fn task(&self, by_id: &BTreeMap<String, Option<Task>>) -> Result<Task> {
        let id = self.id();
        let Some(Some(task)) = by_id.get(&id) else {
            return Err(bad_input!("{}", unknown_name("task", &id, by_id.keys())));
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
        let mut ids = ANSWER.try_with(|answer| self.encode(answer))??;
        // It stands for the stop token.
        ids.push(0);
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

    fn parse(&self, _: &[u32]) -> Result<Message> {
        Ok(ANSWER.try_with(|answer| Message::assistant(answer))?)
    }

    fn encode(&self, text: &str) -> Result<Vec<u32>> {
        match &self.tokenizer {
            Some(tokenizer) => tokenizer.encode(text),
            None => Ok(text.chars().map(u32::from).collect()),
        }
    }

    fn context_len(&self) -> usize {
        usize::MAX
    }
}
