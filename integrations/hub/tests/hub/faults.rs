//! A Hub that is busy, breaks off, or changes under us.

use std::time::{Duration, Instant};

use serde_json::json;
use temper_hub::Hub;

use crate::server::TOKEN;
use crate::{Bench, ID, IN_PARTS, KEY, assert_failed, assert_refused, count, options};

#[tokio::test]
async fn every_kind_of_request_is_tried_again() {
    let mut bench = Bench::new();
    bench.task("in/a", "o/r", "MIT", IN_PARTS);
    let routes = ["/create", "/tree/", "/preupload/", "/batch", "/part/2", "/complete/", "/verify"];
    for on in routes.into_iter().chain(["/commit/", "/resolve/", "GET /store"]) {
        for status in [429, 503] {
            let headers = json!({ "Retry-After": "0" });
            bench.fault(json!({ "on": on, "times": 1, "status": status, "headers": headers }));
        }
    }
    bench.fault(json!({ "on": "GET /store", "times": 1, "damage": "cut" }));
    bench.fault(json!({ "on": "instruction.md", "times": 1, "damage": "flip" }));
    bench.push("in").await.unwrap();
    bench.pull("out").await.unwrap();
    bench.assert_same("in/a", "out/a");
    let requests = bench.requests();
    assert_eq!((count(&requests, "/part/2 "), count(&requests, "GET /store")), (3, 4));

    let headers = json!({ "RateLimit": "\"api\";r=0;t=2" });
    bench.fault(json!({ "on": "/revision/", "times": 1, "status": 429, "headers": headers }));
    let start = Instant::now();
    bench.pull("out").await.unwrap();
    assert!(start.elapsed() >= Duration::from_secs(2));
}

#[tokio::test]
async fn retries_end_and_no_error_holds_the_token() {
    let mut bench = Bench::new();
    for (status, wait, attempts) in [(500, "0", 6), (429, "86400", 1), (400, "0", 1)] {
        let headers = json!({ "Retry-After": wait });
        bench
            .fault(json!({ "on": "GET", "times": attempts, "status": status, "headers": headers }));
        // The server repeats the header that it got.
        let error = format!("{:?}", bench.pull("out").await.unwrap_err());
        assert!(error.contains("not for Bearer ***") && !error.contains(TOKEN), "{error}");
        assert_eq!(bench.requests().len(), attempts);
    }
    let url = bench.server.url.replace("//", "//me:hf_secret@");
    for made in [Hub::new(&url, None), Hub::new(&bench.server.url, Some("hf_secret\nx"))] {
        assert!(!made.as_ref().err().unwrap().to_string().contains("hf_secret"));
        assert_refused(made.map(drop), "HF_");
    }
}

#[tokio::test]
async fn a_damaged_file_leaves_no_half_task_and_the_pull_goes_on_later() {
    for (on, damage) in [("GET /store", "flip"), ("GET /store", "cut"), ("b/task.toml", "flip")] {
        let mut bench = Bench::new();
        bench.task("in/b", "o/r", "MIT", 2000);
        bench.put(json!({ "tasks/a/task.toml": "" }));
        bench.pull("out").await.unwrap();
        bench.push("in").await.unwrap();
        bench.fault(json!({ "on": on, "times": 3, "damage": damage }));
        assert_failed(bench.pull("out").await, "without the size and hash");
        assert_eq!(bench.listing("out"), "a");
        assert_eq!(bench.pull("out").await.unwrap().added, 1);
        bench.assert_same("in/b", "out/b");
    }
}

#[tokio::test]
async fn a_push_that_loses_a_race_overwrites_nothing_and_sends_no_large_file_twice() {
    let mut bench = Bench::new();
    bench.task("in/a", "o/r", "MIT", 2000);
    bench.fault(json!({ "on": "/commit/", "times": 1, "race": KEY }));
    assert_failed(bench.push("in").await, "changed during the push");
    assert_eq!(bench.push("in").await.unwrap().added, 1);
    assert_eq!((count(&bench.requests(), "PUT"), bench.text("theirs.txt")), (1, "theirs".into()));
}

#[tokio::test]
async fn a_registry_that_a_broken_push_left_behind_is_mended() {
    let mut bench = Bench::new();
    bench.task("in/a", "o/r", "MIT", 10);
    bench.push("in").await.unwrap();
    let stale = bench.text("registry.json");
    bench.write("in/a/instruction.md", "new");
    bench.hub.push_tasks(&bench.path("in"), ID, &options(false, true)).await.unwrap();
    for registry in [json!(stale), json!(null)] {
        bench.put(json!({ "registry.json": registry }));
        assert_eq!(bench.push("in").await.unwrap().unchanged, 1);
        let commit = bench.json("registry.json")[0]["tasks"][0]["git_commit_id"].take();
        assert_eq!(
            bench.server.ask(json!(["files", KEY, commit]))["tasks/a/instruction.md"],
            "new"
        );
    }
}
