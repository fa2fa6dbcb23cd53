//! A run: candidates are filtered and validated concurrently, and collected in order.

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
use crate::context::RunContext;
use crate::dockerfile::Dockerfile;
use crate::generate::generate;
use crate::journal::{Dropped, Journal};
use crate::{Candidate, Change, Options, Pipeline, Repository, Summary};

/// How far the filters may run ahead of the oldest candidate that is being validated.
const LOOKAHEAD: usize = 64;
/// After this many faults with no task between them, the next candidate would meet one too.
const MAX_FAULTS: usize = 5;
const FAULT: &str = "a fault";

struct Miner<'a> {
    cx: RunContext<'a>,
    bootstrap: Bootstrap,
    /// Holds the tasks that wait for their turn, or for a higher limit.
    proven: PathBuf,
    pipeline: Box<dyn Pipeline>,
    journal: Journal,
    jobs: Semaphore,
}

/// Writes a Harbor task folder for each candidate that passes validation, and resumes an earlier
/// run. `progress` is called after each candidate. Finished tasks stay, whatever happens.
pub async fn mine(
    config: &Config,
    options: &Options,
    mut progress: impl FnMut(&Summary),
) -> Result<Summary> {
    let start = Instant::now();
    let miner = Miner::open(config, options).await?;
    let mut summary = Summary {
        repository: miner.cx.repository.name.clone(),
        pipeline: options.pipeline.clone(),
        ..Summary::default()
    };
    let result = miner.run(&mut summary, &mut progress).await;
    summary.seconds = start.elapsed().as_secs_f64();
    result.and(miner.journal.write_summary(&summary))?;
    ensure_input!(
        summary.candidates > 0 || options.only.is_empty(),
        "`{}` has no candidate that --only names. Give a commit's hash, or a pull request's number",
        options.pipeline
    );
    Ok(summary)
}

impl<'a> Miner<'a> {
    async fn open(config: &'a Config, options: &'a Options) -> Result<Self> {
        options.check()?;
        let Options { pipeline: name, settings, out, .. } = options;
        let settings = registry::parse::<dyn Pipeline>(name, name, settings)?;
        let pipeline = config.build_named::<dyn Pipeline>(name, settings.clone())?;
        let toolchains = Toolchains::new(config)?;
        let dockerfile = options.dockerfile.as_deref().map(Dockerfile::read).transpose()?;
        ensure_input!(
            dockerfile.is_none() || toolchains.sandbox().runs_images(),
            "--dockerfile needs containers. Set `sandbox.use = \"container\"`"
        );
        let model = (options.rewrite || options.agent_turns > 0).then(|| Teacher::new(&config.oai));
        let repository = Repository::open(&options.repository, &options.revision).await?;
        let Options { runs, test_seconds, touched_only, test_command, rewrite, .. } = options;
        let fingerprinted = json!([
            settings,
            runs,
            test_seconds,
            touched_only,
            test_command,
            rewrite,
            dockerfile,
            toolchains.sandbox().runs_images()
        ]);
        let journal = Journal::open(out, &fingerprinted)?;
        let scratch = out.join(".temper-drafts");
        // A run that was killed has left its own.
        if scratch.exists() {
            fs::remove_dir_all(&scratch)?;
        }
        let proven = out.join(".temper-proven");
        [&scratch, &proven].into_iter().try_for_each(fs::create_dir_all)?;
        let model = model.transpose()?;
        let grading = pipeline.grading();
        let cx = RunContext {
            config,
            options,
            toolchains,
            repository,
            grading,
            dockerfile,
            model,
            scratch,
        };
        let jobs = Semaphore::new(options.jobs);
        Ok(Self { cx, bootstrap: Bootstrap::default(), proven, pipeline, journal, jobs })
    }

    /// Results are taken in the pipeline's order, so the number of jobs does not change the tasks.
    async fn run(&self, summary: &mut Summary, progress: &mut impl FnMut(&Summary)) -> Result<()> {
        let process = async |candidate: Result<Candidate>| {
            let candidate = candidate?;
            let name = self.cx.task_name(&candidate);
            anyhow::Ok((self.process(&candidate, &name).await?.err(), name))
        };
        let mut results = std::pin::pin!(self.candidates().map(&process).buffered(LOOKAHEAD));
        let mut faults = 0;
        while summary.tasks < self.cx.options.limit
            && let Some((dropped, name)) = results.try_next().await?
        {
            let task = self.cx.options.out.join(&name);
            match &dropped {
                None if !task.exists() => {
                    let moved = fs::rename(self.proven.join(&name), task);
                    moved.with_context(|| format!("cannot write the task {name}"))?;
                    self.journal.record(&name, None)?;
                    faults = 0;
                }
                Some(Dropped { filter, detail, .. }) if filter == FAULT => {
                    faults += 1;
                    ensure!(
                        faults < MAX_FAULTS,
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
    fn candidates(&self) -> impl Stream<Item = Result<Candidate>> {
        let mut names = HashSet::new();
        let all = self.pipeline.candidates(&self.cx.repository);
        let all = all.try_filter(move |candidate| ready(names.insert(candidate.name.clone())));
        let normalize = |given: &String| given.trim().trim_start_matches('#').to_lowercase();
        let missing = Vec::from_iter(self.cx.options.only.iter().map(normalize));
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
    async fn process(&self, candidate: &Candidate, name: &str) -> Result<Result<(), Dropped>> {
        let waiting = self.proven.join(name);
        if let Some(known) =
            waiting.exists().then_some(Ok(())).or_else(|| self.journal.lookup(name))
        {
            return Ok(known);
        }
        // Taken before the filters, so that permits are granted in order.
        let _permit = self.jobs.acquire().await?;
        let filtered = |filter| Ok(Err(Dropped::new(filter, "")));
        let Some(base) = &candidate.base else {
            return filtered("the clone has no commit before it");
        };
        let change = match Change::of(&self.cx.repository.git, base, &candidate.fixed).await? {
            Ok(change) => change,
            Err(filter) => return filtered(filter),
        };
        if let Some(filter) = self.pipeline.screen(candidate, &change) {
            return filtered(filter);
        }
        let ends_run = |error: &Error| {
            error.is::<BadInput>() || error.is::<Outage>() || error.is::<BudgetSpent>()
        };
        let dropped = match generate(&self.cx, &self.bootstrap, candidate, base, &change).await {
            Ok(Ok(draft)) => return Ok(Ok(fs::rename(draft.folder(), waiting)?)),
            Ok(Err(dropped)) => dropped,
            Err(error) if ends_run(&error) => return Err(error),
            Err(error) => Dropped::retryable(FAULT, format!("{error:#}")),
        };
        self.journal.record(name, Some(&dropped))?;
        Ok(Err(dropped))
    }
}

impl Drop for Miner<'_> {
    fn drop(&mut self) {
        // The next run clears what stays.
        let _ = fs::remove_dir_all(&self.cx.scratch);
        let _ = fs::remove_dir(&self.proven);
    }
}
