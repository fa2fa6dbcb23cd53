//! What a program may use, and what it leaves behind.

use std::process::Stdio;

use futures::future::join_all;
use rlcore::Status;

use crate::{config, eventually, open, printed, role, roles, run, running, spec};

#[tokio::test]
async fn children_end_with_their_program() {
    let workspace = open().await;
    printed(&*workspace, &role(&["tree"])).await;
    assert_eq!(running(&workspace.get("ids", 99).await.unwrap().unwrap()), [false; 3]);
}

#[tokio::test]
async fn a_sleeper_is_stopped_with_its_children() {
    let (workspace, mut command) = (open().await, role(&["then-sleep", "tree"]));
    command.limits.seconds = 3.0;
    let outcome = workspace.exec(&command).await.unwrap();
    assert_eq!((outcome.status, outcome.exit_code), (Status::Timeout, None));
    assert!((4.0..20.0).contains(&outcome.seconds), "{outcome:?}");
    assert_eq!(running(&workspace.get("ids", 99).await.unwrap().unwrap()), [false; 3]);
}

#[tokio::test]
async fn dropping_the_future_stops_the_command() {
    let (workspace, command) = (open().await, role(&["then-sleep", "tree"]));
    let ids = tokio::select! {
        ended = workspace.exec(&command) => panic!("{ended:?}"),
        ids = eventually(async || workspace.get("ids", 99).await.unwrap()) => ids,
    };
    eventually(async || (running(&ids) == [false; 3]).then_some(())).await;
}

#[tokio::test]
async fn programs_die_with_a_killed_trainer() {
    let folder = tempfile::tempdir().unwrap();
    let mut trainer = std::process::Command::new(std::env::current_exe().unwrap());
    trainer.args([roles::FLAG, "trainer"]).env("TMP", folder.path());
    let mut trainer = trainer.stdout(Stdio::null()).spawn().unwrap();
    let ids = eventually(async || {
        let workspace = folder.path().read_dir().ok()?.next()?.ok()?.path();
        std::fs::read(workspace.join("work/ids")).ok()
    })
    .await;
    assert_eq!(running(&ids), [true; 3]);
    trainer.kill().unwrap();
    trainer.wait().unwrap();
    eventually(async || (running(&ids) == [false; 3]).then_some(())).await;
}

#[tokio::test]
async fn output_is_limited() {
    for stream in ["stdout", "stderr"] {
        let outcome = run(&["then-sleep", "print", stream, "9000000"], |_| ()).await;
        assert_eq!((outcome.status, outcome.exit_code), (Status::OutputLimit, None));
        assert_eq!(outcome.stdout.len() + outcome.stderr.len(), 1 << 20);
    }
    for (bytes, status) in [("1024", Status::Ok), ("1025", Status::OutputLimit)] {
        let outcome = run(&["print", "stdout", bytes], |limits| limits.output_kib = 1).await;
        assert_eq!((outcome.status, outcome.stdout.len()), (status, 1024));
    }
}

#[tokio::test]
async fn waiting_for_a_slot_is_not_charged() {
    let mut config = config();
    config.concurrency = Some(1);
    let workspace = config.init().unwrap().open(&spec()).await.unwrap();
    let (slow, mut quick) = (role(&["hold", "1"]), role(&["folder"]));
    quick.limits.seconds = 2.5;
    let commands = [&slow, &slow, &quick].map(|command| workspace.exec(command));
    let started = std::time::Instant::now();
    let last = join_all(commands).await.pop().unwrap().unwrap();
    assert_eq!(last.status, Status::Ok);
    assert!(started.elapsed().as_secs_f64() - last.seconds > 4.0, "{last:?}");
}

#[tokio::test]
async fn resident_memory_is_measured() {
    // Both hold more than Wine may take for a moment while it loads the program.
    let (small, large) = tokio::join!(run(&["hold", "100"], |_| ()), run(&["hold", "200"], |_| ()));
    let more = large.peak_mib - small.peak_mib;
    assert!(small.peak_mib > 100.0 && (80.0..120.0).contains(&more), "{small:?} {large:?}");
}

#[tokio::test]
async fn memory_is_summed_over_processes() {
    let hogs = ["then-sleep", "several", "3", "hold", "100"];
    let outcome = run(&hogs, |limits| (limits.memory_mib, limits.seconds) = (256, 10.0)).await;
    assert_eq!(outcome.status, Status::MemoryLimit, "{outcome:?}");
}

#[tokio::test]
#[cfg_attr(wine, ignore = "Wine keeps no limit on a job's memory")]
async fn memory_past_the_limit_is_refused() {
    let outcome = run(&["hold", "300"], |limits| limits.memory_mib = 100).await;
    assert!(outcome.status == Status::MemoryLimit && outcome.peak_mib < 100.0, "{outcome:?}");
}

#[tokio::test]
#[cfg_attr(wine, ignore = "Wine does not count a job's CPU time")]
async fn cpu_time_is_summed_over_processes() {
    let outcome = run(&["several", "3", "spin", "9000"], |limits| limits.seconds = 1.0).await;
    assert_eq!(outcome.status, Status::Timeout);
    assert!((0.5..2.0).contains(&outcome.cpu_seconds), "{outcome:?}");
}

#[tokio::test]
#[cfg_attr(wine, ignore = "Wine does not say whether a thread waits for a core")]
async fn waiting_for_a_core_is_not_charged() {
    let count = 8 * std::thread::available_parallelism().unwrap().get();
    let mut config = config();
    config.concurrency = Some(count);
    let workspace = config.init().unwrap().open(&spec()).await.unwrap();
    let mut command = role(&["spin", "4000"]);
    command.limits.seconds = 2.0;
    for outcome in join_all((0..count).map(|_| workspace.exec(&command))).await {
        assert_eq!(outcome.unwrap().status, Status::Ok);
    }
}

#[tokio::test]
#[cfg_attr(wine, ignore = "Wine keeps no limit on a job's processes")]
async fn processes_are_limited() {
    let outcome = run(&["crowd"], |limits| limits.processes = 5).await;
    // The second, where the console's process is not counted.
    assert!(outcome.stdout == b"4" || outcome.stdout == b"5", "{outcome:?}");
}
