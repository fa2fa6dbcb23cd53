//! The functions of a source, and what they show about a completion.

use std::collections::HashSet;
use std::ops::Range;

use super::{Kind, Source};

/// These come before a bracket and a block without defining a function.
#[rustfmt::skip]
const CONTROL: &[&str] = &[
    "if", "for", "foreach", "while", "switch", "catch", "using", "lock", "with", "return", "when",
    "fixed", "function", "async", "constexpr", "noexcept", "decltype", "new", "base", "this",
];
/// The most tokens that are searched for the next part of a definition.
const LOOKAHEAD: usize = 64;

pub(crate) struct Function<'a> {
    pub(crate) name: &'a str,
    /// The class, or the type of the `impl`, that holds it.
    pub(crate) owner: Option<&'a str>,
    /// From the first token of its line to its body.
    pub(crate) head: Range<usize>,
    pub(crate) parameters: Range<usize>,
    /// With its braces. It runs past the last token if it is never closed.
    pub(crate) body: Range<usize>,
}

impl<'a> Source<'a> {
    /// In order, without those inside other functions.
    pub(crate) fn functions(&self) -> Vec<Function<'a>> {
        let mut found = Vec::new();
        let mut index = 0;
        while index < self.tokens.len() {
            let function = self.function_at(index);
            index = function.as_ref().map_or(index + 1, |function| function.body.end);
            found.extend(function);
        }
        found
    }

    /// The function called `name`, or else by that name in another language's style, as `AddTwo`
    /// for `add_two`.
    pub(crate) fn function(&self, name: &str) -> Option<Function<'a>> {
        let plain = |name: &str| name.replace('_', "").to_lowercase();
        let alike = self.functions().into_iter().filter(|found| plain(found.name) == plain(name));
        alike.min_by_key(|found| (found.name != name, found.owner.is_some()))
    }

    /// Whether a program never reads its input.
    pub(crate) fn ignores_input(&self) -> bool {
        !self.dialect.input_words.iter().any(|word| {
            self.tokens.iter().any(|token| {
                // A path such as "/dev/stdin" counts, as does a macro that reads.
                token.text == *word || token.kind != Kind::Word && token.text.contains(word)
            })
        })
    }

    /// Whether a function makes no use of its parameters. In doubt, it does.
    pub(crate) fn is_stub(&self, function: &Function) -> bool {
        let typed_first = self.dialect.function_keyword.is_none();
        let is_name = |&index: &usize| {
            if typed_first {
                matches!(self.at(index + 1), "," | ")" | "=" | "[" | "]" | "}" | "=>")
            } else {
                matches!(self.before(index), "(" | "," | "mut") && self.at(index) != "mut"
            }
        };
        let indices = function.parameters.clone().filter(is_name);
        let mut names: HashSet<_> = indices.flat_map(|at| self.words(at..at + 1)).collect();
        names.insert("arguments");
        let mut body = self.tokens.iter().take(function.body.end).skip(function.body.start);
        !body.any(|token| match token.kind {
            // It may be interpolated.
            Kind::Literal => {
                token.text.contains('{') && names.iter().any(|n| token.text.contains(n))
            }
            _ => names.contains(token.text),
        })
    }

    fn function_at(&self, name: usize) -> Option<Function<'a>> {
        let token = self.tokens[name];
        let introduced = match self.dialect.function_keyword {
            Some(function_keyword) => self.before(name) == function_keyword,
            None => {
                !CONTROL.contains(&token.text)
                    && !matches!(self.before(name), "." | "new" | "class" | "record")
            }
        };
        if token.kind != Kind::Word || !introduced {
            return None;
        }
        let parameters = self.parameters(name + 1)?;
        let body = self.body(parameters.end)?;
        let starts = |&index: &usize| {
            self.tokens[index].leads || matches!(self.before(index), ";" | "{" | "}")
        };
        let first = (name.saturating_sub(LOOKAHEAD)..=name).rfind(starts).unwrap_or(name);
        let head = first..body.start;
        let owner = self.owner(name);
        Some(Function { name: token.text, owner, head, parameters, body })
    }

    /// With their brackets, from the token after a name.
    fn parameters(&self, mut at: usize) -> Option<Range<usize>> {
        match self.at(at) {
            // A function as a value: `f = (a) =>`, `f: function (a)` or `f = [](int a)`.
            "=" | ":" => {
                at += 1 + usize::from(self.at(at + 1) == "async");
                if self.at(at + 1) == "=>" {
                    return Some(at..at + 1);
                } else if self.at(at) == "function" {
                    at = (at..at + 4).find(|&index| self.at(index) == "(")?;
                } else if self.at(at) == "[" {
                    at = self.skip(at);
                } else if self.at(self.skip(at)) != "=>" {
                    return None;
                }
            }
            "<" => {
                let mut depth = 0;
                at = 1 + self.level(at).take(LOOKAHEAD).find(|&index| {
                    depth += i32::from(self.at(index) == "<") - i32::from(self.at(index) == ">");
                    depth == 0
                })?;
            }
            "[" if self.dialect.function_keyword.is_some() => at = self.skip(at),
            _ => {}
        }
        (self.at(at) == "(").then(|| at..self.skip(at))
    }

    fn body(&self, after_parameters: usize) -> Option<Range<usize>> {
        let mut tokens = self.level(after_parameters).take(LOOKAHEAD);
        let qualifiers = ["{", "=>", "const", "noexcept", "override", "->", "where"];
        if self.dialect.function_keyword.is_none()
            && !qualifiers.contains(&self.at(after_parameters))
        {
            return None;
        }
        let start = tokens.find(|&index| {
            // Go's `interface{}` is a type.
            let is_type = matches!(self.before(index), "interface" | "struct");
            matches!(self.at(index), "{" | "=>" | ";" | "=" | ")" | "}") && !is_type
        })?;
        match (self.at(start), self.at(start + 1)) {
            ("{", _) => Some(start..self.skip(start)),
            ("=>", "{") => Some(start + 1..self.skip(start + 1)),
            ("=>", _) => {
                let ends = |&index: &usize| {
                    let word = self.at(index);
                    let defines = ["const", "let", "var", "function", "module", "export"];
                    matches!(word, ";" | "}") || self.tokens[index].leads && defines.contains(&word)
                };
                Some(start..self.level(start).find(ends).unwrap_or(self.tokens.len()))
            }
            _ => None,
        }
    }

    pub(super) fn owner(&self, member: usize) -> Option<&'a str> {
        if self.before(member) == "::" {
            return Some(self.before(member - 1));
        }
        let brace = self.parent(member)?;
        let head = (brace.saturating_sub(LOOKAHEAD)..brace).rev();
        let mut head = head.take_while(|&index| !matches!(self.at(index), ";" | "{" | "}"));
        let keyword = head.find(|&index| matches!(self.at(index), "class" | "struct" | "impl"))?;
        Some(self.at(keyword + 1))
    }
}
