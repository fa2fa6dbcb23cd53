//! The rows of SWE-bench and its kin: the agent's change to a repository, tested in a clean workspace.

mod canary;
mod eval_script;
mod logs;
mod repository;
mod row;
mod runners;
mod sets;

use std::collections::BTreeSet;

use anyhow::Result;
use rlcore::{Limits, SandboxSpec, Status, Verdict, text};
use serde::{Deserialize, Serialize};

use self::canary::Canary;
use self::logs::Log;
use self::repository::{Change, Start};
pub(crate) use self::row::read;
pub(super) use self::row::to_row;
pub(crate) use self::sets::{read_r2e, read_rebench, read_smith};
use super::harness::Harness;
use super::site::{self, MAX_COMMAND_BYTES, Site};
use super::tree::{self, Entry};
use super::{Play, Player, Prompts, harness, shelf, verdict};

pub(super) const KIND: &str = "swe";

/// The published images keep the project's Python in one of these.
const CONDA: &str = r#"if [ -d /opt/miniconda3/envs/testbed/bin ]; then
    export CONDA_PREFIX=/opt/miniconda3/envs/testbed CONDA_DEFAULT_ENV=testbed
    export PATH="$CONDA_PREFIX/bin:/opt/miniconda3/condabin:$PATH"
elif [ -d /testbed/.venv/bin ]; then
    export PATH="/testbed/.venv/bin:$PATH"
fi
"#;

/// With no image, the home and the temporary folder would be the repository, and so in the diff.
const ASIDE: &str = r#"export HOME="$PWD/.git/home" TMPDIR="$PWD/.git/home"; mkdir -p "$HOME"
"#;

const TEST_SECONDS: f64 = 1800.0;
const MAX_LOG_MIB: u64 = 64;
const TEST_FOLDERS: [&str; 7] =
    ["test", "tests", "testing", "e2e", "__tests__", "test-data", "testdata"];

/// Its keys are those of a row.
#[derive(Serialize, Deserialize)]
pub(super) struct Spec {
    /// `None` for a repository on this machine, which is known by its commit.
    #[serde(skip_serializing_if = "Option::is_none")]
    repo: Option<String>,
    base_commit: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch: Option<String>,
    /// What makes the first state from `base_commit`. The solution is to take it back.
    #[serde(skip_serializing_if = "Option::is_none")]
    bug_patch: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    test_patch: Option<String>,
    #[serde(rename = "FAIL_TO_PASS")]
    fail_to_pass: Vec<String>,
    #[serde(rename = "PASS_TO_PASS")]
    pass_to_pass: Vec<String>,
    #[serde(rename = "FAIL_TO_FAIL", default, skip_serializing_if = "Vec::is_empty")]
    fail_to_fail: Vec<String>,
    /// Paths that the agent does not get.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    hidden: Vec<String>,
    /// Those that neither `test_patch` nor an id names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    test_files: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    eval_script: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    image: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    workdir: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    test_command: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    test_seconds: Option<f64>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    test_network: bool,
    #[serde(flatten)]
    prompts: Prompts,
    #[serde(default, skip_serializing_if = "serde_json::Map::is_empty")]
    extra: serde_json::Map<String, rlcore::Json>,
}

impl Spec {
    pub(super) fn has_solution(&self) -> bool {
        self.fix().is_some()
    }

    /// The solution, with the option of `git apply` for its direction.
    fn fix(&self) -> Option<(&str, &'static str)> {
        let forward = self.patch.as_deref().map(|patch| (patch, ""));
        forward.or(self.bug_patch.as_deref().map(|patch| (patch, "-R")))
    }

    /// Whether it has tests in Python, among which training can plant one.
    pub(super) fn takes_canary(&self) -> bool {
        !runners::test_files(self).is_empty()
    }

    pub(super) fn command(&self) -> Option<String> {
        let (patch, direction) = self.fix()?;
        let quoted = text::shell_word(patch);
        Some(
            format!("printf %s {quoted} | git apply --whitespace=nowarn {direction}")
                .trim_end()
                .to_owned(),
        )
        .filter(|command| command.len() <= MAX_COMMAND_BYTES)
    }

    pub(super) fn places(&self, limits: &Limits) -> Result<Vec<SandboxSpec>> {
        if self.repo.is_none() {
            shelf::find(&self.base_commit)?;
        }
        let networks = BTreeSet::from([false, self.has_network(false)]);
        Ok(networks.into_iter().map(|network| self.place(limits, network)).collect())
    }

    pub(super) async fn play(
        &self,
        play: &mut Play<'_>,
        prompt: &str,
        player: Player<'_>,
    ) -> Result<Verdict> {
        let start = Start::of(self).await?;
        play.timings.prepare += play.lap();
        // With the network, the agent could fetch the fix.
        let site = self.open(play, false).await?;
        let listing = start.lay_out(&site, &self.hidden).await?;
        play.timings.prepare += play.lap();
        match (player, self.fix()) {
            (Player::Agent(agent), _) => site.host(play, agent, prompt, None, None).await?,
            (Player::Oracle, Some((patch, direction))) => {
                repository::apply(&site, "patch", patch, direction).await?;
                play.timings.tools += play.lap();
            }
            _ => {}
        }
        site.workspace.halt().await?;
        play.patch = Some(String::new());
        let mut change = Change::export(&site, &listing).await?;
        site.workspace.close().await?;
        play.timings.grade += play.lap();

        let site = self.open(play, self.has_network(play.is_strict)).await?;
        // Code under test could take the fix from an image's history.
        let laid_out = match play.is_strict {
            true => start.lay_out(&site, &[]).await.map(drop),
            false => start.check_out(&site).await,
        };
        laid_out.map_err(site::blameless)?;
        play.patch = Some(change.diff(&site).await?);
        self.restore(&site, &mut change, &repository::paths(&listing)).await?;
        change.apply(&site).await?;
        if let Some(test_patch) = &self.test_patch {
            repository::apply(&site, "test_patch", test_patch, "").await?;
        }
        let canary = match play.is_strict {
            true => Some(Canary::plant(&site, &runners::test_files(self)).await?),
            false => None,
        };
        let verdict = self.test(&site, canary).await?;
        site.workspace.close().await?;
        play.timings.grade += play.lap();
        Ok(verdict)
    }

    /// Whether the tests have it. SWE-bench's always do, and its scripts install what a fix needs. In
    /// training, code under test could so fetch the fix.
    fn has_network(&self, is_strict: bool) -> bool {
        self.test_network
            || self.image.is_some()
                && (runners::calls_out(self) || self.eval_script.is_some() && !is_strict)
    }

    fn place(&self, limits: &Limits, network: bool) -> SandboxSpec {
        let mut spec = SandboxSpec::default();
        (spec.image, spec.network) = (self.image.clone(), network);
        spec.workdir = self.workdir.clone().or(self.image.as_ref().map(|_| "/testbed".into()));
        spec.memory_mib = Some(site::roomy(limits).memory_mib);
        spec
    }

    async fn open(&self, play: &mut Play<'_>, network: bool) -> Result<Site> {
        let (place, limits) =
            (self.place(&play.world.limits, network), site::roomy(&play.world.limits));
        let mut site = Site::open(play, place, limits).await?;
        site.prelude = if self.image.is_some() { CONDA } else { ASIDE };
        Ok(site)
    }

    /// Takes out of `change`, file by file, what it does to the tests and to their harness.
    async fn restore(&self, site: &Site, change: &mut Change, base: &BTreeSet<&str>) -> Result<()> {
        let patched = |patch: &Option<String>| runners::patched(patch.as_deref().unwrap_or(""));
        let fixed = &patched(&self.patch) | &patched(&self.bug_patch);
        let mut tests = patched(&self.test_patch);
        tests.extend(self.hidden.iter().chain(&self.test_files).cloned());
        tests.extend(runners::listed_files(self).into_iter().map(String::from));
        // A link in place of a folder would lead to other tests.
        let above = BTreeSet::from_iter(tests.iter().flat_map(|path| tree::ancestors(path)));
        let harness = Harness::default();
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
                let before = match base.contains(path.as_str()) {
                    true => Some(repository::show(site, &path).await?),
                    false => None,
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

    async fn test(&self, site: &Site, canary: Option<Canary>) -> Result<Verdict> {
        let canary = canary.as_ref().map(|canary| canary.name.as_str());
        let (script, arguments) = runners::command(self, canary)?;
        let mut command = site.command(&script, None, self.test_seconds.unwrap_or(TEST_SECONDS));
        command.stdin = arguments.iter().flat_map(|one| [one, "\0"]).collect::<String>().into();
        command.limits.output_kib = MAX_LOG_MIB << 10;
        let outcome = site.workspace.exec(&command).await?;
        let ending = format!("the tests {}", site::ending(&command, &outcome));
        let log = Log::read(&String::from_utf8_lossy(&outcome.stdout));
        let rejection = match outcome.exit_code {
            _ if site::broken_limit(&command, &outcome).is_some() => Some((outcome.status, ending)),
            Some(126 | 127) => return Err(site::broken(ending, &outcome.stdout)),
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
        let broken = Vec::from_iter(self.pass_to_pass.iter().filter(|id| !log.holds(id)));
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

fn is_test(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path);
    path.split('/').any(|part| TEST_FOLDERS.contains(&part))
        || name.starts_with("test_")
        || ["test.py", "tests.py"].contains(&name)
        || ["_test.", ".test.", ".spec."].iter().any(|mark| name.contains(mark))
}
