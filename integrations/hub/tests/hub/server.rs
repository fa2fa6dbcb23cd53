//! Runs `server.py`. The command's tests include this file too.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use rlcore::Json;
use serde_json::json;
use tempfile::TempDir;

pub const TOKEN: &str = "hf_writer";

pub struct Server {
    pub url: String,
    child: Child,
    replies: BufReader<ChildStdout>,
    _cas: TempDir,
}

impl Server {
    pub fn start() -> Self {
        let cas = TempDir::new().unwrap();
        let mut python = Command::new(if cfg!(windows) { "python" } else { "python3" });
        python.args(["-I", "-c", include_str!("server.py")]).arg(cas.path());
        let mut child = python.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let replies = BufReader::new(child.stdout.take().unwrap());
        let mut server = Self { url: String::new(), child, replies, _cas: cas };
        server.url = server.reply().as_str().unwrap().into();
        server
    }

    /// `call` is a method of the script's `Control`, and its arguments.
    pub fn ask(&mut self, call: Json) -> Json {
        writeln!(self.child.stdin.as_mut().unwrap(), "{call}").unwrap();
        self.reply()
    }

    /// Of `datasets/ID` or `models/ID`, by path.
    pub fn files(&mut self, key: &str) -> Json {
        self.ask(json!(["files", key, "main"]))
    }

    fn reply(&mut self) -> Json {
        let mut line = String::new();
        self.replies.read_line(&mut line).unwrap();
        serde_json::from_str(&line).unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
