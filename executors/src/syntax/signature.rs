//! The head of the function that a starter leaves unfinished.

use std::ops::Range;

use super::{Dialect, Edits, Kind, Source};

/// A function's head in parts. Its parameters are renamed, so that none hides another name.
pub(crate) struct Signature {
    pub(crate) name: String,
    /// The class, or the type of the `impl`, that holds it.
    pub(crate) owner: Option<String>,
    /// The starter before the head.
    pub(crate) context: String,
    /// What stands before the name, such as `static int`.
    pub(crate) prefix: String,
    /// From the name to the end of the parameters.
    pub(crate) list: String,
    /// What follows the parameters, such as `-> i32`.
    pub(crate) suffix: String,
    pub(crate) parameters: Vec<Parameter>,
    /// The tokens that are not names or literals: its types, modifiers and punctuation.
    pub(crate) vocabulary: Vec<String>,
}

pub(crate) struct Parameter {
    pub(crate) name: String,
    /// All its tokens, with a space between them.
    pub(crate) text: String,
}

impl Signature {
    /// `None` unless the starter ends inside a function whose parameters have names.
    pub(crate) fn of(starter: &str, dialect: &Dialect) -> Option<Self> {
        let source = Source::new(starter, dialect);
        let function =
            source.functions().pop().filter(|last| last.body.end > source.tokens.len())?;
        let name = function.head.clone().find(|&index| source.at(index) == function.name)?;
        let mut parameters = Vec::new();
        let mut names = vec![name];
        let mut edits = Edits::default();
        let start = source.tokens[name].end();
        for tokens in source.split_parameters(function.parameters.clone()) {
            let index = source.parameter_name(tokens.clone())?;
            let renamed = format!("temper{}", parameters.len());
            let token = source.tokens[index];
            edits.replace(token.start - start..token.end() - start, &renamed);
            let text = Vec::from_iter(tokens.map(|index| source.at(index))).join(" ");
            parameters.push(Parameter { name: renamed, text });
            names.push(index);
        }
        let is_vocabulary =
            |index: &usize| !names.contains(index) && source.tokens[*index].kind != Kind::Literal;
        let vocabulary = function.head.clone().filter(is_vocabulary);
        let text = |tokens| starter[source.span(tokens)].to_owned();
        Some(Self {
            name: function.name.into(),
            owner: function.owner.map(Into::into),
            context: starter[..source.span(function.head.clone()).start].into(),
            prefix: text(function.head.start..name),
            list: edits.apply(&starter[start..source.span(function.parameters.clone()).end]),
            suffix: text(function.parameters.end..function.head.end),
            parameters,
            vocabulary: vocabulary.map(|index| source.at(index).into()).collect(),
        })
    }

    /// The head of a function of this type.
    pub(crate) fn head(&self, name: &str) -> String {
        format!("{} {name}{} {}", self.prefix, self.list, self.suffix)
    }

    /// `write` of each parameter, between commas.
    pub(crate) fn each(&self, write: impl Fn(&Parameter) -> String) -> String {
        Vec::from_iter(self.parameters.iter().map(write)).join(", ")
    }

    /// The parameters' names, between commas.
    pub(crate) fn names(&self) -> String {
        self.each(|parameter| parameter.name.clone())
    }
}

impl Source<'_> {
    /// The tokens of each parameter, from those of the list with its brackets.
    fn split_parameters(&self, list: Range<usize>) -> Vec<Range<usize>> {
        let mut found = Vec::new();
        let mut start = list.start + 1;
        let mut depth = 0;
        for index in self.level(start).take_while(|&index| index < list.end) {
            depth += i32::from(self.at(index) == "<") - i32::from(self.at(index) == ">");
            if depth == 0 && self.at(index) == "," || index + 1 == list.end {
                found.push(start..index);
                start = index + 1;
            }
        }
        found.retain(|tokens| !tokens.is_empty() && self.at(tokens.start) != "void");
        found
    }

    fn parameter_name(&self, tokens: Range<usize>) -> Option<usize> {
        let index = match self.dialect.function_keyword {
            Some(_) => tokens.start + usize::from(self.at(tokens.start) == "mut"),
            None => tokens.clone().find(|&index| self.at(index) == "=").unwrap_or(tokens.end) - 1,
        };
        let is_name = self.tokens.get(index)?.kind == Kind::Word && self.at(index) != "self";
        (is_name && tokens.contains(&index)).then_some(index)
    }
}
