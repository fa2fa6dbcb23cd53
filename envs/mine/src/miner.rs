//! The path of a candidate: the filters, a set-up, the proof, a statement, and a last trial.

use std::fs;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result};
use envs::Workbench;
use futures::{StreamExt, TryStreamExt};
use remote::{BudgetSpent, Outage, Teacher};
use rlcore::{BadInput, Config, Toolchains, ensure_input, registry};
use serde_json::json;
use tokio::sync::Semaphore;

use crate::bootstrap::Bootstrap;
use crate::journal::{Dropped, Journal};
use crate::language::Language;
use crate::statement::Censor;
use crate::task::{Dockerfile, Draft};
use crate::{Candidate, Change, Grading, Options, Pipeline, Repository, Summary, proof};

/// An agent's work is copied to its verifier, which takes 256 MiB.
const MAX_TREE_MIB: u64 = 200;
/// How far the filters may run ahead of the oldest candidate that is being proven.
const LOOKAHEAD: usize = 64;
/// After this many faults in a row, the next candidate would meet one too.
const MOST_FAULTS: usize = 5;
const FAULT: &str = "a fault";

/// One run's repository, settings and tools.
pub(crate) struct Mine<'a> {
    pub config: &'a Config,
    pub options: &'a Options,
    pub toolchains: Toolchains,
    pub repository: Repository,
    pub grading: Grading,
    pub dockerfile: Option<Dockerfile>,
    pub model: Option<Teacher>,
    /// Holds the drafts, on the file system of the tasks.
    pub scratch: PathBuf,
    pipeline: Box<dyn Pipeline>,
    bootstrap: Bootstrap,
    journal: Journal,
    jobs: Semaphore,
}

enum Fate {
    /// Known without running anything.
    Known(Result<(), Dropped>),
    Tried(Result<Box<Draft>, Dropped>),
}

/// Writes a Harbor task folder for each candidate that is proven, and goes on where an earlier run
/// stopped. `progress` hears of each candidate. The tasks that are finished stay, whatever happens.
pub async fn mine(
    config: &Config,
    options: &Options,
    mut progress: impl FnMut(&Summary),
) -> Result<Summary> {
    let (began, mine) = (Instant::now(), Mine::open(config, options).await?);
    let (repository, pipeline) = (mine.repository.name.clone(), options.pipeline.clone());
    let mut summary = Summary { repository, pipeline, ..Summary::default() };
    let result = mine.run(&mut summary, &mut progress).await;
    summary.seconds = began.elapsed().as_secs_f64();
    let summed = mine.journal.sum_up(&summary);
    result.and(summed)?;
    ensure_input!(
        summary.candidates > 0 || options.only.is_empty(),
        "`{}` has no candidate that --only names. Give a commit's hash, or a pull request's number",
        options.pipeline
    );
    Ok(summary)
}

impl<'a> Mine<'a> {
    async fn open(config: &'a Config, options: &'a Options) -> Result<Self> {
        options.check()?;
        let Options { pipeline: name, settings, out, .. } = options;
        let settings = registry::parse::<dyn Pipeline>(name, name, settings)?;
        let pipeline = config.build_named::<dyn Pipeline>(name, settings.clone())?;
        let (toolchains, grading) = (Toolchains::new(config)?, pipeline.grading());
        let dockerfile = options.dockerfile.as_deref().map(Dockerfile::read).transpose()?;
        ensure_input!(
            dockerfile.is_none() || toolchains.sandbox().runs_images(),
            "--dockerfile needs containers. Set `sandbox.use = \"container\"`"
        );
        let model = (options.rewrite || options.agent_turns > 0).then(|| Teacher::new(&config.oai));
        let repository = Repository::open(&options.repository, &options.revision).await?;
        let Options { runs, test_seconds, touched_only, test_command, rewrite, .. } = options;
        let decisive = json!([
            settings,
            runs,
            test_seconds,
            touched_only,
            test_command,
            rewrite,
            dockerfile,
            toolchains.sandbox().runs_images()
        ]);
        let (journal, scratch) = (Journal::open(out, &decisive)?, out.join(".drafts"));
        // A run that was killed has left its own.
        if scratch.exists() {
            fs::remove_dir_all(&scratch)?;
        }
        fs::create_dir(&scratch)?;
        let (bootstrap, jobs, model) =
            (Bootstrap::default(), Semaphore::new(options.jobs), model.transpose()?);
        Ok(Self {
            config,
            options,
            toolchains,
            repository,
            grading,
            dockerfile,
            model,
            scratch,
            pipeline,
            bootstrap,
            journal,
            jobs,
        })
    }

    pub(crate) fn task_name(&self, candidate: &Candidate) -> String {
        let name = candidate.name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-");
        format!("{}-{name}", self.repository.name.replace('/', "__"))
    }

    /// Results are taken in the pipeline's order, so the number of jobs does not change the tasks.
    async fn run(&self, summary: &mut Summary, progress: &mut impl FnMut(&Summary)) -> Result<()> {
        let candidates = self.pipeline.candidates(&self.repository);
        let wanted =
            candidates.try_filter(|candidate| std::future::ready(self.is_wanted(candidate)));
        let settle = async |candidate: Result<Candidate>| {
            let candidate = candidate?;
            anyhow::Ok((self.task_name(&candidate), self.settle(&candidate).await?))
        };
        let (mut fates, mut faults) = (wanted.map(&settle).buffered(LOOKAHEAD), 0);
        while summary.tasks < self.options.limit
            && let Some((name, fate)) = fates.try_next().await?
        {
            let dropped = match fate {
                Fate::Known(result) => result.err(),
                Fate::Tried(result) => {
                    if let Ok(draft) = &result {
                        let moved = fs::rename(draft.folder(), self.options.out.join(&name));
                        moved.with_context(|| format!("cannot write the task {name}"))?;
                    }
                    let dropped = result.err();
                    self.journal.note(&name, dropped.as_ref())?;
                    let fault = dropped.as_ref().filter(|dropped| dropped.filter == FAULT);
                    faults = if fault.is_some() { faults + 1 } else { 0 };
                    if let Some(Dropped { detail, .. }) = fault.filter(|_| faults >= MOST_FAULTS) {
                        anyhow::bail!(
                            "{faults} candidates in a row met a fault. The last: {detail}"
                        );
                    }
                    dropped
                }
            };
            summary.count(dropped.as_ref());
            progress(summary);
        }
        Ok(())
    }

    fn is_wanted(&self, candidate: &Candidate) -> bool {
        let names = |given: &String| {
            let given = given.trim().trim_start_matches('#').to_lowercase();
            candidate.number.is_some_and(|number| number.to_string() == given)
                || given.len() >= 7 && candidate.fixed.starts_with(&given)
        };
        self.options.only.is_empty() || self.options.only.iter().any(names)
    }

    async fn settle(&self, candidate: &Candidate) -> Result<Fate> {
        if let Some(known) = self.journal.recall(&self.task_name(candidate)) {
            return Ok(Fate::Known(known));
        }
        // Taken before the filters, so that turns go in order.
        let _turn = self.jobs.acquire().await?;
        let fall = |filter| Ok(Fate::Known(Err(Dropped::new(filter, ""))));
        let Some(base) = &candidate.base else { return fall("the clone has no commit before it") };
        let change = match Change::of(&self.repository.git, base, &candidate.fixed).await? {
            Ok(change) => change,
            Err(filter) => return fall(filter),
        };
        if let Some(filter) = self.pipeline.screen(candidate, &change) {
            return fall(filter);
        }
        Ok(Fate::Tried(match self.make(candidate, base, &change).await {
            Ok(made) => made.map(Box::new),
            Err(error)
                if error.is::<BadInput>() || error.is::<Outage>() || error.is::<BudgetSpent>() =>
            {
                return Err(error);
            }
            Err(error) => Err(Dropped::for_now(FAULT, format!("{error:#}"))),
        }))
    }

    async fn make(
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
        let new_lines = change.new_lines(git, base, &candidate.fixed).await?;
        let (mut draft, mut failures) =
            (Draft::new(self, candidate, base, tree, change).await?, Vec::new());
        if !matches!(self.grading, Grading::Diff { .. }) {
            let language =
                Language::of_most(change.sources.iter()).or(Language::of_most(change.tests.iter()));
            if let Err(reason) = self.bootstrap.equip(self, &mut draft, language).await? {
                return Ok(Err(Dropped::for_now("no set-up runs the tests", reason)));
            }
            match proof::prove(self, &mut draft, &change.sources, &new_lines).await? {
                Ok(failed) => failures = failed,
                Err(dropped) => return Ok(Err(dropped)),
            }
        }
        let Some(statement) =
            self.statement(candidate, &Censor::new(new_lines), &failures, &draft.patch).await?
        else {
            return Ok(Err(Dropped::new("it says too little to make a statement", "")));
        };
        draft.state(
            self,
            &format!(
                "{statement}\n\nThe repository is in /workspace. Change its code to resolve this.\n"
            ),
        )?;
        let flaw =
            envs::find_flaw(self.config, &self.toolchains, &Workbench::task(draft.folder())?)
                .await?;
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

impl Drop for Mine<'_> {
    fn drop(&mut self) {
        // The next run clears what stays.
        let _ = fs::remove_dir_all(&self.scratch);
    }
}
