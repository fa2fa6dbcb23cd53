//! A run: candidates go through the filters and the proof side by side, and are taken in order.

use std::collections::HashSet;
use std::fs;
use std::future::ready;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Error, Result, ensure};
use futures::stream::{self, Stream, StreamExt, TryStreamExt};
use rlcore::{BadInput, Config, Toolchains, ensure_input, registry};
use serde_json::json;
use temper_model_servers::{BudgetSpent, Outage, Teacher};
use tokio::sync::Semaphore;

use crate::bootstrap::Bootstrap;
use crate::journal::{Dropped, Journal};
use crate::task::Dockerfile;
use crate::{Candidate, Change, Grading, Options, Pipeline, Repository, Summary};

/// How far the filters may run ahead of the oldest candidate that is being proven.
const LOOKAHEAD: usize = 64;
/// After this many faults with no task between them, the next candidate would meet one too.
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
    pub bootstrap: Bootstrap,
    /// Holds the tasks that wait for their turn, or for a higher limit.
    proven: PathBuf,
    pipeline: Box<dyn Pipeline>,
    journal: Journal,
    jobs: Semaphore,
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
        let (journal, scratch) = (Journal::open(out, &decisive)?, out.join(".temper-drafts"));
        // A run that was killed has left its own.
        if scratch.exists() {
            fs::remove_dir_all(&scratch)?;
        }
        let proven = out.join(".temper-proven");
        [&scratch, &proven].into_iter().try_for_each(fs::create_dir_all)?;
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
            proven,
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
        let settle = async |candidate: Result<Candidate>| {
            let candidate = candidate?;
            let name = self.task_name(&candidate);
            anyhow::Ok((self.settle(&candidate, &name).await?.err(), name))
        };
        let mut fates = std::pin::pin!(self.wanted().map(&settle).buffered(LOOKAHEAD));
        let mut faults = 0;
        while summary.tasks < self.options.limit
            && let Some((dropped, name)) = fates.try_next().await?
        {
            let task = self.options.out.join(&name);
            match &dropped {
                None if !task.exists() => {
                    let moved = fs::rename(self.proven.join(&name), task);
                    moved.with_context(|| format!("cannot write the task {name}"))?;
                    self.journal.note(&name, None)?;
                    faults = 0;
                }
                Some(Dropped { filter, detail, .. }) if filter == FAULT => {
                    faults += 1;
                    ensure!(
                        faults < MOST_FAULTS,
                        "{faults} faults with no task between them. The last: {detail}"
                    );
                }
                _ => {}
            }
            summary.count(dropped.as_ref());
            progress(summary);
        }
        Ok(())
    }

    /// Each name once. With `--only`, it ends when all of those are found.
    fn wanted(&self) -> impl Stream<Item = Result<Candidate>> {
        let mut names = HashSet::new();
        let all = self.pipeline.candidates(&self.repository);
        let all = all.try_filter(move |candidate| ready(names.insert(candidate.name.clone())));
        let tidy = |given: &String| given.trim().trim_start_matches('#').to_lowercase();
        let missing = Vec::from_iter(self.options.only.iter().map(tidy));
        let takes_all = missing.is_empty();
        stream::try_unfold((all, missing), move |(mut all, mut missing)| async move {
            while (takes_all || !missing.is_empty())
                && let Some(one) = all.try_next().await?
            {
                let count = missing.len();
                missing.retain(|given| {
                    one.number.is_none_or(|number| number.to_string() != *given)
                        && !(given.len() >= 7 && one.fixed.starts_with(given))
                });
                if takes_all || missing.len() < count {
                    return Ok(Some((one, (all, missing))));
                }
            }
            Ok(None)
        })
    }

    /// Unless it is dropped, its task is then among the output or in `proven`.
    async fn settle(&self, candidate: &Candidate, name: &str) -> Result<Result<(), Dropped>> {
        let waiting = self.proven.join(name);
        if let Some(known) =
            waiting.exists().then_some(Ok(())).or_else(|| self.journal.recall(name))
        {
            return Ok(known);
        }
        // Taken before the filters, so that turns go in order.
        let _turn = self.jobs.acquire().await?;
        let fall = |filter| Ok(Err(Dropped::new(filter, "")));
        let Some(base) = &candidate.base else { return fall("the clone has no commit before it") };
        let change = match Change::of(&self.repository.git, base, &candidate.fixed).await? {
            Ok(change) => change,
            Err(filter) => return fall(filter),
        };
        if let Some(filter) = self.pipeline.screen(candidate, &change) {
            return fall(filter);
        }
        let ends_run = |error: &Error| {
            error.is::<BadInput>() || error.is::<Outage>() || error.is::<BudgetSpent>()
        };
        let dropped = match self.make(candidate, base, &change).await {
            Ok(Ok(draft)) => return Ok(Ok(fs::rename(draft.folder(), waiting)?)),
            Ok(Err(dropped)) => dropped,
            Err(error) if ends_run(&error) => return Err(error),
            Err(error) => Dropped::for_now(FAULT, format!("{error:#}")),
        };
        self.journal.note(name, Some(&dropped))?;
        Ok(Err(dropped))
    }
}

impl Drop for Mine<'_> {
    fn drop(&mut self) {
        // The next run clears what stays.
        let _ = fs::remove_dir_all(&self.scratch);
        let _ = fs::remove_dir(&self.proven);
    }
}
