//! A dataset's files, from the Hugging Face Hub or its cache.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use hf_hub::{HFClient, HFClientSync, HFError, HFRepositorySync, RepoTypeDataset};
use rlcore::{bad_input, ensure_input, text};
use serde::{Deserialize, Serialize};

use super::catalogue;
use crate::data::fields::Fields;
use crate::data::files::{self, layout, preview};

/// Where the Hub keeps Parquet copies, which is all that a repository with only a script has.
const CONVERTED: &str = "refs/convert/parquet";

/// The name may be a mistyped path, and the client has no time limit of its own.
const PATIENCE: Duration = Duration::from_secs(8);

const ADVICE: &str = "Check the name; a gated or private dataset also needs HF_TOKEN";

/// `[hf:]OWNER/NAME[@REVISION][:CONFIG][:SPLIT]`, where a short name may stand for `OWNER/NAME`.
pub(super) struct Hub {
    id: String,
    revision: Option<String>,
    choices: Vec<String>,
    /// For a short name, the config or version that it stands for, which may be empty.
    usual_part: Option<&'static str>,
    /// Whether a short name stands for its `test` split, and not for `train`.
    pub is_held_out: bool,
}

/// The chosen files of one commit.
pub(super) struct Files<'a> {
    hub: &'a Hub,
    client: HFClientSync,
    commit: String,
    names: Vec<String>,
}

/// The task files of one commit. It is cached, so a dataset that has loaded once loads the same
/// with no network.
#[derive(Serialize, Deserialize)]
struct Listing {
    commit: String,
    files: Vec<String>,
}

impl Hub {
    /// `None` if `text` looks more like a path.
    pub(super) fn parse(text: &str) -> Result<Option<Self>> {
        let marked = text.get(..3).filter(|start| start.eq_ignore_ascii_case("hf:"));
        let mut parts = text[marked.map_or(0, str::len)..].split(':');
        let first = parts.next().unwrap_or_default();
        let (id, revision) = first.split_once('@').map_or((first, None), |(id, at)| (id, Some(at)));
        let short = catalogue::find(id).filter(|_| marked.is_some() || !Path::new(text).exists());
        let id = short.map_or(id, |(id, _)| id);
        let is_word = |part: &str| {
            part.starts_with(|c: char| c.is_ascii_alphanumeric())
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        let (owner, name) = hf_hub::split_id(id);
        let is_id =
            is_word(owner) && is_word(name) && revision.is_none_or(|r| r.split('/').all(is_word));
        ensure_input!(
            is_id || marked.is_none(),
            "`{text}` is no Hub id. Write hf:OWNER/NAME[@REVISION][:CONFIG][:SPLIT]"
        );
        let is_path = marked.is_none()
            && short.is_none()
            && (files::has_extension(id) || Path::new(owner).is_dir());
        Ok((is_id && !is_path).then(|| Self {
            id: id.into(),
            revision: revision.map(String::from),
            choices: parts.map(String::from).collect(),
            usual_part: short.map(|(_, part)| part),
            is_held_out: false,
        }))
    }

    /// The chosen files, of which none is downloaded yet.
    pub(super) fn files(&self) -> Result<Files<'_>> {
        let Listing { commit, mut files } = self.data_listing()?;
        ensure_input!(!files.is_empty(), "{self} has no JSON Lines, JSON, CSV or Parquet files");
        let mut choices = self.choices.clone();
        catalogue::choose_release(&self.id, &mut files, &mut choices)?;
        let split = if self.is_held_out { "test" } else { "train" };
        let preferred = self.usual_part.map(|part| vec![part, split]).unwrap_or_default();
        let chosen = layout::choose(&self.id, &files, &choices, &preferred)?;
        let more =
            if chosen.len() > 1 { format!(" and {} more", chosen.len() - 1) } else { "".into() };
        tracing::info!("{self} is {}{more}, at commit {commit}", chosen[0]);
        let names = chosen.into_iter().map(String::from).collect();
        Ok(Files { hub: self, client: HFClientSync::new()?, commit, names })
    }

    fn data_listing(&self) -> Result<Listing> {
        let mut listing = self.listing(self.revision.as_deref().unwrap_or("main"))?;
        // An earlier release's list may hold files that are now known to be no data.
        listing.files.retain(|path| path.rsplit('/').next().is_some_and(files::is_task_file));
        if listing.files.iter().any(|file| self.choices.contains(file) && files::is_table(file)) {
            return Ok(listing);
        }
        files::drop_side_tables(&mut listing.files);
        if self.revision.is_some() || !listing.files.iter().all(|file| files::is_table(file)) {
            return Ok(listing);
        }
        // The copy of a CSV file knows its columns' types, but a private dataset may have none.
        match self.listing(CONVERTED) {
            Err(_) if !listing.files.is_empty() => Ok(listing),
            copy => copy.with_context(|| {
                format!("{self} has no data files, so its Parquet copy is needed")
            }),
        }
    }

    fn listing(&self, revision: &str) -> Result<Listing> {
        let kept = self.cache().join(format!(".temper-{}.json", revision.replace('/', "--")));
        if let Ok(listing) = text::read_json(&kept) {
            return Ok(listing);
        }
        let asked =
            if is_offline() { Err(anyhow!("HF_HUB_OFFLINE is set")) } else { self.ask(revision) };
        let error = match asked {
            Ok(listing) => {
                // A cache that cannot be written only costs a request next time.
                let json = serde_json::to_vec(&listing)?;
                let _ = std::fs::create_dir_all(self.cache());
                let _ = rlcore::fs::write_atomic(&kept, json);
                return Ok(listing);
            }
            Err(error) => error,
        };
        let start = format!("cannot read {self}: no such file or folder, and");
        if error.downcast_ref().is_some_and(is_refusal) {
            return Err(bad_input!("{start} the Hub refuses it ({error}). {ADVICE}"));
        }
        let listing = self.snapshot(revision).ok_or_else(|| {
            bad_input!("{start} it is not in the Hub's cache and cannot be fetched: {error}")
        })?;
        tracing::warn!("{self}: using the files in the cache, which may not be all ({error})");
        Ok(listing)
    }

    fn ask(&self, revision: &str) -> Result<Listing> {
        let (owner, name) = hf_hub::split_id(&self.id);
        let client = HFClient::builder().retry_max_attempts(2).build_sync()?;
        let repository = client.dataset(owner, name);
        let revision = revision.to_owned();
        let (sender, receiver) = mpsc::channel();
        std::thread::spawn(move || drop(sender.send(repository.info().revision(revision).send())));
        let answer = receiver.recv_timeout(PATIENCE);
        let info = answer.map_err(|_| anyhow!("no answer in {} s", PATIENCE.as_secs()))??;
        // These names become paths in the cache.
        let is_plain = |path: &String| {
            !path.contains('\\')
                && !path.split('/').any(|part| part.is_empty() || part.starts_with('.'))
        };
        let paths = info.siblings.into_iter().flatten().map(|file| file.rfilename).filter(is_plain);
        let mut files = Vec::from_iter(
            paths.filter(|path| path.rsplit('/').next().is_some_and(files::is_task_file)),
        );
        files.sort();
        Ok(Listing { commit: info.sha.context("the Hub named no commit")?, files })
    }

    /// What another program, such as `hf download`, has left in the cache.
    fn snapshot(&self, revision: &str) -> Option<Listing> {
        let named = std::fs::read_to_string(self.cache().join("refs").join(revision));
        let commit = named.as_deref().unwrap_or(revision).trim().to_owned();
        let files = files::under(&self.cache().join("snapshots").join(&commit)).ok()?;
        Some(Listing { commit, files })
    }

    fn cache(&self) -> PathBuf {
        hf_hub::resolve_cache_dir().join(format!("datasets--{}", self.id.replace('/', "--")))
    }
}

impl Files<'_> {
    /// Each file's path. It is downloaded when its turn comes, unless the cache holds it.
    pub(super) fn paths(&self) -> impl Iterator<Item = Result<PathBuf>> {
        self.names.iter().map(|name| self.cached(name).map_or_else(|| self.download(name), Ok))
    }

    /// The first row, if that can be had without a long download that is still to come.
    pub(super) fn preview(&self) -> Option<Fields> {
        let name =
            self.names.first().filter(|name| !is_offline() && self.cached(name).is_none())?;
        let repository = self.repository();
        let commit = self.commit.as_str();
        let metadata = repository.get_file_metadata().filepath(name).revision(commit).send();
        let size = metadata.ok()?.file_size;
        let fetch = |range| {
            let request = repository.download_file_to_bytes().filename(name).revision(commit);
            request.range(range).send().ok().map(Vec::from)
        };
        (size > preview::BYTES).then(|| preview::first_row(name, size, fetch))?
    }

    fn cached(&self, file: &str) -> Option<PathBuf> {
        let repository = self.repository();
        let request = repository.download_file().filename(file).revision(&self.commit);
        request.local_files_only(true).send().ok()
    }

    fn download(&self, file: &str) -> Result<PathBuf> {
        let hub = self.hub;
        ensure_input!(
            !is_offline(),
            "{file} of {hub} is not in the cache, and HF_HUB_OFFLINE is set"
        );
        tracing::info!("downloading {file}");
        let repository = self.repository();
        let request = repository.download_file().filename(file).revision(&self.commit);
        request.send().map_err(|error| {
            if is_refusal(&error) {
                return bad_input!("the Hub refuses {file} of {hub} ({error}). {ADVICE}");
            }
            anyhow!(error).context(format!("cannot download {file} of {hub}"))
        })
    }

    fn repository(&self) -> HFRepositorySync<RepoTypeDataset> {
        let (owner, name) = hf_hub::split_id(&self.hub.id);
        self.client.dataset(owner, name)
    }
}

impl fmt::Display for Hub {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.id)?;
        self.revision.iter().try_for_each(|revision| write!(f, "@{revision}"))?;
        self.choices.iter().try_for_each(|choice| write!(f, ":{choice}"))
    }
}

fn is_offline() -> bool {
    let value = std::env::var("HF_HUB_OFFLINE").unwrap_or_default().to_lowercase();
    ["1", "true", "yes", "on"].contains(&value.as_str())
}

fn is_refusal(error: &HFError) -> bool {
    matches!(
        error,
        HFError::RepoNotFound { .. }
            | HFError::RevisionNotFound { .. }
            | HFError::EntryNotFound { .. }
            | HFError::AuthRequired { .. }
            | HFError::Forbidden { .. }
    )
}
