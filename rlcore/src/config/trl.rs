//! Our names for TRL's commonest settings. `docs/migrating.md` has them all.

/// Elsewhere, as in an env's table, a key is unlikely to be meant as TRL's.
const TABLES: [&str; 6] = ["", "algorithm", "eval", "model", "sampling", "train"];

const KEYS: &[(&str, &str)] = &[
    ("beta", "algorithm.grpo.kl_coef"),
    ("chat_template_kwargs", "model.chat_template_kwargs"),
    ("epsilon", "algorithm.grpo.clip_eps"),
    ("eval_steps", "eval.every"),
    ("gradient_accumulation_steps", "train.grad_accum"),
    ("learning_rate", "train.lr"),
    ("lora_alpha", "model.lora.alpha"),
    ("loss_type", "algorithm.use"),
    ("lr_scheduler_type", "train.decay"),
    ("max_completion_length", "sampling.max_new_tokens"),
    ("max_steps", "train.steps"),
    ("num_generations", "sampling.group_size"),
    ("num_iterations", "train.epochs"),
    ("num_train_epochs", "train.steps"),
    ("per_device_train_batch_size", "train.batch_size"),
    ("report_to", "train.report_to"),
    ("save_steps", "train.save_every"),
    ("save_total_limit", "train.keep_checkpoints"),
];

/// What to say of the unknown key `name`, if it is TRL's. `prefix` is the path before it.
pub(super) fn unknown_key(prefix: &str, name: &str) -> Option<String> {
    let table = prefix.split_once('.').map_or(prefix, |(table, _)| table);
    let (_, ours) = KEYS.iter().find(|(theirs, _)| *theirs == name)?;
    TABLES.contains(&table).then(|| {
        format!(
            "unknown key `{name}`. Did you mean `{ours}`? docs/migrating.md maps TRL's settings"
        )
    })
}
