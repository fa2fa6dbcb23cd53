//! The flags that make a config, and those of a training run.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{Args, Parser};
use rlcore::config::Sources;
use rlcore::run::CONFIG;
use rlcore::{Config, bad_input, ensure_input};
use rltrain::{Checkpoint, Trainer, TrainerBuilder};

use crate::defaults;
use crate::inherited::{holder, start_from, stored_config, suggest_model};
use crate::observer::Observer;
use crate::output::print_result;

/// A run that a signal stops has the status of a finished one. `temper_ray` tells them apart by this.
const STOPPED: &str = "stopped after step";
const TASK_EXTENSIONS: [&str; 3] = ["jsonl", "json", "parquet"];

/// A flag's name, its config key, and its value if it was given.
pub(crate) type Flag<'a> = (&'a str, &'a str, Option<String>);

/// Flags that every command takes.
#[derive(Args, Debug)]
pub(crate) struct ConfigArgs {
    /// Lay this profile of the config file over its default one; may be repeated
    #[arg(long = "profile", value_name = "NAME")]
    pub(crate) profiles: Vec<String>,
    /// Set a config key, as in train.lr=1e-4; may be repeated
    #[arg(long = "set", value_name = "KEY=VALUE")]
    pub(crate) assignments: Vec<String>,
}

/// Trains a model.
#[derive(Parser, Debug)]
pub struct TrainArgs {
    /// A config file; without one, the built-in experiment runs
    config: Option<PathBuf>,
    #[command(flatten)]
    pub(crate) layers: ConfigArgs,
    /// A Hub id or a folder
    #[arg(long)]
    model: Option<String>,
    /// A file or folder of tasks, or a Hub dataset
    #[arg(long, value_name = "PATH")]
    tasks: Option<String>,
    /// Have this model write the tasks, in this process: a Hub id, a folder, or `self` for the one
    /// in training
    #[arg(long, value_name = "MODEL", conflicts_with = "tasks")]
    teacher: Option<String>,
    /// Steps in the whole run; -1 is endless
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    steps: Option<i64>,
    /// The most tokens in a completion [default: 2048, or 16384 for a reasoning model]
    #[arg(long, value_name = "N")]
    max_new_tokens: Option<usize>,
    /// The peak learning rate
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    lr: Option<f64>,
    /// The run folder [default: the first free runs/run-N]
    #[arg(long, value_name = "RUN")]
    pub(crate) out: Option<PathBuf>,
    /// Resume from the run folder's newest checkpoint
    #[arg(long, requires = "out")]
    pub(crate) resume: bool,
    /// Start a new run from the adapter of a checkpoint or a run, or from any PEFT adapter
    #[arg(long, value_name = "CHECKPOINT")]
    from: Option<PathBuf>,
    /// A run that may have made this one's evaluation before training
    #[arg(long = "baseline", hide = true)]
    baselines: Vec<PathBuf>,
    /// Print every setting with its source, and stop
    #[arg(long)]
    pub(crate) show_config: bool,
    /// Print each result as a line of JSON
    #[arg(long)]
    pub(crate) json: bool,
}

/// The value of a flag, for a [`Flag`].
pub(crate) fn given(value: &Option<impl ToString>) -> Option<String> {
    value.as_ref().map(ToString::to_string)
}

/// The config file, or without one the text `built_in`.
pub(crate) fn file_or(path: Option<&Path>, built_in: &str) -> Result<Sources> {
    match path {
        Some(path) => Sources::file(path).map_err(|error| {
            let extension = path.extension().unwrap_or_default();
            if !TASK_EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known)) {
                return error;
            }
            let name = path.display();
            bad_input!("{name} is no TOML config file. If it holds tasks, write `--tasks {name}`")
        }),
        None => Sources::text("the built-in experiment", built_in),
    }
}

/// A trainer that prints its results, and notes the commit that it was built from.
pub(crate) fn trainer(
    config: &Config,
    out: Option<PathBuf>,
    resume: bool,
    json: bool,
) -> TrainerBuilder {
    let mut observer = Observer::new(json, config.eval.temperature);
    let mut trainer =
        Trainer::builder(config).resume(resume).observer(move |event| observer.observe(event));
    if let Some(commit) = option_env!("TEMPER_COMMIT") {
        trainer = trainer.commit(commit);
    }
    if let Some(out) = out {
        trainer = trainer.out(out);
    }
    trainer
}

impl ConfigArgs {
    /// Adds the profiles, the environment, `--set`, and then `flags`.
    pub(crate) fn resolve(&self, sources: Sources, flags: &[Flag]) -> Result<Config> {
        check_adapter(self.layer(sources, flags)?.resolve()?)
    }

    /// Like [`ConfigArgs::resolve`], with the defaults of a training run. `sources` are those of
    /// `file`, with whatever a stored run adds.
    pub(crate) fn resolve_run(
        &self,
        file: Sources,
        sources: Sources,
        flags: &[Flag],
    ) -> Result<Config> {
        let sources = self.layer(sources, flags)?;
        check_adapter(defaults::resolve(self.select(file)?, sources)?)
    }

    fn select(&self, sources: Sources) -> Result<Sources> {
        self.profiles.iter().try_fold(sources, |sources, name| sources.profile(name))
    }

    fn layer(&self, sources: Sources, flags: &[Flag]) -> Result<Sources> {
        let mut sources = self.select(sources)?.environment()?;
        for assignment in &self.assignments {
            sources = sources.assign(assignment)?;
        }
        for (flag, key, value) in flags {
            if let Some(value) = value {
                sources = sources.set(flag, key, value)?;
            }
        }
        Ok(sources)
    }
}

/// A damaged adapter may well load.
fn check_adapter(config: Config) -> Result<Config> {
    let holder = config.model.adapter.as_deref().map(holder);
    if let Some(folder) = holder.filter(|folder| !folder.join("checkpoints").exists()) {
        Checkpoint::find(&folder).map_err(|error| {
            bad_input!("{error:#}. Name another, or remove its checksums.json to use it as it is")
        })?;
    }
    Ok(config)
}

impl TrainArgs {
    /// Trains as the flags say. `built_in` is the text of the config file that applies when they
    /// name none, and `adjust` may give the trainer parts of the caller's own.
    pub fn run(
        self,
        built_in: &str,
        adjust: impl FnOnce(TrainerBuilder) -> TrainerBuilder,
    ) -> Result<()> {
        let mut config = self.config(built_in)?;
        if self.show_config {
            return self.show(&config);
        }
        config.memory.learns = true;
        defaults::fit_token_limit(&mut config);
        let trainer = trainer(&config, self.out, self.resume, self.json);
        let outcome = adjust(trainer.baselines(self.baselines)).run()?;
        let steps = outcome.steps;
        let folder = outcome.folder.display();
        if outcome.rank > 0 {
            tracing::info!("the first learner has ended the run");
        } else if outcome.interrupted {
            tracing::info!("{STOPPED} {steps}; continue with --out {folder} --resume");
        } else {
            let adapter = outcome.folder.join("adapter");
            tracing::info!("finished {steps} steps; the adapter is in {}", adapter.display());
        }
        Ok(())
    }

    /// The config that the flags describe.
    pub fn config(&self, built_in: &str) -> Result<Config> {
        let resumed = self
            .out
            .iter()
            .filter(|_| self.resume)
            .map(|out| out.join(CONFIG))
            .find(|path| path.is_file());
        let file = file_or(self.config.as_deref(), built_in)?;
        let mut sources = file.clone();
        // With no file named, a run resumes with, or starts from, the settings that it had.
        match (&self.config, &resumed, &self.from) {
            (None, Some(stored), _) => sources = sources.default_from(stored)?,
            (None, None, Some(from)) => {
                sources = match stored_config(from) {
                    Some(stored) => start_from(sources, &stored, self.names_tasks())?,
                    None => suggest_model(sources, from)?,
                };
            }
            _ => {}
        }
        if let Some(out) = self.out.as_ref().filter(|_| self.resume && resumed.is_none()) {
            // A command that says what to train may start it; one that does not has a typo in it.
            let ConfigArgs { profiles, assignments } = &self.layers;
            let named = self.config.is_some()
                || self.from.is_some()
                || self.model.is_some()
                || self.tasks.is_some()
                || self.teacher.is_some();
            ensure_input!(
                named || !profiles.is_empty() || !assignments.is_empty(),
                "{} holds no run to resume. Check the name, or leave out --resume to start one",
                out.display()
            );
        }
        ensure_input!(self.tasks.as_deref() != Some(""), "--tasks is empty. Name a task file");
        let mut flags = vec![
            ("--model", "model.name", self.model.clone()),
            ("--tasks", "tasks.use", self.tasks.as_ref().map(|_| "dataset".into())),
            ("--tasks", "tasks.dataset.path", self.tasks.clone()),
            ("--teacher", "model.teacher", self.teacher.clone()),
            ("--steps", "train.steps", given(&self.steps)),
            ("--max-new-tokens", "sampling.max_new_tokens", given(&self.max_new_tokens)),
            ("--lr", "train.lr", given(&self.lr)),
            ("--from", "model.adapter", self.from.as_ref().map(|path| path.display().to_string())),
        ];
        let resolve =
            |flags: &[Flag]| self.layers.resolve_run(file.clone(), sources.clone(), flags);
        // A mix keeps its parts.
        let is_mixed =
            || resolve(&flags).is_ok_and(|config| config.plugin("tasks", "mix").is_some());
        if self.teacher.is_some() && !is_mixed() {
            flags.push(("--teacher", "tasks.use", Some("teacher".into())));
        }
        let config = resolve(&flags);
        match resumed.filter(|_| self.config.is_none() && !self.layers.profiles.is_empty()) {
            Some(_) => config.context(
                "a run's stored config already includes its profiles, so --resume needs none",
            ),
            None => config,
        }
    }

    fn names_tasks(&self) -> bool {
        let keys = ["tasks.use=", "tasks.dataset.path="];
        let names = |assignment: &String| keys.iter().any(|key| assignment.starts_with(key));
        self.tasks.is_some() || self.teacher.is_some() || self.layers.assignments.iter().any(names)
    }

    /// Prints every setting with its source.
    pub(crate) fn show(&self, config: &Config) -> Result<()> {
        for (key, value) in config.values()? {
            let source = config.source(&key);
            let row = serde_json::json!({ "key": key, "value": value, "source": source });
            print_result(self.json, row, format!("{:<56} # {source}", format!("{key} = {value}")))?;
        }
        Ok(())
    }
}
