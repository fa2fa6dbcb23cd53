//! Namespaces and cgroups, which stand behind the other guards where the machine has them.

use std::fs;
use std::path::{Path, PathBuf};

use rlcore::{BadInput, Command, Guard, Limits, Sandbox, SandboxSpec, Status};

use crate::{PYTHON, limits, rerun, sandbox, sandbox_with};

/// Takes 300 MiB of shared memory, of which no more than 1 MiB is ever resident in the process.
const HOARDER: &str = "\
import mmap
m = mmap.mmap(-1, 300 << 20)
for start in range(0, len(m), 1 << 20):
    m.write(bytes(1 << 20))
    m.madvise(mmap.MADV_DONTNEED, start, 1 << 20)";

fn landlock_under(parent: &Path) -> anyhow::Result<Box<dyn Sandbox>> {
    sandbox_with("landlock", &[&format!("cgroup_parent={}", parent.display())])
}

/// A guard that is in force, or else how to get it.
fn active(sandbox: &dyn Sandbox, name: &str) -> Result<Guard, String> {
    let guard = sandbox.guards().into_iter().find(|guard| guard.name == name).unwrap();
    if guard.active { Ok(guard) } else { Err(guard.detail) }
}

/// The cgroup that holds those of a sandbox.
pub(crate) fn branch(sandbox: &dyn Sandbox) -> Result<PathBuf, String> {
    Ok(active(sandbox, "cgroup")?.detail.split_once(", in ").unwrap().1.into())
}

pub(crate) fn folders(cgroup: &Path) -> usize {
    cgroup.read_dir().unwrap().filter(|entry| entry.as_ref().unwrap().path().is_dir()).count()
}

#[tokio::test]
#[ignore = "needs namespaces"]
async fn commands_join_namespaces_that_are_not_ours() {
    let names = ["net", "ipc", "uts"].map(|name| format!("/proc/self/ns/{name}"));
    let argv = ["readlink"].into_iter().chain(names.iter().map(String::as_str));
    let command = Command::new(argv, &Limits::default());
    for wanted in [false, true] {
        let sandbox = sandbox_with("landlock", &[&format!("namespaces={wanted}")]).unwrap();
        assert_eq!(active(&*sandbox, "namespaces").is_ok(), wanted);
        let workspace = sandbox.open(&SandboxSpec::default()).await.unwrap();
        let seen = String::from_utf8(workspace.exec(&command).await.unwrap().stdout).unwrap();
        let differs = |(seen, name)| Path::new(seen) != fs::read_link(name).unwrap();
        assert_eq!(seen.lines().zip(&names).map(differs).collect::<Vec<_>>(), [wanted; 3]);
    }
}

#[tokio::test]
async fn verdicts_are_the_same_without_them() {
    let bare = sandbox_with("landlock", &["namespaces=false", "cgroup=false"]).unwrap();
    let off: Vec<_> = bare.guards().into_iter().filter(|guard| !guard.active).collect();
    assert!(off.len() == 2 && off.iter().all(|guard| guard.detail.contains("= true`")), "{off:?}");
    let (full, limits) = (sandbox(), limits(|limits| limits.memory_mib = 64));
    for (code, status) in [
        ("import os\nprint(os.getuid(), os.getgid(), os.uname())", Status::Ok),
        ("x = b'x' * (40 << 20)", Status::Ok),
        ("x = b'x' * (200 << 20)", Status::MemoryLimit),
        (
            "import mmap\nm = mmap.mmap(-1, 200 << 20)\nm[::4096] = bytes(51200)",
            Status::MemoryLimit,
        ),
        ("import os\nos.kill(os.getpid(), 9)", Status::RuntimeError),
        ("import socket\nsocket.socket()", Status::RuntimeError),
    ] {
        let without = PYTHON.exec(&*bare, code, b"", &limits).await.unwrap();
        let with = PYTHON.exec(&*full, code, b"", &limits).await.unwrap();
        assert_eq!((with.status, without.status, with.stdout), (status, status, without.stdout));
    }
}

mod cgroups {
    use super::*;

    #[tokio::test]
    #[ignore = "needs a memory cgroup"]
    async fn the_cgroup_caps_memory_that_no_process_shows() {
        let sandbox = sandbox();
        let branch = branch(&*sandbox).unwrap();
        let mut limits = limits(|limits| limits.seconds = 30.0);
        for (memory_mib, status) in [(32, Status::MemoryLimit), (400, Status::Ok)].repeat(2) {
            limits.memory_mib = memory_mib;
            assert_eq!(PYTHON.exec(&*sandbox, HOARDER, b"", &limits).await.unwrap().status, status);
        }
        assert_eq!(folders(&branch), 1);
        drop(sandbox);
        assert!(!branch.exists());
    }

    #[tokio::test]
    #[ignore = "needs a memory cgroup"]
    async fn running_out_of_memory_above_the_cap_is_a_fault() {
        // A branch that no command uses stands in for a container with too little memory.
        let outer = sandbox();
        let container = branch(&*outer).unwrap();
        let files = ["memory.limit_in_bytes", "memory.max"].map(|file| container.join(file));
        fs::write(files.iter().find(|file| file.exists()).unwrap(), "100M").unwrap();
        let sandbox = landlock_under(&container).unwrap();
        let limits = limits(|limits| limits.seconds = 30.0);
        let error = PYTHON.exec(&*sandbox, HOARDER, b"", &limits).await.unwrap_err();
        assert!(format!("{error:#}").contains("ran out of memory"), "{error:#}");
        assert_eq!(PYTHON.exec(&*sandbox, "pass", b"", &limits).await.unwrap().status, Status::Ok);

        // A sandbox with no cgroup has only the kernel's count of kills to go by.
        let unconfined = sandbox_with("unconfined", &[]).unwrap();
        let inside = branch(&*outer).unwrap().join("by-hand");
        fs::create_dir(&inside).unwrap();
        let join =
            format!("print(0, file=open({:?}, 'w'), flush=True)", inside.join("cgroup.procs"));
        let code = format!("{join}\nx = b'x' * (300 << 20)");
        let ran = PYTHON.exec(&*unconfined, &code, b"", &limits).await;
        fs::remove_dir(inside).unwrap();
        assert!(format!("{:#}", ran.unwrap_err()).contains("ran out of memory"));
    }

    #[test]
    #[ignore = "needs a memory cgroup"]
    fn only_the_cgroups_of_a_crash_are_swept_away() {
        let under = |parent: &Path| landlock_under(parent).unwrap();
        if let Some(parent) = rerun::role().filter(|role| role.starts_with('/')) {
            return std::mem::forget(under(parent.as_ref()));
        }
        let outer = sandbox();
        let parent = branch(&*outer).unwrap();
        let (before, living) = (folders(&parent), under(&parent));
        rerun::assert_passes(&mut rerun::this_test(parent.to_str().unwrap()));
        assert_eq!(folders(&parent), before + 2);
        drop(under(&parent));
        assert_eq!(folders(&parent), before + 1);
        assert!(branch(&*living).unwrap().exists());
    }
}

#[test]
fn a_named_cgroup_that_cannot_be_used_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let error = landlock_under(folder.path()).err().unwrap();
    assert!(error.is::<BadInput>() && error.to_string().contains("cgroup_parent"), "{error}");
    assert_eq!(folders(folder.path()), 0);
}
