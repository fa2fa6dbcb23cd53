//! What building a completion gives.

use std::collections::BTreeMap;

use rlcore::{Limits, SandboxSpec, Status};

/// A program to run, or why the completion has none.
pub type BuildResult = Result<Artifact, Rejected>;

/// The verdict on a completion that is not run.
pub struct Rejected {
    pub(crate) status: Status,
    pub(crate) messages: String,
}

/// A built program. Each run gets a copy in a fresh workspace.
#[derive(Clone, Default)]
pub struct Artifact {
    /// The files of the workspace, by name. One that is run as `./NAME` is made executable.
    pub files: Vec<(String, Vec<u8>)>,
    /// The command that runs it.
    pub argv: Vec<String>,
    /// Its environment variables.
    pub env: BTreeMap<String, String>,
    /// What it needs of the sandbox, such as a toolchain's folder in `readable`.
    pub spec: SandboxSpec,
    /// Given to the harness, before the test's own input.
    pub stdin: Vec<u8>,
    /// Processes and threads that the harness needs for itself, beyond the completion's limit.
    pub harness_processes: u64,
    /// See [`rlcore::Verdict::trivial`].
    pub trivial: bool,
    /// See [`rlcore::Command::forkable`].
    pub(crate) forkable: bool,
    /// See [`rlcore::Verdict::shared_process`].
    pub(crate) shares_process: bool,
}

impl Rejected {
    /// A compile error, with the compiler's messages.
    pub fn new(messages: impl Into<String>) -> Self {
        Self { status: Status::CompileError, messages: messages.into() }
    }

    /// For code that would compile, but could cheat on its tests.
    pub(crate) fn wrong_answer(reason: String) -> Self {
        Self { status: Status::WrongAnswer, messages: reason }
    }
}

impl Artifact {
    /// The name under which a compiler is to write a native program.
    pub(crate) const PROGRAM: &str = if cfg!(windows) { "main.exe" } else { "main" };
    /// The completion's program, beside that of the tests. The harnesses start it by this name.
    pub(crate) const COMPLETION: &str = "answer";

    /// A native program, unless its static data alone is more than it may have: the kernel would
    /// kill it without a word.
    pub(crate) fn native(program: Vec<u8>, limits: &Limits) -> BuildResult {
        if static_bytes(&program).is_some_and(|bytes| bytes >> 20 >= limits.memory_mib) {
            let messages = format!("its static data needs more than {} MiB", limits.memory_mib);
            return Err(Rejected { status: Status::MemoryLimit, messages });
        }
        let argv = vec![format!("./{}", Self::PROGRAM)];
        Ok(Self { files: vec![(Self::PROGRAM.into(), program)], argv, ..Self::default() })
    }
}

/// The largest segment of a 64-bit, little-endian ELF file, as it is in memory.
fn static_bytes(program: &[u8]) -> Option<u64> {
    let word = |at: usize| Some(u64::from_le_bytes(*program.get(at..)?.first_chunk()?));
    program.strip_prefix(b"\x7fELF\x02\x01")?;
    let table = usize::try_from(word(32)?).ok()?;
    let count = word(56)? as u16;
    (0..usize::from(count)).filter_map(|index| word(table.checked_add(56 * index + 40)?)).max()
}
