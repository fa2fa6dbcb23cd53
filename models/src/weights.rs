//! Safetensors files, read one tensor at a time so that the model is never in memory twice.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use burn::tensor::{DType, TensorData};
use half::{bf16, f16};
use kernels::{Nf4, Norm, Part, Processor, Stored};
use rlcore::config::Quant;
use rlcore::{Seed, bad_input, ensure_input, text};
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};
use serde::Deserialize;

use crate::architecture::Architecture;
use crate::bitsandbytes::{self, STATE};
use crate::hub::Files;
use crate::random;

/// The limit that the format itself sets.
const MAX_HEADER_BYTES: u64 = 100_000_000;

/// A tensor's file, where that file's data starts, and its place there.
type Entry = (PathBuf, u64, TensorInfo);

/// The tensors of a model that have not been taken yet.
pub(crate) struct Weights {
    entries: BTreeMap<String, Entry>,
    hasher: blake3::Hasher,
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

impl Weights {
    /// Reads the header of every shard, and refuses one that is not whole.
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
            let (start, header) = read_header(&path).map_err(|error| {
                bad_input!(
                    "{} is truncated or damaged: {error}. Remove it and download it again",
                    path.display()
                )
            })?;
            entries.extend(
                header
                    .tensors()
                    .into_iter()
                    .map(|(name, info)| (name, (path.clone(), start, info.clone()))),
            );
        }
        // What a quantised checkpoint leaves dense, its maker chose to.
        let quantize = quant == Quant::Nf4 && !entries.keys().any(|name| name.ends_with(STATE));
        Ok(Self {
            entries,
            hasher: blake3::Hasher::new(),
            processor: processor.clone(),
            quantize,
            random: None,
        })
    }

    /// Weights of this shape that come from a seed.
    pub fn random(shape: &Architecture, seed: Seed, processor: &Processor, quant: Quant) -> Self {
        let (mut hasher, quantize) =
            (blake3::Hasher::new(), quant == Quant::Nf4 || shape.quantized);
        hasher.update(&seed.0.to_le_bytes());
        let random = Some((seed, shape.clone()));
        Self { entries: BTreeMap::new(), hasher, processor: processor.clone(), quantize, random }
    }

    pub fn has(&self, name: &str) -> bool {
        let qkv =
            || ["q", "k", "v"].iter().any(|which| name.ends_with(&format!("{which}_proj.bias")));
        self.entries.contains_key(name)
            || self.random.as_ref().is_some_and(|(_, shape)| shape.qkv_biases && qkv())
    }

    /// Any matrix.
    pub fn matrix(&mut self, name: &str, shape: [usize; 2]) -> Result<Stored> {
        Ok(match self.has(&format!("{name}{STATE}")) {
            true => Stored::Nf4(bitsandbytes::read(self, name, shape)?),
            false => Stored::Dense(self.floats(name, &shape)?),
        })
    }

    /// A block's linear layer, quantised if the run asks for that.
    pub fn rounded(&mut self, name: &str, shape: [usize; 2]) -> Result<Stored> {
        Ok(match self.matrix(name, shape)? {
            Stored::Dense(data) if self.quantize => {
                Stored::Nf4(Nf4::quantize(&data).with_nested_scales())
            }
            stored => stored,
        })
    }

    /// The same with its bias, if it has one.
    pub fn part(&mut self, path: &str, shape: [usize; 2]) -> Result<Part> {
        let (matrix, bias) =
            (self.rounded(&format!("{path}.weight"), shape)?, format!("{path}.bias"));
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
        let (file, info) = (entry.0.display(), &entry.2);
        ensure_input!(
            info.shape == shape,
            "{file}: `{name}` is {:?}, but config.json calls for {shape:?}",
            info.shape
        );
        Ok(match info.dtype {
            Dtype::BF16 => TensorData::new(self.read::<bf16>(&entry)?, shape.to_vec()),
            Dtype::F16 => TensorData::new(self.read::<f16>(&entry)?, shape.to_vec()),
            Dtype::F32 => TensorData::new(self.read::<f32>(&entry)?, shape.to_vec()),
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
        self.read(&entry)
    }

    /// The hash of all that was taken. Refuses weights that the decoder would have ignored.
    pub fn finish(self) -> Result<blake3::Hash> {
        // Old checkpoints store the RoPE frequencies, and some store a tied head twice.
        let harmless =
            |name: &str| name.ends_with("rotary_emb.inv_freq") || name == "lm_head.weight";
        match self.entries.iter().find(|(name, _)| !harmless(name)) {
            None => Ok(self.hasher.finalize()),
            Some((name, (path, ..))) => Err(bad_input!(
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

    fn read<E: bytemuck::Pod>(&mut self, (path, start, info): &Entry) -> Result<Vec<E>> {
        let (first, end) = info.data_offsets;
        let mut values = vec![E::zeroed(); (end - first) / size_of::<E>()];
        let read = File::open(path).and_then(|mut file| {
            file.seek(SeekFrom::Start(start + first as u64))?;
            file.read_exact(bytemuck::cast_slice_mut(&mut values))
        });
        read.with_context(|| format!("cannot read {}", path.display()))?;
        self.hasher.update(bytemuck::cast_slice(&values));
        Ok(values)
    }
}

/// Where the data starts, and what it holds.
fn read_header(path: &Path) -> Result<(u64, Metadata)> {
    let mut file = File::open(path)?;
    let size = file.metadata()?.len();
    let mut length = [0; 8];
    file.read_exact(&mut length)?;
    ensure!(&length != b"version ", "it is a Git LFS pointer, and not the weights");
    let length = u64::from_le_bytes(length);
    ensure!(length <= MAX_HEADER_BYTES && length + 8 <= size, "its header is longer than the file");
    let mut header = vec![0; length as usize];
    file.read_exact(&mut header)?;
    let header: Metadata = serde_json::from_slice(&header)?;
    let wanted = (8 + length).saturating_add(header.data_len() as u64);
    ensure!(size == wanted, "it has {size} bytes, and its header describes {wanted}");
    Ok((8 + length, header))
}
