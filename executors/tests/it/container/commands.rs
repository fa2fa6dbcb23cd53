//! Commands and files in a container.

use std::time::{Duration, Instant};

use rlcore::{Command, Status};

use super::{bash, eventually, open, printed, refusal, run, sandbox, spec};
use crate::rerun;

#[tokio::test]
#[ignore = "needs Podman"]
async fn streams_and_files_hold_any_bytes() {
    let workspace = open(|_| ()).await;
    // With Podman's detach keys, which are 16 and 17.
    let bytes: Vec<u8> = (0..=255).cycle().take(900_000).collect();
    let mut command = bash("tee copy; cat copy > /dev/stderr; exit 3");
    command.stdin.clone_from(&bytes);
    let ran = workspace.exec(&command).await.unwrap();
    assert_eq!((ran.status, ran.exit_code), (Status::RuntimeError, Some(3)));
    assert!(ran.stdout == bytes && ran.stderr == bytes);
    assert!(workspace.get("copy", u64::MAX).await.unwrap().unwrap() == bytes);
    command.limits.output_kib = 1;
    let ran = workspace.exec(&command).await.unwrap();
    assert_eq!((ran.status, &ran.stdout[..]), (Status::OutputLimit, &bytes[..1024]));

    workspace.put_program("a b/-c", b"#!/bin/sh\necho ran").await.unwrap();
    assert_eq!(printed(&*workspace, "'/app/a b/-c'").await, "ran");
    assert_eq!(workspace.get("a b/-c", 2).await.unwrap().unwrap(), b"#!");
    printed(&*workspace, "ln -s /etc/passwd link; ln -s /etc folder; mkfifo fifo").await;
    for path in ["missing", "link", "folder/passwd", "fifo", "a b"] {
        assert_eq!(workspace.get(path, 9).await.unwrap(), None, "{path}");
    }
    for path in ["link", "folder/passwd", "fifo", "a b"] {
        workspace.put(path, b"new").await.unwrap();
        assert_eq!(workspace.get(path, 9).await.unwrap().unwrap(), b"new", "{path}");
    }
    assert_eq!(printed(&*workspace, "head -c 4 /etc/passwd").await, "root");
    refusal(workspace.put("../x", b"").await);

    let missing = workspace.exec(&Command::new(["nothing"], &command.limits)).await.unwrap();
    assert_eq!(missing.exit_code, Some(127));
    assert_eq!(run(&*workspace, "kill -TERM $$").await.signal, Some(15));
    workspace.close().await.unwrap();
}

#[tokio::test]
#[ignore = "needs Podman"]
async fn users_folders_and_variables_are_as_asked() {
    if rerun::role().is_none() {
        return rerun::assert_passes(rerun::this_test("proxy").env("no_proxy", "secret"));
    }
    let workspace = open(|spec| {
        spec.folders = vec!["/logs/verifier".into(), "/home".into()];
        spec.env = [("A", "spec"), ("B", "$(x) -y")].map(|(a, b)| (a.into(), b.into())).into();
    });
    let workspace = workspace.await;
    let mut command = bash("touch /logs/verifier/a /home/b && echo $(id -un) $HOME $PWD $A $B");
    (command.user, command.env) = (Some("agent".into()), [("A".into(), "own".into())].into());
    let said = async |command: &_| String::from_utf8(workspace.exec(command).await.unwrap().stdout);
    assert_eq!(said(&command).await.unwrap(), "agent /home/agent /app own $(x) -y\n");
    let names = printed(&*workspace, "env | cut -d= -f1 | sort | xargs").await;
    assert_eq!(names, "A B HOME PATH PWD SHLVL _");

    printed(&*workspace, "sed -i s/^agent:x:1000/agent:x:0/ /etc/passwd").await;
    command.argv[2] = "id -u > /dev/stdout".into();
    assert_eq!(said(&command).await.unwrap(), "1000\n");
    command.user = Some("stranger".into());
    assert!(refusal(workspace.exec(&command).await).contains("stranger"));
    workspace.close().await.unwrap();
}

#[tokio::test]
#[ignore = "needs Podman"]
async fn a_command_is_stopped_by_its_clock_or_by_being_dropped() {
    let workspace = open(|_| ()).await;
    let count = async |name| printed(&*workspace, &format!("pgrep -fxc '{name}' || true")).await;
    printed(&*workspace, "(for i in {1..1000}; do echo $i; sleep 0.1; done; :) & sleep 91 &").await;

    let mut late = bash("echo before; sleep 92 & sleep 92");
    late.clock_seconds = Some(2.0);
    let (started, ran) = (Instant::now(), workspace.exec(&late).await.unwrap());
    assert_eq!((ran.status, &ran.stdout[..]), (Status::Timeout, &b"before\n"[..]));
    assert!(ran.seconds >= 2.0 && started.elapsed() < Duration::from_secs(60));
    eventually(async || count("sleep 92").await == "0").await;

    tokio::select! {
        ended = run(&*workspace, "sleep 93 & sleep 93") => panic!("{ended:?}"),
        () = eventually(async || count("sleep 93").await == "2") => {}
    }
    eventually(async || count("sleep 93").await == "0").await;
    assert_eq!(count("sleep 91").await, "1");
    assert_ne!(count("bash -c .for i .*").await, "0", "the one that prints met a closed pipe");
    workspace.close().await.unwrap();
}

#[tokio::test]
#[ignore = "needs Podman"]
async fn the_limits_of_the_spec_hold() {
    let sandbox = sandbox(&["processes=32"]);
    assert!(sandbox.guards().iter().filter(|g| g.name.starts_with("container")).all(|g| g.active));
    let small = spec(|spec| (spec.cpus, spec.memory_mib) = (Some(0.5), Some(64)));
    let workspace = sandbox.open(&small).await.unwrap();
    let quota = "cd /sys/fs/cgroup; cut -d' ' -f1 cpu.max || cat cpu/cpu.cfs_quota_us";
    assert_eq!(printed(&*workspace, quota).await, "50000");
    let hog = run(&*workspace, "python3 -c 'b\"x\" * (200 << 20)'").await;
    assert_eq!(hog.status, Status::MemoryLimit);
    let forks = run(&*workspace, "exec sh -c 'for i in $(seq 60); do sleep 60 & echo; done'").await;
    assert!((16..32).contains(&forks.stdout.len()), "{forks:?}");
    workspace.halt().await.unwrap();

    assert_eq!(printed(&*workspace, "grep -c : /proc/net/dev").await, "1");
    workspace.close().await.unwrap();
}

#[tokio::test]
#[ignore = "needs Podman"]
async fn only_memory_bounds_the_stack() {
    assert_eq!(printed(&*open(|_| ()).await, "ulimit -s").await, "unlimited");
}
