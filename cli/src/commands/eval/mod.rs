//! `temper eval`.

mod procedure;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Write;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Context, Result};
use rlcore::config::Sources;
use rlcore::signals::unless_stopped;
use rlcore::{Runner, Task, TaskSource, Toolchains, bad_input, ensure_input};
use rltrain::{EvalReport, Evaluator, Policy, Sample};
use serde_json::json;

use self::procedure::Procedure;
use crate::commands::options::Model;
use crate::commands::task_defaults::with_task_defaults;
use crate::flags::given;
use crate::output::{for_stdout, print};

/// How many flawed tasks get a warning of their own.
const NAMED_FLAWS: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    model: Model,
    /// A file or folder of tasks, or a Hub dataset
    #[arg(long, value_name = "PATH")]
    tasks: String,
    /// Evaluate only the first N tasks
    #[arg(long, value_name = "N")]
    limit: Option<NonZeroUsize>,
    /// Completions per task [default: the benchmark's, or 1, or 8 above temperature 0]
    #[arg(long, value_name = "N")]
    samples: Option<usize>,
    /// Report pass@k for each of these, and always for 1
    #[arg(long, value_delimiter = ',')]
    k: Vec<usize>,
    /// The most tokens in a completion [default: the benchmark's, or one that suits the model]
    #[arg(long, value_name = "N")]
    max_new_tokens: Option<usize>,
    /// Write a line of JSON for each sample, which `temper grade` and EvalPlus read
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Print a line of JSON for each task, and last one for them all
    #[arg(long)]
    json: bool,
}

/// What the defaults depend on, from one pass over the tasks.
#[derive(Default)]
struct Survey {
    count: usize,
    first: Task,
    benchmarks: BTreeSet<Option<String>>,
    /// One task for each toolchain and each kind of sandbox that is needed.
    kinds: BTreeMap<String, Task>,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let flags = [
            ("--samples", "eval.samples", given(&self.samples)),
            ("--max-new-tokens", "eval.max_new_tokens", given(&self.max_new_tokens)),
        ];
        let mut ks = [&[1], self.k.as_slice()].concat();
        ks.sort_unstable();
        ks.dedup();
        ensure_input!(ks[0] > 0, "--k is 0, but must be from 1 to --samples");
        let resolve = with_task_defaults(|suggested| {
            self.model.suggesting(suggested, "eval.temperature", &flags)
        })?;
        let settings = json!({ "path": self.tasks, "held_out": true });
        let source =
            Sources::default().resolve()?.build_named::<dyn TaskSource>("dataset", settings)?;
        let tasks = || source.known().take(self.limit.map_or(usize::MAX, NonZeroUsize::get));
        let survey = Survey::of(tasks())?;
        let kinds = Vec::from_iter(survey.kinds.values().cloned());
        let mut config = resolve(kinds.as_slice())?;
        let most_k = ks[ks.len() - 1];
        let procedure = Procedure::apply(&self, &survey, most_k, &mut config)?;

        let toolchains = Toolchains::new(&config)?;
        let runtime = tokio::runtime::Runtime::new()?;
        kinds
            .iter()
            .try_for_each(|task| runtime.block_on(unless_stopped(toolchains.check_for(task))))?;
        let policy = config.build::<dyn Policy>()?;
        let sampler = config.sampler(policy.sampler(), policy.template())?;
        let runner = Runner::with(toolchains, &config, sampler, policy.template())?;
        let apply_prompt = |task| procedure.apply_prompt(task);
        runtime
            .block_on(unless_stopped(runner.check_each(tasks().map(|task| apply_prompt(task?)))))?;

        let mut evaluator = Evaluator::new(&runner, &config);
        evaluator.ks = &ks;
        evaluator.transform = &apply_prompt;
        let evaluation = evaluator.run(tasks(), survey.count, self.writer()?);
        let report = runtime.block_on(unless_stopped(evaluation))?;
        self.show(&report, &procedure)
    }

    /// Writes each sample to `--out` as it comes, so that an interruption keeps those before.
    fn writer(&self) -> Result<impl FnMut(&Sample) -> Result<()>> {
        let create = |path: &PathBuf| {
            let tasks = std::fs::canonicalize(&self.tasks);
            ensure_input!(
                !tasks.is_ok_and(|tasks| path.canonicalize().is_ok_and(|out| out == tasks)),
                "--out names the task file, {}. Name another",
                path.display()
            );
            File::create(path)
                .map_err(|error| bad_input!("--out: cannot write {}: {error}", path.display()))
        };
        let mut file = self.out.as_ref().map(create).transpose()?;
        Ok(move |sample: &Sample| {
            let Some((file, path)) = file.as_mut().zip(self.out.as_ref()) else { return Ok(()) };
            file.write_all(format!("{}\n", sample.to_json()).as_bytes())
                .with_context(|| format!("cannot write {}", path.display()))
        })
    }

    fn show(&self, report: &EvalReport, procedure: &Procedure) -> Result<()> {
        for task in report.flaws.iter().take(NAMED_FLAWS) {
            tracing::warn!("task `{}`: {}", task.task_id, task.flaw);
        }
        if !self.json {
            return print(for_stdout(&format!("{report}\n{procedure}")));
        }
        let rewards = BTreeMap::from_iter(report.reward_by_task.iter().cloned());
        for (id, passed, samples) in &report.by_task {
            let reward = rewards.get(id);
            let row =
                json!({ "task_id": id, "passed": passed, "samples": samples, "reward": reward });
            print(format_args!("{row}\n"))?;
        }
        let mut row = json!(report.summary());
        procedure.add_to(&mut row)?;
        print(format_args!("{row}\n"))
    }
}

impl Survey {
    fn of(tasks: impl Iterator<Item = Result<Task>>) -> Result<Self> {
        let mut survey = Self::default();
        for task in tasks {
            let task = task?;
            survey.count += 1;
            if survey.count == 1 {
                survey.first = task.clone();
            }
            survey.benchmarks.insert(task.benchmark().map(String::from));
            let needs =
                json!([task.kind, task.runs_on_host(), task.language(), task.checker_language()]);
            survey.kinds.entry(needs.to_string()).or_insert(task);
        }
        Ok(survey)
    }

    /// The benchmark that all tasks are from.
    fn benchmark(&self) -> Option<&str> {
        self.benchmarks.first().filter(|_| self.benchmarks.len() == 1)?.as_deref()
    }
}
