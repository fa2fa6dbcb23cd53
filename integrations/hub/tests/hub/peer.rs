//! The real `huggingface_hub` at the other end, which also shows that the server is like a Hub.

use std::fs;
use std::process::Command;

use rlcore::Json;
use serde_json::json;

use crate::server::TOKEN;
use crate::{Bench, ID, IN_PARTS, count, noise, options};

#[track_caller]
fn client(bench: &Bench, action: &str, kind: &str, folder: &str) -> Json {
    let mut python = Command::new(concat!(env!("CARGO_TARGET_TMPDIR"), "/peers/bin/python"));
    python.args(["-I", "-c", include_str!("client.py"), action, kind, ID]).arg(bench.path(folder));
    python.env_clear().env("HOME", bench.path("home")).envs([
        ("HF_ENDPOINT", bench.server.url.as_str()),
        ("HF_TOKEN", TOKEN),
        ("HF_HUB_DISABLE_XET", "1"),
        ("HF_HUB_DISABLE_TELEMETRY", "1"),
    ]);
    let output = python.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

fn write_tasks(bench: &Bench, folder: &str) {
    bench.task(&format!("{folder}/a"), "o/r", "MIT", IN_PARTS);
    bench.task(&format!("{folder}/b"), "o/r", "MIT", 2000);
    bench.write(&format!("{folder}/b/tests/é #%20+.txt"), "odd");
    bench.write(&format!("{folder}/b/tests/empty.gz"), "");
}

#[tokio::test]
#[ignore = "needs huggingface_hub; run scripts/test.sh"]
async fn we_pull_what_the_real_client_uploads() {
    let mut bench = Bench::new();
    write_tasks(&bench, "in/tasks");
    client(&bench, "upload", "dataset", "in");
    let requests = bench.requests();
    assert_eq!((count(&requests, "PUT /store"), count(&requests, "/part/")), (13, 12));
    bench.pull("out").await.unwrap();
    bench.assert_same("in/tasks", "out");
    let pushed = bench.push("out").await.unwrap();
    assert!(pushed.private && pushed.unchanged == 2);
}

#[tokio::test]
#[ignore = "needs huggingface_hub; run scripts/test.sh"]
async fn the_real_client_downloads_what_we_push() {
    let (bench, private) = (Bench::new(), options(true, false));
    write_tasks(&bench, "in");
    bench.hub.push_tasks(&bench.path("in"), ID, &private).await.unwrap();
    let seen = client(&bench, "download", "dataset", "out");
    assert!(seen["private"] == true && seen["card"]["tags"][0] == "harbor", "{seen}");
    bench.assert_same("in", "out/tasks");

    bench.write("model/README.md", "---\nlibrary_name: peft\n---\n");
    bench.write("model/adapter_model.safetensors", noise(IN_PARTS + 1));
    bench.hub.push_model(&bench.path("model"), ID, &options(false, false)).await.unwrap();
    let seen = client(&bench, "download", "model", "copy");
    assert_eq!(seen, json!({ "card": { "library_name": "peft" }, "private": false }));
    fs::remove_dir_all(bench.path("copy/.cache")).unwrap();
    fs::remove_file(bench.path("copy/.gitattributes")).unwrap();
    bench.assert_same("model", "copy");
}
