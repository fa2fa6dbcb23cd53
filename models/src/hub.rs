//! A model's files, from a folder or from the Hugging Face Hub.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hf_hub::progress::{DownloadEvent, ProgressEvent, ProgressHandler};
use hf_hub::{HFClientSync, HFError};
use indicatif::{HumanBytes, ProgressBar};
use rlcore::config::Model;
use rlcore::{bad_input, ensure_input};
use rltrain::progress;

const ADVICE: &str = "Check the name; a gated or private model also needs HF_TOKEN";

/// Where a model's files come from.
pub(crate) enum Files {
    Folder(PathBuf),
    Hub { id: String, revision: String, client: HFClientSync },
}

/// Shows a download, in MiB.
struct Download {
    file: String,
    bar: ProgressBar,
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
        Ok(Self::Hub {
            id: name.clone(),
            revision: model.revision.clone(),
            client: HFClientSync::new()?,
        })
    }

    /// The local folder that holds its files downloaded so far.
    pub fn local(&self) -> Result<Self> {
        let mut folder = self.required("config.json")?;
        folder.pop();
        Ok(Self::Folder(folder))
    }

    /// A file that the model must have.
    pub fn required(&self, file: &str) -> Result<PathBuf> {
        self.optional(file)?.ok_or_else(|| match self {
            Self::Folder(_) => bad_input!("{self} has no {file}"),
            Self::Hub { .. } => {
                bad_input!("{self} is no folder, and the Hub has no {file} for it. {ADVICE}")
            }
        })
    }

    /// A file that the model may lack. The cache comes first and remembers absences too, so a model
    /// that has loaded once loads the same with no network.
    pub fn optional(&self, file: &str) -> Result<Option<PathBuf>> {
        let (id, revision, client) = match self {
            Self::Folder(folder) => {
                return Ok(Some(folder.join(file)).filter(|path| path.is_file()));
            }
            Self::Hub { id, revision, client } => (id, revision, client),
        };
        let (owner, name) = hf_hub::split_id(id);
        let repository = client.model(owner, name);
        let request = || repository.download_file().filename(file).revision(revision);
        let mut found = request().local_files_only(true).send();
        if matches!(found, Err(HFError::LocalEntryNotFound { .. })) {
            let offline = std::env::var("HF_HUB_OFFLINE").unwrap_or_default().to_lowercase();
            ensure_input!(
                !["1", "true", "yes", "on"].contains(&offline.as_str()),
                "{file} of {self} is not in the cache, and HF_HUB_OFFLINE is set"
            );
            found = request()
                .progress(Download {
                    file: file.into(),
                    bar: progress::bar("downloading", Some(1)),
                })
                .send();
        }
        match found {
            Ok(path) => Ok(Some(path)),
            Err(HFError::EntryNotFound { .. }) => {
                // A cache that cannot be written only costs a request next time.
                let _ = remember_absence(id, revision, file);
                Ok(None)
            }
            Err(
                error @ (HFError::RepoNotFound { .. }
                | HFError::RevisionNotFound { .. }
                | HFError::AuthRequired { .. }
                | HFError::Forbidden { .. }),
            ) => Err(bad_input!("{self} is no folder, and the Hub refuses it ({error}). {ADVICE}")),
            Err(error) => Err(error).with_context(|| format!("cannot download {file} of {self}")),
        }
    }
}

impl std::fmt::Display for Files {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Folder(folder) => write!(f, "the model folder {}", folder.display()),
            Self::Hub { id, .. } => write!(f, "the model `{id}`"),
        }
    }
}

impl ProgressHandler for Download {
    fn on_progress(&self, event: &ProgressEvent) {
        let ProgressEvent::Download(event) = event else { return };
        match event {
            DownloadEvent::Start { total_bytes, .. } => {
                tracing::info!("downloading {} ({})", self.file, HumanBytes(*total_bytes));
                self.bar.set_length(total_bytes >> 20);
            }
            DownloadEvent::Progress { files } => {
                files.iter().for_each(|file| self.bar.set_position(file.bytes_completed >> 20));
            }
            DownloadEvent::AggregateProgress { bytes_completed, .. } => {
                self.bar.set_position(bytes_completed >> 20)
            }
            DownloadEvent::Complete => self.bar.finish_and_clear(),
        }
    }
}

/// Writes the cache's marker for a missing file. The client does so only when the server's 404
/// names the commit, which a mirror's may not.
fn remember_absence(id: &str, revision: &str, file: &str) -> std::io::Result<()> {
    let root = hf_hub::resolve_cache_dir().join(format!("models--{}", id.replace('/', "--")));
    let commit = std::fs::read_to_string(root.join("refs").join(revision))
        .unwrap_or_else(|_| revision.into());
    // Nothing is remembered of a model that the cache does not hold.
    std::fs::metadata(root.join("snapshots").join(commit.trim()))?;
    let markers = root.join(".no_exist").join(commit.trim());
    std::fs::create_dir_all(&markers)?;
    std::fs::write(markers.join(file), "")
}
