//! `temper new`: a copy of the example crate, pointed at a checkout of Temper or at its git URL.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rlcore::{Json, bad_input, ensure_input};
use serde_json::json;
use url::Url;

use super::new_folder;
use crate::output::print_result;

/// How the example names itself, and the checkout.
const NAME: &str = "name = \"temper-example\"";
const CHECKOUT: &str = "path = \"../";
/// The versions that this build was made with.
const LOCK: &str = include_str!("../../../Cargo.lock");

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
    /// Depend on this git repository, at the commit that this was built from [default, where there is
    /// no checkout: the one that this was cloned from]
    #[arg(long, value_name = "URL", conflicts_with = "temper")]
    git: Option<String>,
    /// Print {out, name}
    #[arg(long)]
    json: bool,
}

/// Where the new crate finds Temper.
enum Source {
    Checkout(PathBuf),
    Git(Url),
}

impl Args {
    pub fn run(self) -> Result<()> {
        let source = self.source()?;
        let lock = source.lock_file()?;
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
        new_folder::create(&folder, |staged| {
            fs::create_dir(staged.join("src"))?;
            // The lock file brings the versions that Temper was tested with.
            for (file, text) in FILES.into_iter().chain([("Cargo.lock", lock.as_str())]) {
                let text = source.substitute(&text.replace(NAME, &named));
                fs::write(staged.join(file), text)
                    .with_context(|| format!("cannot write {file}"))?;
            }
            Ok(())
        })?;
        let out = self.folder.display().to_string();
        let text = format!(
            "wrote {out}. In it, `cargo run -- train` trains and `cargo test` checks the algorithm"
        );
        print_result(self.json, json!({ "out": out, "name": name }), text)
    }

    fn source(&self) -> Result<Source> {
        // A binary from a package was built on another machine.
        let built_from =
            Path::new(env!("CARGO_MANIFEST_DIR")).parent().filter(|path| path.is_dir());
        if let Some(checkout) = self.temper.as_deref().or(built_from).filter(|_| self.git.is_none())
        {
            let checkout = std::path::absolute(checkout);
            return checkout.map(Source::Checkout).map_err(|error| bad_input!("--temper: {error}"));
        }
        let url = self.git.as_deref().or(option_env!("TEMPER_ORIGIN")).ok_or_else(|| {
            bad_input!("a new crate needs Temper's source. Name its repository with --git, or a checkout with --temper")
        })?;
        let url =
            Url::parse(url.trim()).ok().filter(|url| !url.cannot_be_a_base()).ok_or_else(|| {
                bad_input!(
                    "--git is no URL. Write it like https://HOST/PATH or ssh://git@HOST/PATH"
                )
            })?;
        ensure_input!(
            url.password().is_none() && (url.username().is_empty() || url.scheme() == "ssh"),
            "--git has credentials, which Cargo.toml would store. Give them to git's credential helper"
        );
        if option_env!("TEMPER_COMMIT").is_none() {
            tracing::warn!("this build does not know its commit, so Cargo will take the newest");
        }
        Ok(Source::Git(url))
    }
}

impl Source {
    fn lock_file(&self) -> Result<String> {
        let Self::Checkout(checkout) = self else { return Ok(LOCK.into()) };
        let lock = fs::read_to_string(checkout.join("Cargo.lock")).ok();
        lock.filter(|_| checkout.join("rlcore/Cargo.toml").is_file()).ok_or_else(|| {
            bad_input!("{} is no checkout of Temper. Name one with --temper", checkout.display())
        })
    }

    /// `text` with this in place of each `path = "../FOLDER"`.
    fn substitute(&self, text: &str) -> String {
        let mut pieces = text.split(CHECKOUT);
        let mut text = pieces.next().unwrap_or_default().to_owned();
        for (folder, rest) in pieces.filter_map(|piece| piece.split_once('"')) {
            // JSON escapes a string as TOML does.
            text += &match (self, option_env!("TEMPER_COMMIT")) {
                (Self::Checkout(checkout), _) => {
                    format!("path = {}", Json::from(format!("{}/{folder}", checkout.display())))
                }
                (Self::Git(url), Some(commit)) => {
                    format!("git = {}, rev = \"{commit}\"", Json::from(url.as_str()))
                }
                (Self::Git(url), None) => format!("git = {}", Json::from(url.as_str())),
            };
            text += rest;
        }
        text
    }
}
