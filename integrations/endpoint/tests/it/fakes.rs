//! A model that says what it is told to.

use anyhow::Result;
use async_trait::async_trait;
use rlcore::{Adapter, Completion, Message, Request, Sampler, Stop, Template};

pub struct Says(pub String);

/// One token for each character.
pub struct Characters;

#[async_trait]
impl Sampler for Says {
    async fn sample(&self, _: Request) -> Result<Completion> {
        let ids = Characters.encode(&self.0)?;
        let logprobs = vec![-1.0; ids.len()];
        Ok(Completion::new(ids, logprobs, 0, Stop::Token))
    }

    async fn load(&self, _: &Adapter, _: u64) -> Result<()> {
        Ok(())
    }
}

impl Template for Characters {
    fn render(&self, messages: &[Message]) -> Result<Vec<u32>> {
        self.encode(&messages.iter().map(|message| message.content.as_str()).collect::<String>())
    }

    fn extend(&self, _: &[Message], _: &[u32], new: &[Message]) -> Result<Vec<u32>> {
        self.render(new)
    }

    fn parse(&self, sampled: &[u32]) -> Result<Message> {
        Ok(Message::assistant(decode(sampled)))
    }

    fn encode(&self, text: &str) -> Result<Vec<u32>> {
        Ok(text.chars().map(u32::from).collect())
    }

    fn context_len(&self) -> usize {
        2048
    }
}

fn decode(ids: &[u32]) -> String {
    ids.iter().map(|id| char::from_u32(*id).unwrap()).collect()
}
