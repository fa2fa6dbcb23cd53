//! `temper tasks`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use envs::{HeldOut, SplitOptions, SynthReport, SynthStats};
use futures::{StreamExt, stream};
use rlcore::{BadInput, LocalModels, Toolchains};
use rltrain::{load_teacher, progress};
use serde_json::json;
use temper_hub::{Hub, Pulled, PushOptions, Pushed};

use crate::commands::options::Settings;
use crate::commands::task_defaults::{dataset, with_task_defaults};
use crate::output::print_result;
use crate::process::block_on;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    /// Print each result as a line of JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show for each task that its solution passes and doing nothing fails
    Check {
        /// A file or folder of tasks, or a Hub dataset
        path: String,
        #[command(flatten)]
        settings: Settings,
    },
    /// Have the teacher write problems, and keep those that execution proves
    Synth {
        /// How many tasks the file is to hold, those that it has already included
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
        count: u32,
        /// The JSON Lines file to write or to add to
        #[arg(long, visible_alias = "to", value_name = "FILE")]
        out: PathBuf,
        /// The model that writes, in this process: a Hub id or a folder [default: the OAI_BASE_URL
        /// server if it is named or running, and otherwise `model.name`]
        #[arg(long, value_name = "MODEL")]
        teacher: Option<String>,
        #[command(flatten)]
        settings: Settings,
    },
    /// Write a published dataset in Temper's own format
    Convert {
        /// A file or folder of tasks, or a Hub dataset
        path: String,
        /// The JSON Lines file to write
        #[arg(long, visible_alias = "to", value_name = "FILE")]
        out: PathBuf,
    },
    /// Divide tasks into train.jsonl and heldout.jsonl, with near-duplicates on one side only
    Split {
        /// A file or folder of tasks, or a Hub dataset
        path: String,
        /// The folder to write, which also gets manifest.json
        #[arg(long, visible_alias = "to", value_name = "DIR")]
        out: PathBuf,
        /// How many tasks to hold out, or with a decimal point what share
        #[arg(long, value_name = "N", default_value = "0.1", value_parser = held_out)]
        heldout: HeldOut,
        /// How many tasks to train on [default: all the others]
        #[arg(long, value_name = "N")]
        train: Option<usize>,
        /// Decides which tasks go where
        #[arg(long, default_value_t = 0)]
        seed: u64,
    },
    /// Add a folder of Harbor tasks to a dataset on the Hugging Face Hub
    Push {
        /// A task, or a folder with tasks at any depth
        dir: PathBuf,
        /// The dataset, which is created if need be
        #[arg(value_name = "OWNER/NAME")]
        dataset: String,
        /// Create it as private, and send nothing if it is public [default]
        #[arg(long)]
        private: bool,
        /// Create it as public, or send to one that is
        #[arg(long, conflicts_with = "private")]
        public: bool,
        /// Replace the tasks of which it has another version
        #[arg(long)]
        replace: bool,
    },
    /// Fetch the Harbor tasks of a dataset on the Hugging Face Hub
    Pull {
        /// The dataset, at a branch, a tag or a commit
        #[arg(value_name = "OWNER/NAME[@REVISION]")]
        dataset: String,
        /// The folder to write or to add to
        #[arg(long, visible_alias = "to", value_name = "DIR")]
        out: PathBuf,
    },
}

impl Args {
    pub fn run(self) -> Result<()> {
        let json = self.json;
        match self.action {
            Action::Check { path, settings } => check(&path, &settings, json),
            Action::Synth { count, out, teacher, settings } => {
                synth(count, &out, teacher, &settings, json)
            }
            Action::Convert { path, out } => {
                let tasks = envs::convert(&path, &out)?;
                let out = out.display().to_string();
                print_result(
                    json,
                    json!({ "tasks": tasks, "out": out }),
                    format!("wrote {tasks} tasks to {out}"),
                )
            }
            Action::Split { path, out, heldout, train, seed } => {
                let mut options = SplitOptions::new(seed, heldout);
                options.train = train;
                let manifest = envs::split(&path, &out, &options)?;
                let out = out.display().to_string();
                let (train, heldout) = (manifest.train.count, manifest.heldout.count);
                print_result(
                    json,
                    json!({ "train": train, "heldout": heldout, "out": out }),
                    format!("wrote {train} training and {heldout} held-out tasks to {out}"),
                )
            }
            Action::Push { dir, dataset, private, public, replace } => {
                let mut options = PushOptions::default();
                (options.private, options.replace) = (private || !public, replace);
                push(&dir, &dataset, &options, json)
            }
            Action::Pull { dataset, out } => pull(&dataset, &out, json),
        }
    }
}

fn check(path: &str, settings: &Settings, json: bool) -> Result<()> {
    let resolve = with_task_defaults(|suggested| settings.suggesting(suggested))?;
    let source = dataset(path)?;
    let first = source.known().next().transpose()?;
    let config = resolve(first.as_slice())?;
    let toolchains = Toolchains::new(&config)?;
    block_on(async {
        for task in source.known() {
            toolchains.check_for(&task?).await?;
        }
        let find = async |task: Result<rlcore::Task>| {
            let task = task?;
            anyhow::Ok((envs::find_flaw(&config, &toolchains, &task).await, task.id))
        };
        let mut results = stream::iter(source.known()).map(find).buffered(config.train.concurrency);
        let (mut tasks, mut sound, mut faults) = (0, 0, 0);
        while let Some((found, id)) = results.next().await.transpose()? {
            let reason = found.unwrap_or_else(|error| {
                let is_fault = !error.is::<BadInput>();
                faults += usize::from(is_fault);
                Some(format!("{}{error:#}", if is_fault { "fault: " } else { "" }))
            });
            tasks += 1;
            sound += usize::from(reason.is_none());
            let text = format!("{id}: {}", reason.as_deref().unwrap_or("ok"));
            print_result(
                json,
                json!({ "id": id, "ok": reason.is_none(), "reason": reason }),
                text,
            )?;
        }
        tracing::info!("{sound} of {tasks} tasks are ok");
        ensure!(
            faults == 0,
            "{faults} of the tasks could not be checked, through no fault of theirs"
        );
        Ok(())
    })
}

fn synth(
    count: u32,
    out: &Path,
    teacher: Option<String>,
    settings: &Settings,
    json: bool,
) -> Result<()> {
    let config = settings.config(&[
        ("tasks synth", "tasks.use", Some("teacher".into())),
        ("--teacher", "model.teacher", teacher),
    ])?;
    let bar = progress::bar("writing", Some(count.into()));
    let mut shown = 0;
    let progress = |held: usize, stats: &SynthStats| {
        bar.set_position(held as u64);
        bar.set_message(stats.to_string());
        if bar.is_hidden() && std::mem::replace(&mut shown, held) != held {
            tracing::info!("{held}/{count}: {stats}");
        }
    };
    let load = async |models: Arc<LocalModels>| {
        let config = config.clone();
        // A runtime would wait for a blocking task of its own, and so ignore Ctrl-C during a download.
        let (done, loaded) = tokio::sync::oneshot::channel();
        std::thread::spawn(move || {
            done.send(models.requested().iter().try_for_each(|model| load_teacher(&config, model)))
        });
        loaded.await?
    };
    let making = envs::synth(&config, count as usize, out, load, progress);
    let SynthReport { tasks, stats, failure, .. } = block_on(making)?;
    let mut row = serde_json::to_value(&stats)?;
    let out = out.display().to_string();
    (row["tasks"], row["out"]) = (tasks.into(), out.as_str().into());
    print_result(json, row, format!("{out} holds {tasks} tasks. The teacher has {stats}"))?;
    failure.filter(|_| tasks < count as usize).map_or(Ok(()), Err)
}

fn push(dir: &Path, id: &str, options: &PushOptions, json: bool) -> Result<()> {
    let hub = Hub::from_env()?;
    let pushed = tokio::runtime::Runtime::new()?.block_on(hub.push_tasks(dir, id, options))?;
    let Pushed { url, private, tasks, added, replaced, .. } = &pushed;
    let access = if *private { "private" } else { "public" };
    let text =
        format!("{url} is {access}, and holds {tasks} tasks: {added} new, {replaced} replaced");
    print_result(json, &pushed, text)
}

fn pull(source: &str, out: &Path, json: bool) -> Result<()> {
    let hub = Hub::from_env()?;
    let pulled = tokio::runtime::Runtime::new()?.block_on(hub.pull_tasks(source, out))?;
    let mut row = serde_json::to_value(&pulled)?;
    let out = out.display().to_string();
    row["out"] = out.as_str().into();
    let Pulled { commit, tasks, added, .. } = pulled;
    print_result(
        json,
        row,
        format!("{out} holds the {tasks} tasks of commit {commit}: {added} new"),
    )
}

fn held_out(text: &str) -> Result<HeldOut, &'static str> {
    let share = || text.parse().map(HeldOut::Share);
    text.parse()
        .map(HeldOut::Count)
        .or_else(|_| share())
        .map_err(|_| "give a count such as 50, or a share such as 0.1")
}
