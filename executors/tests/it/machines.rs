//! Machines on which completions cannot be confined, and the sandbox that runs there all the same.

use std::ffi::c_long;
use std::path::Path;

use rlcore::{BadInput, Command, SandboxSpec, Status};

use crate::{PYTHON, exists, limits, rerun, sandbox, sandbox_with};

/// Makes system calls look absent to this thread, and to whatever it starts.
#[allow(unsafe_code)]
fn hide(calls: &[c_long]) {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
    let line = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut filter = vec![line(BPF_LD | BPF_W | BPF_ABS, 0, 0)];
    for &call in calls {
        filter.push(line(BPF_JMP | BPF_JEQ, 1, call as u32));
        filter.push(line(BPF_RET, 0, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32));
    }
    filter.push(line(BPF_RET, 0, libc::SECCOMP_RET_ALLOW));
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    // SAFETY: the only pointer is to a live program.
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1_u64, 0_u64, 0_u64, 0_u64), 0);
        let mode = u64::from(libc::SECCOMP_MODE_FILTER);
        assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, mode, &program), 0);
    }
}

#[tokio::test]
async fn a_kernel_that_lacks_a_guard_is_refused_and_the_opt_out_works_there() {
    let Some(missing) = rerun::role() else {
        for missing in ["Landlock", "seccomp"] {
            rerun::assert_passes(&mut rerun::this_test(missing));
        }
        return;
    };
    hide(&[libc::SYS_seccomp]);
    if missing == "Landlock" {
        hide(&[libc::SYS_landlock_create_ruleset, libc::SYS_pidfd_open, libc::SYS_close_range]);
    }
    let error = sandbox_with("landlock", &[]).err().unwrap().to_string();
    assert!(
        error.contains(&missing) && error.contains("`sandbox.use = \"unconfined\"`"),
        "{error}"
    );

    let sandbox = sandbox_with("unconfined", &[]).unwrap();
    let active = sandbox.guards().into_iter().filter(|guard| guard.active);
    assert_eq!(active.map(|guard| guard.name).collect::<Vec<_>>(), ["resource limits"]);
    let limits = limits(|limits| (limits.seconds, limits.memory_mib) = (0.5, 64));
    for (code, status) in [
        ("import os\nassert 'EXECUTORS_TEST_ROLE' not in os.environ", Status::Ok),
        ("exit(3)", Status::RuntimeError),
        ("import time\nwhile time.process_time() < 9: pass", Status::Timeout),
        ("x = b'x' * (100 << 20)", Status::MemoryLimit),
        ("print('x' * (2 << 20))", Status::OutputLimit),
    ] {
        let ran = PYTHON.exec(&*sandbox, code, b"", &limits).await.unwrap();
        assert_eq!(ran.status, status, "{code}");
    }
    let workspace = sandbox.open(&SandboxSpec::default()).await.unwrap();
    let script = "sleep 9 & echo $! $PWD; touch file; chmod 0 .; sleep 9";
    let ran = workspace.exec(&Command::new(["sh", "-c", script], &limits)).await.unwrap();
    workspace.close().await.unwrap();
    let (pid, folder) = str::from_utf8(&ran.stdout).unwrap().trim().split_once(' ').unwrap();
    assert_eq!(ran.status, Status::Timeout);
    assert!(!exists(pid) && !Path::new(folder).parent().unwrap().exists());
}

#[test]
fn a_private_folder_among_the_systems_is_refused() {
    if let Some(fix) = rerun::role() {
        let error = sandbox_with("landlock", &[]).err().unwrap();
        return assert!(error.is::<BadInput>() && error.to_string().contains(&fix), "{error}");
    }
    // The refusal comes before anything is written there.
    let folder = tempfile::tempdir().unwrap();
    let link = folder.path().join("link");
    std::os::unix::fs::symlink("/usr/share", &link).unwrap();
    rerun::assert_passes(rerun::this_test("Set TMPDIR").env("TMPDIR", &link));
    rerun::assert_passes(rerun::this_test("Set HOME").env("HOME", &link));
    rerun::assert_passes(rerun::this_test("Run Temper from").current_dir(&link));
}

#[tokio::test]
async fn a_spec_cannot_share_a_private_folder() {
    for folder in [std::env::temp_dir(), std::env::current_dir().unwrap().join("..")] {
        let (mut reading, mut writing) = (SandboxSpec::default(), SandboxSpec::default());
        (reading.readable, writing.writable) = (vec![folder.clone()], vec![folder]);
        for spec in [reading, writing] {
            assert!(sandbox().open(&spec).await.is_err_and(|error| error.is::<BadInput>()));
        }
    }
}
