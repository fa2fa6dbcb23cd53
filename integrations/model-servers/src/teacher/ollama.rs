//! Ollama's own chat route. Its OpenAI route cannot ask for a context, and cuts a prompt that does
//! not fit the default one without saying so.

use rlcore::Json;
use serde_json::json;

use super::{NEWER_LIMIT_KEY, TOKEN_BYTES};

/// Ollama's least default. Each change of the context loads the model again, so it grows by doubling.
pub(super) const MIN_CONTEXT: usize = 4096;
/// The keys that are `options` there.
const OPTIONS: [&str; 8] = [
    "temperature",
    "top_p",
    "top_k",
    "min_p",
    "seed",
    "stop",
    "frequency_penalty",
    "presence_penalty",
];

/// The context that a request in OpenAI's form needs.
pub(super) fn context_for(request: &Json) -> usize {
    let prompt = request["messages"].to_string().len().div_ceil(TOKEN_BYTES);
    let needed = prompt.saturating_add(limit(request).as_u64().unwrap_or_default() as usize);
    needed.checked_next_power_of_two().unwrap_or(needed)
}

/// `request` in Ollama's form. Keys that it does not know go with it, so `oai.extra` may hold its own.
pub(super) fn request(request: &Json, context: usize) -> Json {
    let mut native = json!({ "stream": false, "truncate": false, "shift": false });
    let mut options = json!({ "num_ctx": context, "num_predict": limit(request) });
    for (key, value) in request.as_object().into_iter().flatten() {
        match key.as_str() {
            "max_tokens" | NEWER_LIMIT_KEY => {}
            "options" => {
                let own = value.as_object().into_iter().flatten();
                own.for_each(|(key, value)| options[key] = value.clone());
            }
            "response_format" => {
                native["format"] =
                    value.pointer("/json_schema/schema").unwrap_or(&json!("json")).clone();
            }
            "reasoning_effort" if value == "none" => native["think"] = false.into(),
            "reasoning_effort" => native["think"] = value.clone(),
            _ if OPTIONS.contains(&key.as_str()) => options[key] = value.clone(),
            _ => native[key] = value.clone(),
        }
    }
    native["options"] = options;
    native
}

/// Its response in OpenAI's form. An error is read as it is.
pub(super) fn response(body: &str) -> String {
    let native: Json = serde_json::from_str(body).unwrap_or_default();
    if !native["message"].is_object() {
        return body.into();
    }
    // It gives no reason where it has ended a reply that repeats itself.
    let finish = if native["done_reason"] == "stop" { "stop" } else { "length" };
    let message = json!({ "content": native["message"]["content"], "reasoning": native["message"]["thinking"] });
    let usage = json!({ "prompt_tokens": native["prompt_eval_count"], "completion_tokens": native["eval_count"] });
    json!({ "choices": [{ "message": message, "finish_reason": finish }], "usage": usage })
        .to_string()
}

fn limit(request: &Json) -> &Json {
    request.get("max_tokens").unwrap_or(&request[NEWER_LIMIT_KEY])
}

#[test]
fn a_reply_with_no_reason_for_its_end_is_truncated() {
    for (reason, finish) in [(json!("stop"), "stop"), (Json::Null, "length")] {
        let native = json!({ "message": { "content": "a a a" }, "done_reason": reason });
        let read: Json = response(&native.to_string()).parse().unwrap();
        assert_eq!(read["choices"][0]["finish_reason"], finish);
    }
}
