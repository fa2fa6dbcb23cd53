//! The decoder's shape, from `config.json`.

use std::path::Path;

use anyhow::{Result, ensure};
use burn::tensor::DType;
use kernels::Heads;
use rlcore::config::Model;
use rlcore::{Json, bad_input, text, unknown_name};
use serde::Deserialize;

use crate::hub::Files;
use crate::rope::{Rope, RopeConfig};

const FAMILIES: [&str; 3] = ["llama", "qwen2", "qwen3"];
/// Token ids are read back as f32, which is exact for integers up to this.
const MAX_SIZE: usize = 1 << 24;

/// A checked `config.json`. Which layers have a bias is read from the weights.
#[derive(Clone, Debug)]
pub(crate) struct Architecture {
    /// `model_type`.
    pub family: String,
    pub layers: usize,
    pub hidden: usize,
    pub intermediate: usize,
    pub vocabulary: usize,
    pub heads: Heads,
    pub context: usize,
    pub epsilon: f32,
    /// As the config says, until [`Embeddings::choose`](crate::embeddings::Embeddings::choose) has
    /// seen the weights.
    pub tied: bool,
    /// Qwen3 normalises each query and key head.
    pub head_norms: bool,
    pub rope: Rope,
    /// Qwen2 has biases on its queries, keys and values.
    pub qkv_biases: bool,
    /// How the config says that the weights are stored. Only plans and random weights rely on it.
    pub stored: DType,
    pub quantized: bool,
    /// The modules that a quantised checkpoint leaves dense, by the start or the end of their paths.
    pub dense_modules: Vec<String>,
}

/// What decides the sizes of a model's kernels.
#[doc(hidden)]
pub struct Dimensions {
    /// The hidden and the intermediate size.
    pub widths: [usize; 2],
    pub heads: Heads,
    pub layers: usize,
    pub vocabulary: usize,
    pub context: usize,
}

/// Reads `config.json` alone.
#[doc(hidden)]
pub fn dimensions(model: &Model) -> Result<Dimensions> {
    let shape = describe(model)?.1;
    let Architecture { heads, layers, vocabulary, context, .. } = shape;
    Ok(Dimensions { widths: shape.widths(), heads, layers, vocabulary, context })
}

/// Opens a model, and reads its `config.json`.
pub(crate) fn describe(model: &Model) -> Result<(Files, Architecture)> {
    let files = Files::open(model)?;
    let shape = Architecture::read(&files.required("config.json")?)?;
    Ok((files, shape))
}

/// The keys under transformers' names, in both its old and new spellings.
#[derive(Deserialize)]
struct RawConfig {
    model_type: String,
    num_hidden_layers: usize,
    hidden_size: usize,
    intermediate_size: usize,
    vocab_size: usize,
    num_attention_heads: usize,
    num_key_value_heads: Option<usize>,
    head_dim: Option<usize>,
    max_position_embeddings: usize,
    rms_norm_eps: Option<f32>,
    tie_word_embeddings: Option<bool>,
    hidden_act: Option<String>,
    use_sliding_window: Option<bool>,
    quantization_config: Option<Json>,
    dtype: Option<Json>,
    torch_dtype: Option<Json>,
    rope_theta: Option<f64>,
    rope_scaling: Option<RopeConfig>,
    rope_parameters: Option<RopeConfig>,
}

impl Architecture {
    pub fn read(path: &Path) -> Result<Self> {
        // The family first: another family's config would fail on some key, which says less.
        let stated: Json = text::read_json(path)?;
        let family = stated["model_type"].as_str().unwrap_or("");
        if !FAMILIES.contains(&family) {
            let problem = unknown_name("`model_type`", family, FAMILIES);
            return Err(bad_input!("{}: unsupported architecture: {problem}", path.display()));
        }
        Self::check(text::read_json(path)?)
            .map_err(|error| bad_input!("{}: {error}", path.display()))
    }

    fn check(stated: RawConfig) -> Result<Self> {
        let head_norms = stated.model_type == "qwen3";
        let quantized = stated.quantization_config.is_some();
        let skipped = stated.quantization_config.as_ref().map(|how| &how["llm_int8_skip_modules"]);
        let dense_modules =
            skipped.and_then(|names| Vec::deserialize(names).ok()).unwrap_or_default();
        let queries = stated.num_attention_heads;
        let size = if head_norms { 128 } else { stated.hidden_size / queries.max(1) };
        let (keys, size) =
            (stated.num_key_value_heads.unwrap_or(queries), stated.head_dim.unwrap_or(size));
        let sizes = [
            ("num_hidden_layers", stated.num_hidden_layers),
            ("hidden_size", stated.hidden_size),
            ("intermediate_size", stated.intermediate_size),
            ("vocab_size", stated.vocab_size),
            ("num_attention_heads", queries),
            ("num_key_value_heads", keys),
            ("head_dim", size),
            ("max_position_embeddings", stated.max_position_embeddings),
        ];
        for (key, value) in sizes {
            ensure!(
                (1..=MAX_SIZE).contains(&value),
                "`{key}` is {value}, but must be from 1 to {MAX_SIZE}"
            );
        }
        ensure!(
            queries.is_multiple_of(keys),
            "`num_key_value_heads` ({keys}) must divide `num_attention_heads` ({queries})"
        );
        ensure!(
            stated.max_position_embeddings > 1,
            "`max_position_embeddings` is 1, which leaves no room for a completion"
        );
        ensure!(size.is_multiple_of(2), "`head_dim` is {size}, but must be even");
        let activation = stated.hidden_act.as_deref().unwrap_or("silu");
        ensure!(
            ["silu", "swish"].contains(&activation),
            "`hidden_act` is {activation}, and only silu is supported"
        );
        ensure!(stated.use_sliding_window != Some(true), "`use_sliding_window` is not supported");
        ensure!(
            stated.quantization_config.is_none_or(
                |how| how["load_in_4bit"] == true && how["bnb_4bit_quant_type"] == "nf4"
            ),
            "`quantization_config` is not bitsandbytes' NF4, the only quantised form that is read. Name the model's bf16, f16 or f32 release"
        );
        // Users add `rope_scaling` to a config by hand, so it wins over what was saved.
        let saved = stated.rope_parameters.unwrap_or_default();
        let theta = stated.rope_theta.or(saved.rope_theta).unwrap_or(10_000.0);
        let (rope, context) = stated.rope_scaling.unwrap_or(saved).build(
            theta,
            size,
            stated.max_position_embeddings,
        )?;
        Ok(Self {
            layers: stated.num_hidden_layers,
            hidden: stated.hidden_size,
            intermediate: stated.intermediate_size,
            vocabulary: stated.vocab_size,
            heads: Heads { queries, keys, size },
            context,
            epsilon: stated.rms_norm_eps.unwrap_or(1e-6),
            tied: stated.tie_word_embeddings.unwrap_or(false),
            head_norms,
            rope,
            qkv_biases: stated.model_type == "qwen2",
            stored: match stated.dtype.or(stated.torch_dtype).unwrap_or_default().as_str() {
                Some("bfloat16") => DType::BF16,
                Some("float16") => DType::F16,
                _ => DType::F32,
            },
            quantized,
            dense_modules,
            family: stated.model_type,
        })
    }

    /// What changes the model's output without showing in its weights. Checkpoints hold a hash of
    /// this text, so its form must not change.
    pub fn identity(&self) -> String {
        let Heads { queries, keys, size } = self.heads;
        format!("{queries} {keys} {size} {:.3e} {}", self.epsilon, self.rope.identity)
    }

    /// A block's linear layers, by the input that they share: the path of each, its outputs and inputs.
    pub fn linears(&self) -> [Vec<(&'static str, [usize; 2])>; 4] {
        let (hidden, wide) = (self.hidden, self.intermediate);
        let (queries, keys) =
            (self.heads.queries * self.heads.size, self.heads.keys * self.heads.size);
        [
            vec![
                ("self_attn.q_proj", [queries, hidden]),
                ("self_attn.k_proj", [keys, hidden]),
                ("self_attn.v_proj", [keys, hidden]),
            ],
            vec![("self_attn.o_proj", [hidden, queries])],
            vec![("mlp.gate_proj", [wide, hidden]), ("mlp.up_proj", [wide, hidden])],
            vec![("mlp.down_proj", [hidden, wide])],
        ]
    }

    /// [`Architecture::linears`], flattened.
    pub fn projections(&self) -> impl Iterator<Item = (&'static str, [usize; 2])> + use<> {
        self.linears().into_iter().flatten()
    }

    /// How many block weights a quantised checkpoint leaves dense. With `are_joined`, a layer that
    /// is fused with a dense one counts as dense too.
    pub fn dense_weights(&self, are_joined: bool) -> f64 {
        let mut weights = 0.0;
        let layers = if self.dense_modules.is_empty() { 0 } else { self.layers };
        for layer in 0..layers {
            let is_dense = |name: &str| {
                let path = format!("model.layers.{layer}.{name}");
                let covers = |key| path.ends_with(key) || path.starts_with(&format!("{key}."));
                self.dense_modules.iter().any(covers)
            };
            for group in self.linears() {
                let is_whole = are_joined && group.iter().any(|(name, _)| is_dense(name));
                let dense = group.iter().filter(|(name, _)| is_whole || is_dense(name));
                weights +=
                    dense.map(|(_, [outputs, inputs])| (outputs * inputs) as f64).sum::<f64>();
            }
        }
        weights
    }

    /// The hidden and the intermediate size.
    pub fn widths(&self) -> [usize; 2] {
        [self.hidden, self.intermediate]
    }
}

#[test]
fn the_dense_weights_of_a_mixed_checkpoint_are_counted() {
    let skipped = ["lm_head", "model.layers.1.mlp", "model.layers.2.self_attn.q_proj"];
    let config = serde_json::json!({
        "model_type": "llama", "num_hidden_layers": 12, "hidden_size": 8, "intermediate_size": 20,
        "vocab_size": 9, "num_attention_heads": 2, "max_position_embeddings": 9,
        "quantization_config": {
            "load_in_4bit": true, "bnb_4bit_quant_type": "nf4", "llm_int8_skip_modules": skipped,
        },
    });
    let shape = Architecture::check(RawConfig::deserialize(config).unwrap()).unwrap();
    let (mlp, query) = (3.0 * 8.0 * 20.0, 8.0 * 8.0);
    assert_eq!(
        [false, true].map(|joined| shape.dense_weights(joined)),
        [mlp + query, mlp + 3.0 * query]
    );
}
