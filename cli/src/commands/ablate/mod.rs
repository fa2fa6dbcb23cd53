//! `temper ablate`: a `temper train` for each arm and seed, and then their comparison.

mod arms;
mod jobs;

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use rlcore::fs::write_atomic;
use rlcore::run::{ABLATION, VERSION, check_version};
use rlcore::{Json, bad_input, ensure_input, text};
use rltrain::Algorithm;
use serde_json::json;
use temper_report::Study;

use self::arms::Arm;
use self::jobs::Job;
use super::report;
use crate::output::print;
use crate::{ConfigArgs, TrainArgs};

/// The earlier arms that a run looks through, all of which its command line must hold.
const MAX_BASELINES: usize = 32;

#[derive(clap::Args)]
pub struct Args {
    /// A config file; without one, the built-in experiment
    config: Option<PathBuf>,
    /// The arms, of which the first is the baseline. Each is a profile, or several stacked as A+B
    #[arg(long = "profiles", value_name = "A,B+C", value_delimiter = ',')]
    #[arg(required_unless_present = "vary")]
    arms: Vec<String>,
    /// An arm for each value of a config key; if repeated, for each combination
    #[arg(long, value_name = "KEY=A,B,C")]
    vary: Vec<String>,
    /// Each arm runs once with each of these
    #[arg(long, value_name = "0,1,2", value_delimiter = ',', default_values_t = [0, 1, 2])]
    seeds: Vec<u64>,
    /// Gets ARM/seed-N for each run, and report.html. The same command resumes where it stopped
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    #[command(flatten)]
    layers: ConfigArgs,
    /// A Hub id or a folder
    #[arg(long)]
    model: Option<String>,
    /// A file or folder of tasks, or a Hub dataset
    #[arg(long, value_name = "PATH")]
    tasks: Option<String>,
    /// Steps in each run
    #[arg(long, value_name = "N")]
    steps: Option<u32>,
    /// Start each run from this checkpoint, run or PEFT adapter
    #[arg(long, value_name = "CHECKPOINT")]
    from: Option<PathBuf>,
    /// Runs at a time, which share the cores
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    jobs: u16,
    /// Print a line of JSON for each arm, with the settings in which it differs
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self, built_in: &str) -> Result<()> {
        let arms = arms::combine(&self.arms, &self.vary)?;
        for (index, seed) in self.seeds.iter().enumerate() {
            ensure_input!(!self.seeds[..index].contains(seed), "--seeds names {seed} twice");
        }
        // Seed by seed, so that an ablation which is stopped early can still be compared.
        let mut waiting = Vec::new();
        for seed in &self.seeds {
            for (index, arm) in arms.iter().enumerate() {
                let job = self.plan(arm, *seed, &arms[..index], built_in);
                waiting.push(job.with_context(|| format!("the arm `{}`", arm.name))?);
            }
        }
        let _lock = self.claim(&arms)?;
        let all = waiting.len();
        let Some(failed) = jobs::run(waiting, self.jobs.into())? else {
            tracing::info!("stopped; the same command resumes from here");
            return Ok(());
        };

        let folders = arms.iter().flat_map(|arm| self.seeds.iter().map(|n| self.folder(arm, *n)));
        let is_good = |folder: &PathBuf| failed.iter().all(|(job, _)| job.folder != *folder);
        let folders = Vec::from_iter(folders.filter(is_good));
        if !folders.is_empty() {
            let study = Study::open(&folders)?;
            self.show(&study)?;
            report::write(&study, &self.out.join("report.html"))?;
        }
        let names: String = failed.iter().map(|(job, _)| format!("\n  {}", job.name)).collect();
        let message = format!(
            "{} of {all} runs failed, and are left out. Their errors are above, and the same command tries them again:{names}",
            failed.len()
        );
        ensure_input!(failed.iter().all(|(_, status)| *status != Some(2)), "{message}");
        ensure!(failed.is_empty(), message);
        Ok(())
    }

    fn folder(&self, arm: &Arm, seed: u64) -> PathBuf {
        self.out.join(&arm.name).join(format!("seed-{seed}"))
    }

    /// Checks a run's config. A finished run has a job too, which finds whether its model, data or
    /// evaluation has changed since. An `earlier` arm may spare it the evaluation before training.
    fn plan(&self, arm: &Arm, seed: u64, earlier: &[Arm], built_in: &str) -> Result<Job> {
        let shown = |path: &Option<PathBuf>| path.as_ref().map(|path| path.display().to_string());
        let profiles = self.layers.profiles.iter().chain(&arm.profiles);
        let mut arguments = vec!["train".to_owned()];
        arguments.extend(profiles.map(|name| format!("--profile={name}")));
        arguments.extend(self.layers.assignments.iter().map(|one| format!("--set={one}")));
        arguments.extend(arm.settings.iter().map(|(key, value)| format!("--set={key}={value}")));
        arguments.push(format!("--set=seed={seed}"));
        for (flag, key, value) in [
            ("model", "model.name", self.model.clone()),
            ("tasks", "tasks.dataset.path", self.tasks.clone()),
            ("steps", "train.steps", self.steps.map(|steps| steps.to_string())),
            ("from", "model.adapter", shown(&self.from)),
        ] {
            ensure_input!(
                value.is_none() || !arm.sets(key),
                "--{flag} would override `{key}`, which --vary sets. Leave one out"
            );
            arguments.extend(value.map(|value| format!("--{flag}={value}")));
        }
        let file = shown(&self.config).into_iter().flat_map(|file| ["--".into(), file]);
        let fresh = TrainArgs::try_parse_from(arguments.iter().cloned().chain(file.clone()))?;
        let config = fresh.config(built_in)?;
        config.build::<dyn Algorithm>()?;
        ensure_input!(
            !config.eval.tasks.is_empty(),
            "it has no held-out tasks to be compared on. Set `eval.tasks`"
        );
        ensure_input!(config.train.steps >= 0, "it would never end. Give --steps");

        let folder = self.folder(arm, seed);
        rltrain::check_folder(&folder, &config)?;
        arguments.push(format!("--out={}", folder.display()));
        arguments.extend(folder.exists().then(|| "--resume".into()));
        let baselines = earlier.iter().take(MAX_BASELINES).map(|arm| self.folder(arm, seed));
        arguments.extend(baselines.map(|run| format!("--baseline={}", run.display())));
        arguments.extend(file);
        Ok(Job { name: format!("{}/seed-{seed}", arm.name), folder, arguments })
    }

    /// Takes the folder, and notes the order of the arms.
    fn claim(&self, arms: &[Arm]) -> Result<File> {
        let out = self.out.display();
        let path = self.out.join(ABLATION);
        let is_empty = fs::read_dir(&self.out).map_or(true, |mut entries| entries.next().is_none());
        ensure_input!(
            is_empty || path.is_file(),
            "{out} is not empty, and holds no ablation. Choose another folder with --out"
        );
        let stored = text::read_json::<Json>(&path).unwrap_or_default();
        check_version(&path, &stored)?;
        let from = self.from.as_deref().map(std::path::absolute).transpose()?;
        let from = json!(from.map(|path| path.display().to_string()));
        ensure_input!(
            stored.is_null() || stored["from"] == from,
            "the runs in {out} have --from {}, and not {from}. Choose another folder with --out",
            stored["from"]
        );
        // Running some of the arms again does not change the baseline.
        let earlier = stored["arms"].as_array().into_iter().flatten().filter_map(Json::as_str);
        let mut arms = Vec::from_iter(arms.iter().map(|arm| arm.name.as_str()));
        let at = if earlier.clone().next().is_none_or(|first| arms.contains(&first)) {
            arms.len()
        } else {
            0
        };
        arms.splice(at..at, Vec::from_iter(earlier.filter(|arm| !arms.contains(arm))));
        let open = |path: &Path| File::options().append(true).create(true).open(path);
        let lock = fs::create_dir_all(&self.out).and_then(|()| open(&path));
        let lock = lock.and_then(|_| open(&self.out.join(".lock")));
        let lock = lock.map_err(|error| bad_input!("cannot write to {out}: {error}"))?;
        ensure_input!(
            !matches!(lock.try_lock(), Err(fs::TryLockError::WouldBlock)),
            "another process is writing to {out}"
        );
        let manifest = json!({ "version": VERSION, "arms": arms, "from": from });
        write_atomic(&path, format!("{manifest}\n"))?;
        Ok(lock)
    }

    fn show(&self, study: &Study) -> Result<()> {
        let comparison = study.compare();
        if !self.json {
            return print(comparison);
        }
        for result in &comparison.rows {
            let column = comparison.arms.iter().position(|arm| *arm == result.arm).unwrap_or(0);
            let mut row = json!(result);
            row["settings"] = json!({});
            for difference in &comparison.differences {
                let value = difference.values[column].as_deref().unwrap_or("null");
                row["settings"][&difference.key] = serde_json::from_str(value)?;
            }
            print(format_args!("{row}\n"))?;
        }
        Ok(())
    }
}
