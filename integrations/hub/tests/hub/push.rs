//! What a push sends, and what it leaves alone.

use std::fs;

use serde_json::json;
use temper_hub::Hub;

use crate::{Bench, ID, IN_PARTS, KEY, assert_refused, count, options};

#[tokio::test]
async fn mined_tasks_make_a_round_trip_in_repo2rlenvs_layout() {
    let mut bench = Bench::new();
    bench.task("mined/a", "tokio-rs/bytes", "MIT", IN_PARTS);
    bench.task("mined/b", "tokio-rs/bytes", "MIT", 2000);
    bench.task("mined/c", "odd|one`", "NOASSERTION", 2000);
    bench.task("mined/.work/d", "secret/repo", "MIT", 10);
    for file in ["summary.json", "mining.jsonl", "a/tests/empty.gz", "a/tests/é #%20+.txt"] {
        bench.write(&format!("mined/{file}"), "");
    }
    let pushed = bench.push("mined").await.unwrap();
    assert_eq!((pushed.tasks, pushed.added, pushed.private), (3, 3, true));

    let files = bench.server.files(KEY);
    let mut tops = Vec::from_iter(
        files
            .as_object()
            .unwrap()
            .keys()
            .map(|path| Vec::from_iter(path.split('/').take(2)).join("/")),
    );
    tops.sort();
    tops.dedup();
    let layout = ".gitattributes README.md manifest.json registry.json tasks/a tasks/b tasks/c";
    assert_eq!(tops.join(" "), layout);
    let card = bench.text("README.md");
    assert!(card.contains("| `tokio-rs/bytes` | `MIT` | 2 |"), "{card}");
    assert!(card.contains("| `odd one ` | not stated | 1 |"), "{card}");
    let manifest = bench.json("manifest.json");
    assert_eq!((&manifest["task_count"], &manifest["pipeline"]), (&json!(3), &json!("pr_runtime")));
    assert!(manifest["tasks"][1]["task_id"] == "b" && manifest["tasks"][1]["ref"] == "abc");
    let entry = bench.json("registry.json")[0]["tasks"][2].take();
    assert!(entry["path"] == "tasks/c" && entry["git_url"] == pushed.url);
    let pinned = bench.server.ask(json!(["files", KEY, entry["git_commit_id"]]));
    assert!(pinned["tasks/c/task.toml"].is_string());

    assert_eq!(bench.pull("out").await.unwrap().commit, pushed.commit);
    assert_eq!(bench.listing("out"), "README.md a b c");
    for task in ["a", "b", "c"] {
        bench.assert_same(&format!("mined/{task}"), &format!("out/{task}"));
    }
    let requests = bench.requests();
    // Twelve parts, and once the workspace that two tasks share.
    assert_eq!((count(&requests, "PUT /store"), count(&requests, "/part/")), (13, 12));
    assert!(count(&requests, "cursor=") > 1 && count(&requests, "GET /store") == 3);
    for line in &requests {
        assert_eq!(line.contains(" /store/"), line.ends_with("without token"), "{line}");
    }

    let again = bench.push("out").await.unwrap();
    assert_eq!((again.unchanged, again.commit), (3, pushed.commit));
    assert_eq!(count(&bench.requests(), "POST"), 0);
}

#[cfg(unix)]
#[tokio::test]
async fn executable_bits_links_and_empty_folders_survive_and_no_link_is_followed() {
    use std::os::unix::fs::{PermissionsExt, symlink};

    let mut bench = Bench::new();
    bench.task("in/a", "o/r", "MIT", 10);
    bench.write("secret", "secret");
    let script = bench.path("in/a/tests/test.sh");
    fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();
    fs::create_dir_all(bench.path("in/a/environment/logs/new")).unwrap();
    symlink("../tests/test.sh", bench.path("in/a/environment/run")).unwrap();
    symlink("..", bench.path("in/a/tests/up")).unwrap();
    let secret = bench.path("secret");
    for target in ["../../secret", secret.to_str().unwrap(), "tests/up/../../secret"] {
        symlink(target, bench.path("in/a/leak")).unwrap();
        assert_refused(bench.push("in").await, "\"leak\" is a link");
        fs::remove_file(bench.path("in/a/leak")).unwrap();
    }
    symlink("a", bench.path("in/b")).unwrap();
    assert_refused(bench.push("in").await, "is a link to a task");
    fs::remove_file(bench.path("in/b")).unwrap();
    assert!(bench.requests().is_empty());

    bench.push("in").await.unwrap();
    // A later push must keep the record of a task that it does not hold.
    bench.task("more/b", "o/r", "MIT", 10);
    bench.push("more").await.unwrap();
    bench.pull("out").await.unwrap();
    bench.assert_same("in/a", "out/a");
    assert_eq!(bench.push("out").await.unwrap().unchanged, 2);
    fs::set_permissions(&script, fs::Permissions::from_mode(0o644)).unwrap();
    assert_refused(bench.push("in").await, "another version of a");
}

#[tokio::test]
async fn a_second_push_keeps_what_is_there_and_replaces_only_when_told() {
    let mut bench = Bench::new();
    let manifest = json!({ "validation": 1, "tasks": [{ "task_id": "old", "resolved": true }] });
    bench.put(json!({
        "README.md": "# Our own words\n",
        "manifest.json": manifest.to_string(),
        "registry.json": json!([{ "name": "subset", "tasks": [] }]).to_string(),
        "tasks/old/task.toml": "[metadata.repo2env]\nrepo = 'old/repo'\nlicense = 'ISC'",
    }));
    bench.task("in/a", "first/repo", "MIT", 10);
    bench.write("in/a/tests/gone.py", "pass");
    bench.push("in").await.unwrap();
    let card = bench.text("README.md");
    bench.put(json!({ "README.md": format!("{card}\nA postscript.\n") }));

    fs::remove_file(bench.path("in/a/tests/gone.py")).unwrap();
    bench.task("in/a", "second/repo", "BSD-3-Clause", 10);
    bench.task("in/b", "second/repo", "BSD-3-Clause", 10);
    let before = bench.server.files(KEY);
    assert_refused(bench.push("in").await, "another version of a, so nothing was sent");
    assert_eq!(bench.server.files(KEY), before);
    let pushed = bench.hub.push_tasks(&bench.path("in"), ID, &options(false, true)).await.unwrap();
    assert_eq!((pushed.tasks, pushed.added, pushed.replaced), (3, 1, 1));

    let card = bench.text("README.md");
    assert!(card.starts_with("# Our own words\n") && card.ends_with("A postscript.\n"), "{card}");
    assert!(card.contains("| `old/repo` | `ISC` | 1 |") && !card.contains("first/repo"), "{card}");
    let (manifest, registry) = (bench.json("manifest.json"), bench.json("registry.json"));
    assert!(manifest["validation"] == 1 && manifest["tasks"][2]["resolved"] == true);
    assert!(registry[0]["name"] == "subset" && registry[1]["tasks"][2]["name"] == "old");
    bench.pull("out").await.unwrap();
    assert_eq!(bench.listing("out"), "README.md a b old");
    bench.assert_same("in/a", "out/a");
}

#[tokio::test]
async fn tasks_are_found_at_any_depth_and_many_go_in_several_commits() {
    let mut bench = Bench::new();
    for folder in ["x/same", "y/same", "y/z/deep"] {
        bench.write(&format!("in/{folder}/instruction.md"), folder);
        bench.write(&format!("in/{folder}/tests/test.sh"), "true");
    }
    (0..520).for_each(|n| bench.write(&format!("in/y/z/deep/environment/{n}"), n.to_string()));
    bench.write("in/x/same/tests/__pycache__/a.pyc", "litter");
    bench.push("in").await.unwrap();
    assert_eq!(count(&bench.requests(), "/commit/"), 3);
    assert_eq!(bench.json("manifest.json")["task_count"], 3);
    bench.pull("out").await.unwrap();
    assert_eq!(bench.listing("out"), "README.md deep x__same y__same");
    assert_eq!(bench.listing("out/x__same/tests"), "test.sh");
    bench.assert_same("in/y/z/deep", "out/deep");
    assert_eq!(bench.push("in/y/z/deep").await.unwrap().unchanged, 1);
}

#[tokio::test]
async fn a_mistake_is_named_with_its_fix_and_sends_no_task() {
    let mut bench = Bench::new();
    bench.task("in/a", "o/r", "MIT", 10);
    let (folder, private) = (bench.path("in"), options(true, false));
    assert_refused(bench.push("absent").await, "cannot read the folder");
    assert_refused(bench.push("in/a/tests").await, "holds no Harbor task");
    for id in ["set", "a/b/c", "../set", "team/set@v1"] {
        assert_refused(bench.hub.push_tasks(&folder, id, &private).await, "Write OWNER/NAME");
    }
    for token in [None, Some("hf_reader"), Some("hf_expired")] {
        let hub = Hub::new(&bench.server.url, token).unwrap();
        assert_refused(hub.push_tasks(&folder, ID, &private).await, "Set HF_TOKEN");
    }
    assert!(bench.server.files(KEY).is_null());

    for (path, text, words) in [
        (".gitignore", "test.sh", "would drop tasks/a/tests/test.sh"),
        ("tasks/a/notes.txt", "mine", "is in the way"),
        ("manifest.json", "{", "is damaged"),
        ("manifest.json", r#"{"tasks":["a"]}"#, "not in Repo2RLEnv's format"),
        ("registry.json", "{}", "no Harbor registry"),
    ] {
        bench.put(json!({ path: text }));
        assert_refused(bench.push("in").await, words);
        bench.put(json!({ path: null }));
    }
    bench.write("in/a/environment/.cache/x", "x");
    assert_refused(bench.push("in").await, "nothing named .cache");
    bench.write("in/a/environment/.git/HEAD", "x");
    assert_refused(bench.push("in").await, "goes through .git");
    let requests = bench.requests();
    assert_eq!(count(&requests, "/commit/") + count(&requests, "PUT"), 0);
}

#[tokio::test]
async fn only_a_public_push_makes_or_reaches_a_public_dataset() {
    let bench = Bench::new();
    bench.task("in/a", "o/r", "MIT", 10);
    let pushed = bench.hub.push_tasks(&bench.path("in"), ID, &options(false, false)).await;
    assert!(!pushed.unwrap().private);
    assert_refused(bench.push("in").await, "is public, so nothing was sent");
}
