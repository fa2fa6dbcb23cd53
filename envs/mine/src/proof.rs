//! Running a draft's tests before and after its fix, to learn which of them the fix is about.

use std::collections::BTreeSet;

use anyhow::Result;
use rlcore::text;

use crate::Grading;
use crate::change::Marks;
use crate::journal::Dropped;
use crate::miner::Mine;
use crate::observer::{Observer, Seen, State, Status};
use crate::paths::is_source;
use crate::task::Draft;

#[derive(Debug, Default, PartialEq)]
struct Lists<'a> {
    fail_to_pass: Vec<&'a str>,
    pass_to_pass: Vec<&'a str>,
    flaky: usize,
}

/// Writes the lists of tests into `draft`. Gives those that were seen to fail, with their messages.
pub(crate) async fn prove(
    mine: &Mine<'_>,
    draft: &mut Draft,
    marks: &Marks,
) -> Result<Result<Vec<(String, String)>, Dropped>> {
    let open = |state| Observer::open(mine, draft, state);
    let observers = [open(State::Unsolved).await?, open(State::Solved).await?];
    // A test runner may depend on a later release of the project itself.
    let installed = if mine.dockerfile.is_some() { "/usr /opt node_modules" } else { r#""$DEPS""# };
    for (path, passage) in &marks.passages {
        if let Some(file) = observers[0].find(installed, path, passage).await? {
            return Ok(Err(Dropped::new("an installed package has the fix", file)));
        }
    }
    let (mut runs, mut untouched): ([Vec<Seen>; 2], Option<Seen>) = Default::default();
    let nothing = Seen::default();
    for _ in 0..mine.options.runs {
        for (observer, runs) in observers.iter().zip(&mut runs) {
            let seen = observer.observe().await?;
            if seen.timed_out || seen.was_killed {
                let filter =
                    if seen.timed_out { "the tests hang" } else { "the tests pass a limit" };
                return Ok(Err(Dropped::new(filter, text::tail(seen.log.as_bytes()))));
            }
            runs.push(seen);
        }
        let is_absent = |id: &&str| !runs[0][0].tests.contains_key(*id);
        let has_absent = Lists::of(&runs, &nothing).fail_to_pass.iter().any(is_absent);
        if has_absent && untouched.is_none() && mine.grading == Grading::Tests {
            let observer = open(State::Untouched).await?;
            untouched = Some(observer.observe().await?);
            observer.close().await?;
        }
        let lists = Lists::of(&runs, untouched.as_ref().unwrap_or(&nothing));
        if let Some(dropped) = fault_in(&lists, &runs, mine.grading) {
            return Ok(Err(dropped));
        }
    }
    for observer in observers {
        observer.close().await?;
    }
    let (lists, before) = (Lists::of(&runs, &untouched.unwrap_or_default()), &runs[0][0]);
    let mut guarded = runs[1][0].guarded.clone();
    guarded.retain(|scope| runs[1].iter().all(|seen| seen.guarded.contains(scope)));
    draft.list_tests(mine, &lists.fail_to_pass, &lists.pass_to_pass, lists.flaky, guarded)?;
    let failed = lists.fail_to_pass.into_iter().filter(|id| before.tests.contains_key(*id));
    let told = |id: &str| (id.into(), before.messages.get(id).cloned().unwrap_or_default());
    Ok(Ok(failed.map(told).collect()))
}

/// Why no further run could make a task of these.
fn fault_in(lists: &Lists, [before, after]: &[Vec<Seen>; 2], grading: Grading) -> Option<Dropped> {
    let log = |runs: &[Seen]| text::tail(runs.last().map_or("", |seen| &seen.log).as_bytes());
    if lists.fail_to_pass.is_empty() {
        return Some(match lists {
            Lists { flaky: 1.., .. } => Dropped::new("only flaky tests tell the two apart", ""),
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

impl<'a> Lists<'a> {
    /// `untouched` is a run of the old tests on the old code.
    fn of([before, after]: &'a [Vec<Seen>; 2], untouched: &Seen) -> Self {
        let mut lists = Self::default();
        let passing = after
            .iter()
            .flat_map(|seen| &seen.tests)
            .filter(|(_, status)| **status == Status::Passed);
        for id in BTreeSet::from_iter(passing.map(|(id, _)| id.as_str())) {
            let always = |runs: &[Seen], wanted: &[Option<Status>]| {
                runs.iter().all(|seen| wanted.contains(&seen.tests.get(id).copied()))
            };
            // A new test that does not compile takes its neighbours with it, which a stub would mend.
            let is_bystander =
                always(before, &[None]) && untouched.tests.get(id) == Some(&Status::Passed);
            // The verifier cannot put back a doctest.
            let is_in_source =
                id.split_once(".py::").is_some_and(|(file, _)| is_source(&format!("{file}.py")));
            if is_in_source {
                continue;
            } else if !always(after, &[Some(Status::Passed)]) {
                lists.flaky += 1;
            } else if is_bystander || always(before, &[Some(Status::Passed)]) {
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
    fn only_steady_tests_are_listed() {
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
            Seen { tests, ..Seen::default() }
        };
        let expected = Lists {
            fail_to_pass: vec!["--pp", "f-pp", "ffpp", "ffppp"],
            pass_to_pass: vec!["--ppp", "pppp"],
            flaky: 4,
        };
        assert_eq!(Lists::of(&[vec![run(0), run(1)], vec![run(2), run(3)]], &run(4)), expected);
    }
}
