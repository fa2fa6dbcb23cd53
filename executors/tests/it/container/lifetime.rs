//! How many containers there are, and that none is left. Containers are counted by their owner, so
//! a test that counts runs in a process of its own.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::{IMAGE, eventually, open, podman, printed, sandbox, spec};
use crate::rerun;

fn containers_of(pid: u32) -> Vec<String> {
    let names = podman(&["ps", "-a", "--filter=label=temper.sandbox", "--format={{.Names}}"]);
    let owned = |name: &&str| name.split('-').nth(2) == Some(&pid.to_string());
    names.lines().filter(owned).map(Into::into).collect()
}

#[tokio::test]
#[ignore = "needs Podman"]
async fn warm_containers_are_fresh_bounded_and_removed() {
    if rerun::role().is_none() {
        return rerun::assert_passes(&mut rerun::this_test("alone"));
    }
    let ours = || containers_of(std::process::id());
    let (sandbox, spec) = (sandbox(&["warm=1"]), spec(|_| ()));
    let first = sandbox.open(&spec).await.unwrap();
    printed(&*first, "touch /used").await;
    eventually(async || ours().len() == 2).await;
    first.close().await.unwrap();
    let [spare] = ours().try_into().unwrap();

    let second = sandbox.open(&spec).await.unwrap();
    printed(&*second, "[ ! -e /used ] && touch /second").await;
    assert!(podman(&["diff", &spare]).contains("/second"));
    drop(second);
    eventually(async || matches!(&ours()[..], [next] if *next != spare)).await;
    drop(sandbox);
    eventually(async || ours().is_empty()).await;
    // The engine's daemons have not become our zombies.
    let children = || {
        let threads = std::fs::read_dir("/proc/self/task").unwrap().flatten();
        threads.flat_map(|t| std::fs::read_to_string(t.path().join("children"))).collect::<String>()
    };
    eventually(async || children().is_empty()).await;
}

#[tokio::test]
#[ignore = "needs Podman"]
async fn a_full_sandbox_makes_callers_wait_but_not_for_ever() {
    let (sandbox, spec) = (sandbox(&["containers=1"]), spec(|_| ()));
    let first = sandbox.open(&spec).await.unwrap();
    tokio::select! {
        _ = sandbox.open(&spec) => panic!("two containers are in use"),
        _ = printed(&*first, "sleep 6") => {}
    }
    let second = timeout(Duration::from_secs(120), sandbox.open(&spec)).await.unwrap().unwrap();
    first.close().await.unwrap();
    second.close().await.unwrap();
}

#[tokio::test]
#[ignore = "needs Podman"]
async fn a_crash_leaves_no_container() {
    if rerun::role().is_some() {
        let workspace = open(|_| ()).await;
        printed(&*workspace, "sleep 60 &").await;
        println!("\nready");
        return sleep(Duration::from_secs(120)).await;
    }
    let living = open(|_| ()).await;
    let mut trainer = rerun::this_test("trainer").stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(trainer.stdout.take().unwrap()).lines();
    let ready = lines.any(|line| line.unwrap() == "ready");
    let (pid, names) = (trainer.id(), containers_of(trainer.id()));
    trainer.kill().unwrap();
    trainer.wait().unwrap();
    assert!(ready && names.len() == 1);
    eventually(async || containers_of(pid).is_empty()).await;

    // What a power cut would leave, and the like of another user's.
    let foreign = format!("temper-00000000-{pid}-00000000-0");
    for name in [&foreign, &names[0]] {
        podman(&["create", "--label=temper.sandbox", "--name", name, IMAGE]);
    }
    let checked = sandbox(&[]).check(&spec(|_| ())).await;
    let left = containers_of(pid);
    podman(&["rm", "--ignore", &foreign, &names[0]]);
    checked.unwrap();
    assert_eq!(left, [foreign]);
    printed(&*living, "true").await;
    living.close().await.unwrap();
}

#[tokio::test]
#[ignore = "needs Podman"]
async fn a_failure_of_the_engine_is_an_error() {
    let sandbox = sandbox(&["network=temper-no-such-network"]);
    let error = sandbox.open(&spec(|spec| spec.network = true)).await.err().unwrap();
    assert!(format!("{error:#}").contains("temper-no-such-network"), "{error:#}");
}
