//! The model's tokenizer, chat template and stop tokens.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, anyhow};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, Error, ErrorKind};
use rlcore::{Json, Message, Template, bad_input, text};
use serde_json::json;
use tokenizers::Tokenizer;

use crate::hub::Files;

const CHAT: &str = "chat";
/// Stands for a reply, to find what the template puts after one.
const MARK: &str = "\u{e000}reply\u{e000}";
/// Stands where the text must be tokenized in two parts. Unicode keeps it for such inner uses.
const SPLIT: char = '\u{fdd0}';

pub(crate) struct ChatTemplate {
    pub tokenizer: Tokenizer,
    /// Those of `generation_config.json`, `config.json` and the tokenizer together.
    pub stop_tokens: BTreeSet<u32>,
    pub hash: blake3::Hash,
    jinja: Environment<'static>,
    /// `bos_token` and the like, which templates may use.
    named_tokens: BTreeMap<String, String>,
    special_tokens: Vec<String>,
    knows_tools: bool,
    context: usize,
}

impl ChatTemplate {
    pub fn load(files: &Files, context: usize) -> Result<Self> {
        let path = files.required("tokenizer.json")?;
        let definition = text::read(&path)?;
        let mut tokenizer: Tokenizer = definition
            .parse()
            .map_err(|error| bad_input!("{} is truncated or damaged: {error}", path.display()))?;
        tokenizer.with_padding(None).with_truncation(None).map_err(|error| anyhow!(error))?;
        let optional = |file: &str| {
            files.optional(file)?.map_or(Ok(Json::Null), |path| text::read_json(&path))
        };
        let settings: Json = optional("tokenizer_config.json")?;

        let mut named_tokens = BTreeMap::new();
        for source in [&optional("special_tokens_map.json")?, &settings] {
            for (key, value) in
                source.as_object().into_iter().flatten().filter(|(key, _)| key.ends_with("_token"))
            {
                let token = value.as_str().or(value["content"].as_str());
                named_tokens.extend(token.map(|token| (key.clone(), token.to_owned())));
            }
        }
        let mut stop_tokens: BTreeSet<u32> = named_tokens
            .get("eos_token")
            .and_then(|token| tokenizer.token_to_id(token))
            .into_iter()
            .collect();
        for file in ["config.json", "generation_config.json"] {
            let stated = optional(file)?.get("eos_token_id").cloned().unwrap_or_default();
            let ids = stated.as_array().map_or(std::slice::from_ref(&stated), Vec::as_slice);
            stop_tokens.extend(ids.iter().filter_map(|id| u32::try_from(id.as_u64()?).ok()));
        }

        let source = match files.optional("chat_template.jinja")? {
            Some(path) => Some(text::read(&path)?),
            None => stated_template(&settings["chat_template"]),
        };
        let identity = json!([definition, source, named_tokens, stop_tokens]).to_string();
        let knows_tools = source.as_ref().is_some_and(|source| source.contains("tools"));
        let added = tokenizer.get_added_tokens_decoder().into_values();
        let special_tokens =
            added.filter(|token| token.special).map(|token| token.content).collect();
        let jinja = environment(source)
            .map_err(|error| bad_input!("the chat template of {files}: {error}"))?;
        Ok(Self {
            tokenizer,
            stop_tokens,
            hash: blake3::hash(identity.as_bytes()),
            jinja,
            named_tokens,
            special_tokens,
            knows_tools,
            context,
        })
    }

    fn text(&self, messages: &[Message], tools: Option<&[Json]>) -> Result<String> {
        let template = self.jinja.get_template(CHAT).map_err(|_| {
            bad_input!("the model has no chat template. Name its instruct release, or put a chat_template.jinja in its folder")
        })?;
        let messages = Vec::from_iter(messages.iter().map(as_in_transformers));
        let mut variables =
            json!({ "messages": messages, "add_generation_prompt": true, "tools": tools });
        self.named_tokens.iter().for_each(|(name, token)| variables[name] = token.as_str().into());
        template.render(Serde(&variables)).map_err(|error| {
            bad_input!("the model's chat template refuses these messages: {error}")
        })
    }

    /// What follows the first reply holds what programs printed.
    fn whole(&self, messages: &[Message], tools: Option<&[Json]>) -> Result<Vec<u32>> {
        let mut messages = messages.to_vec();
        let later = messages.iter_mut().skip_while(|message| message.role != "assistant");
        later.filter(|one| one.role != "assistant").for_each(|one| self.disarm(&mut one.content));
        self.encode_in_parts(&self.text(&messages, tools)?)
    }

    fn encode_in_parts(&self, text: &str) -> Result<Vec<u32>> {
        let parts = text.split(SPLIT).map(|part| self.encode(part));
        Ok(parts.collect::<Result<Vec<_>>>()?.concat())
    }

    /// Has each special token that `text` spells tokenized as plain text.
    fn disarm(&self, text: &mut String) {
        for token in &self.special_tokens {
            if let Some((second, _)) = token.char_indices().nth(1).filter(|_| text.contains(token))
            {
                let (head, tail) = token.split_at(second);
                *text = text.replace(token, &format!("{head}{SPLIT}{tail}"));
            }
        }
    }
}

impl Template for ChatTemplate {
    fn render(&self, messages: &[Message]) -> Result<Vec<u32>> {
        self.whole(messages, None)
    }

    fn knows_tools(&self) -> bool {
        self.knows_tools
    }

    fn render_with_tools(&self, messages: &[Message], tools: &[Json]) -> Result<Vec<u32>> {
        self.whole(messages, Some(tools))
    }

    /// Only the text after the reply is tokenized, so a template that rewrites earlier turns, as
    /// Qwen3's drops their reasoning, cannot break the prefix. New messages hold what programs printed,
    /// so they cannot spell a special token and end their own turn.
    fn extend(&self, history: &[Message], sampled: &[u32], new: &[Message]) -> Result<Vec<u32>> {
        let mut messages = [history, new].concat();
        let mut mark = MARK.to_owned();
        while messages.iter().any(|message| message.content.contains(&mark)) {
            mark = mark.repeat(2);
        }
        let reply = history.len().checked_sub(1).context("there is no reply to follow")?;
        messages[reply].content.clone_from(&mark);
        messages[history.len()..].iter_mut().for_each(|new| self.disarm(&mut new.content));
        let text = self.text(&messages, None)?;
        let (_, after) = text
            .split_once(&mark)
            .context("the chat template leaves out the model's last reply")?;
        let mut ids = self.encode_in_parts(after)?;
        // The end marker is there already, unless the reply was cut or ended in some other way.
        if sampled
            .last()
            .is_some_and(|last| self.stop_tokens.contains(last) && ids.first() == Some(last))
        {
            ids.remove(0);
        }
        Ok(ids)
    }

    fn parse(&self, sampled: &[u32]) -> Result<Message> {
        let ended = sampled.last().is_some_and(|last| self.stop_tokens.contains(last));
        let text = self.tokenizer.decode(&sampled[..sampled.len() - usize::from(ended)], true);
        Ok(Message::assistant(text.map_err(|error| anyhow!(error))?))
    }

    /// The template writes the special tokens itself, so the tokenizer must add none.
    fn encode(&self, text: &str) -> Result<Vec<u32>> {
        Ok(self
            .tokenizer
            .encode_fast(text, false)
            .map_err(|error| anyhow!(error))?
            .get_ids()
            .to_vec())
    }

    fn context_len(&self) -> usize {
        self.context
    }

    fn stop_tokens(&self) -> Vec<u32> {
        self.stop_tokens.iter().copied().collect()
    }
}

/// Templates ask whether a message has `tool_calls` at all, so an empty list is left out.
fn as_in_transformers(message: &Message) -> Json {
    let mut fields = json!(message);
    for call in fields.get_mut("tool_calls").and_then(Json::as_array_mut).into_iter().flatten() {
        let function = json!({ "name": call["name"], "arguments": call["arguments"] });
        *call = json!({ "id": call["id"], "type": "function", "function": function });
    }
    fields
}

/// One template, or the default among several named ones.
fn stated_template(stated: &Json) -> Option<String> {
    let named =
        stated.as_array().and_then(|all| all.iter().find(|entry| entry["name"] == "default"));
    named.map_or(stated, |entry| &entry["template"]).as_str().map(str::to_owned)
}

/// Jinja as transformers sets it up. It lacks `strftime_now`: a run must repeat on another day, and
/// Llama's templates then use a fixed date.
fn environment(source: Option<String>) -> Result<Environment<'static>, Error> {
    let mut jinja = Environment::new();
    jinja.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    jinja.add_filter("tojson", crate::tojson::tojson);
    jinja.add_function("raise_exception", |message: String| {
        Err::<(), _>(Error::new(ErrorKind::InvalidOperation, message))
    });
    if let Some(mut source) = source {
        // These tags mark the assistant's tokens for supervised training, and print nothing.
        for (tag, plain) in [("endgeneration", "endwith"), ("generation", "with")] {
            for (open, close) in [("{%", "%}"), ("{%-", "%}"), ("{%", "-%}"), ("{%-", "-%}")] {
                source = source
                    .replace(&format!("{open} {tag} {close}"), &format!("{open} {plain} {close}"));
            }
        }
        jinja.add_template_owned(CHAT, source)?;
    }
    Ok(jinja)
}
