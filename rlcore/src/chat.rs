//! Conversations that keep token ids as their record.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tokio::sync::mpsc::UnboundedSender;

use crate::{
    Completion, ConversationCache, Grammar, Json, Message, Request, Sampler, Sampling, Seed,
    Segment, Stop, Template, Trace, Turn, Weights, tools,
};

/// The replies of a demonstration that are still to be given, in place of sampled ones.
pub(crate) type Script = Arc<Mutex<VecDeque<String>>>;
/// How long an episode's conversations have waited for the sampler.
pub(crate) type Stopwatch = Arc<Mutex<Duration>>;

/// The only maker of turns. It appends ids and never tokenizes sampled text again, so that
/// training sees exactly what sampling saw.
pub struct Chat<'a> {
    /// How the next reply is drawn. Training assumes the run's temperature, so leave that alone.
    pub sampling: Sampling,
    /// The tools on offer, each in the JSON form of OpenAI's API. They are shown at the start of a
    /// segment. While there are any, a reply's calls are moved to [`Message::tool_calls`].
    pub tools: Vec<Json>,
    /// Variables for the chat template, over those of `model.chat_template_kwargs`.
    pub chat_template_kwargs: BTreeMap<String, Json>,
    /// Receives the next reply's text piece by piece.
    pub stream: Option<UnboundedSender<String>>,
    /// See [`Request::grammar`]. It leaves no room for reasoning.
    pub grammar: Option<Grammar>,
    /// See [`Request::group`].
    pub(crate) group: Option<u64>,
    sampler: &'a dyn Sampler,
    template: &'a dyn Template,
    seed: Seed,
    trace: Trace,
    /// The messages behind the open segment's tokens.
    history: Vec<Message>,
    script: Option<Script>,
    conversation_cache: ConversationCache,
    stopwatch: Stopwatch,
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
        Self {
            sampling,
            tools: Vec::new(),
            chat_template_kwargs: BTreeMap::new(),
            stream: None,
            grammar: None,
            group: None,
            sampler,
            template,
            seed,
            trace,
            history: Vec::new(),
            script,
            conversation_cache: ConversationCache::default(),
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

    /// Has the reference weights sample, and keeps the trace out of training.
    pub fn frozen(mut self) -> Self {
        self.trace.frozen = true;
        self
    }

    /// Sends `new` and returns the reply.
    ///
    /// When the context is full the reply is empty, and the trace counts as truncated. Where the
    /// template has opened the reasoning, the reply starts with that tag, as if the model had written it.
    pub async fn send(&mut self, new: &[Message]) -> Result<Message> {
        self.reply_to(new, false).await
    }

    /// The same, but the reply is started as a call of one of the [`Chat::tools`]. That start is not
    /// trained on.
    pub async fn send_for_call(&mut self, new: &[Message]) -> Result<Message> {
        self.reply_to(new, true).await
    }

    async fn reply_to(&mut self, new: &[Message], must_call: bool) -> Result<Message> {
        let kwargs = Some(&self.chat_template_kwargs).filter(|kwargs| !kwargs.is_empty());
        let varied = kwargs.map_or(Ok(None), |kwargs| self.template.with_kwargs(kwargs))?;
        let template = varied.as_deref().unwrap_or(self.template);
        let last = self.open_segment().and_then(|segment| segment.turns.last());
        let has_tools = !self.tools.is_empty();
        let is_of_tool = |one: &Message| !one.tool_calls.is_empty() || one.tool_call_id.is_some();
        let tools_as_text = (has_tools || new.iter().any(is_of_tool)) && !template.knows_tools();
        let mut context = match last {
            Some(turn) if tools_as_text => {
                let history = tools::as_plain_text(&self.history, &[]);
                let new = tools::as_plain_text(new, &[]);
                template.extend(&history, &turn.sampled, &new)?
            }
            Some(turn) => template.extend(&self.history, &turn.sampled, new)?,
            None if tools_as_text => template.render(&tools::as_plain_text(new, &self.tools))?,
            None if has_tools => template.render_with_tools(new, &self.tools)?,
            None => template.render(new)?,
        };
        let mut start = String::new();
        if must_call {
            start = tools::forced_call_prefix(&self.tools);
        }
        if must_call || self.grammar.is_some() {
            let reasoning = template.opened_reasoning(&context)?.map_or("", |_| "\n</think>\n\n");
            context.extend(template.encode_reply(&format!("{reasoning}{start}"))?);
        }
        let mut reply = self.turn(context, new).await?;
        if must_call {
            self.prefix_reply(&mut reply, &start);
            tools::close_forced_call(&mut reply.content);
        }
        if has_tools {
            let turns = self.trace.turns().count() as u64;
            tools::take_calls(&mut reply, &self.tools, self.seed.child("calls", turns));
        }
        Ok(reply)
    }

    /// Starts a new segment with `messages`, and returns a reply that goes on from `prefix`. The
    /// prefix is part of its text, and is not trained on.
    pub async fn send_prefilled(&mut self, messages: &[Message], prefix: &str) -> Result<Message> {
        self.restart();
        let context = self.template.render_prefilled(messages, prefix)?;
        let mut reply = self.turn(context, messages).await?;
        self.prefix_reply(&mut reply, prefix);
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

    /// The model's tokenizer and chat template.
    pub fn template(&self) -> &'a dyn Template {
        self.template
    }

    /// The record so far.
    pub fn trace(&self) -> &Trace {
        &self.trace
    }

    /// Ends the conversation.
    pub fn finish(self) -> Trace {
        self.trace
    }

    fn prefix_reply(&mut self, reply: &mut Message, prefix: &str) {
        let logged = [self.history.last_mut(), self.trace.messages.last_mut(), Some(reply)];
        logged.into_iter().flatten().for_each(|message| message.content.insert_str(0, prefix));
    }

    fn open_segment(&self) -> Option<&Segment> {
        self.trace.segments.last().filter(|_| !self.history.is_empty())
    }

    /// The script's next reply, with the template's end marker, after `seen` tokens. It
    /// first closes reasoning that was `opened` for it.
    fn scripted_completion(
        &self,
        script: &Script,
        seen: usize,
        opened: Option<&str>,
    ) -> Result<Completion> {
        let reply = script.lock().unwrap_or_else(PoisonError::into_inner).pop_front();
        let reply = reply.context("the env took more turns than its demonstration has")?;
        let reply = match (opened, reply.strip_prefix("<think>")) {
            (None, _) => reply,
            (Some(_), Some(reasoned)) => reasoned.trim_start().into(),
            (Some(_), None) => format!("\n</think>\n\n{reply}"),
        };
        let mut ids = self.template.encode_reply(&reply)?;
        let question = Message::user("?");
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
        let has_room = ids.len() < self.template.context_len();
        let opened = self.template.opened_reasoning(&ids)?.filter(|_| has_room);
        if let Some((stream, tag)) = self.stream.as_ref().zip(opened.clone()) {
            // A listener that has left does not cancel the request.
            let _ = stream.send(tag);
        }
        let seed = self.seed.child("turn", self.trace.turns().count() as u64);
        let mut request = Request::new(ids, self.sampling.clone(), seed);
        request.conversation = Some(self.seed.0);
        request.conversation_cache = Some(self.conversation_cache.clone());
        request.sampled_before = self.trace.segments.iter().map(Segment::sampled_len).sum();
        request.group = self.group;
        request.grammar.clone_from(&self.grammar);
        request.stream = self.stream.take();
        if self.trace.frozen {
            request.weights = Weights::Reference;
        }
        let start = Instant::now();
        let completion = match &self.script {
            Some(script) if !self.trace.frozen => {
                self.scripted_completion(script, request.ids.len(), opened.as_deref())?
            }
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
        reply.content.insert_str(0, opened.as_deref().unwrap_or_default());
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
