//! One training step of a tiny model in NF4, on a GPU and on the CPU.

use anyhow::Result;
use futures::executor::block_on;
use kernels::{Processor, checks};
use rlcore::config::{Device, Precision, Quant};
use rlcore::{Adapter, Config, Matrices, Seed, Weights};
use rltrain::{AdamW, Batch, Policy, Sequence};
use serde_json::json;

use super::{Report, Status, model};

/// A result passes through this many times the roundings of one kernel.
const DEPTH: f32 = 4.0;

pub fn against_cpu(config: &Config, gpu: &Processor, report: &mut Report) -> Result<()> {
    let folder = model::folder(&model::tiny())?;
    let mut config = config.clone();
    config.model.name = folder.path().display().to_string();
    config.model.quant = Quant::Nf4;
    (config.model.lora.rank, config.model.lora.alpha) = (16, 32.0);
    (config.sampling.group_size, config.sampling.max_new_tokens) = (3, 8);
    config.memory.chunk_tokens = 128;
    let mut cpu_config = config.clone();
    (cpu_config.device, cpu_config.model.precision) = (Device::Cpu, Precision::Auto);

    let adapter = trained(cpu_config.build::<dyn Policy>()?.adapter()?);
    let path = folder.path().join("adapter");
    adapter.write(&path)?;
    (config.model.adapter, cpu_config.model.adapter) = (Some(path.clone()), Some(path));
    let mut on_gpu = config.build::<dyn Policy>()?;
    let mut on_cpu = cpu_config.build::<dyn Policy>()?;
    let tolerance = DEPTH * checks::tolerance(gpu);

    let prompt = model::tokens("prompt", 0, 70);
    let batch = model::group(&prompt, 3, 60)?;
    let gap = checks::gap(
        &on_gpu.logprobs(&batch, Weights::Reference)?,
        &on_cpu.logprobs(&batch, Weights::Reference)?,
    );
    report.compare("a step's log-probs", Ok(gap), checks::tolerance(gpu))?;

    for policy in [&mut on_gpu, &mut on_cpu] {
        model::learn(policy.as_mut(), &batch)?;
        model::learn(policy.as_mut(), &model::group(&prompt, 1, 5)?)?;
    }
    let gradients = on_cpu.gradients()?;
    report.compare("a step's gradients", Ok(worst(&on_gpu.gradients()?, &gradients)), tolerance)?;

    // Adam's first update is the gradient's sign, so it is compared on equal gradients.
    on_gpu.set_gradients(&gradients)?;
    config.train.lr = 1e-2;
    let optimizer = AdamW::at_step(&config.train, 0);
    let norms = checks::gap(&[on_gpu.step(&optimizer)? as f32], &[on_cpu.step(&optimizer)? as f32]);
    let updated = on_gpu.adapter()?;
    report.compare(
        "a step's update",
        Ok(norms.max(worst(&updated.weights, &on_cpu.adapter()?.weights))),
        1e-5,
    )?;

    block_on(on_gpu.sampler().load(&updated, 1))?;
    // The completions cross from one tile of positions into the next, between two replays.
    let prompt = model::tokens("prompt", 0, 3 * 128 - 4);
    let [sampled, scored] = sampled_and_scored(on_gpu.as_ref(), on_cpu.as_ref(), &prompt, &config)?;
    let gap = checks::gap(&sampled, &scored);
    report.compare("sampling after the step", Ok(gap), checks::tolerance(gpu))?;
    logprob_gap(config, gpu, report)
}

/// What training logs as `logprob_gap`: the mean distance in nats between the GPU's two sides.
fn logprob_gap(mut config: Config, gpu: &Processor, report: &mut Report) -> Result<()> {
    let folder = model::folder(&model::biased())?;
    (config.model.name, config.model.adapter) = (folder.path().display().to_string(), None);
    let mut on_gpu = config.build::<dyn Policy>()?;
    let adapter = trained(on_gpu.adapter()?);
    on_gpu.load(&adapter)?;
    block_on(on_gpu.sampler().load(&adapter, 1))?;
    let prompt = model::tokens("prompt", 0, 70);
    let [sampled, scored] = sampled_and_scored(on_gpu.as_ref(), on_gpu.as_ref(), &prompt, &config)?;
    let gaps = sampled.iter().zip(&scored).map(|(a, b)| (a - b).abs());
    let gap = gaps.sum::<f32>() / sampled.len() as f32;
    let limit = checks::tolerance(gpu);
    let status = if gap <= limit { Status::Ok } else { Status::Failed };
    let detail = format!("{gap:.1e} nats between sampler and learner, of {limit:.1e} allowed");
    report.add(status, "the log-prob gap", &detail, json!({ "gap": gap, "tolerance": limit }))
}

/// The log-probs of a group's completions, from the policy that draws them and from another.
fn sampled_and_scored(
    sampler: &dyn Policy,
    scorer: &dyn Policy,
    prompt: &[u32],
    config: &Config,
) -> Result<[Vec<f32>; 2]> {
    let completions = model::sample(sampler, &[prompt.into()], &config.sampling)?;
    let sequences = completions.iter().map(|completion| Sequence::new(prompt, &completion.ids));
    let batch = Batch::new(&sequences.collect::<Result<Vec<_>>>()?, config.sampling.temperature);
    let scored = batch.by_sequence(&scorer.logprobs(&batch, Weights::Current)?).concat();
    Ok([completions.into_iter().flat_map(|completion| completion.logprobs).collect(), scored])
}

/// A fresh adapter's `B` is 0, which would leave `A` with no effect and no gradient.
fn trained(mut adapter: Adapter) -> Adapter {
    let values = adapter.weights.0.values_mut().flat_map(|matrix| &mut matrix.values);
    (0..).zip(values).for_each(|(at, value)| {
        *value = 0.1 * (Seed(0).child("adapter", at).uniform() as f32 - 0.5)
    });
    adapter
}

fn worst(found: &Matrices, expected: &Matrices) -> f32 {
    let gaps =
        found.0.values().zip(expected.0.values()).map(|(a, b)| checks::gap(&a.values, &b.values));
    gaps.fold(0.0, f32::max)
}
