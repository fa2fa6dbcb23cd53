//! The ways in which tests reach a worker.

use std::path::PathBuf;
use std::time::Duration;

use reqwest::{Method, RequestBuilder};
use rlcore::config::Sources;
use rlcore::{Case, Command, Json, Limits, Program, Tests, Toolchains, Verdict};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::process::{TOKEN, TOKEN_ENV, Worker};

pub const RUNNING: &str = "running{queue=\"answers\"}";
pub const WAITING: &str = "waiting{queue=\"answers\"}";
pub const COMMANDS: &str = "running{queue=\"commands\"}";
/// Shell code that waits until a file `go` is put.
pub const UNTIL_GO: &str = "until [ -e go ]; do sleep 0.05; done";

pub fn toolchains(settings: &[&str]) -> anyhow::Result<Toolchains> {
    let sources = settings.iter().try_fold(Sources::default(), |all, one| all.assign(one))?;
    Toolchains::new(&sources.resolve()?)
}

pub fn remote(urls: &[&str], settings: &[&str]) -> Toolchains {
    let urls = format!("sandbox.remote.urls={urls:?}");
    let token = format!("sandbox.remote.token_env={TOKEN_ENV}");
    toolchains(&[&["sandbox.use=remote", &urls, &token], settings].concat()).unwrap()
}

pub fn shell(script: &str) -> Command {
    let mut command = Command::new(["sh", "-c", script], &Limits::default());
    command.clock_seconds = Some(120.0);
    command
}

/// The verdict on a correct completion that first sleeps.
pub async fn sleep_and_pass(toolchains: &Toolchains, seconds: f64) -> anyhow::Result<Verdict> {
    pass_after(toolchains, &format!("time.sleep({seconds})")).await
}

/// The verdict on a correct completion that first waits for [`Worker::release`].
pub async fn wait_and_pass(toolchains: &Toolchains) -> anyhow::Result<Verdict> {
    let wait = "open('held', 'w').close()\nwhile os.path.exists('held'): time.sleep(0.02)";
    pass_after(toolchains, wait).await
}

async fn pass_after(toolchains: &Toolchains, first: &str) -> anyhow::Result<Verdict> {
    let (tests, mut limits) = (Tests::Stdio(vec![Case::new("", "ok")]), Limits::default());
    limits.seconds = 120.0;
    let code = format!("import os, time\n{first}\nprint('ok')");
    let program = Program::new(&code, &tests, &limits);
    toolchains.executor("python")?.run(toolchains.sandbox(), &program).await
}

/// The body of a `/v1/run` that should print `ok`.
pub fn run_body(code: &str) -> Json {
    json!({
        "answer": { "language": "python", "code": code },
        "tests": { "stdio": [{ "input": "", "output": "ok" }] },
        "limits": { "seconds": 120 },
    })
}

pub async fn send(request: RequestBuilder) -> (u16, Json) {
    let response = request.send().await.unwrap();
    (response.status().as_u16(), response.json().await.unwrap())
}

pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    for _ in 0..3000 {
        if holds().await {
            return;
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    panic!("never: {what}");
}

pub async fn status_line(socket: &mut TcpStream) -> String {
    let mut line = String::new();
    BufReader::new(socket).read_line(&mut line).await.unwrap();
    line
}

impl Worker {
    pub fn client(&self) -> Toolchains {
        remote(&[&self.url], &[])
    }

    /// With no token.
    pub fn anonymous(&self, method: Method, path: &str) -> RequestBuilder {
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        client.request(method, format!("{}{path}", self.url))
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.anonymous(method, path).bearer_auth(TOKEN)
    }

    pub fn post(&self, path: &str, body: &Json) -> RequestBuilder {
        self.request(Method::POST, path).json(body)
    }

    /// Opens a workspace that nothing renews, and gives its path.
    pub async fn open(&self) -> String {
        let (_, opened) = send(self.post("/v1/workspaces", &json!({}))).await;
        format!("/v1/workspaces/{}", opened["id"].as_str().unwrap())
    }

    /// Sends the headers of a `/v1/run`, and none of its body.
    pub async fn begin(&self, token: &str, header: &str) -> TcpStream {
        let mut socket = TcpStream::connect(self.address()).await.unwrap();
        let head = format!(
            "POST /v1/run HTTP/1.1\r\nhost: a\r\nauthorization: Bearer {token}\r\n{header}\r\n\r\n"
        );
        socket.write_all(head.as_bytes()).await.unwrap();
        socket
    }

    pub async fn metric(&self, series: &str) -> usize {
        let response = self.request(Method::GET, "/metrics").send().await.unwrap();
        let (text, name) = (response.text().await.unwrap(), format!("temper_worker_{series} "));
        text.lines().find_map(|line| line.strip_prefix(&name)).map_or(0, |n| n.parse().unwrap())
    }

    pub async fn reaches(&self, series: &str, value: usize) {
        eventually(&format!("{series} is {value}"), async || self.metric(series).await == value)
            .await;
    }

    /// Lets the completion of [`wait_and_pass`] go on, once it is running here.
    pub async fn release(&self) {
        let remove = |folder: PathBuf| std::fs::remove_file(folder.join("held")).is_ok();
        eventually("a completion waits", async || self.working_folders().any(remove)).await;
    }

    /// How many workspaces are on its disk. A command's stays until the command has ended.
    pub fn folders(&self) -> usize {
        self.working_folders().count()
    }

    fn working_folders(&self) -> impl Iterator<Item = PathBuf> {
        let entries = std::fs::read_dir(self.temporary.path()).unwrap().flatten();
        entries.map(|entry| entry.path().join("work")).filter(|folder| folder.is_dir())
    }
}
