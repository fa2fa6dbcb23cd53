//! A whole model from a base and its adapter, a tensor at a time.

mod format;
mod gguf;
mod shards;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use burn::tensor::{Device, Tensor, TensorData};
use kernels::{Processor, Stored};
use rlcore::config::{Model, Quant};
use rlcore::{Adapter, Json, Matrix, Seed, ensure_input, text};
use rltrain::progress;

pub use self::format::Format;
use self::gguf::Gguf;
use self::shards::Shards;
use crate::architecture::{Architecture, describe};
use crate::embeddings::Embeddings;
use crate::fingerprint::Hashes;
use crate::hub::Files;
use crate::lora;
use crate::template::ChatTemplate;
use crate::weights::WeightLoader;

/// Files that training reads. Those in `UNREAD` are only for other tools and for people.
const READ: [&str; 5] = [
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "generation_config.json",
];
const UNREAD: [&str; 7] = [
    "vocab.json",
    "merges.txt",
    "added_tokens.json",
    "tokenizer.model",
    "LICENSE",
    "LICENSE.txt",
    "NOTICE",
];

/// Values that are encoded at a time.
const CHUNK: usize = 1 << 20;

/// The files of a merged model.
#[derive(Clone, Copy, Debug)]
pub enum Layout<'a> {
    /// A Hugging Face model.
    Safetensors {
        /// Where it goes.
        folder: &'a Path,
        /// The size of a shard.
        shard_bytes: u64,
    },
    /// This file, and beside it a Modelfile for Ollama.
    Gguf(&'a Path),
}

/// What [`merge`] has written.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Merged {
    /// The base's [`rltrain::Policy::fingerprint`].
    pub fingerprint: String,
    /// Whether the update was added to weights that had been rounded to NF4.
    pub onto_nf4: bool,
    /// [`Format::name`].
    pub dtype: &'static str,
    /// How many files hold the weights.
    pub shards: usize,
    /// The norm of the rounding error in the merged matrices, relative to the norm of the LoRA
    /// update.
    pub rounding: f64,
}

/// A tensor of the model. A block's linear layer has the index of its update.
struct TensorSpec {
    name: String,
    shape: Vec<usize>,
    update: Option<usize>,
}

/// Takes a model's tensors, in the order for which it was planned.
trait Sink {
    /// How the next one is stored.
    fn format(&self) -> Format;
    fn write(&mut self, values: &[f32]) -> Result<()>;
}

/// Writes `model` with `adapter` added. The base is held as `model.quant` says, so a run's own
/// settings give the weights that it trained with.
pub fn merge(model: &Model, adapter: &Adapter, format: Format, to: Layout<'_>) -> Result<Merged> {
    let (files, mut shape) = describe(model)?;
    let mut settings = model.lora.clone();
    (settings.rank, settings.alpha) = (adapter.rank, adapter.alpha);
    let matrices = lora::initialize(&shape, &settings, Seed(0), Some(adapter))?;
    let pairs = lora::check(&shape, &matrices, adapter.rank)?;
    let template = ChatTemplate::load(&files, shape.context)?.with(&model.chat_template_kwargs)?;
    let mut weights = WeightLoader::open(&files, &Processor::cpu(), model.quant)?;
    Embeddings::choose(&mut weights, &mut shape, adapter.embeddings.as_ref())?;
    let parts = parts(&shape, &weights);
    let (shards, mut sink): (usize, Box<dyn Sink>) = match to {
        Layout::Safetensors { folder, shard_bytes } => {
            let shards = Shards::plan(folder, &parts, format, shard_bytes)?;
            let mut config = portable(text::read_json(&files.required("config.json")?)?, format);
            config["tie_word_embeddings"] = shape.tied.into();
            write(folder, "config.json", format!("{config:#}\n"))?;
            copy(&files, folder)?;
            (shards.count(), Box::new(shards))
        }
        Layout::Gguf(path) => {
            (1, Box::new(Gguf::create(path, &files, &shape, &template, &parts, format)?))
        }
    };

    let bar = progress::bar("merging", Some(parts.len() as u64));
    let (mut moved, mut lost) = (0.0, 0.0);
    for TensorSpec { name, shape, update } in parts {
        let mut values = read(&mut weights, &name, &shape, update.is_some())?;
        if let Some([a, b]) = update.map(|index| pairs[index]) {
            let change = tensor(b).matmul(tensor(a)) * (adapter.alpha / adapter.rank as f64);
            for (value, change) in values.iter_mut().zip(kernels::read(&change)?) {
                *value += change;
                moved += f64::from(change).powi(2);
            }
        }
        let error = squared_rounding_error(&values, sink.format());
        ensure_input!(
            error.is_finite(),
            "`{name}` is not finite in {}. Choose another type",
            format.name()
        );
        lost += update.map_or(0.0, |_| error);
        sink.write(&values)?;
        bar.inc(1);
    }
    let hashes = Hashes { weights: weights.finish()?, tokenizer: template.hash };
    Ok(Merged {
        fingerprint: hashes.fingerprint(&shape),
        onto_nf4: model.quant == Quant::Nf4 || shape.quantized,
        dtype: format.name(),
        shards,
        rounding: if moved > 0.0 { (lost / moved).sqrt() } else { 0.0 },
    })
}

/// Copies a model's tokenizer, chat template, stop tokens and licence into the folder `to`.
pub fn copy_tokenizer(model: &Model, to: &Path) -> Result<()> {
    let files = Files::open(model)?;
    files.required(READ[0])?;
    copy(&files, to)
}

/// The config for dense weights, with the keys of both transformers 4 and 5.
fn portable(mut config: Json, format: Format) -> Json {
    config.as_object_mut().map(|keys| keys.shift_remove("quantization_config"));
    (config["dtype"], config["torch_dtype"]) = (format.name().into(), format.name().into());
    // Version 4 would ignore `rope_parameters`, and silently use other angles.
    let rope = config["rope_parameters"].clone();
    if config["rope_theta"].is_null() && rope["rope_theta"].is_number() {
        config["rope_theta"] = rope["rope_theta"].clone();
    }
    let is_scaled = rope["rope_type"].as_str().is_some_and(|kind| kind != "default");
    if config["rope_scaling"].is_null() && is_scaled {
        config["rope_scaling"] = rope;
    }
    config
}

fn copy(files: &Files, to: &Path) -> Result<()> {
    for name in READ {
        // As training saw it: other tools refuse a byte order mark.
        if let Some(path) = files.optional(name)? {
            write(to, name, text::read(&path)?)?;
        }
    }
    for name in UNREAD {
        match files.optional(name) {
            Ok(None) => {}
            Ok(Some(path)) => write(to, name, fs::read(path)?)?,
            Err(error) => {
                tracing::warn!("the licence and the slow tokenizer may be missing: {error:#}");
                break;
            }
        }
    }
    Ok(())
}

fn write(folder: &Path, name: &str, contents: impl AsRef<[u8]>) -> Result<()> {
    fs::write(folder.join(name), contents).with_context(|| format!("cannot write {name}"))
}

/// In the order in which the decoder loads them, which the hash of the weights depends on.
fn parts(shape: &Architecture, weights: &WeightLoader) -> Vec<TensorSpec> {
    let plain = |name: &str, shape: &[usize]| TensorSpec {
        name: format!("{name}.weight"),
        shape: shape.into(),
        update: None,
    };
    let table = [shape.vocabulary, shape.hidden];
    let mut parts = vec![plain("model.embed_tokens", &table)];
    parts.extend((!shape.tied).then(|| plain("lm_head", &table)));
    let mut updates = 0..;
    for layer in 0..shape.layers {
        let path = |name: &str| format!("model.layers.{layer}.{name}");
        for (name, size) in shape.projections() {
            parts.push(TensorSpec { update: updates.next(), ..plain(&path(name), &size) });
            let bias =
                TensorSpec { name: path(name) + ".bias", shape: vec![size[0]], update: None };
            parts.extend(weights.has(&bias.name).then_some(bias));
        }
        for name in ["self_attn.q_norm", "self_attn.k_norm"].iter().filter(|_| shape.head_norms) {
            parts.push(plain(&path(name), &[shape.heads.size]));
        }
        for name in ["input_layernorm", "post_attention_layernorm"] {
            parts.push(plain(&path(name), &[shape.hidden]));
        }
    }
    parts.push(plain("model.norm", &[shape.hidden]));
    parts
}

/// The values that the decoder computes with.
fn read(
    weights: &mut WeightLoader,
    name: &str,
    shape: &[usize],
    is_linear: bool,
) -> Result<Vec<f32>> {
    let stored = match *shape {
        [rows, columns] if is_linear => weights.linear_weight(name, [rows, columns])?,
        [rows, columns] => weights.matrix(name, [rows, columns])?,
        _ => Stored::Dense(weights.floats(name, shape)?),
    };
    Ok(stored.into_dense().iter().collect())
}

fn squared_rounding_error(values: &[f32], format: Format) -> f64 {
    let rounded = values.chunks(CHUNK).flat_map(|chunk| format.round(chunk));
    rounded.zip(values).map(|(rounded, value)| f64::from(rounded - value).powi(2)).sum()
}

fn tensor(matrix: &Matrix) -> Tensor<2> {
    Tensor::from_data(TensorData::new(matrix.values.clone(), matrix.shape), &Device::flex())
}
