//! One training step of a tiny model in NF4, on a card and on the CPU.

use anyhow::Result;
use futures::executor::block_on;
use kernels::{Processor, checks};
use rlcore::config::{Device, Precision, Quant};
use rlcore::{Config, Matrices, Seed, Weights};
use rltrain::{AdamW, Batch, Policy, Sequence};

use super::{Report, model};

/// A result passes through this many times the roundings of one kernel.
const DEPTH: f32 = 4.0;

pub fn against_cpu(config: &Config, gpu: &Processor, report: &mut Report) -> Result<()> {
    let (folder, mut config) = (model::folder(&model::tiny())?, config.clone());
    config.model.name = folder.path().display().to_string();
    (config.model.quant, config.model.lora.rank, config.model.lora.alpha) = (Quant::Nf4, 16, 32.0);
    (config.sampling.group_size, config.sampling.max_new_tokens, config.memory.chunk_tokens) =
        (3, 8, 128);
    let mut on_cpu = config.clone();
    (on_cpu.device, on_cpu.model.precision) = (Device::Cpu, Precision::Auto);

    // A fresh adapter's `B` is 0, which would leave `A` with no gradient.
    let mut adapter = on_cpu.build::<dyn Policy>()?.adapter()?;
    let values = adapter.weights.0.values_mut().flat_map(|matrix| &mut matrix.values);
    (0..).zip(values).for_each(|(at, value)| {
        *value = 0.1 * (Seed(0).child("adapter", at).uniform() as f32 - 0.5)
    });
    let path = folder.path().join("adapter");
    adapter.write(&path)?;
    (config.model.adapter, on_cpu.model.adapter) = (Some(path.clone()), Some(path));
    let (mut card, mut cpu) = (config.build::<dyn Policy>()?, on_cpu.build::<dyn Policy>()?);
    let tolerance = DEPTH * checks::tolerance(gpu);

    let prompt = model::tokens("prompt", 0, 70);
    let batch = model::group(&prompt, 3, 60)?;
    let gap = checks::gap(
        &card.logprobs(&batch, Weights::Reference)?,
        &cpu.logprobs(&batch, Weights::Reference)?,
    );
    report.compare("a step's log-probs", Ok(gap), checks::tolerance(gpu))?;

    for policy in [&mut card, &mut cpu] {
        model::learn(policy.as_mut(), &batch)?;
        model::learn(policy.as_mut(), &model::group(&prompt, 1, 5)?)?;
    }
    let gradients = cpu.gradients()?;
    report.compare("a step's gradients", Ok(worst(&card.gradients()?, &gradients)), tolerance)?;

    // Adam's first update is the gradient's sign, so it is compared on equal gradients.
    card.set_gradients(&gradients)?;
    config.train.lr = 1e-2;
    let optimizer = AdamW::at_step(&config.train, 0);
    let norms = checks::gap(&[card.step(&optimizer)? as f32], &[cpu.step(&optimizer)? as f32]);
    let updated = card.adapter()?;
    report.compare(
        "a step's update",
        Ok(norms.max(worst(&updated.weights, &cpu.adapter()?.weights))),
        1e-5,
    )?;

    block_on(card.sampler().load(&updated, 1))?;
    // The answers cross from one tile of positions into the next, between two replays.
    let prompt = model::tokens("prompt", 0, 3 * 128 - 4);
    let answers = model::sample(card.as_ref(), std::slice::from_ref(&prompt), &config.sampling)?;
    let sequences = answers.iter().map(|answer| Sequence::new(&prompt, &answer.ids));
    let batch = Batch::new(&sequences.collect::<Result<Vec<_>>>()?, config.sampling.temperature);
    let sampled: Vec<f32> = answers.into_iter().flat_map(|answer| answer.logprobs).collect();
    let gap = checks::gap(
        &sampled,
        &batch.by_sequence(&cpu.logprobs(&batch, Weights::Current)?).concat(),
    );
    report.compare("sampling after the step", Ok(gap), checks::tolerance(gpu))
}

fn worst(found: &Matrices, expected: &Matrices) -> f32 {
    let gaps =
        found.0.values().zip(expected.0.values()).map(|(a, b)| checks::gap(&a.values, &b.values));
    gaps.fold(0.0, f32::max)
}
