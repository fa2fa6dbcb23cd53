//! The defaults that depend on the model, the tasks and the length of a run.

use anyhow::Result;
use rlcore::Config;
use rlcore::config::{Sources, Train};

const TOKEN_LIMIT: &str = "sampling.max_new_tokens";
const DECAY_STEPS: &str = "train.decay_steps";
const EVAL_EVERY: &str = "eval.every";
/// The default token limit of a model that reasons before it replies.
const REASONING_TOKENS: usize = 16_384;
/// Below this the plan's refusal is more use than a limit that cuts real completions.
const MIN_TOKENS: usize = 512;

/// Resolves `sources`, which are those of `file` with a run's stored settings or the user's over them.
///
/// The file's toy settings apply if its model and tasks do. A schedule that ends with the file's last
/// step ends with the run's. A long run evaluates on the way.
pub(crate) fn resolve(file: Sources, mut sources: Sources) -> Result<Config> {
    let config = sources.clone().resolve()?;
    // A file need not be complete without its flags.
    if file.resolve().is_ok_and(|own| subject(&own) == subject(&config)) {
        sources = sources.toy();
    }
    let spans = |own: Config| {
        own.source(DECAY_STEPS) == config.source(DECAY_STEPS)
            && own.train.decay_steps > 0
            && own.train.decay_steps == span(&own.train)
    };
    if sources.without_overrides().resolve().is_ok_and(spans) {
        sources = sources.set(rltrain::DERIVED_DECAY, DECAY_STEPS, span(&config.train))?;
    }
    let config = sources.clone().resolve()?;
    let has_held_out = !config.eval.tasks.is_empty() || !config.eval.sets.is_empty();
    match eval_interval(&config.train).filter(|_| has_held_out && config.is_default(EVAL_EVERY)) {
        Some(steps) => sources.set("the length of the run", EVAL_EVERY, steps)?.resolve(),
        None => Ok(config),
    }
}

/// Raises the built-in token limit for a reasoning model, and lowers it to what the model's context
/// and the memory plan allow. A model that cannot be read is left for its loader to refuse.
pub(crate) fn fit_token_limit(config: &mut Config) {
    if !config.is_default(TOKEN_LIMIT) || config.plugin("model", "decoder").is_none() {
        return;
    }
    let Ok(template) = models::template(&config.model) else { return };
    let reasons = template.encode("</think>").is_ok_and(|ids| ids.len() == 1);
    let wanted = if reasons { REASONING_TOKENS } else { config.sampling.max_new_tokens };
    let context = template.context_len();
    let room = context - config.memory.prompt_tokens.min(context / 2);
    config.sampling.max_new_tokens = wanted.min(room);
    while config.sampling.max_new_tokens >= 2 * MIN_TOKENS
        && models::plan(config).is_ok_and(|plan| !plan.fits)
    {
        config.sampling.max_new_tokens /= 2;
    }
}

/// The model and the tasks.
pub(crate) fn subject(config: &Config) -> (&str, Option<&str>) {
    let dataset = config.plugin("tasks", "dataset");
    (&config.model.name, dataset.and_then(|dataset| dataset["path"].as_str()))
}

/// The steps between the evaluations of a long run.
fn eval_interval(train: &Train) -> Option<i64> {
    match train.steps {
        ..0 => Some(100),
        0..100 => None,
        steps => Some((steps / 10).max(50)),
    }
}

/// The steps after the warm-up. An endless run has no span, and keeps its rate.
fn span(train: &Train) -> u64 {
    u64::try_from(train.steps).unwrap_or(0).saturating_sub(train.warmup_steps)
}
