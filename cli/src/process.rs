//! Results go to stdout, logs to stderr, and the kind of failure into the exit status.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use rlcore::BadInput;
use rltrain::progress;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

const EXPORTED: [&str; 3] = ["TEMPER_LOG", "TEMPER_SIMD", "RAYON_NUM_THREADS"];

/// Runs a command with logging set up. The status is 0 if it did its job, 2 for bad usage, config
/// or input, and 1 for any other failure.
///
/// `TEMPER_LOG` filters the log, as in `warn` or `models=debug,info`.
pub fn main(command: impl FnOnce() -> Result<()>) -> ExitCode {
    export_dotenv();
    if std::env::var_os("XDG_RUNTIME_DIR").is_none() {
        // With no desktop, Mesa prints an error each time that it asks one for its favourite card.
        let _ = dotenvy::from_read(&b"NODEVICE_SELECT=1"[..]);
    }
    // An empty filter would be read as `error`.
    let chosen = std::env::var("TEMPER_LOG").ok().filter(|filter| !filter.is_empty());
    let chosen = chosen.and_then(|filter| filter.parse().ok());
    let filter = chosen.unwrap_or_else(|| {
        // CubeCL warns of each allocation that fails, where we say once what comes of it.
        Targets::new()
            .with_default(Level::INFO)
            .with_targets([("hf_hub", Level::ERROR), ("cubecl", Level::ERROR)])
    });
    let log =
        tracing_subscriber::fmt::layer().without_time().with_target(false).with_writer(|| Log);
    let log = log.with_ansi(false);
    // A caller's own subscriber stays in place.
    let _ = tracing_subscriber::registry().with(log).with(filter).try_init();
    let Err(error) = command() else { return ExitCode::SUCCESS };
    // The reader has all that it wanted, as with `| head`.
    if error.is::<StdoutClosed>() {
        return ExitCode::SUCCESS;
    }
    let _ = writeln!(Log, "error: {error:#}");
    ExitCode::from(if error.is::<BadInput>() { 2 } else { 1 })
}

/// Puts `.env`'s variables that are not settings, such as `HF_TOKEN`, where libraries look for
/// them. The config reads the rest, and reports what is wrong with the file.
fn export_dotenv() {
    if rlcore::config::Sources::dotenv().is_err() {
        return;
    }
    let text = rlcore::text::read(".env".as_ref()).unwrap_or_default();
    let is_exported = |line: &&str| {
        let name =
            line.trim_start().trim_start_matches("export ").split('=').next().unwrap_or("").trim();
        (name.starts_with("HF_") && name != "HF_MODEL") || EXPORTED.contains(&name)
    };
    // The first of a repeated name wins here, and the environment wins over all.
    let lines: Vec<_> = text.lines().rev().filter(is_exported).collect();
    let _ = dotenvy::from_read(lines.join("\n").as_bytes());
}

/// Writes to stdout at once, and unlike `print!` does not panic when that is closed.
pub(crate) fn print(text: impl Display) -> Result<()> {
    let mut stdout = io::stdout();
    match progress::suspend(|| write!(stdout, "{text}").and_then(|()| stdout.flush())) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
            Err(anyhow::Error::new(error).context(StdoutClosed))
        }
        written => Ok(written?),
    }
}

/// Writes a line to stderr, whatever the log's level.
pub(crate) fn log(line: impl Display) {
    let _ = Log.write_all(format!("{line}\n").as_bytes());
}

#[derive(Debug)]
struct StdoutClosed;

impl Display for StdoutClosed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("stdout is closed")
    }
}

/// stderr, clear of the progress bars.
struct Log;

impl Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        progress::suspend(|| io::stderr().write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stderr().flush()
    }
}
