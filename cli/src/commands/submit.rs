//! `temper submit`.

use std::path::PathBuf;

use anyhow::{Result, bail};
use rlcore::bad_input;
use rlcore::signals::Signals;
use serde_json::json;
use temper_ray::{Cluster, Job, Line, Options};

use crate::TrainArgs;
use crate::output::{for_stdout, log, print, print_result};

/// Ray's own name for the dashboard's address.
const ADDRESS: &str = "RAY_API_SERVER_ADDRESS";
/// The flags that only a new job takes.
const NEW: [&str; 12] = [
    "config",
    "profiles",
    "assignments",
    "model",
    "tasks",
    "steps",
    "out",
    "from",
    "show_config",
    "upload",
    "in_place",
    "detach",
];

#[derive(clap::Args)]
#[command(mut_arg("out", |out| out.help("The run folder, on storage that every node shares")))]
pub struct Args {
    #[command(flatten)]
    train: TrainArgs,
    /// Ray's dashboard. Its token is in RAY_AUTH_TOKEN, or the file RAY_AUTH_TOKEN_PATH [default:
    /// $RAY_API_SERVER_ADDRESS, or http://127.0.0.1:8265]
    #[arg(long, value_name = "URL")]
    address: Option<String>,
    /// Send this too, besides the files that the config names; may be repeated
    #[arg(long, value_name = "PATH")]
    upload: Vec<PathBuf>,
    /// Send no files: the cluster sees the working folder, at the same path
    #[arg(long, conflicts_with = "upload")]
    in_place: bool,
    /// The cluster's temper, or a binary with the same commands
    #[arg(long, value_name = "PATH", default_value = "temper")]
    program: String,
    /// The cluster's Python, which has Ray
    #[arg(long, value_name = "PATH", default_value = "python3")]
    python: String,
    /// Print the job's id, and leave it running
    #[arg(long)]
    detach: bool,
    /// Print a job's log, and exit as the job does
    #[arg(long, value_name = "JOB", conflicts_with_all = NEW)]
    follow: Option<String>,
    /// Stop a job, whose learner has 100 s to save a checkpoint
    #[arg(long, value_name = "JOB", conflicts_with_all = NEW, conflicts_with = "follow")]
    stop: Option<String>,
}

impl Args {
    pub fn run(mut self, built_in: &str) -> Result<()> {
        let known = || std::env::var(ADDRESS).ok().filter(|address| !address.is_empty());
        let address = self.address.take().or_else(known);
        let cluster = Cluster::new(address.as_deref().unwrap_or("http://127.0.0.1:8265"))?;
        let runtime = tokio::runtime::Runtime::new()?;
        if let Some(id) = &self.stop {
            if runtime.block_on(cluster.stop(id))? {
                tracing::info!("stopped {id}");
            } else {
                tracing::info!("{id} had already ended");
            }
            return Ok(());
        }
        if let Some(id) = &self.follow {
            return runtime.block_on(follow(&cluster, id));
        }
        let job = self.job(built_in)?;
        if self.train.show_config {
            return self.train.show(job.config());
        }
        let id = runtime.block_on(cluster.submit(job.pack()?, &self.python))?;
        if self.detach {
            return print_result(self.train.json, json!({ "job": id }), &id);
        }
        tracing::info!("submitted {id}");
        runtime.block_on(follow(&cluster, &id))
    }

    fn job(&mut self, built_in: &str) -> Result<Job> {
        let mut options = Options::default();
        options.out = self.train.out.clone().ok_or_else(|| {
            bad_input!("--out is missing. Name a run folder on storage that every node shares")
        })?;
        (options.resume, options.json) = (self.train.resume, self.train.json);
        (options.program, options.uploads) = (self.program.clone(), self.upload.clone());
        options.in_place = self.in_place;
        let given = self.train.layers.assignments.clone();
        Job::new(options, &given, |assignments| {
            self.train.layers.assignments = assignments;
            self.train.config(built_in)
        })
    }
}

async fn follow(cluster: &Cluster, id: &str) -> Result<()> {
    let mut show = |line: Line<'_>| match line {
        // The run folder has it all, so a closed stdout is no reason to stop.
        Line::Result(text) => drop(print(format_args!("{}\n", for_stdout(text)))),
        Line::Log(text) => log(text.replace(|c: char| c.is_control() && c != '\t', "\u{fffd}")),
    };
    let mut signals = Signals::listen()?;
    tokio::select! {
        ended = cluster.follow(id, &mut show) => ended,
        () = signals.next() => bail!("{id} is still running. Use --follow {id} or --stop {id}"),
    }
}
