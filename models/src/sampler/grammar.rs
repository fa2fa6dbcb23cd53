//! Constrained decoding with llguidance: before each draw, the tokens that would break a request's
//! grammar are masked.

use std::sync::{Arc, OnceLock};

use anyhow::{Result, ensure};
use burn::tensor::{DType, Tensor, TensorData};
use kernels::Processor;
use llguidance::api::TopLevelGrammar;
use llguidance::toktrie::{ApproximateTokEnv, SimpleVob, TokEnv, TokRxInfo, TokTrie};
use llguidance::{JsonCompileOptions, Matcher, ParserFactory};
use rlcore::text::excerpt;
use rlcore::{Grammar, Json, bad_input};

use crate::template::ChatTemplate;

/// Added to a masked token's logit. Its probability is then 0 in f32, at any temperature up to 100.
const MASKED: f32 = -1e4;
/// Between the parts of JSON. With no bound, a small model may write blanks until its limit.
const JSON_WHITESPACE: &str = r"[\x20\x0A\x0D\x09]{1,40}";

/// Compiles grammars for one tokenizer.
pub(super) struct GrammarCompiler {
    template: Arc<ChatTemplate>,
    /// Made at the first request that has a grammar.
    factory: OnceLock<Result<ParserFactory>>,
}

/// How far a completion is in its grammar.
pub(super) struct Constraint {
    matcher: Matcher,
    /// The tokens that may come next.
    allowed: SimpleVob,
}

impl GrammarCompiler {
    pub fn new(template: Arc<ChatTemplate>) -> Self {
        Self { template, factory: OnceLock::new() }
    }

    /// A grammar that cannot be enforced is bad input.
    pub fn compile(&self, grammar: &Grammar) -> Result<Constraint> {
        let factory = self.factory.get_or_init(|| factory(&self.template)).as_ref();
        let factory =
            factory.map_err(|error| bad_input!("this model takes no grammar: {error}"))?;
        let grammar = match grammar {
            Grammar::JsonSchema(schema) => TopLevelGrammar::from_json_schema(with_options(schema)),
            Grammar::Regex(regex) => TopLevelGrammar::from_regex(regex),
            _ => return Err(bad_input!("this kind of grammar is not supported")),
        };
        let mut matcher = Matcher::new(factory.create_parser(grammar));
        let allowed = matcher.compute_mask_or_eos().map_err(unenforceable)?;
        Ok(Constraint { matcher, allowed })
    }
}

impl Constraint {
    /// Goes past a token that is no stop token.
    pub fn advance(&mut self, token: u32) -> Result<()> {
        self.matcher.consume_token(token).map_err(unenforceable)?;
        self.allowed = self.matcher.compute_mask_or_eos().map_err(unenforceable)?;
        Ok(())
    }
}

/// `logits` with what each row's constraint rules out made impossible.
pub(super) fn mask(logits: Tensor<2>, rows: &[Option<&Constraint>], on: &Processor) -> Tensor<2> {
    if rows.iter().all(Option::is_none) {
        return logits;
    }
    let shape = logits.dims();
    let mut bias = vec![0.0; shape[0] * shape[1]];
    for (bias, constraint) in bias.chunks_mut(shape[1]).zip(rows) {
        if let Some(Constraint { allowed, .. }) = constraint {
            bias.fill(MASKED);
            allowed
                .iter_set_entries(|token| bias.get_mut(token).into_iter().for_each(|at| *at = 0.0));
        }
    }
    logits + on.upload(TensorData::new(bias, shape), DType::F32)
}

fn factory(template: &ChatTemplate) -> Result<ParserFactory> {
    let tokens = template.tokenizer.token_bytes()?;
    let stops = template.stop_tokens.iter().copied().filter(|id| (*id as usize) < tokens.len());
    let stops = Vec::from_iter(stops);
    ensure!(!stops.is_empty(), "it has no stop token");
    let trie = TokTrie::from(&TokRxInfo::new(tokens.len().try_into()?, stops[0]), &tokens);
    let tokenizer: TokEnv = Arc::new(ApproximateTokEnv::new(trie.with_eos_tokens(&stops)));
    let mut factory = ParserFactory::new_simple(&tokenizer)?;
    factory.quiet();
    Ok(factory)
}

/// A client's own options are replaced, since they could make the compiler skip parts of its schema.
fn with_options(schema: &Json) -> Json {
    let mut schema = schema.clone();
    if schema.is_object() {
        let whitespace_pattern = Some(JSON_WHITESPACE.into());
        JsonCompileOptions { whitespace_pattern, ..Default::default() }.apply_to(&mut schema);
    }
    schema
}

/// llguidance's later lines are its own state.
fn unenforceable(error: anyhow::Error) -> anyhow::Error {
    let text = error.to_string();
    bad_input!(
        "the grammar cannot be enforced: {}",
        excerpt(text.lines().next().unwrap_or_default())
    )
}
