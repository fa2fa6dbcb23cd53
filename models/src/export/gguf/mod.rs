//! One GGUF file for llama.cpp and Ollama, written as its tensors come.

mod container;
mod modelfile;
mod vocabulary;

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use rlcore::ensure_input;

use self::container::{ALIGNMENT, Metadata, TensorInfo};
use super::format::BLOCK;
use super::{CHUNK, Format, Sink, TensorSpec};
use crate::architecture::Architecture;
use crate::hub::Files;
use crate::rope::Scaling;
use crate::template::{ChatTemplate, Source};

/// The parts of transformers' names, and llama.cpp's for them.
const NAMES: [(&str, &str); 15] = [
    ("model.embed_tokens", "token_embd"),
    ("model.norm", "output_norm"),
    ("lm_head", "output"),
    ("model.layers", "blk"),
    ("self_attn.q_proj", "attn_q"),
    ("self_attn.k_proj", "attn_k"),
    ("self_attn.v_proj", "attn_v"),
    ("self_attn.o_proj", "attn_output"),
    ("self_attn.q_norm", "attn_q_norm"),
    ("self_attn.k_norm", "attn_k_norm"),
    ("mlp.gate_proj", "ffn_gate"),
    ("mlp.up_proj", "ffn_up"),
    ("mlp.down_proj", "ffn_down"),
    ("input_layernorm", "attn_norm"),
    ("post_attention_layernorm", "ffn_norm"),
];

pub(super) struct Gguf {
    file: File,
    /// The tensors that are still to come.
    waiting: VecDeque<TensorInfo>,
    /// The size of a head, if llama.cpp rotates neighbours in it. transformers pairs its halves.
    interleaved_head: Option<usize>,
}

impl Gguf {
    /// Writes all that comes before the data of `tensors`, and a Modelfile beside the file.
    pub fn create(
        path: &Path,
        files: &Files,
        shape: &Architecture,
        template: &ChatTemplate,
        tensors: &[TensorSpec],
        format: Format,
    ) -> Result<Self> {
        let source = Source::read(files)?;
        let mut metadata = Metadata::default();
        metadata.set("general.architecture", shape.family.as_str());
        metadata.set("general.name", &*path.file_stem().unwrap_or_default().to_string_lossy());
        metadata.set("general.file_type", container::file_type(format));
        metadata.set("general.quantization_version", 2_u32);
        describe(shape, &mut metadata);
        let slowdowns = describe_rope(shape, &mut metadata)?;
        vocabulary::describe(&source, shape.vocabulary, &mut metadata)?;

        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let modelfile = modelfile::modelfile(&name, template, vocabulary::added_bos(&source)?)?;
        fs::write(path.with_extension("Modelfile"), modelfile)?;

        let of_rope = slowdowns.map(|values| info("rope_freqs.weight", &[values.len()], format));
        let tensors = tensors.iter().map(|tensor| info(&tensor.name, &tensor.shape, format));
        let waiting = VecDeque::from_iter(of_rope.into_iter().chain(tensors));
        let mut file = File::create(path)?;
        file.write_all(&metadata.header(waiting.iter()))?;
        let interleaved_head = (shape.family == "llama").then_some(shape.heads.size);
        let mut gguf = Self { file, waiting, interleaved_head };
        slowdowns.map(|values| gguf.write(values)).transpose()?;
        Ok(gguf)
    }
}

impl Sink for Gguf {
    fn format(&self) -> Format {
        self.waiting.front().map_or(Format::F32, |next| next.format)
    }

    fn write(&mut self, values: &[f32]) -> Result<()> {
        let TensorInfo { name, shape, format } =
            self.waiting.pop_front().context("the file is full")?;
        let is_rotated = name.contains(".attn_q.") || name.contains(".attn_k.");
        let head = self.interleaved_head.filter(|_| is_rotated);
        let reordered = head.map(|head| interleave(values, values.len() / shape[0], head));
        for chunk in reordered.as_deref().unwrap_or(values).chunks(CHUNK) {
            self.file.write_all(&format.encode(chunk))?;
        }
        let len = format.bytes(values.len());
        Ok(self.file.write_all(&vec![0; len.next_multiple_of(ALIGNMENT) - len])?)
    }
}

/// llama.cpp takes vectors only in f32, and quantised rows only in whole blocks.
fn info(name: &str, shape: &[usize], format: Format) -> TensorInfo {
    let format = match shape {
        [_] => Format::F32,
        [_, columns] if format == Format::Q8_0 && !columns.is_multiple_of(BLOCK) => Format::F16,
        _ => format,
    };
    let name = NAMES.iter().fold(name.to_owned(), |name, (from, to)| name.replace(from, to));
    TensorInfo { name, shape: shape.into(), format }
}

/// Within each head, takes rows from its two halves in turn.
fn interleave(values: &[f32], columns: usize, head: usize) -> Vec<f32> {
    let rows = values.chunks(head * columns).flat_map(|head| {
        let (first, second) = head.split_at(head.len() / 2);
        first.chunks(columns).zip(second.chunks(columns)).flat_map(|(a, b)| [a, b])
    });
    rows.flatten().copied().collect()
}

fn describe(shape: &Architecture, metadata: &mut Metadata) {
    let family = &shape.family;
    for (key, size) in [
        ("block_count", shape.layers),
        ("vocab_size", shape.vocabulary),
        ("context_length", shape.context),
        ("embedding_length", shape.hidden),
        ("feed_forward_length", shape.intermediate),
        ("attention.head_count", shape.heads.queries),
        ("attention.head_count_kv", shape.heads.keys),
        ("attention.key_length", shape.heads.size),
        ("attention.value_length", shape.heads.size),
        ("rope.dimension_count", shape.heads.size),
    ] {
        metadata.set(&format!("{family}.{key}"), size as u32);
    }
    metadata.set(&format!("{family}.attention.layer_norm_rms_epsilon"), shape.epsilon);
}

/// Returns the divisors of the frequencies, if llama.cpp has no name for their scaling.
fn describe_rope<'a>(
    shape: &'a Architecture,
    metadata: &mut Metadata,
) -> Result<Option<&'a [f32]>> {
    let key = |name: &str| format!("{}.rope.{name}", shape.family);
    metadata.set(&key("freq_base"), shape.rope.theta);
    match &shape.rope.scaling {
        Scaling::None => {}
        Scaling::Linear { factor } => {
            metadata.set(&key("scaling.type"), "linear");
            metadata.set(&key("scaling.factor"), *factor);
        }
        Scaling::Yarn { factor, original_context } => {
            metadata.set(&key("scaling.type"), "yarn");
            metadata.set(&key("scaling.factor"), *factor);
            metadata.set(&key("scaling.original_context_length"), *original_context);
        }
        Scaling::Other { slowdowns } => {
            ensure_input!(
                shape.family == "llama",
                "llama.cpp scales the RoPE of {} only linearly, or by YaRN with its default \
                 parameters. Export this model with --merge",
                shape.family
            );
            metadata.set(&key("scaling.attn_factor"), shape.rope.gain);
            return Ok(Some(slowdowns));
        }
    }
    Ok(None)
}
