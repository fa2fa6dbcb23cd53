//! The parts of an answer that is more than one value: a list, a tuple, an inequality or a matrix.

use std::sync::LazyLock;

use regex::Regex;

use crate::data::text::pattern;

const OPENERS: [&str; 6] = ["(", "[", "{", "\\{", "\\langle", "\\begin"];
const CLOSERS: [&str; 6] = [")", "]", "}", "\\}", "\\rangle", "\\end"];

static MATRIX: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^\\begin\{[pb]?matrix\}(.*?)(?:\\\\)?\\end\{[pb]?matrix\}$"));

pub(super) type Tokens<'a> = &'a [String];

/// An answer in words, or a choice such as `(B)`, in lower case.
pub(super) fn word(tokens: Tokens) -> Option<String> {
    let text = tokens.concat();
    let text = text.trim_matches(['(', ')', '"', '\'', '`', '*']);
    let is_word = text.starts_with(char::is_alphabetic)
        && text.chars().all(|c| c.is_alphanumeric() || ".'-".contains(c));
    is_word.then(|| text.to_lowercase())
}

/// The items of a list or a set, with two for each that has a `\pm`.
pub(super) fn items(tokens: Tokens) -> Vec<Vec<String>> {
    let inner = enclosed(tokens).filter(|(brackets, _)| matches!(*brackets, ["\\{", _] | ["{", _]));
    let with_sign = |item: Tokens, sign: &str| {
        Vec::from_iter(
            item.iter().map(|token| if token == "\\pm" { sign } else { token }.to_owned()),
        )
    };
    let both_signs = |item: Tokens| {
        let mut both = vec![with_sign(item, "+"), with_sign(item, "-")];
        both.dedup();
        both
    };
    split(inner.map_or(tokens, |(_, inner)| inner), &[","])
        .into_iter()
        .flat_map(both_signs)
        .collect()
}

/// The signs and the sides of an inequality, from the least side to the greatest.
pub(super) fn ascending(tokens: Tokens<'_>) -> (Vec<bool>, Vec<Tokens<'_>>) {
    const SIGNS: [&str; 4] = ["<", "\\le", ">", "\\ge"];
    let signs = Vec::from_iter(tokens.iter().filter(|token| SIGNS.contains(&token.as_str())));
    let mut are_strict = Vec::from_iter(signs.iter().map(|sign| !sign.starts_with('\\')));
    let mut sides = split(tokens, &SIGNS);
    if signs.first().is_some_and(|sign| SIGNS[2..].contains(&sign.as_str())) {
        are_strict.reverse();
        sides.reverse();
    }
    (if sides.len() > 1 { are_strict } else { Vec::new() }, sides)
}

pub(super) fn matrix(tokens: Tokens<'_>) -> Option<Vec<Tokens<'_>>> {
    if !MATRIX.is_match(&tokens.concat()) {
        return None;
    }
    let start = tokens.iter().position(|token| token == "}")? + 1;
    let end = tokens.iter().rposition(|token| token == "\\end")?;
    let rows = split(tokens.get(start..end)?, &["\\\\"]);
    Some(rows.into_iter().filter(|row| !row.is_empty()).collect())
}

pub(super) fn tuple(tokens: Tokens<'_>) -> Option<([&str; 2], Vec<Tokens<'_>>)> {
    let (brackets, inner) = enclosed(tokens)?;
    let parts = split(inner, &[","]);
    (parts.len() > 1).then_some((brackets, parts))
}

/// The pair of brackets that holds all the rest, and that rest.
fn enclosed(tokens: Tokens<'_>) -> Option<([&str; 2], Tokens<'_>)> {
    let [first, inner @ .., last] = tokens else { return None };
    let is_one_pair = depths(tokens).take(tokens.len() - 1).all(|depth| depth > 0);
    (is_one_pair && CLOSERS.contains(&last.as_str())).then_some(([first, last], inner))
}

/// The parts between the `marks` that stand outside all brackets.
pub(super) fn split<'a>(tokens: Tokens<'a>, marks: &[&str]) -> Vec<Tokens<'a>> {
    let mut depths = depths(tokens);
    tokens.split(|token| depths.next() == Some(0) && marks.contains(&token.as_str())).collect()
}

/// How many brackets are open after each token.
fn depths(tokens: Tokens<'_>) -> impl Iterator<Item = i32> {
    tokens.iter().scan(0, |depth, token| {
        *depth += i32::from(OPENERS.contains(&token.as_str()));
        *depth -= i32::from(CLOSERS.contains(&token.as_str()));
        Some(*depth)
    })
}
