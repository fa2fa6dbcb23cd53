//! `temper mine`.

use std::path::PathBuf;

use anyhow::{Result, bail};
use mine::{Options, Summary};
use rlcore::{Json, bad_input};
use rltrain::progress;

use crate::commands::options::Settings;
use crate::output::{for_stdout, print_result};
use crate::process::block_on;

const AGENT_TURNS: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    /// A clone, a git URL, or OWNER/NAME on GitHub
    #[arg(value_name = "REPO")]
    repository: String,
    /// commit_runtime, pr_runtime, pr_diff or mutate
    #[arg(long, value_name = "NAME", default_value = "commit_runtime")]
    pipeline: String,
    /// The folder for the tasks. A run resumes from what is there
    #[arg(long, visible_alias = "to", value_name = "DIR")]
    out: PathBuf,
    /// Set one of the pipeline's keys, which `temper plugins pipeline` lists; may be repeated
    #[arg(long = "option", value_name = "KEY=VALUE")]
    options: Vec<String>,
    /// How many tasks to keep [default: 50]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// The branch or tag to mine
    #[arg(long, value_name = "REF", default_value = "HEAD")]
    revision: String,
    /// Look only at these commits or pull requests
    #[arg(long, value_name = "HASH|NUMBER", value_delimiter = ',')]
    only: Vec<String>,
    /// A shell command that runs the tests, in place of the usual runner
    #[arg(long, value_name = "C")]
    test_command: Option<String>,
    /// A Dockerfile that installs what the tests need, in place of the usual commands
    #[arg(long, value_name = "FILE")]
    dockerfile: Option<PathBuf>,
    /// Run only the test files that a fix touches, and not the whole suite
    #[arg(long)]
    touched_only: bool,
    /// How often the tests run before the fix, and how often after it [default: 2]
    #[arg(long, value_name = "N")]
    runs: Option<usize>,
    /// The time for one run of the tests [default: 300]
    #[arg(long, value_name = "SECONDS")]
    test_seconds: Option<f64>,
    /// How many candidates are proven at once [default: one for each core, up to 8]
    #[arg(long, value_name = "N")]
    jobs: Option<usize>,
    /// The replies in which a model may work out a set-up [default: 20 if OAI_MODEL or OAI_BASE_URL
    /// is set, else 0]
    #[arg(long, value_name = "N")]
    agent_turns: Option<usize>,
    /// Have that model rewrite each statement
    #[arg(long)]
    rewrite: bool,
    #[command(flatten)]
    settings: Settings,
    /// Print the summary as a line of JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let containers = self.dockerfile.as_ref().map(|_| ("sandbox.use", "container"));
        let config = self.settings.suggesting(containers.as_slice())?;
        let has_model = !config.is_default("oai.model") || !config.is_default("oai.base_url");
        let options = self.options(if has_model { AGENT_TURNS } else { 0 })?;
        let bar = progress::bar("mining", Some(options.limit as u64));
        let mut shown = 0;
        let progress = |Summary { tasks, candidates, .. }: &Summary| {
            bar.set_position(*tasks as u64);
            bar.set_message(format!("{candidates} candidates"));
            if bar.is_hidden() && std::mem::replace(&mut shown, *tasks) != *tasks {
                tracing::info!("{tasks} tasks of {candidates} candidates");
            }
        };
        let summary = block_on(mine::mine(&config, &options, progress))?;
        bar.finish_and_clear();
        print_result(self.json, &summary, &summary)?;
        let Summary { tasks, candidates, unsettled, first_failure, .. } = summary;
        let advice = "Give --test-command or --dockerfile, or set OAI_MODEL for a model to try";
        match first_failure.as_deref().map(for_stdout) {
            Some(why) if tasks == 0 => {
                bail!("the tests could not be run. {advice}. The first failure: {why}")
            }
            Some(why) => tracing::warn!(
                "{unsettled} candidates could not be run, and the next run tries them again. The first: {why}"
            ),
            None if candidates == 0 => {
                tracing::warn!("the pipeline finds nothing here. Try commit_runtime, or mutate")
            }
            None => {}
        }
        Ok(())
    }

    fn options(&self, agent_turns: usize) -> Result<Options> {
        let pipeline = self.pipeline.trim().to_lowercase().replace('-', "_");
        let mut options = Options::new(&self.repository, &pipeline, &self.out);
        for option in &self.options {
            let (key, value) = option
                .split_once('=')
                .ok_or_else(|| bad_input!("--option {option} is not KEY=VALUE"))?;
            let value = value.trim();
            options.settings[key.trim()] =
                serde_json::from_str(value).unwrap_or_else(|_| Json::from(value));
        }
        (options.revision, options.only) = (self.revision.clone(), self.only.clone());
        (options.test_command, options.dockerfile) =
            (self.test_command.clone(), self.dockerfile.clone());
        (options.touched_only, options.rewrite) = (self.touched_only, self.rewrite);
        options.limit = self.limit.unwrap_or(options.limit);
        options.runs = self.runs.unwrap_or(options.runs);
        options.jobs = self.jobs.unwrap_or(options.jobs);
        options.test_seconds = self.test_seconds.unwrap_or(options.test_seconds);
        options.agent_turns = self.agent_turns.unwrap_or(agent_turns);
        Ok(options)
    }
}
