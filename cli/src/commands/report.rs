//! `temper report`.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rlcore::{bad_input, ensure_input};
use serde_json::json;
use temper_report::Study;

use crate::print;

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
        match self.json {
            true => {
                let row =
                    json!({ "out": self.to.display().to_string(), "runs": study.run_count() });
                print(format_args!("{row}\n"))
            }
            false if comparison.rows.len() > 1 => print(comparison),
            false => Ok(()),
        }
    }
}

/// Replaces an earlier page, once the new one is whole, and no other kind of file.
pub(super) fn write(study: &Study, to: &Path) -> Result<()> {
    let (name, mut start) = (to.display(), Vec::new());
    ensure_input!(!to.is_dir(), "{name} is a folder. Name a file, such as report.html");
    let _ = File::open(to).and_then(|file| file.take(14).read_to_end(&mut start));
    ensure_input!(
        start.is_empty() || start.eq_ignore_ascii_case(b"<!doctype html"),
        "{name} exists, and is no HTML page. Name another file"
    );
    let create = || {
        let absolute = std::path::absolute(to)?;
        let folder = absolute.parent().unwrap_or(&absolute);
        fs::create_dir_all(folder)?;
        tempfile::Builder::new().make_in(folder, |path| File::create_new(path))
    };
    let page = study.page()?;
    let mut staged = create().map_err(|error| bad_input!("cannot write {name}: {error}"))?;
    let written = staged.write_all(page.as_bytes()).and_then(|()| Ok(staged.persist(to)?));
    written.with_context(|| format!("cannot write {name}"))?;
    tracing::info!("wrote {name}");
    Ok(())
}
