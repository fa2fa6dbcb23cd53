//! Validation: running a draft's tests before and after its fix, to find the fail-to-pass and
//! pass-to-pass tests.

use std::collections::BTreeSet;

use anyhow::Result;
use rlcore::text;

use crate::Grading;
use crate::change::FixText;
use crate::context::RunContext;
use crate::journal::Dropped;
use crate::paths::is_source;
use crate::task::Draft;
use crate::test_runner::{Checkout, Status, TestReport, TestRunner};

#[derive(Debug, Default, PartialEq)]
struct TestLists<'a> {
    fail_to_pass: Vec<&'a str>,
    pass_to_pass: Vec<&'a str>,
    flaky: usize,
}

/// Writes the lists of tests into `draft`. Gives those that failed, with their messages.
pub(crate) async fn validate(
    cx: &RunContext<'_>,
    draft: &mut Draft,
    fix_text: &FixText,
) -> Result<Result<Vec<(String, String)>, Dropped>> {
    let open = |state| TestRunner::open(cx, draft, state);
    let runners = [open(Checkout::BeforeFix).await?, open(Checkout::AfterFix).await?];
    // A test runner may depend on a later release of the project itself.
    let installed = if cx.dockerfile.is_some() { "/usr /opt node_modules" } else { r#""$DEPS""# };
    for (path, snippet) in &fix_text.snippets {
        if let Some(file) = runners[0].find(installed, path, snippet).await? {
            return Ok(Err(Dropped::new("an installed package has the fix", file)));
        }
    }
    let mut runs: [Vec<TestReport>; 2] = Default::default();
    let mut original = None;
    let nothing = TestReport::default();
    for _ in 0..cx.options.runs {
        for (runner, runs) in runners.iter().zip(&mut runs) {
            let report = runner.run().await?;
            if report.timed_out || report.was_killed {
                let filter =
                    if report.timed_out { "the tests hang" } else { "the tests pass a limit" };
                return Ok(Err(Dropped::new(filter, text::tail(report.log.as_bytes()))));
            }
            runs.push(report);
        }
        let is_absent = |id: &&str| !runs[0][0].tests.contains_key(*id);
        let has_absent = TestLists::of(&runs, &nothing).fail_to_pass.iter().any(is_absent);
        if has_absent && original.is_none() && cx.grading == Grading::Tests {
            let runner = open(Checkout::Original).await?;
            original = Some(runner.run().await?);
            runner.close().await?;
        }
        let lists = TestLists::of(&runs, original.as_ref().unwrap_or(&nothing));
        if let Some(dropped) = reason_to_drop(&lists, &runs, cx.grading) {
            return Ok(Err(dropped));
        }
    }
    for runner in runners {
        runner.close().await?;
    }
    let lists = TestLists::of(&runs, &original.unwrap_or_default());
    let before = &runs[0][0];
    let mut guarded = runs[1][0].guarded.clone();
    guarded.retain(|scope| runs[1].iter().all(|report| report.guarded.contains(scope)));
    draft.list_tests(cx, &lists.fail_to_pass, &lists.pass_to_pass, lists.flaky, guarded)?;
    let failed = lists.fail_to_pass.into_iter().filter(|id| before.tests.contains_key(*id));
    let with_message = |id: &str| (id.into(), before.messages.get(id).cloned().unwrap_or_default());
    Ok(Ok(failed.map(with_message).collect()))
}

/// Why no further run could make a task of these.
fn reason_to_drop(
    lists: &TestLists,
    [before, after]: &[Vec<TestReport>; 2],
    grading: Grading,
) -> Option<Dropped> {
    let log =
        |runs: &[TestReport]| text::tail(runs.last().map_or("", |report| &report.log).as_bytes());
    if lists.fail_to_pass.is_empty() {
        return Some(match lists {
            TestLists { flaky: 1.., .. } => Dropped::new("only flaky tests tell the two apart", ""),
            _ if lists.pass_to_pass.is_empty() => {
                Dropped::new("no test passes with the fix", log(after))
            }
            _ => Dropped::new("no test goes from failing to passing", ""),
        });
    }
    let has_failed = lists.fail_to_pass.iter().any(|id| before[0].tests.contains_key(*id));
    let is_shown = grading != Grading::FailingTests || has_failed && !lists.pass_to_pass.is_empty();
    (!is_shown).then(|| Dropped::new("the bug keeps the tests from running", log(before)))
}

impl<'a> TestLists<'a> {
    /// `original` is a run of the old tests on the old code.
    fn of([before, after]: &'a [Vec<TestReport>; 2], original: &TestReport) -> Self {
        let mut lists = Self::default();
        let passing = after
            .iter()
            .flat_map(|report| &report.tests)
            .filter(|(_, status)| **status == Status::Passed);
        for id in BTreeSet::from_iter(passing.map(|(id, _)| id.as_str())) {
            let always = |runs: &[TestReport], wanted: &[Option<Status>]| {
                runs.iter().all(|report| wanted.contains(&report.tests.get(id).copied()))
            };
            // A new test that does not compile breaks its neighbours too, and a stub would fix those.
            let is_collateral =
                always(before, &[None]) && original.tests.get(id) == Some(&Status::Passed);
            // The verifier cannot put back a doctest.
            let is_in_source =
                id.split_once(".py::").is_some_and(|(file, _)| is_source(&format!("{file}.py")));
            if is_in_source {
                continue;
            } else if !always(after, &[Some(Status::Passed)]) {
                lists.flaky += 1;
            } else if is_collateral || always(before, &[Some(Status::Passed)]) {
                lists.pass_to_pass.push(id);
            } else if always(before, &[Some(Status::Failed), None]) {
                lists.fail_to_pass.push(id);
            } else if !always(before, &[Some(Status::Skipped)]) {
                lists.flaky += 1;
            }
        }
        lists
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flaky_tests_are_not_listed() {
        // Each id is its own results: twice before the fix, and twice after it.
        // One with a fifth passes in the old tests.
        let ids = [
            "ffpp", "--pp", "f-pp", "pppp", "fppp", "pfpp", "ffpf", "ff-p", "sspp", "ppff", "ffff",
            "--ppp", "ffppp",
        ];
        let run = |index: usize| {
            let status = |id: &str| match id.as_bytes().get(index)? {
                b'p' => Some(Status::Passed),
                b'f' => Some(Status::Failed),
                b's' => Some(Status::Skipped),
                _ => None,
            };
            let tests = ids.iter().filter_map(|id| Some((id.to_string(), status(id)?))).collect();
            TestReport { tests, ..TestReport::default() }
        };
        let expected = TestLists {
            fail_to_pass: vec!["--pp", "f-pp", "ffpp", "ffppp"],
            pass_to_pass: vec!["--ppp", "pppp"],
            flaky: 4,
        };
        assert_eq!(TestLists::of(&[vec![run(0), run(1)], vec![run(2), run(3)]], &run(4)), expected);
    }
}
