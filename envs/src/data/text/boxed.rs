//! Final answers in `\boxed{}`.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::pattern;

static BOX: LazyLock<Regex> = LazyLock::new(|| pattern(r"\\(?:boxed|fbox)\b\s*"));

/// An answer, and the bytes of the text that it takes up with its marks.
pub(crate) struct Found<'a> {
    pub answer: &'a str,
    pub span: Range<usize>,
}

/// What the last `\boxed` of a worked solution holds.
pub(crate) fn last_box(solution: &str) -> Option<&str> {
    boxes(solution).pop().map(|found| found.answer)
}

/// The boxes that are closed and not empty. A completion may quote the prompt's empty one.
pub(crate) fn boxes(text: &str) -> Vec<Found<'_>> {
    let mut found = Vec::new();
    let mut start = 0;
    while let Some(mark) = BOX.find_at(text, start) {
        let rest = &text[mark.end()..];
        let (answer, len) = if rest.starts_with('{') {
            let Some(end) = closing_brace(rest) else { break };
            (&rest[1..end], end + 1)
        } else {
            // As in `$\boxed 5$`.
            let end = rest.find(['$', ' ', '\n']).unwrap_or(rest.len());
            (&rest[..end], end)
        };
        start = mark.end() + len;
        if !answer.trim().is_empty() {
            found.push(Found { answer, span: mark.start()..start });
        }
    }
    found
}

/// The index of the brace that closes the one with which `text` starts.
pub(crate) fn closing_brace(text: &str) -> Option<usize> {
    let mut depth = 0;
    let mut characters = text.char_indices();
    while let Some((index, character)) = characters.next() {
        match character {
            '\\' => drop(characters.next()),
            '{' => depth += 1,
            '}' if depth == 1 => return Some(index),
            '}' => depth -= 1,
            _ => {}
        }
    }
    None
}
