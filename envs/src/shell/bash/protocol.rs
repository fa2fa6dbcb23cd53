//! What an agent may say, and what it is told in return. This is mini-swe-agent's protocol.

use rlcore::{Json, Message, ToolCall};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::data::text::fences;
use crate::shell::workspace::Output;

/// A command that prints this first, and succeeds, ends the work.
pub(super) const SUBMIT: &str = "COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT";
const TAGS: [&str; 4] = ["bash", "sh", "shell", "mswea_bash_command"];

/// How an agent gives its commands.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Actions {
    /// `Tools` if the model's chat template knows them, and otherwise `Fence`.
    Auto,
    Tools,
    Fence,
}

pub(super) struct Action {
    pub command: String,
    /// The id of the tool call that asked for it.
    pub call: Option<String>,
}

impl Actions {
    /// The tools to offer.
    pub(super) fn tools(self) -> Vec<Json> {
        let command = json!({ "type": "string", "description": "The command line" });
        let parameters = json!({ "type": "object", "properties": { "command": command }, "required": ["command"] });
        let bash = json!({ "name": "bash", "description": "Run a command in a fresh shell", "parameters": parameters });
        Vec::from_iter(
            (self == Self::Tools).then(|| json!({ "type": "function", "function": bash })),
        )
    }

    /// The sentence that tells a model how to act.
    pub(super) fn rule(self) -> &'static str {
        match self {
            Self::Tools => "In each reply, call the tool `bash` with a `command`.",
            _ => "In each reply, give exactly one block of commands, like this:\n```bash\nls\n```",
        }
    }

    /// A reply that asks for `command`.
    pub(super) fn reply(self, command: &str) -> String {
        match self {
            Self::Tools => ToolCall::new("", "bash", json!({ "command": command })).to_text(),
            _ => fences::fenced("bash", command),
        }
    }

    /// The commands in `reply`, or else the messages that say what is wrong with it.
    pub(super) fn read(self, reply: &Message) -> Result<Vec<Action>, Vec<Message>> {
        let found = if self == Self::Tools { called(reply) } else { fenced(&reply.content) };
        found.map_err(|fault| {
            let text = format!("Nothing was run: {fault}. {}", self.rule());
            // Templates expect a reply to each call.
            let answers = reply.tool_calls.iter().map(|call| Message::tool(&call.id, &text));
            let unasked = reply.tool_calls.is_empty().then(|| Message::user(&text));
            answers.chain(unasked).collect()
        })
    }
}

impl Action {
    /// The message that shows `output`, or the two ends of it if it has over `most` characters.
    pub(super) fn observation(&self, output: &Output, most: usize) -> Message {
        let Output { text, code, exceeded_limit, .. } = output;
        let mut shown = format!("<returncode>{code}</returncode>\n");
        if let Some(limit) = exceeded_limit {
            shown = format!("<exception>{limit}</exception>\n{shown}");
        }
        let count = text.chars().count();
        if count <= most {
            shown += &format!("<output>\n{text}</output>");
        } else {
            let head: String = text.chars().take(most / 2).collect();
            let tail: String = text.chars().skip(count - most / 2).collect();
            shown += &format!(
                "<warning>The output is too long to show. Print less of it at a time.</warning>\n\
                 <output_head>\n{head}\n</output_head>\n\
                 <elided_chars>{}</elided_chars>\n\
                 <output_tail>\n{tail}\n</output_tail>",
                count - most / 2 * 2
            );
        }
        match &self.call {
            Some(id) => Message::tool(id, shown),
            None => Message::user(shown),
        }
    }
}

/// What follows the word that submits, if `output` starts with it.
pub(super) fn submission(output: &Output) -> Option<&str> {
    let text = output.text.trim_start();
    let (first, rest) = text.split_once('\n').unwrap_or((text, ""));
    (output.code == 0 && first.trim() == SUBMIT).then_some(rest)
}

fn called(reply: &Message) -> Result<Vec<Action>, String> {
    let action = |call: &ToolCall| match (call.name.as_str(), call.arguments["command"].as_str()) {
        ("bash", Some(command)) => {
            Ok(Action { command: command.into(), call: Some(call.id.clone()) })
        }
        ("bash", None) => Err("a call has no `command`".into()),
        _ => Err("the only tool is `bash`".into()),
    };
    match reply.tool_calls.as_slice() {
        [] => Err("your reply calls no tool".into()),
        calls => calls.iter().map(action).collect(),
    }
}

fn fenced(reply: &str) -> Result<Vec<Action>, String> {
    let mut blocks = fences::blocks(reply);
    blocks.retain(|block| TAGS.iter().any(|tag| tag.eq_ignore_ascii_case(block.tag)));
    match blocks.as_slice() {
        // Half of a command may do something quite different.
        [block] if !block.closed => Err("your block of commands is not closed".into()),
        [block] if block.is_blank() => Err("your block of commands is empty".into()),
        [block] => Ok(vec![Action { command: block.code(), call: None }]),
        blocks => Err(format!("your reply has {} blocks of commands", blocks.len())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn output(text: &str, code: i32) -> Output {
        Output { text: text.into(), code, exceeded_limit: None, seconds: 0.0 }
    }

    #[test]
    fn one_closed_fence_is_a_command() {
        let read = |reply: &str| fenced(reply).map(|mut actions| actions.remove(0).command);
        for tag in ["bash", "sh ", "SH", "mswea_bash_command"] {
            let reply =
                format!("<think>```bash\nno\n```</think>So:\n```{tag}\nls\n```\n```text\nx\n```");
            assert_eq!(read(&reply).unwrap(), "ls\n");
        }
        for reply in [
            "ls",
            "```\nls\n```",
            "```bash\nrm -r /tm",
            "```sh\n```",
            "```sh\na\n```\n```sh\nb\n```",
        ] {
            assert!(read(reply).is_err(), "{reply}");
        }
    }

    #[test]
    fn only_a_success_that_starts_with_the_word_submits() {
        assert_eq!(submission(&output(&format!("\n {SUBMIT}\r\ndone"), 0)), Some("done"));
        assert_eq!(submission(&output(SUBMIT, 1)), None);
        assert_eq!(submission(&output(&format!("echo {SUBMIT}"), 0)), None);
    }

    #[test]
    fn long_output_keeps_its_ends() {
        let action = Action { command: String::new(), call: None };
        let shown = action.observation(&output("äbcdefgh😀", 3), 4).content;
        let ends = "\näb\n</output_head>\n<elided_chars>5</elided_chars>\n<output_tail>\nh😀\n";
        assert!(shown.starts_with("<returncode>3<") && shown.contains(ends), "{shown}");
    }
}
