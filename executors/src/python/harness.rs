//! Running an answer under the Python half of the executor, which is in `harness/`.

use anyhow::{Result, bail, ensure};
use rlcore::{Command, Limits, Outcome, Sandbox, Status, bad_input};

use super::interpreter::{ADVICE, Interpreter};
use crate::judge::{describe, excerpt};

type Module = (&'static str, &'static str);

const TRIVIAL: Module = ("temper_trivial", include_str!("harness/temper_trivial.py"));
const ANSWER: Module = ("temper_answer", include_str!("harness/temper_answer.py"));
const PLAIN: Module = ("temper_plain", include_str!("harness/temper_plain.py"));
const PEER: Module = ("temper_peer", include_str!("harness/temper_peer.py"));
const SCRIPT: Module = ("temper_script", include_str!("harness/temper_script.py"));
const CALLS: Module = ("temper_calls", include_str!("harness/temper_calls.py"));
const ASSERTS: Module = ("temper_asserts", include_str!("harness/temper_asserts.py"));

/// The modules of each [`Mode`], each after those that it imports.
const BUNDLES: [&[Module]; 3] = [
    &[TRIVIAL, ANSWER, SCRIPT],
    &[TRIVIAL, ANSWER, PLAIN, CALLS],
    &[TRIVIAL, ANSWER, PLAIN, PEER, ASSERTS],
];

#[derive(Clone, Copy)]
pub(super) enum Mode {
    Script,
    Calls,
    Asserts,
}

pub(super) struct Harness {
    interpreter: Interpreter,
    /// Bytecode by [`Mode`]. Compiling it for each answer would cost as much as starting Python.
    bundles: Vec<Vec<u8>>,
}

/// A run, with the harness's report taken out of its stderr.
pub(super) struct Run {
    pub(super) outcome: Outcome,
    pub(super) compiled: bool,
    pub(super) trivial: bool,
}

impl Harness {
    pub(super) async fn compile(interpreter: Interpreter, sandbox: &dyn Sandbox) -> Result<Self> {
        let mut limits = Limits::default();
        limits.seconds = 30.0;
        let sources = serde_json::to_vec(&BUNDLES)?;
        let command = interpreter.command(include_str!("harness/bundle.py"), &sources, &limits);
        let workspace = sandbox.open(&interpreter.spec()).await?;
        let outcome = workspace.exec(&command).await?;
        ensure!(
            outcome.status == Status::Ok,
            "Python does not run in the sandbox: it {}. {ADVICE}\n{}",
            describe(&outcome, &limits),
            String::from_utf8_lossy(&outcome.stderr).trim()
        );
        let mut bundles = Vec::new();
        for index in 0..BUNDLES.len() {
            bundles.extend(workspace.get(&index.to_string(), u64::MAX).await?);
        }
        workspace.close().await?;
        ensure!(bundles.len() == BUNDLES.len(), "Python did not compile the harness");
        Ok(Self { interpreter, bundles })
    }

    /// Runs `code` in a workspace of its own, so that no run sees what another left.
    pub(super) async fn run(
        &self,
        sandbox: &dyn Sandbox,
        mode: Mode,
        code: &str,
        stdin: &[u8],
        limits: &Limits,
    ) -> Result<Run> {
        let command = self.interpreter.command(include_str!("harness/boot.py"), stdin, limits);
        let workspace = sandbox.open(&self.interpreter.spec()).await?;
        workspace.put(".harness", &self.bundles[mode as usize]).await?;
        workspace.put("main.py", code.as_bytes()).await?;
        let outcome = workspace.exec(&command).await?;
        workspace.close().await?;
        Run::read(outcome, &command)
    }
}

impl Run {
    /// The last line of stderr, which names the exception if there was one.
    pub(super) fn last_error(&self) -> String {
        let stderr = String::from_utf8_lossy(&self.outcome.stderr);
        excerpt(stderr.trim_end().lines().last().unwrap_or_default())
    }

    fn read(mut outcome: Outcome, command: &Command) -> Result<Self> {
        let limited = !matches!(outcome.status, Status::Ok | Status::RuntimeError);
        // The harness writes this before it reads the answer, so a failure up to here is ours.
        if !take_line(&mut outcome.stderr, "started") && !limited {
            bail!(
                "Python {} before it reached the answer. Is `limits.memory_mib` ({}) too low?\n{}",
                describe(&outcome, &command.limits),
                command.limits.memory_mib,
                String::from_utf8_lossy(&outcome.stderr).trim()
            );
        }
        if take_line(&mut outcome.stderr, "broken tests") {
            let error = String::from_utf8_lossy(&outcome.stderr);
            return Err(bad_input!("the task's tests are not valid Python: {}", excerpt(&error)));
        }
        let trivial = take_line(&mut outcome.stderr, "trivial");
        let compiled = trivial || take_line(&mut outcome.stderr, "attempt");
        let mut run = Self { outcome, compiled, trivial };
        if !compiled && !limited {
            run.outcome.status = Status::CompileError;
        } else if run.outcome.status == Status::RuntimeError
            && run.last_error().starts_with("MemoryError")
        {
            run.outcome.status = Status::MemoryLimit;
        }
        Ok(run)
    }
}

/// Removes the first line of `stream`, if it is `line`.
fn take_line(stream: &mut Vec<u8>, line: &str) -> bool {
    let found = stream.strip_prefix(line.as_bytes()).is_some_and(|rest| rest.starts_with(b"\n"));
    if found {
        stream.drain(..=line.len());
    }
    found
}
