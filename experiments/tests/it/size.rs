//! Huge prompts and requests, with 3 GiB of memory.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use rlcore::Json;
use serde_json::json;

use crate::{Project, serve};

fn capped(project: &Project, arguments: &str) -> Command {
    let mut command = project.command_of("prlimit", &format!("--data={}", 3u64 << 30));
    command.arg(env!("CARGO_BIN_EXE_temper")).args(arguments.split(' '));
    command
}

fn words(megabytes: usize) -> String {
    "word ".repeat(megabytes * 200_000)
}

/// The status and body of the reply, from the server that printed `ready`.
pub fn post(ready: &Json, route: &str, body: &str) -> (u16, Json) {
    let address = ready["url"].as_str().unwrap().split('/').nth(2).unwrap();
    let token = ready["token"].as_str().unwrap();
    let mut stream = TcpStream::connect(address).unwrap();
    let head = format!("POST /v1/{route} HTTP/1.0\r\nAuthorization: Bearer {token}");
    write!(stream, "{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len()).unwrap();
    let mut reply = String::new();
    stream.read_to_string(&mut reply).unwrap();
    let (head, body) = reply.split_once("\r\n\r\n").unwrap();
    (head.split(' ').nth(1).unwrap().parse().unwrap(), body.parse().unwrap())
}

#[test]
fn a_huge_prompt_is_refused_by_every_command() {
    let project = Project::new();
    let task =
        json!({ "id": "huge", "prompt": words(20), "language": "python", "tests": "assert f()" });
    project.write("huge.jsonl", &task.to_string());
    let row =
        json!({ "messages": [{ "role": "user", "content": words(15) }], "completion_ids": [1] });
    project.write("row.jsonl", &row.to_string());
    for arguments in [
        "train tiny.toml --tasks huge.jsonl --out run",
        "eval --model model --device cpu --tasks huge.jsonl",
        "score --model model --device cpu row.jsonl",
        // A longer argument could not be passed.
        &format!("generate --model model --device cpu {}", "word,".repeat(26_000)),
    ] {
        let output = capped(&project, arguments).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(2), "{arguments:.50}: {said}");
        assert!(said.contains("far more than 512 tokens"), "{said}");
    }
}

#[test]
fn a_server_refuses_huge_requests_and_goes_on() {
    let project = Project::new();
    project.write("model/chat_template.jinja", "{{ messages[0].content }}{{ suffix }}");
    let (_server, ready) = serve::start(capped(&project, "serve"));

    let chat =
        |text: &str| json!({ "messages": [{ "role": "user", "content": text }], "max_tokens": 1 });
    for (route, body) in [
        ("chat/completions", chat(&words(15))),
        ("chat/completions", chat(&"<|im_end|>".repeat(1_500_000))),
        ("completions", json!({ "prompt": words(15) })),
    ] {
        let (status, reply) = post(&ready, route, &body.to_string());
        assert_eq!((status, &reply["error"]["code"]), (400, &json!("context_length_exceeded")));
    }
    let zeros = format!("{{\"tools\": [{}0]}}", "0,".repeat(7_500_000));
    for route in ["chat/completions", "completions"] {
        let (status, reply) = post(&ready, route, &zeros);
        assert!(status == 400 && reply.to_string().contains("JSON keys and values"), "{reply}");
    }

    let mut small = chat("hi");
    small["chat_template_kwargs"] = json!({ "suffix": "abc" });
    for (body, tokens) in [(small, 5), (chat("hi"), 2)] {
        let (status, reply) = post(&ready, "chat/completions", &body.to_string());
        assert_eq!((status, &reply["usage"]["prompt_tokens"]), (200, &json!(tokens)));
    }
}
