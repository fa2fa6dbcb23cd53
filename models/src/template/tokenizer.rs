//! A tokenizer that keeps a message's text apart from the template's control tokens.
//!
//! A control token that a message spells is escaped before the template sees it, with a character
//! after its first. That is taken out again once the added tokens have been matched, so the text gets
//! the ids that it would have if the token did not exist.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};

use aho_corasick::AhoCorasick;
use anyhow::{Result, anyhow};
use llguidance::token_bytes_from_tokenizer_json;
use llguidance::toktrie::TokTrie;
use rlcore::{Json, SURPLUS_TOKENS};
use tokenizers::{AddedToken, Model, OffsetType, PreTokenizer, Token};

use super::tags::{self, TAGS};

/// A noncharacter, which Unicode reserves for internal use. Where a text has it, it is doubled.
pub(super) const ESCAPE: char = '\u{fdd0}';
/// Tokenizing takes some 200 bytes of memory for each of the text's, so a long one is measured in
/// pieces of this size.
const PIECE_BYTES: usize = 32 << 10;

pub(crate) struct Tokenizer {
    inner: tokenizers::Tokenizer,
    /// The text of each control token.
    controls: BTreeMap<u32, String>,
    finder: AhoCorasick,
    /// The special tokens that a reply's text leaves out: all but its tags.
    hidden: BTreeSet<u32>,
    /// Tokenizing may stop after so many tokens.
    limit: usize,
}

/// The state of [`Tokenizer::decode_next`].
pub(crate) type Stream = (Vec<u32>, String, usize);

impl Tokenizer {
    pub(super) fn new(
        mut inner: tokenizers::Tokenizer,
        mut controls: BTreeMap<u32, String>,
        context: usize,
    ) -> Result<Self> {
        inner.with_padding(None).with_truncation(None).map_err(|error| anyhow!(error))?;
        let added = inner.get_added_tokens_decoder();
        let is_hidden = |token: &AddedToken| token.special && !TAGS.contains(&&*token.content);
        let hidden =
            added.iter().filter(|(_, token)| is_hidden(token)).map(|(id, _)| *id).collect();
        // A blank or a single letter can only be text.
        controls.retain(|_, text| text.trim().chars().count() > 1);
        Ok(Self {
            finder: AhoCorasick::new(controls.values().map(|text| text.trim()))?,
            controls,
            hidden,
            limit: context.saturating_add(SURPLUS_TOKENS),
            inner,
        })
    }

    /// The text of each token, by id.
    pub(super) fn vocabulary(&self) -> BTreeMap<u32, String> {
        self.inner.get_vocab(true).into_iter().map(|(text, id)| (id, text)).collect()
    }

    /// The bytes of each token as llguidance takes them, in which no control token is text.
    pub fn token_bytes(&self) -> Result<Vec<Vec<u8>>> {
        let mut tokens = token_bytes_from_tokenizer_json(&serde_json::to_value(&self.inner)?)?;
        for (id, text) in &self.controls {
            if let Some(bytes) = tokens.get_mut(*id as usize) {
                *bytes = [&[TokTrie::SPECIAL_TOKEN_MARKER], text.as_bytes()].concat();
            }
        }
        Ok(tokens)
    }

    /// `text` in a form that spells no control token.
    pub(super) fn escape(&self, text: &str) -> String {
        let text = literal(text);
        let after_first = |start: usize| text.ceil_char_boundary(start + 1);
        let found = self.finder.find_overlapping_iter(&text);
        let mut places = Vec::from_iter(found.map(|found| after_first(found.start())));
        places.sort_unstable();
        places.dedup();
        let mut escaped = String::with_capacity(text.len());
        let mut done = 0;
        for place in places {
            escaped.push_str(&text[done..place]);
            escaped.push(ESCAPE);
            done = place;
        }
        escaped + &text[done..]
    }

    /// [`Tokenizer::escape`] for a completion, whose reasoning and tool-call tags stay.
    pub(super) fn escape_reply(&self, reply: &str) -> String {
        let mut escaped = String::with_capacity(reply.len());
        let mut done = 0;
        for tag in tags::find(reply) {
            escaped += &self.escape(&reply[done..tag.start]);
            done = tag.end;
            escaped += &reply[tag];
        }
        escaped + &self.escape(&reply[done..])
    }

    /// [`Tokenizer::escape`] for each key and string.
    pub(super) fn escape_json(&self, value: &Json) -> Json {
        match value {
            Json::String(text) => self.escape(text).into(),
            Json::Array(items) => items.iter().map(|item| self.escape_json(item)).collect(),
            Json::Object(map) => {
                map.iter().map(|(key, item)| (self.escape(key), self.escape_json(item))).collect()
            }
            _ => value.clone(),
        }
    }

    /// The ids of escaped text, or of its start if it is far too long for the model.
    pub(super) fn encode(&self, text: &str) -> Result<Vec<u32>> {
        if text.len() > self.limit.max(PIECE_BYTES) {
            let mut ids = Vec::new();
            let mut rest = text;
            while !rest.is_empty() {
                let (piece, after) = rest.split_at(rest.floor_char_boundary(PIECE_BYTES));
                ids.extend(self.encode_whole(piece).map_err(|error| anyhow!(error))?);
                if ids.len() >= self.limit {
                    return Ok(ids);
                }
                rest = after;
            }
        }
        // Not the pieces' ids, since a token may span two of them.
        self.encode_whole(text).map_err(|error| anyhow!(error))
    }

    /// The text of these tokens, the special ones included.
    pub(super) fn decode(&self, ids: &[u32]) -> Result<String> {
        self.inner.decode(ids, false).map_err(|error| anyhow!(error))
    }

    /// The text of a reply.
    pub(super) fn decode_reply(&self, ids: &[u32]) -> Result<String> {
        self.decode(&Vec::from_iter(ids.iter().copied().filter(|id| !self.hidden.contains(id))))
    }

    /// What one more token adds to the text of a reply.
    pub fn decode_next(&self, token: u32, (ids, prefix, index): &mut Stream) -> Result<String> {
        if self.hidden.contains(&token) {
            return Ok(String::new());
        }
        let piece =
            tokenizers::step_decode_stream(&self.inner, vec![token], false, ids, prefix, index);
        Ok(piece.map_err(|error| anyhow!(error))?.unwrap_or_default())
    }

    /// The library's own stages, with the escapes taken out after the first. The template writes the
    /// special tokens itself, so there is no post-processing.
    fn encode_whole(&self, text: &str) -> tokenizers::Result<Vec<u32>> {
        let added = self.inner.get_added_vocabulary();
        let mut parts = added.extract_and_normalize(self.inner.get_normalizer(), text);
        parts.normalize(|part| {
            if part.get().contains(ESCAPE) {
                let has_dropped = Cell::new(false);
                part.filter(|c| {
                    has_dropped.set(c == ESCAPE && !has_dropped.get());
                    !has_dropped.get()
                });
            }
            Ok(())
        })?;
        if let Some(splitter) = self.inner.get_pre_tokenizer() {
            splitter.pre_tokenize(&mut parts)?;
        }
        parts.tokenize(|word| self.tokenize_word(word.get()))?;
        Ok(parts.into_encoding(None, 0, OffsetType::None)?.get_ids().to_vec())
    }

    /// A vocabulary that holds a control token might still make it from plain text.
    fn tokenize_word(&self, word: &str) -> tokenizers::Result<Vec<Token>> {
        let model = self.inner.get_model();
        let mut tokens = Vec::new();
        for token in model.tokenize(word)? {
            // An unknown character gives a control token too, which the word does not spell.
            if self.controls.get(&token.id) == Some(&token.value) && word.contains(&token.value) {
                for letter in token.value.chars() {
                    tokens.extend(model.tokenize(letter.encode_utf8(&mut [0; 4]))?);
                }
            } else {
                tokens.push(token);
            }
        }
        Ok(tokens)
    }
}

/// `text` for [`Tokenizer::encode`], with the control tokens that it spells left as they are.
pub(super) fn literal(text: &str) -> String {
    text.replace(ESCAPE, &String::from_iter([ESCAPE; 2]))
}
