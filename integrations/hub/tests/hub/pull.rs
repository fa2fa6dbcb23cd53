//! What a pull refuses, and what it leaves alone.

use std::fs;

use serde_json::json;
use temper_hub::Hub;

use crate::{Bench, ID, KEY, assert_refused, count, options};

#[tokio::test]
async fn no_listed_path_leaves_the_folder() {
    let mut bench = Bench::new();
    bench.put(json!({ "tasks/a/task.toml": "" }));
    let absolute = bench.path("escaped").display().to_string();
    for path in [
        "tasks/a/../../../escaped",
        "tasks/../task.toml",
        &absolute,
        &format!("tasks/a/{absolute}"),
        "tasks/a/..\\..\\escaped",
        "tasks/a/C:escaped",
        "tasks/a/.. /escaped",
        "tasks/a/.git/hooks/post-checkout",
        "tasks/a/environment/.GIT./config",
        "tasks/a/git~1/config",
        "tasks/a/\u{1b}[2J",
    ] {
        bench.put(json!({ path: "x" }));
        assert_refused(bench.pull("deep/out").await, &format!("{path:?} is refused"));
        bench.put(json!({ path: null }));
    }
    assert_eq!(bench.listing(""), "");
    assert_eq!(bench.pull("deep/out").await.unwrap().added, 1);
}

#[tokio::test]
async fn no_record_in_the_manifest_leaves_the_folder() {
    let mut bench = Bench::new();
    bench.put(json!({ "tasks/a/task.toml": "", "tasks/a/tests/test.sh": "" }));
    for (extras, words) in [
        (json!({ "links": { "x": ".." } }), "may lead out"),
        (json!({ "links": { "x": bench.path("") } }), "may lead out"),
        (json!({ "links": { "tests/x": "../../b" } }), "may lead out"),
        (json!({ "links": { "a": "tests/up/..", "tests/up": ".." } }), "may lead out"),
        (json!({ "links": { "../x": "a" } }), "is refused"),
        (json!({ "links": { ".git": "tests" } }), "is refused"),
        (json!({ "links": { "tests": "." } }), "goes through \"tests\""),
        (json!({ "links": { "x": ".", "x/y": ".." } }), "goes through \"x\""),
        (json!({ "links": { "task.toml": "tests" } }), "is a file"),
        (json!({ "empty_folders": ["../../x"] }), "is refused"),
        (json!({ "links": [] }), "is damaged"),
    ] {
        let manifest = json!({ "temper": { "version": 1, "tasks": { "tasks/a": extras } } });
        bench.put(json!({ "manifest.json": manifest.to_string() }));
        assert_refused(bench.pull("out").await, words);
    }
    bench.put(json!({ "manifest.json": r#"{"temper":{"version":2}}"# }));
    assert_refused(bench.pull("out").await, "Update Temper");
    assert_eq!(bench.listing(""), "");
}

#[tokio::test]
async fn a_pull_adds_to_a_folder_and_changes_nothing_in_it() {
    let mut bench = Bench::new();
    bench.put(json!({ "tasks/a/task.toml": "a", "README.md": "theirs" }));
    bench.write("out/README.md", "mine");
    bench.write("out/own/task.toml", "own");
    bench.pull("out").await.unwrap();
    bench.put(json!({ "tasks/b/task.toml": "b" }));

    bench.write("out/a/notes.txt", "mine");
    let before = bench.tree("out");
    assert_refused(bench.pull("out").await, "another version of a, so nothing was pulled");
    assert_eq!(bench.tree("out"), before);
    fs::remove_file(bench.path("out/a/notes.txt")).unwrap();
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink("../elsewhere", bench.path("out/b")).unwrap();
        assert_refused(bench.pull("out").await, "another version of b");
        fs::remove_file(bench.path("out/b")).unwrap();
    }

    bench.requests();
    let pulled = bench.pull("out").await.unwrap();
    assert_eq!((pulled.added, pulled.unchanged, count(&bench.requests(), "/resolve/")), (1, 1, 1));
    assert_eq!(bench.listing("out"), "README.md a b own");
    assert_eq!(fs::read(bench.path("out/README.md")).unwrap(), b"mine");
    assert_refused(bench.pull("out/README.md").await, "cannot write");
}

#[tokio::test]
async fn a_revision_is_pulled_as_it_was_and_a_private_dataset_needs_a_token() {
    let mut bench = Bench::new();
    bench.task("in/a", "o/r", "MIT", 10);
    let first = bench.hub.push_tasks(&bench.path("in"), ID, &options(true, false)).await.unwrap();
    bench.server.ask(json!(["tag", KEY, "refs/pr/1"]));
    bench.put(json!({ "elsewhere/b/task.toml": "" }));
    let pull = async |revision: &str, out: &str| {
        bench.hub.pull_tasks(&format!("{ID}@{revision}"), &bench.path(out)).await
    };
    assert_eq!(pull("refs/pr/1", "tag").await.unwrap().commit, first.commit);
    assert_eq!(pull(&first.commit, "commit").await.unwrap().tasks, 1);
    assert_eq!(pull("main", "main").await.unwrap().tasks, 2);
    assert_refused(pull("v9", "no").await, "has no revision `v9`");
    assert_refused(pull("..", "no").await, "is no revision");
    assert_refused(pull(&"0".repeat(40), "no").await, "has no revision");
    let anonymous = Hub::new(&bench.server.url, None).unwrap();
    assert_refused(anonymous.pull_tasks(ID, &bench.path("no")).await, "also needs HF_TOKEN");

    bench.server.ask(json!(["put", "datasets/team/rows", { "train.jsonl": "{}" }, false]));
    assert_refused(anonymous.pull_tasks("team/rows", &bench.path("no")).await, "hf:team/rows");
    assert!(!bench.path("no").exists());
}
