//! A draft's workspace, in which its verifier reports on each test.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail};
use envs::Workbench;
use rlcore::text::{self, shell_word};
use serde::Deserialize;

use crate::miner::Mine;
use crate::task::Draft;

/// The verifier's own workspace has no `.git` either.
const OBSERVE: &str = r#"rm -rf .git /logs/verifier/observed.json
/tests/test.sh --observe "$@" >/logs/verifier/out.txt 2>&1 && exec cat /logs/verifier/observed.json
code=$?; tail -c 2000 /logs/verifier/out.txt; exit $code"#;
/// How the verifier ends when the task or the machine is at fault.
const FAULT: &str = "exited with 3";
const CHORE_SECONDS: f64 = 120.0;

const HOLDS: &str = r#"passage=$1; shift
for file; do tr -d '[:space:]' <"$file" | grep -qF -- "$passage" && echo "$file"; done"#;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Status {
    Passed,
    Failed,
    Skipped,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum State {
    /// The code and the tests from before the fix.
    Untouched,
    /// That code, with the fix's tests.
    Unsolved,
    Solved,
}

/// One run of the tests. One that did not compile or import is absent.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Seen {
    pub tests: BTreeMap<String, Status>,
    /// The files or packages in which a planted test failed, as it must.
    pub guarded: BTreeSet<String>,
    pub messages: BTreeMap<String, String>,
    pub timed_out: bool,
    /// Whether the verifier itself was ended, as when the tests take all the memory.
    pub was_killed: bool,
    pub log: String,
}

pub(crate) struct Observer {
    bench: Workbench,
    state: State,
    seconds: f64,
}

impl Observer {
    pub(crate) async fn open(mine: &Mine<'_>, draft: &Draft, state: State) -> Result<Self> {
        let bench = Workbench::open(mine.config, &mine.toolchains, draft.folder(), false).await?;
        if state == State::Solved {
            bench.upload("solution").await?;
            if let (printed, Some(failure)) = bench.run("/solution/solve.sh", CHORE_SECONDS).await?
            {
                bail!("applying the fix {failure}: {}", text::tail(&printed));
            }
        }
        bench.upload("tests").await?;
        Ok(Self { bench, state, seconds: mine.options.test_seconds + CHORE_SECONDS })
    }

    pub(crate) async fn observe(&self) -> Result<Seen> {
        let flag = if self.state == State::Untouched { "--as-is" } else { "" };
        let (printed, failure) =
            self.bench.run(&format!("set -- {flag}\n{OBSERVE}"), self.seconds).await?;
        let Some(failure) = failure else {
            return serde_json::from_slice(&printed).context("cannot read the verifier's report");
        };
        let log = format!("{}\nThe verifier {failure}", text::tail(&printed));
        if failure == FAULT {
            bail!(log)
        } else {
            Ok(Seen { log, was_killed: true, ..Seen::default() })
        }
    }

    /// A file under `folders` that is named like `path`, and holds `passage` but for blank space.
    pub(crate) async fn find(
        &self,
        folders: &str,
        path: &str,
        passage: &str,
    ) -> Result<Option<String>> {
        let [name, holds, passage] =
            [path.rsplit('/').next().unwrap_or(path), HOLDS, passage].map(shell_word);
        let script = format!(
            "find {folders} -type f -name {name} -exec sh -c {holds} sh {passage} {{}} + 2>/dev/null"
        );
        let printed = self.bench.run(&script, CHORE_SECONDS).await?.0;
        Ok(String::from_utf8_lossy(&printed).lines().next().map(String::from))
    }

    pub(crate) async fn close(self) -> Result<()> {
        self.bench.close().await
    }
}
