//! From a candidate to a task: a set-up, the proof, a statement, and a last trial.

use anyhow::Result;
use envs::Workbench;

use crate::journal::Dropped;
use crate::language::Language;
use crate::miner::Mine;
use crate::statement::Censor;
use crate::task::Draft;
use crate::{Candidate, Change, Grading, proof};

/// An agent's work is copied to its verifier, which takes 256 MiB.
const MAX_TREE_MIB: u64 = 200;
const JUDGE_VARIABLES: [&str; 3] = ["OAI_BASE_URL", "OAI_MODEL", "OAI_API_KEY"];

impl Mine<'_> {
    pub(crate) async fn make(
        &self,
        candidate: &Candidate,
        base: &str,
        change: &Change,
    ) -> Result<Result<Draft, Dropped>> {
        let git = &self.repository.git;
        let tree = git.tree(base).await?;
        if tree.iter().map(|file| file.size).sum::<u64>() > MAX_TREE_MIB << 20 {
            return Ok(Err(Dropped::new("its files take over 200 MiB", "")));
        }
        let marks = change.marks(git, base, &candidate.fixed).await;
        let (mut draft, mut failures) =
            (Draft::new(self, candidate, base, tree, change).await?, Vec::new());
        if !matches!(self.grading, Grading::Diff { .. }) {
            let language =
                Language::of_most(change.sources.iter()).or(Language::of_most(change.tests.iter()));
            if let Err(reason) = self.bootstrap.equip(self, &mut draft, language).await? {
                return Ok(Err(Dropped::for_now("no set-up runs the tests", reason)));
            }
            match proof::prove(self, &mut draft, &marks).await? {
                Ok(failed) => failures = failed,
                Err(dropped) => return Ok(Err(dropped)),
            }
        }
        let Some(statement) =
            self.statement(candidate, &Censor::new(marks.lines), &failures, &draft.patch).await?
        else {
            return Ok(Err(Dropped::new("it says too little to make a statement", "")));
        };
        draft.state(
            self,
            &format!(
                "{statement}\n\nThe repository is in /workspace. Change its code to resolve this.\n"
            ),
        )?;
        // A task that training would set aside still serves for evaluation.
        let mut config = self.config.clone();
        config.shell_tasks.strict = false;
        if let Grading::Diff { judge: true, .. } = self.grading {
            config.shell_tasks.variables.extend(JUDGE_VARIABLES.map(String::from));
        }
        let flaw =
            envs::find_flaw(&config, &self.toolchains, &Workbench::task(draft.folder())?).await?;
        Ok(flaw
            .map_or(Ok(draft), |flaw| Err(Dropped::new("the finished task fails its trial", flaw))))
    }

    async fn statement(
        &self,
        candidate: &Candidate,
        censor: &Censor,
        failures: &[(String, String)],
        patch: &[u8],
    ) -> Result<Option<String>> {
        let mut text = match self.repository.issue(candidate).await? {
            Some((title, body)) => censor.report(&title, &body),
            None => censor.message(&candidate.title, &candidate.body),
        };
        let failures = censor.failures(failures.iter().map(|(id, message)| (&**id, &**message)));
        if !failures.is_empty() {
            text =
                format!("{text}\n\nTests that fail now, and that you may not have:\n\n{failures}");
        }
        if let Some(model) = self.model.as_ref().filter(|_| self.options.rewrite) {
            text = censor.rewrite(model, &text, patch).await?.unwrap_or(text);
        }
        Ok(Some(text.trim().to_owned()).filter(|text| text.split_whitespace().count() >= 3))
    }
}
