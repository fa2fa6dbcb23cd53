//! Terminal rows.

use envs::Baseline;
use rlcore::{Json, Status};
use serde_json::json;

use crate::scripted::task;
use crate::trials::{act, flaw, read, refusal, score, trial, write};

fn job() -> Json {
    json!({
        "id": "run", "prompt": "Run the script.", "topic": "scripts", "system_prompt": "Be brief.",
        "files": { "bin/go": "#!/bin/sh\necho 1 >out\n" },
        "verify": "grep -qx 1 out # hidden-marker", "solution": "bin/go # hidden-marker",
    })
}

fn with(key: &str, value: Json) -> Json {
    let mut row = job();
    row[key] = value;
    row
}

#[tokio::test]
async fn exit_0_passes_and_anything_else_fails() {
    assert_eq!(flaw(&task(&job())).await, None);
    let idle = trial(&task(&job()), Baseline::Nop).await.unwrap();
    assert_eq!((idle.verdict.status, idle.verdict.score), (Status::WrongAnswer, Some(0.0)));
    assert_eq!(idle.verdict.detail, "`verify` exited with 2");
    assert!(idle.timings.boot > 0.0 && idle.timings.grade > 0.0 && idle.timings.tools == 0.0);
    for (key, value, found) in [
        ("verify", json!("true"), "doing nothing scores 1"),
        ("solution", json!("true"), "its solution scores 0: `verify` exited with 2"),
        ("solution", Json::Null, "it has no reference solution"),
    ] {
        assert_eq!(flaw(&task(&with(key, value))).await.unwrap(), found);
    }
}

#[tokio::test]
async fn the_agent_finds_neither_verify_nor_the_solution() {
    let (_, told) = act(&task(&job()), &["env; grep -rs hidden-[m]arker .; ls bin"]).await;
    assert!(told.contains("go\n") && !told.contains("hidden-marker"), "{told}");
}

#[tokio::test]
async fn no_command_of_the_agents_is_a_fault() {
    for command in ["echo \u{1}; kill -9 $$", "yes", "chmod 0 . bin", "rm -rf \"$PWD\""] {
        assert_eq!(score(&task(&job()), &[command]).await, 0.0, "{command}");
    }
}

#[test]
fn rows_convert_and_read_however_they_were_saved() {
    let folder = tempfile::tempdir().unwrap();
    let saved = format!("\u{feff}\r\n{}\r\n\r\n", job()).replace("\"verify\"", "\"Verify\"");
    let file = write(folder.path(), &[("a.jsonl", &saved)]).join("a.jsonl");
    let out = folder.path().join("b.jsonl");
    envs::convert(file.to_str().unwrap(), &out).unwrap();
    let clean = envs::task(&job()).unwrap();
    assert_eq!(
        (&clean.spec["system_prompt"], clean.spec.get("prompt_template")),
        (&json!("Be brief."), None)
    );
    assert_eq!([read(file).unwrap(), read(out).unwrap()].concat(), [clean.clone(), clean]);
}

#[test]
fn a_bad_row_is_refused_by_line_and_key() {
    for (key, value, message) in [
        ("files", json!({ "../x": "" }), "`files` has \"../x\""),
        ("files", json!({ "a": "", "a/b": "" }), "as the folder of \"a/b\""),
        ("verify", json!(" "), "`verify` is missing"),
        ("version", json!(2), "Upgrade Temper"),
        ("prompt_tempalte", json!("x"), "Did you mean `prompt_template`?"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let said =
            refusal(read(write(folder.path(), &[("a.jsonl", &with(key, value).to_string())])));
        assert!(said.contains("a.jsonl, line 1: ") && said.contains(message), "{said}");
    }
}
