//! Messages, as Temper stores them and as transformers and OpenAI's API spell them.

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

use crate::{Json, ToolCall};

/// One message of a conversation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Message {
    /// `system`, `user`, `assistant` or `tool`.
    pub role: String,
    /// The text.
    #[serde(default, deserialize_with = "text")]
    pub content: String,
    /// The reasoning of an earlier reply, where a client has taken it out of `content`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reasoning_content: Option<String>,
    /// The tools that the assistant asks to run.
    #[serde(default, deserialize_with = "calls", skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<ToolCall>,
    /// The call that a `tool` message responds to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool_call_id: Option<String>,
}

impl Message {
    /// A message from `role`.
    pub fn new(role: impl Into<String>, content: impl Into<String>) -> Self {
        Self {
            role: role.into(),
            content: content.into(),
            reasoning_content: None,
            tool_calls: Vec::new(),
            tool_call_id: None,
        }
    }

    /// The result of the tool call `id`.
    pub fn tool(id: impl Into<String>, content: impl Into<String>) -> Self {
        Self { tool_call_id: Some(id.into()), ..Self::new("tool", content) }
    }

    /// A message from the user.
    pub fn user(content: impl Into<String>) -> Self {
        Self::new("user", content)
    }

    /// A message from the model.
    pub fn assistant(content: impl Into<String>) -> Self {
        Self::new("assistant", content)
    }
}

/// A string, a list of text parts, or null.
fn text<'de, D: Deserializer<'de>>(source: D) -> Result<String, D::Error> {
    let text = match Json::deserialize(source)? {
        Json::Null => Some(String::new()),
        Json::String(text) => Some(text),
        Json::Array(parts) => {
            let texts: Option<Vec<_>> = parts.iter().map(|part| part["text"].as_str()).collect();
            texts.map(|texts| texts.join("\n"))
        }
        _ => None,
    };
    text.ok_or_else(|| Error::custom("`content` may hold only text"))
}

/// A call may lack its id, stand under `function`, and have its arguments encoded as a string.
fn calls<'de, D: Deserializer<'de>>(source: D) -> Result<Vec<ToolCall>, D::Error> {
    let read = |call: &Json| {
        let function = call.get("function").unwrap_or(call);
        let name = function["name"].as_str();
        let name = name.ok_or_else(|| Error::custom("a tool call has no `function.name`"))?;
        let given = &function["arguments"];
        let decoded = given.as_str().and_then(|text| serde_json::from_str(text).ok());
        let id = call["id"].as_str().unwrap_or_default();
        Ok(ToolCall::new(id, name, decoded.unwrap_or_else(|| given.clone())))
    };
    Option::<Vec<Json>>::deserialize(source)?.iter().flatten().map(read).collect()
}

#[test]
fn text_parts_are_joined_by_line_breaks() {
    let parts = ["one", "two"].map(|text| serde_json::json!({ "type": "text", "text": text }));
    let message = Message::deserialize(serde_json::json!({ "role": "user", "content": parts }));
    assert_eq!(message.unwrap().content, "one\ntwo");
}
