//! Comparing results and counting passes, for every language, outside the sandbox.

mod assert_report;
mod grade;
mod literal;
mod literal_asserts;
mod mode;
mod report;
mod value;

pub(crate) use grade::{Grader, Runnable};
pub(crate) use literal_asserts::LiteralAsserts;
pub use mode::TestMode;
pub(crate) use report::{Run, first_error};
pub(crate) use rlcore::text::excerpt;
use rlcore::{Limits, Outcome, Status};
use value::Value;

/// Says which limit a run broke, or how it ended if it broke none.
pub(crate) fn describe(outcome: &Outcome, limits: &Limits) -> String {
    let printed_kib = outcome.stdout.len().max(outcome.stderr.len()) as u64 >> 10;
    let printed_little = printed_kib < limits.output_kib / 2;
    match (outcome.status, outcome.exit_code, outcome.signal) {
        (Status::Timeout, ..) => format!("ran past the limit of {} s", limits.seconds),
        (Status::MemoryLimit, ..) => format!("needed more than {} MiB", limits.memory_mib),
        (Status::OutputLimit, ..) if printed_little => "wrote too much to its files".into(),
        (Status::OutputLimit, ..) => format!("printed more than {} KiB", limits.output_kib),
        (_, Some(code), _) => format!("exited with code {code}"),
        (_, _, Some(signal)) => format!("was killed by signal {signal}"),
        _ => "was killed".into(),
    }
}

/// Redacts addresses and the names of workspaces, which differ between equal runs.
fn without_run_ids(detail: &str) -> String {
    [" at 0x", "/temper-"].iter().fold(detail.to_owned(), |text, marker| {
        let mut parts = text.split(marker);
        let first = parts.next().unwrap_or_default().to_owned();
        parts.fold(first, |kept, part| {
            kept + marker + "_" + part.trim_start_matches(|c: char| c.is_ascii_alphanumeric())
        })
    })
}
