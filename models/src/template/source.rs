//! What a model's files say about its tokenizer and chat templates.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use rlcore::{Json, bad_input, text};
use serde_json::json;
use tokenizers::AddedToken;

use crate::hub::Files;

pub(crate) const CHAT: &str = "chat";
/// The template that some models have for conversations with tools.
pub(super) const TOOL_USE: &str = "tool_use";

pub(crate) struct Source {
    pub tokenizer: tokenizers::Tokenizer,
    /// Each with its name.
    pub templates: Vec<(&'static str, String)>,
    /// `bos_token` and the like, which templates may use.
    pub named_tokens: BTreeMap<String, String>,
    pub stop_tokens: BTreeSet<u32>,
    /// Checkpoints hold it, so what it covers must not change.
    pub hash: blake3::Hash,
    settings: Json,
}

impl Source {
    pub fn read(files: &Files) -> Result<Self> {
        let path = files.required("tokenizer.json")?;
        let definition = text::read(&path)?;
        let mut tokenizer: tokenizers::Tokenizer = definition
            .parse()
            .map_err(|error| bad_input!("{} is truncated or damaged: {error}", path.display()))?;
        let optional = |file: &str| {
            files.optional(file)?.map_or(Ok(Json::Null), |path| text::read_json(&path))
        };
        let settings: Json = optional("tokenizer_config.json")?;
        tokenizer
            .add_tokens(added_tokens(&settings))
            .map_err(|error| bad_input!("`added_tokens_decoder` of {files}: {error}"))?;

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

        let stated = match files.optional("chat_template.jinja")? {
            Some(path) => text::read(&path)?.into(),
            None => settings["chat_template"].clone(),
        };
        let chat = stated.as_str().or(named_template(&stated, "default"));
        let identity = json!([definition, chat, named_tokens, stop_tokens]).to_string();
        let templates = [(CHAT, chat), (TOOL_USE, named_template(&stated, TOOL_USE))]
            .into_iter()
            .filter_map(|(name, text)| Some((name, text?.to_owned())))
            .collect();
        let hash = blake3::hash(identity.as_bytes());
        Ok(Self { tokenizer, templates, named_tokens, stop_tokens, hash, settings })
    }

    /// Whether a template has this text.
    pub fn mentions(&self, text: &str) -> bool {
        self.templates.iter().any(|(_, source)| source.contains(text))
    }

    /// The added tokens that give a conversation its structure, with their text. Many are not
    /// marked as special, such as Qwen's `<tool_response>` and DeepSeek's `<｜User｜>`.
    pub fn control_tokens(&self) -> BTreeMap<u32, String> {
        let listed = self.settings["chat_control_tokens"].as_array();
        let is_control = |(id, token): &(u32, AddedToken)| {
            let text = &token.content;
            // An added word is ordinary text, even if the template has it too.
            let is_tag = text.starts_with(['<', '[']) && text.ends_with(['>', ']']);
            token.special
                || text.starts_with("<|")
                || text.starts_with("<｜")
                || (is_tag && self.mentions(text))
                || self.stop_tokens.contains(id)
                || self.named_tokens.values().any(|named| named == text)
                || listed.into_iter().flatten().any(|listed| listed == text)
        };
        let added = self.tokenizer.get_added_tokens_decoder().into_iter();
        added.filter(is_control).map(|(id, token)| (id, token.content)).collect()
    }
}

/// The added tokens of `tokenizer_config.json`, ordered by id. transformers adds any that
/// `tokenizer.json` lacks.
fn added_tokens(settings: &Json) -> Vec<AddedToken> {
    let read = |(id, fields): (&String, &Json)| {
        let mut token = AddedToken::from(fields["content"].as_str()?, fields["special"] == true);
        token.normalized = fields["normalized"].as_bool().unwrap_or(token.normalized);
        token.single_word = fields["single_word"] == true;
        token.lstrip = fields["lstrip"] == true;
        token.rstrip = fields["rstrip"] == true;
        Some((id.parse::<u32>().ok()?, token))
    };
    let listed = settings["added_tokens_decoder"].as_object().into_iter().flatten();
    BTreeMap::from_iter(listed.filter_map(read)).into_values().collect()
}

/// One of the templates that `tokenizer_config.json` lists.
fn named_template<'a>(stated: &'a Json, name: &str) -> Option<&'a str> {
    stated.as_array()?.iter().find(|entry| entry["name"] == name)?["template"].as_str()
}
