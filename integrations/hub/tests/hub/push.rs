//! What a push sends, and what it leaves alone.

use std::fs;

use serde_json::json;
use temper_hub::Hub;

use crate::{Fixture, ID, KEY, LARGE, assert_refused, count, options};

#[tokio::test]
async fn mined_tasks_make_a_round_trip_in_repo2rlenvs_layout() {
    let mut fixture = Fixture::new();
    fixture.task("mined/a", "tokio-rs/bytes", "MIT", LARGE);
    fixture.task("mined/b", "tokio-rs/bytes", "MIT", 2000);
    fixture.task("mined/c", "odd|one`", "NOASSERTION", 2000);
    fixture.task("mined/.work/d", "secret/repo", "MIT", 10);
    for file in ["summary.json", "mining.jsonl", "a/tests/empty.gz", "a/tests/é #%20+.txt"] {
        fixture.write(&format!("mined/{file}"), "");
    }
    let pushed = fixture.push("mined").await.unwrap();
    assert_eq!((pushed.tasks, pushed.added, pushed.private), (3, 3, true));

    let files = fixture.server.files(KEY);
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
    let card = fixture.text("README.md");
    assert!(card.contains("| `tokio-rs/bytes` | `MIT` | 2 |"), "{card}");
    assert!(card.contains("| `odd one ` | not stated | 1 |"), "{card}");
    let manifest = fixture.json("manifest.json");
    assert_eq!((&manifest["task_count"], &manifest["pipeline"]), (&json!(3), &json!("pr_runtime")));
    assert!(manifest["tasks"][1]["task_id"] == "b" && manifest["tasks"][1]["ref"] == "abc");
    let entry = fixture.json("registry.json")[0]["tasks"][2].take();
    assert!(entry["path"] == "tasks/c" && entry["git_url"] == pushed.url);
    let pinned = fixture.server.ask(json!(["files", KEY, entry["git_commit_id"]]));
    assert!(pinned["tasks/c/task.toml"].is_string());

    assert_eq!(fixture.pull("out").await.unwrap().commit, pushed.commit);
    assert_eq!(fixture.listing("out"), "README.md a b c");
    for task in ["a", "b", "c"] {
        fixture.assert_same(&format!("mined/{task}"), &format!("out/{task}"));
    }
    let requests = fixture.requests();
    let uploaded: usize = fixture.xorbs().iter().map(|(size, _)| size).sum();
    assert!((LARGE..LARGE + 50_000).contains(&uploaded), "{uploaded}");
    assert!(count(&requests, "cursor=") > 1 && count(&requests, "GET /store") == 3);
    assert_eq!(count(&requests, "HEAD "), 0);
    for line in &requests {
        assert_eq!(line.contains(" /store/"), line.ends_with("without token"), "{line}");
    }

    let again = fixture.push("out").await.unwrap();
    assert_eq!((again.unchanged, again.commit), (3, pushed.commit));
    assert_eq!(count(&fixture.requests(), "POST"), 0);
}

#[cfg(unix)]
#[tokio::test]
async fn executable_bits_links_and_empty_folders_survive_and_no_link_is_followed() {
    use std::os::unix::fs::{PermissionsExt, symlink};

    let mut fixture = Fixture::new();
    fixture.task("in/a", "o/r", "MIT", 10);
    fixture.write("secret", "secret");
    let script = fixture.path("in/a/tests/test.sh");
    fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();
    fs::create_dir_all(fixture.path("in/a/environment/logs/new")).unwrap();
    symlink("../tests/test.sh", fixture.path("in/a/environment/run")).unwrap();
    symlink("..", fixture.path("in/a/tests/up")).unwrap();
    let secret = fixture.path("secret");
    for target in ["../../secret", secret.to_str().unwrap(), "tests/up/../../secret"] {
        symlink(target, fixture.path("in/a/leak")).unwrap();
        assert_refused(fixture.push("in").await, "\"leak\" is a link");
        fs::remove_file(fixture.path("in/a/leak")).unwrap();
    }
    symlink("a", fixture.path("in/b")).unwrap();
    assert_refused(fixture.push("in").await, "is a link to a task");
    fs::remove_file(fixture.path("in/b")).unwrap();
    assert!(fixture.requests().is_empty());

    fixture.push("in").await.unwrap();
    // A later push must keep the record of a task that it does not hold.
    fixture.task("more/b", "o/r", "MIT", 10);
    fixture.push("more").await.unwrap();
    fixture.pull("out").await.unwrap();
    fixture.assert_same("in/a", "out/a");
    assert_eq!(fixture.push("out").await.unwrap().unchanged, 2);
    fs::set_permissions(&script, fs::Permissions::from_mode(0o644)).unwrap();
    assert_refused(fixture.push("in").await, "another version of a");
}

#[tokio::test]
async fn a_second_push_keeps_what_is_there_and_replaces_only_when_told() {
    let mut fixture = Fixture::new();
    let manifest = json!({ "validation": 1, "tasks": [{ "task_id": "old", "resolved": true }] });
    fixture.put(json!({
        "README.md": "# Our own words\n",
        "manifest.json": manifest.to_string(),
        "registry.json": json!([{ "name": "subset", "tasks": [] }]).to_string(),
        "tasks/old/task.toml": "\u{feff}[metadata.repo2env]\nrepo = 'old/repo'\nlicense = 'ISC'",
    }));
    fixture.task("in/a", "first/repo", "MIT", 10);
    fixture.write("in/a/tests/gone.py", "pass");
    fixture.push("in").await.unwrap();
    let card = fixture.text("README.md");
    fixture.put(json!({ "README.md": format!("{card}\nA postscript.\n") }));

    fs::remove_file(fixture.path("in/a/tests/gone.py")).unwrap();
    fixture.task("in/a", "second/repo", "BSD-3-Clause", 10);
    fixture.task("in/b", "second/repo", "BSD-3-Clause", 10);
    let before = fixture.server.files(KEY);
    assert_refused(fixture.push("in").await, "another version of a, so nothing was sent");
    assert_eq!(fixture.server.files(KEY), before);
    let pushed =
        fixture.hub.push_tasks(&fixture.path("in"), ID, &options(false, true)).await.unwrap();
    assert_eq!((pushed.tasks, pushed.added, pushed.replaced), (3, 1, 1));

    let card = fixture.text("README.md");
    assert!(card.starts_with("# Our own words\n") && card.ends_with("A postscript.\n"), "{card}");
    assert!(card.contains("| `old/repo` | `ISC` | 1 |") && !card.contains("first/repo"), "{card}");
    let (manifest, registry) = (fixture.json("manifest.json"), fixture.json("registry.json"));
    assert!(manifest["validation"] == 1 && manifest["tasks"][2]["resolved"] == true);
    assert!(registry[0]["name"] == "subset" && registry[1]["tasks"][2]["name"] == "old");
    fixture.pull("out").await.unwrap();
    assert_eq!(fixture.listing("out"), "README.md a b old");
    fixture.assert_same("in/a", "out/a");
}

#[tokio::test]
async fn tasks_are_found_at_any_depth_and_many_go_in_several_commits() {
    let mut fixture = Fixture::new();
    for folder in ["x/same", "y/same", "y/z/deep"] {
        fixture.write(&format!("in/{folder}/instruction.md"), folder);
        fixture.write(&format!("in/{folder}/tests/test.sh"), "true");
    }
    (0..520).for_each(|n| fixture.write(&format!("in/y/z/deep/environment/{n}"), n.to_string()));
    fixture.write("in/x/same/tests/__pycache__/a.pyc", "ignored");
    fixture.push("in").await.unwrap();
    // Three for the large task, one for the other two, and one for the registry.
    assert_eq!(count(&fixture.requests(), "/commit/"), 5);
    assert_eq!(fixture.json("manifest.json")["task_count"], 3);
    fixture.pull("out").await.unwrap();
    assert_eq!(fixture.listing("out"), "README.md deep x__same y__same");
    assert_eq!(fixture.listing("out/x__same/tests"), "test.sh");
    fixture.assert_same("in/y/z/deep", "out/deep");
    assert_eq!(fixture.push("in/y/z/deep").await.unwrap().unchanged, 1);
}

#[tokio::test]
async fn a_mistake_is_named_with_its_fix_and_sends_no_task() {
    let mut fixture = Fixture::new();
    fixture.task("in/a", "o/r", "MIT", 10);
    let folder = fixture.path("in");
    let private = options(true, false);
    assert_refused(fixture.push("absent").await, "cannot read the folder");
    assert_refused(fixture.push("in/a/tests").await, "holds no Harbor task");
    for id in ["set", "a/b/c", "../set", "team/set@v1"] {
        assert_refused(fixture.hub.push_tasks(&folder, id, &private).await, "Write OWNER/NAME");
    }
    for token in [None, Some("hf_reader"), Some("hf_expired")] {
        let hub = Hub::new(&fixture.server.url, token).unwrap();
        assert_refused(hub.push_tasks(&folder, ID, &private).await, "Set HF_TOKEN");
    }
    assert!(fixture.server.files(KEY).is_null());

    for (path, text, words) in [
        (".gitignore", "test.sh", "would drop tasks/a/tests/test.sh"),
        ("tasks/a/notes.txt", "mine", "is in the way"),
        ("manifest.json", "{", "is damaged"),
        ("manifest.json", r#"{"tasks":["a"]}"#, "not in Repo2RLEnv's format"),
        ("registry.json", "{}", "no Harbor registry"),
    ] {
        fixture.put(json!({ path: text }));
        assert_refused(fixture.push("in").await, words);
        fixture.put(json!({ path: null }));
    }
    fixture.write("in/a/environment/.cache/x", "x");
    assert_refused(fixture.push("in").await, "nothing named .cache");
    fixture.write("in/a/environment/.git/HEAD", "x");
    assert_refused(fixture.push("in").await, "goes through .git");
    let requests = fixture.requests();
    assert_eq!(count(&requests, "/commit/") + fixture.xorbs().len(), 0);
}

#[tokio::test]
async fn only_a_public_push_makes_or_reaches_a_public_dataset() {
    let fixture = Fixture::new();
    fixture.task("in/a", "o/r", "MIT", 10);
    let pushed = fixture.hub.push_tasks(&fixture.path("in"), ID, &options(false, false)).await;
    assert!(!pushed.unwrap().private);
    assert_refused(fixture.push("in").await, "is public, so nothing was sent");
}
