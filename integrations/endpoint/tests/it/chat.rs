//! The chat endpoint.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use anyhow::Result;
use rlcore::config::Sources;
use rlcore::{Json, Message, Template};
use serde_json::json;
use temper_endpoint::Server;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::Notify;

use crate::fakes::{Characters, Says};

/// Renders a long message only once it is released.
struct Slow {
    has_begun: Notify,
    release: Mutex<mpsc::Receiver<()>>,
}

impl Template for Slow {
    fn render(&self, messages: &[Message]) -> Result<Vec<u32>> {
        if messages[0].content.len() > 100 {
            self.has_begun.notify_one();
            self.release.lock().unwrap().recv_timeout(Duration::from_secs(60))?;
        }
        Ok(vec![1])
    }

    fn extend(&self, _: &[Message], _: &[u32], new: &[Message]) -> Result<Vec<u32>> {
        self.render(new)
    }

    fn parse(&self, sampled: &[u32]) -> Result<Message> {
        Characters.parse(sampled)
    }

    fn encode(&self, text: &str) -> Result<Vec<u32>> {
        Characters.encode(text)
    }

    fn context_len(&self) -> usize {
        Characters.context_len()
    }
}

async fn post(address: SocketAddr, body: &Json) -> String {
    let head = "POST /v1/chat/completions HTTP/1.0\r\nAuthorization: Bearer key";
    let request = format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.to_string().len());
    let mut stream = TcpStream::connect(address).await.unwrap();
    stream.write_all(request.as_bytes()).await.unwrap();
    let mut reply = String::new();
    stream.read_to_string(&mut reply).await.unwrap();
    reply
}

#[tokio::test]
async fn a_required_call_is_started_for_a_model_that_makes_none() {
    let server = Server::open("127.0.0.1:0", "model", Some("key".into())).await.unwrap();
    let address = server.address();
    let ask = async |choice: &str| {
        let tools = [json!({ "type": "function", "function": { "name": "bash" } })];
        let messages = [json!({ "role": "user", "content": "Go." })];
        post(address, &json!({ "messages": messages, "tools": tools, "tool_choice": choice })).await
    };
    let config = Sources::default().resolve().unwrap();
    let says = Says(r#" {"command": "ls"}} Then more."#.into());
    let (free, forced) = tokio::select! {
        () = server.run(&config, Arc::new(says), Arc::new(Characters)) => unreachable!(),
        replies = async { (ask("auto").await, ask("required").await) } => replies,
    };
    assert!(free.contains(r#""finish_reason":"stop""#), "{free}");
    let call = r#""function":{"name":"bash","arguments":"{\"command\":\"ls\"}"}"#;
    assert!(
        forced.contains(call) && forced.contains(r#""finish_reason":"tool_calls""#),
        "{forced}"
    );
}

#[tokio::test]
async fn a_small_request_is_answered_while_a_huge_one_is_rendered() {
    let server = Server::open("127.0.0.1:0", "model", Some("key".into())).await.unwrap();
    let address = server.address();
    let ask = async |text: &str| {
        let reply =
            post(address, &json!({ "messages": [{ "role": "user", "content": text }] })).await;
        assert!(reply.contains(r#""content":"Yes.""#), "{reply}");
    };
    let (release, released) = mpsc::channel();
    let template = Arc::new(Slow { has_begun: Notify::new(), release: released.into() });
    let small = async {
        template.has_begun.notified().await;
        ask("hi").await;
        release.send(()).unwrap();
    };
    let huge = "a".repeat(2 << 20);
    let config = Sources::default().resolve().unwrap();
    tokio::select! {
        () = server.run(&config, Arc::new(Says("Yes.".into())), template.clone()) => unreachable!(),
        _ = async { tokio::join!(ask(&huge), small) } => {}
    }
}
