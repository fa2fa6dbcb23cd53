//! Safetensors files, read one tensor at a time so that the model is never in memory twice.

mod bitsandbytes;
mod random;
pub(crate) mod shard;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::Result;
use burn::tensor::{DType, TensorData};
use half::{bf16, f16};
use kernels::{Nf4, Norm, Part, Processor, Stored};
use rlcore::config::Quant;
use rlcore::{Seed, bad_input, ensure_input, text};
use safetensors::Dtype;
use serde::Deserialize;

use self::bitsandbytes::STATE;
use self::shard::Entry;
use crate::architecture::Architecture;
use crate::hub::Files;

/// The tensors of a model that have not been taken yet.
pub(crate) struct WeightLoader {
    entries: BTreeMap<String, Entry>,
    hasher: blake3::Hasher,
    /// A tensor that the hash leaves out, with all that describes its quantisation.
    pub unhashed: Option<&'static str>,
    pub processor: Processor,
    /// Whether linear layers that are stored dense are quantised.
    quantize: bool,
    /// Stands in for the files.
    random: Option<(Seed, Architecture)>,
}

#[derive(Deserialize)]
struct Index {
    weight_map: BTreeMap<String, String>,
}

impl WeightLoader {
    /// Reads the header of every shard, and refuses a truncated one.
    pub fn open(files: &Files, processor: &Processor, quant: Quant) -> Result<Self> {
        let shards = match files.optional("model.safetensors")? {
            Some(single) => vec![single],
            None => {
                let path = files.optional("model.safetensors.index.json")?.ok_or_else(|| {
                    bad_input!("{files} has no model.safetensors and no shards of it. Only safetensors weights are read")
                })?;
                let names: BTreeSet<_> =
                    text::read_json::<Index>(&path)?.weight_map.into_values().collect();
                for name in &names {
                    let plain =
                        Path::new(name).file_name().is_some_and(|file| file == name.as_str());
                    ensure_input!(
                        plain,
                        "{}: the shard `{name}` is not a plain file name",
                        path.display()
                    );
                }
                names.iter().map(|name| files.required(name)).collect::<Result<_>>()?
            }
        };
        let mut entries = BTreeMap::new();
        for path in shards {
            entries.extend(shard::entries(&path)?);
        }
        // Layers that a quantised checkpoint leaves dense were left so on purpose.
        let quantize = quant == Quant::Nf4 && !entries.keys().any(|name| name.ends_with(STATE));
        Ok(Self {
            entries,
            hasher: blake3::Hasher::new(),
            unhashed: None,
            processor: processor.clone(),
            quantize,
            random: None,
        })
    }

    /// Weights of this shape that come from a seed.
    pub fn random(shape: &Architecture, seed: Seed, processor: &Processor, quant: Quant) -> Self {
        let mut hasher = blake3::Hasher::new();
        let quantize = quant == Quant::Nf4 || shape.quantized;
        hasher.update(&seed.0.to_le_bytes());
        let random = Some((seed, shape.clone()));
        let processor = processor.clone();
        Self { entries: BTreeMap::new(), hasher, unhashed: None, processor, quantize, random }
    }

    pub fn has(&self, name: &str) -> bool {
        let qkv =
            || ["q", "k", "v"].iter().any(|which| name.ends_with(&format!("{which}_proj.bias")));
        self.entries.contains_key(name)
            || self.random.as_ref().is_some_and(|(_, shape)| shape.qkv_biases && qkv())
    }

    pub fn entry(&self, name: &str) -> Option<&Entry> {
        self.entries.get(name)
    }

    /// Reads `name` from another entry, and drops its quantisation state.
    pub fn replace(&mut self, name: &str, entry: &Entry) {
        if !self.entry(name).is_some_and(|own| own.is(entry)) {
            self.entries.retain(|other, _| !other.starts_with(name));
            self.entries.insert(name.into(), entry.clone());
        }
    }

    /// A matrix as it is stored, dense or in NF4.
    pub fn matrix(&mut self, name: &str, shape: [usize; 2]) -> Result<Stored> {
        Ok(if self.has(&format!("{name}{STATE}")) {
            Stored::Nf4(bitsandbytes::read(self, name, shape)?)
        } else {
            Stored::Dense(self.floats(name, &shape)?)
        })
    }

    /// A block's linear layer, quantised if the run asks for that.
    pub fn linear_weight(&mut self, name: &str, shape: [usize; 2]) -> Result<Stored> {
        Ok(match self.matrix(name, shape)? {
            Stored::Dense(data) if self.quantize => {
                Stored::Nf4(Nf4::quantize(&data).with_nested_scales())
            }
            stored => stored,
        })
    }

    /// [`WeightLoader::linear_weight`], with the layer's bias if it has one.
    pub fn part(&mut self, path: &str, shape: [usize; 2]) -> Result<Part> {
        let matrix = self.linear_weight(&format!("{path}.weight"), shape)?;
        let bias = format!("{path}.bias");
        let bias = self.has(&bias).then(|| self.floats(&bias, &shape[..1])).transpose()?;
        Ok(Part { matrix, bias })
    }

    pub fn norm(&mut self, path: &str, len: usize, epsilon: f32) -> Result<Norm> {
        let gain = self.floats(&format!("{path}.weight"), &[len])?;
        Ok(Norm { gain: self.processor.upload(gain, DType::F32), epsilon })
    }

    /// A tensor of bf16, f16 or f32.
    pub fn floats(&mut self, name: &str, shape: &[usize]) -> Result<TensorData> {
        if let Some((seed, model)) = &self.random {
            return Ok(random::tensor(*seed, name, shape, model.stored));
        }
        let entry = self.take(name)?;
        let (file, info) = (entry.path.display(), &entry.info);
        ensure_input!(
            info.shape == shape,
            "{file}: `{name}` is {:?}, but config.json calls for {shape:?}",
            info.shape
        );
        Ok(match info.dtype {
            Dtype::BF16 => TensorData::new(self.read::<bf16>(name, &entry)?, shape.to_vec()),
            Dtype::F16 => TensorData::new(self.read::<f16>(name, &entry)?, shape.to_vec()),
            Dtype::F32 => TensorData::new(self.read::<f32>(name, &entry)?, shape.to_vec()),
            other => {
                return Err(bad_input!(
                    "{file}: `{name}` is {other}, but must be bf16, f16 or f32"
                ));
            }
        })
    }

    /// A tensor's bytes, whatever its type and shape.
    pub fn bytes(&mut self, name: &str) -> Result<Vec<u8>> {
        let entry = self.take(name)?;
        self.read(name, &entry)
    }

    /// The hash of all that was taken. Refuses weights that the decoder would have ignored.
    pub fn finish(self) -> Result<blake3::Hash> {
        // Old checkpoints store the RoPE frequencies, and a tied head is never read.
        let harmless =
            |name: &str| name.ends_with("rotary_emb.inv_freq") || name == "lm_head.weight";
        match self.entries.iter().find(|(name, _)| !harmless(name)) {
            None => Ok(self.hasher.finalize()),
            Some((name, Entry { path, .. })) => Err(bad_input!(
                "{}: `{name}` has no place in the model that config.json describes",
                path.display()
            )),
        }
    }

    fn take(&mut self, name: &str) -> Result<Entry> {
        self.entries
            .remove(name)
            .ok_or_else(|| bad_input!("the weights have no `{name}`, which config.json calls for"))
    }

    fn read<E: bytemuck::Pod>(&mut self, name: &str, entry: &Entry) -> Result<Vec<E>> {
        let values = entry.read()?;
        if !self.unhashed.is_some_and(|unhashed| name.starts_with(unhashed)) {
            self.hasher.update(bytemuck::cast_slice(&values));
        }
        Ok(values)
    }
}
