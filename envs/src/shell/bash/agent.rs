//! The agent's loop: a reply, its commands, their output, and so on until a limit or the end.

use anyhow::Result;
use async_trait::async_trait;
use rlcore::text::excerpt;
use rlcore::{Chat, Segment, Task, Trace};

use super::BashConfig;
use super::protocol::{Actions, submission};
use crate::code::prompt::is_context_full;
use crate::shell::workspace::agent::{SUBMITTED, record_exit};
use crate::shell::workspace::{Agent, Step};

/// One episode's agent. Each step of its task is a new conversation in the one trace.
pub(super) struct BashAgent<'a> {
    settings: &'a BashConfig,
    actions: Actions,
    task: &'a Task,
    chat: Chat<'a>,
    /// Why the last step ended.
    exit: &'static str,
    submission: String,
}

impl<'a> BashAgent<'a> {
    pub fn new(
        settings: &'a BashConfig,
        actions: Actions,
        task: &'a Task,
        mut chat: Chat<'a>,
    ) -> Self {
        chat.tools = actions.tools();
        Self { settings, actions, task, chat, exit: "not_started", submission: String::new() }
    }

    pub fn finish(self) -> Trace {
        let mut trace = self.chat.finish();
        record_exit(&mut trace, self.exit);
        if !self.submission.is_empty() {
            trace.notes.insert("submission".into(), self.submission.into());
        }
        trace
    }

    fn sampled(&self) -> usize {
        self.chat.trace().segments.iter().map(Segment::sampled_len).sum()
    }

    /// Returns why it ended.
    async fn converse(&mut self, step: &Step<'_>) -> Result<&'static str> {
        let settings = self.settings;
        let per_turn = self.chat.sampling.max_new_tokens;
        let last_token = match settings.tokens {
            0 => usize::MAX,
            tokens => self.sampled().saturating_add(tokens),
        };
        let mut seconds = step.seconds.unwrap_or(settings.seconds);
        let mut errors = 0;
        let mut new = settings.opening(self.actions, self.task, step.instruction);
        for _ in 0..if settings.one_shot { 1 } else { settings.turns } {
            if self.sampled() >= last_token {
                return Ok("tokens");
            }
            self.chat.sampling.max_new_tokens = per_turn.min(last_token - self.sampled());
            let reply = self.chat.send(&new).await?;
            self.chat.sampling.max_new_tokens = per_turn;
            if is_context_full(&self.chat) {
                return Ok("context");
            }
            let actions = match self.actions.read(&reply) {
                Ok(actions) => actions,
                Err(_) if settings.one_shot || errors + 1 >= settings.format_errors => {
                    return Ok("format_errors");
                }
                Err(feedback) => {
                    new = feedback;
                    errors += 1;
                    continue;
                }
            };
            (new, errors) = (Vec::new(), 0);
            for action in actions {
                let allowed = settings.command_seconds.min(seconds);
                let output = step.shell.run(&action.command, allowed).await?;
                if let Some(submission) = submission(&output) {
                    self.submission = excerpt(submission);
                    return Ok(SUBMITTED);
                }
                seconds -= output.seconds;
                if seconds <= 0.0 {
                    return Ok("seconds");
                }
                new.push(action.observation(&output, settings.observation_chars));
            }
        }
        Ok(if settings.one_shot { SUBMITTED } else { "turns" })
    }
}

#[async_trait]
impl Agent for BashAgent<'_> {
    async fn work(&mut self, step: &Step<'_>) -> Result<()> {
        self.chat.restart();
        self.exit = self.converse(step).await?;
        Ok(())
    }
}
