//! The flags that make a config, and those of a training run.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{Args, Parser};
use rlcore::config::Sources;
use rlcore::{Adapter, Config, bad_input, ensure_input};
use rltrain::{Checkpoint, Trainer, TrainerBuilder};

use crate::observer::Observer;
use crate::origin::Origin;
use crate::print;

const STORED: &str = "config.toml";
/// The settings of a run that its adapter is used with.
const WITH_ADAPTER: [&str; 8] = [
    "model.name",
    "model.revision",
    "model.quant",
    "prompt",
    "limits",
    "executors.use",
    "sampling.max_new_tokens",
    "sampling.stop",
];

/// Flags that every command takes.
#[derive(Args, Debug)]
pub struct ConfigArgs {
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
    /// Steps in the whole run; -1 is endless
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    steps: Option<i64>,
    /// The run folder [default: the first free runs/run-N]
    #[arg(long, value_name = "RUN")]
    pub(crate) out: Option<PathBuf>,
    /// Go on from the run folder's newest checkpoint
    #[arg(long, requires = "out")]
    pub(crate) resume: bool,
    /// Start a new run from the adapter of a checkpoint or a run, or from any PEFT adapter
    #[arg(long, value_name = "CHECKPOINT")]
    from: Option<PathBuf>,
    /// Print every setting with its source, and stop
    #[arg(long)]
    pub show_config: bool,
    /// Print each result as a line of JSON
    #[arg(long)]
    pub json: bool,
}

/// The defaults for using an adapter: its model, and if a run made it, that run's prompt and limits.
pub fn adapter_sources(adapter: &Path) -> Result<Sources> {
    with_adapter(Sources::default(), adapter)
}

/// Lays [`adapter_sources`] over `sources`.
pub(crate) fn with_adapter(sources: Sources, adapter: &Path) -> Result<Sources> {
    let sources = suggest_model(sources, adapter)?;
    match stored_config(adapter) {
        Some(stored) => sources.inherit(&stored, &WITH_ADAPTER),
        None => Ok(sources),
    }
}

impl ConfigArgs {
    /// Adds the profiles, the environment, `--set`, and then `flags`: each a flag's name, its key,
    /// and its value if it was given.
    pub fn resolve(
        &self,
        mut sources: Sources,
        flags: &[(&str, &str, Option<String>)],
    ) -> Result<Config> {
        for profile in &self.profiles {
            sources = sources.profile(profile)?;
        }
        sources = sources.environment()?;
        for assignment in &self.assignments {
            sources = sources.assign(assignment)?;
        }
        for (flag, key, value) in flags {
            if let Some(value) = value {
                sources = sources.set(flag, key, value)?;
            }
        }
        let config = sources.resolve()?;
        // A damaged adapter may well load.
        let holder = config.model.adapter.as_deref().map(holder);
        if let Some(folder) = holder.filter(|folder| !folder.join("checkpoints").exists()) {
            Checkpoint::find(&folder).map_err(|error| {
                bad_input!(
                    "{error:#}. Name another, or remove its checksums.json to use it as it is"
                )
            })?;
        }
        Ok(config)
    }
}

impl TrainArgs {
    /// Trains as the flags say. `built_in` is the text of the config file that applies when they
    /// name none, and `adjust` may give the trainer parts of the caller's own.
    pub fn run(
        self,
        built_in: &str,
        adjust: impl FnOnce(TrainerBuilder) -> TrainerBuilder,
    ) -> Result<()> {
        let config = self.config(built_in)?;
        if self.show_config {
            return self.show(&config);
        }
        let resumed = self.out.clone().filter(|_| self.resume);
        let mut observer = Observer::new(self.json, config.eval.temperature, resumed);
        let mut trainer = Trainer::builder(&config)
            .resume(self.resume)
            .observer(move |event| observer.see(event));
        if let Some(commit) = option_env!("TEMPER_COMMIT") {
            trainer = trainer.commit(commit);
        }
        if let Some(out) = self.out {
            trainer = trainer.out(out);
        }
        let outcome = adjust(trainer).run()?;
        let (steps, folder) = (outcome.steps, outcome.folder.display());
        match outcome.interrupted {
            _ if outcome.rank > 0 => tracing::info!("the first learner has ended the run"),
            true => {
                // `temper_ray` tells a stopped run from a finished one by these words.
                tracing::info!("stopped after step {steps}; go on with --out {folder} --resume")
            }
            false => tracing::info!(
                "finished {steps} steps; the adapter is in {}",
                outcome.folder.join("adapter").display()
            ),
        }
        Ok(())
    }

    /// The config that the flags describe.
    pub fn config(&self, built_in: &str) -> Result<Config> {
        let resumed = self
            .out
            .iter()
            .filter(|_| self.resume)
            .map(|out| out.join(STORED))
            .find(|path| path.is_file());
        let mut sources = match &self.config {
            Some(path) => Sources::file(path)?,
            None => Sources::text("the built-in experiment", built_in)?,
        };
        // With no file named, a run goes on with, or starts from, the settings that it had.
        match (&self.config, &resumed, &self.from) {
            (None, Some(stored), _) => sources = sources.default_from(stored)?,
            (None, None, Some(from)) => {
                sources = match stored_config(from) {
                    Some(stored) => sources.default_from(&stored)?,
                    None => suggest_model(sources, from)?,
                };
            }
            _ => {}
        }
        if let Some(out) = self.out.as_ref().filter(|_| self.resume && resumed.is_none()) {
            // A command that says what to train may start it; one that does not has a slip in it.
            let ConfigArgs { profiles, assignments } = &self.layers;
            let named = self.config.is_some()
                || self.from.is_some()
                || self.model.is_some()
                || self.tasks.is_some();
            ensure_input!(
                named || !profiles.is_empty() || !assignments.is_empty(),
                "{} holds no run to resume. Check the name, or leave out --resume to start one",
                out.display()
            );
        }
        ensure_input!(self.tasks.as_deref() != Some(""), "--tasks is empty. Name a task file");
        let flags = [
            ("--model", "model.name", self.model.clone()),
            ("--tasks", "tasks.use", self.tasks.as_ref().map(|_| "dataset".into())),
            ("--tasks", "tasks.dataset.path", self.tasks.clone()),
            ("--steps", "train.steps", self.steps.map(|steps| steps.to_string())),
            ("--from", "model.adapter", self.from.as_ref().map(|path| path.display().to_string())),
        ];
        let config = self.layers.resolve(sources, &flags);
        match resumed.filter(|_| self.config.is_none() && !self.layers.profiles.is_empty()) {
            Some(_) => config.context(
                "a run's stored config already includes its profiles, so --resume needs none",
            ),
            None => config,
        }
    }

    /// Prints every setting with its source.
    pub fn show(&self, config: &Config) -> Result<()> {
        for (key, value) in config.values()? {
            let source = config.source(&key);
            match self.json {
                true => print(format_args!(
                    "{}\n",
                    serde_json::json!({ "key": key, "value": value, "source": source })
                ))?,
                false => print(format_args!("{:<56} # {source}\n", format!("{key} = {value}")))?,
            }
        }
        Ok(())
    }
}

/// The config of the run or checkpoint that `folder` is, or is the adapter of.
fn stored_config(folder: &Path) -> Option<PathBuf> {
    Some(holder(folder).join(STORED)).filter(|path| path.is_file())
}

/// `folder`, or the run or checkpoint that it is the adapter of.
fn holder(folder: &Path) -> PathBuf {
    let whole = folder.canonicalize().ok().filter(|path| path.ends_with("adapter"));
    let parent = whole.as_deref().and_then(Path::parent).filter(|_| !folder.join(STORED).is_file());
    parent.unwrap_or(folder).into()
}

fn suggest_model(mut sources: Sources, folder: &Path) -> Result<Sources> {
    let (adapter, source) = (Adapter::read(folder)?, folder.display().to_string());
    if !adapter.base_model.is_empty() {
        sources = sources.suggest(&source, "model.name", adapter.base_model)?;
    }
    if let Some(origin) = Origin::read(folder)? {
        sources = sources.suggest(&source, "model.quant", origin.quant)?;
    }
    sources.suggest(&source, "model.lora.rank", adapter.rank)?.suggest(
        &source,
        "model.lora.alpha",
        adapter.alpha,
    )
}
