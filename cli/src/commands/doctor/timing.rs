//! Speed and memory, with random weights in a real model's shape.

use std::time::Instant;

use anyhow::{Context, Result};
use futures::executor::block_on;
use futures::future::try_join_all;
use kernels::{PAGE, Processor, checks};
use models::Plan;
use rlcore::{Config, Request, Seed};
use rltrain::{AdamW, Batch, Policy};
use serde_json::json;

use super::{Report, Status, model};

/// The sequences that are decoded together, and those whose share of the bandwidth is judged.
pub const BATCHES: [usize; 5] = [1, 8, 32, 64, 256];
const JUDGED_BATCH: usize = 32;
const MIN_BANDWIDTH_SHARE: f64 = 0.6;
/// Completions that share a prompt while decoding is timed.
const GROUP: usize = 4;
/// The clock starts after the first of these tokens, and runs for the second.
const TOKENS: [usize; 2] = [4, 64];
/// The most that the plain copy moves.
const COPIED_BYTES: u64 = 120_000_000;
const PLAN_TOLERANCE: f64 = 0.1;

pub fn measure(
    config: &Config,
    gpu: &Processor,
    [speed, memory]: [bool; 2],
    report: &mut Report,
) -> Result<()> {
    let plan = models::plan(config)?;
    let copied = plan.parts.weights.min(COPIED_BYTES) as usize;
    let bandwidth = speed.then(|| checks::bandwidth(gpu, copied)).transpose()?;
    let start = Instant::now();
    let mut policy = config.build::<dyn Policy>()?;
    let seconds = start.elapsed().as_secs_f64();
    report.add(Status::Ok, "loading", &format!("{seconds:.1} s"), json!({ "seconds": seconds }))?;

    let context = policy.template().context_len();
    let prompt = model::tokens("prompt", 0, config.memory.prompt_tokens.min(context - 1));
    let len = config.sampling.max_new_tokens.min(context - prompt.len());
    let max_completions = policy.micro_batch_tokens().saturating_sub(prompt.len()) / len;
    let batch = model::group(&prompt, max_completions.clamp(1, config.sampling.group_size), len)?;
    // The first step compiles the kernels, and makes the optimiser's state.
    update(policy.as_mut(), &batch, config)?;
    if let Some(bandwidth) = bandwidth {
        decoding(policy.as_ref(), config, &plan, bandwidth, report)?;
        let start = Instant::now();
        model::learn(policy.as_mut(), &batch)?;
        policy.step(&AdamW::at_step(&config.train, 0))?;
        let rows = batch.tokens.len();
        let rate = batch.tokens.len() as f64 / start.elapsed().as_secs_f64();
        let detail =
            format!("{rate:.0} tokens/s, forwards and backwards over {rows} with an update");
        report.add(Status::Ok, "learning", &detail, json!({ "tokens_per_second": rate }))?;
    }
    if memory {
        let (done, peak) = gpu.peak_bytes(|| {
            let prompts = (0..config.train.tasks_per_step())
                .map(|task| model::tokens("prompt", task, prompt.len()));
            model::sample(policy.as_ref(), &prompts.collect::<Vec<_>>(), &config.sampling)?;
            update(policy.as_mut(), &batch, config)
        });
        done?;
        let (peak, planned) = (peak.unwrap_or(0), plan.peak_bytes - plan.parts.runtime);
        let close = (planned as f64 / peak as f64 - 1.0).abs() <= PLAN_TOLERANCE;
        let [reserved_mb, planned_mb] = [peak, planned].map(|bytes| bytes / 1_000_000);
        let detail = format!(
            "{reserved_mb} MB reserved at the peak, and {planned_mb} MB planned beside the driver's own"
        );
        let figures =
            json!({ "peak_bytes": peak, "planned_bytes": planned, "free_bytes": gpu.free_bytes() });
        report.add(if close { Status::Ok } else { Status::Flagged }, "memory", &detail, figures)?;
    }
    Ok(())
}

fn update(policy: &mut dyn Policy, batch: &Batch, config: &Config) -> Result<()> {
    model::learn(policy, batch)?;
    policy.step(&AdamW::at_step(&config.train, 0))?;
    if !policy.publish(1)? {
        block_on(policy.sampler().load(&policy.adapter()?, 1))?;
    }
    Ok(())
}

/// The lengths that are timed, for a model with this context.
pub fn contexts(most: usize) -> Vec<usize> {
    let mut lengths = [1 << 10, 1 << 13, 1 << 15].map(|len: usize| len.min(most)).to_vec();
    lengths.dedup();
    lengths
}

fn decoding(
    policy: &dyn Policy,
    config: &Config,
    plan: &Plan,
    bandwidth: f64,
    report: &mut Report,
) -> Result<()> {
    let shape = models::dimensions(&config.model)?;
    let contexts = contexts(shape.context);
    let size = models::processor(config)?.0.dtype().size();
    let position_bytes = shape.layers * shape.heads.page_len() / PAGE * size;
    // Of the adapter's f32, decoding reads a copy in the activations' type.
    let weight_bytes =
        plan.parts.weights as usize + plan.phases.learning.gradient as usize / 4 * size;
    let batches = BATCHES.into_iter().filter(|rows| *rows <= config.train.concurrency);
    let cases =
        batches.map(|rows| (rows, contexts[0])).chain(contexts[1..].iter().map(|len| (1, *len)));
    let mut judged = (0, 0.0);
    for (rows, context) in cases {
        // The request that starts the clock needs a row too.
        let rows = rows.min(BATCHES[BATCHES.len() - 1] - 1);
        let tokens = TOKENS[1].min(context / 4);
        let prompt = context.saturating_sub(TOKENS[0] + tokens).max(1);
        let seconds = seconds_per_token(policy, config, rows, [prompt, tokens])?;
        let positions = rows.div_ceil(GROUP) * prompt + rows * (TOKENS[0] + tokens / 2);
        let bytes = weight_bytes + positions * position_bytes;
        let rate = rows as f64 / seconds;
        let share = bytes as f64 / seconds / bandwidth;
        let figures = json!({
            "rows": rows, "context": context, "seconds_per_token": seconds, "tokens_per_second": rate,
            "bytes": bytes, "share": share,
        });
        let detail = format!("{:.2} ms a token, {rate:.0} tokens/s", 1e3 * seconds);
        report.add(
            Status::Ok,
            &format!("decoding at batch {rows} and context {context}"),
            &detail,
            figures,
        )?;
        if rows <= JUDGED_BATCH && context == contexts[0] {
            judged = (rows, share);
        }
    }
    let (rows, share) = judged;
    let status = if share < MIN_BANDWIDTH_SHARE { Status::Flagged } else { Status::Ok };
    let detail = format!(
        "at batch {rows} decoding reads its bytes at {:.0}% of the {:.0} GB/s that a plain copy reaches",
        100.0 * share,
        bandwidth / 1e9
    );
    let figures = json!({ "rows": rows, "share": share, "bytes_per_second": bandwidth });
    report.add(status, "bandwidth", &detail, figures)
}

/// The clock starts when one more request, which is short, has ended. By then all prompts are in the
/// cache and the step is recorded.
fn seconds_per_token(
    policy: &dyn Policy,
    config: &Config,
    rows: usize,
    [prompt, tokens]: [usize; 2],
) -> Result<f64> {
    let sampler = policy.sampler();
    let ended = async |index: usize| {
        let mut sampling = config.sampling.clone();
        sampling.max_new_tokens = TOKENS[0] + if index < rows { tokens } else { 0 };
        let prompt = model::tokens("prompt", index.min(rows - 1) / GROUP, prompt);
        sampler.sample(Request::new(prompt, sampling, Seed(index as u64))).await?;
        anyhow::Ok(Instant::now())
    };
    let mut ends = block_on(try_join_all((0..=rows).map(ended)))?;
    let (start, end) = ends.pop().zip(ends.into_iter().min()).context("nothing was decoded")?;
    Ok((end - start).as_secs_f64() / tokens as f64)
}
