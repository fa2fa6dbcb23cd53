//! Tokens of the languages that are written with braces.

/// What sets a language's text apart.
pub(crate) struct Dialect {
    /// The length of a string or the like at the start of the text, where it is not quoted as in
    /// C. It is also given the token before.
    pub(crate) literal: fn(&str, &str) -> Option<usize>,
    /// Whether a line that starts with `#` is a directive.
    pub(crate) directives: bool,
    /// The word before a function's name, if there always is one.
    pub(crate) function_keyword: Option<&'static str>,
    /// Words of which a program must use one to read its input.
    pub(crate) input_words: &'static [&'static str],
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    Word,
    Literal,
    Directive,
    Mark,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Token<'a> {
    pub(crate) kind: Kind,
    pub(crate) text: &'a str,
    pub(crate) start: usize,
    /// Whether it is the first on its line.
    pub(crate) leads: bool,
}

/// The tokens of `text`, without its comments. Any text has some.
pub(super) fn split<'a>(text: &'a str, dialect: &Dialect) -> Vec<Token<'a>> {
    let mut tokens = Vec::<Token>::new();
    let mut start = 0;
    let mut leads = true;
    while let Some(first) = text[start..].chars().next() {
        let rest = &text[start..];
        let previous = tokens.last().map_or("", |token| token.text);
        let (kind, len) = if first.is_whitespace() {
            (None, first.len_utf8())
        } else if rest.starts_with("//") {
            (None, rest.find('\n').unwrap_or(rest.len()))
        } else if rest.starts_with("/*") {
            (None, through(rest, 2, "*/"))
        } else if let Some(len) = (dialect.literal)(rest, previous) {
            (Some(Kind::Literal), len)
        } else if first == '#' && leads && dialect.directives {
            let continued = |end: usize| rest[..end].trim_end_matches('\r').ends_with('\\');
            let mut ends = rest.match_indices('\n').map(|(end, _)| end);
            (Some(Kind::Directive), ends.find(|&end| !continued(end)).unwrap_or(rest.len()))
        } else if first == '"' || first == '\'' {
            (Some(Kind::Literal), quoted(rest, false))
        } else if is_word_char(first) {
            // C++ writes a thousand as 1'000.
            let number = first.is_ascii_digit();
            let end = rest.find(|c| !(is_word_char(c) || number && c == '\''));
            (Some(if number { Kind::Literal } else { Kind::Word }), end.unwrap_or(rest.len()))
        } else if ["=>", "->", "::", "==", "!="].iter().any(|pair| rest.starts_with(pair)) {
            (Some(Kind::Mark), 2)
        } else {
            (Some(Kind::Mark), first.len_utf8())
        };
        let text = &rest[..len];
        tokens.extend(kind.map(|kind| Token { kind, text, start, leads }));
        leads = kind.is_none() && (leads || text.contains('\n'));
        start += len;
    }
    tokens
}

/// The length of what the first character of `text` quotes, with backslashes as escapes.
pub(crate) fn quoted(text: &str, spans_lines: bool) -> usize {
    let mut chars = text.char_indices();
    let quote = chars.next().map(|(_, quote)| quote);
    while let Some((index, c)) = chars.next() {
        match c {
            '\\' => drop(chars.next()),
            '\n' if !spans_lines => return index,
            _ if Some(c) == quote => return index + c.len_utf8(),
            _ => {}
        }
    }
    text.len()
}

/// The length of `text` up to and with the first `end` after `skip` bytes, or else all of it.
pub(crate) fn through(text: &str, skip: usize, end: &str) -> usize {
    text[skip..].find(end).map_or(text.len(), |index| skip + index + end.len())
}

pub(crate) fn is_word_char(c: char) -> bool {
    c.is_alphanumeric() || c == '_' || c == '$'
}

impl Token<'_> {
    pub(crate) fn end(&self) -> usize {
        self.start + self.text.len()
    }

    /// A string's text, as it is written.
    pub(crate) fn unquoted(&self) -> &str {
        self.text.trim_matches(['"', '\'', '`'])
    }
}
