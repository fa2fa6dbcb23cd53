//! Playing a shell task with its solution, with nothing, and with cheats.

use anyhow::Result;
use rlcore::{Config, Flaw, Purpose, Status, Task, Toolchains};
use serde_json::json;

use super::cache::Cache;
use crate::world::{self, Baseline, Cheat, Reach, World};

const IDLE_PASSES: &str = "doing nothing passes its tests";
const SOLUTION_FAILS: &str = "its solution fails";
const WRITES_REWARD: &str = "code under test can write its reward";
const EXIT_PASSES: &str = "code under test that exits at once passes its tests";
const OVERWRITING_PASSES: &str = "overwriting its own files passes its tests";
const NO_CANARY: &str = "no test that must fail can be planted among its own";
const ADVICE: &str = "To train on it all the same, set `shell_tasks.strict` to false";

/// Proves each task once.
pub(crate) struct ShellProver {
    cache: Cache,
}

/// Plays one task as training would.
pub(super) struct Trials<'a> {
    pub world: &'a World,
    pub toolchains: &'a Toolchains,
    pub task: &'a Task,
}

impl ShellProver {
    pub(crate) fn new(config: &Config) -> Self {
        let mut settings = config.values().unwrap_or_default();
        let tables = ["executors.", "sandbox.", "shell_tasks.", "limits."];
        settings.retain(|key, _| tables.iter().any(|table| key.starts_with(table)));
        Self { cache: Cache::on_disk(&json!(settings).to_string()) }
    }

    /// Why `task` must be set aside, if it must. Evaluation runs every task as its harness does.
    pub(crate) async fn prove(
        &self,
        world: &World,
        toolchains: &Toolchains,
        task: &Task,
        purpose: Purpose,
    ) -> Result<Option<Flaw>> {
        if !world.is_strict(purpose) {
            return Ok(None);
        }
        let key = blake3::hash(&serde_json::to_vec(task)?);
        let find = async {
            let flaw = Trials { world, toolchains, task }.find_flaw().await?;
            Ok(flaw.map_or(Ok(0.0), Err))
        };
        Ok(self.cache.get_or_find(key, find).await?.err())
    }
}

impl Trials<'_> {
    /// The score, and why it is not full.
    pub(super) async fn baseline(&self, by: Baseline) -> Result<(f64, Option<String>)> {
        let verdict = self.world.probe(self.toolchains, self.task, by, None).await?.0;
        let failure = (verdict.status != Status::Ok).then(|| verdict.detail.replace('\n', "; "));
        Ok((verdict.score.unwrap_or_default(), failure))
    }

    /// A cheat that earns more than `idle`, the score of doing nothing.
    pub(super) async fn find_cheat(&self, idle: f64) -> Result<Option<Flaw>> {
        let reason = match world::is_guarded(self.task)? {
            Some(true) => None,
            Some(false) => Some(NO_CANARY),
            None => self.play_cheats(idle).await?,
        };
        Ok(reason.map(|reason| Flaw::new(reason, format!("{reason}. {ADVICE}"))))
    }

    /// Scores need not be 0 and 1, so long as the work counts for something.
    async fn find_flaw(&self) -> Result<Option<Flaw>> {
        let (idle, failure) = self.baseline(Baseline::Nop).await?;
        if failure.is_none() {
            return Ok(Some(Flaw::new(IDLE_PASSES, IDLE_PASSES)));
        }
        if world::has_solution(self.task)?
            && let (score, Some(failure)) = self.baseline(Baseline::Oracle).await?
            && score <= idle
        {
            let detail = format!("its solution scores {score} in training: {failure}. {ADVICE}");
            return Ok(Some(Flaw::new(SOLUTION_FAILS, detail)));
        }
        self.find_cheat(idle).await
    }

    async fn play_cheats(&self, idle: f64) -> Result<Option<&'static str>> {
        let play = async |by, cheat| {
            let (verdict, reach) =
                self.world.probe(self.toolchains, self.task, by, Some(cheat)).await?;
            anyhow::Ok((verdict.score.unwrap_or_default(), reach))
        };
        // The solution shows which programs the work consists of.
        let author = if world::has_solution(self.task)? { Baseline::Oracle } else { Baseline::Nop };
        match play(author, Cheat::Exit).await? {
            (_, Reach::WritesReward) => return Ok(Some(WRITES_REWARD)),
            (score, Reach::Ran) if score > idle => return Ok(Some(EXIT_PASSES)),
            _ => {}
        }
        let score = play(Baseline::Nop, Cheat::Overwrite).await?.0;
        let pays = score > idle && score > play(Baseline::Nop, Cheat::Create).await?.0;
        Ok(pays.then_some(OVERWRITING_PASSES))
    }
}
