//! A scripted teacher on loopback.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rlcore::Json;
use serde_json::json;

use super::problems::Problem;
use crate::Port;

#[derive(Clone)]
pub struct Request {
    pub path: String,
    pub authorization: String,
    pub body: Json,
    pub at: Instant,
}

pub enum Response {
    /// A status, further header lines, and a body.
    Http(u16, &'static str, String),
    /// These bytes, and then the connection closes.
    Raw(&'static str),
    /// Nothing, until the client leaves.
    Silence,
}

/// Sees each request with its number, and may answer in the script's place.
type Hook = Box<dyn FnMut(usize, &Request) -> Option<Response> + Send>;

struct Script {
    waiting: VecDeque<Problem>,
    served: Vec<Problem>,
    hook: Hook,
    requests: Vec<Request>,
    is_stopping: bool,
}

pub struct Server {
    port: Port,
    script: Arc<Mutex<Script>>,
    listener: Option<JoinHandle<()>>,
}

impl Request {
    pub fn text(&self) -> &str {
        self.body["messages"][0]["content"].as_str().unwrap_or_default()
    }

    pub fn asks_for_solution(&self) -> bool {
        self.text().starts_with("Solve")
    }
}

impl Response {
    pub fn error(status: u16, error: Json) -> Self {
        Self::Http(status, "", json!({ "error": error }).to_string())
    }

    pub fn message(message: Json, finish: &str) -> Self {
        let choices = [json!({ "message": message, "finish_reason": finish })];
        let usage = json!({ "prompt_tokens": 60, "completion_tokens": 40 });
        Self::Http(200, "", json!({ "choices": choices, "usage": usage }).to_string())
    }

    pub fn text(text: &str) -> Self {
        Self::message(json!({ "role": "assistant", "content": text }), "stop")
    }
}

impl Server {
    /// It writes each problem once, and afterwards only apologises.
    pub fn new(problems: impl IntoIterator<Item = Problem>) -> Self {
        Self::hooked(problems, |_, _| None)
    }

    pub fn hooked(
        problems: impl IntoIterator<Item = Problem>,
        hook: impl FnMut(usize, &Request) -> Option<Response> + Send + 'static,
    ) -> Self {
        let (waiting, hook) = (problems.into_iter().collect(), Box::new(hook));
        let script = Script { waiting, served: vec![], hook, requests: vec![], is_stopping: false };
        let (port, script) = (Port::reserve(), Arc::new(Mutex::new(script)));
        let mut server = Self { port, script, listener: None };
        server.start();
        server
    }

    pub fn url(&self) -> String {
        format!("http://{}/v1", self.address())
    }

    pub fn requests(&self) -> Vec<Request> {
        self.script.lock().unwrap().requests.clone()
    }

    pub fn start(&mut self) {
        let (listener, script) = (TcpListener::bind(self.address()).unwrap(), self.script.clone());
        script.lock().unwrap().is_stopping = false;
        self.listener = Some(thread::spawn(move || {
            let streams = listener.incoming().flatten();
            for stream in streams.take_while(|_| !script.lock().unwrap().is_stopping) {
                let script = script.clone();
                thread::spawn(move || serve(stream, &script));
            }
        }));
    }

    /// Closes the port.
    pub fn stop(&mut self) {
        if let Some(listener) = self.listener.take() {
            self.script.lock().unwrap().is_stopping = true;
            drop(TcpStream::connect(self.address()));
            listener.join().unwrap();
        }
    }

    fn address(&self) -> SocketAddr {
        ([127, 0, 0, 1], self.port.number).into()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Script {
    fn answer(&mut self, request: Request) -> Response {
        self.requests.push(request.clone());
        if let Some(response) = (self.hook)(self.requests.len() - 1, &request) {
            return response;
        }
        if request.path != "/v1/chat/completions" {
            return Response::Http(404, "", "404 page not found".into());
        }
        if request.asks_for_solution() {
            let is_asked =
                |problem: &&Problem| request.text().contains(&format!("# {}\n", problem.title));
            let problem = self.served.iter().rev().find(is_asked).unwrap();
            return Response::text(&format!(
                "Like so:\n```{}\n{}\n```",
                problem.language, problem.second
            ));
        }
        let Some(problem) = self.waiting.pop_front() else { return Response::text("Sorry, no.") };
        self.served.push(problem.clone());
        problem.response(self.served.len())
    }
}

fn serve(mut stream: TcpStream, script: &Mutex<Script>) -> Option<()> {
    let mut reader = BufReader::new(stream.try_clone().ok()?);
    let head = Vec::from_iter(
        reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()),
    );
    let header = |name: &str| head.iter().find_map(|line| line.strip_prefix(name));
    let mut body = vec![0; header("content-length: ").map_or(0, |len| len.parse().unwrap())];
    reader.read_exact(&mut body).ok()?;
    let request = Request {
        path: head.first()?.split(' ').nth(1)?.into(),
        authorization: header("authorization: ").unwrap_or_default().into(),
        body: serde_json::from_slice(&body).unwrap_or_default(),
        at: Instant::now(),
    };
    let response = script.lock().unwrap().answer(request);
    match response {
        Response::Http(status, headers, body) => {
            let len = body.len();
            let head =
                format!("HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {len}\r\n");
            stream.write_all(format!("{head}{headers}\r\n{body}").as_bytes()).ok()
        }
        Response::Raw(bytes) => stream.write_all(bytes.as_bytes()).ok(),
        Response::Silence => {
            stream.set_read_timeout(Some(Duration::from_secs(120))).ok()?;
            stream.read(&mut [0]).ok().map(drop)
        }
    }
}
