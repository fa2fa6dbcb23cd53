//! A block of code as its top-level statements, told by brackets and margins.

use super::names::{assigned, defined_by};
use crate::data::text::identifiers;

const IMPORTS: [&str; 8] =
    ["import", "from", "package", "using", "use", "typedef", "#include", "#define"];
const TYPES: [&str; 6] = ["class", "struct", "enum", "interface", "type", "impl"];
/// What stands before a definition, and belongs to it.
const PREFIXES: [&str; 3] = ["@", "#[", "template"];
/// What starts at the margin, and goes on with the statement before it.
const CONTINUATIONS: [&str; 6] = ["{", "else", "elif", "except", "finally", "where"];

#[derive(Default)]
pub(super) struct Statement<'a> {
    pub lines: Vec<&'a str>,
    /// The lines without their comments and strings.
    pub code: String,
    /// The first line of `code` that is not a prefix.
    head: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind<'s> {
    Import,
    /// Of a function or a type, or of methods for a type.
    Definition(&'s str),
    Assignment(&'s str),
    Other,
}

/// A position in source code.
struct Lexer<'l> {
    language: &'l str,
    /// What ends the string or comment that it is in.
    closer: Option<&'static str>,
    brackets: usize,
}

/// The statements of `lines`, of which the first stands at the margin.
pub(super) fn statements<'a>(lines: &[&'a str], language: &str) -> Vec<Statement<'a>> {
    let mut lexer = Lexer { language, closer: None, brackets: 0 };
    let mut statements = Vec::new();
    let mut current = Statement::default();
    for line in lines {
        let starts = lexer.closer.is_none()
            && lexer.brackets == 0
            && line.starts_with(|first: char| !first.is_whitespace())
            && !CONTINUATIONS.contains(&line.split([' ', ':']).next().unwrap_or_default());
        if starts && current.head.is_some() {
            statements.push(std::mem::take(&mut current));
        }
        let code = lexer.code_of(line);
        let is_prefix =
            PREFIXES.iter().any(|prefix| code.starts_with(prefix)) && !code.contains('{');
        if current.head.is_none() && !is_prefix && !code.trim().is_empty() {
            current.head = Some(code.clone());
        }
        current.code.extend([&code, "\n"]);
        current.lines.push(line);
    }
    statements.push(current);
    statements
}

impl Statement<'_> {
    pub(super) fn kind(&self) -> Kind<'_> {
        let head = self.head.as_deref().unwrap_or_default();
        if IMPORTS.contains(&head.split([' ', '<', '(']).next().unwrap_or_default()) {
            return Kind::Import;
        }
        let (before_bracket, _) = head.split_once(['(', '{']).unwrap_or((head, ""));
        let type_name =
            || identifiers(before_bracket).skip_while(|word| !TYPES.contains(word)).nth(1);
        let receiver = || identifiers(head.strip_prefix("func (")?.split(')').next()?).next_back();
        if let Some(name) = receiver().or_else(type_name).or_else(|| defined_by(head)) {
            return Kind::Definition(name);
        }
        // As in `X: int = 1` and `int x[2] = ...`.
        let target = assigned(head).and_then(|target| target.split([':', '[', '.']).next());
        target
            .and_then(|target| identifiers(target).next_back())
            .map_or(Kind::Other, Kind::Assignment)
    }
}

impl Lexer<'_> {
    /// `line` without its comments and strings.
    fn code_of(&mut self, line: &str) -> String {
        let comment = if self.language == "python" { "#" } else { "//" };
        let spans: &[(&str, &'static str)] = match self.language {
            "python" => &[("\"\"\"", "\"\"\""), ("'''", "'''"), ("\"", "\""), ("'", "'")],
            // A lone quote starts a lifetime.
            "rust" => &[("/*", "*/"), ("\"", "\"")],
            _ => &[("/*", "*/"), ("`", "`"), ("\"", "\""), ("'", "'")],
        };
        let mut code = String::new();
        let mut rest = line;
        while let Some(c) = rest.chars().next() {
            let mut length = c.len_utf8();
            if let Some(closer) = self.closer {
                if rest.starts_with(closer) {
                    self.closer = None;
                    length = closer.len();
                } else if c == '\\' {
                    length += rest[1..].chars().next().map_or(0, char::len_utf8);
                }
            } else if rest.starts_with(comment) {
                break;
            } else if let Some((opener, closer)) = spans.iter().find(|it| rest.starts_with(it.0)) {
                self.closer = Some(closer);
                length = opener.len();
                code.push(' ');
            } else {
                self.brackets += usize::from("([{".contains(c));
                self.brackets = self.brackets.saturating_sub(usize::from(")]}".contains(c)));
                code.push(c);
            }
            rest = &rest[length..];
        }
        self.closer.take_if(|closer| ["\"", "'"].contains(closer));
        code
    }
}
