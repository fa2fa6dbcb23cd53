//! However a claim's holder ends, the claim does.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, fs};

use chrono::{DateTime, TimeDelta, Utc};
use rlcore::signals::unless_stopped;
use rlcore::{BadInput, Build, Json, Sandbox, SandboxSpec, Workspace};
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{sleep, timeout};

use crate::cluster::CLUSTER;
use crate::stand_in::sandbox_name;
use crate::{bash, config, failure, printed, until};

async fn open(sandbox: &dyn Sandbox) -> anyhow::Result<Box<dyn Workspace>> {
    sandbox.open(&SandboxSpec::default()).await
}

/// A sandbox with a pool of this name, whose API calls go through the proxy of this name.
async fn behind(proxy: &str, keys: &str) -> Box<dyn Sandbox> {
    let keys = format!("{}\n{keys}", CLUSTER.pool(proxy, "plain", None).await);
    let url = format!("{}/proxy/{proxy}", CLUSTER.stand_in.url);
    CLUSTER.config_via(&url, &CLUSTER.account.join("token"), &keys).build().unwrap()
}

fn posted(proxy: &str) -> Vec<u16> {
    CLUSTER.stand_in.posted.lock().unwrap().get(proxy).cloned().unwrap_or_default()
}

#[tokio::test]
#[ignore = "needs scripts/kubernetes.sh"]
async fn each_workspace_has_a_claim_until_it_is_closed_or_dropped() {
    let sandbox = CLUSTER.sandbox(&CLUSTER.pool("usual", "plain", None).await);
    let (first, second) = tokio::try_join!(open(&*sandbox), open(&*sandbox)).unwrap();
    assert_eq!(CLUSTER.claims("usual").await.len(), 2);
    first.put("a/in", b"b\na\n").await.unwrap();
    first.put_program("sorted", b"#!/bin/sh\nsort a/in | tee out").await.unwrap();
    assert_eq!(printed(&*first, "./sorted").await, "a\nb");
    assert_eq!(first.get("out", 9).await.unwrap().unwrap(), b"a\nb\n");
    assert_eq!(second.get("out", 9).await.unwrap(), None);
    first.close().await.unwrap();
    assert_eq!(CLUSTER.claims("usual").await.len(), 1);
    drop(second);
    CLUSTER.await_claims("usual", 0).await;

    // The pod is there, and its worker refuses.
    let mut spec = SandboxSpec::default();
    spec.cpus = Some(1.0);
    assert!(failure(sandbox.open(&spec).await).contains("cannot enforce `cpus`"));
    CLUSTER.await_claims("usual", 0).await;
}

#[tokio::test]
#[ignore = "needs scripts/kubernetes.sh"]
async fn a_lost_pod_is_a_fault() {
    let keys = CLUSTER.pool("lost", "plain", None).await + "\noutage_seconds = 2";
    let workspace = open(&*CLUSTER.sandbox(&keys)).await.unwrap();
    let name = sandbox_name(&CLUSTER.claims("lost").await[0]);
    let pod = CLUSTER.stand_in.pods.lock().unwrap().remove(&name);
    let error = workspace.exec(&bash("true")).await.unwrap_err();
    assert!(!error.is::<BadInput>() && format!("{error:#}").contains("502"), "{error:#}");
    workspace.close().await.unwrap();
    assert!(CLUSTER.claims("lost").await.is_empty() && pod.is_some());
}

#[tokio::test]
#[ignore = "needs scripts/kubernetes.sh"]
async fn a_claim_that_gets_no_pod_says_why_and_is_released() {
    CLUSTER.pool("no-template", "absent", None).await;
    CLUSTER.pool("failing", "plain", Some("PodFailed")).await;
    CLUSTER.pool("stuck", "plain", Some("DependenciesNotReady")).await;
    for (pool, seconds, said, is_bad_input) in [
        ("no-pool", 600, "WarmPoolNotFound: from the controller", true),
        ("no-template", 600, "TemplateNotFound", true),
        ("failing", 600, "PodFailed", false),
        ("stuck", 1, "none was ready in 1 s (`ready_seconds`)", false),
    ] {
        let sandbox = CLUSTER.sandbox(&format!("pools.{pool} = {{}}\nready_seconds = {seconds}"));
        let error = open(&*sandbox).await.err().unwrap();
        assert!(format!("{error:#}").contains(said), "{error:#}");
        assert_eq!(error.is::<BadInput>(), is_bad_input, "{error:#}");
        CLUSTER.await_claims(pool, 0).await;
    }

    let sandbox = CLUSTER.sandbox("pools.stuck = {}");
    tokio::select! {
        _ = open(&*sandbox) => panic!("the claim did not wait"),
        () = CLUSTER.await_claims("stuck", 1) => {}
    }
    CLUSTER.await_claims("stuck", 0).await;
}

#[tokio::test]
#[ignore = "needs scripts/kubernetes.sh"]
async fn a_claim_whose_creation_is_in_doubt_is_released() {
    let workspace = open(&*behind("lossy", "").await).await.unwrap();
    assert_eq!((posted("lossy"), CLUSTER.claims("lossy").await.len()), (vec![201, 409], 1));
    workspace.close().await.unwrap();

    let error = open(&*behind("deaf", "outage_seconds = 0").await).await.err().unwrap();
    assert!(!error.is::<BadInput>() && posted("deaf") == [201], "{error:#}");
    CLUSTER.await_claims("deaf", 0).await;

    let sandbox = behind("late", "").await;
    tokio::select! {
        _ = open(&*sandbox) => panic!("the POST was not held"),
        () = CLUSTER.stand_in.holding.notified() => {}
    }
    // Time for a client that is wrong to send its DELETE too soon.
    sleep(Duration::from_millis(200)).await;
    CLUSTER.stand_in.go_on.notify_one();
    until("the claim was made", async || posted("late") == [201]).await;
    CLUSTER.await_claims("late", 0).await;
}

/// Runs the test below again as a pod's process would be, and returns when it holds a claim.
/// `account` is mounted as its service account, and may hold its `kubeconfig`.
fn holder(keys: &str, account: &Path) -> Child {
    const MOUNT: &str = r#"set -e; mount -t tmpfs tmpfs /var/run; into=/var/run/secrets/kubernetes.io
        mkdir -p $into; ln -s "$0" $into/serviceaccount; exec "$@""#;
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--mount", "sh", "-c", MOUNT]).arg(account);
    command.arg(env::current_exe().unwrap()).args(["--ignored", "--nocapture", "in_a_cluster"]);
    command.env("HOLDER", CLUSTER.keys(keys)).env("KUBERNETES_SERVICE_HOST", "127.0.0.1");
    command.env("KUBERNETES_SERVICE_PORT", CLUSTER.admin.url.rsplit(':').next().unwrap());
    command.env("KUBECONFIG", account.join("kubeconfig"));
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.as_mut().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().ends_with("held")));
    child
}

/// Sends the signal `name`, and gives the exit code.
fn stop(mut holder: Child, name: &str) -> Option<i32> {
    let send = format!("kill -{name} {}", holder.id());
    assert!(Command::new("sh").args(["-c", &send]).status().unwrap().success());
    holder.wait().unwrap().code()
}

#[tokio::test]
#[ignore = "needs scripts/kubernetes.sh, and namespaces"]
async fn a_process_in_a_cluster_releases_at_its_exit_or_lets_its_lease_run_out() {
    if let Ok(keys) = env::var("HOLDER") {
        let sandbox = config(&keys).unwrap().build::<dyn Sandbox>().unwrap();
        let hold = async {
            let _workspace = open(&*sandbox).await?;
            let mut exit = signal(SignalKind::user_defined1())?;
            println!("held");
            timeout(Duration::from_secs(120), exit.recv()).await?;
            // As after a second Ctrl-C, nothing is dropped.
            std::process::exit(7)
        };
        assert!(failure(unless_stopped::<()>(hold).await).contains("signal"));
        return;
    }
    let keys = CLUSTER.pool("exit", "plain", None).await;
    for (name, code) in [("INT", 0), ("TERM", 0), ("USR1", 7)] {
        let holder = holder(&keys, &CLUSTER.account);
        assert_eq!(CLUSTER.claims("exit").await.len(), 1);
        assert_eq!(stop(holder, name), Some(code));
        assert_eq!(CLUSTER.claims("exit").await, [] as [Json; 0]);
    }

    let mut killed = holder(&(keys + "\nlease_seconds = 4"), &CLUSTER.account);
    let lifecycle = async || CLUSTER.claims("exit").await[0]["spec"]["lifecycle"].clone();
    let first = lifecycle().await;
    until("the lease was renewed", async || lifecycle().await != first).await;
    killed.kill().unwrap();
    killed.wait().unwrap();
    let last = lifecycle().await;
    let end: DateTime<Utc> = last["shutdownTime"].as_str().unwrap().parse().unwrap();
    assert!(last["shutdownPolicy"] == "Delete" && end <= Utc::now() + TimeDelta::seconds(4));
}

#[tokio::test]
#[ignore = "needs scripts/kubernetes.sh, and namespaces"]
async fn without_a_service_account_the_api_keys_or_else_the_kubeconfig_are_used() {
    let folder = tempfile::tempdir().unwrap();
    let pool = CLUSTER.pool("unmounted", "plain", None).await;
    let claims_and_releases = async |keys: &str| {
        let holder = holder(keys, folder.path());
        assert_eq!(CLUSTER.claims("unmounted").await.len(), 1);
        assert_eq!(stop(holder, "INT"), Some(0));
        assert!(CLUSTER.claims("unmounted").await.is_empty());
    };
    let [ca, token] = ["ca.crt", "token"].map(|name| CLUSTER.account.join(name));
    claims_and_releases(&format!("{pool}\napi = {{ ca_file = {ca:?}, token_file = {token:?} }}"))
        .await;

    let cluster = json!({ "server": CLUSTER.admin.url, "certificate-authority": ca });
    let kubeconfig = json!({
        "current-context": "test",
        "contexts": [{ "name": "test", "context": { "cluster": "test", "user": "test" } }],
        "clusters": [{ "name": "test", "cluster": cluster }],
        "users": [{ "name": "test", "user": { "token": CLUSTER.admin.token("temper").await } }],
    });
    fs::write(folder.path().join("kubeconfig"), kubeconfig.to_string()).unwrap();
    claims_and_releases(&pool).await;
}

#[tokio::test]
#[ignore = "needs scripts/kubernetes.sh"]
async fn the_token_is_read_for_each_call_and_needs_the_shipped_role() {
    let stranger = json!({ "metadata": { "name": "stranger" } });
    CLUSTER.admin.post("/api/v1/namespaces/temper/serviceaccounts", &stranger).await;
    let (file, spec) = (CLUSTER.account.join("rotating"), SandboxSpec::default());
    fs::write(&file, "expired").unwrap();
    let config = CLUSTER.config_via(&CLUSTER.admin.url, &file, "");
    let sandbox = config.build::<dyn Sandbox>().unwrap();
    assert!(failure(sandbox.check(&spec).await).contains("401"));
    fs::write(&file, CLUSTER.admin.token("stranger").await).unwrap();
    let refusal = failure(open(&*sandbox).await);
    assert!(refusal.contains("403") && refusal.contains("access.yaml"), "{refusal}");
    fs::write(&file, format!("\u{feff}{}\r\n", CLUSTER.admin.token("temper").await)).unwrap();
    sandbox.check(&spec).await.unwrap();

    // With no `ca_file`, the server is not trusted with the token.
    let api = format!("api = {{ url = '{}', token_file = {file:?} }}", CLUSTER.admin.url);
    let sandbox = crate::config(&(api + "\noutage_seconds = 0")).unwrap().build::<dyn Sandbox>();
    assert!(failure(sandbox.unwrap().check(&spec).await).contains("certificate"));
}

#[tokio::test]
#[ignore = "needs scripts/kubernetes.sh"]
async fn a_spec_that_no_pool_honours_is_refused_beforehand() {
    let sandbox = CLUSTER.sandbox("pools = { answers = {}, absent = { image = 'b' } }");
    type Change = fn(&mut SandboxSpec);
    let cases: [(Change, &str); 7] = [
        (|spec| spec.image = Some("a".into()), r#"NAME = { image = "a", network = false }"#),
        (|spec| spec.image = Some("b".into()), "has no sandboxwarmpool `absent`"),
        (|spec| spec.network = true, "NAME = { network = true }"),
        (|spec| spec.build = Some(Build::new(".", 1.0)), "cannot build"),
        (|spec| spec.readable = vec!["/usr".into()], "`readable`"),
        (|spec| spec.memory_mib = Some(4097), "memory limit of \"4Gi\""),
        (|spec| spec.cpus = Some(2.5), "cpu limit of \"2\""),
    ];
    for (change, said) in cases {
        let mut spec = SandboxSpec::default();
        change(&mut spec);
        let error = sandbox.check(&spec).await.unwrap_err();
        assert!(error.is::<BadInput>() && format!("{error:#}").contains(said), "{error:#}");
    }
}

#[test]
fn bad_settings_are_refused_by_name() {
    for (keys, said) in [
        ("namespace = 'a/../b'", "`namespace` has"),
        ("pools = { 'A?b' = {} }", "`pools` has"),
        ("pools.a = { imag = 'b' }", "imag"),
        ("router = 'router:8080'", "`router`"),
        ("api.url = 'https://user:secret@host'", "`api.url`"),
        ("lease_seconds = 0", "`lease_seconds` is 0"),
        ("ready_seconds = 1e99", "`ready_seconds`"),
        ("api.token_env = 'eyJh.secret'", "`api.token_env`"),
        ("api = { token_env = 'A', token_file = 'b' }", "Keep one"),
    ] {
        let refusal = failure(config(keys));
        assert!(refusal.contains(said) && !refusal.contains("secret"), "{refusal}");
    }
}
