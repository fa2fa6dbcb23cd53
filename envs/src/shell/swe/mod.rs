//! Running SWE rows: the agent's change to a repository is tested in a clean workspace.

mod canary;
mod logs;
mod repository;

use std::collections::BTreeSet;

use anyhow::Result;
use rlcore::{Limits, SandboxSpec, Status, Verdict, text};

use self::canary::Canary;
use self::logs::Log;
use self::repository::{Change, Start};
use crate::data::shell::swe::{SweSpec, is_test, runners};
use crate::data::shell::{Entry, task_store, tree};
use crate::data::spec::MAX_COMMAND_BYTES;
use crate::shell::workspace::{
    Actor, Attempt, TaskWorkspace, TestHarness, as_fault, exceeded_limit, harness, how_it_ended,
    raised_limits, task_failure, verdict,
};

/// The published images keep the project's Python in one of these.
const CONDA: &str = r#"if [ -d /opt/miniconda3/envs/testbed/bin ]; then
    export CONDA_PREFIX=/opt/miniconda3/envs/testbed CONDA_DEFAULT_ENV=testbed
    export PATH="$CONDA_PREFIX/bin:/opt/miniconda3/condabin:$PATH"
elif [ -d /testbed/.venv/bin ]; then
    export PATH="/testbed/.venv/bin:$PATH"
fi
"#;

/// With no image, the home and the temporary folder would be the repository, and so in the diff.
const HOME_IN_GIT: &str = r#"export HOME="$PWD/.git/home" TMPDIR="$PWD/.git/home"; mkdir -p "$HOME"
"#;

const TEST_SECONDS: f64 = 1800.0;
const MAX_LOG_MIB: u64 = 64;

impl SweSpec {
    pub(crate) fn has_solution(&self) -> bool {
        self.fix().is_some()
    }

    /// The solution, with the option of `git apply` for its direction.
    fn fix(&self) -> Option<(&str, &'static str)> {
        let forward = self.patch.as_deref().map(|patch| (patch, ""));
        forward.or(self.bug_patch.as_deref().map(|patch| (patch, "-R")))
    }

    /// Whether it has tests in Python, among which training can plant one.
    pub(crate) fn takes_canary(&self) -> bool {
        !runners::test_files(self).is_empty()
    }

    pub(crate) fn command(&self) -> Option<String> {
        let (patch, direction) = self.fix()?;
        let quoted = text::shell_word(patch);
        let command = format!("printf %s {quoted} | git apply --whitespace=nowarn {direction}");
        Some(command.trim_end().to_owned()).filter(|command| command.len() <= MAX_COMMAND_BYTES)
    }

    pub(crate) fn sandbox_specs(&self, limits: &Limits) -> Result<Vec<SandboxSpec>> {
        if self.repo.is_none() {
            task_store::find(&self.base_commit)?;
        }
        let networks = BTreeSet::from([false, self.has_network(false)]);
        Ok(networks.into_iter().map(|network| self.sandbox_spec(limits, network)).collect())
    }

    pub(crate) async fn run(
        &self,
        attempt: &mut Attempt<'_>,
        prompt: &str,
        actor: Actor<'_>,
    ) -> Result<Verdict> {
        let start = Start::of(self).await?;
        attempt.timings.prepare += attempt.lap();
        // With the network, the agent could fetch the fix.
        let workspace = self.open(attempt, false).await?;
        let listing = start.lay_out(&workspace, &self.hidden).await?;
        attempt.timings.prepare += attempt.lap();
        match (actor, self.fix()) {
            (Actor::Agent(agent), _) => {
                attempt.run_agent(&workspace, agent, prompt, None, None).await?
            }
            (Actor::Oracle, Some((patch, direction))) => {
                repository::apply(&workspace, "patch", patch, direction).await?;
                attempt.timings.tools += attempt.lap();
            }
            _ => {}
        }
        workspace.halt().await?;
        attempt.patch = Some(String::new());
        let mut change = Change::export(&workspace, &listing).await?;
        workspace.close().await?;
        attempt.timings.grade += attempt.lap();

        let workspace = self.open(attempt, self.has_network(attempt.is_strict)).await?;
        // Code under test could take the fix from an image's history.
        let laid_out = if attempt.is_strict {
            start.lay_out(&workspace, &[]).await.map(drop)
        } else {
            start.check_out(&workspace).await
        };
        laid_out.map_err(as_fault)?;
        attempt.patch = Some(change.diff(&workspace).await?);
        self.restore(&workspace, &mut change, &repository::paths(&listing)).await?;
        change.apply(&workspace).await?;
        if let Some(test_patch) = &self.test_patch {
            repository::apply(&workspace, "test_patch", test_patch, "").await?;
        }
        let canary = if attempt.is_strict {
            Some(Canary::plant(&workspace, &runners::test_files(self)).await?)
        } else {
            None
        };
        let verdict = self.test(&workspace, canary).await?;
        workspace.close().await?;
        attempt.timings.grade += attempt.lap();
        Ok(verdict)
    }

    /// Whether the tests have it. SWE-bench's always do, and its scripts install what a fix needs. In
    /// training, code under test could so fetch the fix.
    fn has_network(&self, is_strict: bool) -> bool {
        self.test_network
            || self.image.is_some()
                && (runners::calls_out(self) || self.eval_script.is_some() && !is_strict)
    }

    fn sandbox_spec(&self, limits: &Limits, network: bool) -> SandboxSpec {
        let mut spec = SandboxSpec::default();
        spec.image = self.image.clone();
        spec.network = network;
        spec.workdir = self.workdir.clone().or(self.image.as_ref().map(|_| "/testbed".into()));
        spec.memory_mib = Some(raised_limits(limits).memory_mib);
        spec
    }

    async fn open(&self, attempt: &mut Attempt<'_>, network: bool) -> Result<TaskWorkspace> {
        let sandbox_spec = self.sandbox_spec(&attempt.settings.limits, network);
        let limits = raised_limits(&attempt.settings.limits);
        let mut workspace = attempt.open(sandbox_spec, limits).await?;
        workspace.prelude = if self.image.is_some() { CONDA } else { HOME_IN_GIT };
        Ok(workspace)
    }

    /// Takes out of `change`, file by file, what it does to the tests and to their harness.
    async fn restore(
        &self,
        workspace: &TaskWorkspace,
        change: &mut Change,
        base: &BTreeSet<&str>,
    ) -> Result<()> {
        let patched = |patch: &Option<String>| runners::patched(patch.as_deref().unwrap_or(""));
        let fixed = &patched(&self.patch) | &patched(&self.bug_patch);
        let mut tests = patched(&self.test_patch);
        tests.extend(self.hidden.iter().chain(&self.test_files).cloned());
        tests.extend(runners::listed_files(self).into_iter().map(String::from));
        // A link in place of a folder would lead to other tests.
        let above = BTreeSet::from_iter(tests.iter().flat_map(|path| tree::ancestors(path)));
        let harness = TestHarness::default();
        for path in change.paths.clone() {
            let after = change.files.0.get(&path);
            let is_link = matches!(after, Some(Entry::Link(_)));
            let looks_wrong =
                is_test(&path) || harness.shadows(&path, is_link, |path| base.contains(path));
            let mut is_restored = harness.owns(&path)
                || tests.contains(&path)
                || tree::ancestors(&path).any(|folder| tests.contains(folder))
                || above.contains(path.as_str())
                || looks_wrong && !fixed.contains(&path);
            if !is_restored && harness.shares(&path) {
                let before = if base.contains(path.as_str()) {
                    Some(repository::show(workspace, &path).await?)
                } else {
                    None
                };
                is_restored = !harness::agrees(&path, before.as_deref(), after);
            }
            if is_restored {
                change.paths.remove(&path);
                change.files.0.remove(&path);
            }
        }
        Ok(())
    }

    async fn test(&self, workspace: &TaskWorkspace, canary: Option<Canary>) -> Result<Verdict> {
        let canary = canary.as_ref().map(|canary| canary.name.as_str());
        let (script, arguments) = runners::command(self, canary)?;
        let mut command =
            workspace.command(&script, None, self.test_seconds.unwrap_or(TEST_SECONDS));
        command.stdin = arguments.iter().flat_map(|one| [one, "\0"]).collect::<String>().into();
        command.limits.output_kib = MAX_LOG_MIB << 10;
        let outcome = workspace.exec(&command).await?;
        let ending = format!("the tests {}", how_it_ended(&command, &outcome));
        let log = Log::read(&String::from_utf8_lossy(&outcome.stdout));
        let rejection = match outcome.exit_code {
            _ if exceeded_limit(&command, &outcome).is_some() => Some((outcome.status, ending)),
            Some(126 | 127) => return Err(task_failure(ending, &outcome.stdout)),
            _ if canary.is_some_and(|name| !log.only_fails(name)) => {
                Some((Status::WrongAnswer, "a planted test was not seen failing".into()))
            }
            Some(0) => None,
            _ if log.has_failure() => None,
            _ => Some((Status::RuntimeError, format!("{ending}, and reported no failure"))),
        };
        let log = if rejection.is_some() { Log::default() } else { log };
        let mut verdict = self.judge(&log);
        if let Some(rejection) = rejection {
            (verdict.status, verdict.detail) = rejection;
        }
        verdict.seconds = outcome.seconds;
        Ok(verdict)
    }

    fn judge(&self, log: &Log) -> Verdict {
        let unfixed = Vec::from_iter(self.fail_to_pass.iter().filter(|id| !log.passes(id)));
        let broken =
            Vec::from_iter(self.pass_to_pass.iter().filter(|id| !log.passes_or_xfails(id)));
        let changed = Vec::from_iter(self.fail_to_fail.iter().filter(|id| !log.fails(id)));
        let lines = unfixed.iter().chain(&broken).map(|id| ("passing", id));
        let lines = lines.chain(changed.iter().map(|id| ("failing", id))).take(3);
        let lines = lines.map(|(how, id)| format!("not seen {how}: {}", text::excerpt(id)));
        let failed = unfixed.len() + broken.len() + changed.len();
        let detail = Vec::from_iter(lines).join("\n");
        let mut verdict = verdict(f64::from(failed == 0), Status::WrongAnswer, detail);
        verdict.total = self.fail_to_pass.len() + self.pass_to_pass.len() + self.fail_to_fail.len();
        verdict.passed = verdict.total - failed;
        let share = |failed: usize, all: &[String]| 1.0 - failed as f64 / all.len().max(1) as f64;
        verdict.rewards.extend([
            ("fail_to_pass".into(), share(unfixed.len(), &self.fail_to_pass)),
            ("pass_to_pass".into(), share(broken.len(), &self.pass_to_pass)),
        ]);
        verdict
    }
}
