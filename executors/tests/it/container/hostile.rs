//! An agent that is root in its container.

use rlcore::{Command, Limits, Status, Workspace};

use super::{bash, open, printed, run, sandbox, spec};

/// Ends a script that finds itself anywhere but in one of our containers.
const INSIDE: &str = "[ \"$(tr -d '\\0' < /proc/1/cmdline)\" = /dev/temper-init ] || exit 99";

/// Leaves its session, changes its id all the time, wakes its fellows, and ends within a minute.
const RESTLESS: &str = "\
import os, signal, time
end = time.time() + 60
os.fork(), os.fork()
while time.time() < end:
    if os.fork():
        os._exit(0)
    os.setsid()
    with open('beats', 'a') as beats:
        beats.write('.')
    os.kill(-1, signal.SIGCONT)
    time.sleep(0.005)";

/// Asserts that halting ends processes that fight it.
pub(super) async fn halts(workspace: &dyn Workspace) {
    workspace.put("restless.py", RESTLESS.as_bytes()).await.unwrap();
    let start = "python3 restless.py; until [ -s beats ]; do sleep 0.1; done";
    printed(workspace, &format!("{INSIDE}; {start}")).await;
    workspace.halt().await.unwrap();
    assert_eq!(printed(workspace, "rm beats; sleep 0.5; pgrep -c python3; ls b* || :").await, "0");
}

#[tokio::test]
#[ignore = "needs Podman"]
async fn halting_needs_nothing_of_the_image() {
    let workspace = open(|_| ()).await;
    halts(&*workspace).await;

    let beat = "python3 -c 'import time\nfor _ in range(6000): \
        open(\"/app/beats\", \"a\").write(\".\"); time.sleep(0.01)' &";
    let ruin = "until [ -s beats ]; do sleep 0.1; done; rm -rf /usr/bin /bin /etc/passwd";
    printed(&*workspace, &format!("{INSIDE}; {beat} {ruin}")).await;
    workspace.halt().await.unwrap();
    workspace.put("beats", b"").await.unwrap();
    tokio::time::sleep(std::time::Duration::from_millis(500)).await;
    assert_eq!(workspace.get("beats", 9).await.unwrap().unwrap(), b"");
    assert_eq!(run(&*workspace, "true").await.exit_code, Some(127));
    workspace.close().await.unwrap();
}

#[tokio::test]
#[ignore = "needs Podman"]
async fn the_init_is_out_of_reach() {
    let workspace = open(|_| ()).await;
    for attack in [
        "echo forged > /proc/1/fd/1",
        "head -c 1 /proc/1/environ",
        "prlimit --pid 1 --nofile=0:0",
        "echo >> /dev/temper-init",
        "rm /dev/temper-init",
    ] {
        let ran = run(&*workspace, &format!("{INSIDE}; {attack}")).await;
        assert_eq!(ran.exit_code, Some(1), "{attack}");
    }
    let signals = "for signal in {1..31}; do kill -$signal 1; done; kill -9 -1";
    run(&*workspace, &format!("{INSIDE}; {signals}; cd /; rm -r /app; ln -s /proc /app")).await;
    workspace.put("file", b"alive").await.unwrap();
    assert_eq!(printed(&*workspace, "cat /app/file").await, "alive");
    workspace.close().await.unwrap();
}

#[tokio::test]
#[ignore = "needs Podman"]
async fn a_destroyed_container_is_an_outcome() {
    let workspace = open(|spec| spec.memory_mib = Some(32)).await;
    // Memory that no process holds, with the init as the kernel's first choice.
    let fill = "echo 1000 > /proc/1/oom_score_adj; echo 0 > /proc/self/oom_score_adj; \
        echo going; sleep 0.5; head -c 60M /dev/zero > /dev/shm/file; sleep 60";
    let ran = run(&*workspace, &format!("{INSIDE}; {fill}")).await;
    assert_eq!((ran.status, ran.exit_code), (Status::RuntimeError, None));
    assert_eq!(ran.stdout, b"going\n");
    let next = workspace.exec(&Command::new(["true"], &Limits::default())).await.unwrap();
    assert_eq!(next.stderr, b"the container has stopped\n");
    workspace.put("file", b"x").await.unwrap();
    assert_eq!(workspace.get("file", 9).await.unwrap(), None);
    workspace.halt().await.unwrap();
    workspace.close().await.unwrap();
}

#[tokio::test]
#[ignore = "needs Podman"]
async fn a_container_at_its_limit_of_processes_still_replies() {
    let sandbox = sandbox(&["processes=32"]);
    let workspace = sandbox.open(&spec(|spec| spec.cpus = Some(0.5))).await.unwrap();
    // 255 processes at the most, each of which tries again when it is refused.
    let mut bomb = bash("f() { (($1)) && { f $(($1 - 1)) & f $(($1 - 1)) & }; sleep 60; }; f 7");
    bomb.clock_seconds = Some(2.0);
    assert_ne!(workspace.exec(&bomb).await.unwrap().status, Status::Ok);
    workspace.halt().await.unwrap();
    assert_eq!(printed(&*workspace, "pgrep -c 'bash|sleep' || :").await, "1");
    workspace.close().await.unwrap();
}
