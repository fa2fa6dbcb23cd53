//! The text of statements, solutions and completions.

mod boxed;
pub(crate) mod fences;
pub(crate) mod names;
pub(crate) mod reasoning;

use regex::Regex;

pub(crate) use self::boxed::{Found, boxes, last_box};
pub(crate) use self::fences::{Block, fenced};
pub(crate) use self::names::{identifiers, is_name_char, title};

pub(crate) fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("our own patterns are valid")
}

pub(crate) fn without_ansi_colours(text: &str) -> String {
    let mut parts = text.split("\x1b[");
    let first = parts.next().unwrap_or_default();
    let rest = parts.map(|part| {
        part.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';')
            .strip_prefix('m')
            .unwrap_or(part)
    });
    [first].into_iter().chain(rest).collect()
}

/// For text that no file reader has seen, such as a program's output.
pub(crate) fn without_bom(text: &str) -> &str {
    text.trim_start_matches('\u{feff}')
}

/// For text inside a JSON string, whose escaped line ends no file reader sees.
pub(crate) fn unix_newlines(text: &str) -> String {
    text.replace("\r\n", "\n")
}
