//! Turning a client's requests, each with the whole history, into the turns of one [`Chat`].

use anyhow::{Result, anyhow};
use envs::agent::{after_reasoning, is_context_full};
use rlcore::{BadInput, Chat, Message, Sampling, bad_input, ensure_input, token_count};

use crate::error::ContextExceeded;
use crate::http::PendingRequest;
use crate::wire::{ChatRequest, ChatResponse};

pub(crate) struct Session<'a> {
    pub chat: Chat<'a>,
    /// What was wrong with the last request, if anything.
    pub last_error: Option<String>,
    /// Before any request's own limits.
    sampling: Sampling,
    /// The history that the client has if it kept our last reply.
    expected: Vec<Message>,
}

impl<'a> Session<'a> {
    pub fn new(chat: Chat<'a>) -> Self {
        Self { sampling: chat.sampling.clone(), chat, last_error: None, expected: Vec::new() }
    }

    /// Answers, unless the client leaves first. An error is a failure of ours.
    pub async fn serve(
        &mut self,
        PendingRequest { chat_request, deltas, mut response }: PendingRequest,
    ) -> Result<()> {
        self.chat.stream = deltas;
        let result = tokio::select! {
            result = self.respond(chat_request) => Some(result),
            () = response.closed() => None,
        };
        // The client's stream ends when its sender has gone.
        self.chat.stream = None;
        match result {
            Some(Err(error)) if !error.is::<BadInput>() => {
                let _ = response.send(Err(anyhow!("{error:#}")));
                return Err(error);
            }
            Some(result) => {
                self.last_error = result.as_ref().err().map(|error| format!("{error:#}"));
                let _ = response.send(result);
            }
            None => {}
        }
        Ok(())
    }

    /// A history that goes on from the last one keeps its tokens as they were sampled. Any other is
    /// tokenized whole, and starts a new segment.
    async fn respond(&mut self, chat_request: ChatRequest) -> Result<ChatResponse> {
        // `serve` gives its chat the grammar. An agent's completions are trained on, and get none.
        ensure_input!(
            chat_request.grammar == self.chat.grammar,
            "`response_format` is not supported in training. Leave it out"
        );
        let known = self.expected.len();
        let goes_on = chat_request.tools == self.chat.tools
            && chat_request.chat_template_kwargs == self.chat.chat_template_kwargs
            && chat_request.messages.len() > known
            && self.expected.iter().zip(&chat_request.messages).all(|(a, b)| is_echo(a, b));
        if !goes_on {
            self.expected.clear();
            self.chat.restart();
        }
        self.chat.sampling = self.sampling.clone();
        chat_request.limit(&mut self.chat.sampling);
        self.chat.tools = chat_request.tools;
        self.chat.chat_template_kwargs = chat_request.chat_template_kwargs;
        let mut message = self.chat.send(&chat_request.messages[self.expected.len()..]).await?;
        // A model that calls by itself keeps its reasoning, and its own form of a call.
        if chat_request.must_call && message.tool_calls.is_empty() && !is_context_full(&self.chat) {
            self.chat.restart();
            message = self.chat.send_for_call(&chat_request.messages).await?;
        }
        self.expected = chat_request.messages;
        self.expected.push(message.clone());

        let turns = self.chat.trace().segments.last().map_or(&[][..], |segment| &segment.turns);
        let in_all: usize = turns.iter().map(|turn| turn.context.len() + turn.sampled.len()).sum();
        if is_context_full(&self.chat) {
            let count = token_count(in_all, self.chat.template().context_len());
            let error = bad_input!("the messages have {count} tokens. Shorten them");
            return Err(error.context(ContextExceeded));
        }
        let completion_tokens = turns.last().map_or(0, |turn| turn.sampled.len());
        let truncated = self.chat.trace().truncated();
        let prompt_tokens = in_all - completion_tokens;
        let token = |(id, logprob): (&u32, &f32)| {
            Ok((self.chat.template().parse(&[*id])?.content, *logprob))
        };
        let last = turns.last().filter(|_| chat_request.logprobs);
        let logprobs =
            last.map(|turn| turn.sampled.iter().zip(&turn.logprobs).map(token).collect());
        let logprobs: Option<Result<_>> = logprobs;
        Ok(ChatResponse {
            message,
            truncated,
            prompt_tokens,
            completion_tokens,
            logprobs: logprobs.transpose()?,
        })
    }
}

/// Clients trim what they send back. Some take the reasoning out, or give calls ids of their own.
fn is_echo(ours: &Message, theirs: &Message) -> bool {
    let calls = |message: &Message| {
        let calls = message.tool_calls.iter();
        Vec::from_iter(calls.map(|call| (call.name.clone(), call.arguments.clone())))
    };
    let whole = ours.content.trim();
    let visible =
        after_reasoning(whole).filter(|_| ours.role == "assistant").map_or(whole, str::trim);
    ours.role == theirs.role
        && [whole, visible].contains(&theirs.content.trim())
        && calls(ours) == calls(theirs)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_is_known_again_with_or_without_its_reasoning() {
        let ours = Message::assistant("<think>\nHm.\n</think>\n\nYes.\n");
        for (text, is_same) in [(&*ours.content, true), ("Yes.", true), ("Hm.", false), ("", false)]
        {
            assert_eq!(is_echo(&ours, &Message::assistant(text)), is_same, "{text}");
        }
        assert!(!is_echo(&Message::user(ours.content), &Message::user("Yes.")));
    }
}
