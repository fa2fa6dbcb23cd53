//! Tool calls, as models write them, and tools for a chat template that has none.

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{Json, Message, Seed};

const OPEN: &str = "<tool_call>";
const CLOSE: &str = "</tool_call>";
const FENCE: &str = "```";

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
/// or are the whole reply, as Llama writes one, or are fenced JSON that names one of the `tools`, as
/// Qwen2.5-Coder does. What cannot be read as a call stays text, and so does whatever stands in the
/// reasoning.
pub(crate) fn take_calls(reply: &mut Message, tools: &[Json], seed: Seed) {
    let start = reply.content.rfind("</think>").unwrap_or(0);
    let (thought, mut rest) = reply.content.split_at(start);
    if thought.is_empty() && rest.trim_start().starts_with("<think>") {
        return;
    }
    let mut calls = Vec::new();
    if let Some((call, after)) = call_at(rest).filter(|(_, after)| after.trim().is_empty()) {
        (calls, rest) = (vec![call], after);
    }
    let is_offered = |call: &ToolCall| tools.iter().any(|tool| name_of(tool) == Some(&call.name));
    let mut unread = rest.to_owned();
    if calls.is_empty() {
        (unread, calls) = between(rest, OPEN, CLOSE, |_| true);
    }
    if calls.is_empty() {
        (unread, calls) = between(rest, FENCE, FENCE, is_offered);
    }
    if calls.is_empty() {
        return;
    }
    // Mistral's templates take only ids of nine letters and digits.
    for (index, call) in (0..).zip(&mut calls) {
        call.id = format!("{:09x}", seed.child("call", index).0 >> 28);
    }
    (reply.content, reply.tool_calls) = (format!("{thought}{unread}").trim().into(), calls);
}

/// The start of a reply that can only go on as a call of one of `tools`.
pub(crate) fn forced_call_prefix(tools: &[Json]) -> String {
    match tools {
        [only] => format!("{OPEN}\n{{\"name\": {}, \"arguments\":", json!(name_of(only))),
        _ => format!("{OPEN}\n{{\"name\": \""),
    }
}

/// Ends such a reply after its first call, if that is whole. A model may not know the closing tag.
pub(crate) fn close_forced_call(reply: &mut String) {
    let call = reply.rsplit_once("</think>").map_or(&**reply, |(_, after)| after).split_once(OPEN);
    if let Some((_, after)) = call.and_then(|(_, inside)| call_at(inside)) {
        reply.replace_range(reply.len() - after.len().., CLOSE);
    }
}

fn name_of(tool: &Json) -> Option<&str> {
    tool.get("function").unwrap_or(tool)["name"].as_str()
}

/// The calls between each `open` and `close` that `is_wanted` takes, and `text` without them.
fn between(
    mut text: &str,
    open: &str,
    close: &str,
    is_wanted: impl Fn(&ToolCall) -> bool,
) -> (String, Vec<ToolCall>) {
    let mut others = String::new();
    let mut calls = Vec::new();
    while let Some((before, inside)) = text.split_once(open) {
        others += before;
        // A fence may have a tag.
        let found = call_at(inside.trim_start_matches(|c: char| c.is_ascii_alphabetic()));
        let closed = found
            .filter(|(call, _)| is_wanted(call))
            .and_then(|(call, after)| Some((call, after.trim_start().strip_prefix(close)?)));
        match closed {
            Some((call, after)) => {
                calls.push(call);
                text = after;
            }
            None => {
                others += open;
                text = inside;
            }
        }
    }
    (others + text, calls)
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
pub(crate) fn as_plain_text(messages: &[Message], tools: &[Json]) -> Vec<Message> {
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
        take_calls(&mut reply, &[json!({ "function": { "name": "bash" } })], Seed(0));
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
        let fenced = format!("```json\n{}\n```", json!({ "name": "bash", "arguments": ls }));
        let around = format!("```sh\nx\n```\nSo:\n{fenced}");
        assert_eq!(read(&around), ("```sh\nx\n```\nSo:".into(), vec![ls.clone()]));
        let mut forced =
            forced_call_prefix(&[json!({ "name": "bash" })]) + r#" {"command": "ls"}} More."#;
        close_forced_call(&mut forced);
        assert_eq!(read(&forced), (String::new(), vec![ls.clone()]));
        for text in [
            fenced.replace("bash", "other"),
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
        assert_eq!(as_plain_text(&results, &[]), [Message::user(both)]);
    }
}
