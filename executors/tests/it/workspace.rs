//! The sandbox through its own traits, without an executor.

use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use rlcore::{BadInput, Command, SandboxSpec, Status, Workspace};

use crate::{exists, limits, printed, sandbox};

/// Set when this binary runs as the trainer that a test kills.
const VICTIM: &str = "EXECUTORS_TEST_VICTIM";
const SLEEPERS: &str = "sleep 30 & echo $$ $! > pids.new; mv pids.new pids; sleep 30";

async fn open() -> Box<dyn Workspace> {
    sandbox().open(&SandboxSpec::default()).await.unwrap()
}

fn shell(script: &str) -> Command {
    Command::new(["sh", "-c", script], &limits(|limits| limits.seconds = 30.0))
}

#[tokio::test]
async fn files_go_in_and_come_out() {
    let workspace = open().await;
    workspace.put("a/b/in", b"hello").await.unwrap();
    let outcome = workspace.exec(&shell("cat a/b/in > out; printf %s $HOME")).await.unwrap();
    assert_eq!(outcome.status, Status::Ok);
    assert_eq!(workspace.get("out", 4).await.unwrap().unwrap(), b"hell");
    assert_eq!(workspace.get("missing", 4).await.unwrap(), None);
    workspace.close().await.unwrap();
    assert!(!Path::new(str::from_utf8(&outcome.stdout).unwrap()).parent().unwrap().exists());
}

#[tokio::test]
async fn paths_do_not_lead_out() {
    let outside = tempfile::tempdir().unwrap();
    let file = outside.path().join("file");
    std::fs::write(&file, "secret").unwrap();
    let workspace = open().await;
    let links = format!("ln -s {file:?} link && ln -s {:?} folder && mkfifo fifo", outside.path());
    assert_eq!(workspace.exec(&shell(&links)).await.unwrap().status, Status::Ok);
    for path in ["link", "folder/file", "fifo"] {
        assert_eq!(workspace.get(path, 99).await.unwrap(), None, "{path}");
    }
    for path in ["../file", file.to_str().unwrap(), ""] {
        assert!(workspace.put(path, b"x").await.unwrap_err().is::<BadInput>(), "{path}");
    }
    workspace.put("link", b"x").await.unwrap();
    workspace.put("folder/file", b"x").await.unwrap_err();
    workspace.close().await.unwrap();
    assert_eq!(std::fs::read_to_string(file).unwrap(), "secret");
}

#[tokio::test]
async fn deep_and_locked_folders_are_removed() {
    let code = "\
import os
print(os.getcwd())
os.mkdir('locked', 0)
for _ in range(1100):
    os.mkdir('deep', 0o300)
    os.chdir('deep')";
    assert!(!Path::new(&printed(code).await).parent().unwrap().exists());
}

#[tokio::test]
async fn what_cannot_be_done_is_an_error() {
    let (mut image, mut network) = (SandboxSpec::default(), SandboxSpec::default());
    (image.image, network.network) = (Some("debian".into()), true);
    for spec in [image, network] {
        assert!(sandbox().open(&spec).await.is_err_and(|error| error.is::<BadInput>()));
    }
    let missing = Command::new(["./missing"], &limits(|_| ()));
    let error = open().await.exec(&missing).await.unwrap_err();
    assert!(error.to_string().contains("cannot run `./missing`"), "{error}");
}

#[tokio::test]
async fn dropping_the_future_stops_the_command() {
    let (workspace, command) = (open().await, shell(SLEEPERS));
    let pids = tokio::select! {
        ended = workspace.exec(&command) => panic!("{ended:?}"),
        pids = eventually(async || workspace.get("pids", 99).await.unwrap()) => pids,
    };
    let pids = String::from_utf8(pids).unwrap();
    eventually(async || (!pids.split_whitespace().any(exists)).then_some(())).await;
}

#[tokio::test]
async fn programs_die_with_a_killed_trainer() {
    if std::env::var_os(VICTIM).is_some() {
        open().await.exec(&shell(SLEEPERS)).await.unwrap();
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let mut trainer = std::process::Command::new(std::env::current_exe().unwrap());
    trainer.arg("programs_die_with_a_killed_trainer").env(VICTIM, "1").env("TMPDIR", folder.path());
    let mut trainer = trainer.stdout(Stdio::null()).spawn().unwrap();
    let pids = eventually(async || {
        let workspace = folder.path().read_dir().ok()?.next()?.ok()?.path();
        std::fs::read_to_string(workspace.join("work/pids")).ok()
    })
    .await;
    let running = |pid: &str| {
        let stat = std::fs::read_to_string(format!("/proc/{pid}/stat"));
        stat.is_ok_and(|stat| !stat.contains(") Z"))
    };
    assert!(pids.split_whitespace().all(running));
    trainer.kill().unwrap();
    trainer.wait().unwrap();
    eventually(async || (!pids.split_whitespace().any(running)).then_some(())).await;
}

/// Polls for up to ten seconds.
async fn eventually<T>(mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(10);
    loop {
        if let Some(found) = probe().await {
            return found;
        }
        assert!(Instant::now() < deadline, "it never happened");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}
