//! A model's files, from a folder or from the Hugging Face Hub.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use hf_hub::api::tokio::{ApiBuilder, ApiError};
use hf_hub::{Cache, Repo, RepoType};
use rlcore::config::Model;
use rlcore::{bad_input, ensure_input};

const DOWNLOAD_RETRIES: u32 = 3;

/// Where a model's files come from.
pub(crate) enum Files {
    Folder(PathBuf),
    Hub { repo: Repo, cache: Cache },
}

impl Files {
    pub fn open(model: &Model) -> Result<Self> {
        let name = &model.name;
        if Path::new(name).is_dir() {
            return Ok(Self::Folder(name.into()));
        }
        let is_word = |part: &str| {
            part.starts_with(|c: char| c.is_ascii_alphanumeric())
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        ensure_input!(
            name.split('/').count() <= 2
                && name.split('/').all(is_word)
                && !Path::new(name).exists(),
            "the model `{name}` is neither a folder nor a Hub id such as HuggingFaceTB/SmolLM2-135M-Instruct"
        );
        let cache =
            variable("HF_HUB_CACHE").map_or_else(Cache::from_env, |path| Cache::new(path.into()));
        let repo = Repo::with_revision(name.clone(), RepoType::Model, model.revision.clone());
        Ok(Self::Hub { repo, cache })
    }

    /// A file that the model must have.
    pub fn required(&self, file: &str) -> Result<PathBuf> {
        self.optional(file)?.ok_or_else(|| match self {
            Self::Folder(_) => bad_input!("{self} has no {file}"),
            Self::Hub { .. } => bad_input!(
                "{self} is no folder, and the Hub gives no {file} for it. Check the name; a gated or \
                 private model also needs HF_TOKEN"
            ),
        })
    }

    /// A file that the model may lack. The cache remembers absences too, so that a model which has
    /// loaded once loads with no network.
    pub fn optional(&self, file: &str) -> Result<Option<PathBuf>> {
        let (repo, cache) = match self {
            Self::Folder(folder) => {
                return Ok(Some(folder.join(file)).filter(|path| path.is_file()));
            }
            Self::Hub { repo, cache } => (repo, cache),
        };
        if let Some(path) = cache.repo(repo.clone()).get(file) {
            return Ok(Some(path));
        }
        // The same marker as the Hub's Python client writes.
        let root = cache.path().join(repo.folder_name());
        let commit = std::fs::read_to_string(root.join("refs").join(repo.revision())).ok();
        let absent = commit.map(|commit| root.join(".no_exist").join(commit.trim()).join(file));
        if absent.as_ref().is_some_and(|marker| marker.exists()) {
            return Ok(None);
        }
        ensure_input!(
            variable("HF_HUB_OFFLINE").is_none_or(|value| ["0", "false"].contains(&value.as_str())),
            "{file} of {self} is not in the cache, and HF_HUB_OFFLINE is set"
        );
        // A thread of its own, since the caller may be inside an async runtime.
        let fetched =
            std::thread::scope(|scope| scope.spawn(|| download(repo, cache, file)).join());
        let fetched = fetched.map_err(|_| anyhow!("the download failed")).flatten();
        match fetched.with_context(|| format!("cannot download {file} of {self}"))? {
            Fetched::File(path) => Ok(Some(path)),
            Fetched::Absent => {
                if let Some((marker, parent)) = absent.as_ref().and_then(|m| Some((m, m.parent()?)))
                {
                    // A cache that cannot be written only costs a request next time.
                    let _ =
                        std::fs::create_dir_all(parent).and_then(|()| std::fs::write(marker, ""));
                }
                Ok(None)
            }
            Fetched::Refused(status) => Err(bad_input!(
                "{self} is no folder, and the Hub refuses its {file} ({status}). Check the name; a \
                 gated or private model also needs HF_TOKEN"
            )),
        }
    }
}

impl std::fmt::Display for Files {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Folder(folder) => write!(f, "the model folder {}", folder.display()),
            Self::Hub { repo, .. } => write!(f, "the model `{}`", repo.url()),
        }
    }
}

enum Fetched {
    File(PathBuf),
    Absent,
    Refused(reqwest::StatusCode),
}

fn download(repo: &Repo, cache: &Cache, file: &str) -> Result<Fetched> {
    let token = variable("HF_TOKEN").or_else(|| Cache::from_env().token());
    let builder = ApiBuilder::from_env().with_cache_dir(cache.path().clone()).with_token(token);
    let api = builder.with_progress(std::io::stderr().is_terminal()).build()?.repo(repo.clone());
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let mut attempt = 0;
        loop {
            let error = match api.download(file).await {
                Ok(path) => {
                    tracing::info!("downloaded {file} of {}", repo.url());
                    return Ok(Fetched::File(path));
                }
                Err(error) => error,
            };
            let status =
                if let ApiError::RequestError(error) = &error { error.status() } else { None };
            match status.map(|status| (status.as_u16(), status)) {
                Some((404, _)) => return Ok(Fetched::Absent),
                Some((401 | 403, status)) => return Ok(Fetched::Refused(status)),
                _ if attempt == DOWNLOAD_RETRIES => return Err(error.into()),
                _ => tokio::time::sleep(std::time::Duration::from_secs(1 << attempt)).await,
            }
            attempt += 1;
        }
    })
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
