//! Commits: asking how each file is to travel, and then naming them all in one request.

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::Method;
use reqwest::header::CONTENT_TYPE;
use rlcore::{Json, ensure_input};
use serde::Deserialize;
use serde_json::json;

use crate::client::parse;
use crate::content::Content;
use crate::lfs;
use crate::repo::{MAIN, Repo};

const FILES_PER_QUESTION: usize = 256;
/// From these the Hub tells text from binary.
const SAMPLE_BYTES: u64 = 512;

pub(crate) enum Change<'a> {
    /// A file that travels in the commit.
    Inline(&'a str, &'a Content),
    /// A file that the storage holds already.
    Stored(&'a str, &'a Content),
    Delete(&'a str),
}

#[derive(Deserialize)]
struct Modes {
    files: Vec<Mode>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Mode {
    path: String,
    upload_mode: String,
    #[serde(default)]
    should_ignore: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Committed {
    commit_oid: String,
}

impl Repo<'_> {
    /// Stores the large files, and gives a change for each file in order.
    pub async fn stage<'a>(&self, files: &[(&'a str, &'a Content)]) -> Result<Vec<Change<'a>>> {
        let (mut changes, mut large) = (Vec::new(), Vec::new());
        for batch in files.chunks(FILES_PER_QUESTION) {
            let modes = self.modes(batch).await.map_err(|error| self.explain("write", error))?;
            for &(path, content) in batch {
                let mode = modes.iter().find(|mode| mode.path == path);
                let mode = mode.with_context(|| format!("the Hub gave no answer for {path}"))?;
                ensure_input!(
                    !mode.should_ignore,
                    "the .gitignore of {self} would drop {path}. Remove that rule, or the file"
                );
                ensure_input!(
                    !path.split('/').any(|part| part == ".cache"),
                    "the Hub takes nothing named .cache. Rename or remove {path}"
                );
                // The storage takes no empty file.
                if mode.upload_mode == "lfs" && content.digest.size > 0 {
                    large.push((path, content));
                    changes.push(Change::Stored(path, content));
                } else {
                    changes.push(Change::Inline(path, content));
                }
            }
        }
        lfs::store(self, &large).await.map_err(|error| self.explain("write", error))?;
        Ok(changes)
    }

    /// The new commit. The Hub refuses it unless the branch is still at `parent`, so nobody's push
    /// is overwritten unseen.
    pub async fn commit(
        &self,
        parent: &str,
        summary: &str,
        changes: &[Change<'_>],
    ) -> Result<String> {
        let header = json!({ "summary": summary, "description": "", "parentCommit": parent });
        let mut body = format!("{}\n", json!({ "key": "header", "value": header }));
        for change in changes {
            let (key, value) = change.line()?;
            body += &format!("{}\n", json!({ "key": key, "value": value }));
        }
        let (url, size) = (self.api(&["commit", MAIN]), body.len() as u64);
        let sent = self.hub.send(Method::POST, url, size, |request| {
            Ok(request.header(CONTENT_TYPE, "application/x-ndjson").body(body.clone()))
        });
        let response = sent.await.map_err(|error| self.explain("write", error))?;
        Ok(parse::<Committed>(response).await?.commit_oid)
    }

    async fn modes(&self, files: &[(&str, &Content)]) -> Result<Vec<Mode>> {
        let describe = |(path, content): &(&str, &Content)| {
            let sample = BASE64_STANDARD.encode(content.read(SAMPLE_BYTES)?);
            Ok(json!({ "path": path, "size": content.digest.size, "sample": sample }))
        };
        let body = json!({ "files": files.iter().map(describe).collect::<Result<Vec<_>>>()? });
        let response = self.hub.post(self.api(&["preupload", MAIN]), &body).await?;
        Ok(parse::<Modes>(response).await?.files)
    }
}

impl Change<'_> {
    pub fn inline_bytes(&self) -> u64 {
        match self {
            Self::Inline(_, content) => content.digest.size,
            Self::Stored(..) | Self::Delete(_) => 0,
        }
    }

    fn line(&self) -> Result<(&'static str, Json)> {
        Ok(match self {
            Self::Inline(path, content) => {
                let content = BASE64_STANDARD.encode(content.read(u64::MAX)?);
                ("file", json!({ "path": path, "encoding": "base64", "content": content }))
            }
            Self::Stored(path, Content { digest, .. }) => {
                let (oid, size) = (&digest.sha256, digest.size);
                ("lfsFile", json!({ "path": path, "algo": "sha256", "oid": oid, "size": size }))
            }
            Self::Delete(path) => ("deletedFile", json!({ "path": path })),
        })
    }
}
