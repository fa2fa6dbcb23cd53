//! A command's process: its log, its runtime and its exit status.

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use rlcore::BadInput;
use rlcore::signals::unless_stopped;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::output::{Log, StdoutClosed};

const EXPORTED: [&str; 5] =
    ["TEMPER_LOG", "TEMPER_CACHE_GIB", "TEMPER_PYTHON", "TEMPER_SIMD", "RAYON_NUM_THREADS"];

/// Runs a command with logging set up. The status is 0 if it did its job, 2 for bad usage, config
/// or input, and 1 for any other failure.
///
/// `TEMPER_LOG` filters the log, as in `warn` or `models=debug,info`.
pub fn main(command: impl FnOnce() -> Result<()>) -> ExitCode {
    let exported = export_dotenv();
    if std::env::var_os("XDG_RUNTIME_DIR").is_none() {
        // With no desktop, Mesa prints an error each time that it asks one for its preferred GPU.
        let _ = dotenvy::from_read(&b"NODEVICE_SELECT=1"[..]);
    }
    // An empty filter would be read as `error`.
    let chosen = std::env::var("TEMPER_LOG").ok().filter(|filter| !filter.is_empty());
    let chosen = chosen.and_then(|filter| filter.parse().ok());
    let filter = chosen.unwrap_or_else(|| {
        // CubeCL warns of each allocation that fails, where we say once what comes of it.
        Targets::new()
            .with_default(Level::INFO)
            .with_targets([("xet", Level::ERROR), ("client_telemetry", Level::ERROR)])
            .with_targets([("hf_hub", Level::ERROR), ("cubecl", Level::ERROR)])
    });
    // It would print the signed URL of a download that failed.
    let filter = filter.with_target("hf_hub::retry", tracing::level_filters::LevelFilter::OFF);
    let log =
        tracing_subscriber::fmt::layer().without_time().with_target(false).with_writer(|| Log);
    let log = log.with_ansi(false);
    // A caller's own subscriber stays in place.
    let _ = tracing_subscriber::registry().with(log).with(filter).try_init();
    let Err(error) = exported.and_then(|()| command()) else { return ExitCode::SUCCESS };
    // The reader has all that it wanted, as with `| head`.
    if error.is::<StdoutClosed>() {
        return ExitCode::SUCCESS;
    }
    let _ = writeln!(Log, "error: {error:#}");
    rlcore::caller::tell(&serde_json::json!({ "error": format!("{error:#}") }));
    ExitCode::from(if error.is::<BadInput>() { 2 } else { 1 })
}

/// Runs `work` on a runtime of its own. Ctrl-C or SIGTERM drops it, which closes its sandboxes.
pub(crate) fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::runtime::Runtime::new()?.block_on(unless_stopped(work))
}

/// Puts `.env`'s variables that are not settings, such as `HF_TOKEN`, where libraries look for
/// them. The config reads the rest.
fn export_dotenv() -> Result<()> {
    let is_exported =
        |name: &str| (name.starts_with("HF_") && name != "HF_MODEL") || EXPORTED.contains(&name);
    // The first of a repeated name wins here, and the environment wins over all.
    for (name, value) in rlcore::config::Sources::dotenv(is_exported)?.into_iter().rev() {
        let escaped = value.replace('\\', r"\\").replace('"', r#"\""#).replace('$', r"\$");
        dotenvy::from_read(format!("{name}=\"{escaped}\"").as_bytes())?;
    }
    Ok(())
}
