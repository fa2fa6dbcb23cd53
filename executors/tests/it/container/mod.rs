//! The container sandbox, with Podman and the image that `scripts/containers.sh` makes.

mod commands;
mod hostile;
mod images;
mod lifetime;
mod network;

use std::process::Stdio;
use std::time::{Duration, Instant};

use rlcore::{BadInput, Command, Limits, Outcome, Sandbox, SandboxSpec, Status, Workspace};

use crate::{PYTHON, rerun, sandbox_with};

const IMAGE: &str = "localhost/temper-test:latest";

/// Without a warm pool, unless `settings` ask for one.
fn sandbox(settings: &[&str]) -> Box<dyn Sandbox> {
    sandbox_with("container", &[&["warm=0"], settings].concat()).unwrap()
}

fn spec(change: impl FnOnce(&mut SandboxSpec)) -> SandboxSpec {
    let mut spec = SandboxSpec::default();
    (spec.image, spec.workdir) = (Some(IMAGE.into()), Some("/app".into()));
    change(&mut spec);
    spec
}

async fn open(change: impl FnOnce(&mut SandboxSpec)) -> Box<dyn Workspace> {
    sandbox(&[]).open(&spec(change)).await.unwrap()
}

pub(crate) fn bash(script: &str) -> Command {
    let mut command = Command::new(["bash", "-c", script], &Limits::default());
    command.clock_seconds = Some(120.0);
    command
}

async fn run(workspace: &dyn Workspace, script: &str) -> Outcome {
    workspace.exec(&bash(script)).await.unwrap()
}

/// What a script prints, which must end well.
pub(crate) async fn printed(workspace: &dyn Workspace, script: &str) -> String {
    let ran = run(workspace, script).await;
    assert_eq!(ran.status, Status::Ok, "{script}\n{}", String::from_utf8_lossy(&ran.stderr));
    String::from_utf8(ran.stdout).unwrap().trim().into()
}

/// The message of an error that is the user's mistake.
pub(crate) fn refusal<T>(result: anyhow::Result<T>) -> String {
    let error = result.err().expect("it was not refused");
    assert!(error.is::<BadInput>(), "{error:#}");
    format!("{error:#}")
}

/// Polls for up to a minute.
async fn eventually(mut holds: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds().await {
        assert!(Instant::now() < deadline, "it never happened");
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

fn podman(args: &[&str]) -> String {
    let mut podman = std::process::Command::new("podman");
    let output = podman.arg("--runtime=runc").args(args).stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success(), "{args:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[tokio::test]
async fn no_engine_is_needed_until_a_spec_has_an_image() {
    if rerun::role().is_none() {
        let ran = PYTHON.exec(&*sandbox(&[]), "print(6 * 7)", b"", &Limits::default()).await;
        assert_eq!(ran.unwrap().stdout, "42\n");
        return rerun::assert_passes(rerun::this_test("no engine").env("PATH", "/nonexistent"));
    }
    let sandbox = sandbox(&[]);
    let workspace = sandbox.open(&SandboxSpec::default()).await.unwrap();
    assert_eq!(printed(&*workspace, "echo here").await, "here");
    assert!(refusal(sandbox.check(&spec(|_| ())).await).contains("`sandbox.container.engine`"));
    assert!(sandbox.guards().iter().any(|guard| guard.name == "containers" && !guard.active));
}

#[tokio::test]
#[ignore = "needs Podman"]
async fn a_bad_spec_is_refused_by_name() {
    let sandbox = sandbox(&[]);
    for (spec, key) in [
        (spec(|spec| spec.image = Some("--privileged".into())), "`image`"),
        (spec(|spec| spec.image = Some("oci-archive:/x.tar".into())), "`image`"),
        (spec(|spec| spec.build = Some(rlcore::Build::new("/nonexistent", 9.0))), "`build`"),
        (spec(|spec| spec.workdir = Some("app".into())), "`workdir`"),
        (spec(|spec| spec.folders = vec!["/a/../b".into()]), "`folders`"),
        (spec(|spec| spec.env = [("A=B".into(), "c".into())].into()), "`env`"),
        (spec(|spec| spec.cpus = Some(f64::NAN)), "`cpus`"),
        (spec(|spec| spec.readable = vec!["/usr:/x".into()]), "`readable`"),
        (spec(|spec| spec.writable = vec!["/usr".into()]), "`writable`"),
    ] {
        assert!(refusal(sandbox.check(&spec).await).contains(key), "{key}");
        assert!(refusal(sandbox.open(&spec).await).contains(key), "{key}");
    }
}

#[tokio::test]
#[ignore = "needs Podman"]
async fn a_readable_folder_cannot_be_changed() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("a");
    std::fs::write(&file, "ours").unwrap();
    let workspace = open(|spec| spec.readable = vec![folder.path().into()]).await;
    let script = format!("echo theirs >'{0}'; cat '{0}'", file.display());
    assert_eq!(printed(&*workspace, &script).await, "ours");
}
