//! `temper report`.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::Result;
use rlcore::fs::write_atomic;
use rlcore::{bad_input, ensure_input};
use serde_json::json;
use temper_report::Study;

use crate::output::print;

#[derive(clap::Args)]
pub struct Args {
    /// Run folders, or folders of them such as an ablation's. The first is the baseline
    #[arg(value_name = "RUN", required = true)]
    runs: Vec<PathBuf>,
    /// The page to write
    #[arg(long, alias = "out", value_name = "FILE", default_value = "report.html")]
    to: PathBuf,
    /// Print {out, runs}
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let study = Study::open(&self.runs)?;
        write(&study, &self.to)?;
        let comparison = study.compare();
        if self.json {
            let row = json!({ "out": self.to.display().to_string(), "runs": study.run_count() });
            return print(format_args!("{row}\n"));
        }
        if comparison.rows.len() > 1 { print(comparison) } else { Ok(()) }
    }
}

/// Atomically replaces an earlier page, and no other kind of file.
pub(super) fn write(study: &Study, to: &Path) -> Result<()> {
    let name = to.display();
    let mut start = Vec::new();
    ensure_input!(!to.is_dir(), "{name} is a folder. Name a file, such as report.html");
    let _ = File::open(to).and_then(|file| file.take(14).read_to_end(&mut start));
    ensure_input!(
        start.is_empty() || start.eq_ignore_ascii_case(b"<!doctype html"),
        "{name} exists, and is no HTML page. Name another file"
    );
    let page = study.page()?;
    let folder = to.parent().map_or(Ok(()), fs::create_dir_all);
    folder.map_err(|error| bad_input!("cannot write {name}: {error}"))?;
    write_atomic(to, page).map_err(|error| match error.downcast_ref().map(io::Error::kind) {
        Some(io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) => error,
        _ => bad_input!("{error:#}"),
    })?;
    tracing::info!("wrote {name}");
    Ok(())
}
