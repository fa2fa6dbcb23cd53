//! OpenAI's chat completions, as JSON.

use std::collections::BTreeMap;

use rlcore::{Grammar, Json, Message, Sampling};
use serde::Deserialize;
use serde_json::json;

/// The most keys and values in a body, besides token ids. Parsed, each takes a hundred bytes or more.
const MAX_VALUES: usize = 100_000;
pub(crate) const MAX_BODY_MIB: usize = 16;
const MAX_CHOICES: usize = 128;

/// A request, checked. Keys that change nothing here, such as `model` and `user`, are ignored.
#[derive(Clone)]
pub(crate) struct ChatRequest {
    pub messages: Vec<Message>,
    pub tools: Vec<Json>,
    /// Whether the reply must call one of the tools.
    pub must_call: bool,
    /// How many replies are wanted.
    pub n: usize,
    pub logprobs: bool,
    /// From `response_format`.
    pub grammar: Option<Grammar>,
    pub chat_template_kwargs: BTreeMap<String, Json>,
    pub stream: bool,
    pub streams_usage: bool,
    pub max_tokens: Option<usize>,
    pub stop: Vec<String>,
    pub temperature: Option<f64>,
    pub top_p: Option<f64>,
    pub seed: Option<u64>,
    pub body_bytes: usize,
}

/// A reply, with what the API says about it.
pub(crate) struct ChatResponse {
    pub message: Message,
    pub truncated: bool,
    pub prompt_tokens: usize,
    pub completion_tokens: usize,
    /// Each sampled token's text and log-prob, if they were asked for.
    pub logprobs: Option<Vec<(String, f32)>>,
}

impl ChatRequest {
    /// An error is a sentence for the client.
    pub fn parse(body: &[u8]) -> Result<Self, String> {
        let body_bytes = body.len();
        let body = object(body, 0)?;
        refuse_others(&body, unsupported().into_iter().chain([("top_logprobs", json!(0))]))?;
        let mut tools: Vec<Json> = field(&body, "tools")?.unwrap_or_default();
        let choice = &body["tool_choice"];
        let must_call = choice == "required" || choice.is_object();
        if choice == "none" {
            tools.clear();
        } else if choice.is_object() {
            tools.retain(|tool| tool["function"]["name"] == choice["function"]["name"]);
        } else if !(must_call || choice.is_null() || choice == "auto") {
            return Err("`tool_choice` must be auto, none, required or a function".into());
        }
        let listed: Vec<Json> = field(&body, "messages")?.unwrap_or_default();
        let read =
            |(index, one)| message(one).map_err(|what| format!("`messages[{index}]`: {what}"));
        let chat_request = Self {
            messages: listed.iter().enumerate().map(read).collect::<Result<_, _>>()?,
            tools,
            must_call,
            n: field(&body, "n")?.unwrap_or(1),
            logprobs: field(&body, "logprobs")?.unwrap_or(false),
            grammar: grammar(&body["response_format"])?,
            chat_template_kwargs: field(&body, "chat_template_kwargs")?.unwrap_or_default(),
            stream: field(&body, "stream")?.unwrap_or(false),
            streams_usage: body["stream_options"]["include_usage"] == true,
            max_tokens: field(&body, "max_completion_tokens")?.or(field(&body, "max_tokens")?),
            stop: stop_strings(&body)?,
            temperature: field(&body, "temperature")?,
            top_p: field(&body, "top_p")?,
            seed: field::<i64>(&body, "seed")?.map(i64::cast_unsigned),
            body_bytes,
        };
        chat_request.check().map_err(String::from)?;
        Ok(chat_request)
    }

    /// Lays the limits that the client asks for over `sampling`. It may not raise them.
    pub fn limit(&self, sampling: &mut Sampling) {
        sampling.max_new_tokens =
            sampling.max_new_tokens.min(self.max_tokens.unwrap_or(usize::MAX));
        sampling.stop.extend(self.stop.iter().cloned());
    }

    fn check(&self) -> Result<(), &'static str> {
        Err(if self.messages.is_empty() {
            "`messages` is missing or empty"
        } else if self.must_call && self.tools.is_empty() {
            "`tool_choice` asks for a call, and `tools` has no such tool"
        } else if self.grammar.is_some() && !self.tools.is_empty() {
            "`response_format` leaves no room for a tool call. Leave out one of the two"
        } else if !(1..=MAX_CHOICES).contains(&self.n) {
            "`n` must be from 1 to 128"
        } else if self.n * self.body_bytes > MAX_BODY_MIB << 20 {
            "`n` times the size of the body must be at most 16 MiB"
        } else if self.max_tokens == Some(0) {
            "`max_tokens` must be at least 1"
        } else if self.temperature.is_some_and(|value| !(0.0..=2.0).contains(&value)) {
            "`temperature` must be from 0 to 2"
        } else if self.top_p.is_some_and(|value| value <= 0.0 || value > 1.0) {
            "`top_p` must be above 0 and at most 1"
        } else {
            return Ok(());
        })
    }
}

impl ChatResponse {
    /// The assistant's message, which also serves as a stream's delta.
    pub fn message(&self) -> Json {
        let Message { content, tool_calls, .. } = &self.message;
        let mut message = json!({ "role": "assistant", "content": content });
        if !tool_calls.is_empty() {
            let calls = tool_calls.iter().enumerate().map(|(index, call)| {
                let function =
                    json!({ "name": call.name, "arguments": call.arguments.to_string() });
                json!({ "index": index, "id": call.id, "type": "function", "function": function })
            });
            message["tool_calls"] = calls.collect();
            message["content"] = Some(content).filter(|text| !text.is_empty()).cloned().into();
        }
        message
    }

    pub fn finish_reason(&self) -> &'static str {
        match (self.truncated, self.message.tool_calls.is_empty()) {
            (true, _) => "length",
            (false, true) => "stop",
            (false, false) => "tool_calls",
        }
    }

    pub fn logprobs(&self) -> Json {
        let token = |(text, logprob): &(String, f32)| json!({ "token": text, "logprob": logprob, "bytes": text.as_bytes(), "top_logprobs": [] });
        let content = self.logprobs.as_ref().map(|all| Vec::from_iter(all.iter().map(token)));
        content.map(|content| json!({ "content": content })).into()
    }

    /// Of replies to one prompt.
    pub fn usage(responses: &[Self]) -> Json {
        let prompt_tokens = responses.first().map_or(0, |response| response.prompt_tokens);
        let completion_tokens: usize =
            responses.iter().map(|response| response.completion_tokens).sum();
        json!({
            "prompt_tokens": prompt_tokens,
            "completion_tokens": completion_tokens,
            "total_tokens": prompt_tokens + completion_tokens,
        })
    }
}

/// A body that may hold up to so many `token_ids`.
pub(crate) fn object(body: &[u8], token_ids: usize) -> Result<Json, String> {
    let most = MAX_VALUES.saturating_add(token_ids);
    if count_values(body) > most {
        return Err(format!("the body has over {most} JSON keys and values. Send fewer"));
    }
    serde_json::from_slice(body).map_err(|error| format!("the body is not JSON: {error}"))
}

/// The keys that no route supports, each with the value that changes nothing.
pub(crate) fn unsupported() -> [(&'static str, Json); 3] {
    [("logit_bias", json!({})), ("frequency_penalty", json!(0)), ("presence_penalty", json!(0))]
}

/// Refuses each of these keys, unless it has the value beside it.
pub(crate) fn refuse_others(
    body: &Json,
    plain: impl IntoIterator<Item = (&'static str, Json)>,
) -> Result<(), String> {
    for (key, plain) in plain {
        let same_number = plain.is_number() && body[key].as_f64() == plain.as_f64();
        if !(body[key].is_null() || body[key] == plain || same_number) {
            return Err(format!("`{key}` is not supported. Leave it out"));
        }
    }
    Ok(())
}

pub(crate) fn stop_strings(body: &Json) -> Result<Vec<String>, String> {
    let stops: Vec<String> = match body["stop"].as_str() {
        Some(one) => vec![one.into()],
        None => field(body, "stop")?.unwrap_or_default(),
    };
    if stops.len() > 16 || stops.iter().any(|stop| stop.is_empty() || stop.len() > 1024) {
        Err("`stop` takes up to 16 strings of 1 to 1024 bytes".into())
    } else {
        Ok(stops)
    }
}

pub(crate) fn field<'a, T: Deserialize<'a>>(
    object: &'a Json,
    key: &str,
) -> Result<Option<T>, String> {
    Option::deserialize(&object[key]).map_err(|error| format!("`{key}`: {error}"))
}

fn grammar(format: &Json) -> Result<Option<Grammar>, String> {
    let schema = match format["type"].as_str() {
        None if format.is_null() => return Ok(None),
        Some("text") => return Ok(None),
        Some("json_object") => &json!({ "type": "object" }),
        Some("json_schema") => &format["json_schema"]["schema"],
        _ => return Err("`response_format.type` must be text, json_object or json_schema".into()),
    };
    if !schema.is_object() {
        return Err("`response_format.json_schema.schema` must be an object".into());
    }
    Ok(Some(Grammar::JsonSchema(schema.clone())))
}

fn message(fields: &Json) -> Result<Message, String> {
    let role = match fields["role"].as_str() {
        Some("developer") => "system",
        Some(role @ ("system" | "user" | "assistant" | "tool")) => role,
        _ => return Err("`role` must be system, developer, user, assistant or tool".into()),
    };
    let mut message = Message::deserialize(fields).map_err(|error| error.to_string())?;
    message.role = role.into();
    Ok(message)
}

/// About how many keys and values a JSON text has.
fn count_values(body: &[u8]) -> usize {
    let mut count = 0;
    let mut is_quoted = false;
    let mut bytes = body.iter();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => drop(bytes.next()),
            b'"' => is_quoted = !is_quoted,
            b',' | b':' | b'[' | b'{' if !is_quoted => count += 1,
            _ => {}
        }
    }
    count
}
