//! What a killed run leaves, and the bound on the caches.

use std::fs::{self, File};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, SystemTime};

use crate::{Project, findings, succeeded};

const DAY: Duration = Duration::from_hours(24);

/// With a `tmp` and a `cache` of its own.
fn command(project: &Project, arguments: &str) -> Command {
    fs::create_dir_all(project.path("tmp")).unwrap();
    let mut command = project.command(arguments);
    command.env("TMPDIR", project.path("tmp")).env("XDG_CACHE_HOME", project.path("cache"));
    command
}

fn clean(project: &Project, flags: &str, gib: &str) -> rlcore::Json {
    let mut clean = command(project, &format!("clean {flags}"));
    findings(&clean.env("TEMPER_CACHE_GIB", gib).output().unwrap()).remove(0)
}

/// Returns once a completion is running, in a workspace that it has made hard to remove.
fn start_grading(project: &Project) -> Child {
    let code =
        "import os, time\nos.makedirs('a/b')\nos.chmod('a', 0)\nopen('up', 'w')\ntime.sleep(50)";
    project.write(
        "slow.jsonl",
        &serde_json::json!({ "task_id": "one", "completion": code }).to_string(),
    );
    let arguments = "grade --tasks tasks.jsonl --completions slow.jsonl --set limits.seconds=60";
    let mut child = command(project, arguments).stdout(Stdio::null()).spawn().unwrap();
    let files = || walkdir::WalkDir::new(project.path("tmp")).into_iter().flatten();
    while !files().any(|file| file.file_name() == "up") {
        assert!(child.try_wait().unwrap().is_none());
        std::thread::sleep(Duration::from_millis(20));
    }
    child
}

fn kill(mut child: Child) {
    child.kill().and_then(|()| child.wait()).unwrap();
}

/// An entry of 1 MiB, last used so many days ago.
fn cached(project: &Project, entry: &str, days: u32) {
    let folder = project.path("cache/temper").join(entry);
    fs::create_dir_all(&folder).unwrap();
    let file = File::create(folder.join("file")).unwrap();
    file.set_len(1 << 20).and_then(|()| file.set_modified(SystemTime::now() - days * DAY)).unwrap();
}

#[test]
fn a_killed_runs_workspaces_go_and_a_live_ones_stay() {
    let project = Project::new();
    fs::create_dir_all(project.path("tmp/temper-backup/work")).unwrap();
    let running = start_grading(&project);
    let before = project.listing("tmp");
    let row = clean(&project, "--all --json", "20");
    assert!(row["workspaces"] == 0 && row["freed_bytes"].is_null(), "{row}");
    assert_eq!(project.listing("tmp"), before);

    kill(running);
    assert!(clean(&project, "--json", "20")["workspaces"].as_u64() > Some(0));
    assert_eq!(project.listing("tmp"), ["temper-backup"]);

    kill(start_grading(&project));
    project.write("empty.py", "");
    succeeded(command(&project, "exec empty.py").output().unwrap());
    assert_eq!(project.listing("tmp"), ["temper-backup"]);
}

#[test]
fn the_cache_loses_what_was_used_longest_ago_and_nothing_that_cannot_be_made_again() {
    let project = Project::new();
    let entries = [("installs/old", 9), ("installs/new", 1), ("executors/go-1", 5), ("deps-1", 0)];
    for (entry, days) in entries.into_iter().chain([("tasks/a", 99), ("toolchains/bin", 99)]) {
        cached(&project, entry, days);
    }
    let row = clean(&project, "--json", "0.002");
    assert_eq!([&row["freed_bytes"], &row["kept_bytes"]], [2 << 20, 2 << 20]);
    assert_eq!(project.listing("cache/temper/installs"), ["new"]);

    assert_eq!(clean(&project, "--all --json", "20")["freed_bytes"], 2 << 20);
    let left = [".lock", "executors", "installs", "tasks", "toolchains"];
    assert_eq!(project.listing("cache/temper"), left);
    assert_eq!(project.listing("cache/temper/tasks"), ["a"]);
    assert_eq!(project.listing("cache/temper/toolchains"), ["bin"]);
}

#[test]
fn a_start_trims_the_cache_once_a_day() {
    let project = Project::new();
    project.write("answers.jsonl", r#"{"task_id":"one","completion":"print(1)"}"#);
    cached(&project, "installs/old", 9);
    for (days, kept) in [(0, 1), (2, 0)] {
        let lock = File::create(project.path("cache/temper/.lock")).unwrap();
        lock.set_modified(SystemTime::now() - days * DAY).unwrap();
        let mut grade = command(&project, "grade --tasks tasks.jsonl --completions answers.jsonl");
        assert!(succeeded(grade.env("TEMPER_CACHE_GIB", "0").output().unwrap()).contains("1 ok"));
        assert_eq!(project.listing("cache/temper/installs").len(), kept);
    }
}
