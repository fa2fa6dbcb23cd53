//! Building images.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use futures::future::join_all;
use rlcore::{Build, SandboxSpec};
use tempfile::TempDir;

use super::{IMAGE, eventually, hostile, open, podman, printed, sandbox};
use crate::rerun;

/// A Dockerfile that no earlier run has built. `scripts/containers.sh` removes its images.
struct Task(TempDir, SandboxSpec);

impl Task {
    fn new(steps: &str, seconds: f64) -> Self {
        let mut task = Self(tempfile::tempdir().unwrap(), SandboxSpec::default());
        let dockerfile = format!("FROM base:1\nLABEL {}\n{steps}", task.label());
        fs::write(task.0.path().join("Dockerfile"), dockerfile).unwrap();
        task.1.build = Some(Build::new(task.0.path(), seconds));
        task
    }

    fn label(&self) -> String {
        format!("temper.test={}", self.0.path().file_name().unwrap().display())
    }
}

fn builder() -> Box<dyn rlcore::Sandbox> {
    sandbox(&[&format!("images={{ 'base:1' = '{IMAGE}' }}"), "network=host"])
}

#[tokio::test]
#[ignore = "needs Podman"]
async fn an_image_is_built_once_for_each_content() {
    let steps = "RUN cat /proc/sys/kernel/random/uuid > /built\nCOPY data /";
    let (task, sandbox) = (Task::new(steps, 300.0), builder());
    let seen = async |sandbox: &dyn rlcore::Sandbox| {
        let workspace = sandbox.open(&task.1).await.unwrap();
        let seen = printed(&*workspace, "cat built data").await;
        workspace.close().await.unwrap();
        seen
    };
    fs::write(task.0.path().join("data"), "first").unwrap();
    let all = join_all([seen(&*sandbox), seen(&*sandbox), seen(&*sandbox)]).await;
    assert!(all[0].ends_with("first") && all.iter().all(|seen| *seen == all[0]), "{all:?}");
    fs::write(task.0.path().join("data"), "second").unwrap();
    assert!(seen(&*sandbox).await.ends_with("second"));
}

#[tokio::test]
#[ignore = "needs Podman"]
async fn an_images_settings_and_entry_point_are_kept() {
    let steps = r#"ENV A=image B=image
WORKDIR /home/agent
USER agent
CMD ["false"]
ENTRYPOINT ["sh", "-c", "echo $B $* > new; mv new entered; (sleep 94 &); exec \"$@\"", "-"]"#;
    let mut task = Task::new(steps, 300.0);
    task.1.env.insert("B".into(), "spec".into());
    let workspace = builder().open(&task.1).await.unwrap();
    eventually(async || workspace.get("entered", 1).await.unwrap().is_some()).await;
    workspace.put("put", b"").await.unwrap();
    let seen = printed(&*workspace, "echo $(id -un) $PWD $A $(stat -c %U put); cat entered").await;
    assert_eq!(seen, "agent /home/agent image agent\nspec sh -c sleep infinity");
    hostile::halts(&*workspace).await;
    assert_eq!(printed(&*workspace, "pgrep -fxc -r S 'sleep 94'").await, "1");
    workspace.close().await.unwrap();
}

#[tokio::test]
#[ignore = "needs Podman"]
async fn a_failed_build_is_reported_and_not_repeated() {
    let task = Task::new("RUN echo mark-$(cat /proc/sys/kernel/random/uuid); exit 7", 300.0);
    let sandbox = builder();
    let error = async || format!("{:#}", sandbox.open(&task.1).await.err().unwrap());
    let (first, second) = tokio::join!(error(), error());
    assert!(first.contains("cannot build") && first.contains("\nmark-"), "{first}");
    assert_eq!([&second, &error().await], [&first; 2]);
}

#[tokio::test]
#[ignore = "needs Podman"]
async fn an_image_that_the_engine_overlooks_once_is_not_pulled() {
    if rerun::role().is_some() {
        return open(|_| ()).await.close().await.unwrap();
    }
    let folder = tempfile::tempdir_in(rerun::private_folder()).unwrap();
    let script = r#"#!/bin/sh
case "$*" in
*" pull "*) exit 125 ;;
*"image inspect"*) mkdir "$0.failed" && exit 125 ;;
esac
PATH="${PATH#*:}" exec podman "$@"
"#;
    let engine = folder.path().join("podman");
    fs::write(&engine, script).unwrap();
    fs::set_permissions(&engine, fs::Permissions::from_mode(0o755)).unwrap();
    let path = format!("{}:{}", folder.path().display(), std::env::var("PATH").unwrap());
    rerun::assert_passes(rerun::this_test("overlooked").env("PATH", path));
    assert!(engine.with_extension("failed").is_dir());
}

#[tokio::test]
#[ignore = "needs Podman"]
async fn a_slow_build_is_ended() {
    let step = format!("sleep 100.{}", std::process::id());
    let task = Task::new(&format!("RUN {step}"), 4.0);
    let error = format!("{:#}", builder().open(&task.1).await.err().unwrap());
    assert!(error.contains("more than 4 s"), "{error}");
    let running = |text: &str| {
        let processes = fs::read_dir("/proc").unwrap().flatten();
        let mut lines =
            processes.flat_map(|entry| fs::read_to_string(entry.path().join("cmdline")));
        lines.any(|line| line.replace('\0', " ").contains(text))
    };
    eventually(async || !running(&step) && !running(task.0.path().to_str().unwrap())).await;
    let images = podman(&["images", "-aq", &format!("--filter=label={}", task.label())]);
    let users = podman(&["ps", "-a", "--external", "--format={{.ImageID}}"]);
    assert!(images.lines().all(|image| !users.contains(image)), "{users}");
}
