//! More requests than a worker takes on.

use std::sync::Arc;

use futures::future::join_all;
use reqwest::Method;
use rlcore::Status;
use tokio::io::AsyncWriteExt;

use crate::clients::{RUNNING, WAITING, eventually, run_body, send, sleep_and_pass, status_line};
use crate::process::{TOKEN, Worker};

/// Holds a permit until the request `hold` is cancelled.
async fn hold(worker: &Worker) {
    let request = worker.post("/v1/run", &run_body("import time; time.sleep(100)"));
    let request = request.header("idempotency-key", "hold").header("prefer", "wait=0");
    assert_eq!(send(request).await.0, 202);
}

#[tokio::test]
async fn a_full_queue_gives_429_and_clients_retry() {
    let worker = Worker::start(&["--running", "1", "--waiting", "2"]);
    hold(&worker).await;
    let client = worker.client();
    let watch = async {
        worker.reaches(WAITING, 2).await;
        let refused = async || worker.metric("responses_total{code=\"429\"}").await >= 3;
        eventually("the others are sent away", refused).await;
        let response = worker.post("/v1/run", &run_body("")).send().await.unwrap();
        assert_eq!(response.status(), 429);
        assert_eq!(response.headers()["retry-after"], "1");
        assert_eq!((worker.metric(RUNNING).await, worker.metric(WAITING).await), (1, 2));
        assert_eq!(send(worker.anonymous(Method::GET, "/health")).await.0, 200);
        send(worker.request(Method::DELETE, "/v1/requests/hold")).await;
    };
    let verdicts = join_all((0..5).map(|_| sleep_and_pass(&client, 0.0)));
    for verdict in tokio::join!(verdicts, watch).0 {
        assert_eq!(verdict.unwrap().status, Status::Ok);
    }
}

#[tokio::test]
async fn the_bodies_of_waiting_requests_take_no_memory() {
    const COUNT: usize = 200;
    let worker = Worker::start(&["--running", "1"]);
    hold(&worker).await;
    let (before, body) = (worker.metric("resident_bytes").await, Arc::new(vec![b' '; 1 << 20]));
    for _ in 0..COUNT {
        let (mut socket, body) =
            (worker.begin(TOKEN, "content-length: 1048576").await, body.clone());
        tokio::spawn(async move {
            let _ = socket.write_all(&body).await;
            std::future::pending::<()>().await
        });
    }
    worker.reaches(WAITING, COUNT).await;
    let grown = worker.metric("resident_bytes").await.saturating_sub(before);
    assert!(before > 0 && grown < COUNT * body.len() / 8, "{grown} bytes more than {before}");
}

#[tokio::test]
async fn neither_an_unauthorized_nor_a_stalled_client_holds_a_permit() {
    let worker = Worker::start(&["--running", "1"]);
    let mut stranger = worker.begin("wrong", "content-length: 9").await;
    assert!(status_line(&mut stranger).await.contains("401"));
    assert_eq!(worker.metric(RUNNING).await, 0);

    let mut stalled = worker.begin(TOKEN, "content-length: 9").await;
    worker.reaches(RUNNING, 1).await;
    assert_eq!(sleep_and_pass(&worker.client(), 0.0).await.unwrap().status, Status::Ok);
    assert!(status_line(&mut stalled).await.contains("408"));
}

#[tokio::test]
async fn a_client_without_a_key_cancels_by_leaving() {
    let worker = Worker::start(&[]);
    tokio::select! {
        reply = send(worker.post("/v1/run", &run_body("import time; time.sleep(100)"))) => panic!("{reply:?}"),
        () = eventually("it runs", async || worker.folders() > 0) => {}
    }
    worker.reaches(RUNNING, 0).await;
    eventually("it is ended", async || worker.folders() == 0).await;
}
