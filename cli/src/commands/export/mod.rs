//! `temper export`.

mod model_card;
mod push;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::ValueEnum;
use models::{Format, Layout, Merged};
use rlcore::config::{Model, Quant, Sources};
use rlcore::run::{ABLATION, METRICS};
use rlcore::{Adapter, ensure_input};
use rltrain::Checkpoint;
use serde_json::json;
use temper_report::Run;

use self::model_card::ModelCard;
use self::push::Destination;
use super::new_folder;
use crate::inherited::with_adapter;
use crate::origin::Origin;
use crate::output::print_result;

/// More rounding than this share of the update is worth a warning.
const NOTABLE: f64 = 0.05;

#[derive(clap::Args, Default)]
pub struct Args {
    /// A run, one of its checkpoints such as RUN/best, or a PEFT adapter
    run: PathBuf,
    /// A new folder, or FILE.gguf for a merged model that llama.cpp and Ollama load
    #[arg(long, alias = "out", value_name = "PATH")]
    to: PathBuf,
    /// Write a whole Hugging Face model, and not an adapter
    #[arg(long)]
    merge: bool,
    /// The weights to merge onto [default: trained]
    #[arg(long, value_enum, ignore_case = true)]
    base: Option<Base>,
    /// The merged weights' type. Only f32 keeps all of a small update [default: f32, and f16 for GGUF]
    #[arg(long, value_enum, ignore_case = true)]
    dtype: Option<Dtype>,
    /// The size of a shard [default: 4096]
    #[arg(long, value_name = "N", requires = "merge", allow_negative_numbers = true)]
    shard_mib: Option<f64>,
    /// Where the base model is now, if it has moved
    #[arg(long)]
    model: Option<String>,
    /// Also send the export to this model on the Hugging Face Hub, which is created if need be
    #[arg(long, value_name = "OWNER/NAME")]
    push: Option<String>,
    /// Create that model as private, and send nothing if it is public [default]
    #[arg(long, requires = "push")]
    private: bool,
    /// Create that model as public, or send to one that is
    #[arg(long, requires = "push", conflicts_with = "private")]
    public: bool,
    /// Replace the weights and the model card that it has
    #[arg(long, requires = "push")]
    replace: bool,
    /// Print {out, step, base, ...}
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Base {
    /// As in training: those of an NF4 run are rounded to NF4 and decoded again
    Trained,
    /// As they were published
    Original,
}

#[derive(Clone, Copy, ValueEnum)]
enum Dtype {
    #[value(alias = "float32")]
    F32,
    #[value(alias = "bfloat16")]
    Bf16,
    #[value(alias = "float16")]
    F16,
    /// Only for GGUF
    #[value(name = "q8_0")]
    Q8_0,
}

impl Args {
    /// Those of `temper export RUN --to DIR`.
    pub fn of_adapter(run: PathBuf, to: PathBuf, json: bool) -> Self {
        Self { run, to, json, ..Self::default() }
    }

    pub fn run(self) -> Result<()> {
        self.check()?;
        ensure_input!(
            !self.run.join(ABLATION).is_file(),
            "{} is an ablation. Name one of its runs: {}",
            self.run.display(),
            self.run.join("ARM").join("seed-N").display()
        );
        let checkpoint = Checkpoint::find(&self.run)?;
        let source = &checkpoint.as_ref().map_or(&self.run, |found| &found.path).clone();
        let mut sources = with_adapter(Sources::default(), source)?;
        if let Some(model) = &self.model {
            sources = sources.set("--model", "model.name", model)?;
        }
        let model = sources.resolve()?.model.clone();
        let mut adapter = Adapter::read(source)?;
        ensure_input!(
            self.model.is_some() || !adapter.base_model.is_empty(),
            "{} does not name its base model. Give --model",
            source.display()
        );
        adapter.base_model.clone_from(&model.name);
        let step = checkpoint.as_ref().map(|found| found.step);
        let run = run_of(source);
        let fingerprint = match (checkpoint, Origin::read(source)?) {
            (Some(checkpoint), _) => Some(checkpoint.model),
            (None, Some(origin)) => origin.model,
            (None, None) => run.as_ref().and_then(|run| Some(run.hash("model")?.into())),
        };

        let merge = |to: Layout<'_>| self.merge(&model, &adapter, fingerprint.as_deref(), to);
        let fill = |folder: &Path| {
            // A bad token is found before a merge of minutes, and a bad --to creates no repository.
            let destination = Destination::prepare(&self)?;
            let shard_bytes = (self.shard_mib() * f64::from(1 << 20)) as u64;
            let merged = self.merge.then(|| merge(Layout::Safetensors { folder, shard_bytes }));
            let merged = merged.transpose()?;
            if merged.is_none() {
                adapter.write(folder)?;
                Origin::write(folder, model.quant, fingerprint.clone())?;
                models::copy_tokenizer(&model, folder)?;
            }
            let card =
                ModelCard { model: &model, adapter: &adapter, merged: merged.as_ref(), run, step };
            std::fs::write(folder.join("README.md"), card.to_string())
                .context("cannot write the model card")?;
            Ok((merged, destination))
        };
        let (merged, destination) = if self.is_gguf() {
            let files = [self.to.clone(), self.to.with_extension("Modelfile")];
            (Some(new_folder::create_files(&files, |path| merge(Layout::Gguf(path)))?), None)
        } else {
            new_folder::create(&self.to, fill)?
        };

        let of_step = step.map_or(String::new(), |step| format!(" of step {step}"));
        let mut row =
            json!({ "out": self.to.display().to_string(), "step": step, "model": model.name });
        let Some(Merged { onto_nf4, dtype, shards, rounding, .. }) = merged else {
            return self.finish(destination, row, &format!("the adapter{of_step}"));
        };
        if rounding > NOTABLE {
            tracing::warn!(
                "rounding to {dtype} is {:.0}% of the update's size, so the model is not quite the one \
                 that was trained. f32 keeps it",
                100.0 * rounding
            );
        }
        let base = if onto_nf4 { "nf4" } else { "original" };
        (row["base"], row["dtype"]) = (base.into(), dtype.into());
        (row["shards"], row["rounding"]) = (shards.into(), rounding.into());
        let weights = if onto_nf4 { "decoded NF4" } else { "original" };
        self.finish(
            destination,
            row,
            &format!("the adapter{of_step}, merged in {dtype} onto the {weights} weights,"),
        )
    }

    fn is_gguf(&self) -> bool {
        self.to.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gguf"))
    }

    fn check(&self) -> Result<()> {
        let mib = self.shard_mib();
        ensure_input!(mib > 0.0, "--shard-mib is {mib}, but must be above 0");
        ensure_input!(
            self.merge || self.is_gguf() || self.base.is_none() && self.dtype.is_none(),
            "--base and --dtype are for a merged model. Add --merge, or give --to FILE.gguf"
        );
        ensure_input!(
            !self.is_gguf() || self.push.is_none() && self.shard_mib.is_none(),
            "--push and --shard-mib are for a folder, and --to names a GGUF file. To upload one, \
             use `hf upload`"
        );
        Ok(())
    }

    fn shard_mib(&self) -> f64 {
        self.shard_mib.unwrap_or(4096.0)
    }

    fn merge(
        &self,
        model: &Model,
        adapter: &Adapter,
        fingerprint: Option<&str>,
        to: Layout<'_>,
    ) -> Result<Merged> {
        let mut model = model.clone();
        let original = self.base == Some(Base::Original);
        if original {
            model.quant = Quant::None;
        }
        let format = match self.dtype {
            Some(Dtype::F32) => Format::F32,
            Some(Dtype::Bf16) => Format::Bf16,
            Some(Dtype::F16) => Format::F16,
            Some(Dtype::Q8_0) => Format::Q8_0,
            None if self.is_gguf() => Format::F16,
            None => Format::F32,
        };
        let merged = models::merge(&model, adapter, format, to)?;
        ensure_input!(
            !(original && merged.onto_nf4),
            "{} is stored in NF4, and has no original weights. Name its dense release with --model",
            model.name
        );
        let is_other = fingerprint.is_some_and(|trained| trained != merged.fingerprint);
        let other = format!(
            "the weights, tokenizer or chat template of {} are not those of the run",
            model.name
        );
        ensure_input!(
            !is_other || original && self.model.is_some(),
            "{other}. Name its model with --model, or to merge onto another add --base original"
        );
        if is_other {
            tracing::warn!("{other}");
        }
        Ok(merged)
    }

    fn finish(
        &self,
        destination: Option<Destination>,
        mut row: rlcore::Json,
        what: &str,
    ) -> Result<()> {
        let mut places = self.to.display().to_string();
        if let Some(destination) = destination {
            let pushed = destination.push(&self.to)?;
            let access = if pushed.private { "private" } else { "public" };
            places += &format!(" and to {}, which is {access}", pushed.url);
            row["pushed"] = serde_json::to_value(&pushed)?;
        }
        print_result(self.json, row, format!("wrote {what} to {places}"))
    }
}

/// The run that a checkpoint or an adapter belongs to.
fn run_of(source: &Path) -> Option<Run> {
    let source = source.canonicalize().ok()?;
    let is_inside = |name| source.parent().is_some_and(|parent| parent.ends_with(name));
    let is_own =
        source.ends_with("adapter") || source.ends_with("best") || is_inside("checkpoints");
    let mut above = source.ancestors().take(if is_own { 4 } else { 1 });
    Run::open(above.find(|path| path.join(METRICS).is_file()).unwrap_or(&source)).ok()
}
