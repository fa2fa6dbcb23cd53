//! What a terminal task asks of a sandbox that has no images.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use rlcore::{Build, SandboxSpec, Status};

use crate::container::{bash, printed, refusal};
use crate::{sandbox, sandbox_with};

fn spec(change: impl FnOnce(&mut SandboxSpec)) -> SandboxSpec {
    let mut spec = SandboxSpec::default();
    change(&mut spec);
    spec
}

fn terminal(workdir: &str) -> SandboxSpec {
    let folders = ["/tests", "/logs", "/logs/verifier", "/tmp"].map(Into::into).into();
    spec(|spec| (spec.folders, spec.workdir) = (folders, Some(workdir.into())))
}

#[tokio::test]
#[ignore = "needs namespaces"]
async fn shell_tools_work_in_private_folders() {
    let sandbox = sandbox();
    let [workspace, other] = [(); 2].map(|()| async { sandbox.open(&terminal("/app")).await });
    let (workspace, other) = (workspace.await.unwrap(), other.await.unwrap());
    workspace.put("a/in", b"b\na\n").await.unwrap();
    for (script, expected) in [
        ("pwd; ls -A /tmp; ls / | grep -x tests", "/app\ntests"),
        ("sort a/in | awk '{print $1 NR}' > /logs/verifier/out", ""),
        ("cat <(cat /logs/verifier/out) > /dev/stdout", "a1\nb2"),
        ("echo 'echo ran' > /tests/t; ln -s /tests/t link; chmod +x link; ./link", "ran"),
        ("cp -a a b; cp -p link c; sed -i s/b/c/ b/in; mv b /tmp; cat /tmp/b/in", "c\na"),
        ("install -m 750 c d; touch -d @9 /app/d; stat -c '%a %Y' d", "750 9"),
        ("tar czf /tmp/t.tgz --owner=7 d link; tar xf /tmp/t.tgz -C /tests; /tests/d", "ran"),
        ("git init -q; git add .; git -c user.email=a@b -c user.name=a commit -qm m", ""),
        ("git log --format=%s; git status --short", "m"),
        ("python3 -c 'import shutil; print(shutil.copytree(\"a\", \"/tmp/e\"))'", "/tmp/e"),
        ("dirname $(mktemp); whoami > /dev/null; echo late > out & wait", "/tmp"),
        ("sleep 60 &", ""),
    ] {
        assert_eq!(printed(&*workspace, &format!("set -e; {script}")).await, expected, "{script}");
    }
    assert_eq!(workspace.get("out", 9).await.unwrap().unwrap(), b"late\n");
    assert_eq!(printed(&*other, "find /app /tests /logs /tmp -type f").await, "");
}

#[tokio::test]
#[ignore = "needs namespaces"]
async fn the_hosts_folders_of_the_same_names_are_out_of_reach() {
    let outside = tempfile::tempdir().unwrap();
    let (folder, file) = (outside.path().to_str().unwrap(), outside.path().join("file"));
    fs::write(&file, "secret").unwrap();
    fs::set_permissions(&file, fs::Permissions::from_mode(0o600)).unwrap();
    let workdir = format!("{folder}/way/work");
    let spec = spec(|spec| (spec.folders, spec.workdir) = (vec![folder.into()], Some(workdir)));
    let workspace = sandbox().open(&spec).await.unwrap();
    let through = format!("/proc/{}/root{}", std::process::id(), file.display());
    for path in [file.to_str().unwrap(), &through] {
        let chmod = "python3 -c 'import os; os.chmod(\"link\", 0o777)'";
        for attack in ["cat link", chmod] {
            let ran = workspace.exec(&bash(&format!("ln -sf {path} link; {attack}"))).await;
            assert_eq!(ran.unwrap().exit_code, Some(1), "{path}: {attack}");
        }
    }
    for attack in
        ["chown 7 .", "mktemp -p /", ": >> /etc/passwd", "mv ../../way ../../x", "cat /proc/1/stat"]
    {
        assert_eq!(workspace.exec(&bash(attack)).await.unwrap().exit_code, Some(1), "{attack}");
    }
    printed(&*workspace, &format!("echo own > ../../file; chmod 0 {folder}/file . .. ../..")).await;
    assert_eq!(printed(&*workspace, "pwd").await, format!("{folder}/way/work"));
    workspace.close().await.unwrap();
    assert_eq!(fs::read_to_string(&file).unwrap(), "secret");
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[tokio::test]
#[ignore = "needs namespaces"]
async fn a_view_that_was_checked_vouches_for_no_other() {
    let (sandbox, mut spec) = (sandbox(), terminal("/app"));
    spec.folders.clear();
    for _ in 0..2 {
        sandbox.check(&spec).await.unwrap();
    }
    spec.readable = vec![std::env::temp_dir()];
    for _ in 0..2 {
        assert!(refusal(sandbox.check(&spec).await).contains("completions may read"));
    }
}

#[tokio::test]
async fn variables_memory_and_the_clock_are_honoured() {
    let env = [("A", "spec"), ("B", "spec")].map(|(name, value)| (name.into(), value.into()));
    let spec = spec(|spec| (spec.env, spec.memory_mib) = (env.into(), Some(100)));
    // Unconfined, the room for threads' stacks is given from the start.
    for (sandbox, mib) in [(sandbox(), 100), (sandbox_with("unconfined", &[]).unwrap(), 1124)] {
        let workspace = sandbox.open(&spec).await.unwrap();
        let mut command = bash("sleep 0.3; echo $A $B $(ulimit -d)");
        command.env.insert("B".into(), "own".into());
        command.limits.seconds = 0.01;
        let printed = workspace.exec(&command).await.unwrap().stdout;
        assert_eq!(printed, format!("spec own {}\n", mib << 10).as_bytes());
        let mut command = bash("sleep 20");
        (command.clock_seconds, command.limits.seconds) = (Some(0.3), 60.0);
        assert_eq!(workspace.exec(&command).await.unwrap().status, Status::Timeout);
        command.user = Some("agent".into());
        assert!(refusal(workspace.exec(&command).await).contains("`user`"));
    }
}

#[tokio::test]
async fn what_cannot_be_enforced_is_refused_by_name() {
    let full = sandbox();
    let bare = sandbox_with("landlock", &["namespaces=false"]).unwrap();
    let unconfined = sandbox_with("unconfined", &[]).unwrap();
    for (sandbox, spec, words) in [
        (&full, spec(|spec| spec.image = Some("debian".into())), "sandbox.use = \"container\""),
        (&full, spec(|spec| spec.build = Some(Build::new(".", 9.0))), "`build`"),
        (&full, spec(|spec| spec.cpus = Some(1.0)), "`cpus`"),
        (&full, terminal("/usr"), "overlaps"),
        (&full, terminal("/"), "overlaps"),
        (&bare, terminal("/app"), "`sandbox.landlock.namespaces = true`"),
        (&unconfined, terminal("/app"), "`workdir`"),
    ] {
        assert!(refusal(sandbox.check(&spec).await).contains(words), "{words}");
        assert!(refusal(sandbox.open(&spec).await).contains(words), "{words}");
    }
}
