//! The tables whose keys belong to no plugin.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Eval, Learners, Oai, Objective};
use crate::{Json, Limits, LocalModels, Sampling};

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
    /// How completions are drawn.
    pub sampling: Sampling,
    /// What a completion may use when it runs.
    pub limits: Limits,
    /// How shell tasks are run.
    pub shell_tasks: ShellTasks,
    /// What applies to every algorithm.
    pub algorithm: Objective,
    /// The loop and the optimiser.
    pub train: Train,
    /// The processes that learn together.
    pub learners: Learners,
    /// Evaluation on held-out tasks.
    pub eval: Eval,
    /// What the memory plan assumes and chooses.
    pub memory: Memory,
    /// The teacher's server.
    pub oai: Oai,
}

/// The `shell_tasks` table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ShellTasks {
    /// Whether training guards each verifier against cheats, and sets aside the tasks that one beats.
    pub strict: bool,
    /// The variables of this machine that a task may ask for.
    pub variables: Vec<String>,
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
    /// An NVIDIA GPU.
    Cuda,
    /// Any GPU, through wgpu.
    Wgpu,
}

/// The `model` table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Model {
    /// A folder, or else a Hub id.
    pub name: String,
    /// The Hub branch, tag or commit.
    pub revision: String,
    /// How the base weights are held.
    pub quant: Quant,
    /// The type of activations on a GPU. Adapters, sums and logits are always f32.
    pub precision: Precision,
    /// An adapter to start from. It is then the KL reference too.
    pub adapter: Option<PathBuf>,
    /// Variables for the chat template, such as `enable_thinking`. Text that spells `true`, `false`
    /// or a whole number is read as that.
    #[serde(deserialize_with = "super::lenient::untyped")]
    pub chat_template_kwargs: BTreeMap<String, Json>,
    /// The shape of the trained adapter.
    pub lora: Lora,
    /// The model in this process that writes problems: a folder, a Hub id, or `self` for the base
    /// weights of the one in training. If empty, it is the `oai` server when that is named or
    /// running, and otherwise `self`.
    pub teacher: String,
    /// How the weights of a teacher in this process are held, whether it writes problems or is
    /// distilled from.
    pub teacher_quant: Quant,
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

/// The `model.precision` key. Adapters, sums and logits are f32 whatever it says.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Precision {
    /// bf16 on a GPU whose tensor cores take it, and otherwise f32.
    #[default]
    Auto,
    /// On any device.
    F32,
    /// On NVIDIA GPUs from sm_80 on.
    Bf16,
    /// On most GPUs. Small gradients are lost in it.
    F16,
}

/// The `model.lora` table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Lora {
    /// The rank of LoRA, which adapts all seven linear layers of each block.
    pub rank: usize,
    /// Updates are scaled by `alpha / rank`.
    pub alpha: f64,
    /// Must be 0, since dropout would make the trainer disagree with the sampler.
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

/// A service that follows a run, through its own Python client.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Tracker {
    /// Weights & Biases.
    Wandb,
    /// MLflow.
    Mlflow,
}

/// The `train` table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Train {
    /// Steps in the whole run; -1 is endless.
    pub steps: i64,
    /// Tasks in a micro-batch.
    pub batch_size: usize,
    /// Gradient accumulation: a step draws `batch_size * grad_accum` tasks.
    pub grad_accum: usize,
    /// A micro-batch with more tokens than this is split, and each part of a group computes the
    /// prompt again. With 0, groups stay whole as far as memory allows, up to 32768 tokens. The
    /// memory plan may lower it.
    pub micro_batch_tokens: usize,
    /// The tokens that a step may sample; 0 is 4096 for each episode.
    pub step_tokens: usize,
    /// Passes over each rollout.
    pub epochs: usize,
    /// Optimiser updates in each pass, among which the groups are divided.
    pub minibatches: usize,
    /// The peak learning rate.
    pub lr: f64,
    /// Steps over which the rate rises to `lr`.
    pub warmup_steps: u64,
    /// Steps after the warm-up over which the rate falls; 0 keeps it constant. If a file's
    /// `warmup_steps` and `decay_steps` add up to its `steps`, the decay follows `--steps`, unless
    /// a flag or a variable sets this key.
    pub decay_steps: u64,
    /// The shape of the learning rate's decay.
    pub decay: Decay,
    /// The share of `lr` at which the decay ends.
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
    /// How many checkpoints are kept.
    pub keep_checkpoints: usize,
    /// The disk that each step log may take, past which its older half goes; 0 is no limit.
    pub log_mib: f64,
    /// Whether metrics also go to TensorBoard's files.
    pub tensorboard: bool,
    /// Where the config, metrics and sample completions also go, live: `wandb`, `mlflow` or both.
    pub report_to: Vec<Tracker>,
    /// A step's episodes in flight at once, and so the sampler's batch size.
    pub concurrency: usize,
    /// How many steps ahead of the learner episodes are rolled out, up to 16. 0 is synchronous.
    pub staleness: usize,
    /// A step that loses a larger share of its episodes to faults ends the run.
    pub max_fault_rate: f64,
    /// Shuffles each group's rewards: a control that must not learn.
    pub shuffle_rewards: bool,
    /// Trains on assertions that share a process with the completion, which can then cheat.
    pub allow_shared_process: bool,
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

/// The `memory` table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Memory {
    /// The memory that the run may take; 0 is what is free. wgpu may not report that, and then only
    /// this sets a limit.
    pub limit_gib: f64,
    /// The prompt length that the memory plan assumes. It limits no prompt.
    pub prompt_tokens: usize,
    /// The limit on the KV cache; 0 is what fits.
    pub cache_tokens: usize,
    /// Rows at a time in a prefill pass and in the MLP. With 0 the plan chooses: up to 4096 on the
    /// tensor-core kernels, and otherwise up to 2048.
    pub chunk_tokens: usize,
    /// Whether the model will be trained. It is no key: the trainer sets it.
    #[serde(skip)]
    pub learns: bool,
}

impl Settings {
    /// Makes paths absolute, so that a stored config means the same from any working folder.
    pub(super) fn anchor_paths(&mut self) {
        let names = [&mut self.model.name, &mut self.eval.tasks];
        let teacher = Some(&mut self.model.teacher).filter(|name| *name != LocalModels::OWN);
        names.into_iter().chain(teacher).chain(self.eval.sets.values_mut()).for_each(anchor_path);
        if let Some(adapter) = &mut self.model.adapter {
            *adapter = std::path::absolute(&adapter).unwrap_or(adapter.clone());
        }
    }
}

/// Makes the name of a model or of tasks absolute, if it is on disk. Any other is a Hub id or a
/// bundled file, or is refused when it is read.
pub fn anchor_path(name: &mut String) {
    // A task file's name may have `:KEY=COLUMN` after it.
    let options = name.match_indices(':').filter(|(at, _)| name[*at..].contains('='));
    let mut ends = options.map(|(at, _)| at).chain([name.len()]);
    let is_on_disk = ends.any(|end| Path::new(&name[..end]).exists());
    let path = std::path::absolute(&name).ok().filter(|_| is_on_disk);
    if let Some(path) = path.as_deref().and_then(Path::to_str) {
        *name = path.into();
    }
}

impl Train {
    /// With `micro_batch_tokens` at 0, groups share a micro-batch up to this many tokens.
    pub const JOINED_TOKENS: usize = 2048;

    /// How many tasks a step draws.
    pub fn tasks_per_step(&self) -> usize {
        self.batch_size.saturating_mul(self.grad_accum)
    }
}

impl Default for ShellTasks {
    fn default() -> Self {
        Self { strict: true, variables: Vec::new() }
    }
}

impl Default for Model {
    fn default() -> Self {
        Self {
            name: "HuggingFaceTB/SmolLM2-135M-Instruct".into(),
            revision: "main".into(),
            quant: Quant::None,
            precision: Precision::Auto,
            adapter: None,
            chat_template_kwargs: BTreeMap::new(),
            lora: Lora::default(),
            teacher: String::new(),
            teacher_quant: Quant::None,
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
            micro_batch_tokens: 0,
            step_tokens: 0,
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
            log_mib: 4096.0,
            tensorboard: true,
            report_to: Vec::new(),
            concurrency: 64,
            staleness: 0,
            max_fault_rate: 0.5,
            shuffle_rewards: false,
            allow_shared_process: false,
        }
    }
}

impl Default for Memory {
    fn default() -> Self {
        Self { limit_gib: 0.0, prompt_tokens: 256, cache_tokens: 0, chunk_tokens: 0, learns: false }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_held_out_set_on_disk_is_anchored() {
        let mut settings = Settings::default();
        settings.eval.tasks = "Cargo.toml".into();
        settings.eval.sets.insert("file".into(), "Cargo.toml".into());
        settings.eval.sets.insert("bundled".into(), "bundled:eval".into());
        settings.anchor_paths();
        assert!(Path::new(&settings.eval.tasks).is_absolute());
        assert_eq!(settings.eval.sets["file"], settings.eval.tasks);
        assert_eq!(settings.eval.sets["bundled"], "bundled:eval");
    }
}
