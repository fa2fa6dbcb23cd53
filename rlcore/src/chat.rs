//! Conversations that keep token ids as their record.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::UnboundedSender;

use crate::{
    Completion, Json, Keepsake, Request, Sampler, Sampling, Seed, Segment, Stop, ToolCall, Trace,
    Turn, Weights, tools,
};

/// The replies of a demonstration that are still to be given, in place of sampled ones.
pub(crate) type Script = Arc<Mutex<VecDeque<String>>>;
/// How long an episode's conversations have waited for the sampler.
pub(crate) type Stopwatch = Arc<Mutex<Duration>>;

/// One message of a conversation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Message {
    /// `system`, `user`, `assistant` or `tool`.
    pub role: String,
    /// The text.
    pub content: String,
    /// The tools that the assistant asks to run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<ToolCall>,
    /// The call that a `tool` message answers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool_call_id: Option<String>,
}

/// A model's tokenizer and chat template.
pub trait Template: Send + Sync {
    /// The ids of a whole conversation, ready for the assistant's turn.
    fn render(&self, messages: &[Message]) -> Result<Vec<u32>>;

    /// Whether it has a way of its own to show tools, their calls and their results. If not, a
    /// [`Chat`] writes them out as text.
    fn knows_tools(&self) -> bool {
        false
    }

    /// Like [`Template::render`], with tools on offer, each in the JSON form of OpenAI's API.
    fn render_with_tools(&self, messages: &[Message], tools: &[Json]) -> Result<Vec<u32>> {
        self.render(&tools::spelled_out(messages, tools))
    }

    /// The ids to append after a reply, so that `new` follows it and the assistant is next.
    ///
    /// `history` ends with that reply, and `sampled` holds its tokens.
    fn extend(&self, history: &[Message], sampled: &[u32], new: &[Message]) -> Result<Vec<u32>>;

    /// The assistant's message that these tokens spell.
    fn parse(&self, sampled: &[u32]) -> Result<Message>;

    /// The ids of bare text, with no template and no added tokens.
    fn encode(&self, text: &str) -> Result<Vec<u32>>;

    /// The most tokens that the model can see.
    fn context_len(&self) -> usize;

    /// The tokens with which the model ends its turn.
    fn stop_tokens(&self) -> Vec<u32> {
        Vec::new()
    }
}

/// The only maker of turns. It appends ids and never tokenizes sampled text again, so that
/// training sees exactly what sampling saw.
pub struct Chat<'a> {
    /// How the next reply is drawn. Training assumes the run's temperature, so leave that alone.
    pub sampling: Sampling,
    /// The tools on offer, each in the JSON form of OpenAI's API. They are shown at the start of a
    /// segment. While there are any, a reply's calls are moved to [`Message::tool_calls`].
    pub tools: Vec<Json>,
    /// Receives the next reply's text piece by piece.
    pub stream: Option<UnboundedSender<String>>,
    /// See [`Request::group`].
    pub(crate) group: Option<u64>,
    sampler: &'a dyn Sampler,
    template: &'a dyn Template,
    seed: Seed,
    trace: Trace,
    /// The messages behind the open segment's tokens.
    history: Vec<Message>,
    script: Option<Script>,
    keepsake: Keepsake,
    stopwatch: Stopwatch,
}

impl Message {
    /// A message from `role`.
    pub fn new(role: impl Into<String>, content: impl Into<String>) -> Self {
        let (role, content) = (role.into(), content.into());
        Self { role, content, tool_calls: Vec::new(), tool_call_id: None }
    }

    /// The result of the tool call `id`.
    pub fn tool(id: impl Into<String>, content: impl Into<String>) -> Self {
        Self { tool_call_id: Some(id.into()), ..Self::new("tool", content) }
    }

    /// A message from the user.
    pub fn user(content: impl Into<String>) -> Self {
        Self::new("user", content)
    }

    /// A message from the model.
    pub fn assistant(content: impl Into<String>) -> Self {
        Self::new("assistant", content)
    }
}

impl<'a> Chat<'a> {
    /// A conversation that adds to `trace`. Envs get theirs from [`Rollout::chat`](crate::Rollout::chat).
    pub(crate) fn new(
        sampler: &'a dyn Sampler,
        template: &'a dyn Template,
        sampling: Sampling,
        seed: Seed,
        trace: Trace,
        script: Option<Script>,
        stopwatch: Stopwatch,
    ) -> Self {
        let (tools, stream, group, history, keepsake) = Default::default();
        Self {
            sampling,
            tools,
            stream,
            group,
            sampler,
            template,
            seed,
            trace,
            history,
            script,
            keepsake,
            stopwatch,
        }
    }

    /// A conversation outside any episode.
    pub fn alone(
        sampler: &'a dyn Sampler,
        template: &'a dyn Template,
        sampling: Sampling,
        seed: Seed,
    ) -> Self {
        Self::new(sampler, template, sampling, seed, Trace::default(), None, Stopwatch::default())
    }

    /// Has the reference weights answer, and keeps the trace out of training.
    pub fn frozen(mut self) -> Self {
        self.trace.frozen = true;
        self
    }

    /// Sends `new` and returns the reply.
    ///
    /// When the context is full the reply is empty, and the trace counts as truncated.
    pub async fn send(&mut self, new: &[Message]) -> Result<Message> {
        let last = self.open_segment().and_then(|segment| segment.turns.last());
        let has_tools = !self.tools.is_empty();
        let is_of_tool = |one: &Message| !one.tool_calls.is_empty() || one.tool_call_id.is_some();
        let is_spelled = (has_tools || new.iter().any(is_of_tool)) && !self.template.knows_tools();
        let context = match last {
            Some(turn) if is_spelled => {
                let (history, new) =
                    (tools::spelled_out(&self.history, &[]), tools::spelled_out(new, &[]));
                self.template.extend(&history, &turn.sampled, &new)?
            }
            Some(turn) => self.template.extend(&self.history, &turn.sampled, new)?,
            None if is_spelled => self.template.render(&tools::spelled_out(new, &self.tools))?,
            None if has_tools => self.template.render_with_tools(new, &self.tools)?,
            None => self.template.render(new)?,
        };
        let mut reply = self.turn(context, new).await?;
        if has_tools {
            let turns = self.trace.turns().count() as u64;
            tools::take_calls(&mut reply, self.seed.child("calls", turns));
        }
        Ok(reply)
    }

    /// Appends bare ids, with no template, and returns what the model writes after them.
    pub async fn complete(&mut self, ids: Vec<u32>) -> Result<Message> {
        self.turn(ids, &[]).await
    }

    /// Forgets the history: the next [`Chat::send`] gives all of it, and starts a new segment.
    pub fn restart(&mut self) {
        self.history.clear();
    }

    /// The record so far.
    pub fn trace(&self) -> &Trace {
        &self.trace
    }

    /// Ends the conversation.
    pub fn finish(self) -> Trace {
        self.trace
    }

    fn open_segment(&self) -> Option<&Segment> {
        self.trace.segments.last().filter(|_| !self.history.is_empty())
    }

    /// The script's next reply, with the template's end marker, after `seen` tokens.
    fn recite(&self, script: &Script, seen: usize) -> Result<Completion> {
        let reply = script.lock().unwrap_or_else(PoisonError::into_inner).pop_front();
        let reply = reply.context("the env took more turns than its demonstration has")?;
        let (question, mut ids) = (Message::user("?"), self.template.encode(&reply)?);
        let history = [question.clone(), Message::assistant(reply)];
        for id in self.template.extend(&history, &[], &[question])? {
            ids.push(id);
            // The marker is the first token that is no text.
            if self.template.parse(&[id])?.content.is_empty() {
                let room = self.template.context_len().saturating_sub(seen);
                let stop = if ids.len() > room { Stop::Length } else { Stop::Token };
                ids.truncate(room);
                let logprobs = vec![0.0; ids.len()];
                return Ok(Completion::new(ids, logprobs, 0, stop));
            }
        }
        anyhow::bail!("the chat template puts no end marker after a reply")
    }

    async fn turn(&mut self, context: Vec<u32>, new: &[Message]) -> Result<Message> {
        let mut ids = self.open_segment().map(Segment::tokens).unwrap_or_default();
        ids.extend(&context);
        let seed = self.seed.child("turn", self.trace.turns().count() as u64);
        let mut request = Request::new(ids, self.sampling.clone(), seed);
        (request.conversation, request.keepsake) = (Some(self.seed.0), Some(self.keepsake.clone()));
        request.sampled_before = self.trace.segments.iter().map(Segment::sampled_len).sum();
        (request.group, request.stream) = (self.group, self.stream.take());
        if self.trace.frozen {
            request.weights = Weights::Reference;
        }
        let start = Instant::now();
        let completion = match &self.script {
            Some(script) if !self.trace.frozen => self.recite(script, request.ids.len())?,
            _ => self.sampler.sample(request).await?,
        };
        *self.stopwatch.lock().unwrap_or_else(PoisonError::into_inner) += start.elapsed();
        ensure!(
            completion.ids.len() == completion.logprobs.len(),
            "the sampler gave {} tokens but {} log-probs",
            completion.ids.len(),
            completion.logprobs.len()
        );
        let mut reply = self.template.parse(&completion.ids)?;
        if let Some(kept) = self.sampling.cut_at_stop(&reply.content).map(str::len) {
            reply.content.truncate(kept);
        }
        let turn = Turn {
            context,
            sampled: completion.ids,
            logprobs: completion.logprobs,
            policy_version: completion.policy_version,
            stop: completion.stop,
        };
        match self.trace.segments.last_mut().filter(|_| !self.history.is_empty()) {
            Some(segment) => segment.turns.push(turn),
            None => self.trace.segments.push(Segment { turns: vec![turn] }),
        }
        for log in [&mut self.history, &mut self.trace.messages] {
            log.extend(new.iter().chain([&reply]).cloned());
        }
        Ok(reply)
    }
}
