//! LoRA adapters as plain numbers, and PEFT's folder format.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use half::{bf16, f16};
use safetensors::tensor::{Metadata, TensorInfo};
use safetensors::{Dtype, SafeTensors};
use serde::Deserialize;
use serde_json::json;

use crate::{Json, bad_input, ensure_input, text};

const CONFIG: &str = "adapter_config.json";
const WEIGHTS: &str = "adapter_model.safetensors";

/// PEFT options that change what the matrices mean.
const UNSUPPORTED: [&str; 10] = [
    "use_dora",
    "use_qalora",
    "use_bdlora",
    "lora_bias",
    "fan_in_fan_out",
    "rank_pattern",
    "alpha_pattern",
    "layer_replication",
    "modules_to_save",
    "alora_invocation_tokens",
];

/// A row-major f32 matrix.
#[derive(Clone, Debug, PartialEq)]
pub struct Matrix {
    /// Rows and columns.
    pub shape: [usize; 2],
    /// As many as the shape holds.
    pub values: Vec<f32>,
}

/// Matrices by name: an adapter's weights, their gradients, or optimiser moments.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Matrices(pub BTreeMap<String, Matrix>);

/// A LoRA adapter. Each adapted layer computes `W x + (alpha / rank) B A x`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Adapter {
    /// The model that it was trained on.
    pub base_model: String,
    /// The inner size of `B A`.
    pub rank: usize,
    /// See the formula above.
    pub alpha: f64,
    /// Under PEFT's names: `lora_A` is `[rank, inputs]`, and `lora_B` is `[outputs, rank]`.
    pub weights: Matrices,
}

#[derive(Deserialize)]
struct PeftConfig {
    peft_type: String,
    r: usize,
    lora_alpha: f64,
    base_model_name_or_path: Option<String>,
    use_rslora: Option<bool>,
    #[serde(flatten)]
    other: BTreeMap<String, Json>,
}

impl Matrices {
    /// Reads a safetensors file of f32, bf16 or f16 matrices.
    pub fn read(path: &Path) -> Result<Self> {
        let file = path.display();
        let bytes =
            std::fs::read(path).map_err(|error| bad_input!("cannot read {file}: {error}"))?;
        let tensors = SafeTensors::deserialize(&bytes)
            .map_err(|error| bad_input!("{file} is truncated or damaged ({error})"))?;
        let mut matrices = BTreeMap::new();
        for (name, view) in tensors.iter() {
            let shape = view.shape().try_into();
            let shape = shape.map_err(|_| bad_input!("{file}: `{name}` is not a matrix"))?;
            let pairs = view.data().as_chunks().0.iter();
            let values = match view.dtype() {
                Dtype::F32 => {
                    view.data().as_chunks().0.iter().map(|b| f32::from_le_bytes(*b)).collect()
                }
                Dtype::BF16 => pairs.map(|b| bf16::from_le_bytes(*b).to_f32()).collect(),
                Dtype::F16 => pairs.map(|b| f16::from_le_bytes(*b).to_f32()).collect(),
                other => {
                    return Err(bad_input!("{file}: `{name}` is {other}, not f32, bf16 or f16"));
                }
            };
            matrices.insert(name.into(), Matrix { shape, values });
        }
        Ok(Self(matrices))
    }

    /// Writes a safetensors file of f32 matrices. Equal matrices give equal bytes.
    pub fn write(&self, path: &Path) -> Result<()> {
        let mut end = 0;
        let place = |(name, matrix): (&String, &Matrix)| {
            let data_offsets = (end, end + 4 * matrix.values.len());
            end = data_offsets.1;
            (
                name.clone(),
                TensorInfo { dtype: Dtype::F32, shape: matrix.shape.into(), data_offsets },
            )
        };
        let format = [("format".into(), "pt".into())].into();
        let mut header =
            serde_json::to_vec(&Metadata::new(Some(format), self.0.iter().map(place).collect())?)?;
        header.resize(header.len().next_multiple_of(8), b' ');
        // A matrix at a time, since a large adapter has no room for a second copy.
        let written = File::create(path).and_then(|mut file| {
            file.write_all(&[&(header.len() as u64).to_le_bytes(), &header[..]].concat())?;
            self.0.values().try_for_each(|matrix| {
                file.write_all(
                    &matrix.values.iter().flat_map(|value| value.to_le_bytes()).collect::<Vec<_>>(),
                )
            })
        });
        written.with_context(|| format!("cannot write {}", path.display()))
    }

    /// Whether every value is a number.
    pub fn is_finite(&self) -> bool {
        self.0.values().all(|matrix| matrix.values.iter().all(|value| value.is_finite()))
    }
}

impl Adapter {
    /// An adapter from its parts.
    pub fn new(base_model: impl Into<String>, rank: usize, alpha: f64, weights: Matrices) -> Self {
        Self { base_model: base_model.into(), rank, alpha, weights }
    }

    /// Reads a PEFT adapter folder, or the `adapter` folder inside a run or a checkpoint.
    pub fn read(folder: &Path) -> Result<Self> {
        let candidates = [folder.to_owned(), folder.join("adapter")];
        let folder =
            candidates.iter().find(|path| path.join(CONFIG).is_file()).ok_or_else(|| {
                bad_input!(
                    "{} holds no {CONFIG}. Name an adapter, a run or a checkpoint",
                    folder.display()
                )
            })?;
        let path = folder.join(CONFIG);
        let config: PeftConfig = text::read_json(&path)?;
        let file = path.display();
        ensure_input!(
            config.peft_type.eq_ignore_ascii_case("lora"),
            "{file}: `peft_type` is {}, and only LORA is supported",
            config.peft_type
        );
        ensure_input!(
            config.r > 0 && config.lora_alpha > 0.0,
            "{file}: `r` and `lora_alpha` must be above 0"
        );
        // The other ways to start move part of the base weights into the adapter.
        let start =
            config.other.get("init_lora_weights").and_then(Json::as_str).unwrap_or("gaussian");
        ensure_input!(
            ["gaussian", "eva", "orthogonal"].contains(&start.to_lowercase().as_str()),
            "{file}: `init_lora_weights` is {start}, so the adapter fits only changed base weights. \
             Convert it to plain LoRA with PEFT"
        );
        for key in UNSUPPORTED {
            let off = [Json::Null, json!(false), json!({}), json!([])];
            ensure_input!(
                config.other.get(key).is_none_or(|value| off.contains(value)),
                "{file}: `{key}` is not supported. Merge this adapter into its model with PEFT"
            );
        }
        let weights = Matrices::read(&folder.join(WEIGHTS))?;
        ensure_input!(
            weights.is_finite(),
            "{} holds NaN or infinity",
            folder.join(WEIGHTS).display()
        );
        // rsLoRA divides by the root of the rank.
        let gain = if config.use_rslora == Some(true) { (config.r as f64).sqrt() } else { 1.0 };
        let base_model = config.base_model_name_or_path.unwrap_or_default();
        Ok(Self::new(base_model, config.r, config.lora_alpha * gain, weights))
    }

    /// Writes a folder that PEFT loads.
    pub fn write(&self, folder: &Path) -> Result<()> {
        let mut modules: Vec<_> =
            self.weights.0.keys().filter_map(|name| name.rsplit('.').nth(2)).collect();
        modules.sort_unstable();
        modules.dedup();
        let config = json!({
            "peft_type": "LORA",
            "task_type": "CAUSAL_LM",
            "base_model_name_or_path": self.base_model,
            "r": self.rank,
            "lora_alpha": self.alpha,
            "lora_dropout": 0.0,
            "bias": "none",
            "target_modules": modules,
            "inference_mode": true,
        });
        std::fs::create_dir_all(folder)
            .and_then(|()| std::fs::write(folder.join(CONFIG), format!("{config:#}\n")))
            .with_context(|| format!("cannot write {}", folder.display()))?;
        self.weights.write(&folder.join(WEIGHTS))
    }
}
