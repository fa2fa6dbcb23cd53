//! Reading a repository on the Hub: its listing, and verified downloads.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::io::{Cursor, Read, Seek, Write};

use anyhow::{Context, Result, anyhow, bail, ensure};
use hf_hub::{HFRepository, HFResult, RepoType, RepoTypeAny};
use reqwest::header::LINK;
use reqwest::{Response, Url};
use rlcore::{bad_input, ensure_input};
use serde::Deserialize;

use crate::client::{HttpError, Hub, no_response};
use crate::digest::Digest;

/// The branch that is pushed to.
pub(crate) const MAIN: &str = "main";

const DOWNLOAD_ATTEMPTS: u32 = 3;
const MAX_TEXT_MIB: u64 = 256;

pub(crate) struct Repo<'a> {
    pub hub: &'a Hub,
    pub api: HFRepository<RepoTypeAny>,
}

/// The files of one commit, by path.
pub(crate) struct Snapshot {
    pub commit: String,
    pub private: bool,
    pub files: BTreeMap<String, RemoteFile>,
}

#[derive(Deserialize, PartialEq)]
pub(crate) struct RemoteFile {
    #[serde(default)]
    size: u64,
    oid: String,
    lfs: Option<LfsPointer>,
}

#[derive(Deserialize, PartialEq)]
struct LfsPointer {
    oid: String,
}

/// A file or a folder in a listing.
#[derive(Deserialize)]
struct TreeEntry {
    r#type: String,
    path: String,
    #[serde(flatten)]
    file: RemoteFile,
}

impl<'a> Repo<'a> {
    pub fn new(hub: &'a Hub, kind: RepoTypeAny, id: &str) -> Result<Self> {
        let is_word = |part: &str| {
            part.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        let (owner, name) = hf_hub::split_id(id);
        ensure_input!(
            is_word(owner) && is_word(name),
            "{id:?} is no Hub id. Write OWNER/NAME, in letters, digits, `-`, `_` and `.`"
        );
        Ok(Self { hub, api: hub.client.repository(kind, owner, name) })
    }

    pub fn url(&self) -> String {
        let prefix = self.api.repo_type().url_prefix();
        format!("{}/{prefix}{}", self.hub.client.endpoint(), self.api.repo_path())
    }

    pub fn api_url(&self, route: &str) -> String {
        let kind = self.api.repo_type().plural();
        format!("{}/api/{kind}/{}/{route}", self.hub.client.endpoint(), self.api.repo_path())
    }

    /// `None` if there is no such repository, or none that the token may see.
    pub async fn snapshot(&self, revision: &str) -> Result<Option<Snapshot>> {
        let (commit, private) = match self.hub.call(async || self.info(revision).await).await {
            Ok(info) => info,
            Err(error) => {
                let response = error.downcast_ref::<HttpError>();
                return match response.map(|it| (it.status.as_u16(), it.code.as_deref())) {
                    Some((_, Some("RevisionNotFound"))) => Err(bad_input!(
                        "{self} has no revision `{revision}`. Name a branch, a tag or a commit"
                    )),
                    Some((404, _) | (_, Some("RepoNotFound"))) => Ok(None),
                    _ => Err(self.explain("read", error)),
                };
            }
        };
        let commit = commit
            .filter(|id| id.len() >= 40 && id.bytes().all(|byte| byte.is_ascii_hexdigit()))
            .with_context(|| format!("the Hub named no commit of {self}"))?;
        let files = self.list(&commit).await.map_err(|error| self.explain("read", error))?;
        Ok(Some(Snapshot { commit, private: private == Some(true), files }))
    }

    /// Writes a file to the empty `target`, and again if its size or hash is wrong.
    ///
    /// `hf-hub` would first send a HEAD, which doubles the requests that count to the rate limit.
    pub async fn download(
        &self,
        at: &Snapshot,
        path: &str,
        target: &mut (impl Read + Write + Seek),
    ) -> Result<()> {
        let listed = at.files.get(path).with_context(|| format!("{self} has no {path}"))?;
        let mut url = Url::parse(&self.url())?;
        let segments = ["resolve", &at.commit].into_iter().chain(path.split('/'));
        url.path_segments_mut().map_err(|()| anyhow!("{self} has no URL"))?.extend(segments);
        for _ in 0..DOWNLOAD_ATTEMPTS {
            let response = self.hub.send(self.hub.http.get(url.clone())).await;
            let mut response = response.map_err(|error| self.explain("read", error))?;
            let mut received = 0;
            while let Ok(Some(chunk)) = response.chunk().await {
                received += chunk.len() as u64;
                if received > listed.size {
                    break;
                }
                target.write_all(&chunk).with_context(|| format!("cannot write {path}"))?;
            }
            target.rewind()?;
            if received == listed.size && listed.matches(&Digest::new(&mut *target, received)?) {
                return Ok(());
            }
            target.rewind()?;
        }
        bail!(
            "{path} of {self} arrived {DOWNLOAD_ATTEMPTS} times without the size and hash that the \
             Hub lists. Check the connection, and try again"
        )
    }

    /// `None` if the commit has no such file.
    pub async fn text(&self, at: &Snapshot, path: &str) -> Result<Option<String>> {
        let Some(listed) = at.files.get(path) else { return Ok(None) };
        ensure_input!(listed.size >> 20 < MAX_TEXT_MIB, "{path} of {self} is too large to read");
        let mut bytes = Vec::new();
        self.download(at, path, &mut Cursor::new(&mut bytes)).await?;
        String::from_utf8(bytes).map(Some).map_err(|_| bad_input!("{path} of {self} is not UTF-8"))
    }

    /// Makes an `hf-hub` call that needs `read` or `write` access.
    pub async fn call<T>(&self, access: &str, call: impl AsyncFn() -> HFResult<T>) -> Result<T> {
        self.hub.call(call).await.map_err(|error| self.explain(access, error))
    }

    pub fn explain(&self, access: &str, error: anyhow::Error) -> anyhow::Error {
        match error.downcast_ref::<HttpError>().map(|response| response.status.as_u16()) {
            Some(401 | 403) => bad_input!(
                "cannot {access} {self} ({error:#}). Set HF_TOKEN to a token with {access} access to it"
            ),
            Some(412) => anyhow!("{self} changed during the push. Push again to add to it"),
            Some(408 | 429 | 500..) => error.context("the Hub is busy. Try again later"),
            _ => error.context(format!("cannot {access} {self}")),
        }
    }

    /// The commit that `revision` names, and whether the repository is private.
    async fn info(&self, revision: &str) -> HFResult<(Option<String>, Option<bool>)> {
        let fields = vec!["sha".into(), "private".into()];
        // With `RepoTypeAny`, `hf-hub` has no `info`.
        if *self.api.repo_type() == RepoTypeAny::Dataset {
            let dataset = self.hub.client.dataset(self.api.owner(), self.api.name());
            let info = dataset.info().revision(revision).expand(fields).send().await?;
            Ok((info.sha, info.private))
        } else {
            let model = self.hub.client.model(self.api.owner(), self.api.name());
            let info = model.info().revision(revision).expand(fields).send().await?;
            Ok((info.sha, info.private))
        }
    }

    /// `hf-hub` would send the token wherever a page links to, and stop at a relative link.
    async fn list(&self, commit: &str) -> Result<BTreeMap<String, RemoteFile>> {
        let mut next = Some(Url::parse(&self.api_url(&format!("tree/{commit}?recursive=true")))?);
        let mut visited = HashSet::new();
        let mut files = BTreeMap::new();
        while let Some(url) = next {
            ensure!(visited.insert(url.clone()), "the pages of its listing go in a circle");
            let page = self.hub.send(self.hub.http.get(url)).await?;
            next = next_link(&page).map(|link| page.url().join(link)).transpose()?;
            let mut entries: Vec<TreeEntry> = page.json().await.map_err(no_response)?;
            entries.retain(|entry| entry.r#type == "file");
            files.extend(entries.into_iter().map(|entry| (entry.path, entry.file)));
        }
        Ok(files)
    }
}

impl fmt::Display for Repo<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the {} {}", self.api.repo_type(), self.api.repo_path())
    }
}

impl Snapshot {
    pub fn contains(&self, path: &str, digest: &Digest) -> bool {
        self.files.get(path).is_some_and(|file| file.matches(digest))
    }

    /// The files in a folder at any depth, by their paths from there.
    pub fn under(&self, folder: &str) -> BTreeMap<&str, &RemoteFile> {
        let prefix = format!("{folder}/");
        let later = self.files.range(prefix.clone()..);
        later.map_while(|(path, file)| Some((path.strip_prefix(&prefix)?, file))).collect()
    }
}

impl RemoteFile {
    pub fn matches(&self, digest: &Digest) -> bool {
        self.size == digest.size
            && self.lfs.as_ref().map_or(self.oid == digest.blob_id, |lfs| lfs.oid == digest.sha256)
    }
}

/// The URL in `Link: <URL>; rel="next"`.
fn next_link(page: &Response) -> Option<&str> {
    let headers = page.headers().get_all(LINK).into_iter().filter_map(|value| value.to_str().ok());
    let mut links = headers.flat_map(|text| text.split('<')).filter_map(|it| it.split_once('>'));
    links.find(|(_, rest)| rest.replace('"', "").contains("rel=next")).map(|(url, _)| url)
}
