//! `temper worker`.

use anyhow::Result;

use crate::commands::options::Settings;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    options: worker::Options,
    #[command(flatten)]
    settings: Settings,
}

impl Args {
    pub fn run(self) -> Result<()> {
        worker::serve(&self.settings.config(&[])?, &self.options)
    }
}
