//! The languages whose tests can be run, and as much of their syntax as mining needs.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::pattern::pattern;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Language {
    Python,
    Go,
    Javascript,
    Rust,
}

pattern!(RUST_TEST, r"(?m)^#\[((\w+::)*test\b|cfg\(test\)\]|cfg\(all\(test\b)");

impl Language {
    pub(crate) fn of(path: &str) -> Option<Self> {
        match path.rsplit_once('.')?.1 {
            "py" => Some(Self::Python),
            "go" => Some(Self::Go),
            "js" | "cjs" | "mjs" | "jsx" | "ts" | "cts" | "mts" | "tsx" => Some(Self::Javascript),
            "rs" => Some(Self::Rust),
            _ => None,
        }
    }

    /// That of most of `paths`.
    pub(crate) fn of_most<'a>(paths: impl Iterator<Item = &'a String>) -> Option<Self> {
        let mut all = Vec::from_iter(paths.filter_map(|path| Self::of(path)));
        all.sort();
        all.chunk_by(PartialEq::eq).max_by_key(|same| same.len()).map(|same| same[0])
    }

    /// The name of its executor.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Python => "python",
            Self::Go => "go",
            Self::Javascript => "javascript",
            Self::Rust => "rust",
        }
    }

    /// `text` with a `_` for each byte of its comments and literals.
    pub(crate) fn mask(self, text: &str) -> String {
        let mut masked = String::with_capacity(text.len());
        while let Some(next) = text[masked.len()..].chars().next() {
            match self.literal(&text[masked.len()..]) {
                Some(length) => masked.extend(std::iter::repeat_n('_', length)),
                None => masked.push(next),
            }
        }
        masked
    }

    /// The length of the comment or literal that `rest` starts with.
    fn literal(self, rest: &str) -> Option<usize> {
        let until = |from: usize, end: &str| {
            rest[from..].find(end).map_or(rest.len(), |found| from + found + end.len())
        };
        let line = || rest.find('\n').unwrap_or(rest.len());
        match (self, rest.as_bytes()) {
            (Self::Python, [b'#', ..]) => Some(line()),
            (Self::Python, [b'"', b'"', b'"', ..] | [b'\'', b'\'', b'\'', ..]) => {
                Some(quoted(rest, 3, true))
            }
            (Self::Python, [b'/', ..]) => None,
            (_, [b'/', b'/', ..]) => Some(line()),
            (_, [b'/', b'*', ..]) => Some(until(2, "*/")),
            (Self::Go, [b'`', ..]) => Some(until(1, "`")),
            (Self::Javascript, [b'`', ..]) | (Self::Rust, [b'"', ..]) => {
                Some(quoted(rest, 1, true))
            }
            (Self::Rust, [b'r', b'"' | b'#', ..]) => {
                let hashes = rest[1..].bytes().take_while(|byte| *byte == b'#').count();
                let is_raw = rest[1 + hashes..].starts_with('"');
                is_raw.then(|| until(hashes + 2, &format!("\"{}", "#".repeat(hashes))))
            }
            // Otherwise it starts a lifetime.
            (Self::Rust, [b'\'', next, ..])
                if *next != b'\\' && rest.chars().nth(2) != Some('\'') =>
            {
                None
            }
            (_, [b'"' | b'\'', ..]) => Some(quoted(rest, 1, false)),
            _ => None,
        }
    }
}

/// The top-level items of a Rust file that exist only in tests.
pub(crate) fn rust_tests(text: &str) -> Vec<Range<usize>> {
    let code = Language::Rust.mask(text);
    let mut items = Vec::<Range<usize>>::new();
    for found in RUST_TEST.find_iter(&code) {
        let last_end = items.last().map_or(0, |item| item.end);
        if found.start() < last_end {
            continue;
        }
        let above = code[last_end..found.start()].split_inclusive('\n').rev();
        let attributes: usize = above.take_while(|line| line.starts_with("#[")).map(str::len).sum();
        let mut depth = 0;
        let end = code.bytes().enumerate().skip(found.start()).find(|(index, byte)| {
            depth += i32::from(b"([{".contains(byte)) - i32::from(b")]}".contains(byte));
            depth == 0 && (*byte == b';' || *byte == b'}' && !code[index + 1..].starts_with(';'))
        });
        items.push(found.start() - attributes..end.map_or(code.len(), |(index, _)| index + 1));
    }
    items
}

/// A Rust file's code, and its tests.
pub(crate) fn split_rust(text: &str) -> (String, String) {
    let (mut code, mut tests) = (String::new(), String::new());
    let mut done = 0;
    for item in rust_tests(text) {
        code += &text[done..item.start];
        done = item.end;
        tests += &format!("{}\n", &text[item]);
    }
    code += &text[done..];
    (code, tests)
}

/// The length of a literal with escapes, between two of its first `width` bytes.
fn quoted(rest: &str, width: usize, has_lines: bool) -> usize {
    let bytes = rest.as_bytes();
    let mut at = width;
    while at < bytes.len() && (has_lines || bytes[at] != b'\n') {
        if bytes[at..].starts_with(&bytes[..width]) {
            return at + width;
        }
        at += if bytes[at] == b'\\' { 2 } else { 1 };
    }
    at.min(bytes.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn comments_and_literals_are_masked() {
        for (language, text, masked) in [
            (Language::Python, "a // 'é\\'' # b\n'''\n'''c", "a // ______ ___\n_______c"),
            (Language::Go, "a `\\` + '\"' /* b */", "a ___ + ___ _______"),
            (Language::Javascript, "/'/ + 1\n`\n` // c", "/______\n___ ____"),
            (Language::Rust, "&'a r#\"\"\"# 'é' r#x '\\''", "&'a ______ ____ r#x ____"),
        ] {
            assert_eq!(language.mask(text), masked, "{text}");
        }
    }

    #[test]
    fn masking_keeps_the_length_of_any_text() {
        let pieces =
            ["'", "\"", "\\", "é", "r", "#", "`", "/", "*", "\n", "{", "#[test]", "}", ";"];
        for round in 0..2000_u32 {
            let picks = blake3::hash(&round.to_le_bytes());
            let picks = picks.as_bytes()[..12].iter();
            let text = String::from_iter(picks.map(|pick| pieces[*pick as usize % pieces.len()]));
            for language in [Language::Python, Language::Go, Language::Javascript, Language::Rust] {
                assert_eq!(language.mask(&text).len(), text.len(), "{text:?}");
            }
            split_rust(&text);
        }
    }

    #[test]
    fn rusts_tests_come_apart_from_its_code() {
        let tests = "#[cfg(test)]\nuse a::{b, c};\n#[ignore]\n#[test]\nfn t() { [0; 1]; }\n\
            #[cfg(all(test, unix))]\nmod tests {\nconst A: &str = \"\n}\";\n#[test]\nfn u() {}\n}\n";
        let text = format!("fn f() {{}}\n{tests}/*\n#[test] */ fn g() {{}}");
        assert_eq!(
            split_rust(&text),
            ("fn f() {}\n\n\n\n/*\n#[test] */ fn g() {}".into(), tests.into())
        );
    }
}
