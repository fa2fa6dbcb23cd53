//! A rough reading of source with braces: enough to find its functions and imports, and to fit it
//! to a harness. Whether it is valid is for its compiler to say.

mod functions;
mod operators;
mod signature;
mod starter;
mod tokens;

use std::ops::Range;

pub(crate) use functions::Function;
pub(crate) use signature::Signature;
pub(crate) use starter::{Completed, complete};
pub(crate) use tokens::{Dialect, Kind, Token, is_word_char, quoted, through};

/// Text with its tokens. Positions are indices of tokens.
pub(crate) struct Source<'a> {
    pub(crate) text: &'a str,
    pub(crate) tokens: Vec<Token<'a>>,
    dialect: &'a Dialect,
    /// For an opening bracket, the one that closes it.
    closers: Vec<Option<usize>>,
    /// For each token, the opening bracket that it stands inside.
    parents: Vec<Option<usize>>,
}

/// Changes to a source, by the range of bytes that each replaces.
#[derive(Default)]
pub(crate) struct Edits(Vec<(Range<usize>, String)>);

impl<'a> Source<'a> {
    pub(crate) fn new(text: &'a str, dialect: &'a Dialect) -> Self {
        let tokens = tokens::split(text, dialect);
        let (mut closers, mut parents, mut open) = (vec![None; tokens.len()], vec![], vec![]);
        for (index, token) in tokens.iter().enumerate() {
            if matches!(token.text, ")" | "]" | "}")
                && let Some(opener) = open.pop()
            {
                closers[opener] = Some(index);
            }
            parents.push(open.last().copied());
            if matches!(token.text, "(" | "[" | "{") {
                open.push(index);
            }
        }
        Self { text, tokens, dialect, closers, parents }
    }

    /// The text of a token; empty past either end.
    pub(crate) fn at(&self, index: usize) -> &'a str {
        self.tokens.get(index).map_or("", |token| token.text)
    }

    /// The text of the token before `index`.
    pub(crate) fn before(&self, index: usize) -> &'a str {
        self.at(index.wrapping_sub(1))
    }

    /// Where these tokens stand in a row.
    pub(crate) fn find(&self, texts: &[&str]) -> impl Iterator<Item = usize> {
        (0..self.tokens.len()).filter(move |&start| self.reads(start, texts))
    }

    /// Whether these tokens stand in a row from `start`.
    pub(crate) fn reads(&self, start: usize, texts: &[&str]) -> bool {
        (start..).zip(texts).all(|(index, text)| self.at(index) == *text)
    }

    pub(crate) fn has(&self, texts: &[&str]) -> bool {
        self.find(texts).next().is_some()
    }

    /// The bracket that closes the one at `index`, or else the end.
    pub(crate) fn closer(&self, index: usize) -> usize {
        self.closers.get(index).copied().flatten().unwrap_or(self.tokens.len())
    }

    /// The opening bracket that `index` stands inside.
    pub(crate) fn parent(&self, index: usize) -> Option<usize> {
        self.parents.get(index).copied().flatten()
    }

    /// The next token that is not inside the one at `index`.
    pub(crate) fn skip(&self, index: usize) -> usize {
        1 + if matches!(self.at(index), "(" | "[" | "{") { self.closer(index) } else { index }
    }

    /// The tokens from `start` on, without what their brackets hold.
    pub(crate) fn level(&self, start: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(start), |&index| Some(self.skip(index)))
            .take_while(|&index| index < self.tokens.len())
    }

    /// The bytes of some tokens.
    pub(crate) fn span(&self, tokens: Range<usize>) -> Range<usize> {
        let start = self.tokens.get(tokens.start).map_or(self.text.len(), |token| token.start);
        let last = self.tokens.get(tokens.end.wrapping_sub(1));
        start..last.map_or(self.text.len(), Token::end).max(start)
    }

    pub(crate) fn words(&self, tokens: Range<usize>) -> impl Iterator<Item = &'a str> {
        let tokens = self.tokens.iter().take(tokens.end).skip(tokens.start);
        tokens.filter(|token| token.kind == Kind::Word).map(|token| token.text)
    }

    /// The names that follow any of `keywords`, as `Point` follows `struct`.
    pub(crate) fn declared(&self, keywords: &[&str]) -> impl Iterator<Item = &'a str> {
        let pairs = self.tokens.windows(2);
        pairs
            .filter(move |pair| keywords.contains(&pair[0].text) && pair[1].kind == Kind::Word)
            .map(|pair| pair[1].text)
    }

    /// The text with every use of the word `from` changed.
    pub(crate) fn renaming(&self, from: &str, to: &str) -> String {
        let mut edits = Edits::default();
        self.find(&[from]).for_each(|index| edits.replace(self.span(index..index + 1), to));
        edits.apply(self.text)
    }
}

impl Edits {
    pub(crate) fn replace(&mut self, bytes: Range<usize>, text: impl Into<String>) {
        self.0.push((bytes, text.into()));
    }

    pub(crate) fn insert(&mut self, byte: usize, text: impl Into<String>) {
        self.replace(byte..byte, text);
    }

    /// An edit that starts inside an earlier one is dropped.
    pub(crate) fn apply(mut self, text: &str) -> String {
        self.0.sort_by_key(|(bytes, _)| bytes.start);
        let mut changed = String::new();
        let mut done = 0;
        for (bytes, new) in self.0 {
            if bytes.start >= done {
                changed = changed + &text[done..bytes.start] + &new;
                done = bytes.end;
            }
        }
        changed + &text[done..]
    }
}
