//! `temper plan`.

use anyhow::Result;
use rlcore::config::Device;
use rlcore::ensure_input;

use crate::TrainArgs;
use crate::output::print_result;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    train: TrainArgs,
    /// The memory to plan for. Unless `device` is set, it is that of a CUDA GPU
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    memory_gib: Option<f64>,
}

impl Args {
    pub fn run(self, built_in: &str) -> Result<()> {
        let mut config = self.train.config(built_in)?;
        config.memory.learns = true;
        if let Some(gib) = self.memory_gib {
            ensure_input!(
                gib.is_finite() && gib > 0.0,
                "--memory-gib is {gib}, but must be above 0"
            );
            config.memory.limit_gib = gib;
            if config.device == Device::Auto {
                config.device = Device::Cuda;
            }
        }
        if self.train.show_config {
            return self.train.show(&config);
        }
        crate::defaults::fit_token_limit(&mut config);
        let plan = models::plan(&config)?;
        print_result(self.train.json, &plan, &plan)
    }
}
