//! The `modal` sandbox, through Modal's real SDK, against `stand_in.py`.
#![cfg(target_os = "linux")]

#[path = "../../../../executors/worker/tests/shared/judging.rs"]
mod judging;
#[path = "../../../../executors/worker/tests/shared/process.rs"]
mod process;

use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Stdio};
use std::time::Duration;

use rlcore::{BadInput, Build, Command, Json, Limits, SandboxSpec, Status, Toolchains, text};
use serde_json::json;
use temper_modal as _;
use tempfile::TempDir;

use crate::judging::{SUM, judge, sums, toolchains};

/// It ends with its stdin.
struct StandIn {
    server: Child,
    folder: TempDir,
}

impl StandIn {
    fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let [log, python] = ["log", "python"].map(|name| folder.path().join(name));
        std::fs::write(&log, "").unwrap();
        let mut command = std::process::Command::new(process::python());
        command
            .arg("-I")
            .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/stand_in.py"))
            .arg(log);
        command.arg(process::worker_binary());
        let mut server = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let port = BufReader::new(server.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        // With no variables but these, the SDK knows no other server and no real credentials.
        let [home, real] = [folder.path().into(), process::python()]
            .map(|path| text::shell_word(&path.to_string_lossy()));
        let wrapper = format!(
            "#!/bin/sh\necho $$ >{home}/pid\nexec env -i HOME={home} MODAL_TOKEN_ID=ak-1 \
             MODAL_TOKEN_SECRET=as-1 MODAL_SERVER_URL=http://127.0.0.1:{port} {real} -I \"$@\"\n"
        );
        std::fs::write(&python, wrapper).unwrap();
        std::fs::set_permissions(&python, std::fs::Permissions::from_mode(0o755)).unwrap();
        Self { server, folder }
    }

    fn connect(&self, table: &str) -> Toolchains {
        let python = self.folder.path().join("python");
        let common = format!("python = {python:?}\nimage = 'judge:1'\noutage_seconds = 0");
        toolchains("modal", &format!("{common}\n{table}")).unwrap()
    }

    fn events(&self, kind: &str) -> Vec<Json> {
        let log = std::fs::read_to_string(self.folder.path().join("log")).unwrap();
        let events = log.lines().filter_map(|line| serde_json::from_str::<Json>(line).ok());
        events.filter(|event| event["event"] == kind).collect()
    }

    async fn wait_for(&self, kind: &str, count: usize) {
        for _ in 0..6000 {
            if self.events(kind).len() >= count {
                return;
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        panic!("no {kind} number {count}");
    }

    async fn all_are_terminated(&self) {
        let ids = |kind| {
            let mut ids: Vec<_> =
                self.events(kind).iter().map(|one| one["id"].to_string()).collect();
            ids.sort();
            ids
        };
        self.wait_for("terminate", ids("create").len()).await;
        assert_eq!(ids("terminate"), ids("create"));
    }

    /// As Modal does at a sandbox's timeout.
    async fn end_every_sandbox(&self) {
        signal("USR1", &self.server.id().to_string());
        self.wait_for("expire", 1).await;
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        self.server.wait().unwrap();
    }
}

fn signal(name: &str, pid: &str) {
    let kill = format!("kill -{name} {pid}");
    assert!(std::process::Command::new("sh").args(["-c", &kill]).status().unwrap().success());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs scripts/bridges.sh"]
async fn completions_share_a_sandbox_which_is_replaced_when_modal_ends_it() {
    let modal = StandIn::start();
    let sandbox = modal.connect("timeout_seconds = 600");
    let status = async |code| judge(&sandbox, "python", code, &sums()).await.unwrap().status;
    let found = tokio::join!(status(SUM), status("print(3)"), status("import sortedcontainers"));
    assert_eq!(found, (Status::Ok, Status::WrongAnswer, Status::RuntimeError));
    let [mut made] = modal.events("create").try_into().unwrap();
    made["id"].take();
    let expected = json!({
        "event": "create", "id": null, "app": "ap-temper", "mounts": [], "secrets": 0,
        "image": ["FROM judge:1", "ENTRYPOINT []"], "timeout": 600, "network": "BLOCKED",
        "milli_cpu": [2000, 2000], "memory_mb": [4096, 4096],
    });
    assert_eq!(made, expected);
    let started = modal.events("exec");
    assert_eq!(started[0]["argv"][4], "sandbox.use=pod");
    assert_eq!(started[0]["env"], json!(["TEMPER_DISPOSABLE", "TEMPER_WORKER_TOKEN"]));
    assert!(started[1..].iter().all(|one| one["argv"][1] == "--relay" && one["env"] == json!([])));

    modal.end_every_sandbox().await;
    assert_eq!(status(SUM).await, Status::Ok);
    assert_eq!(modal.events("create").len(), 2);
    drop(sandbox);
    modal.all_are_terminated().await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs scripts/bridges.sh"]
async fn a_workspace_has_a_sandbox_of_its_own_which_ends_with_it() {
    let modal = StandIn::start();
    let (toolchains, spec) = (modal.connect(""), SandboxSpec::default());
    let workspace = toolchains.sandbox().open(&spec).await.unwrap();
    let bytes: Vec<u8> = (0..3_000_000_u32).map(|index| (index % 251) as u8).collect();
    workspace.put("in", &bytes).await.unwrap();
    let copy = Command::new(["/bin/cp", "in", "out"], &Limits::default());
    assert_eq!(workspace.exec(&copy).await.unwrap().status, Status::Ok);
    assert!(workspace.get("out", u64::MAX).await.unwrap() == Some(bytes));
    workspace.close().await.unwrap();
    assert_eq!(modal.events("terminate").len(), 1);

    drop(toolchains.sandbox().open(&spec).await.unwrap());
    modal.wait_for("terminate", 2).await;

    // The caller gives up while the sandbox starts.
    tokio::select! {
        () = modal.wait_for("create", 3) => {}
        _ = toolchains.sandbox().open(&spec) => {}
    }
    modal.wait_for("terminate", 3).await;

    let workspace = toolchains.sandbox().open(&spec).await.unwrap();
    modal.end_every_sandbox().await;
    assert!(!workspace.exec(&copy).await.unwrap_err().is::<BadInput>());
    signal("TERM", std::fs::read_to_string(modal.folder.path().join("pid")).unwrap().trim());
    modal.all_are_terminated().await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs scripts/bridges.sh"]
async fn a_tasks_image_and_size_reach_modal() {
    let modal = StandIn::start();
    let (folder, mut spec) = (modal.folder.path(), SandboxSpec::default());
    let table = format!("worker = {:?}\nregistry_secret = 'login'", folder.join("python"));
    let toolchains = modal.connect(&table);
    let refusal = async |spec: &SandboxSpec| {
        format!("{:#}", toolchains.sandbox().open(spec).await.err().unwrap())
    };
    spec.image = Some("missing".into());
    assert!(refusal(&spec).await.contains("no such image"));

    // The stand-in's worker is not in the image, and says so.
    spec.image = Some("task:2".into());
    (spec.cpus, spec.memory_mib, spec.network) = (Some(0.5), Some(8192), true);
    assert!(refusal(&spec).await.contains("cannot run the `image` task:2"));
    let made = &modal.events("create")[0];
    let found = ["image", "mounts", "milli_cpu", "memory_mb", "network"].map(|key| &made[key]);
    let mounts = json!([["/opt/temper/temper-worker", true]]);
    let expected =
        json!([["FROM task:2", "ENTRYPOINT []"], mounts, [500, 500], [8448, 8448], "OPEN"]);
    assert_eq!(json!(found), expected);
    assert_eq!(modal.events("exec")[0]["argv"][0], "/opt/temper/temper-worker");
    assert_eq!(modal.events("secret")[0]["id"], "st-login");

    let context = folder.join("context");
    std::fs::create_dir(&context).unwrap();
    std::fs::write(context.join("Dockerfile"), "FROM own:3\nRUN true").unwrap();
    (spec.image, spec.build) = (None, Some(Build::new(context, 60.0)));
    assert!(refusal(&spec).await.contains("cannot run the `image`"));
    let image = &modal.events("create")[1]["image"];
    assert_eq!([&image[0], &image[1]], ["FROM own:3", "RUN true"]);
    modal.all_are_terminated().await;
}

#[tokio::test]
async fn what_cannot_work_is_refused_before_any_sandbox() {
    let (mut shared, mut injected) = (SandboxSpec::default(), SandboxSpec::default());
    shared.readable.push("/opt".into());
    injected.image = Some("a\nRUN b".into());
    // `-S` hides any `modal` that is installed.
    let folder = tempfile::tempdir().unwrap();
    let bare = folder.path().join("python");
    std::fs::write(&bare, "#!/bin/sh\nexec python3 -I -S \"$@\"\n").unwrap();
    std::fs::set_permissions(&bare, std::fs::Permissions::from_mode(0o755)).unwrap();
    let absent = "python = 'no-such-python'";
    for (table, spec, reason) in [
        (absent.into(), SandboxSpec::default(), "`sandbox.modal.image` is not set"),
        (format!("{absent}\nimage = 'a'"), shared, "`readable`"),
        (absent.into(), injected, "must name an image"),
        (format!("{absent}\nimage = 'a'"), SandboxSpec::default(), "Set `python`"),
        (format!("python = {bare:?}\nimage = 'a'"), SandboxSpec::default(), "-m pip install modal"),
    ] {
        let error = toolchains("modal", &table).unwrap().sandbox().check(&spec).await.unwrap_err();
        assert!(error.is::<BadInput>() && format!("{error:#}").contains(reason), "{error:#}");
    }
    for (table, reason) in
        [("judges = 0", "`judges` is 0"), ("worker = 'none'", "there is no file")]
    {
        let error = toolchains("modal", table).err().unwrap();
        assert!(format!("{error:#}").contains(reason), "{error:#}");
    }
}
