//! `temper clean`.

use anyhow::Result;
use rlcore::cache;
use serde_json::json;

use crate::output::print_result;

#[derive(clap::Args)]
pub struct Args {
    /// Empty the caches, and not only trim them to TEMPER_CACHE_GIB
    #[arg(long)]
    all: bool,
    /// Print {workspaces, freed_bytes, kept_bytes}
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let limit = if self.all { 0 } else { cache::limit_bytes()? };
        let workspaces = executors::remove_leftovers();
        let trimmed = cache::trim(limit)?;
        let mib = |bytes: u64| bytes.div_ceil(1 << 20);
        let of_caches = match trimmed {
            Some(done) => format!("{} MiB freed, {} MiB kept", mib(done.freed), mib(done.kept)),
            None => "in use by another Temper, and left as they are".into(),
        };
        let row = json!({
            "workspaces": workspaces,
            "freed_bytes": trimmed.map(|done| done.freed),
            "kept_bytes": trimmed.map(|done| done.kept),
        });
        let text = format!("workspaces of killed runs: {workspaces} removed\ncaches: {of_caches}");
        print_result(self.json, row, text)
    }
}
