//! What a conversation needs of a model's tokenizer and chat template.

use std::collections::BTreeMap;

use anyhow::Result;

use crate::{Json, Message, tools};

/// A [`Template`] may stop tokenizing this far past its context, so that a huge text costs little.
pub const SURPLUS_TOKENS: usize = 1 << 14;

/// A model's tokenizer and chat template.
///
/// Only the template's own text becomes control tokens, and never what a message spells. Ids that
/// pass the context by [`SURPLUS_TOKENS`] may be only the start of their text.
pub trait Template: Send + Sync {
    /// The ids of a whole conversation, ready for the assistant's turn.
    fn render(&self, messages: &[Message]) -> Result<Vec<u32>>;

    /// Like [`Template::render`], with the assistant's turn begun by `prefix`.
    fn render_prefilled(&self, messages: &[Message], prefix: &str) -> Result<Vec<u32>> {
        Ok([self.render(messages)?, self.encode_reply(prefix)?].concat())
    }

    /// Whether it has a way of its own to show tools, their calls and their results. If not, a
    /// [`Chat`](crate::Chat) writes them out as text.
    fn knows_tools(&self) -> bool {
        false
    }

    /// Like [`Template::render`], with tools on offer, each in the JSON form of OpenAI's API.
    fn render_with_tools(&self, messages: &[Message], tools: &[Json]) -> Result<Vec<u32>> {
        self.render(&tools::as_plain_text(messages, tools))
    }

    /// The ids to append after a reply, so that `new` follows it and the assistant is next.
    ///
    /// `history` ends with that reply, and `sampled` holds its tokens.
    fn extend(&self, history: &[Message], sampled: &[u32], new: &[Message]) -> Result<Vec<u32>>;

    /// The assistant's message that these tokens spell.
    fn parse(&self, sampled: &[u32]) -> Result<Message>;

    /// The ids of bare text, to which nothing is added. The control tokens that it spells count.
    fn encode(&self, text: &str) -> Result<Vec<u32>>;

    /// The ids of a reply, without its end marker. Its only control tokens are the tags around its
    /// reasoning and its tool calls.
    fn encode_reply(&self, text: &str) -> Result<Vec<u32>> {
        self.encode(text)
    }

    /// If `prompt` ends by opening the reply's reasoning, the text that does so.
    fn opened_reasoning(&self, _prompt: &[u32]) -> Result<Option<String>> {
        Ok(None)
    }

    /// The same template with these variables too, such as `enable_thinking`. `None` if it takes
    /// no variables.
    fn with_kwargs(&self, _kwargs: &BTreeMap<String, Json>) -> Result<Option<Box<dyn Template>>> {
        Ok(None)
    }

    /// The most tokens that the model can see.
    fn context_len(&self) -> usize;

    /// The text of each token, by id. Two models with the same one read ids alike.
    fn vocabulary(&self) -> BTreeMap<u32, String> {
        BTreeMap::new()
    }

    /// The tokens with which the model ends its turn.
    fn stop_tokens(&self) -> Vec<u32> {
        Vec::new()
    }
}

/// A number of tokens as a message may state it, given that a huge text is not tokenized whole.
pub fn token_count(len: usize, context: usize) -> String {
    if len < context.saturating_add(SURPLUS_TOKENS) {
        len.to_string()
    } else {
        format!("far more than {context}")
    }
}
