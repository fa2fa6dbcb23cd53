//! However often a request is sent, its work is done once.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use reqwest::Method;
use rlcore::SandboxSpec;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::clients::{UNTIL_GO, eventually, remote, send, shell};
use crate::process::Worker;

/// What a [`proxy`] has passed on.
#[derive(Default)]
struct Seen {
    commands: AtomicUsize,
    polls: AtomicUsize,
}

#[tokio::test]
async fn a_retry_attaches_to_running_and_to_finished_work() {
    let worker = Worker::start(&[]);
    let workspace = worker.open().await;
    let script = format!("echo >> runs; {UNTIL_GO}; wc -l < runs");
    let command = json!({ "argv": ["sh", "-c", script], "clock_seconds": 120 });
    let exec =
        |key, body| worker.post(&format!("{workspace}/exec"), body).header("idempotency-key", key);
    for _ in 0..3 {
        assert_eq!(send(exec("a", &command).header("prefer", "wait=0")).await.0, 202);
    }
    send(worker.post(&format!("{workspace}/put"), &json!({ "path": "go", "contents": "" }))).await;
    let first = send(worker.request(Method::GET, "/v1/requests/a")).await;
    // In Base64, a line with 1 and a line with 2.
    assert_eq!((first.0, &first.1["stdout"]), (200, &json!("MQo=")));
    assert_eq!(send(exec("a", &command)).await, first);
    let other = json!({ "argv": ["true"] });
    assert_eq!(send(exec("a", &other)).await.0, 422);

    // A cancellation may overtake its request.
    send(worker.request(Method::DELETE, "/v1/requests/b")).await;
    assert_eq!(send(exec("b", &command)).await.0, 410);
    assert_eq!(send(exec("c", &command)).await.1["stdout"], "Mgo=");
}

#[tokio::test]
async fn a_command_outlasts_cut_connections_and_runs_once() {
    let (worker, seen) = (Worker::start(&[]), Arc::new(Seen::default()));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let client = remote(&[&format!("http://{}", listener.local_addr().unwrap())], &[]);
    tokio::spawn(proxy(listener, worker.address().into(), seen.clone()));
    let workspace = client.sandbox().open(&SandboxSpec::default()).await.unwrap();
    let command = shell(&format!("echo >> runs; {UNTIL_GO}; wc -l < runs"));
    let release = async {
        eventually("the client asks again", async || seen.polls.load(SeqCst) > 1).await;
        workspace.put("go", b"").await.unwrap();
    };
    let (outcome, ()) = tokio::join!(workspace.exec(&command), release);
    assert_eq!(outcome.unwrap().stdout, b"1\n");
    assert_eq!(seen.commands.load(SeqCst), 3);
}

/// Loses the first two replies to a command, and has the worker reply at once to all.
async fn proxy(listener: TcpListener, worker: String, seen: Arc<Seen>) {
    loop {
        let (client, _) = listener.accept().await.unwrap();
        tokio::spawn(relay(client, TcpStream::connect(&worker).await.unwrap(), seen.clone()));
    }
}

async fn relay(mut client: TcpStream, mut worker: TcpStream, seen: Arc<Seen>) -> Option<()> {
    let (mut up, mut down, mut is_doomed) = (vec![0; 1 << 16], vec![0; 1 << 16], false);
    loop {
        tokio::select! {
            size = client.read(&mut up) => {
                let text = String::from_utf8_lossy(&up[..size.ok().filter(|size| *size > 0)?]);
                is_doomed |= text.contains("/exec HTTP") && seen.commands.fetch_add(1, SeqCst) < 2;
                seen.polls.fetch_add(text.starts_with("GET /v1/requests/").into(), SeqCst);
                worker.write_all(text.replace("wait=20", "wait=0").as_bytes()).await.ok()?;
            }
            size = worker.read(&mut down) => {
                let size = size.ok().filter(|size| *size > 0 && !is_doomed)?;
                client.write_all(&down[..size]).await.ok()?;
            }
        }
    }
}
