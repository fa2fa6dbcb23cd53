//! Speed and memory, with random weights in a real model's shape.

use std::time::Instant;

use anyhow::Result;
use futures::executor::block_on;
use kernels::{Processor, checks};
use models::Plan;
use rlcore::Config;
use rltrain::{AdamW, Batch, Policy};
use serde_json::json;

use super::{Report, Status, model};

const DECODED_TOKENS: usize = 64;
const LEAST_BANDWIDTH_SHARE: f64 = 0.5;
const PLAN_TOLERANCE: f64 = 0.1;

pub fn measure(
    config: &Config,
    gpu: &Processor,
    [speed, memory]: [bool; 2],
    report: &mut Report,
) -> Result<()> {
    let bandwidth = speed.then(|| checks::bandwidth(gpu)).transpose()?;
    let (plan, start) = (models::plan(config)?, Instant::now());
    let mut policy = config.build::<dyn Policy>()?;
    let seconds = start.elapsed().as_secs_f64();
    report.add(Status::Ok, "loading", &format!("{seconds:.1} s"), json!({ "seconds": seconds }))?;

    let context = policy.template().context_len();
    let prompt = model::tokens("prompt", 0, config.memory.prompt_tokens.min(context - 1));
    let len = config.sampling.max_new_tokens.min(context - prompt.len());
    let fitting = policy.micro_batch_tokens().saturating_sub(prompt.len()) / len;
    let batch = model::group(&prompt, fitting.clamp(1, config.sampling.group_size), len)?;
    // The first step compiles the kernels, and makes the optimiser's state.
    update(policy.as_mut(), &batch, config)?;
    if let Some(bandwidth) = bandwidth {
        decoding(policy.as_ref(), config, &plan, bandwidth, report)?;
        let start = Instant::now();
        model::learn(policy.as_mut(), &batch)?;
        policy.step(&AdamW::at_step(&config.train, 0))?;
        let (rows, rate) =
            (batch.tokens.len(), batch.tokens.len() as f64 / start.elapsed().as_secs_f64());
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
    block_on(policy.sampler().load(&policy.adapter()?, 1))
}

/// Each rate is from the difference between a short run and a long one, which leaves out the prefill
/// and the recording. Both stay within one tile of positions.
fn decoding(
    policy: &dyn Policy,
    config: &Config,
    plan: &Plan,
    bandwidth: f64,
    report: &mut Report,
) -> Result<()> {
    let mut rates = Vec::new();
    for batch in [1, 8, 32] {
        let seconds = |tokens: usize| {
            let (mut sampling, start) = (config.sampling.clone(), Instant::now());
            (sampling.group_size, sampling.max_new_tokens) = (batch, tokens);
            model::sample(policy, &[model::tokens("prompt", 0, 32)], &sampling)?;
            anyhow::Ok(start.elapsed().as_secs_f64())
        };
        let (_compiling, short, long) = (seconds(4)?, seconds(4)?, seconds(4 + DECODED_TOKENS)?);
        let rate = (batch * DECODED_TOKENS) as f64 / (long - short);
        let check = format!("decoding at batch {batch}");
        report.add(
            Status::Ok,
            &check,
            &format!("{rate:.1} tokens/s"),
            json!({ "tokens_per_second": rate }),
        )?;
        rates.push(rate);
    }
    let share = rates[0] * plan.parts.weights as f64 / bandwidth;
    let status = if share < LEAST_BANDWIDTH_SHARE { Status::Flagged } else { Status::Ok };
    let detail = format!(
        "at batch 1 the weights are read at {:.0}% of the {:.0} GB/s that a plain copy reaches",
        100.0 * share,
        bandwidth / 1e9
    );
    report.add(
        status,
        "bandwidth",
        &detail,
        json!({ "share": share, "bytes_per_second": bandwidth }),
    )
}
