//! `temper grade`. It runs the real env and rewards, with a given text in place of the model.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use envs::Completions;
use futures::TryStreamExt;
use rlcore::signals::unless_stopped;
use rlcore::{
    Adapter, Completion, Json, Message, Request, Runner, Sampler, Seed, Stop, TaskSize, Template,
};
use rltrain::{PassRate, Sample};

use crate::commands::options::Settings;
use crate::output::{print, print_result};

#[derive(clap::Args)]
pub struct Args {
    /// A file or folder of tasks, or a Hub dataset
    #[arg(long, value_name = "PATH")]
    tasks: String,
    /// JSON Lines or a JSON array. Each row has task_id, and completion or a whole solution
    #[arg(long, value_name = "FILE")]
    completions: PathBuf,
    #[command(flatten)]
    settings: Settings,
    /// Print {task_id, status, passed, total, reward} for each row
    #[arg(long)]
    json: bool,
}

/// All rows together.
#[derive(Default)]
struct Total {
    /// For each task, the completions that passed and those that were tested.
    by_task: BTreeMap<String, (usize, usize)>,
    statuses: BTreeMap<String, usize>,
    rows: usize,
    scored: usize,
    reward_sum: f64,
}

tokio::task_local! {
    /// The completion that the current episode is given.
    static COMPLETION: String;
}

/// A model that says only [`COMPLETION`].
struct Replay {
    /// Loaded only if a reward counts tokens. Without it, they are characters.
    tokenizer: Option<Arc<dyn Template>>,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let config = self.settings.config_for_any_language()?;
        let counts_tokens =
            config.values()?.get("rewards.length.weight").is_some_and(|weight| *weight != 0.0);
        let tokenizer = counts_tokens.then(|| models::template(&config.model)).transpose()?;
        let replay = Arc::new(Replay { tokenizer });
        let runner = &Arc::new(Runner::new(&config, replay.clone(), replay)?);
        let runtime = tokio::runtime::Runtime::new()?;
        runtime.spawn(find_toolchain(runner.clone()));
        let completions = Completions::read(&self.completions, &self.tasks)?;
        runtime.block_on(unless_stopped(runner.check_each(completions.tasks())))?;
        let sampling = &config.sampling;
        let jobs = completions.into_rows().zip(1..).map(|(row, number)| {
            let row = row?;
            let seed = Seed(config.seed).child("row", number);
            let size = TaskSize::of(&row.task);
            let job = async move {
                let episode =
                    COMPLETION.scope(row.reply, runner.episode(&row.task, sampling, seed));
                Ok((row.task_id, Sample::new(&row.task.id, 0, episode.await?)))
            };
            Ok((size, job))
        });
        let mut total = Total::default();
        runtime.block_on(unless_stopped(async {
            let mut graded = pin!(runner.in_order(jobs));
            while let Some((task_id, sample)) = graded.try_next().await? {
                let mut row = sample.outcome();
                row["task_id"] = task_id;
                total.add(&sample, status(&row));
                print_result(self.json, &row, summary(&row))?;
            }
            Ok(())
        }))?;
        if self.json {
            // Scripts pair stdout's lines with their rows.
            tracing::info!("{total}");
            return Ok(());
        }
        print(format_args!("{total}\n"))
    }
}

impl Total {
    fn add(&mut self, sample: &Sample, status: &str) {
        self.rows += 1;
        *self.statuses.entry(status.into()).or_default() += 1;
        if let Some(has_passed) = sample.passed {
            let (passed, tested) = self.by_task.entry(sample.task_id.clone()).or_default();
            *passed += usize::from(has_passed);
            *tested += 1;
        }
        if let Some(reward) = sample.reward {
            self.scored += 1;
            self.reward_sum += f64::from(reward);
        }
    }
}

impl fmt::Display for Total {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let statuses = self.statuses.iter().map(|(status, count)| format!("{count} {status}"));
        write!(f, "total: {} completions ({})", self.rows, Vec::from_iter(statuses).join(", "))?;
        let by_task =
            self.by_task.iter().map(|(id, (passed, tested))| (id.clone(), *passed, *tested));
        if let Some(rate) = PassRate::estimate(&Vec::from_iter(by_task), 1) {
            write!(f, ", {rate} over {} tasks", self.by_task.len())?;
        }
        if self.scored > 0 {
            write!(f, ", mean reward {:.3}", self.reward_sum / self.scored as f64)?;
        }
        Ok(())
    }
}

/// Finds the likeliest toolchain while the files are read. If it is needed, its check reports a failure.
async fn find_toolchain(runner: Arc<Runner>) {
    let first = runner.toolchains().enabled().next();
    if let Some((_, executor)) = first {
        executor.describe().await.ok();
    }
}

fn status(row: &Json) -> &str {
    row["status"].as_str().unwrap_or("untested")
}

fn summary(row: &Json) -> String {
    let reward = row["reward"].as_f64().map_or("none".into(), |reward| format!("{reward:.3}"));
    format!(
        "{}: {}, {} of {} passed, reward {reward}",
        row["task_id"],
        status(row),
        row["passed"],
        row["total"]
    )
}

#[async_trait]
impl Sampler for Replay {
    async fn sample(&self, _: Request) -> Result<Completion> {
        let mut ids = COMPLETION.try_with(|text| self.encode(text))??;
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
        Ok(COMPLETION.try_with(|text| Message::assistant(text))?)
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
