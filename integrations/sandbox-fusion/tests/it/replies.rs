//! What the `sandbox_fusion` sandbox sends, and makes of replies that a worker never gives.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use axum::http::StatusCode;
use rlcore::{BadInput, Case, Json, Status, Tests, Verdict};
use serde_json::json;

use crate::judging::{judge, toolchains};

const EXPECTED: &str = "918273645";

/// The verdict from a server with these replies, of which the last repeats, and what it was sent.
async fn given(language: &str, replies: &[(u16, Json)]) -> (Result<Verdict>, Vec<Json>) {
    let state = Arc::new(Mutex::new((VecDeque::from(replies.to_vec()), Vec::new())));
    let shared = state.clone();
    let answer = move |axum::Json(request): axum::Json<Json>| async move {
        let (replies, requests) = &mut *shared.lock().unwrap();
        requests.push(request);
        let (status, reply) = replies[0].clone();
        replies.drain(..usize::from(replies.len() > 1));
        (StatusCode::from_u16(status).unwrap(), axum::Json(reply))
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let outage = if replies.len() > 1 { 600 } else { 0 };
    let address = listener.local_addr().unwrap();
    let table = format!("urls = ['http://{address}']\noutage_seconds = {outage}");
    let router = axum::Router::new().route("/run_code", axum::routing::post(answer));
    tokio::spawn(axum::serve(listener, router).into_future());
    let (fusion, tests) = (toolchains("sandbox_fusion", &table), vec![Case::new("in", EXPECTED)]);
    let verdict = judge(&fusion.unwrap(), language, "answer", &Tests::Stdio(tests)).await;
    (verdict, state.lock().unwrap().1.clone())
}

fn ran(code: i32, stdout: &str, stderr: &str) -> (u16, Json) {
    let run =
        json!({ "status": "Finished", "return_code": code, "stdout": stdout, "stderr": stderr });
    (200, json!({ "status": if code == 0 { "Success" } else { "Failed" }, "run_result": run }))
}

fn fault() -> (u16, Json) {
    (200, json!({ "status": "SandboxError", "message": "no space left" }))
}

#[tokio::test]
async fn transient_errors_are_retried_and_the_expected_output_is_never_sent() {
    let busy = [504, 429].map(|status| (status, Json::Null));
    let replies = [&busy[..], &[fault(), ran(0, EXPECTED, "")]].concat();
    let (verdict, requests) = given("cpp", &replies).await;
    assert_eq!((verdict.unwrap().status, requests.len()), (Status::Ok, 4));
    let sent = json!({
        "code": "#line 1 \"main.cpp\"\nanswer\n", "language": "cpp", "stdin": "in",
        "compile_timeout": 120.0, "run_timeout": 31.0, "memory_limit_MB": 2048,
        "files": {}, "fetch_files": [],
    });
    assert!(requests.iter().all(|request| *request == sent), "{requests:?}");
}

#[tokio::test]
async fn the_servers_faults_are_never_verdicts() {
    let broken =
        json!({ "status": "Failed", "run_result": { "status": "Error", "stderr": "fork" } });
    for (reply, reason, is_input) in [
        (fault(), "no space left", false),
        ((200, broken), "could not run a command: fork", false),
        ((200, json!({ "status": "Success" })), "no `run_result`", false),
        ((200, json!("pong")), "this is no SandboxFusion", false),
        ((503, Json::Null), "`outage_seconds`", false),
        ((401, Json::Null), "token_env", true),
        (ran(127, "", "python: command not found"), "before it reached the completion", false),
    ] {
        let error = given("python", &[reply]).await.0.unwrap_err();
        assert!(format!("{error:#}").contains(reason), "{error:#}");
        assert_eq!(error.is::<BadInput>(), is_input, "{error:#}");
    }
}

#[tokio::test]
async fn a_lost_report_counts_against_the_completion_only_if_it_is_lost_again() {
    let lost = ran(1, "", "[DecodeError] 'utf-8' codec can't decode byte 0xff");
    let empty = ran(0, "", "started\ntrivial\n");
    let right = ran(0, EXPECTED, "started\nattempt\n");
    for (last, status) in [(lost.clone(), Status::RuntimeError), (right, Status::Ok)] {
        let (verdict, _) = given("python", &[lost.clone(), empty.clone(), last]).await;
        assert_eq!(verdict.unwrap().status, status);
    }
}
