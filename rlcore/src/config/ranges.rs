//! The values that each setting may take.

use std::fmt::Display;

use anyhow::Result;

use super::{Settings, Table};
use crate::{Limits, ensure_input};

impl Settings {
    /// Refuses values out of range.
    pub(super) fn check(&self, root: &Table) -> Result<()> {
        let Self { model, prompt, sampling, limits, train, eval, memory, oai, .. } = self;
        let held_out = eval.sampling(sampling);
        let importance = &self.algorithm.importance;
        let rule = |key: &str, value: &dyn Display, holds: bool, wanted: &str| {
            let from = || root.source_note(key);
            ensure_input!(holds, "`{key}` is {value}{}, but must be {wanted}", from());
            Ok(())
        };
        let most_mib = Limits::MAX_MEMORY_MIB as usize;
        let counts = [
            ("model.lora.rank", model.lora.rank, 1 << 12),
            ("sampling.group_size", sampling.group_size, 1 << 16),
            ("sampling.max_new_tokens", sampling.max_new_tokens, 1 << 30),
            ("train.batch_size", train.batch_size, 1 << 16),
            ("train.grad_accum", train.grad_accum, 1 << 16),
            ("train.epochs", train.epochs, 1 << 10),
            ("train.minibatches", train.minibatches, 1 << 16),
            ("train.keep_checkpoints", train.keep_checkpoints, 1 << 30),
            ("train.concurrency", train.concurrency, 1 << 16),
            ("learners.count", self.learners.count, 1 << 10),
            ("eval.samples", eval.samples, 1 << 16),
            ("eval.max_new_tokens", held_out.max_new_tokens, 1 << 30),
            ("memory.prompt_tokens", memory.prompt_tokens, 1 << 30),
            ("oai.max_tokens", oai.max_tokens, 1 << 30),
            ("limits.memory_mib", limits.memory_mib as usize, most_mib),
            ("limits.compile_memory_mib", limits.compile_memory_mib as usize, most_mib),
            ("limits.output_kib", limits.output_kib as usize, 1 << 20),
            ("limits.processes", limits.processes as usize, 1 << 16),
            ("limits.file_mib", limits.file_mib as usize, 1 << 24),
        ];
        for (key, value, most) in counts {
            rule(key, &value, (1..=most).contains(&value), &format!("from 1 to {most}"))?;
        }
        let optional = [
            ("sampling.max_repeated_tokens", sampling.max_repeated_tokens, 16, 1 << 16),
            ("train.micro_batch_tokens", train.micro_batch_tokens, 1, 1 << 30),
            ("train.step_tokens", train.step_tokens, 1, 1 << 40),
            ("train.staleness", train.staleness, 1, 16),
            ("memory.cache_tokens", memory.cache_tokens, 32, 1 << 30),
            ("memory.chunk_tokens", memory.chunk_tokens, 16, 1 << 16),
        ];
        for (key, value, least, most) in optional {
            let holds = value == 0 || (least..=most).contains(&value);
            rule(key, &value, holds, &format!("0, or from {least} to {most}"))?;
        }
        type Range<'a> = (fn(f64) -> bool, &'a str);
        let positive: Range = (|v| v > 0.0, "above 0");
        let unsigned: Range = (|v| v >= 0.0, "0 or more");
        let share: Range = (|v| (0.0..=1.0).contains(&v), "from 0 to 1");
        let nucleus: Range = (|v| v > 0.0 && v <= 1.0, "above 0 and at most 1");
        let beta: Range = (|v| (0.0..1.0).contains(&v), "at least 0 and below 1");
        let temperature: Range =
            (|v| v == 0.0 || (1e-4..=100.0).contains(&v), "0, or from 0.0001 to 100");
        let seconds = format!("above 0 and at most {}", Limits::MAX_SECONDS);
        let duration: Range = (|v| v > 0.0 && v <= Limits::MAX_SECONDS, seconds.as_str());
        let no_dropout = "0: with dropout the trainer's log-probs would differ from the sampler's";
        let numbers: [(&str, f64, Range); 25] = [
            ("model.lora.alpha", model.lora.alpha, positive),
            ("model.lora.dropout", model.lora.dropout, (|v| v == 0.0, no_dropout)),
            ("sampling.temperature", sampling.temperature, temperature),
            ("sampling.top_p", sampling.top_p, nucleus),
            ("limits.seconds", limits.seconds, duration),
            ("limits.compile_seconds", limits.compile_seconds, duration),
            ("train.lr", train.lr, unsigned),
            ("train.final_lr_fraction", train.final_lr_fraction, share),
            ("train.beta1", train.beta1, beta),
            ("train.beta2", train.beta2, beta),
            ("train.epsilon", train.epsilon, (|v| v >= 1e-30, "1e-30 or more")),
            ("train.weight_decay", train.weight_decay, unsigned),
            ("train.max_grad_norm", train.max_grad_norm, unsigned),
            ("train.max_fault_rate", train.max_fault_rate, share),
            ("eval.temperature", eval.temperature, temperature),
            ("eval.top_p", held_out.top_p, nucleus),
            ("algorithm.entropy_coef", self.algorithm.entropy_coef, unsigned),
            ("algorithm.importance.min", importance.min, share),
            ("algorithm.importance.max", importance.max, (|v| v >= 1.0, "1 or more")),
            ("memory.limit_gib", memory.limit_gib, unsigned),
            ("train.log_mib", train.log_mib, unsigned),
            ("learners.join_seconds", self.learners.join_seconds, duration),
            ("oai.temperature", oai.temperature, temperature),
            ("oai.timeout_seconds", oai.timeout_seconds, duration),
            ("oai.outage_seconds", oai.outage_seconds, duration),
        ];
        for (key, value, (holds, wanted)) in numbers {
            rule(key, &value, value.is_finite(), "a finite number")?;
            rule(key, &value, holds(value), wanted)?;
        }
        // TOML has no larger integers, and the run folder stores these.
        let stored = [
            ("seed", self.seed),
            ("sampling.top_k", sampling.top_k as u64),
            ("eval.top_k", held_out.top_k as u64),
            ("eval.every", eval.every),
            ("train.warmup_steps", train.warmup_steps),
            ("train.decay_steps", train.decay_steps),
            ("train.save_every", train.save_every),
            ("oai.token_budget", oai.token_budget),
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
        let keyless = "free of them, since the run folder stores it. Put the key in OAI_API_KEY";
        rule("oai.base_url", &"an address with credentials", !oai.has_credentials(), keyless)?;
        let stops = !sampling.stop.iter().any(String::is_empty);
        rule("sampling.stop", &format!("{:?}", sampling.stop), stops, "free of empty strings")?;
        let template = format!("{:?}", prompt.template);
        let mut names =
            template.split('{').skip(1).filter_map(|rest| Some(rest.split_once('}')?.0));
        let has_typo = names.any(|name| (1..=2).contains(&strsim::osa_distance(name, "language")));
        rule("prompt.template", &template, !has_typo, "a text that spells {language} exactly")?;
        rule(
            "prompt.template",
            &template,
            template.contains("{prompt}"),
            "a text that holds {prompt}",
        )
    }
}
