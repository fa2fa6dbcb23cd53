//! Pull requests and issues, from GitHub's REST API.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, anyhow, bail};
use futures::stream::{self, Stream, StreamExt, TryStreamExt};
use reqwest::{Response, redirect};
use rlcore::{BadInput, Json, bad_input, text};
use temper_http::AttemptError;

use super::history;
use crate::Candidate;
use crate::pattern::pattern;

const ATTEMPTS: usize = 7;
/// The primary limit is lifted within an hour.
const LONGEST_WAIT: Duration = Duration::from_secs(3700);
const TOKEN_ADVICE: &str = "Set GITHUB_TOKEN to a token that may read it";

// Comments and code, in which a template has its example. GitHub closes nothing that they name.
pattern!(IGNORED, r"(?s)<!--.*?(-->|\z)|```.*?(```|\z)|`[^`\n]*`");
pattern!(
    CLOSES,
    r"(?i)\b(?:close[sd]?|fix(?:e[sd])?|resolve[sd]?):?\s+",
    r"(?:https?://[^/\s]+/)?([\w.-]+/[\w.-]+)?(?:#|/issues/)(\d+)"
);

pub(super) struct GitHub {
    client: reqwest::Client,
    name: String,
    /// Of the repository.
    url: String,
}

/// Where clones come from. GitHub Actions sets this variable, as it does the others.
pub(super) fn server() -> String {
    variable("GITHUB_SERVER_URL").unwrap_or_else(|| "https://github.com".into())
}

pub(super) fn token() -> Option<String> {
    variable("GITHUB_TOKEN").or_else(|| variable("GH_TOKEN"))
}

impl GitHub {
    pub(super) fn new(name: &str) -> Result<Self> {
        let api = variable("GITHUB_API_URL").unwrap_or_else(|| "https://api.github.com".into());
        let headers = temper_http::bearer("GITHUB_TOKEN", token().as_deref())?;
        let client = temper_http::client(|builder| {
            // A renamed repository redirects. reqwest drops the token if that leaves the host.
            let builder = builder.redirect(redirect::Policy::default());
            builder.default_headers(headers.clone()).timeout(Duration::from_secs(60))
        })?;
        Ok(Self { client, name: name.into(), url: format!("{api}/repos/{name}") })
    }

    /// Newest first, and with no `base` yet. A page is asked for only when it is reached.
    pub(super) fn merged(&self) -> impl Stream<Item = Result<Candidate>> + Send {
        self.list("pulls?state=closed&sort=created&direction=desc&".into()).try_filter_map(
            async |pull| {
                let number = pull["number"].as_u64().filter(|_| pull["merged_at"].is_string());
                Ok(number.map(|number| Candidate {
                    name: number.to_string(),
                    base: None,
                    fixed: string(&pull["merge_commit_sha"]),
                    title: string(&pull["title"]),
                    body: string(&pull["body"]),
                    number: Some(number),
                }))
            },
        )
    }

    /// Oldest first.
    pub(super) async fn commit_titles(&self, number: u64) -> Result<Vec<String>> {
        let title = |one: Json| history::split(&string(&one["commit"]["message"])).0.to_owned();
        self.list(format!("pulls/{number}/commits?")).map_ok(title).try_collect().await
    }

    /// The title and text of the first issue of this repository that `message` says it closes.
    pub(super) async fn closed_by(&self, message: &str) -> Result<Option<(String, String)>> {
        let message = IGNORED.replace_all(message, "");
        let ours = CLOSES.captures_iter(&message).filter(|found| {
            found.get(1).is_none_or(|name| name.as_str().eq_ignore_ascii_case(&self.name))
        });
        for number in Vec::from_iter(ours.take(3).map(|found| found[2].to_owned())) {
            let issue = self.get(&format!("issues/{number}")).await?;
            if let Some((issue, _)) = issue.filter(|(issue, _)| issue["pull_request"].is_null()) {
                return Ok(Some((string(&issue["title"]), string(&issue["body"]))));
            }
        }
        Ok(None)
    }

    /// Pages are counted and their links not followed, so the token goes nowhere else.
    fn list(&self, path: String) -> impl Stream<Item = Result<Json>> + Send {
        let pages = stream::try_unfold(Some(1), move |page| {
            let path = page.map(|page| format!("{path}per_page=100&page={page}"));
            async move {
                let Some(path) = path else { return anyhow::Ok(None) };
                let missing = || bad_input!("GitHub does not show {}. {TOKEN_ADVICE}", self.name);
                let (items, has_more) = self.get(&path).await?.ok_or_else(missing)?;
                let Json::Array(items) = items else { bail!("GitHub gave no list for {path}") };
                Ok(Some((items, page.filter(|_| has_more).map(|page: u32| page + 1))))
            }
        });
        pages.map_ok(|items| stream::iter(items).map(Ok)).try_flatten()
    }

    /// The body and whether another page follows, or `None` if there is no such thing.
    async fn get(&self, path: &str) -> Result<Option<(Json, bool)>> {
        let mut attempts = 0;
        let result = temper_http::retry(ATTEMPTS, || {
            attempts += 1;
            self.attempt(path, attempts == ATTEMPTS)
        });
        result.await.map_err(|error| {
            if error.is::<BadInput>() {
                return error;
            }
            anyhow!("GitHub's API fails: {error:#}. Try again, or give a git URL to do without it")
        })
    }

    /// GitHub reports a rate limit as a 403 too, and its end in headers of its own.
    async fn attempt(
        &self,
        path: &str,
        is_last: bool,
    ) -> Result<Option<(Json, bool)>, AttemptError> {
        let request = self.client.get(format!("{}/{path}", self.url));
        let request = request.header("X-GitHub-Api-Version", "2022-11-28");
        let sent = request.header("Accept", "application/vnd.github+json").send().await;
        let response = sent.map_err(|error| AttemptError::Down(error.into()))?;
        if response.status().is_success() {
            let has_more = header(&response, "link").contains("rel=\"next\"");
            return Ok(Some((response.json().await.context("its body is no JSON")?, has_more)));
        }
        let status = response.status().as_u16();
        let wait = temper_http::retry_after(response.headers()).or(until_reset(&response));
        let body = text::excerpt(&response.text().await.unwrap_or_default());
        let is_limited =
            status == 429 || status == 403 && (wait.is_some() || body.contains("rate limit"));
        if [404, 410].contains(&status) {
            Ok(None)
        } else if is_limited && !is_last {
            let wait = wait.unwrap_or(Duration::from_secs(60)).min(LONGEST_WAIT);
            let hint = if token().is_none() { ". GITHUB_TOKEN would raise it" } else { "" };
            tracing::warn!("waiting {} s for GitHub's rate limit{hint}", wait.as_secs());
            Err(AttemptError::Busy(wait))
        } else if is_limited || status >= 500 {
            Err(AttemptError::Down(anyhow!("{status} {body}")))
        } else {
            Err(bad_input!("GitHub refuses {}: {status} {body}. {TOKEN_ADVICE}", self.name).into())
        }
    }
}

/// How long the primary rate limit lasts, if it is used up.
fn until_reset(response: &Response) -> Option<Duration> {
    let number = |name| header(response, name).parse::<u64>().ok();
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    let reset = number("x-ratelimit-reset").filter(|_| number("x-ratelimit-remaining") == Some(0));
    reset.map(|at| Duration::from_secs(at.saturating_sub(now) + 1))
}

fn header<'a>(response: &'a Response, name: &str) -> &'a str {
    response.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

fn string(value: &Json) -> String {
    value.as_str().unwrap_or_default().replace('\r', "")
}

fn variable(name: &str) -> Option<String> {
    let value = std::env::var(name).ok()?;
    Some(value.trim().trim_end_matches('/').to_owned()).filter(|value| !value.is_empty())
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn no_limit_is_waited_out_after_the_last_attempt() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            for attempt in 1..=ATTEMPTS {
                let (mut stream, _) = listener.accept().unwrap();
                BufReader::new(&stream)
                    .lines()
                    .map(|line| line.unwrap())
                    .find(String::is_empty)
                    .unwrap();
                let seconds = if attempt == ATTEMPTS { 3600 } else { 0 };
                let reply = format!(
                    "HTTP/1.1 429 Too Many Requests\r\nretry-after: {seconds}\r\n\
                     content-length: 0\r\nconnection: close\r\n\r\n"
                );
                stream.write_all(reply.as_bytes()).unwrap();
            }
        });
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        let github = GitHub { client, name: "a/b".into(), url };
        let asked = tokio::time::timeout(Duration::from_secs(60), github.get("issues/1")).await;
        assert!(asked.unwrap().unwrap_err().to_string().contains("fails: 429"));
    }
}
