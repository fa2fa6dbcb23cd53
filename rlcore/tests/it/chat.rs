//! Conversations keep exactly the tokens that were sampled.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use rlcore::{Env, Episode, Message, Request, Rollout, Sampling, Seed, Task, Trace, Weights};

use crate::fakes::{A, AB, ASSISTANT, B, C, END, Scripted, USER, runner, task};

const QUESTION: [u32; 4] = [USER, C, END, ASSISTANT];
const REPLY: [u32; 3] = [A, B, END];

enum Script {
    ThreeTurns,
    Restart,
    Bare,
    Frozen,
    StopString,
}

#[async_trait]
impl Env for Script {
    async fn run(&self, cx: &Rollout<'_>, task: &Task) -> Result<Episode> {
        let question = [Message::user(&task.prompt)];
        let mut chat = cx.chat("solver", None);
        match self {
            Self::ThreeTurns => {
                chat.send(&question).await?;
                chat.send(&question).await?;
            }
            Self::Restart => {
                let reply = chat.send(&question).await?;
                chat.restart();
                chat.send(&[reply]).await?;
            }
            Self::Bare => drop(chat.complete(vec![C, C]).await?),
            Self::Frozen => chat = chat.frozen(),
            Self::StopString => chat.sampling.stop = vec!["b".into()],
        }
        chat.send(&question).await?;
        Ok(Episode::new(vec![chat.finish()]))
    }
}

async fn play(script: Script) -> (Trace, Vec<Request>) {
    let sampler = Arc::new(Scripted::default());
    let runner = runner(script, sampler.clone());
    let episode = runner.episode(&task("t"), &Sampling::default(), Seed(0)).await;
    let requests = sampler.requests.lock().unwrap().clone();
    (episode.unwrap().unwrap().traces.remove(0), requests)
}

#[tokio::test]
async fn sampled_tokens_are_never_encoded_again() {
    let (trace, requests) = play(Script::ThreeTurns).await;
    let seen = [&QUESTION[..], &REPLY].concat().repeat(3);
    let [segment] = &trace.segments[..] else { panic!("{:?}", trace.segments) };
    assert_eq!(segment.tokens(), seen);
    assert_eq!(segment.sampled_positions(), [4, 5, 6, 11, 12, 13, 18, 19, 20]);
    assert_eq!(requests[2].ids, seen[..18]);
    assert_eq!(trace.messages[5], Message::assistant("ab"));
    assert!(
        trace.turns().all(|turn| turn.logprobs == [-0.1, -0.2, -0.3] && turn.policy_version == 7)
    );
}

#[tokio::test]
async fn a_restart_opens_a_segment_that_later_turns_extend() {
    let (trace, requests) = play(Script::Restart).await;
    let rewritten = [ASSISTANT, AB, END, ASSISTANT];
    assert_eq!(trace.segments.len(), 2);
    assert_eq!(trace.segments[0].tokens(), [&QUESTION[..], &REPLY].concat());
    assert_eq!(trace.segments[1].tokens(), [&rewritten[..], &REPLY, &QUESTION, &REPLY].concat());
    assert_eq!(requests[1].ids, rewritten);
}

#[tokio::test]
async fn each_turn_has_its_own_seed_within_one_conversation() {
    let (_, requests) = play(Script::Restart).await;
    assert_eq!(requests.iter().map(|request| request.seed).collect::<HashSet<_>>().len(), 3);
    assert!(requests.iter().all(|request| request.conversation == requests[0].conversation));
}

#[tokio::test]
async fn bare_ids_get_no_template() {
    let (trace, _) = play(Script::Bare).await;
    assert_eq!(trace.segments[0].tokens(), [&[C, C][..], &REPLY, &QUESTION, &REPLY].concat());
}

#[tokio::test]
async fn a_frozen_chat_asks_the_reference() {
    let (trace, requests) = play(Script::Frozen).await;
    assert!(trace.frozen);
    assert_eq!(requests[0].weights, Weights::Reference);
}

#[tokio::test]
async fn a_stop_string_cuts_the_text_and_not_the_tokens() {
    let (trace, _) = play(Script::StopString).await;
    assert_eq!(trace.messages[1].content, "a");
    assert_eq!(trace.segments[0].turns[0].sampled, REPLY);
}
