//! The `oai` table: a teacher behind an OpenAI-compatible API.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use url::Url;

use crate::{Json, token};

/// Where the teacher is, and how it is asked. Its key is no setting, so that nothing stores it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Oai {
    /// The teacher's URL, up to `/chat/completions`, without credentials. `OAI_BASE_URL` sets it.
    /// The key goes only in `OAI_API_KEY`.
    pub base_url: String,
    /// The model's name on that server. `OAI_MODEL` sets it.
    pub model: String,
    /// The limit on a reply, its reasoning included.
    pub max_tokens: usize,
    /// The teacher's temperature. It is left out for a model that refuses it.
    pub temperature: f64,
    /// The strictest form of reply to ask for. A server that refuses one is asked for the next.
    pub format: Format,
    /// The limit on one request.
    pub timeout_seconds: f64,
    /// A teacher that is silent for this long is given up, once no problem is left in stock.
    pub outage_seconds: f64,
    /// Prompt and reply tokens for the whole run, resumes included; 0 is no limit. Requests in
    /// flight may pass it. Each teacher of a mix has this much.
    pub token_budget: u64,
    /// Further fields of each request, as in `{ reasoning_effort = "low" }`.
    pub extra: serde_json::Map<String, Json>,
}

/// The `oai.format` key. A server that refuses one is asked for the next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Format {
    /// JSON that the server holds to a schema.
    #[default]
    Schema,
    /// Any JSON object.
    Json,
    /// Free text.
    Text,
}

impl Oai {
    /// The variable that holds the key.
    pub const KEY_VARIABLE: &str = "OAI_API_KEY";

    /// The key from the environment, or else from the working folder's `.env`.
    pub fn key() -> Result<Option<String>> {
        token::find(Self::KEY_VARIABLE)
    }

    pub(super) fn has_credentials(&self) -> bool {
        let scheme = if self.base_url.contains("://") { "" } else { "http://" };
        let Ok(url) = Url::parse(&format!("{scheme}{}", self.base_url).to_lowercase()) else {
            return self.base_url.contains(['@', '=']);
        };
        !url.username().is_empty()
            || url.password().is_some()
            || url.query_pairs().any(|(name, _)| name.ends_with("key") || name.ends_with("token"))
    }
}

impl Default for Oai {
    fn default() -> Self {
        Self {
            base_url: "http://localhost:11434/v1".into(),
            model: "qwen2.5:14b".into(),
            // With our prompts, this fits the 4096 tokens of context that servers often default to.
            max_tokens: 3072,
            temperature: 0.8,
            format: Format::Schema,
            timeout_seconds: 600.0,
            outage_seconds: 1800.0,
            token_budget: 0,
            extra: serde_json::Map::new(),
        }
    }
}
