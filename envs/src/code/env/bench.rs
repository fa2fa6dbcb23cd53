//! The timed workload: prompts of one exact length, and random rewards so that no group has
//! zero variance.
//!
//! The prompts are consecutive windows of the bundled training prompts, as in the TRL baseline.

use std::sync::OnceLock;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use rlcore::{
    Context, Env, Episode, Json, Message, Plugin, Reward, Rollout, Seed, Stateful, Task,
    TaskSource, bad_input, ensure_input,
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::data::source::{self, spool};

const KIND: &str = "bench";
const WINDOWS: usize = 12;
const MAX_PROMPT_TOKENS: usize = 1 << 20;

/// The baseline's wording. It ignores `prompt.template`, so that timings stay comparable.
const SUFFIX: &str = " Reply with only the code.";

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct WindowsConfig {}

/// Yields the numbers of the windows; only the env has a tokenizer to cut them with.
struct Windows {
    tasks: Vec<Task>,
    position: usize,
}

#[derive(Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct BenchConfig {
    /// The exact length of each prompt. Use the `bench` env with the `bench` tasks and the `random`
    /// reward, to time a step without running code.
    prompt_tokens: usize,
}

struct Bench {
    prompt_tokens: usize,
    text: String,
    /// Tokenized once, to keep that out of the timed steps.
    ids: OnceLock<Vec<u32>>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Random {}

rlcore::register!(dyn TaskSource, "bench", WindowsConfig);
rlcore::register!(dyn Env, "bench", BenchConfig);
rlcore::register!(dyn Reward, "random", Random);

impl Plugin<dyn TaskSource> for WindowsConfig {
    fn build(self, _: &Context) -> Result<Box<dyn TaskSource>> {
        let task = |index| Task::new(format!("bench-{index}"), KIND, "", json!({"window": index}));
        Ok(Box::new(Windows { tasks: (0..WINDOWS).map(task).collect(), position: 0 }))
    }
}

#[async_trait]
impl TaskSource for Windows {
    async fn next(&mut self, _: Seed) -> Result<Option<Task>> {
        let task = self.tasks[self.position].clone();
        self.position = (self.position + 1) % WINDOWS;
        Ok(Some(task))
    }

    fn known(&self) -> Box<dyn Iterator<Item = Result<Task>> + Send + '_> {
        Box::new(self.tasks.iter().cloned().map(Ok))
    }
}

impl Stateful for Windows {
    fn save(&self) -> Result<Json> {
        Ok(self.position.into())
    }

    fn restore(&mut self, state: Json) -> Result<()> {
        self.position = window(&state)
            .ok_or_else(|| bad_input!("the checkpoint holds no position in the `bench` tasks"))?;
        Ok(())
    }
}

impl Default for BenchConfig {
    fn default() -> Self {
        Self { prompt_tokens: 128 }
    }
}

impl Plugin<dyn Env> for BenchConfig {
    fn check(&mut self) -> Result<()> {
        ensure_input!(
            (1..=MAX_PROMPT_TOKENS).contains(&self.prompt_tokens),
            "`prompt_tokens` is {}, but must be from 1 to {MAX_PROMPT_TOKENS}",
            self.prompt_tokens
        );
        Ok(())
    }

    fn build(self, _: &Context) -> Result<Box<dyn Env>> {
        let prompts = spool::read(source::TRAIN)?.into_iter().map(|task| task.prompt + SUFFIX);
        let text = prompts.collect::<Vec<_>>().join(" ");
        Ok(Box::new(Bench { prompt_tokens: self.prompt_tokens, text, ids: OnceLock::new() }))
    }
}

#[async_trait]
impl Env for Bench {
    async fn run(&self, cx: &Rollout<'_>, task: &Task) -> Result<Episode> {
        let mut chat = cx.chat("solver", None);
        chat.complete(self.prompt(cx, task)?).await?;
        Ok(Episode::new(vec![chat.finish()]))
    }

    fn check(&self, cx: &Rollout<'_>, task: &Task) -> Result<Vec<Message>> {
        let len = self.prompt(cx, task)?.len();
        let limit = cx.template().context_len();
        ensure_input!(
            len < limit,
            "`env.bench.prompt_tokens` is {len}, but must be below the model's context of {limit}"
        );
        Ok(Vec::new())
    }
}

impl Bench {
    fn prompt(&self, cx: &Rollout<'_>, task: &Task) -> Result<Vec<u32>> {
        let index =
            window(&task.spec["window"]).filter(|_| task.kind == KIND).ok_or_else(|| {
                bad_input!("the `bench` env runs only its own tasks. Set `tasks.use` to `bench`")
            })?;
        let ids = match self.ids.get() {
            Some(ids) => ids,
            None => {
                let ids = cx.template().encode(&self.text)?;
                ensure!(!ids.is_empty(), "the tokenizer gave no tokens for the benchmark's text");
                self.ids.get_or_init(|| ids)
            }
        };
        let start = index * self.prompt_tokens;
        Ok((start..start + self.prompt_tokens).map(|at| ids[at % ids.len()]).collect())
    }
}

impl Plugin<dyn Reward> for Random {
    fn build(self, _: &Context) -> Result<Box<dyn Reward>> {
        Ok(Box::new(self))
    }
}

#[async_trait]
impl Reward for Random {
    async fn score(
        &self,
        cx: &Rollout<'_>,
        _: &Task,
        _: &Episode,
        trace: usize,
    ) -> Result<Option<f32>> {
        Ok(Some(cx.seed().child("random reward", trace as u64).uniform() as f32))
    }
}

fn window(json: &Json) -> Option<usize> {
    usize::deserialize(json).ok().filter(|index| *index < WINDOWS)
}
