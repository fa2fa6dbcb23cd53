//! Turning a client's requests, each with the whole history, into the turns of one [`Chat`].

use anyhow::{Result, anyhow};
use rlcore::{BadInput, Chat, Message, Sampling, bad_input, token_count};

use super::TOO_LONG;
use super::http::Ask;
use super::wire::{Answer, Question};
use crate::agent::is_full;

pub(super) struct Session<'a> {
    pub chat: Chat<'a>,
    /// What was wrong with the last request, if anything.
    pub refusal: Option<String>,
    /// Before any request's own limits.
    sampling: Sampling,
    /// The history that the client has if it kept our last reply.
    expected: Vec<Message>,
}

impl<'a> Session<'a> {
    pub fn new(chat: Chat<'a>) -> Self {
        Self { sampling: chat.sampling.clone(), chat, refusal: None, expected: Vec::new() }
    }

    /// Answers, unless the client leaves first. An error is a failure of ours.
    pub async fn serve(&mut self, Ask { question, pieces, mut answer }: Ask) -> Result<()> {
        self.chat.stream = pieces;
        let result = tokio::select! {
            result = self.answer(question) => Some(result),
            () = answer.closed() => None,
        };
        // The client's stream ends when its sender has gone.
        self.chat.stream = None;
        match result {
            Some(Err(error)) if !error.is::<BadInput>() => {
                let _ = answer.send(Err(anyhow!("{error:#}")));
                return Err(error);
            }
            Some(result) => {
                self.refusal = result.as_ref().err().map(|error| format!("{error:#}"));
                let _ = answer.send(result);
            }
            None => {}
        }
        Ok(())
    }

    /// A history that goes on from the last one keeps its tokens as they were sampled. Any other is
    /// tokenized whole, and starts a new segment.
    async fn answer(&mut self, question: Question) -> Result<Answer> {
        let known = self.expected.len();
        let goes_on = question.tools == self.chat.tools
            && question.chat_template_kwargs == self.chat.chat_template_kwargs
            && question.messages.len() > known
            && self.expected.iter().zip(&question.messages).all(|(a, b)| is_echo(a, b));
        if !goes_on {
            self.expected.clear();
            self.chat.restart();
        }
        self.chat.sampling = self.sampling.clone();
        question.limit(&mut self.chat.sampling);
        self.chat.tools = question.tools;
        self.chat.chat_template_kwargs = question.chat_template_kwargs;
        let mut message = self.chat.send(&question.messages[self.expected.len()..]).await?;
        // A model that calls by itself keeps its reasoning, and its own form of a call.
        if question.must_call && message.tool_calls.is_empty() && !is_full(&self.chat) {
            self.chat.restart();
            message = self.chat.send_for_call(&question.messages).await?;
        }
        self.expected = question.messages;
        self.expected.push(message.clone());

        let turns = self.chat.trace().segments.last().map_or(&[][..], |segment| &segment.turns);
        let in_all: usize = turns.iter().map(|turn| turn.context.len() + turn.sampled.len()).sum();
        if is_full(&self.chat) {
            let count = token_count(in_all, self.chat.template().context_len());
            return Err(bad_input!("{TOO_LONG}: the messages have {count} tokens. Shorten them"));
        }
        let completion_tokens = turns.last().map_or(0, |turn| turn.sampled.len());
        let (is_cut, prompt_tokens) = (self.chat.trace().truncated(), in_all - completion_tokens);
        let token = |(id, logprob): (&u32, &f32)| {
            Ok((self.chat.template().parse(&[*id])?.content, *logprob))
        };
        let last = turns.last().filter(|_| question.logprobs);
        let logprobs =
            last.map(|turn| turn.sampled.iter().zip(&turn.logprobs).map(token).collect());
        let logprobs: Option<Result<_>> = logprobs;
        Ok(Answer {
            message,
            is_cut,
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
    let answer = whole.strip_prefix("<think>").and_then(|rest| rest.split_once("</think>"));
    let answer =
        answer.filter(|_| ours.role == "assistant").map_or(whole, |(_, after)| after.trim());
    ours.role == theirs.role
        && [whole, answer].contains(&theirs.content.trim())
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
