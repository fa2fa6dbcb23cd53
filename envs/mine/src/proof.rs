//! Running a draft's tests before and after its fix, to learn which of them the fix is about.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail};
use envs::Workbench;
use rlcore::text::{self, shell_word};
use serde::Deserialize;

use crate::Grading;
use crate::journal::Dropped;
use crate::miner::Mine;
use crate::task::Draft;

const OBSERVE: &str = "rm -f /logs/verifier/observed.json
/tests/test.sh --observe >/logs/verifier/out.txt 2>&1 && exec cat /logs/verifier/observed.json
tail -c 2000 /logs/verifier/out.txt; exit 1";
const CHORE_SECONDS: f64 = 120.0;
/// A shorter line of a fix may stand in any package by chance.
const TELLING_CHARS: usize = 30;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Status {
    Passed,
    Failed,
    Skipped,
}

/// One run of the tests. One that did not compile or import is absent.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Seen {
    pub tests: BTreeMap<String, Status>,
    pub timed_out: bool,
    pub log: String,
    messages: BTreeMap<String, String>,
}

/// A workspace with the hidden tests.
pub(crate) struct Observer {
    bench: Workbench,
    seconds: f64,
}

#[derive(Debug, Default, PartialEq)]
struct Lists<'a> {
    fail_to_pass: Vec<&'a str>,
    pass_to_pass: Vec<&'a str>,
    flaky: usize,
}

impl Observer {
    pub(crate) async fn open(mine: &Mine<'_>, draft: &Draft, is_solved: bool) -> Result<Self> {
        let bench = Workbench::open(mine.config, &mine.toolchains, draft.folder(), false).await?;
        if is_solved {
            bench.upload("solution").await?;
            if let (printed, Some(failure)) = bench.run("/solution/solve.sh", CHORE_SECONDS).await?
            {
                bail!("applying the fix {failure}: {}", text::tail(&printed));
            }
        }
        bench.upload("tests").await?;
        Ok(Self { bench, seconds: mine.options.test_seconds + CHORE_SECONDS })
    }

    pub(crate) async fn observe(&mut self) -> Result<Seen> {
        Ok(match self.bench.run(OBSERVE, self.seconds).await? {
            (printed, None) => {
                serde_json::from_slice(&printed).context("cannot read the verifier's report")?
            }
            // As when the tests take all the memory.
            (printed, Some(failure)) => Seen {
                log: format!("{}\nThe tests {failure}", text::tail(&printed)),
                ..Seen::default()
            },
        })
    }

    pub(crate) async fn close(self) -> Result<()> {
        self.bench.close().await
    }

    /// An installed file that has the fix, as when a test runner depends on the project itself.
    async fn find_copy(
        &self,
        sources: &[String],
        new_lines: &BTreeSet<String>,
    ) -> Result<Option<String>> {
        let longest = new_lines
            .iter()
            .filter(|line| line.len() < 1000 && !line.contains('\0'))
            .max_by_key(|line| line.len());
        let Some(line) = longest.filter(|line| line.len() >= TELLING_CHARS) else {
            return Ok(None);
        };
        let names = sources.iter().filter_map(|path| path.rsplit('/').next());
        let names =
            Vec::from_iter(names.map(|name| format!("-name {}", shell_word(name)))).join(" -o ");
        let script = format!(
            r#"find "$DEPS" -type f \( {names} \) -exec sh -c \
            'line=$1; shift; for file; do tr -d "[:space:]" <"$file" | grep -qF -- "$line" && echo "$file"; done' \
            sh {} {{}} + 2>/dev/null"#,
            shell_word(line)
        );
        let printed = self.bench.run(&script, CHORE_SECONDS).await?.0;
        Ok(String::from_utf8_lossy(&printed).lines().next().map(String::from))
    }
}

/// Writes the lists of tests into `draft`. Gives those that were seen to fail, with their messages.
pub(crate) async fn prove(
    mine: &Mine<'_>,
    draft: &mut Draft,
    sources: &[String],
    new_lines: &BTreeSet<String>,
) -> Result<Result<Vec<(String, String)>, Dropped>> {
    let mut observers =
        [Observer::open(mine, draft, false).await?, Observer::open(mine, draft, true).await?];
    if let Some(file) = observers[0].find_copy(sources, new_lines).await? {
        return Ok(Err(Dropped::new("an installed package has the fix", file)));
    }
    let mut runs: [Vec<Seen>; 2] = Default::default();
    for _ in 0..mine.options.runs {
        for (observer, runs) in observers.iter_mut().zip(&mut runs) {
            let seen = observer.observe().await?;
            if seen.timed_out {
                return Ok(Err(Dropped::new("the tests hang", text::tail(seen.log.as_bytes()))));
            }
            runs.push(seen);
        }
        if let Some(dropped) = fault_in(&runs, mine.grading) {
            return Ok(Err(dropped));
        }
    }
    for observer in observers {
        observer.close().await?;
    }
    let (Lists { fail_to_pass, pass_to_pass, flaky }, before) = (Lists::of(&runs), &runs[0][0]);
    draft.list_tests(&fail_to_pass, &pass_to_pass, flaky)?;
    let failed = fail_to_pass.into_iter().filter(|id| before.tests.contains_key(*id));
    Ok(Ok(failed
        .map(|id| (id.into(), before.messages.get(id).cloned().unwrap_or_default()))
        .collect()))
}

/// Why no further run could make a task of these.
fn fault_in(runs: &[Vec<Seen>; 2], grading: Grading) -> Option<Dropped> {
    let (lists, [before, after]) = (Lists::of(runs), runs);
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
    fn of([before, after]: &'a [Vec<Seen>; 2]) -> Self {
        let mut lists = Self::default();
        let passing = after
            .iter()
            .flat_map(|seen| &seen.tests)
            .filter(|(_, status)| **status == Status::Passed);
        for id in BTreeSet::from_iter(passing.map(|(id, _)| id.as_str())) {
            let always = |runs: &[Seen], wanted: &[Option<Status>]| {
                runs.iter().all(|seen| wanted.contains(&seen.tests.get(id).copied()))
            };
            if !always(after, &[Some(Status::Passed)]) {
                lists.flaky += 1;
            } else if always(before, &[Some(Status::Passed)]) {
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
        let ids = [
            "ffpp", "--pp", "f-pp", "pppp", "fppp", "pfpp", "ffpf", "ff-p", "sspp", "ppff", "ffff",
        ];
        let run = |index: usize| {
            let status = |id: &str| match id.as_bytes()[index] {
                b'p' => Some(Status::Passed),
                b'f' => Some(Status::Failed),
                b's' => Some(Status::Skipped),
                _ => None,
            };
            let tests = ids.iter().filter_map(|id| Some((id.to_string(), status(id)?))).collect();
            Seen { tests, ..Seen::default() }
        };
        let expected = Lists {
            fail_to_pass: vec!["--pp", "f-pp", "ffpp"],
            pass_to_pass: vec!["pppp"],
            flaky: 4,
        };
        assert_eq!(Lists::of(&[vec![run(0), run(1)], vec![run(2), run(3)]]), expected);
    }
}
