//! The model's tokenizer, chat template and stop tokens.

mod jinja;
mod source;
mod tags;
mod tojson;
mod tokenizer;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result};
use minijinja::Environment;
use minijinja::value::Serde;
use rlcore::config::Model;
use rlcore::{Json, Message, Template, bad_input, ensure_input};
use serde_json::json;

use self::source::TOOL_USE;
pub(crate) use self::source::{CHAT, Source};
use self::tags::THINK;
pub(crate) use self::tokenizer::Stream;
use self::tokenizer::Tokenizer;
use crate::architecture::describe;
use crate::hub::Files;

/// A placeholder for a completion, to find what the template puts after one.
const MARK: &str = "\u{e000}reply\u{e000}";
/// The variables that the conversation decides.
const RESERVED: [&str; 3] = ["messages", "tools", "add_generation_prompt"];
/// Enough of a prompt's end to hold an opening tag and the blanks after it, byte by byte.
const TAIL_TOKENS: usize = 16;

#[derive(Clone)]
pub(crate) struct ChatTemplate {
    pub tokenizer: Arc<Tokenizer>,
    /// The union of the stop tokens in `generation_config.json`, `config.json` and the tokenizer.
    pub stop_tokens: BTreeSet<u32>,
    pub hash: blake3::Hash,
    jinja: Arc<Environment<'static>>,
    /// `bos_token` and the like, and then the user's own.
    variables: BTreeMap<String, Json>,
    knows_tools: bool,
    context: usize,
}

/// A model's tokenizer and chat template, without its weights.
pub fn template(model: &Model) -> Result<Arc<dyn Template>> {
    let (files, shape) = describe(model)?;
    Ok(Arc::new(ChatTemplate::load(&files, shape.context)?.with(&model.chat_template_kwargs)?))
}

impl ChatTemplate {
    pub fn load(files: &Files, context: usize) -> Result<Self> {
        let source = Source::read(files)?;
        let jinja = jinja::environment(&source.templates)
            .map_err(|error| bad_input!("the chat template of {files}: {error}"))?;
        let knows_tools = source.mentions("tools");
        let controls = source.control_tokens();
        let variables = source.named_tokens.into_iter().map(|(name, token)| (name, token.into()));
        Ok(Self {
            tokenizer: Tokenizer::new(source.tokenizer, controls, context)?.into(),
            stop_tokens: source.stop_tokens,
            hash: source.hash,
            jinja: jinja.into(),
            variables: variables.collect(),
            knows_tools,
            context,
        })
    }

    /// Adds template variables. They may replace `bos_token` and the like, as in transformers.
    pub fn with(mut self, kwargs: &BTreeMap<String, Json>) -> Result<Self> {
        for (name, value) in kwargs {
            ensure_input!(
                !RESERVED.contains(&name.as_str()),
                "`chat_template_kwargs` cannot set `{name}`, which the conversation decides. Remove it"
            );
            self.variables.insert(name.clone(), self.tokenizer.escape_json(value));
        }
        Ok(self)
    }

    /// The rendered conversation, with control tokens escaped in all text from outside the
    /// template.
    pub fn text(&self, messages: &[Message], tools: Option<&[Json]>) -> Result<String> {
        let for_tools = tools.and_then(|_| self.jinja.get_template(TOOL_USE).ok());
        let template = for_tools.or_else(|| self.jinja.get_template(CHAT).ok()).ok_or_else(|| {
            bad_input!("the model has no chat template. Name its instruct release, or put a chat_template.jinja in its folder")
        })?;
        let mut variables = json!({ "documents": null, "add_generation_prompt": true });
        self.variables.iter().for_each(|(name, value)| variables[name] = value.clone());
        variables["messages"] = messages.iter().map(|message| self.fields(message)).collect();
        let escaped =
            |tools: &[Json]| tools.iter().map(|tool| self.tokenizer.escape_json(tool)).collect();
        variables["tools"] = tools.map_or(Json::Null, escaped);
        template.render(Serde(&variables)).map_err(|error| {
            bad_input!("the model's chat template refuses these messages: {error}")
        })
    }

    /// A message as transformers gives it. Templates ask whether it has `tool_calls` at all, or a
    /// call an `id`, so empty ones are left out.
    fn fields(&self, message: &Message) -> Json {
        let mut fields = self.tokenizer.escape_json(&json!(message));
        if message.role == "assistant" {
            fields["content"] = self.tokenizer.escape_reply(&message.content).into();
        }
        for call in fields.get_mut("tool_calls").and_then(Json::as_array_mut).into_iter().flatten()
        {
            let function = json!({ "name": call["name"], "arguments": call["arguments"] });
            *call = match call["id"].take() {
                id if id == "" => json!({ "type": "function", "function": function }),
                id => json!({ "id": id, "type": "function", "function": function }),
            };
        }
        fields
    }
}

impl Template for ChatTemplate {
    fn render(&self, messages: &[Message]) -> Result<Vec<u32>> {
        self.tokenizer.encode(&self.text(messages, None)?)
    }

    /// As transformers continues a final message: the template closes any reasoning before it.
    fn render_prefilled(&self, messages: &[Message], prefix: &str) -> Result<Vec<u32>> {
        let reply = Message::assistant(format!("{prefix}{MARK}"));
        let text = self.text(&[messages, &[reply]].concat(), None)?;
        let (open, _) = text.rsplit_once(MARK).context("the chat template leaves out a reply")?;
        self.tokenizer.encode(open)
    }

    fn knows_tools(&self) -> bool {
        self.knows_tools
    }

    fn render_with_tools(&self, messages: &[Message], tools: &[Json]) -> Result<Vec<u32>> {
        self.tokenizer.encode(&self.text(messages, Some(tools))?)
    }

    /// Only the text after the reply is tokenized, so a template that rewrites earlier turns, as
    /// Qwen3's drops their reasoning, cannot break the prefix.
    fn extend(&self, history: &[Message], sampled: &[u32], new: &[Message]) -> Result<Vec<u32>> {
        let mut messages = [history, new].concat();
        let whole = serde_json::to_string(&messages)?;
        let mut mark = MARK.to_owned();
        while whole.contains(&mark) {
            mark = mark.repeat(2);
        }
        let reply = history.len().checked_sub(1).context("there is no reply to follow")?;
        messages[reply].content.clone_from(&mark);
        // The tools were shown before the reply, so here they only choose the template.
        let has_results = new.iter().any(|message| message.role == "tool");
        let tools = (has_results && self.jinja.get_template(TOOL_USE).is_ok()).then_some(&[][..]);
        let text = self.text(&messages, tools)?;
        let (_, after) = text
            .split_once(&mark)
            .context("the chat template leaves out the model's last reply")?;
        let mut ids = self.tokenizer.encode(after)?;
        // A reply that was not cut has its end marker, which need not be the template's own.
        if sampled.last().is_some_and(|last| self.stop_tokens.contains(last))
            && let Some(end) = ids.iter().position(|id| self.stop_tokens.contains(id))
            && self.tokenizer.decode(&ids[..end])?.trim().is_empty()
        {
            ids.drain(..=end);
        }
        Ok(ids)
    }

    fn parse(&self, sampled: &[u32]) -> Result<Message> {
        let ended = sampled.last().is_some_and(|last| self.stop_tokens.contains(last));
        let text = self.tokenizer.decode_reply(&sampled[..sampled.len() - usize::from(ended)])?;
        Ok(Message::assistant(text))
    }

    fn encode(&self, text: &str) -> Result<Vec<u32>> {
        self.tokenizer.encode(&tokenizer::literal(text))
    }

    fn encode_reply(&self, text: &str) -> Result<Vec<u32>> {
        self.tokenizer.encode(&self.tokenizer.escape_reply(text))
    }

    fn opened_reasoning(&self, prompt: &[u32]) -> Result<Option<String>> {
        let tail = self.tokenizer.decode(&prompt[prompt.len().saturating_sub(TAIL_TOKENS)..])?;
        let before = tail.trim_end().strip_suffix(THINK);
        Ok(before.map(|before| tail[before.len()..].to_owned()))
    }

    fn with_kwargs(&self, kwargs: &BTreeMap<String, Json>) -> Result<Option<Box<dyn Template>>> {
        Ok(Some(Box::new(self.clone().with(kwargs)?)))
    }

    fn context_len(&self) -> usize {
        self.context
    }

    fn vocabulary(&self) -> BTreeMap<u32, String> {
        self.tokenizer.vocabulary()
    }

    fn stop_tokens(&self) -> Vec<u32> {
        self.stop_tokens.iter().copied().collect()
    }
}
