//! A workspace on a worker, from its opening to its end.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;

use rlcore::{Build, Command, Limits, SandboxSpec, Status};
use serde_json::json;

use crate::clients::{COMMANDS, eventually, send, shell};
use crate::process::Worker;

#[tokio::test]
async fn files_and_commands_travel_byte_for_byte() {
    let (worker, mut spec) = (Worker::start(&[]), SandboxSpec::default());
    spec.env.insert("FIRST".into(), "a b".into());
    let workspace = worker.client().sandbox().open(&spec).await.unwrap();
    let bytes = Vec::from_iter(0..=255);
    workspace.put("in/é ?#%2f", &bytes).await.unwrap();
    let script = "#!/bin/sh\ncat in/* -; echo \"$FIRST $SECOND $TEMPER_WORKER_TOKEN\" >&2; exit 3";
    workspace.put_program("show", script.as_bytes()).await.unwrap();
    let mut command = Command::new(["./show"], &Limits::default());
    (command.stdin, command.clock_seconds) = (vec![255, 0], Some(60.0));
    command.env.insert("SECOND".into(), "c".into());
    let outcome = workspace.exec(&command).await.unwrap();
    assert_eq!((outcome.status, outcome.exit_code), (Status::RuntimeError, Some(3)));
    assert_eq!(outcome.stdout, [&bytes[..], &[255, 0]].concat());
    assert_eq!(outcome.stderr, b"a b c \n");
    assert_eq!(workspace.get("in/é ?#%2f", 200).await.unwrap().unwrap(), bytes[..200]);
    assert_eq!(workspace.get("absent", 1).await.unwrap(), None);
    assert_eq!(worker.folders(), 1);
    workspace.close().await.unwrap();
    assert_eq!(worker.folders(), 0);
}

#[tokio::test]
async fn dropping_a_command_or_a_workspace_ends_it() {
    let worker = Worker::start(&["--expire-seconds", "3600"]);
    let workspace = worker.client().sandbox().open(&SandboxSpec::default()).await.unwrap();
    let command = shell("sleep 100");
    tokio::select! {
        outcome = workspace.exec(&command) => panic!("{outcome:?}"),
        () = worker.reaches(COMMANDS, 1) => {}
    }
    worker.reaches(COMMANDS, 0).await;
    drop(workspace);
    eventually("the folder goes", async || worker.folders() == 0).await;
}

#[tokio::test]
async fn what_is_abandoned_expires_and_what_is_held_stays() {
    let worker = Worker::start(&["--expire-seconds", "2"]);
    let held = worker.client().sandbox().open(&SandboxSpec::default()).await.unwrap();
    let exec = format!("{}/exec", worker.open().await);
    let sleep = worker.post(&exec, &json!({ "argv": ["sleep", "100"], "clock_seconds": 120 }));
    assert_eq!(send(sleep.header("idempotency-key", "a").header("prefer", "wait=0")).await.0, 202);
    worker.reaches("expired_total{kind=\"workspace\"}", 1).await;
    assert_eq!(worker.metric("expired_total{kind=\"request\"}").await, 1);
    assert_eq!(send(worker.post(&exec, &json!({ "argv": ["true"] }))).await.0, 410);
    eventually("the folder goes", async || worker.folders() == 1).await;
    held.put("still", b"here").await.unwrap();
}

#[tokio::test]
async fn a_halted_workspace_makes_room_for_its_verifier() {
    let worker = Worker::start(&["--workspaces", "1"]);
    let (client, spec) = (worker.client(), SandboxSpec::default());
    let first = client.sandbox().open(&spec).await.unwrap();
    let halt = async {
        worker.reaches("waiting{queue=\"workspaces\"}", 1).await;
        first.halt().await.unwrap();
    };
    let (second, ()) = tokio::join!(client.sandbox().open(&spec), halt);
    second.unwrap().put("a", b"").await.unwrap();
}

#[tokio::test]
async fn the_workers_sandbox_refuses_what_it_cannot_build() {
    let worker = Worker::start(&[]);
    let (context, mut spec) = (tempfile::tempdir().unwrap(), SandboxSpec::default());
    std::fs::write(context.path().join("Dockerfile"), "FROM scratch").unwrap();
    spec.build = Some(Build::new(context.path(), 60.0));
    let error = worker.client().sandbox().open(&spec).await.err().unwrap();
    assert!(format!("{error:#}").contains("cannot `build`"), "{error:#}");
}

#[tokio::test]
#[ignore = "needs Podman"]
async fn an_image_is_built_from_the_clients_folder() {
    let worker = Worker::start(&["--set=sandbox.use=container", "--set=sandbox.container.warm=0"]);
    let (context, mut spec) = (tempfile::tempdir().unwrap(), SandboxSpec::default());
    let dockerfile = "FROM localhost/temper-test:latest\nCOPY files /app\nWORKDIR /app\n";
    let (files, mode) = (context.path().join("files"), Permissions::from_mode(0o750));
    std::fs::write(context.path().join("Dockerfile"), dockerfile).unwrap();
    std::fs::create_dir(&files).unwrap();
    std::fs::write(files.join("tool"), "#!/bin/sh\nstat -c %a tool").unwrap();
    std::fs::set_permissions(files.join("tool"), mode).unwrap();
    std::os::unix::fs::symlink("tool", files.join("link")).unwrap();
    spec.build = Some(Build::new(context.path(), 120.0));
    let workspace = worker.client().sandbox().open(&spec).await.unwrap();
    let run = async |script| workspace.exec(&shell(script)).await.unwrap().stdout;
    assert_eq!(run("readlink link; ./link").await, b"tool\n750\n");

    run("sleep 100 >/dev/null 2>&1 & echo $! >pid").await;
    let state = "grep -q sleeping /proc/$(cat pid)/status && echo alive";
    eventually("it sleeps", async || run(state).await == b"alive\n").await;
    workspace.halt().await.unwrap();
    assert_eq!(run(state).await, b"");
    workspace.close().await.unwrap();
}
