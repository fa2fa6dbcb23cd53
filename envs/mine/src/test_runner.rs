//! Running a draft's verifier in a workspace, for a report on each test.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use envs::AuthoringWorkspace;
use rlcore::text::{self, shell_word};
use serde::Deserialize;

use crate::context::RunContext;
use crate::paths::file_name;
use crate::task::Draft;

/// Prints the report, or else the verifier's output. The verifier's own
/// workspace has no `.git` either.
const OBSERVE: &str = r#"rm -rf .git /logs/verifier/observed.json
/tests/test.sh --observe "$@" >/logs/verifier/out.txt 2>&1 && exec cat /logs/verifier/observed.json
code=$?; tail -c 2000 /logs/verifier/out.txt; exit $code"#;
/// The verifier's exit code when the task or the machine is at fault.
const FAULT: i32 = 3;
const SETUP_SECONDS: f64 = 120.0;

const CONTAINS: &str = r#"snippet=$1; shift
for file; do tr -d '[:space:]' <"$file" | grep -qF -- "$snippet" && echo "$file"; done"#;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Status {
    Passed,
    Failed,
    Skipped,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Checkout {
    /// The code and the tests from before the fix.
    Original,
    /// That code, with the fix's tests.
    BeforeFix,
    AfterFix,
}

/// One run of the tests. One that did not compile or import is absent.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct TestReport {
    pub tests: BTreeMap<String, Status>,
    /// The files or packages in which the canary test failed, as it must.
    pub guarded: BTreeSet<String>,
    pub messages: BTreeMap<String, String>,
    pub timed_out: bool,
    /// Whether the verifier itself was ended, as when the tests take all the memory.
    pub was_killed: bool,
    pub log: String,
}

pub(crate) struct TestRunner {
    bench: AuthoringWorkspace,
    state: Checkout,
    seconds: f64,
}

impl TestRunner {
    pub(crate) async fn open(cx: &RunContext<'_>, draft: &Draft, state: Checkout) -> Result<Self> {
        let bench =
            AuthoringWorkspace::open(cx.config, &cx.toolchains, draft.folder(), false).await?;
        if state == Checkout::AfterFix {
            bench.upload("solution").await?;
            if let (outcome, Some(failure)) = bench.run("/solution/solve.sh", SETUP_SECONDS).await?
            {
                bail!("applying the fix {failure}: {}", text::tail(&outcome.stdout));
            }
        }
        bench.upload("tests").await?;
        Ok(Self { bench, state, seconds: cx.options.test_seconds + SETUP_SECONDS })
    }

    pub(crate) async fn run(&self) -> Result<TestReport> {
        let flag = if self.state == Checkout::Original { "--as-is" } else { "" };
        let (outcome, failure) =
            self.bench.run(&format!("set -- {flag}\n{OBSERVE}"), self.seconds).await?;
        let Some(failure) = failure else {
            return serde_json::from_slice(&outcome.stdout)
                .context("cannot read the verifier's report");
        };
        let log = format!("{}\nThe verifier {failure}", text::tail(&outcome.stdout));
        ensure!(outcome.exit_code != Some(FAULT), log);
        Ok(TestReport { log, was_killed: true, ..TestReport::default() })
    }

    /// A file under `folders` that is named like `path`, and contains `snippet` but for whitespace.
    pub(crate) async fn find(
        &self,
        folders: &str,
        path: &str,
        snippet: &str,
    ) -> Result<Option<String>> {
        let [name, contains, snippet] = [file_name(path), CONTAINS, snippet].map(shell_word);
        let script = format!(
            "find {folders} -type f -name {name} -exec sh -c {contains} sh {snippet} {{}} + 2>/dev/null"
        );
        let printed = self.bench.run(&script, SETUP_SECONDS).await?.0.stdout;
        Ok(String::from_utf8_lossy(&printed).lines().next().map(String::from))
    }

    pub(crate) async fn close(self) -> Result<()> {
        self.bench.close().await
    }
}
