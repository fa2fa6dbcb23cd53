//! `temper worker` with no model code, for images and for machines that only grade.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use rlcore::BadInput;
use rlcore::config::Sources;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// Serves this machine's sandbox over HTTP, to clients with the token in TEMPER_WORKER_TOKEN.
#[derive(Parser)]
#[command(name = "temper-worker", version)]
struct Args {
    #[command(flatten)]
    options: worker::Options,
    /// A config file with the tables `sandbox` and `executors`
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Lay this profile of the config file over its default one; may be repeated
    #[arg(long = "profile", value_name = "NAME")]
    profiles: Vec<String>,
    /// Set a config key, as in sandbox.use=container; may be repeated
    #[arg(long = "set", value_name = "KEY=VALUE")]
    assignments: Vec<String>,
    /// Join stdin and stdout to the worker at this address, in place of serving
    #[arg(long, value_name = "IP:PORT", hide = true)]
    relay: Option<std::net::SocketAddr>,
}

fn main() -> ExitCode {
    let filter = std::env::var("TEMPER_LOG").ok().and_then(|filter| filter.parse().ok());
    let filter = filter.unwrap_or_else(|| Targets::new().with_default(tracing::Level::INFO));
    let log = tracing_subscriber::fmt::layer().with_target(false).with_ansi(false);
    tracing_subscriber::registry().with(log.with_writer(std::io::stderr)).with(filter).init();
    let Err(error) = run(Args::parse()) else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::from(if error.is::<BadInput>() { 2 } else { 1 })
}

fn run(args: Args) -> Result<()> {
    if let Some(address) = args.relay {
        return worker::relay(address);
    }
    let mut sources = args.config.as_deref().map(Sources::file).transpose()?.unwrap_or_default();
    sources = args.profiles.iter().try_fold(sources, |all, name| all.profile(name))?;
    sources = sources.environment()?;
    sources = args.assignments.iter().try_fold(sources, |all, one| all.assign(one))?;
    worker::serve(&sources.resolve()?, &args.options)
}
