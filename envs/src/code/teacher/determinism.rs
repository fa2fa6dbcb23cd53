//! Whether a solution passes its tests whatever the seed and the clock.

use std::time::Duration;

use anyhow::{Result, ensure};
use rlcore::{Executor, Program, Status, Tests, Toolchains};

use super::stats::{Reason, fault};
use crate::code::grader::Grader;

/// A program that may read the clock runs again only when its second has changed.
const CLOCK_WORDS: [&str; 5] = ["time", "date", "datetime", "systemtime", "chrono"];
const TICK: Duration = Duration::from_millis(1050);

/// Grades each code as a completion would be, but under the seed beside it.
pub(super) async fn check(
    toolchains: &Toolchains,
    executor: &dyn Executor,
    grader: &Grader,
    runs: &[(&str, u16)],
    tests: &Tests,
) -> Result<()> {
    if runs.iter().any(|(code, _)| may_read_clock(code)) {
        tokio::time::sleep(TICK).await;
    }
    for (code, seed) in runs {
        let mut program = Program::new(code, tests, &grader.limits);
        (program.seed, program.float_tolerance) = (*seed, grader.float_tolerance);
        let verdict = executor.run(toolchains.sandbox(), &program).await.map_err(fault)?;
        ensure!(verdict.status == Status::Ok, Reason::Nondeterministic.because(&verdict.detail));
    }
    Ok(())
}

fn may_read_clock(code: &str) -> bool {
    code.to_lowercase().split(|c: char| !c.is_alphabetic()).any(|word| CLOCK_WORDS.contains(&word))
}
