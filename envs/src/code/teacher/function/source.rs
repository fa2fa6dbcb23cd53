//! Reading a Python function, and calls of it, from the teacher's replies.

use std::sync::LazyLock;

use regex::Regex;
use rlcore::Json;

use super::types::{PARAMETERS, RESULTS, Type};
use crate::code::teacher::settings::MAX_CASES;
use crate::data::fields::literal;
use crate::data::text::{fences, identifiers, pattern};

/// A longer call, or sentence of a statement, is not read.
pub(super) const MAX_LINE_BYTES: usize = 1024;

/// Small models use these and forget to import them.
#[rustfmt::skip]
const IMPORTS: [(&str, &str); 11] = [
    ("math.", "import math"), ("re.", "import re"), ("itertools.", "import itertools"),
    ("collections.", "import collections"), ("heapq.", "import heapq"), ("string.", "import string"),
    ("Counter(", "from collections import Counter"), ("defaultdict(", "from collections import defaultdict"),
    ("reduce(", "from functools import reduce"), ("List[", "from typing import List"),
    ("Dict[", "from typing import Dict"),
];

static HEADER: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"(?m)^def ([A-Za-z]\w*)\(([^()]*)\) *-> *([^:\n]+):[ \t]*\n(?:\s*"""((?s).*?)"""[ \t]*\n)?"#,
    )
});

/// The arguments of one call.
pub(super) type Input = Vec<Json>;

#[derive(Clone)]
pub(super) struct Signature {
    pub name: String,
    pub parameters: Vec<(String, Type)>,
    pub result: Type,
}

/// A function as the teacher wrote it.
pub(super) struct Function {
    pub signature: Signature,
    /// The first paragraph of its docstring, on one line.
    pub summary: String,
    pub code: String,
}

impl Function {
    /// The last function in `reply` that has a signature of our types.
    pub fn read(reply: &str) -> Option<Self> {
        let code = code_in(reply)?;
        let read = |header: regex::Captures<'_>| {
            let parameter = |text: &str| {
                let (name, annotation) = text.split_once(':')?;
                Some((name.trim().into(), Type::parse(annotation, &PARAMETERS)?))
            };
            let parameters = header[2].split(',').map(parameter).collect::<Option<_>>()?;
            let result = Type::parse(&header[3], &RESULTS)?;
            let docstring = header.get(4).map_or("", |text| text.as_str().trim());
            let words = docstring.split("\n\n").next()?.split_whitespace();
            let signature = Signature { name: header[1].into(), parameters, result };
            Some((signature, Vec::from_iter(words).join(" ")))
        };
        let (signature, summary) = HEADER.captures_iter(&code).filter_map(read).last()?;
        Some(Self { signature, summary, code })
    }

    /// One that stands nowhere but in the signature. No statement could say what it is for.
    pub fn unused_parameter(&self) -> Option<&str> {
        let code = without_docstrings(&self.code);
        let mut names = self.signature.parameters.iter().map(|(name, _)| name.as_str());
        names.find(|name| identifiers(&code).filter(|word| word == name).count() < 2)
    }
}

impl Signature {
    /// Its first line in Python.
    pub fn header(&self) -> String {
        let parameters = self.parameters.iter().map(|(name, kind)| format!("{name}: {kind}"));
        format!("def {}({}) -> {}:", self.name, Vec::from_iter(parameters).join(", "), self.result)
    }

    /// Such as `add(a, b)`.
    pub fn short(&self) -> String {
        let names = self.parameters.iter().map(|(name, _)| name.as_str());
        format!("{}({})", self.name, Vec::from_iter(names).join(", "))
    }

    /// Such as `add(1, 2)`.
    pub fn call(&self, input: &Input) -> String {
        format!("{}({})", self.name, Vec::from_iter(input.iter().map(show)).join(", "))
    }

    /// The arguments of each line of `reply` that calls it with literals of its types.
    pub fn calls_in(&self, reply: &str) -> Vec<Input> {
        let opening = format!("{}(", self.name);
        let read = |line: &str| {
            let (_, rest) = line.split_once(&opening)?;
            let parse = |(end, _): (usize, &str)| {
                serde_json::from_str::<Input>(&literal::to_json(&format!("[{}]", &rest[..end]))?)
                    .ok()
            };
            rest.match_indices(')').find_map(parse).filter(|input| self.takes(input))
        };
        let lines = reply.lines().filter(|line| line.len() <= MAX_LINE_BYTES);
        lines.filter_map(read).take(MAX_CASES).collect()
    }

    pub fn takes(&self, input: &Input) -> bool {
        input.len() == self.parameters.len()
            && self.parameters.iter().zip(input).all(|((_, kind), value)| kind.holds(value))
    }
}

/// The last block of `reply` that defines a function, with the imports that it lacks.
pub(super) fn code_in(reply: &str) -> Option<String> {
    let blocks = fences::blocks(reply).into_iter().map(|block| block.code());
    let code = blocks.rev().find(|code| code.contains("def "))?;
    let is_used = |usage: &str| {
        let is_name_end =
            |before: &str| before.ends_with(|c: char| c.is_alphanumeric() || "_.".contains(c));
        code.match_indices(usage).any(|(at, _)| !is_name_end(&code[..at]))
    };
    let is_missing = |(usage, import): &&(&str, &str)| {
        let name = usage.trim_end_matches(['.', '(', '[']);
        let is_own = code.contains(&format!("{name}:")) || code.contains(&format!("{name} = "));
        is_used(usage) && !is_own && !code.contains(import)
    };
    let imports: String =
        IMPORTS.iter().filter(is_missing).map(|(_, line)| format!("{line}\n")).collect();
    Some(format!("{imports}{}\n", code.trim_end()))
}

/// `code` without the docstrings of its annotated functions.
pub(super) fn without_docstrings(code: &str) -> String {
    HEADER.replace_all(code, "def $1($2) -> $3:\n").into()
}

/// A value as JSON, spaced as people write it.
pub(super) fn show(value: &Json) -> String {
    match value {
        Json::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(show)).join(", ")),
        Json::Object(items) => {
            let item =
                |(key, value): (&String, _)| format!("{}: {}", Json::from(&**key), show(value));
            format!("{{{}}}", Vec::from_iter(items.iter().map(item)).join(", "))
        }
        other => other.to_string(),
    }
}
