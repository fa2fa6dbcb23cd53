//! A model that says what it is told to, in real envs and sandboxes.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use anyhow::{Context as _, Result};
use async_trait::async_trait;
use rlcore::config::Sources;
use rlcore::*;
use serde_json::json;

/// One token for each character, and 0 to end a reply.
struct Script(Mutex<VecDeque<String>>);

pub fn config(settings: &[&str]) -> Config {
    let all = settings.iter().try_fold(Sources::default(), |all, one| all.assign(one));
    all.unwrap().resolve().unwrap()
}

pub fn task(row: &Json) -> Task {
    let file = tempfile::Builder::new().suffix(".jsonl").tempfile().unwrap();
    std::fs::write(file.path(), row.to_string()).unwrap();
    let source =
        config(&[]).build_named::<dyn TaskSource>("dataset", json!({ "path": file.path() }));
    source.unwrap().known().next().unwrap().unwrap()
}

pub fn runner(config: &Config, replies: &[&str]) -> Runner {
    let script = Arc::new(Script(Mutex::new(replies.iter().map(|&reply| reply.into()).collect())));
    Runner::new(config, script.clone(), script).unwrap()
}

/// The scored episode in which the model gives `replies`. Asking for more is a fault.
pub async fn attempt(settings: &[&str], row: &Json, replies: &[&str]) -> Result<Episode, Fault> {
    let config = config(&[&["sampling.max_new_tokens=500"], settings].concat());
    runner(&config, replies).episode(&task(row), &config.sampling, Seed(0)).await.unwrap()
}

pub async fn roll_out(settings: &[&str], row: &Json, replies: &[&str]) -> Trace {
    attempt(settings, row, replies).await.unwrap().traces.remove(0)
}

/// What the model was told after its first reply.
pub fn told(trace: &Trace) -> Vec<&str> {
    let later = trace.messages.iter().skip_while(|message| message.role != "assistant");
    later.filter(|message| message.role != "assistant").map(|message| &*message.content).collect()
}

#[async_trait]
impl Sampler for Script {
    async fn sample(&self, request: Request) -> Result<Completion> {
        let room = self.context_len().saturating_sub(request.ids.len());
        let reply = self.0.lock().unwrap().pop_front().context("the script has ended")?;
        let mut ids = self.encode(&format!("{reply}\0"))?;
        ids.truncate(request.sampling.max_new_tokens.min(room));
        let stop = if ids.last() == Some(&0) { Stop::Token } else { Stop::Length };
        Ok(Completion::new(ids.clone(), vec![-1.0; ids.len()], 0, stop))
    }

    async fn load(&self, _: &Adapter, _: u64) -> Result<()> {
        Ok(())
    }
}

impl Template for Script {
    fn render(&self, messages: &[Message]) -> Result<Vec<u32>> {
        self.encode(
            &messages.iter().map(|message| format!("{}\0", message.content)).collect::<String>(),
        )
    }

    fn extend(&self, _: &[Message], sampled: &[u32], new: &[Message]) -> Result<Vec<u32>> {
        let end = (sampled.last() != Some(&0)).then_some(0);
        Ok(end.into_iter().chain(self.render(new)?).collect())
    }

    fn parse(&self, sampled: &[u32]) -> Result<Message> {
        let text = sampled.iter().filter(|id| **id != 0).filter_map(|id| char::from_u32(*id));
        Ok(Message::assistant(text.collect::<String>()))
    }

    fn encode(&self, text: &str) -> Result<Vec<u32>> {
        Ok(text.chars().map(u32::from).collect())
    }

    fn context_len(&self) -> usize {
        8000
    }
}
