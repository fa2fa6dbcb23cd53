//! The teacher, wherever it runs, and which one a run has.

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use rlcore::{Config, LocalModels, OpenContext, Seed};
use temper_model_servers::{self as servers, Refusal, Reply, Usage};

use super::local::LocalTeacher;

/// A chat model that writes problems. Its calls may overlap.
#[async_trait]
pub(super) trait Teacher: Send + Sync {
    /// An error means that no question can succeed.
    async fn ask(&self, question: &Question<'_>) -> Result<Result<Reply, Refusal>>;

    /// What the problems' `teacher` label says.
    fn name(&self) -> &str;

    fn usage(&self) -> Usage;

    /// Counts on from the usage of an earlier process.
    fn resume(&self, earlier: Usage);

    /// `None` for a model in this process.
    fn server(&self) -> Option<&servers::Teacher>;
}

/// A message, with what only a model in this process is held to.
pub(super) struct Question<'a> {
    pub message: servers::Question<'a>,
    /// How the reply starts, and a regular expression for the rest. The message describes it too.
    pub form: Option<(&'a str, &'a str)>,
    pub seed: Seed,
}

struct ServerTeacher {
    client: servers::Teacher,
    name: String,
}

/// The teacher that `model.teacher` names. With none, it is the server if that is named or running,
/// and otherwise the model in training. A run that began with a server waits for it.
pub(super) async fn choose(config: &Config, cx: &OpenContext<'_>) -> Result<Arc<dyn Teacher>> {
    let mut name = config.model.teacher.as_str();
    if name.is_empty() {
        let client = servers::Teacher::new(&config.oai)?;
        if config.names_teacher_server() || cx.resumes || client.is_listening().await {
            return Ok(Arc::new(ServerTeacher { client, name: config.oai.model.clone() }));
        }
        tracing::info!("no teacher is named or running, so the model writes its own problems");
        name = LocalModels::OWN;
    }
    let label = if name == LocalModels::OWN { &config.model.name } else { name };
    Ok(Arc::new(LocalTeacher::new(cx.models.request(name), label, &config.oai)))
}

impl<'a> Question<'a> {
    /// A question that is answered in free text.
    pub fn new(text: &'a str, seed: Seed) -> Self {
        Self { message: servers::Question::new(text), form: None, seed }
    }
}

#[async_trait]
impl Teacher for ServerTeacher {
    async fn ask(&self, question: &Question<'_>) -> Result<Result<Reply, Refusal>> {
        self.client.ask(&question.message).await
    }

    fn name(&self) -> &str {
        &self.name
    }

    fn usage(&self) -> Usage {
        self.client.usage()
    }

    fn resume(&self, earlier: Usage) {
        self.client.resume(earlier);
    }

    fn server(&self) -> Option<&servers::Teacher> {
        Some(&self.client)
    }
}
