//! Hub ids, against a server on this machine that answers the requests which `hf-hub` makes.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::json;

use crate::containers::{PARQUET, load};
use crate::fakes::config;

const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
/// More bytes than are fetched to see a file's columns.
const LARGE: usize = 5 << 20;
const TOKEN: &str = "made-up";

/// A dataset, a revision and its files. Each JSON file holds one task, whose id is its path.
const REPOSITORIES: [(&str, &str, &[&str]); 14] = [
    ("we/plain", "main", &["README.md", "dataset_infos.json", "test.jsonl", "train.jsonl"]),
    ("we/plain", "v1", &["old.jsonl"]),
    ("we/releases", "main", &["load.py", "test.jsonl", "test2.jsonl"]),
    (
        "we/configs",
        "main",
        &["full/test-0-of-1.json", "full/prompt-0-of-1.json", "small/test-0-of-1.json"],
    ),
    ("we/languages", "main", &["data/go/data/rows.jsonl", "data/cpp/data/rows.jsonl"]),
    ("we/script", "main", &["script.py"]),
    ("we/script", "refs%2Fconvert%2Fparquet", &["all/test/0000.parquet"]),
    ("we/sheets", "main", &["config.json", "dataset_dict.json", "data/rows.csv"]),
    ("we/unknown", "main", &["large-1.jsonl", "large-2.jsonl"]),
    ("we/unknown-table", "main", &["large.parquet"]),
    ("we/unknown-shards", "main", &["odd-1.jsonl", "odd-2.jsonl"]),
    (
        "openai/gsm8k",
        "main",
        &["main/test-0-of-1.json", "main/train-0-of-1.json", "socratic/test-0-of-1.json"],
    ),
    ("bigcode/bigcodebench", "main", &["data/v0.1.3-0-of-1.json", "data/v0.1.4-0-of-1.json"]),
    ("livecodebench/code_generation_lite", "main", &["test.jsonl", "test2.jsonl", "test3.jsonl"]),
];

/// The body for a URL's path, if there is one.
fn body(path: &str) -> Option<Vec<u8>> {
    REPOSITORIES.iter().find_map(|(id, revision, files)| {
        if path == format!("/api/datasets/{id}/revision/{revision}") {
            let siblings = Vec::from_iter(files.iter().map(|file| json!({"rfilename": file})));
            return Some(json!({"id": id, "sha": COMMIT, "siblings": siblings}).to_string().into());
        }
        let file = path.strip_prefix(&format!("/datasets/{id}/resolve/{COMMIT}/"))?;
        let row = json!({"id": file, "prompt": "p", "tests": "t"}).to_string();
        let odd = "{\"Frage\": \"p\"}\n";
        Some(match file {
            "odd-1.jsonl" => odd.into(),
            "large-1.jsonl" => odd.repeat(LARGE / odd.len()).into(),
            // Its footer is real, and names none of the columns of CodeContests.
            "large.parquet" => {
                let table = renamed(PARQUET, b"description", b"xescription");
                Vec::from_iter(std::iter::repeat_n(0, LARGE).chain(table))
            }
            _ if file.ends_with(".parquet") => PARQUET.into(),
            _ if file.ends_with(".csv") => format!("id,prompt,tests\n{file},p,t").into(),
            _ => row.into(),
        })
    })
}

fn renamed(bytes: &[u8], old: &[u8], new: &[u8]) -> Vec<u8> {
    let mut renamed = bytes.to_vec();
    memchr::memmem::find_iter(bytes, old)
        .for_each(|at| renamed[at..][..new.len()].copy_from_slice(new));
    renamed
}

fn answer(mut stream: TcpStream) {
    let lines = BufReader::new(&stream).lines().map(Result::unwrap);
    let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
    let (method, rest) = head[0].split_once(' ').unwrap();
    let is_known = head.iter().any(|line| line.ends_with(&format!("Bearer {TOKEN}")));
    let (status, body) = match body(rest.split(' ').next().unwrap()) {
        _ if !is_known => (401, Vec::new()),
        Some(body) => (200, body),
        None => (404, Vec::new()),
    };
    let range = head.iter().find_map(|line| line.strip_prefix("range: bytes=")?.split_once('-'));
    let (status, body) = match range.map(|(start, end)| (start.parse(), end.parse())) {
        Some((Ok(start), Ok(end))) => (206, body[start..=end].to_vec()),
        _ => (status, body),
    };
    let etag = blake3::hash(&body);
    let length = body.len();
    let head = format!(
        "HTTP/1.1 {status} X\r\nETag: \"{etag}\"\r\nX-Repo-Commit: {COMMIT}\r\n\
         Content-Length: {length}\r\nConnection: close\r\n\r\n"
    );
    stream
        .write_all(&[head.as_bytes(), if method == "GET" { &body } else { &[] }].concat())
        .unwrap();
}

fn ids(path: &str) -> Vec<String> {
    load(path).unwrap().into_iter().map(|task| task.id).collect()
}

fn every_choice_loads() {
    assert_eq!(ids("we/plain"), ["train.jsonl"]);
    assert_eq!(ids("HF:we/plain:TEST"), ["test.jsonl"]);
    assert_eq!(ids("we/plain@v1"), ["old.jsonl"]);
    assert_eq!(ids("we/releases"), ["test.jsonl", "test2.jsonl"]);
    assert_eq!(ids("we/releases:test2.jsonl"), ["test2.jsonl"]);
    assert_eq!(ids("we/configs:full:prompt"), ["full/prompt-0-of-1.json"]);
    assert_eq!(ids("we/configs:small"), ["small/test-0-of-1.json"]);
    assert_eq!(ids("we/languages:go"), ["data/go/data/rows.jsonl"]);
    assert_eq!(ids("we/script").len(), 3);
    assert_eq!(ids("gsm8k"), ["main/train-0-of-1.json"]);
    assert_eq!(ids("GSM8K:test"), ["main/test-0-of-1.json"]);
    assert_eq!(ids("gsm8k:socratic"), ["socratic/test-0-of-1.json"]);
    let held_out = json!({"path": "gsm8k", "held_out": true});
    let source = config(&[]).unwrap().build_named::<dyn rlcore::TaskSource>("dataset", held_out);
    assert_eq!(source.unwrap().known().next().unwrap().unwrap().id, "main/test-0-of-1.json");
    assert_eq!(ids("bigcodebench"), ["data/v0.1.4-0-of-1.json"]);
    assert_eq!(ids("bigcodebench:v0.1.3"), ["data/v0.1.3-0-of-1.json"]);
    assert_eq!(ids("livecodebench:release_latest"), ids("livecodebench"));
    assert_eq!(ids("livecodebench:release_v2"), ["test.jsonl", "test2.jsonl"]);
    assert_eq!(ids("livecodebench:v2_v3"), ["test2.jsonl", "test3.jsonl"]);
    assert_eq!(ids("livecodebench/code_generation_lite:v2"), ["test2.jsonl"]);
    assert!(load("livecodebench:v4").unwrap_err().contains("Choose release_v1 to release_v3"));
    insta::assert_snapshot!(load("we/configs").unwrap_err(), @"we/configs has several parts. Choose one of we/configs:full:prompt, we/configs:full:test, we/configs:small:test");
    insta::assert_snapshot!(load("we/plain:dev").unwrap_err(), @"we/plain has no config, split or file `dev`. Choose one of we/plain:test, we/plain:train");
}

fn unknown_layouts_are_refused_before_their_download() {
    for (name, column, downloaded) in [
        ("unknown", "`Frage`", 0),
        ("unknown-table", "`xescription`", 0),
        ("unknown-shards", "`Frage`", 1),
    ] {
        let message = load(format!("we/{name}")).unwrap_err();
        assert!(message.contains(column) && message.contains(":prompt=COLUMN"), "{message}");
        let blobs = hf_hub::resolve_cache_dir().join(format!("datasets--we--{name}/blobs"));
        assert_eq!(blobs.read_dir().map_or(0, Iterator::count), downloaded, "{name}");
    }
}

fn phase(name: &str) {
    match name {
        "first" => {
            every_choice_loads();
            assert_eq!(ids("we/sheets"), ["data/rows.csv"]);
            unknown_layouts_are_refused_before_their_download();
            let message = load("we/missing").unwrap_err();
            assert!(message.contains("no such file or folder, and the Hub refuses"), "{message}");
        }
        "cached" => {
            every_choice_loads();
            for path in ["tsks/mine.jsonl", "src/mine", "./we/plain"] {
                assert!(load(path).unwrap_err().contains("(os error "), "{path}");
            }
        }
        "offline" => {
            assert_eq!(ids("we/plain"), ["train.jsonl"]);
            for path in ["we/missing", "we/languages:cpp"] {
                assert!(load(path).unwrap_err().contains("HF_HUB_OFFLINE is set"), "{path}");
            }
            let theirs = hf_hub::resolve_cache_dir().join("datasets--we--theirs");
            let snapshot = theirs.join("snapshots").join(COMMIT);
            [&snapshot, &theirs.join("refs")]
                .map(std::fs::create_dir_all)
                .into_iter()
                .for_each(Result::unwrap);
            std::fs::write(theirs.join("refs/main"), COMMIT).unwrap();
            std::fs::write(snapshot.join("test.parquet"), PARQUET).unwrap();
            assert_eq!(ids("we/theirs").len(), 3);
            // A file with a short name wins. This process has no other test to disturb.
            std::env::set_current_dir(&theirs).unwrap();
            std::fs::write("gsm8k", crate::fakes::SUM).unwrap();
            assert_eq!(ids("gsm8k"), ["sum"]);
        }
        _ => assert!(load("we/languages:cpp").unwrap_err().contains("HF_TOKEN")),
    }
}

/// The client reads the environment, which belongs to the whole process, so each phase runs in a
/// child. It runs inside a runtime, as commands do.
#[tokio::test]
async fn a_dataset_is_fetched_once_and_then_needs_no_network() {
    if let Ok(name) = std::env::var("ENVS_TEST_PHASE") {
        return phase(&name);
    }
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    let requests = Arc::new(AtomicUsize::new(0));
    let home = tempfile::tempdir().unwrap();
    let counter = requests.clone();
    std::thread::spawn(move || {
        for stream in listener.incoming() {
            counter.fetch_add(1, Ordering::SeqCst);
            answer(stream.unwrap());
        }
    });
    let requests_in = |phase: &str, variables: &[(&str, &str)]| {
        let mut child = Command::new(std::env::current_exe().unwrap());
        child.args(["--exact", "hub::a_dataset_is_fetched_once_and_then_needs_no_network"]);
        for (name, _) in std::env::vars_os() {
            if name
                .to_str()
                .is_some_and(|name| name.starts_with("HF_") || name.starts_with("HUGGING"))
            {
                child.env_remove(name);
            }
        }
        child.envs([
            ("ENVS_TEST_PHASE", phase),
            ("HF_ENDPOINT", &endpoint),
            ("NO_PROXY", "127.0.0.1"),
        ]);
        let output = child.env("HF_HOME", home.path()).envs(variables.to_vec()).output().unwrap();
        let stdout = String::from_utf8_lossy(&output.stdout);
        assert!(stdout.contains("1 passed"), "{phase}: {stdout}");
        requests.swap(0, Ordering::SeqCst)
    };
    assert_ne!(requests_in("first", &[("HF_TOKEN", TOKEN)]), 0);
    assert_eq!(requests_in("cached", &[]), 0);
    assert_eq!(requests_in("offline", &[("HF_HUB_OFFLINE", "1")]), 0);
    assert_ne!(requests_in("no token", &[]), 0);
}

#[test]
fn an_id_is_stored_as_it_is() {
    let config = config(&["tasks.dataset.path=we/plain@v1:test"]).unwrap();
    assert_eq!(config.values().unwrap()["tasks.dataset.path"], "we/plain@v1:test");
}
