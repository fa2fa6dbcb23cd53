//! What a pull refuses, and what it leaves alone.

use std::fs;

use serde_json::json;
use temper_hub::Hub;

use crate::{Fixture, ID, KEY, assert_refused, count, options};

#[tokio::test]
async fn no_listed_path_leaves_the_folder() {
    let mut fixture = Fixture::new();
    fixture.put(json!({ "tasks/a/task.toml": "" }));
    let absolute = fixture.path("escaped").display().to_string();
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
        fixture.put(json!({ path: "x" }));
        assert_refused(fixture.pull("deep/out").await, &format!("{path:?} is refused"));
        fixture.put(json!({ path: null }));
    }
    assert_eq!(fixture.listing(""), "");
    assert_eq!(fixture.pull("deep/out").await.unwrap().added, 1);
}

#[tokio::test]
async fn no_record_in_the_manifest_leaves_the_folder() {
    let mut fixture = Fixture::new();
    fixture.put(json!({ "tasks/a/task.toml": "", "tasks/a/tests/test.sh": "" }));
    for (extras, words) in [
        (json!({ "links": { "x": ".." } }), "may lead out"),
        (json!({ "links": { "x": fixture.path("") } }), "may lead out"),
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
        fixture.put(json!({ "manifest.json": manifest.to_string() }));
        assert_refused(fixture.pull("out").await, words);
    }
    fixture.put(json!({ "manifest.json": r#"{"temper":{"version":2}}"# }));
    assert_refused(fixture.pull("out").await, "Update Temper");
    assert_eq!(fixture.listing(""), "");
}

#[tokio::test]
async fn a_pull_adds_to_a_folder_and_changes_nothing_in_it() {
    let mut fixture = Fixture::new();
    fixture.put(json!({ "tasks/a/task.toml": "a", "README.md": "theirs" }));
    fixture.write("out/README.md", "mine");
    fixture.write("out/own/task.toml", "own");
    fixture.pull("out").await.unwrap();
    fixture.put(json!({ "tasks/b/task.toml": "b" }));

    fixture.write("out/a/notes.txt", "mine");
    let before = fixture.tree("out");
    assert_refused(fixture.pull("out").await, "another version of a, so nothing was pulled");
    assert_eq!(fixture.tree("out"), before);
    fs::remove_file(fixture.path("out/a/notes.txt")).unwrap();
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink("../elsewhere", fixture.path("out/b")).unwrap();
        assert_refused(fixture.pull("out").await, "another version of b");
        fs::remove_file(fixture.path("out/b")).unwrap();
    }

    fixture.requests();
    let pulled = fixture.pull("out").await.unwrap();
    assert_eq!(
        (
            pulled.added,
            pulled.unchanged,
            count(&fixture.requests(), "GET /datasets/team/set/resolve/")
        ),
        (1, 1, 1)
    );
    assert_eq!(fixture.listing("out"), "README.md a b own");
    assert_eq!(fs::read(fixture.path("out/README.md")).unwrap(), b"mine");
    assert_refused(fixture.pull("out/README.md").await, "cannot write");
}

#[tokio::test]
async fn a_revision_is_pulled_as_it_was_and_a_private_dataset_needs_a_token() {
    let mut fixture = Fixture::new();
    fixture.task("in/a", "o/r", "MIT", 10);
    let first =
        fixture.hub.push_tasks(&fixture.path("in"), ID, &options(true, false)).await.unwrap();
    fixture.server.ask(json!(["tag", KEY, "refs/pr/1"]));
    fixture.put(json!({ "elsewhere/b/task.toml": "" }));
    let pull = async |revision: &str, out: &str| {
        fixture.hub.pull_tasks(&format!("{ID}@{revision}"), &fixture.path(out)).await
    };
    assert_eq!(pull("refs/pr/1", "tag").await.unwrap().commit, first.commit);
    assert_eq!(pull(&first.commit, "commit").await.unwrap().tasks, 1);
    assert_eq!(pull("main", "main").await.unwrap().tasks, 2);
    assert_refused(pull("v9", "no").await, "has no revision `v9`");
    assert_refused(pull("..", "no").await, "is no revision");
    assert_refused(pull(&"0".repeat(40), "no").await, "has no revision");
    let anonymous = Hub::new(&fixture.server.url, None).unwrap();
    assert_refused(anonymous.pull_tasks(ID, &fixture.path("no")).await, "also needs HF_TOKEN");

    fixture.server.ask(json!(["put", "datasets/team/rows", { "train.jsonl": "{}" }, false]));
    assert_refused(anonymous.pull_tasks("team/rows", &fixture.path("no")).await, "hf:team/rows");
    assert!(!fixture.path("no").exists());
}
