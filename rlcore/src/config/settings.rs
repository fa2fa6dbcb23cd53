//! The tables whose keys belong to no plugin.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Table;
use crate::{Limits, Sampling, bad_input};

/// Every setting outside the plugins' own tables.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Settings {
    /// The root of every random choice.
    pub seed: u64,
    /// Where tensors live.
    pub device: Device,
    /// The model and its adapter.
    pub model: Model,
    /// How tasks are worded.
    pub prompt: Prompt,
    /// How answers are drawn.
    pub sampling: Sampling,
    /// What an answer may use when it runs.
    pub limits: Limits,
    /// The loop and the optimiser.
    pub train: Train,
    /// Evaluation before and after training.
    pub eval: Eval,
}

/// The `device` key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Device {
    /// The best one that this build and machine have.
    #[default]
    Auto,
    /// All cores.
    Cpu,
    /// An NVIDIA card.
    Cuda,
    /// Any card, through wgpu.
    Wgpu,
}

/// The `model` table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Model {
    /// A Hub id or a folder.
    pub name: String,
    /// The Hub branch, tag or commit.
    pub revision: String,
    /// How the base weights are held.
    pub quant: Quant,
    /// An adapter to start from. It is then the reference policy too.
    pub adapter: Option<PathBuf>,
    /// The shape of the trained adapter.
    pub lora: Lora,
}

/// The `model.quant` key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Quant {
    /// In the precision that they are stored in.
    #[default]
    None,
    /// The blocks' linear layers in 4-bit NormalFloat, with double quantisation.
    Nf4,
}

/// The `model.lora` table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Lora {
    /// The inner size of each update.
    pub rank: usize,
    /// Updates are scaled by `alpha / rank`.
    pub alpha: f64,
    /// Must be 0. The key exists so that a config from another trainer gets the reason.
    pub dropout: f64,
}

/// The `prompt` table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Prompt {
    /// The system message. When empty, the model's chat template decides.
    pub system: String,
    /// The user's message, in which `{prompt}` and `{language}` are filled in.
    pub template: String,
}

/// The `train` table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Train {
    /// Rollouts in the whole run; -1 is endless.
    pub steps: i64,
    /// Tasks in a micro-batch.
    pub batch_size: usize,
    /// A step draws `batch_size * grad_accum` tasks.
    pub grad_accum: usize,
    /// A micro-batch with more tokens than this, after sharing, is split further.
    pub micro_batch_tokens: usize,
    /// Passes over each rollout.
    pub epochs: usize,
    /// Optimiser updates in each pass, among which the groups are divided.
    pub minibatches: usize,
    /// The peak learning rate.
    pub lr: f64,
    /// Steps over which the rate rises to `lr`.
    pub warmup_steps: u64,
    /// Steps after the warm-up over which the rate falls; 0 keeps it constant.
    pub decay_steps: u64,
    /// The shape of that fall.
    pub decay: Decay,
    /// The share of `lr` at which it ends.
    pub final_lr_fraction: f64,
    /// AdamW's decay of the mean.
    pub beta1: f64,
    /// AdamW's decay of the variance.
    pub beta2: f64,
    /// Added to AdamW's denominator.
    pub epsilon: f64,
    /// AdamW's decoupled weight decay.
    pub weight_decay: f64,
    /// The limit on the norm of all gradients together; 0 is none.
    pub max_grad_norm: f64,
    /// Steps between checkpoints; 0 saves only at the end.
    pub save_every: u64,
    /// Older checkpoints are removed.
    pub keep_checkpoints: usize,
    /// Episodes in flight at once.
    pub concurrency: usize,
    /// A step that loses a larger share of its episodes to faults ends the run.
    pub max_fault_rate: f64,
    /// Deals each group's rewards out at random: a control that must not learn.
    pub shuffle_rewards: bool,
}

/// The `train.decay` key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Decay {
    /// A straight line.
    #[default]
    Linear,
    /// Half a cosine wave.
    Cosine,
}

/// The `eval` table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Eval {
    /// The held-out task file; empty for no evaluation.
    pub tasks: String,
    /// Answers per task.
    pub samples: usize,
    /// Their temperature.
    pub temperature: f64,
    /// Whether the greedy answer is tested too.
    pub greedy: bool,
}

impl Settings {
    /// Makes paths absolute, so that a stored config means the same from any working folder.
    pub(super) fn anchor_paths(&mut self) {
        for name in [&mut self.model.name, &mut self.eval.tasks] {
            // What is not on disk is a Hub id or a bundled file, or is refused when it is read.
            let path = std::path::absolute(&name).ok().filter(|path| path.exists());
            if let Some(path) = path.as_deref().and_then(Path::to_str) {
                *name = path.into();
            }
        }
        if let Some(adapter) = &mut self.model.adapter {
            *adapter = std::path::absolute(&adapter).unwrap_or(adapter.clone());
        }
    }

    /// Refuses values out of range.
    pub(super) fn check(&self, root: &Table) -> Result<()> {
        let Self { model, prompt, sampling, limits, train, eval, .. } = self;
        let rule = |key: &str, value: &dyn Display, holds: bool, wanted: &str| match holds {
            true => Ok(()),
            false => {
                Err(bad_input!("`{key}` is {value}{}, but must be {wanted}", root.origin(key)))
            }
        };
        let counts = [
            ("model.lora.rank", model.lora.rank, 1 << 12),
            ("sampling.group_size", sampling.group_size, 1 << 16),
            ("sampling.max_new_tokens", sampling.max_new_tokens, 1 << 30),
            ("train.batch_size", train.batch_size, 1 << 16),
            ("train.grad_accum", train.grad_accum, 1 << 16),
            ("train.micro_batch_tokens", train.micro_batch_tokens, 1 << 30),
            ("train.epochs", train.epochs, 1 << 10),
            ("train.minibatches", train.minibatches, 1 << 16),
            ("train.keep_checkpoints", train.keep_checkpoints, 1 << 30),
            ("train.concurrency", train.concurrency, 1 << 16),
            ("eval.samples", eval.samples, 1 << 16),
            ("limits.memory_mib", limits.memory_mib as usize, 1 << 24),
            ("limits.output_kib", limits.output_kib as usize, 1 << 20),
            ("limits.processes", limits.processes as usize, 1 << 16),
            ("limits.file_mib", limits.file_mib as usize, 1 << 24),
        ];
        for (key, value, most) in counts {
            rule(key, &value, (1..=most).contains(&value), &format!("from 1 to {most}"))?;
        }
        type Range = (fn(f64) -> bool, &'static str);
        let positive: Range = (|v| v > 0.0, "above 0");
        let unsigned: Range = (|v| v >= 0.0, "0 or more");
        let share: Range = (|v| (0.0..=1.0).contains(&v), "from 0 to 1");
        let beta: Range = (|v| (0.0..1.0).contains(&v), "at least 0 and below 1");
        let heat: Range = (|v| v == 0.0 || (1e-4..=100.0).contains(&v), "0, or from 0.0001 to 100");
        let no_dropout = "0: with dropout the trainer's log-probs would differ from the sampler's";
        let numbers: [(&str, f64, Range); 14] = [
            ("model.lora.alpha", model.lora.alpha, positive),
            ("model.lora.dropout", model.lora.dropout, (|v| v == 0.0, no_dropout)),
            ("sampling.temperature", sampling.temperature, heat),
            ("sampling.top_p", sampling.top_p, (|v| v > 0.0 && v <= 1.0, "above 0 and at most 1")),
            (
                "limits.seconds",
                limits.seconds,
                (|v| v > 0.0 && v <= 86400.0, "above 0 and at most 86400"),
            ),
            ("train.lr", train.lr, unsigned),
            ("train.final_lr_fraction", train.final_lr_fraction, share),
            ("train.beta1", train.beta1, beta),
            ("train.beta2", train.beta2, beta),
            ("train.epsilon", train.epsilon, (|v| v >= 1e-30, "1e-30 or more")),
            ("train.weight_decay", train.weight_decay, unsigned),
            ("train.max_grad_norm", train.max_grad_norm, unsigned),
            ("train.max_fault_rate", train.max_fault_rate, share),
            ("eval.temperature", eval.temperature, heat),
        ];
        for (key, value, (holds, wanted)) in numbers {
            rule(key, &value, value.is_finite(), "a finite number")?;
            rule(key, &value, holds(value), wanted)?;
        }
        // TOML has no larger integers, and the run folder stores these.
        let stored = [
            ("seed", self.seed),
            ("sampling.top_k", sampling.top_k as u64),
            ("train.warmup_steps", train.warmup_steps),
            ("train.decay_steps", train.decay_steps),
            ("train.save_every", train.save_every),
        ];
        for (key, value) in stored {
            rule(key, &value, i64::try_from(value).is_ok(), "below 2^63")?;
        }
        rule(
            "train.steps",
            &train.steps,
            train.steps >= -1,
            "0 or more, or -1 for an endless run",
        )?;
        rule("model.name", &"empty", !model.name.trim().is_empty(), "a Hub id or a folder")?;
        let stops = !sampling.stop.iter().any(String::is_empty);
        rule("sampling.stop", &format!("{:?}", sampling.stop), stops, "free of empty strings")?;
        let template = format!("{:?}", prompt.template);
        let mut names =
            template.split('{').skip(1).filter_map(|rest| Some(rest.split_once('}')?.0));
        let slip = names.any(|name| (1..=2).contains(&strsim::osa_distance(name, "language")));
        rule("prompt.template", &template, !slip, "a text that spells {language} exactly")?;
        rule(
            "prompt.template",
            &template,
            template.contains("{prompt}"),
            "a text that holds {prompt}",
        )
    }
}

impl Train {
    /// How many tasks a step draws.
    pub fn tasks_per_step(&self) -> usize {
        self.batch_size.saturating_mul(self.grad_accum)
    }
}

impl Default for Model {
    fn default() -> Self {
        Self {
            name: "HuggingFaceTB/SmolLM2-135M-Instruct".into(),
            revision: "main".into(),
            quant: Quant::None,
            adapter: None,
            lora: Lora::default(),
        }
    }
}

impl Default for Lora {
    fn default() -> Self {
        Self { rank: 16, alpha: 32.0, dropout: 0.0 }
    }
}

impl Default for Prompt {
    fn default() -> Self {
        Self { system: String::new(), template: "{prompt} Reply with only the code.".into() }
    }
}

impl Default for Train {
    fn default() -> Self {
        Self {
            steps: 40,
            batch_size: 2,
            grad_accum: 1,
            micro_batch_tokens: 2048,
            epochs: 1,
            minibatches: 1,
            lr: 1e-4,
            warmup_steps: 0,
            decay_steps: 0,
            decay: Decay::Linear,
            final_lr_fraction: 0.1,
            beta1: 0.9,
            beta2: 0.999,
            epsilon: 1e-8,
            weight_decay: 0.0,
            max_grad_norm: 1.0,
            save_every: 10,
            keep_checkpoints: 2,
            concurrency: 64,
            max_fault_rate: 0.5,
            shuffle_rewards: false,
        }
    }
}

impl Default for Eval {
    fn default() -> Self {
        Self { tasks: String::new(), samples: 8, temperature: 1.0, greedy: true }
    }
}
