//! A planner and a coder, trained one after the other. Each stage loads the base weights once, and
//! has let go of them before the next.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;
use rlcore::fs::write_atomic;
use rlcore::signals::unless_stopped;
use rlcore::{Adapter, Config, Runner, ensure_input};
use rltrain::{Evaluator, Policy};
use serde_json::json;
use tokio::runtime::Runtime;

use super::export;
use crate::flags::{Flag, file_or, given, trainer};
use crate::output::print_result;
use crate::{ConfigArgs, Experiment};

const SPLITS: [&str; 2] = ["train.jsonl", "heldout.jsonl"];

/// Trains a planner, writes its plans, trains a coder on them, exports both and evaluates the pair.
#[derive(Parser)]
#[command(name = "planner_coder", version)]
struct Stages {
    /// A config file with the profiles `planner` and `coder`; without one, the built-in experiment
    config: Option<PathBuf>,
    #[command(flatten)]
    layers: ConfigArgs,
    /// Set a key for the planner alone; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    planner: Vec<String>,
    /// Set a key for the coder alone; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    coder: Vec<String>,
    /// Also reward the coder for speed and memory, by the profile `thrifty`
    #[arg(long)]
    thrifty: bool,
    /// A Hub id or a folder
    #[arg(long)]
    model: Option<String>,
    /// A file or folder of tasks, or a Hub dataset
    #[arg(long, value_name = "PATH")]
    tasks: Option<String>,
    /// Steps for each of the two
    #[arg(long, value_name = "N")]
    steps: Option<u32>,
    /// The experiment's folder. The same command resumes where it stopped
    #[arg(long, value_name = "DIR", default_value = "runs/planner-coder")]
    out: PathBuf,
    /// Print each result as a line of JSON
    #[arg(long)]
    json: bool,
}

/// Runs the command line of the planner and coder experiment. `built_in` applies when no config file
/// is named, and needs the profiles `planner` and `coder`.
pub fn planner_coder(built_in: &Experiment) -> ExitCode {
    super::main_with(|stages: Stages| stages.run(&built_in.to_toml()?))
}

impl Stages {
    fn run(&self, built_in: &str) -> Result<()> {
        let planner = self.config(built_in, "planner", &[])?;
        let values = planner.values()?;
        let tasks = values.get("tasks.dataset.path").and_then(|path| path.as_str());
        ensure_input!(
            tasks.is_some() && planner.plugin("env", "planner").is_some(),
            "the planner needs `tasks.use = \"dataset\"` and `env.use = \"planner\"`"
        );
        let sources = [tasks.unwrap_or_default(), &planner.eval.tasks];
        let plans = SPLITS.map(|split| self.out.join("plans").join(split).display().to_string());
        let held_out = if sources[1].is_empty() { "" } else { &plans[1] };
        // Whether the toy's limit applies goes by the tasks that the plans were written for.
        let limit = self.config(built_in, "coder", &[])?.sampling.max_new_tokens;
        let default_limit = rlcore::Sampling::default().max_new_tokens;
        let planned = [
            (
                "the plans",
                "sampling.max_new_tokens",
                Some(limit.to_string()).filter(|_| limit != default_limit),
            ),
            ("the plans", "tasks.dataset.path", Some(plans[0].clone())),
            ("the plans", "eval.tasks", Some(held_out.into())),
        ];
        let coder = self.config(built_in, "coder", &planned)?;
        let one = ("the pair", "env.planner.programs", Some("1".into()));
        let pair = self.config(built_in, "planner", &[one])?;

        // The coder's tasks must not change under it, so once it has begun the planner is final.
        if !self.out.join("coder/config.toml").exists() {
            if !self.train("planner", &planner)? {
                return Ok(());
            }
            fs::create_dir_all(self.out.join("plans"))?;
            self.plan(&pair, sources, &plans)?;
        }
        if self.train("coder", &coder)? {
            self.export()?;
            self.evaluate(pair)?;
        }
        Ok(())
    }

    fn config(&self, built_in: &str, role: &str, more: &[Flag]) -> Result<Config> {
        let mut sources = file_or(self.config.as_deref(), built_in)?.profile(role)?;
        if self.thrifty && role == "coder" {
            sources = sources.profile("thrifty")?;
        }
        let file = sources.clone();
        for assignment in if role == "coder" { &self.coder } else { &self.planner } {
            sources = sources.assign(assignment)?;
        }
        let flags = [
            ("--model", "model.name", given(&self.model)),
            ("--tasks", "tasks.dataset.path", given(&self.tasks)),
            ("--steps", "train.steps", given(&self.steps)),
        ];
        self.layers
            .resolve_run(file, sources, &[&flags, more].concat())
            .with_context(|| format!("the {role}"))
    }

    /// Returns whether the run reached its end.
    fn train(&self, role: &str, config: &Config) -> Result<bool> {
        tracing::info!("training the {role}");
        let folder = self.out.join(role);
        let resume = folder.exists();
        let interrupted = trainer(config, Some(folder), resume, self.json).run()?.interrupted;
        if interrupted {
            tracing::info!("stopped; the same command resumes from here");
        }
        Ok(!interrupted)
    }

    fn plan(&self, config: &Config, sources: [&str; 2], plans: &[String; 2]) -> Result<()> {
        let policy = config.build::<dyn Policy>()?;
        let runtime = Runtime::new()?;
        let sampler = config.sampler(policy.sampler(), policy.template())?;
        runtime.block_on(sampler.load(&self.adapter("planner")?, 1))?;
        for (tasks, out) in sources.into_iter().zip(plans).filter(|(tasks, _)| !tasks.is_empty()) {
            let runner = Runner::new(config, sampler.clone(), policy.template())?;
            let writing = envs::write_plans(runner, config, tasks, Path::new(out));
            let count = runtime.block_on(unless_stopped(writing))?;
            tracing::info!("wrote {count} tasks with their plans to {out}");
        }
        Ok(())
    }

    fn export(&self) -> Result<()> {
        for role in ["planner", "coder"] {
            let to = self.out.join("export").join(role);
            if to.exists() {
                fs::remove_dir_all(&to)
                    .with_context(|| format!("cannot replace {}", to.display()))?;
            }
            export::Args::of_adapter(self.out.join(role), to, self.json).run()?;
        }
        Ok(())
    }

    /// The coder is the sampler's reference and the planner its current weights, so that the two
    /// adapters share one copy of the base.
    fn evaluate(&self, mut config: Config) -> Result<()> {
        if config.eval.tasks.is_empty() {
            return Ok(());
        }
        let tasks = rltrain::load_tasks(&config, &config.eval.tasks)?;
        let runtime = Runtime::new()?;
        let planner = self.adapter("planner")?;
        let mut rows = String::new();
        for (coder, planners) in [("before", &["before", "after"][..]), ("after", &["after"])] {
            if coder == "after" {
                let Adapter { rank, alpha, .. } = self.adapter("coder")?;
                (config.model.lora.rank, config.model.lora.alpha) = (rank, alpha);
                config.model.adapter = Some(self.out.join("coder/adapter"));
            }
            let policy = config.build::<dyn Policy>()?;
            let sampler = config.sampler(policy.sampler(), policy.template())?;
            let runner = Runner::new(&config, sampler.clone(), policy.template())?;
            for when in planners {
                if *when == "after" {
                    runtime.block_on(sampler.load(&planner, 1))?;
                }
                let evaluator = Evaluator::new(&runner, &config);
                let evaluation =
                    evaluator.run(tasks.iter().cloned().map(Ok), tasks.len(), |_| Ok(()));
                let report = runtime.block_on(unless_stopped(evaluation))?;
                let mut row = json!(report.to_row(0));
                row.as_object_mut().map(|row| row.shift_remove("step"));
                (row["planner"], row["coder"]) = (json!(when), json!(coder));
                print_result(
                    self.json,
                    &row,
                    format!("planner {when}, coder {coder} training: {report}"),
                )?;
                rows += &format!("{row}\n");
            }
        }
        write_atomic(&self.out.join("pair.jsonl"), rows)
    }

    fn adapter(&self, role: &str) -> Result<Adapter> {
        Adapter::read(&self.out.join(role).join("adapter"))
    }
}
