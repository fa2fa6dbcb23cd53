//! Tool calls, as models write them, and tools for a chat template that has none.

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{Json, Message, Seed};

const OPEN: &str = "<tool_call>";
const CLOSE: &str = "</tool_call>";

/// A model's request to run a tool.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ToolCall {
    /// Ties the result to the call.
    pub id: String,
    /// The tool.
    pub name: String,
    /// An object.
    pub arguments: Json,
}

impl ToolCall {
    /// A call from its parts.
    pub fn new(id: impl Into<String>, name: impl Into<String>, arguments: Json) -> Self {
        Self { id: id.into(), name: name.into(), arguments }
    }

    /// The call as Qwen and Hermes models write it.
    pub fn to_text(&self) -> String {
        format!("{OPEN}\n{}\n{CLOSE}", json!({ "name": self.name, "arguments": self.arguments }))
    }
}

/// Moves the calls in a reply from its text to its `tool_calls`. They stand in `<tool_call>` tags,
/// or are the whole reply, as Llama writes one. What cannot be read as a call stays text, and so
/// does whatever stands in the reasoning.
pub(crate) fn take_calls(reply: &mut Message, seed: Seed) {
    let start = reply.content.rfind("</think>").unwrap_or(0);
    let (thought, mut rest) = reply.content.split_at(start);
    if thought.is_empty() && rest.trim_start().starts_with("<think>") {
        return;
    }
    let (mut text, mut calls) = (thought.to_owned(), Vec::new());
    if let Some((call, after)) = call_at(rest).filter(|(_, after)| after.trim().is_empty()) {
        (calls, rest) = (vec![call], after);
    }
    while let Some((before, inside)) = rest.split_once(OPEN) {
        text += before;
        let closed = call_at(inside)
            .and_then(|(call, after)| Some((call, after.trim_start().strip_prefix(CLOSE)?)));
        match closed {
            Some((call, after)) => {
                calls.push(call);
                rest = after;
            }
            None => {
                text += OPEN;
                rest = inside;
            }
        }
    }
    if calls.is_empty() {
        return;
    }
    // Mistral's templates take only ids of nine letters and digits.
    for (index, call) in (0..).zip(&mut calls) {
        call.id = format!("{:09x}", seed.child("call", index).0 >> 28);
    }
    (reply.content, reply.tool_calls) = ((text + rest).trim().into(), calls);
}

/// The call that `text` starts with, and what follows it. JSON's own syntax finds its end, so an
/// argument may hold a closing tag.
fn call_at(text: &str) -> Option<(ToolCall, &str)> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<Json>();
    let value = values.next()?.ok()?;
    let arguments = match value.get("arguments").or(value.get("parameters"))? {
        Json::String(encoded) => serde_json::from_str(encoded).ok()?,
        arguments => arguments.clone(),
    };
    let call = ToolCall::new("", value["name"].as_str()?, arguments);
    call.arguments.is_object().then(|| (call, &text[values.byte_offset()..]))
}

/// `messages` with calls and results as plain text, and `tools` described in the system message.
pub(crate) fn spelled_out(messages: &[Message], tools: &[Json]) -> Vec<Message> {
    let mut plain = Vec::<Message>::new();
    for (index, message) in messages.iter().enumerate() {
        if message.role != "tool" {
            let text = Some(message.content.clone()).filter(|text| !text.is_empty());
            let parts = text.into_iter().chain(message.tool_calls.iter().map(ToolCall::to_text));
            plain.push(Message::new(&message.role, Vec::from_iter(parts).join("\n")));
            continue;
        }
        let result = format!("<tool_response>\n{}\n</tool_response>", message.content);
        // Some templates insist that the user and the assistant take turns.
        match plain.last_mut().filter(|_| messages[index - 1].role == "tool") {
            Some(results) => results.content += &format!("\n{result}"),
            None => plain.push(Message::user(result)),
        }
    }
    if !tools.is_empty() {
        let listed: String = tools.iter().map(|tool| format!("{tool}\n")).collect();
        let example = ToolCall::new("", "NAME", json!({ "KEY": "VALUE" })).to_text();
        let offer = format!("You have these tools:\n{listed}Call one like this:\n{example}");
        match plain.first_mut().filter(|first| first.role == "system") {
            Some(system) => system.content += &format!("\n\n{offer}"),
            None => plain.insert(0, Message::new("system", offer)),
        }
    }
    plain
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> (String, Vec<Json>) {
        let mut reply = Message::assistant(text);
        take_calls(&mut reply, Seed(0));
        assert!(reply.tool_calls.iter().all(|call| call.id.len() == 9 && call.name == "bash"));
        (reply.content, reply.tool_calls.into_iter().map(|call| call.arguments).collect())
    }

    #[test]
    fn calls_are_read_as_models_write_them() {
        let (ls, tag) = (json!({ "command": "ls" }), json!({ "command": "echo </tool_call>" }));
        let [first, second] =
            [&ls, &tag].map(|arguments| ToolCall::new("", "bash", arguments.clone()).to_text());
        assert_eq!(read(&format!("So:\n{first}\n{second}")), ("So:".into(), vec![ls.clone(), tag]));
        for whole in [
            r#" {"name": "bash", "parameters": {"command": "ls"}}"#,
            r#"<tool_call>{"name": "bash", "arguments": "{\"command\": \"ls\"}"}</tool_call>"#,
        ] {
            assert_eq!(read(whole), (String::new(), vec![ls.clone()]));
        }
        for text in [
            format!("<think>{first}</think>No."),
            format!("<think>{first}"),
            first.replace(CLOSE, ""),
            first.replace("}}", "}"),
            r#"{"name": "bash", "arguments": 3}"#.into(),
        ] {
            assert_eq!(read(&text), (text, vec![]));
        }
    }

    #[test]
    fn results_become_one_turn_of_the_user() {
        let results = [Message::tool("1", "a"), Message::tool("2", "b")];
        let both = "<tool_response>\na\n</tool_response>\n<tool_response>\nb\n</tool_response>";
        assert_eq!(spelled_out(&results, &[]), [Message::user(both)]);
    }
}
