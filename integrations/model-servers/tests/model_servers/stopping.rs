//! Replies end where the local sampler's do.

use std::sync::Arc;

use rlcore::{Budget, Request, Stop};

use crate::stand_in::Kind;
use crate::{CONTEXT, KINDS, ids, pair, text};

#[tokio::test(flavor = "multi_thread")]
async fn each_stopping_criterion_ends_a_completion_at_its_token() {
    type Change = fn(&mut Request);
    let cases: [(&str, Change, &str, Stop); 9] = [
        ("ab#cd$", |_| {}, "ab#", Stop::Token),
        ("abcdef$", |it| it.sampling.max_new_tokens = 3, "abc", Stop::Length),
        ("ab$", |it| it.sampling.max_new_tokens = 3, "ab$", Stop::Token),
        (
            "a#$",
            |it| (it.sampling.ignore_stop_tokens, it.sampling.max_new_tokens) = (true, 5),
            "a#$a#",
            Stop::Length,
        ),
        ("abcdef$", |it| it.sampling.stop = vec!["cd".into()], "abcd", Stop::Text),
        // vLLM takes only four.
        (
            "abcdef$",
            |it| it.sampling.stop = ["1", "2", "3", "e", "bc"].map(String::from).into(),
            "abc",
            Stop::Text,
        ),
        (
            "xyababababababab$",
            |it| it.sampling.max_repeated_tokens = 9,
            "xyababababa",
            Stop::Repetition,
        ),
        ("abc", |it| it.ids = vec![1; CONTEXT - 2], "ab", Stop::Length),
        ("abc", |it| it.ids = vec![1; CONTEXT], "", Stop::Length),
    ];
    for kind in KINDS {
        let (server, client) = pair(kind, &[]).await;
        for (script, change, said, stop) in cases {
            server.state().script = ids(script);
            let found = client.ask(change).await.unwrap();
            assert_eq!((text(&found.ids).as_str(), found.stop), (said, stop), "{kind:?} {script}");
            assert_eq!(found.logprobs.len(), said.len());
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_with_a_shorter_context_truncates_completions_and_loses_none() {
    for (kind, usable) in [(Kind::Vllm, 20), (Kind::Sglang, 14)] {
        let (server, client) = pair(kind, &[]).await;
        server.state().context = 20;
        for prompt in 11..24 {
            let found = client.ask(|request| request.ids = vec![1; prompt]).await.unwrap();
            let room = usize::saturating_sub(usable, prompt);
            assert_eq!((found.ids.len(), found.stop.is_cut()), (room.min(6), room < 6), "{prompt}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn sglangs_context_ends_with_its_cache() {
    let (server, client) = pair(Kind::Sglang, &[]).await;
    server.state().cache = 20;
    let found = client.ask(|request| request.ids = vec![1; 11]).await.unwrap();
    assert_eq!((found.ids.len(), found.stop.is_cut()), (3, true));
}

#[tokio::test(flavor = "multi_thread")]
async fn once_the_budget_is_spent_each_conversation_ends_at_its_share() {
    let (server, client) = pair(Kind::Vllm, &[]).await;
    server.state().script = ids("abcdefghijklmnopqrstuvwxyz");
    let (budget, mut lengths) = (Arc::new(Budget::new(20, 4)), Vec::new());
    for before in [0, 0, 3, 5] {
        let ration =
            |it: &mut Request| (it.budget, it.sampled_before) = (Some(budget.clone()), before);
        let found = client.ask(ration).await.unwrap();
        assert_eq!(found.stop, Stop::Length);
        lengths.push(found.ids.len());
    }
    assert_eq!(lengths, [20, 5, 2, 0]);
    let asked =
        Vec::from_iter(server.state().sampled.iter().map(|sent| sent["max_tokens"].clone()));
    assert_eq!(asked, [CONTEXT - 3, 5, 2]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_listener_gets_the_text_before_the_stop_string() {
    let (_server, client) = pair(Kind::Sglang, &[]).await;
    let (sender, mut pieces) = tokio::sync::mpsc::unbounded_channel();
    client
        .ask(|it| (it.stream, it.sampling.stop) = (Some(sender), vec!["lo".into()]))
        .await
        .unwrap();
    assert_eq!((pieces.recv().await, pieces.recv().await), (Some("hel".into()), None));
}
