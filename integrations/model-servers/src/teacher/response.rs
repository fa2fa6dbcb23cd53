//! Parsing a response and classifying its error. Servers differ in where they put one, and in
//! its status.

use std::time::Duration;

use rlcore::Json;
use rlcore::text::excerpt;

use super::Reply;

const OVERFLOW: [&str; 6] = [
    "exceed_context_size",
    "context length",
    "context_length",
    "context size",
    "context window",
    "fewer output tokens",
];
/// Words of a refusal to constrain the reply, which may come with any status.
const FORMAT: [&str; 5] =
    ["response_format", "schema", "grammar", "structured output", "requested parameters"];

const WRONG_KEY: &str = "Check OAI_API_KEY";
const NO_CREDIT: &str = "Add credit, or choose another teacher";
pub(super) const WRONG_ADDRESS: &str = "Check OAI_MODEL, and that OAI_BASE_URL ends as its server's manual says, \
    usually in /v1. For Ollama, pull the model first";

#[derive(Debug, PartialEq)]
pub(super) struct Failure {
    pub kind: Kind,
    /// Safe for a terminal.
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    /// The same request may succeed later.
    Transient { retry_after: Option<Duration> },
    /// There was no connection, which may also pass.
    Unreachable,
    /// The server failed or hung. That may pass, unless the request itself is the cause.
    Broken,
    /// The request does not fit the context.
    Overflow,
    /// Something else is wrong with this request.
    Rejected,
    /// The key, the credit or the address is wrong. Holds the advice.
    Denied(&'static str),
}

/// The reply in a response, and the tokens that it counts.
pub(super) fn read(
    status: u16,
    retry_after: Option<Duration>,
    body: &str,
) -> Result<(Reply, Option<u64>), Failure> {
    let json: Json = serde_json::from_str(body).unwrap_or_default();
    let choice = &json["choices"][0];
    let top_level = if json["object"] == "error" || status != 200 { &json } else { &Json::Null };
    let error =
        [&json["error"], &choice["error"], top_level].into_iter().find(|error| !error.is_null());
    let message = &choice["message"];
    let finish = choice["finish_reason"].as_str();
    if status != 200 || error.is_some() || !message.is_object() || finish == Some("error") {
        return Err(failure(status, retry_after, error.unwrap_or(&Json::Null), body));
    }
    let truncated = finish == Some("length");
    let mut text = without_reasoning(&content(&message["content"])).to_owned();
    if text.is_empty() && !truncated {
        // Under a schema, a reasoning parser never sees the end of its tag, and keeps everything.
        let reasoning =
            [&message["reasoning"], &message["reasoning_content"]].map(content).concat();
        if reasoning.trim_start().starts_with('{') {
            text = reasoning;
        }
    }
    let usage = |key| json["usage"][key].as_u64();
    let parts = usage("prompt_tokens").zip(usage("completion_tokens"));
    let tokens = usage("total_tokens").or(parts.map(|(read, wrote)| read.saturating_add(wrote)));
    Ok((Reply { text, truncated }, tokens.filter(|tokens| *tokens > 0)))
}

fn failure(status: u16, retry_after: Option<Duration>, error: &Json, body: &str) -> Failure {
    // A gateway has sent 200 before its provider fails.
    let code = error["code"].as_u64().or_else(|| error["code"].as_str()?.parse().ok());
    let status = code.filter(|_| status == 200).unwrap_or(status.into());
    let reason = [error, &error["message"], &error["detail"]].into_iter().find_map(Json::as_str);
    let words = if error.is_null() && status != 200 { body.into() } else { error.to_string() };
    let words = words.to_lowercase();
    let mentions = |phrases: &[&str]| phrases.iter().any(|phrase| words.contains(phrase));
    let kind = match status {
        401 | 403 => Kind::Denied(WRONG_KEY),
        402 => Kind::Denied(NO_CREDIT),
        _ if mentions(&["insufficient_quota"]) => Kind::Denied(NO_CREDIT),
        408 | 409 | 425 | 429 => Kind::Transient { retry_after },
        413 => Kind::Overflow,
        _ if mentions(&OVERFLOW) => Kind::Overflow,
        _ if mentions(&FORMAT) => Kind::Rejected,
        300..=399 | 404 | 405 => Kind::Denied(WRONG_ADDRESS),
        400..=499 | 501 => Kind::Rejected,
        500 if retry_after.is_none() => Kind::Broken,
        _ => Kind::Transient { retry_after },
    };
    let message = match (status, reason) {
        (200, None) => format!("200, but no chat completion: {}", excerpt(body)),
        _ => format!("{status}: {}", excerpt(reason.unwrap_or(body))),
    };
    Failure { kind, message }
}

/// A string, a list of parts, or null.
fn content(content: &Json) -> String {
    match content {
        Json::Array(parts) => parts.iter().filter_map(|part| part["text"].as_str()).collect(),
        other => other.as_str().unwrap_or_default().into(),
    }
}

/// Some chat templates open the reasoning themselves. A tag inside JSON or code is left alone.
fn without_reasoning(text: &str) -> &str {
    let text = text.trim();
    match text.split_once("</think>") {
        Some((_, after)) if !text.starts_with(['{', '`']) => after.trim_start(),
        None if text.starts_with("<think>") => "",
        _ => text,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const TRANSIENT: Kind = Kind::Transient { retry_after: None };

    #[test]
    fn each_servers_errors_are_told_apart() {
        let overflow =
            r#"{"error":{"code":500,"message":"too long","type":"exceed_context_size_error"}}"#;
        let flat = r#"{"object":"error","message":"This model's maximum context length is 4096"}"#;
        let per_choice =
            r#"{"choices":[{"message":{"content":"x"},"error":{"code":502,"message":"lost"}}]}"#;
        let unrouted =
            r#"{"error":{"message":"No endpoints can handle the requested parameters"}}"#;
        for (status, body, kind, message) in [
            (200, r#"{"error":{"code":429,"message":"busy"}}"#, TRANSIENT, "429: busy"),
            (
                200,
                r#"{"error":{"code":"402","message":"pay"}}"#,
                Kind::Denied(NO_CREDIT),
                "402: pay",
            ),
            (200, per_choice, TRANSIENT, "502: lost"),
            (200, r#"{"choices":[]}"#, TRANSIENT, "200, but no chat completion"),
            (200, r#"{"choices":[{"message":{"content":"a schema"#, TRANSIENT, "200, but no"),
            (500, overflow, Kind::Overflow, "500: too long"),
            (400, flat, Kind::Overflow, "400: This model's"),
            (404, unrouted, Kind::Rejected, "404: No endpoints"),
            (404, "404 page not found", Kind::Denied(WRONG_ADDRESS), "404: 404 page"),
            (401, r#"{"error":"no\u001b[2J"}"#, Kind::Denied(WRONG_KEY), "401: no\\u{1b}[2J"),
            (429, r#"{"error":{"type":"insufficient_quota"}}"#, Kind::Denied(NO_CREDIT), "429"),
            (422, r#"{"detail":"bad field"}"#, Kind::Rejected, "422: bad field"),
            (503, r#"{"error":"server busy"}"#, TRANSIENT, "503: server busy"),
            (502, "<html>Bad Gateway</html>", TRANSIENT, "502: <html>"),
        ] {
            let failure = read(status, None, body).unwrap_err();
            assert!(failure.kind == kind && failure.message.starts_with(message), "{failure:?}");
        }
    }

    #[test]
    fn a_reply_is_found_beside_its_reasoning() {
        for (message, finish, text) in [
            (json!({ "content": "<think>{\"a\": 0}</think>\n{}" }), "stop", "{}"),
            (json!({ "content": "Hmm.\n</think>{}" }), "stop", "{}"),
            (json!({ "content": "{\"a\": \"</think>\"}" }), "stop", "{\"a\": \"</think>\"}"),
            (json!({ "content": "<think>{}" }), "length", ""),
            (
                json!({ "content": [{ "type": "text", "text": "{" }, { "text": "}" }] }),
                "stop",
                "{}",
            ),
            (json!({ "content": "{}", "reasoning": "{1}" }), "stop", "{}"),
            (json!({ "content": null, "reasoning_content": "{}" }), "stop", "{}"),
            (json!({ "content": null, "reasoning": "Let me think" }), "stop", ""),
            (json!({ "content": null, "reasoning": "{}" }), "length", ""),
        ] {
            let body = json!({ "choices": [{ "message": message, "finish_reason": finish }] });
            let reply = Reply { text: text.into(), truncated: finish == "length" };
            assert_eq!(read(200, None, &body.to_string()), Ok((reply, None)), "{message}");
        }
    }
}
