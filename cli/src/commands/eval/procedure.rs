//! A benchmark's protocol under the user's own settings, and how a result states the two.

use std::fmt;
use std::path::PathBuf;

use anyhow::Result;
use envs::Protocol;
use rlcore::config::Quant;
use rlcore::{Config, Json, Task, ensure_input};
use serde::Serialize;

use super::{Args, Survey};
use crate::defaults;

/// For several samples under a greedy protocol: the best for pass@k in arXiv 2107.03374.
const SAMPLING_TEMPERATURE: f64 = 0.8;

/// How the tasks are evaluated.
#[derive(Serialize)]
pub(super) struct Procedure {
    model: String,
    adapter: Option<PathBuf>,
    quant: Quant,
    benchmark: Option<String>,
    protocol: &'static str,
    /// The settings in which it departs from the protocol.
    overrides: Vec<&'static str>,
    limit: Option<usize>,
    system: String,
    /// The template of the first task's message; `None` if that brings its own.
    prompt: Option<String>,
    reply_prefix: &'static str,
    stop: Vec<String>,
    sanitized: bool,
    max_new_tokens: usize,
    top_p: f64,
    top_k: usize,
    seed: u64,
    /// The protocol, if its prompt is in use.
    #[serde(skip)]
    prompting: Option<&'static Protocol>,
}

impl Procedure {
    /// Gives `config` the protocol's value for each setting that the user has not stated.
    pub fn apply(args: &Args, survey: &Survey, most_k: usize, config: &mut Config) -> Result<Self> {
        let benchmark = survey.benchmark();
        let protocol = Protocol::of(benchmark);
        let given = config.clone();
        let is_set = |key: &str| given.is_explicit(key);
        let is_single_turn = given.plugin("env", "single_turn").is_some();
        let template = protocol.template.filter(|_| is_single_turn && !is_set("prompt.template"));
        let prompting = template.map(|_| protocol);
        if prompting.is_some() && !is_set("prompt.system") {
            config.prompt.system = protocol.system.into();
        }
        if prompting.is_some() && !is_set("sampling.stop") {
            config.sampling.stop = protocol.stop.iter().map(|stop| (*stop).into()).collect();
        }
        if !is_set("sampling.top_p") {
            config.sampling.top_p = protocol.top_p;
        }
        choose_samples(args, protocol, most_k, config)?;
        let stated_limit =
            is_set("sampling.max_new_tokens").then_some(given.sampling.max_new_tokens);
        match given.eval.max_new_tokens.or(stated_limit).or(protocol.max_new_tokens) {
            Some(limit) => config.sampling.max_new_tokens = limit,
            None => defaults::fit_token_limit(config),
        }

        let sampling = config.eval.sampling(&config.sampling);
        let is_greedy = sampling.temperature == 0.0;
        let departures = [
            ("temperature", sampling.temperature != protocol.temperature),
            ("samples", sampling.group_size != protocol.samples),
            ("top_p", !is_greedy && sampling.top_p != protocol.top_p),
            ("top_k", !is_greedy && sampling.top_k != 0),
            (
                "max_new_tokens",
                protocol.max_new_tokens.is_some_and(|n| n != sampling.max_new_tokens),
            ),
            ("prompt", protocol.template != template),
            ("system", prompting.is_some() && config.prompt.system != protocol.system),
            ("stop", prompting.is_some() && sampling.stop != protocol.stop),
        ];
        Ok(Self {
            model: config.model.name.clone(),
            adapter: config.model.adapter.clone(),
            quant: config.model.quant,
            benchmark: benchmark.map(String::from),
            protocol: protocol.name,
            overrides: departures
                .iter()
                .filter(|(_, differs)| *differs)
                .map(|(name, _)| *name)
                .collect(),
            limit: args.limit.map(usize::from),
            system: config.prompt.system.clone(),
            prompt: template
                .or(Protocol::training_template(&survey.first, &config.prompt))
                .map(String::from),
            reply_prefix: prompting.map_or("", |protocol| protocol.reply_prefix),
            stop: sampling.stop,
            sanitized: prompting.is_some_and(|protocol| protocol.sanitizes),
            max_new_tokens: sampling.max_new_tokens,
            top_p: if is_greedy { 1.0 } else { sampling.top_p },
            top_k: sampling.top_k,
            seed: config.seed,
            prompting,
        })
    }

    /// `task` with the protocol's prompt.
    pub fn apply_prompt(&self, task: Task) -> Result<Task> {
        match self.prompting {
            Some(protocol) => protocol.pose(task),
            None => Ok(task),
        }
    }

    pub fn add_to(&self, row: &mut Json) -> Result<()> {
        for (key, value) in serde_json::to_value(self)?.as_object().into_iter().flatten() {
            row[key] = value.clone();
        }
        Ok(())
    }
}

/// Sets `eval.temperature` and `eval.samples`. Where only one is stated, the other suits it.
fn choose_samples(
    args: &Args,
    protocol: &Protocol,
    most_k: usize,
    config: &mut Config,
) -> Result<()> {
    let is_set_temperature = config.is_explicit("eval.temperature");
    let is_set_samples = config.is_explicit("eval.samples");
    let eval = &mut config.eval;
    if !is_set_temperature {
        let wants_several = if is_set_samples { eval.samples > 1 } else { most_k > 1 };
        let cannot_vary = protocol.temperature == 0.0;
        eval.temperature =
            if wants_several && cannot_vary { SAMPLING_TEMPERATURE } else { protocol.temperature };
    }
    if eval.temperature == 0.0 && args.samples.is_none() {
        eval.samples = 1;
    } else if !is_set_samples && protocol.samples > 1 {
        eval.samples = protocol.samples;
    }
    let samples = eval.samples;
    ensure_input!(
        most_k <= samples,
        "--k is {most_k}, but must be from 1 to --samples ({samples})"
    );
    Ok(())
}

impl fmt::Display for Procedure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "model: {}", self.model)?;
        if self.quant == Quant::Nf4 {
            write!(f, " in NF4")?;
        }
        if let Some(adapter) = &self.adapter {
            write!(f, ", with the adapter {}", adapter.display())?;
        }
        write!(f, "\nprotocol: {}", self.protocol)?;
        if let Some(benchmark) = &self.benchmark {
            write!(f, ", for {benchmark}")?;
        }
        if let Some(limit) = self.limit {
            write!(f, ", on at most the first {limit} tasks")?;
        }
        if !self.overrides.is_empty() {
            write!(f, ", with these changed: {}", self.overrides.join(", "))?;
        }
        let Self { max_new_tokens, top_p, top_k, seed, .. } = self;
        write!(
            f,
            "\nsampling: max_new_tokens {max_new_tokens}, top_p {top_p}, top_k {top_k}, seed {seed}"
        )?;
        if !self.stop.is_empty() {
            write!(f, ", stop {:?}", self.stop)?;
        }
        let texts = [
            ("system", &*self.system),
            ("prompt", self.prompt.as_deref().unwrap_or_default()),
            ("reply prefix", self.reply_prefix),
        ];
        for (name, text) in texts.iter().filter(|(_, text)| !text.is_empty()) {
            write!(f, "\n{name}: {text:?}")?;
        }
        if self.sanitized {
            write!(f, "\ncode: sanitised by EvalPlus's rules")?;
        }
        writeln!(f)
    }
}
