//! Source for another machine's toolchain.

use anyhow::Result;
use rlcore::Limits;

use crate::judge::Run;

/// A completion with its harness, as source that needs nothing of this machine.
pub struct StandaloneProgram {
    /// The program.
    pub code: String,
    /// What must lie in its working folder, by name.
    pub files: Vec<(&'static str, String)>,
    /// Given to the harness, before any other input.
    pub(crate) stdin: String,
    pub(crate) trivial: bool,
    pub(crate) out_of_memory: &'static [&'static str],
    /// Reads whatever more the harness reports.
    pub(crate) inspect: fn(&mut Run, &Limits) -> Result<()>,
}

impl StandaloneProgram {
    /// Source that is sent as it is.
    pub fn new(code: String) -> Self {
        Self {
            code,
            files: Vec::new(),
            stdin: String::new(),
            trivial: false,
            out_of_memory: &[],
            inspect: |_, _| Ok(()),
        }
    }
}
