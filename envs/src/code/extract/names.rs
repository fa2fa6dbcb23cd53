//! The names that a line of code defines, in any of our languages, told without parsing it.

use crate::data::text::is_name_char;

const MODIFIERS: [&str; 8] = ["async", "const", "default", "export", "let", "pub", "static", "var"];
const DEFINERS: [&str; 6] = ["class", "def", "fn", "func", "function", "struct"];
#[rustfmt::skip]
const STATEMENTS: [&str; 15] = [
    "for", "switch",
    "return", "assert", "if", "elif", "else", "while", "in", "not", "and", "or", "await", "new", "print",
];
const FUNCTION_VALUES: [&str; 3] = ["lambda", "function", "=>"];

/// The function or type that `line` starts to define.
pub(super) fn defined_by(line: &str) -> Option<&str> {
    defined_name(line).or_else(|| typed_name(line))
}

/// What stands before the `=` of an assignment in `line`.
pub(super) fn assigned(line: &str) -> Option<&str> {
    let (target, value) = line.split_once('=')?;
    let compares = value.starts_with(['=', '>']) || target.ends_with(['!', '<', '>']);
    (!compares && !target.contains('(')).then_some(target)
}

/// The function that `line` starts to define after its type, as in `vector<int> f(int n) {`.
fn typed_name(line: &str) -> Option<&str> {
    let (head, rest) = line.trim().split_once('(')?;
    let head = head.trim_end();
    let kind = head.trim_end_matches(is_name_char);
    let is_type = kind.starts_with(char::is_alphabetic)
        && kind.chars().all(|c| is_name_char(c) || " \t<>[]:,*&?".contains(c))
        && !kind.contains("<<")
        && !kind.trim_end().ends_with([':', ','])
        && !kind.split(|c| !is_name_char(c)).any(|word| STATEMENTS.contains(&word));
    let is_call = rest.ends_with(';') && !rest.contains(['{', '>']);
    let is_method = kind.is_empty()
        && rest.ends_with(") {")
        && !rest.contains('(')
        && !STATEMENTS.contains(&head);
    (is_method || is_type && !is_call).then_some(&head[kind.len()..])
}

/// The same, after a keyword or as a value.
fn defined_name(line: &str) -> Option<&str> {
    let (mut word, mut rest) = first_word(line)?;
    while MODIFIERS.contains(&word) {
        (word, rest) = first_word(rest)?;
    }
    if DEFINERS.contains(&word) {
        return first_word(rest).map(|(name, _)| name);
    }
    // An example may well say `total = total([1, 2])`, which defines nothing.
    let value = rest.trim_start().strip_prefix('=')?;
    let called = first_word(value).is_some_and(|(first, _)| first == word);
    (!called && FUNCTION_VALUES.iter().any(|sign| value.contains(sign))).then_some(word)
}

fn first_word(text: &str) -> Option<(&str, &str)> {
    let text = text.trim_start();
    let end = text.find(|c| !is_name_char(c)).unwrap_or(text.len());
    (end > 0).then(|| text.split_at(end))
}
