//! Finding the real interpreter, and the files that it needs.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use rlcore::{Command, Limits, SandboxSpec};
use serde::Deserialize;

pub(super) const ADVICE: &str = "Install Python 3.11 or later (for example with `apt install \
    python3`), or set `executors.python.interpreter` to the path of one";

/// What `locate.py` prints.
#[derive(Deserialize)]
pub(super) struct Interpreter {
    version: (u32, u32),
    executable: String,
    readable: Vec<PathBuf>,
}

impl Interpreter {
    /// Asks `name` about itself outside the sandbox, since it may be a shim that reads the home
    /// folder to choose a version.
    pub(super) async fn locate(name: &Path) -> Result<Self> {
        let mut probe = tokio::process::Command::new(name);
        probe.args(["-E", "-S", "-c", include_str!("harness/locate.py")]);
        let output = probe.stdin(Stdio::null()).kill_on_drop(true).output();
        let name = name.display();
        let output = tokio::time::timeout(Duration::from_secs(60), output)
            .await
            .with_context(|| format!("`{name}` did not answer. {ADVICE}"))?
            .with_context(|| format!("cannot start `{name}`. {ADVICE}"))?;
        let found: Self = serde_json::from_slice(&output.stdout).ok().with_context(|| {
            let stderr = String::from_utf8_lossy(&output.stderr);
            let last = stderr.lines().last().unwrap_or_default();
            format!("`{name}` is not a working Python 3.11 or later. {ADVICE}\n{last}")
        })?;
        let (major, minor) = found.version;
        ensure!(found.version >= (3, 11), "`{name}` is Python {major}.{minor}. {ADVICE}");
        Ok(found)
    }

    pub(super) fn spec(&self) -> SandboxSpec {
        let mut spec = SandboxSpec::default();
        spec.readable.clone_from(&self.readable);
        spec
    }

    /// Runs `source` with only the standard library on its path.
    pub(super) fn command(&self, source: &str, stdin: &[u8], limits: &Limits) -> Command {
        // Not `-I`, which would ignore the hash seed.
        let flags = ["-S", "-P", "-B", "-Xutf8", "-Xint_max_str_digits=0", "-c", source];
        let mut command = Command::new([self.executable.as_str()].into_iter().chain(flags), limits);
        command.env.insert("PYTHONHASHSEED".into(), "0".into());
        command.env.insert("TZ".into(), "UTC0".into());
        command.stdin = stdin.to_vec();
        command
    }
}
