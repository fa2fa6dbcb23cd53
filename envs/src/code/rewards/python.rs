//! The `python` reward: a function of the Python program that has started this run, called as TRL
//! calls it.

use anyhow::{Context as _, Result};
use async_trait::async_trait;
use rlcore::text::excerpt;
use rlcore::{
    BatchReward, Context, Episode, Json, Message, Plugin, Reward, Rollout, Task, Trace, caller,
    ensure_input,
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::data::source::ROW;

/// TRL passes a row's other columns by name.
const RESERVED: [&str; 3] = ["prompt", "completion", "completion_ids"];

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Python {
    /// One of the `reward_funcs` of `temper.train`, which sets this.
    function: String,
}

rlcore::register!(dyn Reward, "python", Python);

impl Plugin<dyn Reward> for Python {
    fn build(self, _: &Context) -> Result<Box<dyn Reward>> {
        ensure_input!(
            caller::is_present(),
            "the reward `{}` is a Python function. Pass it to `temper.train` or `temper.evaluate`, \
             in `reward_funcs`",
            excerpt(&self.function)
        );
        Ok(Box::new(self))
    }
}

#[async_trait]
impl Reward for Python {
    async fn score(
        &self,
        _: &Rollout<'_>,
        task: &Task,
        episode: &Episode,
        trace: usize,
    ) -> Result<Option<f32>> {
        Ok(self.score_all(&[(task, &episode.traces[trace])]).await?.pop())
    }

    fn as_batched(&self) -> Option<&dyn BatchReward> {
        Some(self)
    }
}

#[async_trait]
impl BatchReward for Python {
    async fn score_all(&self, batch: &[(&Task, &Trace)]) -> Result<Vec<f32>> {
        let request = json!({ "call": self.function, "arguments": arguments(batch) });
        let scores: Vec<Option<f32>> = serde_json::from_str(&caller::ask(request).await?)
            .context("the function gave no list of finite numbers")?;
        // As in TRL, `None` means that the function does not apply.
        Ok(scores.into_iter().map(Option::unwrap_or_default).collect())
    }
}

/// A list for each keyword, with an item for each trace.
fn arguments(batch: &[(&Task, &Trace)]) -> Json {
    let list = |item: &dyn Fn(&Task, &Trace) -> Json| {
        Json::from_iter(batch.iter().map(|(task, trace)| item(task, trace)))
    };
    let mut arguments = json!({
        "prompts": list(&|task, _| prompt(task)),
        "completions": list(&completion),
        "completion_ids": list(&|_, trace| trace.turns().flat_map(|turn| &turn.sampled).copied().collect()),
    });
    let rows = batch.iter().filter_map(|(task, _)| task.spec[ROW].as_object());
    for column in rows.flat_map(|row| row.keys()) {
        if !RESERVED.contains(&column.as_str()) && arguments.get(column).is_none() {
            arguments[column] = list(&|task, _| task.spec[ROW][column].clone());
        }
    }
    arguments
}

fn prompt(task: &Task) -> Json {
    match &task.spec[ROW]["prompt"] {
        Json::Null if task.messages.is_empty() => json!(task.prompt),
        Json::Null => json!(task.messages),
        given => given.clone(),
    }
}

/// The last reply as text, or for a conversation all messages from the model's first on.
fn completion(task: &Task, trace: &Trace) -> Json {
    if task.messages.is_empty() {
        return trace.last_reply().map_or("", |reply| &reply.content).into();
    }
    let is_reply = |message: &Message| message.role == "assistant";
    // The prompt may show replies as examples.
    let shown = task.messages.iter().filter(|message| is_reply(message)).count();
    let mut replies = (0..trace.messages.len()).filter(|at| is_reply(&trace.messages[*at]));
    json!(replies.nth(shown).map_or(&[][..], |first| &trace.messages[first..]))
}
