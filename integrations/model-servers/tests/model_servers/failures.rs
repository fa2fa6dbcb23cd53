//! Servers that are away, or that do not suit the run.

use std::time::Duration;

use rlcore::NotFinite;
use serde_json::json;

use crate::stand_in::{Kind, ServerState, StandIn, error};
use crate::{Client, KINDS, adapter, pair, text};

#[tokio::test(flavor = "multi_thread")]
async fn transient_failures_are_retried() {
    let aborted = [
        json!({ "choices": [{ "token_ids": [], "logprobs": { "token_logprobs": [] }, "finish_reason": "abort" }] }),
        json!({ "meta_info": { "finish_reason": { "type": "abort", "message": "Aborted" } } }),
    ];
    for (kind, aborted) in KINDS.into_iter().zip(aborted) {
        let (server, client) = pair(kind, &[]).await;
        client.sampler.load(&adapter(-1.0), 1).await.unwrap();
        server.state().injected = vec![(200, aborted), error(503, "The request queue is full.")];
        let found = client.ask(|_| {}).await.unwrap();
        assert_eq!((text(&found.ids).as_str(), found.logprobs[0]), ("hello$", -1.0));
        assert!(server.state().injected.is_empty());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lasting_outage_is_an_error() {
    let (server, client) = pair(Kind::Vllm, &["@.outage_seconds=0"]).await;
    server.state().injected = vec![error(500, "EngineCore died")];
    let said = client.refusal().await;
    assert!(said.contains("`outage_seconds`") && said.contains("500: EngineCore died"), "{said}");
}

#[tokio::test(flavor = "multi_thread")]
async fn requests_leave_a_server_that_has_frozen() {
    let (frozen, spare) = (StandIn::start(Kind::Vllm).await, StandIn::start(Kind::Vllm).await);
    let client = Client::of(Kind::Vllm, &[&frozen, &spare], &["@.outage_seconds=5"]).unwrap();
    let episode = || client.ask(|request| request.group = Some(0));
    episode().await.unwrap();
    frozen.state().is_frozen = true;
    let all = futures::future::try_join_all((0..4).map(|_| episode()));
    tokio::time::timeout(Duration::from_secs(120), all).await.unwrap().unwrap();
    assert_eq!([&frozen, &spare].map(|server| server.state().sampled.len()), [1, 4]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_that_does_not_suit_the_run_is_refused_with_the_fix() {
    type Change = fn(&mut ServerState);
    let cases: [(Change, [&str; 2]); 5] = [
        (
            |it| it.model = "maker/huge",
            ["`maker/huge`, not `maker/tiny`", "`sampler.sglang.model`"],
        ),
        (
            |it| it.gives_raw_logprobs = true,
            ["processed_logprobs", "SGLANG_RETURN_ORIGINAL_LOGPROB"],
        ),
        (|it| it.loads_adapters = false, ["VLLM_ALLOW_RUNTIME_LORA_UPDATING", "--enable-lora"]),
        (|it| it.max_rank = 1, ["--max-lora-rank"; 2]),
        (|it| it.token = Some("secret"), ["NO_SUCH_VARIABLE (`token_env`) is not set"; 2]),
    ];
    for (change, fixes) in cases {
        for (kind, fix) in KINDS.into_iter().zip(fixes) {
            let (server, client) = pair(kind, &[]).await;
            change(&mut server.state());
            client.sampler.load(&adapter(-1.0), 1).await.unwrap();
            let said = client.refusal().await;
            assert!(said.starts_with(&server.url) && said.contains(fix), "{said}");
        }
    }
    let (server, client) = pair(Kind::Vllm, &["@.model=policy"]).await;
    server.state().model = "policy";
    assert_eq!(text(&client.ask(|_| {}).await.unwrap().ids), "hello$");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_token_is_sent_and_never_shown() {
    // Cargo sets this variable for every test.
    const TOKEN: &str = env!("CARGO_PKG_DESCRIPTION");
    let (server, client) = pair(Kind::Vllm, &["@.token_env=CARGO_PKG_DESCRIPTION"]).await;
    server.state().token = Some(TOKEN);
    server.state().injected = vec![error(400, &format!("odd header: {TOKEN}"))];
    assert!(client.refusal().await.ends_with("400: odd header: [token]"));

    let said =
        format!("{:#}", Client::of(Kind::Vllm, &[&server], &["@.token_env=sk-123"]).err().unwrap());
    assert!(said.contains("must be the name of the variable"), "{said}");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_token_may_be_in_dotenv() {
    // The working folder is the whole process's, so the test runs again in one of its own.
    if std::env::var_os("IS_BESIDE_DOTENV").is_none() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join(".env"), "ONLY_IN_DOTENV=secret\n").unwrap();
        let mut child = std::process::Command::new(std::env::current_exe().unwrap());
        child.args(["--exact", "failures::the_token_may_be_in_dotenv"]);
        let ran = child.env("IS_BESIDE_DOTENV", "1").current_dir(folder.path()).output().unwrap();
        let printed = String::from_utf8_lossy(&ran.stdout);
        assert!(printed.contains(" 1 passed"), "{printed}");
        return;
    }
    let (server, client) = pair(Kind::Vllm, &["@.token_env=ONLY_IN_DOTENV"]).await;
    server.state().token = Some("secret");
    assert_eq!(text(&client.ask(|_| {}).await.unwrap().ids), "hello$");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_completion_that_cannot_be_trained_on_is_an_error() {
    let reply = |ids, logprobs| {
        let choice = json!({ "token_ids": ids, "logprobs": { "token_logprobs": logprobs }, "finish_reason": "stop" });
        (200, json!({ "choices": [choice] }))
    };
    let (server, client) = pair(Kind::Vllm, &[]).await;
    for (injected, said, ends_the_run) in [
        (reply(json!([1, 2]), json!([-1.0])), "2 tokens and 1 log-probs", false),
        (reply(json!(null), json!([-1.0])), "not of this protocol", false),
        ((200, json!("<html>")), "not of this protocol", false),
        (reply(json!([1]), json!([null])), "NaN or infinity", true),
        ((500, json!({ "error": { "code": "not_finite", "param": "logits" } })), "in logits", true),
    ] {
        server.state().injected = vec![injected];
        let error = client.ask(|_| {}).await.unwrap_err();
        assert!(format!("{error:#}").contains(said), "{error:#}");
        assert_eq!(error.is::<NotFinite>(), ends_the_run, "{error:#}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_temperature_that_vllm_would_change_or_refuse_is_not_sent() {
    let (server, client) = pair(Kind::Vllm, &[]).await;
    for (temperature, is_sent) in
        [(0.0, true), (0.005, false), (0.01, true), (2.0, true), (2.5, false)]
    {
        let result = client.ask(|request| request.sampling.temperature = temperature).await;
        let refusal = result.err().map(|error| format!("{error:#}"));
        assert_eq!(refusal.is_none(), is_sent, "{temperature}");
        assert!(refusal.is_none_or(|refusal| refusal.contains("from 0.01 to 2")));
    }
    assert_eq!(server.state().sampled.len(), 3);
}
