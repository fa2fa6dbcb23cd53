//! Joining a completion to the code that its task gives.

use std::collections::HashSet;
use std::ops::Range;

use super::{Dialect, Edits, Source};

pub(crate) struct Completed {
    /// The starter's imports and helpers, for a completion that stands on its own.
    pub(crate) preamble: String,
    pub(crate) code: String,
}

/// A completion that defines the starter's last function replaces it. Any other goes on from it.
///
/// Of what both define, the completion's stays, save for a helper that `tests` use: they compare
/// against it.
pub(crate) fn complete(
    starter: Option<&str>,
    code: &str,
    tests: &str,
    dialect: &Dialect,
) -> Completed {
    let Some(starter) = starter else {
        return Completed { preamble: String::new(), code: code.into() };
    };
    let given = Source::new(starter, dialect);
    let completion = Source::new(code, dialect);
    let mut helpers = given.functions();
    let unfinished = helpers.pop_if(|last| last.body.end > given.tokens.len());
    let is_body = |name| match completion.function(name) {
        // A body may well be followed by a helper of a like name.
        Some(found) => {
            found.name != name && completion.level(0).any(|index| completion.at(index) == "}")
        }
        None => true,
    };
    if unfinished.as_ref().is_some_and(|function| is_body(function.name)) {
        let code = close(format!("{starter}\n{code}"), starter.len(), dialect);
        return Completed { preamble: String::new(), code };
    }
    let tests = Source::new(tests, dialect);
    let (mut from_starter, mut from_completion) = (Edits::default(), Edits::default());
    let declared: HashSet<_> = completion.declarations().map(|(name, _)| name).collect();
    for (name, tokens) in given.declarations() {
        if declared.contains(name) && helpers.iter().all(|helper| helper.name != name) {
            from_starter.replace(given.with_attributes(tokens), "\n");
        }
    }
    let own = completion.functions();
    for helper in &helpers {
        let Some(twin) = own.iter().find(|function| function.name == helper.name) else { continue };
        if unfinished.is_some() && helper.owner.is_none() && tests.has(&[helper.name]) {
            from_completion
                .replace(completion.with_attributes(twin.head.start..twin.body.end), "\n");
        } else {
            from_starter.replace(given.with_attributes(helper.head.start..helper.body.end), "\n");
        }
    }
    if let Some(function) = unfinished {
        from_starter.replace(given.with_attributes(function.head.start..function.body.end), "\n");
    }
    let preamble = close(from_starter.apply(starter), usize::MAX, dialect);
    Completed { preamble, code: from_completion.apply(code) }
}

impl<'a> Source<'a> {
    /// The variables at the top level, in the languages that have a keyword for them.
    pub(crate) fn variables(&self) -> impl Iterator<Item = &'a str> {
        let names = self.level(0).filter(|&index| matches!(self.before(index), "var" | "mut"));
        names.flat_map(|index| self.words(index..index + 1))
    }

    /// The types and constants at the top level, with their tokens.
    fn declarations(&self) -> impl Iterator<Item = (&'a str, Range<usize>)> {
        self.level(0).filter(|&index| self.tokens[index].leads).filter_map(|start| {
            let goes_on =
                |&index: &usize| !self.tokens[index].leads || matches!(self.at(index), "{" | ";");
            let rest = || self.level(start).skip(1).take_while(goes_on);
            let keyword = start + usize::from(matches!(self.at(start), "pub" | "export"));
            let name = match self.at(keyword) {
                "struct" | "class" | "enum" | "type" => self.at(keyword + 1),
                // Its type may come before or after it.
                "const" | "let" | "var" | "static" => {
                    self.before(rest().find(|&index| matches!(self.at(index), "=" | ":"))?)
                }
                _ => return None,
            };
            Some((name, start..self.skip(rest().last()?)))
        })
    }

    /// The bytes of a definition, with the comments, attributes and template line above it.
    fn with_attributes(&self, mut tokens: Range<usize>) -> Range<usize> {
        let line_above = |start: usize| (0..start).rfind(|&index| self.tokens[index].leads);
        while let Some(above) = line_above(tokens.start)
            && matches!(self.at(above), "#" | "[" | "template")
        {
            tokens.start = above;
        }
        let start = if tokens.start == 0 { 0 } else { self.tokens[tokens.start - 1].end() };
        start..self.span(tokens).end
    }
}

/// Closes the braces that were opened in the first `bytes`.
fn close(text: String, bytes: usize, dialect: &Dialect) -> String {
    let source = Source::new(&text, dialect);
    let is_open = |&index: &usize| {
        source.tokens[index].start < bytes && source.closer(index) == source.tokens.len()
    };
    let braces = "\n}".repeat(source.find(&["{"]).filter(is_open).count());
    text + &braces + "\n"
}
