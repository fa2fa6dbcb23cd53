//! A teacher in this process, whose replies are held to their grammar.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use async_trait::async_trait;
use rlcore::config::Oai;
use rlcore::{Grammar, LocalModel, Message, Request, Sampling};
use temper_model_servers::{self as servers, Refusal, Reply, Usage};

use super::client::{Question, Teacher};

/// A reply to one short step that goes on for longer is stuck.
const MAX_STEP_TOKENS: usize = 256;
const MAX_REPEATED_TOKENS: usize = 96;

pub(super) struct LocalTeacher {
    model: Arc<LocalModel>,
    name: String,
    settings: Oai,
    usage: Mutex<Usage>,
}

impl LocalTeacher {
    /// Of `settings`, it takes the temperature and the limits on tokens.
    pub fn new(model: Arc<LocalModel>, name: &str, settings: &Oai) -> Self {
        Self { model, name: name.into(), settings: settings.clone(), usage: Mutex::default() }
    }

    fn counts(&self) -> MutexGuard<'_, Usage> {
        self.usage.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[async_trait]
impl Teacher for LocalTeacher {
    async fn ask(&self, question: &Question<'_>) -> Result<Result<Reply, Refusal>> {
        self.counts().admit(self.settings.token_budget)?;
        let template = self.model.template()?;
        let (start, regex) = question.form.unzip();
        let start = start.unwrap_or_default();
        // A reply that has been started skips a reasoning model's thinking.
        let ids = template.render_prefilled(&[Message::user(question.message.text)], start)?;
        let prompt_tokens = ids.len();
        if prompt_tokens >= template.context_len() {
            return Ok(Err(Refusal::overflow("the question fills the teacher's context")));
        }
        let mut sampling = Sampling::default();
        sampling.temperature = self.settings.temperature * question.message.temperature_scale;
        sampling.max_new_tokens = question.message.max_tokens.unwrap_or(self.settings.max_tokens);
        if regex.is_some() {
            sampling.max_new_tokens = sampling.max_new_tokens.min(MAX_STEP_TOKENS);
            sampling.max_repeated_tokens = MAX_REPEATED_TOKENS;
        }
        let mut request = Request::new(ids, sampling, question.seed);
        let schema = question.message.schema.cloned().map(Grammar::JsonSchema);
        request.grammar = regex.map(|regex| Grammar::Regex(regex.into())).or(schema);
        let completion = self.model.sample(request).await?;
        self.counts().tokens += (prompt_tokens + completion.ids.len()) as u64;
        let text = format!("{start}{}", template.parse(&completion.ids)?.content);
        Ok(Ok(Reply::new(text, completion.stop.is_cut())))
    }

    fn name(&self) -> &str {
        &self.name
    }

    fn usage(&self) -> Usage {
        *self.counts()
    }

    fn resume(&self, earlier: Usage) {
        *self.counts() = earlier;
    }

    fn server(&self) -> Option<&servers::Teacher> {
        None
    }
}
