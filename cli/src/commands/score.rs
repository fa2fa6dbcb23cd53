//! `temper score`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use rlcore::{Json, Message, Template, Weights, bad_input, ensure_input, text, token_count};
use rltrain::{Batch, Policy, Sequence};
use serde::Deserialize;
use serde_json::json;

use crate::commands::options::Model;
use crate::output::print_result;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    model: Model,
    /// JSON Lines, each with completion_ids, and prompt_ids or messages
    file: PathBuf,
    /// Print {prompt_ids, logprobs} for each row
    #[arg(long)]
    json: bool,
}

#[derive(Deserialize)]
struct Row {
    prompt_ids: Option<Vec<u32>>,
    messages: Option<Vec<Message>>,
    tools: Option<Vec<Json>>,
    completion_ids: Vec<u32>,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let config = self.model.config("sampling.temperature", &[])?;
        let temperature = config.sampling.temperature;
        ensure_input!(temperature > 0.0, "log-probs need a temperature above 0");
        let rows = text::read_rows::<Row>(&self.file)?;
        ensure_input!(!rows.is_empty(), "{} has no rows", self.file.display());
        let policy = config.build::<dyn Policy>()?;
        let template = policy.template();
        let place = |line: usize| format!("{}, line {line}", self.file.display());
        let prompts = rows
            .iter()
            .map(|(line, row)| row.prompt(template.as_ref()).with_context(|| place(*line)));
        let prompts = prompts.collect::<Result<Vec<_>>>()?;
        for ((line, row), prompt) in rows.iter().zip(prompts) {
            let batch = Batch::new(&[Sequence::new(&prompt, &row.completion_ids)?], temperature);
            // With no adapter given, the reference is the base model.
            let logprobs =
                policy.logprobs(&batch, Weights::Reference).with_context(|| place(*line))?;
            let logprobs = batch.by_sequence(&logprobs).concat();
            let sum: f32 = logprobs.iter().sum();
            let text = format!("line {line}: {} tokens, log-prob {sum:.4}", logprobs.len());
            print_result(self.json, json!({ "prompt_ids": prompt, "logprobs": logprobs }), text)?;
        }
        Ok(())
    }
}

impl Row {
    fn prompt(&self, template: &dyn Template) -> Result<Vec<u32>> {
        let ids = match (&self.messages, &self.prompt_ids) {
            (_, Some(ids)) => ids.clone(),
            (Some(messages), None) => {
                let mut messages = messages.clone();
                messages.iter_mut().for_each(|one| one.role = one.role.trim().to_lowercase());
                match &self.tools {
                    Some(tools) => template.render_with_tools(&messages, tools)?,
                    None => template.render(&messages)?,
                }
            }
            (None, None) => return Err(bad_input!("the row needs `prompt_ids` or `messages`")),
        };
        ensure_input!(!ids.is_empty(), "the prompt needs at least one token");
        let (len, context) = (ids.len() + self.completion_ids.len(), template.context_len());
        ensure_input!(
            len <= context,
            "the row has {} tokens, more than the model's context of {context}",
            token_count(len, context)
        );
        Ok(ids)
    }
}
