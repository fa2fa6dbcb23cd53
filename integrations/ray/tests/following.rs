//! Following a log through the faults that a real cluster on loopback never has.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use serde_json::json;
use temper_ray::{Cluster, Line};

/// A dashboard that expects these routes below the job's, in order, and gives these replies.
fn dashboard(script: Vec<(&'static str, Vec<u8>)>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}/behind/a/proxy/", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for (route, reply) in script {
            let (mut stream, _) = listener.accept().unwrap();
            let lines = BufReader::new(&stream).lines().map(Result::unwrap);
            let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
            assert_eq!(head[0], format!("GET /behind/a/proxy/api/jobs/id{route} HTTP/1.1"));
            stream.write_all(&reply).unwrap();
        }
    });
    address
}

fn reply(status: u16, body: impl ToString) -> Vec<u8> {
    format!("HTTP/1.1 {status} X\r\nconnection: close\r\n\r\n{}", body.to_string()).into()
}

fn stream(frames: &[&[u8]]) -> Vec<u8> {
    let head = b"HTTP/1.1 101 X\r\nconnection: upgrade\r\nupgrade: websocket\r\n\r\n";
    [head.as_slice(), &frames.concat()].concat()
}

#[tokio::test]
async fn each_line_comes_once_although_the_stream_is_cut_and_then_refused() {
    let long = "x".repeat(299);
    let log = format!("one\ntwo\n{long}\nlearner-0 > 4\nlearner-1 > 5");
    let running = || reply(200, json!({ "status": "RUNNING" }));
    let ping = b"\x89\x02hi";
    let address = dashboard(vec![
        ("", running()),
        ("/logs/tail", stream(&[b"\x81\x06one\ntw", ping, b"\x81\x09o"])),
        ("", reply(502, "")),
        ("", running()),
        ("/logs", reply(200, json!({ "logs": "" }))),
        ("/logs/tail", stream(&[b"\x81\x7e\x01\x34", &log.as_bytes()[..0x134]])),
        ("", running()),
        ("/logs", reply(200, json!({ "logs": "one\n" }))),
        ("/logs/tail", reply(400, "")),
        ("", reply(200, json!({ "status": "FAILED", "driver_exit_code": 3 }))),
        ("/logs", reply(200, json!({ "logs": log }))),
    ]);
    let mut shown = Vec::new();
    let mut show = |line: Line<'_>| {
        shown.push(match line {
            Line::Result(text) => format!("result {text}"),
            Line::Log(text) => text.into(),
        })
    };
    let error = Cluster::new(&address).unwrap().follow("id", &mut show).await.unwrap_err();
    assert_eq!(error.to_string(), "id failed with status 3");
    assert_eq!(shown, ["one", "two", &long, "result 4", "learner-1 > 5"]);
}
