//! vLLM's completions, as JSON.

use anyhow::Result;
use rlcore::{
    Completion, Json, Request, Sampling, Seed, Stop, Template, bad_input, ensure_input, token_count,
};
use serde_json::json;

use crate::error::ContextExceeded;
use crate::wire::{field, refuse_others, stop_strings, unsupported};

/// As in OpenAI's API.
const DEFAULT_MAX_TOKENS: usize = 16;

/// A request, checked. Keys that change nothing here, such as `user`, are ignored.
pub(crate) struct CompletionRequest {
    pub model: Option<String>,
    pub request: Request,
    wants_logprobs: bool,
    wants_ids: bool,
    spells_ids: bool,
}

impl CompletionRequest {
    /// What it leaves out is as in `defaults`, and `seed`.
    pub fn parse(
        body: Json,
        defaults: &Sampling,
        seed: Seed,
        template: &dyn Template,
    ) -> Result<Self> {
        let parsed =
            Self::read(&body, defaults, seed, template).map_err(|why| bad_input!("{why}"))?;
        let Request { ids, sampling, .. } = &parsed.request;
        ensure_input!(!ids.is_empty(), "`prompt` is empty");
        ensure_input!(sampling.max_new_tokens > 0, "`max_tokens` must be at least 1");
        ensure_input!(sampling.temperature >= 0.0, "`temperature` must be at least 0");
        ensure_input!(
            sampling.top_p > 0.0 && sampling.top_p <= 1.0,
            "`top_p` must be above 0 and at most 1"
        );
        let (prompt, context) = (ids.len(), template.context_len());
        if sampling.max_new_tokens > context.saturating_sub(prompt) {
            let count = token_count(prompt, context);
            let error = bad_input!(
                "it is {context} tokens, and the prompt has {count}. Lower `max_tokens`"
            );
            return Err(error.context(ContextExceeded));
        }
        Ok(parsed)
    }

    /// The reply's `choices` and `usage`.
    pub fn response(&self, completion: &Completion, template: &dyn Template) -> Result<Json> {
        let (Completion { ids, logprobs, stop, .. }, request) = (completion, &self.request);
        let whole = template.parse(ids)?.content;
        let text = request.sampling.cut_at_stop(&whole).unwrap_or(&whole);
        let matched =
            request.sampling.stop.iter().find(|one| whole[text.len()..].starts_with(*one));
        let (finish_reason, stop_reason) = match stop {
            Stop::Length => ("length", None),
            Stop::Repetition => ("repetition", Some("repetition_detected")),
            _ => ("stop", matched.map(String::as_str)),
        };
        let mut choice = json!({
            "index": 0,
            "text": text,
            "logprobs": null,
            "finish_reason": finish_reason,
            "stop_reason": stop_reason,
            "prompt_token_ids": self.wants_ids.then_some(&request.ids),
            "token_ids": self.wants_ids.then_some(ids),
        });
        if self.wants_logprobs {
            let spell = |id: &u32| {
                if self.spells_ids {
                    Ok(format!("token_id:{id}"))
                } else {
                    template.parse(&[*id]).map(|message| message.content)
                }
            };
            let tokens = ids.iter().map(spell).collect::<Result<Vec<_>>>()?;
            choice["logprobs"] = json!({ "tokens": tokens, "token_logprobs": logprobs });
        }
        let usage = json!({
            "prompt_tokens": request.ids.len(),
            "completion_tokens": ids.len(),
            "total_tokens": request.ids.len() + ids.len(),
        });
        Ok(json!({ "choices": [choice], "usage": usage }))
    }

    fn read(
        body: &Json,
        defaults: &Sampling,
        seed: Seed,
        template: &dyn Template,
    ) -> Result<Self, String> {
        let numbers = [("n", 1), ("repetition_penalty", 1), ("min_p", 0), ("min_tokens", 0)];
        let off = ["stream", "echo", "use_beam_search", "include_stop_str_in_output"];
        let unset = ["prompt_logprobs", "allowed_token_ids", "structured_outputs", "suffix"];
        refuse_others(body, unsupported())?;
        refuse_others(body, [("response_format", json!({ "type": "text" }))])?;
        refuse_others(body, numbers.map(|(key, value)| (key, json!(value))))?;
        refuse_others(body, off.map(|key| (key, json!(false))))?;
        refuse_others(body, unset.map(|key| (key, Json::Null)))?;
        let ids = match body["prompt"].as_str() {
            Some(text) => template.encode(text).map_err(|error| format!("`prompt`: {error:#}"))?,
            None => field(body, "prompt")?.ok_or("`prompt` is missing")?,
        };
        let mut sampling = defaults.clone();
        sampling.max_new_tokens = field(body, "max_tokens")?.unwrap_or(DEFAULT_MAX_TOKENS);
        sampling.temperature = field(body, "temperature")?.unwrap_or(sampling.temperature);
        sampling.top_p = field(body, "top_p")?.unwrap_or(sampling.top_p);
        sampling.top_k =
            if body["top_k"] == -1 { 0 } else { field(body, "top_k")?.unwrap_or(sampling.top_k) };
        sampling.stop = stop_strings(body)?;
        sampling.ignore_stop_tokens = field(body, "ignore_eos")?.unwrap_or(false);
        // The sampler keeps a counter for each period, so a limit out of reach is turned off.
        let repeated = field(body, "max_repeated_tokens")?;
        sampling.max_repeated_tokens =
            repeated.filter(|limit| *limit <= sampling.max_new_tokens).unwrap_or(0);

        let honoured =
            if sampling.ignore_stop_tokens { Vec::new() } else { template.stop_tokens() };
        let requested: Vec<u32> = field(body, "stop_token_ids")?.unwrap_or_default();
        if let Some(id) = requested.iter().find(|id| !honoured.contains(id)) {
            return Err(format!("`stop_token_ids` has {id}, but only the model's own end a reply"));
        }
        let logprobs: Option<u32> = field(body, "logprobs")?;
        if logprobs.is_some_and(|alternatives| alternatives > 1) {
            return Err("`logprobs` must be 0 or 1, since only the sampled token is listed".into());
        }
        let seed = field::<i64>(body, "seed")?.map_or(seed, |seed| Seed(seed.cast_unsigned()));
        Ok(Self {
            model: field(body, "model")?,
            request: Request::new(ids, sampling, seed),
            wants_logprobs: logprobs.is_some(),
            wants_ids: field(body, "return_token_ids")?.unwrap_or(false),
            spells_ids: field(body, "return_tokens_as_token_ids")?.unwrap_or(false),
        })
    }
}
