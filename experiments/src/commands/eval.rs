//! `temper eval`.

use anyhow::Result;
use rlcore::{Runner, Toolchains, ensure_input};
use rltrain::Policy;
use serde_json::json;

use crate::commands::options::{Model, given};
use crate::commands::suiting::{dataset, suiting};
use crate::print;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    model: Model,
    /// A file or folder of tasks, or a Hub dataset
    #[arg(long, value_name = "PATH")]
    tasks: String,
    /// Answers per task [default: 8, or 1 at temperature 0]
    #[arg(long, value_name = "N")]
    samples: Option<usize>,
    /// Report pass@k for each of these, and always for 1
    #[arg(long, value_delimiter = ',')]
    k: Vec<usize>,
    /// The most tokens in an answer [default: 64]
    #[arg(long, value_name = "N")]
    max_new_tokens: Option<usize>,
    /// Print a line of JSON for each task, and last one for them all
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let flags = [
            ("--samples", "eval.samples", given(&self.samples)),
            ("--max-new-tokens", "sampling.max_new_tokens", given(&self.max_new_tokens)),
            ("--max-new-tokens", "eval.max_new_tokens", given(&self.max_new_tokens)),
        ];
        let mut ks = [&[1], self.k.as_slice()].concat();
        ks.sort_unstable();
        ks.dedup();
        let suit = suiting(|suggested| {
            let config = self.model.suggesting(suggested, "eval.temperature", &flags)?;
            let greedy = config.eval.temperature == 0.0;
            let samples = self.samples.unwrap_or(if greedy { 1 } else { config.eval.samples });
            for k in &ks {
                ensure_input!(
                    (1..=samples).contains(k),
                    "--k is {k}, but must be from 1 to --samples ({samples})"
                );
            }
            Ok((config, samples))
        })?;
        let tasks = dataset(&self.tasks)?.known().collect::<Result<Vec<_>>>()?;
        let (config, samples) = suit(tasks.as_slice())?;
        let (toolchains, runtime) = (Toolchains::new(&config)?, tokio::runtime::Runtime::new()?);
        tasks.iter().try_for_each(|task| runtime.block_on(toolchains.check_for(task)))?;
        let policy = config.build::<dyn Policy>()?;
        let runner = Runner::with(
            toolchains,
            &config,
            config.sampler(policy.sampler(), policy.template())?,
            policy.template(),
        )?;
        let report = runtime.block_on(async {
            runner.check(&tasks).await?;
            rltrain::evaluate(&runner, &tasks, &config, (samples, config.eval.temperature), &ks)
                .await
        })?;
        if !self.json {
            return print(format_args!("{report}\n"));
        }
        for (id, passed, samples) in &report.by_task {
            print(format_args!(
                "{}\n",
                json!({ "task_id": id, "passed": passed, "samples": samples })
            ))?;
        }
        print(format_args!("{}\n", report.to_json()))
    }
}
