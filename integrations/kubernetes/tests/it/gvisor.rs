//! The shipped templates' workers under gVisor, whose processes and files are not this machine's.

use std::fs;

use envs::Baseline;
use executors::PodConfig;
use rlcore::config::Sources;
use rlcore::{Case, Program, SandboxSpec, Status, Tests, Toolchains};
use serde_json::json;

use crate::cluster::{CLUSTER, WORKER_TOKEN};
use crate::{bash, failure, printed};

#[test]
fn the_pod_sandbox_does_not_start_on_an_ordinary_machine() {
    assert!(failure(PodConfig::default().init()).contains("TEMPER_DISPOSABLE=1"));
}

#[tokio::test]
#[ignore = "needs scripts/kubernetes.sh, and root"]
async fn a_task_without_an_image_has_its_folders_and_limits_and_nothing_of_the_worker() {
    let pool = CLUSTER.pool("task", "answers", None).await;
    let mut spec = SandboxSpec::default();
    spec.workdir = Some("/tmp/deep/app".into());
    spec.folders = vec!["/tmp/logs".into()];
    let workspace = CLUSTER.sandbox(&pool).open(&spec).await.unwrap();
    assert!(printed(&*workspace, "dmesg").await.contains("gVisor"));
    workspace.put("a/in", b"in").await.unwrap();
    for (script, expected) in [
        ("id -u; pwd; echo $PATH", "61000\n/tmp/deep/app\n/usr/bin:/bin"),
        ("echo , out >>a/in; cp a/in /tmp/logs; mv a/in a/out; cat /tmp/logs/in", "in, out"),
        ("echo named >/dev/stdout; cat /dev/stdin; touch ~/file", "named"),
        ("test -w /usr/bin/bash || test -w /etc || echo closed", "closed"),
        ("kill -0 1 2>/dev/null || head -c1 /proc/1/mem 2>&1 | grep -o denied", "denied"),
        ("setsid sleep 77 & sleep 0.2", ""),
        ("cat /proc/[0-9]*/cmdline | tr '\\0' ' ' | grep -c 'sleep 7[7]'", "0"),
        ("ln -s /etc/shadow link; chmod 0 .", ""),
        ("chmod 755 $PWD; ls", "a\nlink"),
    ] {
        assert_eq!(printed(&*workspace, script).await, expected, "{script}");
    }
    let seen = printed(&*workspace, "env; cat /proc/[0-9]*/{environ,cmdline}").await;
    assert!(seen.contains("sandbox.use=pod") && !seen.contains(WORKER_TOKEN), "{seen}");
    assert_eq!(workspace.get("a/out", 99).await.unwrap().unwrap(), b"in, out\n");
    assert_eq!(workspace.get("link", 99).await.unwrap(), None);

    let mut slow = bash("sleep 60");
    slow.clock_seconds = Some(0.3);
    assert_eq!(workspace.exec(&slow).await.unwrap().status, Status::Timeout);
    let loud = bash("head -c 3000000 /dev/zero");
    assert_eq!(workspace.exec(&loud).await.unwrap().status, Status::OutputLimit);
    let mut python = bash("exec python3");
    (python.limits.memory_mib, python.limits.processes) = (64, 4);
    python.stdin = "import os\nfor _ in range(9): os.fork() or os._exit(0)".into();
    let stderr = workspace.exec(&python).await.unwrap().stderr;
    assert!(String::from_utf8_lossy(&stderr).contains("BlockingIOError"));
    // gVisor does not hold mappings to `RLIMIT_DATA`, so it is the measurement that ends this.
    python.stdin = "import time\nheld = b'x' * (128 << 20)\ntime.sleep(60)".into();
    assert_eq!(workspace.exec(&python).await.unwrap().status, Status::MemoryLimit);
    workspace.close().await.unwrap();
}

#[tokio::test]
#[ignore = "needs scripts/kubernetes.sh, and root"]
async fn a_task_with_an_image_is_root_and_keeps_its_services() {
    CLUSTER.pool("root", "django-15388", None).await;
    let mut spec = SandboxSpec::default();
    (spec.image, spec.workdir) = (Some("image".into()), Some("/tmp/app".into()));
    let workspace = CLUSTER.sandbox("pools.root.image = 'image'").open(&spec).await.unwrap();
    assert!(printed(&*workspace, "dmesg").await.contains("gVisor"));
    let package = "mkdir -p p/DEBIAN p/usr/bin; printf '#!/bin/sh\\necho hi' >p/usr/bin/temper-hi
        chmod +x p/usr/bin/*; mkdir -p admin/{info,updates}; touch admin/status
        printf 'Package: hi\\nVersion: 1\\nArchitecture: all\\n' >p/DEBIAN/control
        { dpkg-deb -b p && PATH+=:/usr/sbin dpkg --admindir=admin -i p.deb; } &>log || cat log";
    let services = "cat /proc/[0-9]*/cmdline | tr '\\0' ' ' | grep -o 'sleep 7[78]' | sort";
    for (script, expected) in [
        (
            "id -u; pwd; echo $HOME $XDG_CACHE_HOME; env | grep -c TEMPER_",
            "0\n/tmp/app\n/root /tmp/pod-cache\n0",
        ),
        (package, ""),
        ("temper-hi; setpriv --reuid=nobody id -un", "hi\nnobody"),
        ("{ kill -0 1 || kill -0 -1; } 2>/dev/null || echo refused", "refused"),
        ("setsid sleep 77 & (sleep 0.3; head -c 999999 /dev/zero; exec sleep 78) &", ""),
        ("until grep -qsa '^sleep.78' /proc/[0-9]*/cmdline; do sleep 0.1; done", ""),
        (services, "sleep 77\nsleep 78"),
        ("sleep 0.3 & echo $! >pid", ""),
        ("while test -e /proc/$(cat pid); do sleep 0.1; done; echo reaped", "reaped"),
    ] {
        assert_eq!(printed(&*workspace, script).await, expected, "{script}");
    }
    workspace.halt().await.unwrap();
    assert_eq!(printed(&*workspace, services).await, "");

    let mut command = bash("id -un; test -w /etc");
    command.user = Some("nobody".into());
    let outcome = workspace.exec(&command).await.unwrap();
    assert_eq!((&outcome.stdout[..], outcome.exit_code), (&b"nobody\n"[..], Some(1)));
    let mut slow = bash("sleep 77 & sleep 60");
    slow.clock_seconds = Some(0.3);
    assert_eq!(workspace.exec(&slow).await.unwrap().status, Status::Timeout);
    assert_eq!(printed(&*workspace, services).await, "");
    command.argv = vec!["removed-by-the-agent".into()];
    assert_eq!(workspace.exec(&command).await.unwrap().exit_code, Some(127));
    workspace.close().await.unwrap();
}

#[tokio::test]
#[ignore = "needs scripts/kubernetes.sh, and root"]
async fn each_completion_is_judged_in_a_pod_of_its_own() {
    let config = CLUSTER.config(&CLUSTER.pool("judge", "answers", None).await);
    let (toolchains, mut limits) = (Toolchains::new(&config).unwrap(), config.limits.clone());
    limits.seconds = 20.0;
    let tests = Tests::Stdio(vec![Case::new("1 2", "3"), Case::new("2 2", "4")]);
    let python = toolchains.executor("python").unwrap();
    let prying = "import os, socket
for attempt in (socket.socket, lambda: os.kill(1, 0), lambda: open('/proc/1/mem')):
    try: attempt()
    except PermissionError: continue
    raise SystemExit(1)
input(); print(3)";
    for (code, status, passed) in [
        ("print(sum(map(int, input().split())))", Status::Ok, 2),
        (prying, Status::WrongAnswer, 1),
        // A pod reaches no registry, and that must not make this a fault.
        ("import numpy", Status::RuntimeError, 0),
    ] {
        let program = Program::new(code, &tests, &limits);
        let verdict = python.run(toolchains.sandbox(), &program).await.unwrap();
        assert_eq!((verdict.status, verdict.passed), (status, passed), "{verdict:?}");
        assert!(CLUSTER.claims("judge").await.is_empty());
    }
    let reads_tests =
        "import os\nopen('/proc/self/mem')\ndef f(): open(f'/proc/{os.getppid()}/mem')";
    let tests = Tests::Asserts("try: f()\nexcept PermissionError: pass\nelse: assert False".into());
    let program = Program::new(reads_tests, &tests, &limits);
    let verdict = python.run(toolchains.sandbox(), &program).await.unwrap();
    assert_eq!(verdict.status, Status::Ok, "{verdict:?}");
}

/// A small repository stands in for Django's, in the image of the row that the profile is for.
#[tokio::test]
#[ignore = "needs scripts/kubernetes.sh, and root"]
async fn the_gke_profile_scores_a_row_by_its_tests() {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let check = "import unittest, calc\nclass T(unittest.TestCase):\n  \
                 def test_one(self): self.assertEqual(calc.ONE, 1)\n";
    fs::write(folder.path().join("calc.py"), "ONE = 2\n").unwrap();
    fs::write(folder.path().join("test_calc.py"), check).unwrap();
    let script = "git init -q; git add .; git -c user.name=a -c user.email=a@b commit -qm a
        git rev-parse HEAD";
    let made = std::process::Command::new("sh").args(["-ec", script]).current_dir(&folder).output();
    let task = envs::task(&json!({
        "instance_id": "django__django-15388", "repo": "django/django", "workdir": folder.path(),
        "base_commit": String::from_utf8(made.unwrap().stdout).unwrap(), "problem_statement": "Fix.",
        "patch": "--- a/calc.py\n+++ b/calc.py\n@@ -1 +1 @@\n-ONE = 2\n+ONE = 1\n",
        "test_command": "python3 -m unittest -v test_calc",
        "FAIL_TO_PASS": ["test_one (test_calc.T.test_one)"],
    }))
    .unwrap();
    // No algorithm is linked here.
    let profile = include_str!("../../../../experiments/profiles/gke_django.toml");
    let profile = profile.replace("\nalgorithm =", "\n# algorithm =");
    let mut sources = Sources::text("gke_django.toml", &profile).unwrap();
    for (key, value) in [
        ("router", CLUSTER.stand_in.url.clone()),
        ("router_token_env", "ROUTER_TOKEN".into()),
        ("api.url", CLUSTER.admin.url.clone()),
        ("api.ca_file", format!("{}/ca.crt", CLUSTER.account.display())),
        ("api.token_file", format!("{}/token", CLUSTER.account.display())),
    ] {
        sources = sources.assign(&format!("sandbox.kubernetes.{key}={value}")).unwrap();
    }
    let config = sources.resolve().unwrap();
    let toolchains = Toolchains::new(&config).unwrap();
    for (by, score) in [(Baseline::Oracle, 1.0), (Baseline::Nop, 0.0)] {
        let verdict = envs::trial(&config, &toolchains, &task, by).await.unwrap().verdict;
        assert_eq!(verdict.score, Some(score), "{verdict:?}");
        assert!(CLUSTER.claims("django-15388").await.is_empty());
    }
}
