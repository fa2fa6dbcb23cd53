//! Isolating compiled assertions from the completion.
//!
//! The tests are built with the starter alone, whose last function becomes a stub. The stub sends its
//! arguments to the completion, which is another program, and takes plain data back. So no code of
//! the completion's is compiled with the tests, or runs where the expected values are.

use crate::syntax::{Dialect, Signature, Source};

const PUNCTUATION: [&str; 5] = ["(", ")", ",", "<", ">"];

/// How a compiled language's tests call a completion in another process.
pub struct Stubs {
    pub(crate) dialect: &'static Dialect,
    /// The tokens that a signature may have, between spaces: those of types that can be sent.
    pub(crate) vocabulary: &'static str,
    /// The body of a function that sends its arguments to the completion.
    pub(crate) body: fn(&Signature) -> String,
}

impl Stubs {
    /// The function through which `tests` reach the completion, or else why they must share its
    /// process.
    pub(crate) fn signature(
        &self,
        starter: Option<&str>,
        tests: &str,
    ) -> Result<Signature, String> {
        if !cfg!(target_os = "linux") {
            return Err("compiled tests get a process of their own only on Linux".into());
        }
        let starter = starter.unwrap_or_default();
        let signature = Signature::of(starter, self.dialect)
            .ok_or("it has no `starter` that ends with the head of the tested function")?;
        let name = &signature.name;
        let is_plain = |token: &&String| {
            self.vocabulary.split_whitespace().chain(PUNCTUATION).any(|known| known == *token)
        };
        if let Some(token) = signature.vocabulary.iter().find(|token| !is_plain(token)) {
            return Err(format!(
                "the signature of `{name}` has `{token}`, which is not plain data"
            ));
        }
        // Contest sites give this class no state.
        let has_state = signature.owner.as_deref().is_some_and(|owner| owner != "Solution");
        if has_state && !signature.prefix.contains("static") {
            return Err(format!("`{name}` is a method of an object that the tests hold"));
        }
        let context = Source::new(&signature.context, self.dialect);
        let tests = Source::new(tests, self.dialect);
        let shared = context.variables().find(|variable| tests.has(&[variable]));
        match shared {
            Some(variable) => Err(format!("its tests use the completion's variable `{variable}`")),
            None => Ok(signature),
        }
    }
}
