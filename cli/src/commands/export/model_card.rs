//! An export's model card.

use std::fmt;
use std::path::Path;

use models::Merged;
use rlcore::config::{Model, Quant};
use rlcore::run::{EvalRow, EvalSummary};
use rlcore::text::excerpt;
use rlcore::{Adapter, Json};
use temper_report::Run;

/// The settings that a model card lists, beside the algorithm's own and the rewards' weights.
const SHOWN: [&str; 5] =
    ["train.lr", "train.batch_size", "sampling.group_size", "prompt.system", "prompt.template"];

pub(super) struct ModelCard<'a> {
    pub model: &'a Model,
    pub adapter: &'a Adapter,
    pub merged: Option<&'a Merged>,
    pub run: Option<Run>,
    pub step: Option<u64>,
}

impl fmt::Display for ModelCard<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { model, adapter, merged, .. } = self;
        let (library, relation) =
            if merged.is_some() { ("transformers", "finetune") } else { ("peft", "adapter") };
        writeln!(
            f,
            "---\nlibrary_name: {library}\npipeline_tag: text-generation\ntags: [temper, code]"
        )?;
        // The Hub refuses a base that is not one of its own, and a model card must not give paths
        // away.
        let path = Path::new(&model.name);
        let base = match path.file_name().filter(|_| path.is_absolute()) {
            Some(folder) => code(&folder.to_string_lossy()),
            None => {
                writeln!(
                    f,
                    "base_model: {}\nbase_model_relation: {relation}",
                    Json::from(&*model.name)
                )?;
                code(&model.name)
            }
        };
        let lora = format!("LoRA adapter of rank {} and alpha {}", adapter.rank, adapter.alpha);
        writeln!(f, "---\n\n# {base}, trained with Temper\n")?;
        let trained_in_nf4 = model.quant == Quant::Nf4;
        match merged {
            Some(Merged { onto_nf4, dtype, rounding, .. }) => {
                let weights = match (onto_nf4, trained_in_nf4) {
                    (true, _) => {
                        "the base weights as it was trained on them: rounded to NF4, and decoded"
                    }
                    (false, true) => {
                        "the original base weights, although it was trained on them in NF4"
                    }
                    (false, false) => "the original base weights",
                };
                write!(f, "A {lora}, merged onto {weights}. They are stored in {dtype}")?;
                if *rounding > 0.0 {
                    write!(f, ", whose rounding is {:.1}% of the update's size", 100.0 * rounding)?;
                }
                writeln!(f, ".\n\n```python\nfrom transformers import AutoModelForCausalLM\n")?;
                writeln!(
                    f,
                    "model = AutoModelForCausalLM.from_pretrained(FOLDER, dtype=\"auto\")\n```"
                )?;
            }
            None => {
                write!(f, "A {lora}.")?;
                if trained_in_nf4 {
                    write!(
                        f,
                        " It was trained on the base in NF4 with double quantisation. Load the base so, with bitsandbytes, to get the same model."
                    )?;
                }
                writeln!(f, "\n\n```python\nfrom peft import AutoPeftModelForCausalLM\n")?;
                writeln!(f, "model = AutoPeftModelForCausalLM.from_pretrained(FOLDER)\n```")?;
            }
        }
        writeln!(f, "\nThe base model's licence applies.")?;
        self.run.as_ref().map_or(Ok(()), |run| self.training(f, run))
    }
}

impl ModelCard<'_> {
    fn training(&self, f: &mut fmt::Formatter<'_>, run: &Run) -> fmt::Result {
        writeln!(f, "\n## Training\n")?;
        if let Some(step) = self.step {
            writeln!(f, "- Steps: {step}")?;
        }
        let is_weight = |key: &str| key.starts_with("rewards.") && key.ends_with(".weight");
        let is_shown =
            |key: &str| key.starts_with("algorithm.") || is_weight(key) || SHOWN.contains(&key);
        for (key, value) in run.settings().filter(|(key, _)| is_shown(key)) {
            writeln!(f, "- {}", code(&format!("{key} = {value}")))?;
        }
        let result = self.step.and_then(|step| run.evaluation(step));
        let Some((after, score)) = result.zip(result.and_then(EvalRow::score)) else {
            return Ok(());
        };
        let EvalSummary { metric, tasks, samples, temperature, .. } = &after.summary;
        write!(f, "\n## Held-out result\n\n{metric} is {score:.3}")?;
        if let Some(before) = run.evaluation(0).and_then(EvalRow::score).filter(|_| after.step > 0)
        {
            write!(f, ", from {before:.3} before training")?;
        }
        writeln!(
            f,
            ": {tasks} tasks, with {samples} completions each at temperature {temperature}, as Temper measured it in training."
        )
    }
}

/// Text as a code span, in which no Markdown or HTML acts.
fn code(text: &str) -> String {
    let fence = "`".repeat(text.split(|c| c != '`').map(str::len).max().unwrap_or(0) + 1);
    let pad = if fence.len() > 1 { " " } else { "" };
    format!("{fence}{pad}{}{pad}{fence}", excerpt(text))
}
