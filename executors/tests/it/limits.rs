//! What a program may use, and what it leaves behind.

use std::hint::black_box;

use futures::future::join_all;
use rlcore::{Limits, Status};

use crate::{PYTHON, exec, exists, limits, printed, sandbox_with};

#[tokio::test]
async fn endings_are_told_apart() {
    let limits = Limits::default();
    let ran = exec("print('out')\n1 / 0", &limits).await;
    assert_eq!((ran.status, ran.exit_code, &*ran.stdout), (Status::RuntimeError, Some(1), "out\n"));
    assert!(ran.stderr.starts_with("Traceback") && !ran.stderr.contains("temper"), "{ran:?}");
    let ran = exec("import os\nos.abort()", &limits).await;
    assert_eq!((ran.status, ran.exit_code), (Status::RuntimeError, None));
    assert_eq!(exec("exit(7)", &limits).await.exit_code, Some(7));
    assert_eq!(exec("print(", &limits).await.status, Status::CompileError);
}

#[tokio::test]
async fn a_timeout_leaves_no_child_or_zombie() {
    let code = "\
import os, subprocess, time
plain = subprocess.Popen(['sleep', '30'])
detached = subprocess.Popen(['sleep', '30'], start_new_session=True)
regrouped = subprocess.Popen(['sleep', '30'], process_group=0)
print(os.getpid(), plain.pid, detached.pid, regrouped.pid, flush=True)
time.sleep(30)";
    let ran = exec(code, &limits(|limits| limits.seconds = 1.0)).await;
    assert_eq!(ran.status, Status::Timeout);
    assert!(ran.seconds < 2.0, "{ran:?}");
    assert_eq!(ran.stdout.split_whitespace().map(exists).collect::<Vec<_>>(), [false; 4]);
}

#[tokio::test]
async fn a_daemon_ends_with_its_program() {
    let code = "\
import os, time
if os.fork() == 0:
    os.setsid()
    if daemon := os.fork(): print(daemon)
    else: time.sleep(30)
else:
    os.wait()";
    assert!(!exists(&printed(code).await));
}

#[tokio::test]
async fn endless_output_is_stopped_early() {
    for stream in ["stdout", "stderr"] {
        let code = format!(
            "import sys, time\nfor _ in range(99999): sys.{stream}.write('x' * 999)\ntime.sleep(9)"
        );
        let ran = exec(&code, &Limits::default()).await;
        assert_eq!((ran.status, ran.exit_code), (Status::OutputLimit, None));
        assert!((1_000_000..=1 << 20).contains(&(ran.stdout.len() + ran.stderr.len())));
    }
    assert_eq!(printed("print('x' * (2 ** 20 - 1))").await.len(), (1 << 20) - 1);
}

#[tokio::test]
async fn cpu_time_is_summed_over_processes() {
    let code = "\
import os, time
for _ in range(3):
    if os.fork() == 0:
        while time.process_time() < 0.2: pass
        os._exit(0)
for _ in range(3): os.wait()";
    assert_eq!(exec(code, &limits(|limits| limits.seconds = 0.5)).await.status, Status::Timeout);
}

#[tokio::test]
async fn children_that_nobody_waits_for_are_charged() {
    let code = "\
import os, signal, time
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
for _ in range(20):
    if os.fork() == 0:
        while time.process_time() < 0.05: pass
        os._exit(0)
    try: os.wait()
    except ChildProcessError: pass";
    assert_eq!(exec(code, &limits(|limits| limits.seconds = 0.5)).await.status, Status::Timeout);
}

#[tokio::test]
async fn waiting_on_a_stalled_vfork_is_sleep() {
    // The child blocks in opening the FIFO, before it execs.
    let code = "\
import os
os.mkfifo('fifo')
os.posix_spawn('/bin/true', ['true'], {}, file_actions=[(os.POSIX_SPAWN_OPEN, 0, 'fifo', 0, 0)])";
    assert_eq!(exec(code, &limits(|limits| limits.seconds = 0.5)).await.status, Status::Timeout);
}

#[tokio::test]
async fn sixty_four_correct_programs_at_once_all_pass() {
    let limits = limits(|limits| limits.seconds = 0.5);
    let code = "import time\nwhile time.process_time() < 0.1: pass\nprint('done')";
    for concurrency in [2, 64] {
        let sandbox = sandbox_with("landlock", &[&format!("concurrency={concurrency}")]).unwrap();
        for ran in join_all((0..64).map(|_| PYTHON.exec(&*sandbox, code, b"", &limits))).await {
            let ran = ran.unwrap();
            assert_eq!((ran.status, &*ran.stdout), (Status::Ok, "done\n"), "{ran:?}");
        }
    }
}

#[tokio::test]
async fn waiting_for_a_slot_or_a_core_is_not_charged() {
    let limits = limits(|limits| limits.seconds = 0.25);
    // On one core, eight of these take well over the limit on the clock.
    let code = "\
import os, time
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
while time.process_time() < 0.12: pass";
    for concurrency in [1, 8] {
        let sandbox = sandbox_with("landlock", &[&format!("concurrency={concurrency}")]).unwrap();
        for ran in join_all((0..8).map(|_| PYTHON.exec(&*sandbox, code, b"", &limits))).await {
            assert_eq!(ran.unwrap().status, Status::Ok);
        }
    }
}

#[tokio::test]
async fn memory_is_limited_however_it_is_taken() {
    let limits = limits(|limits| limits.memory_mib = 64);
    for code in [
        "x = b'x' * (100 << 20)",
        "x = [[n] for n in range(2_000_000)]",
        "import mmap\nm = mmap.mmap(-1, 100 << 20)\nfor n in range(0, len(m), 4096): m[n] = 1",
        "import os, time\nos.fork()\nos.fork()\nx = b'x' * (30 << 20)\ntime.sleep(9)",
    ] {
        let ran = exec(code, &limits).await;
        assert_eq!(ran.status, Status::MemoryLimit, "{code}\n{ran:?}");
    }
}

#[tokio::test]
async fn the_peak_is_the_programs_own() {
    let ballast = black_box(vec![1_u8; 200 << 20]);
    let small = exec("pass", &Limits::default()).await.peak_mib;
    let large = exec("b'x' * int(5e7)", &Limits::default()).await.peak_mib;
    assert!((2.0..30.0).contains(&small) && (48.0..80.0).contains(&large), "{small} {large}");
    drop(ballast);
}

#[tokio::test]
async fn processes_and_threads_are_limited() {
    for start in [
        "os.fork() or (time.sleep(9), os._exit(0))",
        "subprocess.Popen(['sleep', '9'])",
        "threading.Thread(target=time.sleep, args=[9], daemon=True).start()",
    ] {
        let code = format!(
            "import os, subprocess, threading, time\nfor n in range(20):\n    try: {start}\n    \
             except (BlockingIOError, RuntimeError): break\nprint(n)"
        );
        let ran = exec(&code, &limits(|limits| limits.processes = 5)).await;
        assert_eq!(ran.stdout, "4\n", "{start}\n{ran:?}");
    }
    let in_turn = "import os\nfor _ in range(20): os.waitpid(os.fork() or os._exit(0), 0)";
    assert_eq!(exec(in_turn, &limits(|limits| limits.processes = 2)).await.status, Status::Ok);
}

#[tokio::test]
async fn files_are_limited() {
    let code = "with open('big', 'wb') as file: file.write(bytes(2 << 20))";
    let ran = exec(code, &limits(|limits| limits.file_mib = 1)).await;
    assert!(ran.status == Status::RuntimeError && ran.stderr.contains("too large"), "{ran:?}");
}
