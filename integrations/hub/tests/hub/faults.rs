//! A Hub that is busy, breaks off, or changes under us.

use std::process::Command;
use std::time::{Duration, Instant};

use rlcore::Json;
use serde_json::json;
use temper_hub::Hub;

use crate::server::TOKEN;
use crate::{Fixture, ID, KEY, LARGE, assert_failed, assert_refused, count, options};

#[tokio::test]
async fn every_kind_of_request_is_retried() {
    let mut fixture = Fixture::new();
    fixture.task("in/a", "o/r", "MIT", LARGE);
    let uploads = ["/create", "/tree/", "/preupload/", "/batch", "/xet-write-token/", "/commit/"];
    for on in uploads.into_iter().chain(["GET .*/resolve/", "GET /store"]) {
        for status in [429, 503] {
            let headers = json!({ "Retry-After": "0" });
            fixture.fault(json!({ "on": on, "times": 1, "status": status, "headers": headers }));
        }
    }
    fixture.fault(json!({ "on": "GET /store", "times": 1, "damage": "cut" }));
    fixture.fault(json!({ "on": "GET .*instruction.md", "times": 1, "damage": "flip" }));
    fixture.push("in").await.unwrap();
    fixture.pull("out").await.unwrap();
    fixture.assert_same("in/a", "out/a");
    let requests = fixture.requests();
    assert_eq!((count(&requests, "/xet-write-token/"), count(&requests, "GET /store")), (3, 4));
}

#[tokio::test]
async fn a_rate_limit_that_outlasts_the_quick_retries_is_waited_out() {
    let mut fixture = Fixture::new();
    fixture.put(json!({ "tasks/a/task.toml": "" }));
    let headers = json!({ "Retry-After": "16" });
    fixture.fault(json!({ "on": "/revision/", "times": 6, "status": 429, "headers": headers }));
    let start = Instant::now();
    fixture.pull("out").await.unwrap();
    // The quick retries take at most 15.5 s.
    assert!(start.elapsed() >= Duration::from_secs(16));
}

#[tokio::test]
async fn the_storage_never_gets_the_token_and_no_error_holds_its_signature() {
    let mut fixture = Fixture::new();
    fixture.task("in/a", "o/r", "MIT", 2000);
    fixture.push("in").await.unwrap();
    let headers = json!({ "Location": "/store/moved?signature=secret" });
    for status in [302, 400, 404] {
        fixture.fault(json!({ "on": "/store/", "times": 1, "status": status, "headers": headers }));
        let error = format!("{:?}", fixture.pull("out").await.unwrap_err());
        assert!(!error.contains("secret"), "{error}");
        let mut requests = fixture.requests();
        requests.retain(|line| line.contains(" /store/"));
        assert_eq!((requests.len(), count(&requests, "without token")), (1, 1), "{requests:?}");
    }
}

#[tokio::test]
async fn a_listing_follows_any_link_and_only_the_hub_gets_the_token() {
    let mut fixture = Fixture::new();
    let mut mirror = Fixture::new();
    let files = Json::from_iter((0..10).map(|n| (format!("tasks/{n}/task.toml"), "")));
    mirror.server.ask(json!(["put", KEY, files, false]));
    fixture.put(files);
    let link = |url: &str| {
        let headers = json!({ "Link": format!("</first>; rel=first, <{url}>; rel=\"next\"") });
        json!({ "on": "/tree/", "times": 1, "headers": headers })
    };
    let relative = "?recursive=true&cursor=7";
    let elsewhere = format!("{}/api/{KEY}/tree/main{relative}", mirror.server.url);
    for url in [relative, &elsewhere] {
        fixture.fault(link(url));
        assert_eq!(fixture.pull("out").await.unwrap().tasks, 10);
    }
    let requests = mirror.requests();
    assert_eq!((requests.len(), count(&requests, "without token")), (2, 2), "{requests:?}");
    fixture.fault(link("?recursive=true"));
    assert_failed(fixture.pull("out").await, "go in a circle");
}

#[test]
fn a_pull_from_a_loopback_hub_goes_through_no_proxy() {
    let mut proxy = Fixture::new();
    // A process of its own, since the variable would reach the other tests.
    let mut test = Command::new(std::env::current_exe().unwrap());
    test.args(["--exact", "pull::a_pull_adds_to_a_folder_and_changes_nothing_in_it"]);
    test.env("HTTP_PROXY", &proxy.server.url).env_remove("NO_PROXY").env_remove("no_proxy");
    let output = String::from_utf8(test.output().unwrap().stdout).unwrap();
    assert_eq!(proxy.requests(), [""; 0]);
    assert!(output.contains(" 1 passed"), "{output}");
}

#[tokio::test]
async fn retries_end_and_no_error_holds_the_token() {
    let mut fixture = Fixture::new();
    fixture.put(json!({ "tasks/a/task.toml": "" }));
    for (on, status, wait, attempts) in [
        ("/revision/", 500, "0", 6),
        ("/revision/", 429, "86400", 6),
        ("/revision/", 400, "0", 1),
        ("/resolve/", 500, "0", 6),
        ("/tree/", 429, "86400", 1),
    ] {
        let headers = json!({ "Retry-After": wait });
        fixture.fault(json!({ "on": on, "times": attempts, "status": status, "headers": headers }));
        // The server repeats the header that it got.
        let error = format!("{:?}", fixture.pull("out").await.unwrap_err());
        assert!(error.contains("not for Bearer ***") && !error.contains(TOKEN), "{error}");
        let requests = fixture.requests();
        assert_eq!(requests.iter().skip_while(|line| !line.contains(on)).count(), attempts);
    }
    let url = fixture.server.url.replace("//", "//me:hf_secret@");
    for made in [Hub::new(&url, None), Hub::new(&fixture.server.url, Some("hf_secret\nx"))] {
        assert!(!made.as_ref().err().unwrap().to_string().contains("hf_secret"));
        assert_refused(made.map(drop), "HF_");
    }
}

#[tokio::test]
async fn a_damaged_file_leaves_no_half_task_and_the_pull_resumes() {
    for (on, damage) in
        [("GET /store", "flip"), ("GET /store", "cut"), ("GET .*b/task.toml", "flip")]
    {
        let mut fixture = Fixture::new();
        fixture.task("in/b", "o/r", "MIT", 2000);
        fixture.put(json!({ "tasks/a/task.toml": "" }));
        fixture.pull("out").await.unwrap();
        fixture.push("in").await.unwrap();
        fixture.fault(json!({ "on": on, "times": 3, "damage": damage }));
        assert_failed(fixture.pull("out").await, "without the size and hash");
        assert_eq!(fixture.listing("out"), "a");
        assert_eq!(fixture.pull("out").await.unwrap().added, 1);
        fixture.assert_same("in/b", "out/b");
    }
}

#[tokio::test]
async fn a_push_that_loses_a_race_overwrites_nothing_and_sends_no_large_file_twice() {
    let mut fixture = Fixture::new();
    fixture.task("in/a", "o/r", "MIT", 2000);
    fixture.fault(json!({ "on": "/commit/", "times": 1, "race": KEY }));
    assert_failed(fixture.push("in").await, "changed during the push");
    let uploaded = fixture.xorbs();
    assert_eq!(uploaded.len(), 1);
    assert_eq!(fixture.push("in").await.unwrap().added, 1);
    assert_eq!((fixture.xorbs(), fixture.text("theirs.txt")), (uploaded, "theirs".into()));
}

#[tokio::test]
async fn a_task_split_over_commits_appears_only_when_whole_and_the_push_resumes() {
    let mut fixture = Fixture::new();
    fixture.task("in/a", "o/r", "MIT", 10);
    (0..260).for_each(|n| fixture.write(&format!("in/a/tests/{n}"), n.to_string()));
    // A fault of no kind lets the first commit through.
    fixture.fault(json!({ "on": "/commit/", "times": 1 }));
    fixture.fault(json!({ "on": "/commit/", "times": 1, "status": 400 }));
    assert_failed(fixture.push("in").await, "400");
    assert!(fixture.server.files(KEY)["tasks/a/tests/0"].is_string());
    assert_refused(fixture.pull("out").await, "holds no Harbor task");
    assert_eq!(fixture.push("in").await.unwrap().added, 1);
    fixture.pull("out").await.unwrap();
    fixture.assert_same("in/a", "out/a");
}

#[tokio::test]
async fn a_task_replaced_over_several_commits_is_never_pulled_as_a_mix() {
    let mut fixture = Fixture::new();
    fixture.task("in/a", "o/r", "MIT", 10);
    let write = |fixture: &Fixture, version: usize| {
        (0..260).for_each(|n| fixture.write(&format!("in/a/tests/{n}"), version.to_string()));
    };
    write(&fixture, 0);
    fixture.push("in").await.unwrap();
    let replace = options(true, true);
    for commits in [1, 2] {
        write(&fixture, commits);
        fixture.fault(json!({ "on": "/commit/", "times": commits }));
        fixture.fault(json!({ "on": "/commit/", "times": 1, "status": 400 }));
        assert_failed(fixture.hub.push_tasks(&fixture.path("in"), ID, &replace).await, "400");
        assert_refused(fixture.pull("out").await, "holds no Harbor task");
        fixture.hub.push_tasks(&fixture.path("in"), ID, &replace).await.unwrap();
    }
    // Uninterrupted, it must also put back the markers, which have not changed.
    write(&fixture, 3);
    fixture.hub.push_tasks(&fixture.path("in"), ID, &replace).await.unwrap();
    fixture.pull("out").await.unwrap();
    fixture.assert_same("in/a", "out/a");
}

#[tokio::test]
async fn a_stale_registry_is_updated_by_the_next_push() {
    let mut fixture = Fixture::new();
    fixture.task("in/a", "o/r", "MIT", 10);
    fixture.push("in").await.unwrap();
    let stale = fixture.text("registry.json");
    fixture.write("in/a/instruction.md", "new");
    fixture.hub.push_tasks(&fixture.path("in"), ID, &options(false, true)).await.unwrap();
    for registry in [json!(stale), json!(null)] {
        fixture.put(json!({ "registry.json": registry }));
        assert_eq!(fixture.push("in").await.unwrap().unchanged, 1);
        let commit = fixture.json("registry.json")[0]["tasks"][0]["git_commit_id"].take();
        assert_eq!(
            fixture.server.ask(json!(["files", KEY, commit]))["tasks/a/instruction.md"],
            "new"
        );
    }
}
