//! `temper exec`.

use std::path::PathBuf;

use anyhow::Result;
use rlcore::{Toolchains, bad_input, text};
use serde_json::json;

use crate::commands::options::Settings;
use crate::flags::given;
use crate::output::{for_stdout, print};
use crate::process::block_on;

#[derive(clap::Args)]
pub struct Args {
    /// The program's source
    file: PathBuf,
    /// The program's language [default: by the file's extension]
    #[arg(long, value_name = "L")]
    language: Option<String>,
    /// A file to give as standard input
    #[arg(long, value_name = "FILE")]
    stdin: Option<PathBuf>,
    /// CPU time [default: 2]
    #[arg(long, value_name = "SECONDS", allow_negative_numbers = true)]
    timeout: Option<f64>,
    /// The memory limit [default: 512]
    #[arg(long, value_name = "N")]
    memory_mib: Option<u64>,
    #[command(flatten)]
    settings: Settings,
    /// Print {status, exit_code, stdout, stderr, seconds, peak_mib}
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let flags = [
            ("--timeout", "limits.seconds", given(&self.timeout)),
            ("--memory-mib", "limits.memory_mib", given(&self.memory_mib)),
        ];
        let config = self.settings.config(&flags)?;
        let code = text::read(&self.file)?;
        let read = |path: &PathBuf| {
            std::fs::read(path)
                .map_err(|error| bad_input!("cannot read {}: {error}", path.display()))
        };
        let stdin = self.stdin.as_ref().map(read).transpose()?.unwrap_or_default();
        let extension =
            self.file.extension().map(|extension| extension.to_string_lossy().into_owned());
        let language = self.language.or(extension);
        let language = language.ok_or_else(|| {
            bad_input!("{} has no extension. Give --language", self.file.display())
        })?;
        let toolchains = Toolchains::new(&config)?;
        let executor = toolchains
            .executor(&language)
            .map_err(|error| bad_input!("{error}. Choose one with --language"))?;
        let run = executor.exec(toolchains.sandbox(), &code, &stdin, &config.limits);
        match block_on(async { Ok(run.await) })? {
            Ok(ran) if self.json => print(format_args!("{}\n", serde_json::to_string(&ran)?)),
            Ok(ran) => {
                print(for_stdout(&ran.stdout))?;
                for line in ran.stderr.lines() {
                    tracing::info!("stderr: {line}");
                }
                let status = serde_json::to_value(ran.status)?;
                tracing::info!(
                    "{} in {:.3} s and {:.0} MiB",
                    status.as_str().unwrap_or(""),
                    ran.seconds,
                    ran.peak_mib
                );
                Ok(())
            }
            Err(error) => {
                if self.json {
                    let row = json!({
                        "status": "fault", "exit_code": null, "stdout": "", "stderr": format!("{error:#}"), "seconds": 0.0, "peak_mib": 0.0,
                    });
                    print(format_args!("{row}\n"))?;
                }
                Err(error)
            }
        }
    }
}
