//! Requests that a worker must not serve.

use std::process::Command;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use reqwest::Method;
use rlcore::{BadInput, Build, SandboxSpec};
use serde_json::json;
use tokio::io::AsyncWriteExt;

use crate::clients::{run_body, send, sleep_and_pass, status_line, toolchains};
use crate::process::{TOKEN, Worker, worker_binary};

#[tokio::test]
async fn no_token_and_a_wrong_token_are_refused() {
    let worker = Worker::start(&[]);
    let workspace = worker.open().await;
    for (method, path) in [
        (Method::POST, "/v1/run"),
        (Method::POST, "/run_code"),
        (Method::POST, "/v1/workspaces"),
        (Method::POST, &format!("{workspace}/exec")),
        (Method::DELETE, &workspace),
        (Method::GET, "/v1/requests/a"),
        (Method::GET, "/metrics"),
    ] {
        let request = || worker.anonymous(method.clone(), path).json(&json!({}));
        for request in [
            request(),
            request().bearer_auth(""),
            request().bearer_auth(&TOKEN[1..]),
            request().bearer_auth(format!("{TOKEN}x")),
            request().basic_auth(TOKEN, Some("wrong")),
            request().header("authorization", format!("Other {TOKEN}")),
            request().header("x-temper-token", "wrong"),
        ] {
            assert_eq!(send(request).await.0, 401, "{path}");
        }
    }
    assert_eq!(worker.metric("workspaces").await, 1);
    assert_eq!(send(worker.anonymous(Method::GET, "/health")).await.0, 200);
    let renew = || worker.anonymous(Method::POST, &format!("{workspace}/renew"));
    assert_eq!(send(renew().basic_auth("anyone", Some(TOKEN))).await.0, 200);
    assert_eq!(send(renew().bearer_auth("router").header("x-temper-token", TOKEN)).await.0, 200);

    let other = Worker::with_token("another", &[]);
    let error = sleep_and_pass(&other.client(), 0.0).await.unwrap_err();
    assert!(error.is::<BadInput>() && format!("{error:#}").contains("token"), "{error:#}");
}

#[tokio::test]
async fn an_oversized_body_is_refused() {
    let worker = Worker::start(&["--body-mib", "1", "--workspace-body-mib", "2"]);
    let mut declared = worker.begin(TOKEN, "content-length: 1048577").await;
    assert!(status_line(&mut declared).await.contains("413"));
    let mut chunked = worker.begin(TOKEN, "transfer-encoding: chunked").await;
    let chunk = format!("100001\r\n{}\r\n", " ".repeat(0x10_0001));
    chunked.write_all(chunk.as_bytes()).await.unwrap();
    assert!(status_line(&mut chunked).await.contains("413"));

    let workspace = worker.client().sandbox().open(&SandboxSpec::default()).await.unwrap();
    workspace.put("fits", &vec![0; 1 << 20]).await.unwrap();
    let error = workspace.put("large", &vec![0; 8 << 20]).await.unwrap_err();
    assert!(format!("{error:#}").contains("--workspace-body-mib"), "{error:#}");
    assert_eq!(workspace.get("large", 1).await.unwrap(), None);
}

#[tokio::test]
async fn a_path_outside_the_workspace_is_refused() {
    let worker = Worker::start(&[]);
    let (workspace, outside) = (worker.open().await, worker.temporary.path().join("outside"));
    std::fs::write(&outside, "kept").unwrap();
    let post = async |verb, body| send(worker.post(&format!("{workspace}/{verb}"), &body)).await;
    for path in ["../../outside", "a/../../../outside", outside.to_str().unwrap(), "", "a\0b"] {
        assert_eq!(post("put", json!({ "path": path, "contents": "" })).await.0, 400, "{path}");
        assert_eq!(post("get", json!({ "path": path, "max_bytes": 9 })).await.0, 400, "{path}");
    }
    let link = json!({ "argv": ["ln", "-s", outside, "link"], "clock_seconds": 60 });
    assert_eq!(post("exec", link).await.1["status"], "ok");
    let got = post("get", json!({ "path": "link", "max_bytes": 9 })).await;
    assert_eq!(got, (200, json!({ "contents": null })));
    post("put", json!({ "path": "link", "contents": "" })).await;
    assert_eq!(std::fs::read_to_string(&outside).unwrap(), "kept");
}

#[tokio::test]
async fn nothing_of_the_workers_machine_can_be_named() {
    let worker = Worker::start(&[]);
    let folder = worker.temporary.path();
    for (key, value) in [
        ("readable", json!([folder])),
        ("writable", json!([folder])),
        ("host_network", json!(true)),
        ("services", json!(["http://127.0.0.1:9"])),
        ("build", json!({ "context": folder, "seconds": 1 })),
    ] {
        let (status, reply) =
            send(worker.post("/v1/workspaces", &json!({ "spec": { key: value } }))).await;
        assert!(status == 400 && reply.to_string().contains(&format!("{key}`")), "{reply}");
    }
    for key in ["interpreter", "registry"] {
        let mut run = run_body("print('ok')");
        run["answer"]["imports"] = json!({ key: "/bin/true" });
        assert_eq!(send(worker.post("/v1/run", &run)).await.0, 400);
    }

    let mut header = tar::Header::new_old();
    header.as_old_mut().name[..10].copy_from_slice(b"../escaped");
    header.set_size(0);
    header.set_cksum();
    let build = json!({ "build": { "tar": STANDARD.encode(header.as_bytes()), "seconds": 1 } });
    let (status, reply) = send(worker.post("/v1/specs", &build)).await;
    assert!(status == 400 && reply.to_string().contains("not a path inside"), "{reply}");
    let (context, mut spec) = (tempfile::tempdir().unwrap(), SandboxSpec::default());
    std::os::unix::fs::symlink(folder.join("private"), context.path().join("Dockerfile")).unwrap();
    spec.build = Some(Build::new(context.path(), 1.0));
    let error = worker.client().sandbox().check(&spec).await.unwrap_err();
    assert!(format!("{error:#}").contains("Dockerfile is a link"), "{error:#}");
}

#[tokio::test]
async fn malformed_requests_are_bad_input() {
    let worker = Worker::start(&[]);
    let with = |key: &str, value| {
        let mut run = run_body("print('ok')");
        run[key] = value;
        run
    };
    for (body, word) in [
        (json!("text"), "not valid"),
        (with("limit", json!({})), "unknown field `limit`"),
        (with("limits", json!({ "seconds": 1e300 })), "`limits.seconds`"),
        (with("limits", json!({ "memory_mib": u64::MAX })), "`limits.memory_mib`"),
    ] {
        let (status, reply) = send(worker.post("/v1/run", &body)).await;
        assert!(status == 400 && reply.to_string().contains(word), "{reply}");
    }
    let exec = format!("{}/exec", worker.open().await);
    for body in [json!({}), json!({ "argv": ["true"], "stdin": "?" })] {
        assert_eq!(send(worker.post(&exec, &body)).await.0, 400, "{body}");
    }
    assert_eq!(send(worker.post("/v2/run", &run_body(""))).await.0, 404);
}

#[test]
fn neither_side_starts_without_a_token_or_with_bad_settings() {
    let remote = ["--set=sandbox.use=remote", "--set=sandbox.remote.urls=[\"http://127.0.0.1\"]"];
    for (token, args, word) in [
        (" ", &[][..], "TEMPER_WORKER_TOKEN"),
        (TOKEN, &["--running", "0"], "--running"),
        (TOKEN, &["--expire-seconds", "nan"], "--expire-seconds"),
        (TOKEN, &["--listen", "8888"], "HOST:PORT"),
        (TOKEN, &remote, "cannot be `remote`"),
    ] {
        let mut command = Command::new(worker_binary());
        let output = command.args(args).env("TEMPER_WORKER_TOKEN", token).output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(2) && stderr.contains(word), "{stderr}");
    }
    let [chosen, urls] = remote.map(|flag| flag.trim_start_matches("--set="));
    for (settings, word) in [
        (&[chosen][..], "`urls` is empty"),
        (&[chosen, urls, "sandbox.remote.token_env=NO_SUCH_TOKEN"], "NO_SUCH_TOKEN is not set"),
        (&[chosen, urls, "sandbox.remote.token_env=9f-a"], "not the token"),
    ] {
        let error = toolchains(settings).err().unwrap();
        assert!(error.is::<BadInput>() && format!("{error:#}").contains(word), "{error:#}");
    }
    assert!(rlcore::registry::is_operational("sandbox.remote.urls"));
}

#[test]
fn the_token_leaves_the_workers_environment() {
    let worker = Worker::with_token("a-secret-of-this-test", &[]);
    let environment = std::fs::read(format!("/proc/{}/environ", worker.child.id())).unwrap();
    let environment = String::from_utf8_lossy(&environment);
    assert!(environment.contains("TEMPER_WORKER_TOKEN=") && !environment.contains("of-this-test"));
}
