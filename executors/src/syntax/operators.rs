//! Operators by which a completion could claim to equal anything, where it is compiled with its
//! tests.
//!
//! These checks catch the known forms. They are no proof, so training refuses such tasks.

use std::collections::HashSet;

use super::{Kind, Source, is_word_char};

/// The most tokens that are read of an alias, and the longest chain of aliases that is followed.
const LOOKAHEAD: usize = 64;

impl<'a> Source<'a> {
    /// Refuses a function that `tests` call, if its head names one of `types`, or an alias of one, and
    /// they do not.
    pub(crate) fn refuse_own_results(
        &self,
        types: &HashSet<&str>,
        tests: &Source,
    ) -> Result<(), String> {
        let named: HashSet<_> = tests.words(0..usize::MAX).collect();
        let mut own: HashSet<_> = types.difference(&named).copied().collect();
        let aliases = self.aliases();
        for _ in 0..LOOKAHEAD {
            for (name, meaning) in &aliases {
                if meaning.iter().any(|word| own.contains(word)) && !named.contains(name) {
                    own.insert(name);
                }
            }
        }
        for function in self.functions().iter().filter(|found| named.contains(found.name)) {
            let head = || self.words(function.head.clone());
            let is_tested = function.owner.is_none_or(|owner| named.contains(owner))
                || head().any(|word| word == "static");
            if is_tested && head().any(|word| own.contains(word)) {
                return Err(format!(
                    "`{}` uses a type with its own operators, which the tests do not know",
                    function.name
                ));
            }
        }
        Ok(())
    }

    /// Refuses a free `operator==` or `operator!=` that `tests` could use on types that are not among
    /// `types`, such as two vectors.
    pub(crate) fn refuse_foreign_equality(
        &self,
        types: &HashSet<&str>,
        tests: &Source,
    ) -> Result<(), String> {
        for sign in ["==", "!="].into_iter().filter(|sign| tests.has(&[sign])) {
            for index in self.find(&["operator", sign, "("]) {
                let is_member =
                    self.owner(index).is_some() && self.before(index.saturating_sub(1)) != "friend";
                let mut parameters = self.words(index + 2..self.skip(index + 2));
                if !is_member && !parameters.any(|word| types.contains(word)) {
                    return Err(format!(
                        "it defines `operator{sign}` for types that are not its own"
                    ));
                }
            }
        }
        Ok(())
    }

    /// Each name that `using`, `typedef`, `type`, `use` or `#define` gives, with the words of its meaning.
    fn aliases(&self) -> Vec<(&'a str, Vec<&'a str>)> {
        let alias = |(index, token): (usize, &super::Token<'a>)| {
            if token.kind == Kind::Directive {
                let mut words = token.text.split(|c| !is_word_char(c)).filter(|w| !w.is_empty());
                words.next().filter(|word| *word == "define")?;
                return Some((words.next()?, words.collect()));
            }
            let end = || self.level(index).take(LOOKAHEAD).find(|&at| self.at(at) == ";");
            let name = match token.text {
                "using" | "type" => self.at(index + 1),
                "typedef" | "use" => self.before(end()?),
                _ => return None,
            };
            Some((name, self.words(index..end()?).collect()))
        };
        self.tokens.iter().enumerate().filter_map(alias).collect()
    }
}
