//! The real `huggingface_hub` at the other end, which also shows that the server is like a Hub.

use std::fs;
use std::process::Command;

use rlcore::Json;
use serde_json::json;

use crate::server::TOKEN;
use crate::{Fixture, ID, LARGE, count, noise, options};

#[track_caller]
fn client(fixture: &Fixture, action: &str, kind: &str, folder: &str) -> Json {
    let mut python = Command::new(concat!(env!("CARGO_TARGET_TMPDIR"), "/peers/bin/python"));
    python
        .args(["-I", "-c", include_str!("client.py"), action, kind, ID])
        .arg(fixture.path(folder));
    python.env_clear().env("HOME", fixture.path("home")).envs([
        ("HF_ENDPOINT", fixture.server.url.as_str()),
        ("HF_TOKEN", TOKEN),
        ("HF_HUB_DISABLE_XET", "1"),
        ("HF_HUB_DISABLE_TELEMETRY", "1"),
    ]);
    let output = python.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

fn write_tasks(fixture: &Fixture, folder: &str) {
    fixture.task(&format!("{folder}/a"), "o/r", "MIT", LARGE);
    fixture.task(&format!("{folder}/b"), "o/r", "MIT", 2000);
    fixture.write(&format!("{folder}/b/tests/é #%20+.txt"), "odd");
    fixture.write(&format!("{folder}/b/tests/empty.gz"), "");
}

#[tokio::test]
#[ignore = "needs huggingface_hub"]
async fn we_pull_what_the_real_client_uploads() {
    let mut fixture = Fixture::new();
    write_tasks(&fixture, "in/tasks");
    client(&fixture, "upload", "dataset", "in");
    let requests = fixture.requests();
    assert_eq!((count(&requests, "PUT /store"), count(&requests, "/part/")), (13, 12));
    fixture.pull("out").await.unwrap();
    fixture.assert_same("in/tasks", "out");
    let pushed = fixture.push("out").await.unwrap();
    assert!(pushed.private && pushed.unchanged == 2);
}

#[tokio::test]
#[ignore = "needs huggingface_hub"]
async fn the_real_client_downloads_what_we_push() {
    let fixture = Fixture::new();
    let private = options(true, false);
    write_tasks(&fixture, "in");
    fixture.hub.push_tasks(&fixture.path("in"), ID, &private).await.unwrap();
    let seen = client(&fixture, "download", "dataset", "out");
    assert!(seen["private"] == true && seen["card"]["tags"][0] == "harbor", "{seen}");
    fixture.assert_same("in", "out/tasks");

    fixture.write("model/README.md", "---\nlibrary_name: peft\n---\n");
    fixture.write("model/adapter_model.safetensors", noise(LARGE + 1));
    fixture.hub.push_model(&fixture.path("model"), ID, &options(false, false)).await.unwrap();
    let seen = client(&fixture, "download", "model", "copy");
    assert_eq!(seen, json!({ "card": { "library_name": "peft" }, "private": false }));
    fs::remove_dir_all(fixture.path("copy/.cache")).unwrap();
    fs::remove_file(fixture.path("copy/.gitattributes")).unwrap();
    fixture.assert_same("model", "copy");
}
