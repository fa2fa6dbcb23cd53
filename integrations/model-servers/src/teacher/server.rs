//! HTTP requests to the teacher. The key goes out in a header, and is redacted from responses.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use reqwest::{Client, RequestBuilder, Url};
use rlcore::config::Oai;
use rlcore::text::excerpt;
use rlcore::{Json, bad_input};
use serde_json::json;
use temper_http::is_loopback;
use tokio::net::TcpStream;
use tokio::sync::OnceCell;

use super::response::{self, Failure, Kind};
use super::{Reply, ollama};

const MAX_BODY_MIB: usize = 8;
const UNLOAD_TIMEOUT: Duration = Duration::from_secs(60);
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);
const OLLAMA_PORT: u16 = 11434;
const OLLAMA_FINGERPRINT: &str = "\"fp_ollama\"";
/// A shorter key would match by chance.
const SHORTEST_KEY: usize = 4;
/// A key of plain words, such as `anything`, is a placeholder unless it is this long.
const LONGEST_PLACEHOLDER: usize = 19;

pub(super) struct Server {
    /// For messages.
    pub name: String,
    /// Without a slash at the end of its path.
    base: Url,
    http: Client,
    key: Option<String>,
    /// Whether it has Ollama's own routes, once that is known.
    is_ollama: OnceCell<bool>,
    /// The longest context that Ollama has been asked for.
    context: AtomicUsize,
}

struct Response {
    status: u16,
    retry_after: Option<Duration>,
    body: String,
}

impl Server {
    pub fn new(settings: &Oai, key: Option<String>) -> Result<Self> {
        let base = parse_base(&settings.base_url).ok_or_else(|| {
            bad_input!(
                "`oai.base_url` (OAI_BASE_URL) is `{}`, but must be like http://localhost:11434/v1",
                excerpt(&settings.base_url)
            )
        })?;
        let headers = temper_http::bearer(Oai::KEY_VARIABLE, key.as_deref())?;
        let timeout = Duration::from_secs_f64(settings.timeout_seconds);
        let http = temper_http::client(|builder| {
            let builder = builder.default_headers(headers.clone()).timeout(timeout);
            if is_loopback(&base) { builder.no_proxy() } else { builder }
        })?;
        Ok(Self {
            name: base.to_string(),
            base,
            http,
            key: key.filter(|key| key.len() >= SHORTEST_KEY),
            is_ollama: OnceCell::new(),
            context: ollama::MIN_CONTEXT.into(),
        })
    }

    /// The reply, with the tokens that the server counted.
    pub async fn chat(&self, body: &Json) -> Result<(Reply, Option<u64>), Failure> {
        let Response { status, retry_after, body } = self.post_chat(body).await?;
        let redacted = response::read(status, retry_after, &self.redact(&body));
        // Redacting a placeholder from a reply would only spoil a problem.
        if redacted.is_ok() && self.key.as_deref().is_some_and(is_placeholder) {
            return response::read(status, retry_after, &body);
        }
        redacted
    }

    /// Ollama is known by its usual port, or else by its first reply, which is then asked for again.
    async fn post_chat(&self, body: &Json) -> Result<Response, Failure> {
        let may_be_ollama = self.is_ollama.initialized() || self.base.port() == Some(OLLAMA_PORT);
        if !may_be_ollama || !self.is_ollama().await? {
            let path = format!("{}/chat/completions", self.base.path().trim_end_matches('/'));
            let response = self.send(self.http.post(self.url(&path)).json(body)).await?;
            if !response.body.contains(OLLAMA_FINGERPRINT) || !self.is_ollama().await? {
                return Ok(response);
            }
        }
        let needed = ollama::context_for(body);
        let context = self.context.fetch_max(needed, Ordering::Relaxed).max(needed);
        let post = self.http.post(self.url(&format!("{}/api/chat", self.root())));
        let response = self.send(post.json(&ollama::request(body, context))).await?;
        Ok(Response { body: ollama::response(&response.body), ..response })
    }

    /// A proxy may pass on Ollama's replies, and have none of its routes.
    async fn is_ollama(&self) -> Result<bool, Failure> {
        let ask = async || {
            let url = self.url(&format!("{}/api/version", self.root()));
            let Response { body, .. } = self.send(self.http.get(url)).await?;
            Ok(serde_json::from_str::<Json>(&body).is_ok_and(|json| json["version"].is_string()))
        };
        self.is_ollama.get_or_try_init(ask).await.copied()
    }

    fn root(&self) -> &str {
        self.base.path().trim_end_matches("/v1").trim_end_matches('/')
    }

    pub async fn unload(&self, model: &str) -> Result<()> {
        let root = self.root();
        let ask = async |request| {
            let response = self.send(request).await.map_err(|failure| anyhow!(failure.message))?;
            let Response { status, body, .. } = response;
            ensure!(status == 200, "{status}: {}", excerpt(&self.redact(&body)));
            Ok(serde_json::from_str::<Json>(&body).unwrap_or_default())
        };
        let is_ours = |loaded: &Json| {
            let name = loaded["name"].as_str().unwrap_or_default();
            name.trim_end_matches(":latest").eq_ignore_ascii_case(model.trim_end_matches(":latest"))
        };
        let unload = async {
            let body = json!({ "model": model, "keep_alive": 0 });
            ask(self.http.post(self.url(&format!("{root}/api/generate"))).json(&body)).await?;
            // It replies before the memory is free.
            loop {
                let running = ask(self.http.get(self.url(&format!("{root}/api/ps")))).await?;
                if !running["models"].as_array().is_some_and(|models| models.iter().any(is_ours)) {
                    return Ok(());
                }
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        };
        let unloaded = tokio::time::timeout(UNLOAD_TIMEOUT, unload).await;
        unloaded
            .unwrap_or_else(|_| Err(anyhow!("it is still in use")))
            .with_context(|| format!("{} did not unload {model} as Ollama would", self.name))
    }

    pub async fn is_listening(&self) -> bool {
        let host = self.base.host_str().zip(self.base.port_or_known_default());
        let Some((host, port)) = host else { return false };
        let connected = TcpStream::connect(format!("{host}:{port}"));
        tokio::time::timeout(PROBE_TIMEOUT, connected).await.is_ok_and(|stream| stream.is_ok())
    }

    pub fn is_local_ollama(&self) -> bool {
        is_loopback(&self.base) && self.base.port() == Some(OLLAMA_PORT)
    }

    pub fn is_openrouter(&self) -> bool {
        self.base.host_str() == Some("openrouter.ai")
    }

    /// JSON may spell a slash in two ways.
    fn redact(&self, body: &str) -> String {
        let spellings = self.key.iter().flat_map(|key| [key.replace('/', "\\/"), key.clone()]);
        spellings.fold(body.into(), |body, key| body.replace(&key, "[key]"))
    }

    fn url(&self, path: &str) -> Url {
        let mut url = self.base.clone();
        url.set_path(path);
        url
    }

    async fn send(&self, request: RequestBuilder) -> Result<Response, Failure> {
        let response = request.send().await.map_err(transport_failure)?;
        let status = response.status().as_u16();
        let retry_after = temper_http::retry_after(response.headers());
        let body = temper_http::body_within(response, MAX_BODY_MIB).await;
        let Some(bytes) = body.map_err(transport_failure)? else {
            let message = format!("the reply is larger than the limit of {MAX_BODY_MIB} MiB");
            return Err(Failure { kind: Kind::Rejected, message });
        };
        let body = rlcore::text::decode(&bytes);
        Ok(Response { status, retry_after, body })
    }
}

fn transport_failure(error: reqwest::Error) -> Failure {
    let kind = if error.is_connect() {
        Kind::Unreachable
    } else if error.is_timeout() {
        let message = "no reply within `oai.timeout_seconds`".into();
        return Failure { kind: Kind::Broken, message };
    } else {
        Kind::Transient { retry_after: None }
    };
    Failure { kind, message: excerpt(&anyhow!(error).root_cause().to_string()) }
}

/// People paste the server's root, or the whole route.
fn parse_base(text: &str) -> Option<Url> {
    let mut url = temper_http::parse_url(text.trim())?;
    let path = match url.path().trim_end_matches('/') {
        "" => "/v1",
        path => path.trim_end_matches("/chat/completions"),
    };
    let path = path.to_owned();
    url.set_path(&path);
    Some(url)
}

fn is_placeholder(key: &str) -> bool {
    let is_word = key.chars().all(|c| c.is_ascii_alphabetic() || c == '-');
    key.len() <= LONGEST_PLACEHOLDER && (is_word || key.chars().all(|c| c.is_ascii_digit()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_read_as_people_paste_them() {
        for (given, meant) in [
            ("http://localhost:11434", "http://localhost:11434/v1"),
            (" HTTP://localhost:8080/v1/ ", "http://localhost:8080/v1"),
            ("https://a.example/api/v1/chat/completions", "https://a.example/api/v1"),
            ("https://a.example/x?api-version=1", "https://a.example/x?api-version=1"),
        ] {
            assert_eq!(parse_base(given).unwrap().as_str(), meant);
        }
        assert_eq!(["localhost:11434", "ftp://a.example", ""].map(parse_base), [None, None, None]);
    }
}
