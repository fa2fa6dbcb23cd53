//! A `temper-worker` process, for the tests of this package and of the sandboxes built on it.

#![allow(dead_code, reason = "several test programs share this, and each uses a part")]

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

/// Cargo gives this variable to each test, so a client can name it in `token_env`.
pub const TOKEN_ENV: &str = "CARGO_PKG_NAME";
pub const TOKEN: &str = env!("CARGO_PKG_NAME");

/// Cargo tells only a package's own tests where its binary is, so this looks above the test's.
pub fn worker_binary() -> PathBuf {
    let test = std::env::current_exe().unwrap();
    let mut candidates = test.ancestors().map(|folder| folder.join("temper-worker"));
    candidates.find(|file| file.is_file()).expect(
        "`temper-worker` is not built. Run `cargo build -p worker`, or `cargo test --workspace`",
    )
}

/// The Python of `scripts/bridges.sh`.
pub fn python() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("bridges/bin/python")
}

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
        let mut command = Command::new(worker_binary());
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
