//! Workers that stop or die. What they lose is done again or is an error, and is never a verdict.

use reqwest::Method;
use rlcore::{BadInput, SandboxSpec, Status};

use crate::clients::{
    COMMANDS, RUNNING, UNTIL_GO, eventually, remote, run_body, send, shell, sleep_and_pass,
    wait_and_pass,
};
use crate::process::Worker;

async fn exits_cleanly(worker: &mut Worker) {
    eventually("it exits", async || worker.child.try_wait().unwrap().is_some()).await;
    assert!(worker.child.wait().unwrap().success());
    assert_eq!(worker.folders(), 0);
}

async fn is_stopping(worker: &Worker) {
    let health = async || send(worker.anonymous(Method::GET, "/health")).await.0 == 503;
    eventually("it is stopping", health).await;
}

#[tokio::test]
async fn a_graceful_stop_finishes_running_work() {
    let mut worker = Worker::start(&["--grace-seconds", "300"]);
    let client = worker.client();
    let workspace = client.sandbox().open(&SandboxSpec::default()).await.unwrap();
    let command = shell(&format!("{UNTIL_GO}; echo done"));
    let stop = async {
        worker.reaches(RUNNING, 1).await;
        worker.reaches(COMMANDS, 1).await;
        worker.signal("TERM");
        is_stopping(&worker).await;
        assert_eq!(send(worker.post("/v1/run", &run_body(""))).await.0, 503);
        assert_eq!(send(worker.post("/v1/workspaces", &serde_json::json!({}))).await.0, 503);
        workspace.put("go", b"").await.unwrap();
        worker.release().await;
    };
    let (verdict, outcome, ()) =
        tokio::join!(wait_and_pass(&client), workspace.exec(&command), stop);
    assert_eq!(verdict.unwrap().status, Status::Ok);
    assert_eq!(outcome.unwrap().stdout, b"done\n");
    workspace.close().await.unwrap();
    exits_cleanly(&mut worker).await;
}

#[tokio::test]
async fn work_that_a_stop_cuts_short_is_an_error() {
    for (grace, is_impatient) in [("0", false), ("300", true)] {
        let mut worker = Worker::start(&["--grace-seconds", grace]);
        let client = remote(&[&worker.url], &["sandbox.remote.outage_seconds=0"]);
        let workspace = client.sandbox().open(&SandboxSpec::default()).await.unwrap();
        let command = shell("sleep 100");
        let stop = async {
            worker.reaches(RUNNING, 1).await;
            worker.reaches(COMMANDS, 1).await;
            worker.signal("INT");
            if is_impatient {
                is_stopping(&worker).await;
                worker.signal("INT");
            }
        };
        let (verdict, outcome, ()) =
            tokio::join!(sleep_and_pass(&client, 100.0), workspace.exec(&command), stop);
        assert!(verdict.is_err() && outcome.is_err(), "{verdict:?} {outcome:?}");
        exits_cleanly(&mut worker).await;
    }
}

#[tokio::test]
async fn a_completion_moves_from_a_killed_worker_to_another() {
    let (first, second) = (Worker::start(&[]), Worker::start(&[]));
    let client = remote(&[&first.url, &second.url], &[]);
    let kill = async {
        first.reaches(RUNNING, 1).await;
        first.signal("KILL");
        second.release().await;
    };
    let (verdict, ()) = tokio::join!(wait_and_pass(&client), kill);
    assert_eq!(verdict.unwrap().status, Status::Ok);
    assert_eq!(second.metric("verdicts_total{status=\"ok\"}").await, 1);
}

#[tokio::test]
async fn a_restarted_worker_rejudges_a_completion_but_has_lost_its_workspaces() {
    // Nothing else takes ports of this address while the worker is away.
    let worker = Worker::start(&["--listen", "127.0.0.2:0"]);
    let client = worker.client();
    let workspace = client.sandbox().open(&SandboxSpec::default()).await.unwrap();
    let command = shell("sleep 100");
    let restart = async move {
        worker.reaches(RUNNING, 1).await;
        worker.reaches(COMMANDS, 1).await;
        let address = worker.address().to_owned();
        drop(worker);
        let restarted = Worker::start(&["--listen", &address]);
        restarted.release().await;
        restarted
    };
    let (verdict, outcome, _worker) =
        tokio::join!(wait_and_pass(&client), workspace.exec(&command), restart);
    assert_eq!(verdict.unwrap().status, Status::Ok);
    let error = outcome.unwrap_err();
    assert!(!error.is::<BadInput>() && format!("{error:#}").contains("restarted"), "{error:#}");
    assert!(workspace.get("reward", 9).await.is_err());
}
