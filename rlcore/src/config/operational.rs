//! The keys that a resume may change.

use crate::registry;

/// These keys and tables leave every step's result alone, or in the case of sizes, precision,
/// learners, samplers and scorers change only its rounding, and where a spent token budget cuts. The model's
/// name is among them since the checkpoint holds a hash of the model. Plugins list their own.
const OPERATIONAL: &[&str] = &[
    "train.steps",
    "train.micro_batch_tokens",
    "train.save_every",
    "train.keep_checkpoints",
    "train.log_mib",
    "train.tensorboard",
    "train.report_to",
    "train.concurrency",
    "train.max_fault_rate",
    "train.allow_shared_process",
    "shell_tasks",
    "learners",
    "sampler",
    "scorer",
    "eval",
    "memory",
    "device",
    "model.precision",
    "model.name",
    "model.revision",
    "model.teacher",
    "oai",
];

/// Whether a resume may change this dotted key.
pub fn is_operational(key: &str) -> bool {
    let mut prefixes = key.match_indices('.').map(|(end, _)| &key[..end]).chain([key]);
    prefixes.any(|prefix| OPERATIONAL.contains(&prefix)) || registry::is_operational(key)
}
