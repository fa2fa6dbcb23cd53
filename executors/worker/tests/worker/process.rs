//! A `temper-worker` process.

#![allow(dead_code, reason = "several test programs share this, and each uses a part")]

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

/// Cargo gives this variable to each test, so a client can name it in `token_env`.
pub const TOKEN_ENV: &str = "CARGO_PKG_NAME";
pub const TOKEN: &str = env!("CARGO_PKG_NAME");

/// It is killed when this is dropped.
pub struct Worker {
    pub url: String,
    pub child: Child,
    /// Where its workspaces are.
    pub temporary: TempDir,
}

impl Worker {
    pub fn start(args: &[&str]) -> Self {
        Self::with_token(TOKEN, args)
    }

    pub fn with_token(token: &str, args: &[&str]) -> Self {
        let temporary = tempfile::tempdir().unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_temper-worker"));
        if !args.contains(&"--listen") {
            command.args(["--listen", "127.0.0.1:0"]);
        }
        command.args(args).env("TEMPER_WORKER_TOKEN", token).env("TMPDIR", temporary.path());
        let child = command.stdout(Stdio::piped()).spawn().unwrap();
        let mut worker = Self { url: String::new(), child, temporary };
        let mut lines = BufReader::new(worker.child.stdout.take().unwrap()).lines();
        worker.url = lines.next().expect("the worker did not start").unwrap();
        worker
    }

    pub fn address(&self) -> &str {
        self.url.trim_start_matches("http://")
    }

    /// Such as `TERM`.
    pub fn signal(&self, name: &str) {
        let script = format!("kill -{name} {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &script]).status().unwrap().success());
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
