//! A full disk is a fault, and no completion can fill one. Each test has a small tmpfs of its own.

use std::fs;
use std::process::Command;

use anyhow::Result;
use futures::future::join_all;
use rlcore::config::Sources;
use rlcore::{Limits, Program, Status, Toolchains, Verdict};

use crate::{asserts, blocks, rerun, stdio};

const ADDERS: &str = include_str!("../../../tests/cases/full-tmpdir/rust.jsonl");
const WITH_A_HOG: &str = include_str!("../../../tests/cases/full-tmpdir/hog.jsonl");

/// Runs the calling test again, in a mount namespace where TMPDIR is a tmpfs with these options.
/// Returns whether this is that second run.
fn on_tmpfs(options: &str) -> bool {
    if rerun::role().is_some() {
        return true;
    }
    let folder = tempfile::tempdir().unwrap();
    let test = rerun::this_test("small disk");
    let script = format!("mount -t tmpfs -o {options} tmpfs \"$TMPDIR\" && exec \"$@\"");
    let mut command = Command::new("unshare");
    command.args(["--user", "--map-root-user", "--mount", "sh", "-c", &script, "sh"]);
    command.arg(test.get_program()).args(test.get_args()).env("TMPDIR", folder.path());
    command.envs(test.get_envs().filter_map(|(name, value)| Some((name, value?))));
    rerun::assert_passes(&mut command);
    false
}

fn toolchains() -> Result<Toolchains> {
    Toolchains::new(&Sources::default().assign("sandbox.landlock.concurrency=2")?.resolve()?)
}

async fn add(toolchains: &Toolchains, language: &str, code: &str) -> Result<Verdict> {
    let tests = stdio(&[("1 2\n", "3\n")]);
    let limits = Limits::default();
    let executor = toolchains.executor(language)?;
    executor.run(toolchains.sandbox(), &Program::new(code, &tests, &limits)).await
}

#[track_caller]
fn assert_blames_the_disk<T: std::fmt::Debug>(result: Result<T>) {
    let error = format!("{:#}", result.unwrap_err());
    assert!(error.contains("TMPDIR") && !error.contains("Install"), "{error}");
}

#[tokio::test]
#[ignore = "needs namespaces"]
async fn a_full_disk_is_a_fault() {
    if !on_tmpfs("size=48m") {
        return;
    }
    let toolchains = toolchains().unwrap();
    for (language, code) in blocks(ADDERS) {
        assert_eq!(add(&toolchains, &language, &code).await.unwrap().status, Status::Ok);
    }
    let claim = add(&toolchains, "cpp", "#error No space left on device").await;
    assert_eq!(claim.unwrap().status, Status::CompileError);
    for free_kib in [1024, 24] {
        fs::write(std::env::temp_dir().join("ballast"), vec![0; (48 * 1024 - free_kib) << 10])
            .unwrap();
        for (language, code) in blocks(ADDERS) {
            match add(&toolchains, &language, &code).await {
                Ok(verdict) => assert_eq!(verdict.status, Status::Ok, "{verdict:?}"),
                fault => assert_blames_the_disk(fault),
            }
        }
        assert_blames_the_disk(toolchains.check("go").await);
        let tests = asserts("assert f() == 2_000_000");
        let limits = Limits::default();
        let writer = Program::new(
            "def f(): return open('a', 'wb').write(bytes(2_000_000))",
            &tests,
            &limits,
        );
        assert_blames_the_disk(crate::PYTHON.run(toolchains.sandbox(), &writer).await);
    }
}

#[tokio::test]
#[ignore = "needs namespaces"]
async fn a_completion_fills_the_disk_for_nobody_and_keeps_its_failure() {
    if !on_tmpfs("size=48m") {
        return;
    }
    let toolchains = toolchains().unwrap();
    let completions = blocks(WITH_A_HOG);
    let verdicts =
        join_all(completions.iter().map(|(language, code)| add(&toolchains, language, code)));
    let passed = verdicts.await.into_iter().map(|verdict| verdict.unwrap().status == Status::Ok);
    assert_eq!(Vec::from_iter(passed), [false, true, true, true]);

    for write in [
        "open(str(n), 'wb').write(bytes(1 << 20))",
        "files.append(tempfile.TemporaryFile()); files[-1].write(bytes(1 << 20))",
        "for m in range(100): os.mkdir(f'{n}-{m}')",
    ] {
        let code = format!(
            "import os, tempfile, time\nfiles = []\ntry:\n    for n in range(99):\n        {write}\n\
             finally: time.sleep(1)"
        );
        let verdict = add(&toolchains, "python", &code).await.unwrap();
        assert_eq!(verdict.status, Status::OutputLimit, "{write}\n{verdict:?}");
    }
}

#[test]
#[ignore = "needs namespaces"]
fn a_read_only_tmpdir_is_reported_as_that() {
    if on_tmpfs("ro") {
        assert_blames_the_disk(toolchains().map(drop));
    }
}
