//! The `kubernetes` sandbox and its manifests, against a real kube-apiserver and etcd, and the `pod`
//! sandbox under real gVisor. Only the controller, the kubelet and the router are stand-ins.
#![cfg(target_os = "linux")]

mod claims;
mod cluster;
mod gvisor;
mod manifests;
mod node;
#[path = "../../../../executors/worker/tests/shared/process.rs"]
mod process;
mod stand_in;

use std::time::{Duration, Instant};

use rlcore::config::Sources;
use rlcore::{Command, Config, Limits, Workspace};
use temper_kubernetes as _;

/// A config with these keys of `sandbox.kubernetes`.
fn config(keys: &str) -> anyhow::Result<Config> {
    let text =
        format!("[default.sandbox]\nuse = 'kubernetes'\n[default.sandbox.kubernetes]\n{keys}");
    Sources::text("test.toml", &text)?.resolve()
}

fn bash(script: &str) -> Command {
    let mut command = Command::new(["bash", "-c", script], &Limits::default());
    command.clock_seconds = Some(120.0);
    command
}

/// What a script prints on both streams.
async fn printed(workspace: &dyn Workspace, script: &str) -> String {
    let outcome = workspace.exec(&bash(script)).await.unwrap();
    String::from_utf8_lossy(&[outcome.stdout, outcome.stderr].concat()).trim().into()
}

/// The error, with its causes.
#[track_caller]
fn failure<T>(result: anyhow::Result<T>) -> String {
    format!("{:#}", result.err().expect("it succeeded"))
}

async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let started = Instant::now();
    while !holds().await {
        assert!(started.elapsed() < Duration::from_secs(120), "it never happened that {what}");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}
