//! What the user named, and fetching it into a copy of our own.

use std::path::Path;

use anyhow::{Context, Result};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rlcore::{bad_input, cache, ensure_input, text};
use url::{Position, Url};

use super::git::{self, Git};
use super::github;

pub(super) struct Source {
    pub name: String,
    pub web: Option<String>,
    /// Whether it was given as `OWNER/NAME`.
    pub is_on_github: bool,
    /// What git fetches from.
    url: String,
    is_local: bool,
}

impl Source {
    pub(super) async fn parse(given: &str) -> Result<Self> {
        let given = given.trim();
        if Path::new(given).is_dir() {
            return Self::local(given).await;
        }
        let is_name = |part: &str| {
            !part.is_empty() && !part.starts_with(['.', '-']) && sanitize(part) == part
        };
        let is_on_github = given.split_once('/').is_some_and(|(a, b)| is_name(a) && is_name(b));
        ensure_input!(
            is_on_github || given.contains(':') && !given.starts_with('-'),
            "{given:?} is no folder, no git URL and no OWNER/NAME on GitHub. Check the name"
        );
        let url = if is_on_github { format!("{}/{given}", github::server()) } else { given.into() };
        let (name, web) = describe(&url);
        let name = if is_on_github { given.trim_end_matches(".git").into() } else { name };
        Ok(Self { name, web, is_on_github, url, is_local: false })
    }

    async fn local(given: &str) -> Result<Self> {
        let ask = async |arguments: &[&str]| {
            let printed =
                git::output(git::as_user().arg("-C").arg(given).args(arguments), b"").await?;
            anyhow::Ok(String::from_utf8_lossy(&printed).trim_end_matches('\n').to_owned())
        };
        let found = ask(&["rev-parse", "--absolute-git-dir"]).await;
        let url = found.map_err(|error| bad_input!("{given} is no clone: {error:#}"))?;
        let below = ask(&["rev-parse", "--show-prefix"]).await?;
        ensure_input!(below.is_empty(), "{given} is only a part of a clone. Name its top folder");
        let origin = ask(&["config", "remote.origin.url"]).await.ok().map(|url| describe(&url));
        let folder = Path::new(given).canonicalize()?.to_string_lossy().into_owned();
        let (name, web) =
            origin.filter(|(_, web)| web.is_some()).unwrap_or_else(|| describe(&folder));
        Ok(Self { name, web, is_on_github: false, url, is_local: true })
    }

    /// Our copy, brought up to date, and the commit of `revision`.
    pub(super) async fn fetch(&self, revision: &str) -> Result<(Git, String)> {
        ensure_input!(
            !revision.is_empty()
                && !revision.starts_with(['-', '+'])
                && !revision.contains([':', '*']),
            "--revision is {revision:?}, but must be a branch, a tag or a whole hash"
        );
        let key = blake3::hash(format!("{}\0{revision}", self.url).as_bytes()).to_hex();
        let git = Git { folder: cache::home().join("mine/clones").join(&key[..20]) };
        cache::fill(&git.folder, async {
            git.run(&["init", "-q", "--bare", "--template="]).await.map(drop)
        })
        .await?;
        let mut fetch = git::as_user();
        fetch.env("GIT_DIR", &git.folder).args(["-c", "gc.auto=0", "fetch", "-q", "--no-tags"]);
        // Otherwise our copy stays shallow when the source no longer is.
        fetch.arg(if git.folder.join("shallow").exists() {
            "--unshallow"
        } else {
            "--update-shallow"
        });
        fetch.args(["--no-write-fetch-head", "--", &self.url, &format!("+{revision}:refs/mined")]);
        if let Some(token) = github::token().filter(|_| self.is_on_github) {
            let secret = STANDARD.encode(format!("x-access-token:{token}"));
            fetch.env("GIT_CONFIG_COUNT", "1");
            fetch.env("GIT_CONFIG_KEY_0", format!("http.{}/.extraHeader", github::server()));
            fetch.env("GIT_CONFIG_VALUE_0", format!("Authorization: Basic {secret}"));
        }
        git::output(&mut fetch, b"").await.map_err(|error| self.explain(&error, revision))?;
        let head = git.run(&["rev-parse", "refs/mined^{commit}"]).await;
        let head = head.with_context(|| format!("{} has no commit `{revision}`", self.name))?;
        Ok((git, String::from_utf8_lossy(&head).trim().into()))
    }

    fn explain(&self, error: &anyhow::Error, revision: &str) -> anyhow::Error {
        let said = format!("{error:#}");
        let name = &self.name;
        let lacks_revision = said.contains("couldn't find remote ref");
        if lacks_revision && revision == "HEAD" {
            bad_input!("{name} has no commits on its default branch, so there is nothing to mine")
        } else if lacks_revision {
            bad_input!("{name} has no branch or tag `{revision}`. Check --revision")
        } else if self.is_local {
            bad_input!("cannot read {name}. A partial clone must be made whole first. {said}")
        } else {
            anyhow::anyhow!("cannot fetch {}: {said}", text::without_passwords(&self.url))
        }
    }
}

/// `OWNER/NAME`, and the page of a repository on the web, without any password.
fn describe(given: &str) -> (String, Option<String>) {
    let given = given.trim_end_matches('/').trim_end_matches(".git").trim_end_matches('/');
    let url = remote_url(given);
    // The parts come from the text, since `Url` percent-encodes its path.
    let separators = if url.is_some() { &['/', '\\', ':'][..] } else { &['/', '\\'] };
    let mut parts = given.rsplit(separators).map(sanitize);
    let name = parts.next().filter(|name| !name.is_empty()).unwrap_or_else(|| "repository".into());
    let has_owner = url.as_ref().is_some_and(|url| url.path().matches('/').count() > 1);
    let owner = parts.next().filter(|owner| has_owner && !owner.is_empty());
    let name = format!("{}/{name}", owner.as_deref().unwrap_or("local"));
    (name, url.map(|url| format!("https://{}", &url[Position::BeforeHost..Position::AfterPath])))
}

/// `None` for a local path. Git reads `HOST:PATH` as SSH, unless `HOST` is a drive's letter.
fn remote_url(given: &str) -> Option<Url> {
    let url = match given.split_once(':')? {
        // `TRANSPORT::ADDRESS`
        (_, rest) if rest.starts_with(':') => return remote_url(&rest[1..]),
        (_, rest) if rest.starts_with("//") => Url::parse(given),
        (host, _) if host.len() < 2 || host.contains('/') => return None,
        (host, path) => Url::parse(&format!("ssh://{host}/{path}")),
    };
    url.ok().filter(|url| url.scheme() != "file" && url.path().len() > 1)
}

/// As a part of a task's name.
fn sanitize(name: &str) -> String {
    let name = name.replace(|c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c), "-");
    name.trim_start_matches(['.', '-', '_']).replace("..", "-")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_gives_a_name_and_no_secret() {
        let web = Some("https://example.org/a/b.js".to_owned());
        for url in [
            "https://me:secret@example.org/a/b.js.git/",
            "git@example.org:a/b.js.git",
            "https::https://me:secret@example.org/a/b.js",
        ] {
            assert_eq!(describe(url), ("a/b.js".into(), web.clone()));
        }
        assert_eq!(describe("ssh://me:secret@example.org:22/my repo").0, "local/my-repo");
        for url in ["/home/me/my repo/.git", "file:///srv/my repo.git", r"C:\code\my repo"] {
            assert_eq!(describe(url), ("local/my-repo".into(), None));
        }
    }
}
