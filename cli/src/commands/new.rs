//! `temper new`: a copy of the example crate, pointed at a checkout of Temper.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rlcore::{Json, bad_input, ensure_input};
use serde_json::json;

use super::staging;
use crate::print;

/// How the example names itself, and the checkout.
const NAME: &str = "name = \"temper-example\"";
const CHECKOUT: &str = "path = \"../";

macro_rules! example {
    ($($path:literal),*) => { [$(($path, include_str!(concat!("../../../example/", $path)))),*] };
}

const FILES: [(&str, &str); 8] = example![
    ".gitignore",
    "Cargo.toml",
    "experiment.toml",
    "src/main.rs",
    "src/algorithm.rs",
    "src/language.rs",
    "src/reward.rs",
    "src/tasks.rs"
];

#[derive(clap::Args)]
pub struct Args {
    /// A new folder, whose name the crate and its binary take
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// The checkout of Temper to depend on [default: the one that this was built from]
    #[arg(long, value_name = "DIR")]
    temper: Option<PathBuf>,
    /// Print {out, name}
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let built_from = Path::new(env!("CARGO_MANIFEST_DIR")).parent().map(PathBuf::from);
        // A binary from a package was built on another machine.
        let checkout =
            self.temper.or(built_from.filter(|path| path.is_dir())).ok_or_else(|| {
                bad_input!(
                    "a new crate needs Temper's source. Clone it, and name that with --temper"
                )
            })?;
        let checkout =
            std::path::absolute(checkout).map_err(|error| bad_input!("--temper: {error}"))?;
        let lock = fs::read_to_string(checkout.join("Cargo.lock")).ok();
        let lock =
            lock.filter(|_| checkout.join("rlcore/Cargo.toml").is_file()).ok_or_else(|| {
                bad_input!(
                    "{} is no checkout of Temper. Name one with --temper",
                    checkout.display()
                )
            })?;
        let folder =
            std::path::absolute(&self.folder).map_err(|error| bad_input!("DIR: {error}"))?;
        let name = folder.file_name().unwrap_or_default().to_string_lossy();
        ensure_input!(
            name.starts_with(|c: char| c.is_ascii_alphabetic())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)),
            "`{name}` cannot name a crate. Start with a letter, and use letters, digits, - and _"
        );
        let named = format!("name = \"{name}\"");
        let reserved = ["build", "deps", "examples", "incremental", "temper", "test"];
        ensure_input!(
            !lock.contains(&named) && !reserved.contains(&&*name),
            "`{name}` is taken, by Cargo or by a crate that Temper needs. Choose another name"
        );
        // JSON escapes a string as TOML does.
        let quoted = Json::from(format!("{}/", checkout.display())).to_string();
        let path = format!("path = {}", &quoted[..quoted.len() - 1]);
        staging::create(&folder, |staged| {
            fs::create_dir(staged.join("src"))?;
            // The lock file brings the versions that Temper was tested with.
            for (file, text) in FILES.into_iter().chain([("Cargo.lock", lock.as_str())]) {
                let text = text.replace(NAME, &named).replace(CHECKOUT, &path);
                fs::write(staged.join(file), text)
                    .with_context(|| format!("cannot write {file}"))?;
            }
            Ok(())
        })?;
        let out = self.folder.display().to_string();
        print(match self.json {
            true => format!("{}\n", json!({ "out": out, "name": name })),
            false => format!(
                "wrote {out}. In it, `cargo run -- train` trains and `cargo test` checks the algorithm\n"
            ),
        })
    }
}
