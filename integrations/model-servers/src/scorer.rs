//! `scorer.use = "vllm"`: the teacher's log-probs from vLLM's `prompt_logprobs`.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use rlcore::{
    Context, Json, Plugin, Scorer, Segment, Template, TokenLogprobs, ensure_input, token,
};
use serde::{Deserialize, Serialize};
use serde_json::json;
use temper_http::{Fleet, fleet};

use crate::http::{Http, root};

/// How many of the student's tokens make up the text on which the tokenizers are compared.
const PROBE_TOKENS: usize = 128;
const TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    /// Each server, with or without `/v1`.
    urls: Vec<String>,
    /// How long a request waits while no server answers. The run then stops.
    outage_seconds: f64,
    /// The variable, in the environment or in `.env`, that holds the servers' API key.
    token_env: String,
    /// The servers' name for the teacher, if it is not the one that the algorithm has.
    model: Option<String>,
}

struct VllmScorer {
    fleet: Fleet,
    http: Http,
    model: String,
    concurrency: usize,
}

#[derive(Deserialize)]
struct Reply {
    choices: [Choice; 1],
}

#[derive(Deserialize)]
struct Choice {
    prompt_token_ids: Option<Vec<u32>>,
    /// For each token but the first: that token and the likeliest ones, by id.
    prompt_logprobs: Option<Vec<Option<HashMap<u32, Ranked>>>>,
}

#[derive(Deserialize)]
struct Ranked {
    logprob: f32,
    /// From 1.
    rank: usize,
}

rlcore::register!(dyn Scorer, "vllm", Settings);

impl Default for Settings {
    fn default() -> Self {
        Self {
            urls: Vec::new(),
            outage_seconds: 300.0,
            token_env: "VLLM_API_KEY".into(),
            model: None,
        }
    }
}

impl Plugin<dyn Scorer> for Settings {
    fn check(&mut self) -> Result<()> {
        fleet::check(&self.urls, None, self.outage_seconds)?;
        token::check_variable(&self.token_env)
    }

    fn build(self, cx: &Context) -> Result<Box<dyn Scorer>> {
        let temperature = cx.config.sampling.temperature;
        ensure_input!(
            temperature == 1.0,
            "`sampling.temperature` is {temperature}, but vLLM scores a prompt only at 1. Set it to 1"
        );
        Ok(Box::new(VllmScorer {
            fleet: Fleet::new("scorer.vllm", &self.urls, None, self.outage_seconds)?,
            http: Http::new(&self.token_env, token::find(&self.token_env)?)?,
            model: self.model.unwrap_or_else(|| cx.config.model.name.clone()),
            concurrency: cx.config.train.concurrency,
        }))
    }
}

#[async_trait]
impl Scorer for VllmScorer {
    /// The server does not show its vocabulary, so both tokenize a text from all over the student's.
    async fn check(&self, student: &dyn Template) -> Result<()> {
        let ids = Vec::from_iter(student.vocabulary().into_keys());
        let spread = ids.iter().copied().step_by((ids.len() / PROBE_TOKENS).max(1));
        let text = student.parse(&Vec::from_iter(spread))?.content;
        let asked =
            json!({ "prompt": text, "add_special_tokens": false, "return_token_ids": true });
        let theirs = self.complete(asked).await?.prompt_token_ids;
        let theirs = theirs.context("the server does not return token ids. Upgrade vLLM")?;
        ensure_input!(
            theirs == student.encode(&text)?,
            "the teacher {} has another vocabulary: it reads a text as other tokens than the student \
             does. Choose a teacher with the student's tokenizer",
            self.model
        );
        Ok(())
    }

    async fn score(&self, segments: &[&Segment], top_k: usize) -> Result<Vec<Vec<TokenLogprobs>>> {
        let requests = Vec::from_iter(segments.iter().map(|one| self.score_one(one, top_k)));
        stream::iter(requests).buffered(self.concurrency).try_collect().await
    }
}

impl VllmScorer {
    async fn score_one(&self, segment: &Segment, top_k: usize) -> Result<Vec<TokenLogprobs>> {
        let tokens = segment.tokens();
        let asked = json!({ "prompt": tokens, "prompt_logprobs": top_k });
        let mut all = self.complete(asked).await?.prompt_logprobs.unwrap_or_default();
        ensure!(
            all.len() == tokens.len(),
            "the server did not give `prompt_logprobs` for each token"
        );
        let at = |position: usize| {
            let scored = all[position].take().unwrap_or_default();
            let own = scored.get(&tokens[position]).context("the server left a token unscored")?;
            let mut top = Vec::from_iter(scored.iter().filter(|(_, one)| one.rank <= top_k));
            // A map's order would change the rounding of the loss from run to run.
            top.sort_by_key(|(token, one)| (one.rank, **token));
            let top = top.into_iter().map(|(token, one)| (*token, one.logprob)).collect();
            Ok(TokenLogprobs { logprob: own.logprob, top })
        };
        segment.sampled_positions().into_iter().map(at).collect()
    }

    /// vLLM scores a prompt only on the way to sampling a token.
    async fn complete(&self, mut body: Json) -> Result<Choice> {
        (body["model"], body["max_tokens"]) = (self.model.as_str().into(), 1.into());
        let body = &body;
        let attempt = |url: String| async move {
            let request = self.http.post(root(&url), "/v1/completions", body).timeout(TIMEOUT);
            self.http.send(request).await?.read()
        };
        let Reply { choices: [choice] } = self.fleet.call(None, attempt).await?;
        Ok(choice)
    }
}
