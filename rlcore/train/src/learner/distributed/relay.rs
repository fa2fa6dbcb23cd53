//! The pipe to `gloo.py`, which says what travels in which order.

use std::io::{Read, Write};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytemuck::{cast_slice, cast_slice_mut};
use rlcore::config::Learners;
use rlcore::{Matrices, bad_input};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Runs its first argument, and imports nothing from the working folder.
const START: &str = "import sys; sys.path = [p for p in sys.path if p]; exec(sys.argv[1])";
/// How long the relay has for telling the others that the run has ended.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(10);
const LOST: &str = "the other learners cannot be reached. The lines above say why";

pub(super) struct Relay {
    child: Child,
    /// `None` only while it is dropped.
    input: Option<ChildStdin>,
    output: ChildStdout,
}

impl Relay {
    pub fn open(learners: &Learners) -> Result<Self> {
        let mut command = Command::new(&learners.python);
        command.args(["-c", START, include_str!("gloo.py"), &learners.join_seconds.to_string()]);
        let started = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = started.map_err(|error| unusable(learners, &error.to_string()))?;
        let output = child.stdout.take().context("the relay has no output")?;
        Ok(Self { input: child.stdin.take(), output, child })
    }

    /// Refuses a Python without PyTorch, before the weights are loaded.
    pub fn check(learners: &Learners) -> Result<()> {
        let probe = "import importlib.util as u; sys.exit(not u.find_spec('torch'))";
        match Command::new(&learners.python).args(["-c", START, probe]).status() {
            Ok(status) if status.success() => Ok(()),
            Ok(_) => Err(unusable(learners, "it lacks the package `torch`")),
            Err(error) => Err(unusable(learners, &error.to_string())),
        }
    }

    pub fn send(&mut self, message: &impl Serialize) -> Result<()> {
        let mut frame = Vec::new();
        ciborium::into_writer(message, &mut frame)?;
        self.write(&(frame.len() as u64).to_le_bytes())?;
        self.write(&frame)
    }

    pub fn receive<T: DeserializeOwned>(&mut self) -> Result<T> {
        let len = self.len()?;
        ciborium::from_reader(self.read(len)?.as_slice())
            .context("the learners must run the same release of Temper")
    }

    pub fn send_matrices(&mut self, matrices: &Matrices) -> Result<()> {
        self.write(&(bytes(matrices) as u64).to_le_bytes())?;
        matrices.0.values().try_for_each(|matrix| self.write(cast_slice(&matrix.values)))
    }

    /// Replaces the values of `matrices`. Returns false if the run has ended instead.
    pub fn receive_matrices(&mut self, matrices: &mut Matrices) -> Result<bool> {
        let len = self.len()?;
        if len == 0 {
            return Ok(false);
        }
        ensure!(len == bytes(matrices), "the learners differ in their model or `model.lora`");
        for matrix in matrices.0.values_mut() {
            self.output.read_exact(cast_slice_mut(&mut matrix.values)).ok().context(LOST)?;
        }
        Ok(true)
    }

    fn len(&mut self) -> Result<usize> {
        let mut len = [0; 8];
        self.output.read_exact(&mut len).ok().context(LOST)?;
        Ok(u64::from_le_bytes(len).try_into()?)
    }

    fn read(&mut self, len: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; len];
        self.output.read_exact(&mut bytes).ok().context(LOST)?;
        Ok(bytes)
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.input.as_mut().and_then(|input| input.write_all(bytes).ok()).context(LOST)
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.input = None;
        let start = Instant::now();
        while matches!(self.child.try_wait(), Ok(None)) && start.elapsed() < SHUTDOWN_GRACE {
            std::thread::sleep(Duration::from_millis(10));
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn bytes(matrices: &Matrices) -> usize {
    matrices.0.values().map(|matrix| 4 * matrix.values.len()).sum()
}

fn unusable(learners: &Learners, why: &str) -> anyhow::Error {
    bad_input!("`learners.python` is {:?}: {why}. Name a Python with PyTorch", learners.python)
}
