//! Many runs in a row, in a process of their own so that what they leave can be counted exactly.

use std::fs;
use std::ops::Range;
use std::path::Path;

use rlcore::{Command, Sandbox, SandboxSpec, Status};

use crate::layers::{branch, folders};
use crate::{limits, rerun, sandbox};

async fn run(sandbox: &dyn Sandbox, numbers: Range<u32>) {
    for number in numbers {
        // The endings that start a second program are the slow ones, and so are rarer.
        let (script, status, exit_code) = match (number % 1000, number % 25, number % 3) {
            (999, ..) => ("sleep 9", Status::Timeout, None),
            (_, 0, _) => ("sleep 9 &", Status::Ok, Some(0)),
            (_, 1, _) => ("printf %2000s; exec sleep 9", Status::OutputLimit, None),
            (.., 0) => ("echo > file; exit 3", Status::RuntimeError, Some(3)),
            (.., 1) => ("kill -9 $$", Status::RuntimeError, None),
            _ => ("", Status::Ok, Some(0)),
        };
        let seconds = if status == Status::Timeout { 0.1 } else { 2.0 };
        let limits = limits(|limits| (limits.seconds, limits.output_kib) = (seconds, 1));
        let script = format!("read n; echo $n >&2; {script}");
        let mut command = Command::new(["/bin/sh", "-c", &script], &limits);
        command.stdin = format!("{number}\n").into();
        let workspace = sandbox.open(&SandboxSpec::default()).await.unwrap();
        let ran = workspace.exec(&command).await.unwrap();
        workspace.close().await.unwrap();
        assert_eq!((ran.status, ran.exit_code, ran.stderr), (status, exit_code, command.stdin));
    }
}

pub(crate) fn entries(folder: impl AsRef<Path>) -> usize {
    fs::read_dir(folder).unwrap().count()
}

/// Orphans become our children, so there is no descendant if there is no child.
pub(crate) fn children() -> Vec<u32> {
    let processes = fs::read_dir("/proc").unwrap().map(|entry| entry.unwrap().path());
    let ours = processes.filter(|process| status(process, "PPid:") == Some(std::process::id()));
    ours.filter_map(|process| status(&process, "Pid:")).collect()
}

/// A number from the status of a process, if that is still there.
fn status(process: &Path, label: &str) -> Option<u32> {
    let text = fs::read_to_string(process.join("status")).ok()?;
    text.lines().find_map(|line| line.strip_prefix(label))?.split_whitespace().next()?.parse().ok()
}

#[tokio::test]
async fn ten_thousand_runs_are_judged_rightly_and_leave_nothing() {
    if rerun::role().is_none() {
        let folder = tempfile::tempdir().unwrap();
        return rerun::assert_passes(rerun::this_test("alone").env("TMPDIR", folder.path()));
    }
    let heap_kib = || status("/proc/self".as_ref(), "RssAnon:").unwrap();
    let without_sandbox = entries("/proc/self/fd");
    let sandbox = sandbox();
    let branch = branch(&*sandbox).ok();
    run(&*sandbox, 0..1000).await;
    let (descriptors, before_kib) = (entries("/proc/self/fd"), heap_kib());
    run(&*sandbox, 1000..10_000).await;

    // That is under 64 bytes a run.
    assert!(heap_kib() < before_kib + 512, "{before_kib} KiB became {}", heap_kib());
    assert_eq!(entries("/proc/self/fd"), descriptors);
    assert_eq!(entries(std::env::temp_dir()), 0);
    assert_eq!(children().len(), 0);
    assert!(branch.as_deref().is_none_or(|branch| folders(branch) == 1));
    drop(sandbox);
    assert_eq!(entries("/proc/self/fd"), without_sandbox);
    assert!(branch.is_none_or(|branch| !branch.exists()));
}
