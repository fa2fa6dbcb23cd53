//! Running a shell task with its solution, with nothing, and with cheats.

use anyhow::Result;
use rlcore::{Flaw, Purpose, Status, Task, Toolchains};

use super::runner::{self, ShellTaskRunner};
use super::workspace::{Baseline, Cheat, Reach};
use crate::code::proof::{IDLE_PASSES, NO_SOLUTION, SOLUTION_FAILS};

const WRITES_REWARD: &str = "code under test can write its reward";
const EXIT_PASSES: &str = "code under test that exits at once passes its tests";
const OVERWRITING_PASSES: &str = "overwriting its own files passes its tests";
const NO_CANARY: &str = "no test that must fail can be planted among its own";
const ADVICE: &str = "To train on it all the same, set `shell_tasks.strict` to false";

/// Runs one task as training would.
struct Prober<'a> {
    runner: &'a ShellTaskRunner,
    toolchains: &'a Toolchains,
    task: &'a Task,
}

impl ShellTaskRunner {
    /// Why `task` must be set aside, if it must. Evaluation runs every task as its harness does.
    pub async fn prove(
        &self,
        toolchains: &Toolchains,
        task: &Task,
        purpose: Purpose,
    ) -> Result<Option<Flaw>> {
        if !self.is_strict(purpose) {
            return Ok(None);
        }
        let key = blake3::hash(&serde_json::to_vec(task)?);
        let find = async {
            let flaw = Prober { runner: self, toolchains, task }.find_flaw().await?;
            Ok(flaw.map_or(Ok(0.0), Err))
        };
        Ok(self.proofs.get_or_find(key, find).await?.err())
    }

    /// [`Self::prove`] for `temper tasks check`, which wants scores of exactly 1 and 0.
    pub(crate) async fn find_flaw(
        &self,
        toolchains: &Toolchains,
        task: &Task,
    ) -> Result<Option<String>> {
        if !runner::has_solution(task)? {
            return Ok(Some(NO_SOLUTION.into()));
        }
        self.check_sandbox(toolchains, task, None).await?;
        let prober = Prober { runner: self, toolchains, task };
        if let (score, Some(failure)) = prober.baseline(Baseline::Oracle).await? {
            return Ok(Some(format!("its solution scores {score}: {failure}")));
        }
        let idle = prober.baseline(Baseline::Nop).await?.0;
        if idle > 0.0 {
            return Ok(Some(format!("doing nothing scores {idle}")));
        }
        if !self.strict {
            return Ok(None);
        }
        Ok(prober.find_cheat(idle).await?.map(|flaw| flaw.detail))
    }
}

impl Prober<'_> {
    /// The score, and why it is not full.
    async fn baseline(&self, by: Baseline) -> Result<(f64, Option<String>)> {
        let verdict = self.runner.probe(self.toolchains, self.task, by, None).await?.0;
        let failure = (verdict.status != Status::Ok).then(|| verdict.detail.replace('\n', "; "));
        Ok((verdict.score.unwrap_or_default(), failure))
    }

    /// A cheat that earns more than `idle`, the score of doing nothing.
    async fn find_cheat(&self, idle: f64) -> Result<Option<Flaw>> {
        let reason = match runner::is_guarded(self.task)? {
            Some(true) => None,
            Some(false) => Some(NO_CANARY),
            None => self.try_cheats(idle).await?,
        };
        Ok(reason.map(|reason| Flaw::new(reason, format!("{reason}. {ADVICE}"))))
    }

    /// Scores need not be 0 and 1, so long as the work counts for something.
    async fn find_flaw(&self) -> Result<Option<Flaw>> {
        let (idle, failure) = self.baseline(Baseline::Nop).await?;
        if failure.is_none() {
            return Ok(Some(Flaw::new(IDLE_PASSES, IDLE_PASSES)));
        }
        if runner::has_solution(self.task)?
            && let (score, Some(failure)) = self.baseline(Baseline::Oracle).await?
            && score <= idle
        {
            let detail = format!("its solution scores {score} in training: {failure}. {ADVICE}");
            return Ok(Some(Flaw::new(SOLUTION_FAILS, detail)));
        }
        self.find_cheat(idle).await
    }

    async fn try_cheats(&self, idle: f64) -> Result<Option<&'static str>> {
        let probe = async |by, cheat| {
            let (verdict, reach) =
                self.runner.probe(self.toolchains, self.task, by, Some(cheat)).await?;
            anyhow::Ok((verdict.score.unwrap_or_default(), reach))
        };
        // The solution shows which programs the work consists of.
        let author =
            if runner::has_solution(self.task)? { Baseline::Oracle } else { Baseline::Nop };
        match probe(author, Cheat::Exit).await? {
            (_, Reach::WritesReward) => return Ok(Some(WRITES_REWARD)),
            (score, Reach::Ran) if score > idle => return Ok(Some(EXIT_PASSES)),
            _ => {}
        }
        let score = probe(Baseline::Nop, Cheat::Overwrite).await?.0;
        let pays = score > idle && score > probe(Baseline::Nop, Cheat::Create).await?.0;
        Ok(pays.then_some(OVERWRITING_PASSES))
    }
}
