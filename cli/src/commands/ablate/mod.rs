//! `temper ablate`: a `temper train` for each arm and seed, and then their comparison.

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

use self::jobs::Job;
use super::report;
use crate::output::print;
use crate::{ConfigArgs, TrainArgs};

#[derive(clap::Args)]
pub struct Args {
    /// A config file; without one, the built-in experiment
    config: Option<PathBuf>,
    /// The arms, of which the first is the baseline. Each is a profile, or several stacked as A+B
    #[arg(long = "profiles", value_name = "A,B+C", value_delimiter = ',', required = true)]
    arms: Vec<String>,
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
    pub fn run(mut self, built_in: &str) -> Result<()> {
        self.arms.iter_mut().for_each(|arm| *arm = arm.replace(' ', "").to_lowercase());
        for (index, arm) in self.arms.iter().enumerate() {
            let is_plain = |c: char| c.is_alphanumeric() || "+-_".contains(c);
            ensure_input!(
                !arm.is_empty() && arm.chars().all(is_plain),
                "--profiles: `{arm}` cannot name a folder. Use letters, digits, - and _, and + to stack"
            );
            ensure_input!(!self.arms[..index].contains(arm), "--profiles names `{arm}` twice");
        }
        for (index, seed) in self.seeds.iter().enumerate() {
            ensure_input!(!self.seeds[..index].contains(seed), "--seeds names {seed} twice");
        }
        // Seed by seed, so that an ablation which is stopped early can still be compared.
        let pairs =
            self.seeds.iter().flat_map(|seed| self.arms.iter().map(move |arm| (arm, *seed)));
        let mut waiting = Vec::new();
        for (arm, seed) in pairs {
            let job = self.plan(arm, seed, built_in).with_context(|| format!("the arm `{arm}`"))?;
            waiting.push(job);
        }
        let _lock = self.claim()?;
        let all = waiting.len();
        let Some(failed) = jobs::run(waiting, self.jobs.into())? else {
            tracing::info!("stopped; the same command resumes from here");
            return Ok(());
        };

        let folders =
            self.arms.iter().flat_map(|arm| self.seeds.iter().map(|n| self.folder(arm, *n)));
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

    fn folder(&self, arm: &str, seed: u64) -> PathBuf {
        self.out.join(arm).join(format!("seed-{seed}"))
    }

    /// Checks a run's config. A finished run has a job too, which finds whether its model, data or
    /// evaluation has changed since.
    fn plan(&self, arm: &str, seed: u64, built_in: &str) -> Result<Job> {
        let shown = |path: &Option<PathBuf>| path.as_ref().map(|path| path.display().to_string());
        let profiles = self.layers.profiles.iter().map(String::as_str).chain(arm.split('+'));
        let seeded = format!("seed={seed}");
        let mut arguments = vec!["train".to_owned()];
        arguments.extend(profiles.map(|name| format!("--profile={name}")));
        let assignments = self.layers.assignments.iter().chain([&seeded]);
        arguments.extend(assignments.map(|assignment| format!("--set={assignment}")));
        for (flag, value) in [
            ("model", self.model.clone()),
            ("tasks", self.tasks.clone()),
            ("steps", self.steps.map(|steps| steps.to_string())),
            ("from", shown(&self.from)),
        ] {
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
        arguments.extend(file);
        Ok(Job { name: format!("{arm}/seed-{seed}"), folder, arguments })
    }

    /// Takes the folder, and notes the order of the arms.
    fn claim(&self) -> Result<File> {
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
        let mut arms = Vec::from_iter(self.arms.iter().map(String::as_str));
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
