//! A repository on the Hub: finding or creating it, listing it, and reading its files.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::io::Write;

use anyhow::{Context, Result, anyhow, ensure};
use reqwest::{Response, Url};
use rlcore::{bad_input, ensure_input};
use serde::Deserialize;
use serde_json::json;
use tokio::time::timeout;

use crate::client::{Hub, PATIENCE, Refusal, header, parse};
use crate::content::{Digest, Hasher};

/// The branch that is pushed to.
pub(crate) const MAIN: &str = "main";

const DOWNLOAD_ATTEMPTS: u32 = 3;
const MAX_TEXT_MIB: u64 = 256;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Dataset,
    Model,
}

pub(crate) struct Repo<'a> {
    pub hub: &'a Hub,
    kind: Kind,
    pub owner: &'a str,
    pub name: &'a str,
}

/// The files of one commit, by path.
pub(crate) struct Snapshot {
    pub commit: String,
    pub private: bool,
    pub files: BTreeMap<String, Listed>,
}

#[derive(Deserialize, PartialEq)]
pub(crate) struct Listed {
    #[serde(default)]
    size: u64,
    oid: String,
    lfs: Option<Pointer>,
}

#[derive(Deserialize, PartialEq)]
struct Pointer {
    oid: String,
}

#[derive(Deserialize)]
struct Info {
    sha: String,
    #[serde(default)]
    private: bool,
}

#[derive(Deserialize)]
struct Row {
    r#type: String,
    path: String,
    #[serde(flatten)]
    file: Listed,
}

impl<'a> Repo<'a> {
    pub fn new(hub: &'a Hub, kind: Kind, id: &'a str) -> Result<Self> {
        let is_word = |part: &str| {
            part.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        let (owner, name) = id.split_once('/').unwrap_or_default();
        ensure_input!(
            is_word(owner) && is_word(name),
            "{id:?} is no Hub id. Write OWNER/NAME, in letters, digits, `-`, `_` and `.`"
        );
        Ok(Self { hub, kind, owner, name })
    }

    pub fn api(&self, rest: &[&str]) -> Url {
        let kind = if self.kind == Kind::Dataset { "datasets" } else { "models" };
        self.hub.url(["api", kind, self.owner, self.name].iter().chain(rest).copied())
    }

    /// The repository's page with `suffix` on its name, and then `rest`.
    pub fn page(&self, suffix: &str, rest: &[&str]) -> Url {
        let name = format!("{}{suffix}", self.name);
        let kind = (self.kind == Kind::Dataset).then_some("datasets");
        self.hub.url(kind.into_iter().chain([self.owner, &name]).chain(rest.iter().copied()))
    }

    /// `None` if there is no such repository, or none that the token may see.
    pub async fn snapshot(&self, revision: &str) -> Result<Option<Snapshot>> {
        let mut url = self.api(&["revision", revision]);
        url.set_query(Some("expand=sha&expand=private"));
        let info: Info = match self.hub.get(url).await {
            Ok(response) => parse(response).await?,
            Err(error) => {
                return match error.downcast_ref::<Refusal>() {
                    Some(refusal) if refusal.code == "RevisionNotFound" => Err(bad_input!(
                        "{self} has no revision `{revision}`. Name a branch, a tag or a commit"
                    )),
                    Some(refusal) if refusal.code == "RepoNotFound" => Ok(None),
                    Some(refusal) if refusal.status == 404 => Ok(None),
                    _ => Err(self.explain("read", error)),
                };
            }
        };
        let is_commit = info.sha.len() >= 40 && info.sha.bytes().all(|c| c.is_ascii_hexdigit());
        ensure!(is_commit, "the Hub named no commit of {self}");
        let files = self.list(&info.sha).await.map_err(|error| self.explain("read", error))?;
        Ok(Some(Snapshot { commit: info.sha, private: info.private, files }))
    }

    /// The main branch, of a repository that is created if need be.
    pub async fn open_to_write(&self, private: bool) -> Result<Snapshot> {
        ensure_input!(
            self.hub.has_token(),
            "a push needs a token with write access. Set HF_TOKEN, or run `hf auth login`"
        );
        let mut found = self.snapshot(MAIN).await?;
        if found.is_none() {
            let mut body = json!({ "organization": self.owner, "name": self.name });
            body["type"] = if self.kind == Kind::Dataset { "dataset" } else { "model" }.into();
            if private {
                body["visibility"] = "private".into();
            }
            match self.hub.post(self.hub.url(["api", "repos", "create"]), &body).await {
                // An attempt whose answer was lost may have created it.
                Err(error) if Refusal::status_of(&error) != Some(409) => {
                    return Err(self.explain("write", error));
                }
                _ => found = self.snapshot(MAIN).await?,
            }
        }
        let found = found.ok_or_else(|| {
            bad_input!("{self} is hidden from this token. Set HF_TOKEN to one that may write to it")
        })?;
        ensure_input!(
            found.private || !private,
            "{self} is public, so nothing was sent. Make it private in its settings, name a new \
             one, or add --public"
        );
        Ok(found)
    }

    /// Copies a file to a writer from `open`, which is called again after a damaged transfer.
    pub async fn download<W: Write>(
        &self,
        at: &Snapshot,
        path: &str,
        open: impl Fn() -> std::io::Result<W>,
    ) -> Result<W> {
        let listed = at.files.get(path).with_context(|| format!("{self} has no {path}"))?;
        let rest = Vec::from_iter(["resolve", &at.commit].into_iter().chain(path.split('/')));
        let mut attempts = 0;
        loop {
            let response = self.hub.get(self.page("", &rest)).await;
            let response = response.map_err(|error| self.explain("read", error))?;
            let mut writer = open().with_context(|| format!("cannot write {path}"))?;
            let copied = receive(response, listed, &mut writer).await;
            if copied.with_context(|| format!("cannot write {path}"))? {
                return Ok(writer);
            }
            attempts += 1;
            ensure!(
                attempts < DOWNLOAD_ATTEMPTS,
                "{path} of {self} arrived {attempts} times without the size and hash that the Hub \
                 lists. Check the connection, and try again"
            );
        }
    }

    /// `None` if the commit has no such file.
    pub async fn text(&self, at: &Snapshot, path: &str) -> Result<Option<String>> {
        let Some(listed) = at.files.get(path) else { return Ok(None) };
        ensure_input!(listed.size >> 20 < MAX_TEXT_MIB, "{path} of {self} is too large to read");
        let bytes = self.download(at, path, || Ok(Vec::new())).await?;
        String::from_utf8(bytes).map(Some).map_err(|_| bad_input!("{path} of {self} is not UTF-8"))
    }

    /// Names the fix for a failure to `read` or `write`.
    pub fn explain(&self, access: &str, error: anyhow::Error) -> anyhow::Error {
        match Refusal::status_of(&error) {
            Some(401 | 403) => bad_input!(
                "cannot {access} {self} ({error:#}). Set HF_TOKEN to a token with {access} access to it"
            ),
            Some(412) => anyhow!("{self} changed during the push. Push again to add to it"),
            _ => error.context(format!("cannot {access} {self}")),
        }
    }

    pub async fn list(&self, commit: &str) -> Result<BTreeMap<String, Listed>> {
        let mut url = self.api(&["tree", commit]);
        url.set_query(Some("recursive=true"));
        let (mut files, mut seen, mut next) = (BTreeMap::new(), HashSet::new(), Some(url));
        while let Some(url) = next {
            ensure!(seen.insert(url.clone()), "the pages of its listing go in a circle");
            let response = self.hub.get(url).await?;
            next = next_page(&response).map(|link| response.url().join(link)).transpose()?;
            let rows = parse::<Vec<Row>>(response).await?.into_iter();
            files.extend(rows.filter(|row| row.r#type == "file").map(|row| (row.path, row.file)));
        }
        Ok(files)
    }
}

impl fmt::Display for Repo<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = if self.kind == Kind::Dataset { "dataset" } else { "model" };
        write!(f, "the {kind} {}/{}", self.owner, self.name)
    }
}

impl Snapshot {
    pub fn holds(&self, path: &str, digest: &Digest) -> bool {
        self.files.get(path).is_some_and(|listed| listed.is(digest))
    }

    /// The files in a folder at any depth, by their paths from there.
    pub fn under(&self, folder: &str) -> BTreeMap<&str, &Listed> {
        let prefix = format!("{folder}/");
        let later = self.files.range(prefix.clone()..);
        later.map_while(|(path, file)| Some((path.strip_prefix(&prefix)?, file))).collect()
    }
}

impl Listed {
    pub fn is(&self, digest: &Digest) -> bool {
        self.size == digest.size
            && self.lfs.as_ref().map_or(self.oid == digest.git, |lfs| lfs.oid == digest.sha256)
    }
}

/// Whether what came is the listed file. An error is the writer's.
async fn receive(mut body: Response, listed: &Listed, writer: &mut impl Write) -> Result<bool> {
    let mut hasher = Hasher::new(listed.size);
    while let Ok(Ok(Some(chunk))) = timeout(PATIENCE, body.chunk()).await {
        hasher.update(&chunk);
        if hasher.size() > listed.size {
            break;
        }
        writer.write_all(&chunk)?;
    }
    Ok(listed.is(&hasher.finish()))
}

/// From `Link: <URL>; rel="next"`.
fn next_page(response: &Response) -> Option<&str> {
    let mut links = header(response, "link")?.split('<').filter_map(|link| link.split_once('>'));
    links.find(|(_, rest)| rest.replace('"', "").contains("rel=next")).map(|(url, _)| url)
}
