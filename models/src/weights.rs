//! Safetensors files, read one tensor at a time so that the model is never in memory twice.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use burn::tensor::{DType, Device, Element, Tensor, TensorData};
use half::{bf16, f16};
use rlcore::{bad_input, ensure_input, text};
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};
use serde::Deserialize;

use crate::hub::Files;

/// The limit that the format itself sets.
const MAX_HEADER_BYTES: u64 = 100_000_000;

/// The tensors of a model that have not been taken yet.
pub(crate) struct Weights {
    /// By name: the file, where its data starts, and the tensor's entry.
    entries: BTreeMap<String, (PathBuf, u64, TensorInfo)>,
    hasher: blake3::Hasher,
    device: Device,
}

#[derive(Deserialize)]
struct Index {
    weight_map: BTreeMap<String, String>,
}

impl Weights {
    /// Reads the header of every shard, and refuses one that is not whole.
    pub fn open(files: &Files, device: &Device) -> Result<Self> {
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
        Ok(Self { entries, hasher: blake3::Hasher::new(), device: device.clone() })
    }

    pub fn has(&self, name: &str) -> bool {
        self.entries.contains_key(name)
    }

    /// A tensor in its stored precision.
    pub fn take<const D: usize>(&mut self, name: &str, shape: [usize; D]) -> Result<Tensor<D>> {
        let entry = self.entries.remove(name);
        let (path, start, info) = entry.ok_or_else(|| {
            bad_input!("the weights have no `{name}`, which config.json calls for")
        })?;
        let file = path.display();
        ensure_input!(
            info.shape == shape,
            "{file}: `{name}` is {:?}, but config.json calls for {shape:?}",
            info.shape
        );
        let offset = start + info.data_offsets.0 as u64;
        let data = match info.dtype {
            Dtype::BF16 => self.read::<bf16>(&path, offset, &shape),
            Dtype::F16 => self.read::<f16>(&path, offset, &shape),
            Dtype::F32 => self.read::<f32>(&path, offset, &shape),
            other => {
                return Err(bad_input!(
                    "{file}: `{name}` is {other}, but must be bf16, f16 or f32"
                ));
            }
        };
        let data = data.with_context(|| format!("cannot read `{name}` from {file}"))?;
        let dtype = data.dtype();
        Ok(Tensor::from_data(data, (&self.device, dtype)))
    }

    /// A gain or a bias, in f32.
    pub fn vector(&mut self, name: &str, len: usize) -> Result<Tensor<1>> {
        Ok(self.take(name, [len])?.cast(DType::F32))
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

    fn read<E: Element + bytemuck::Pod>(
        &mut self,
        path: &Path,
        offset: u64,
        shape: &[usize],
    ) -> Result<TensorData> {
        let mut values = vec![E::zeroed(); shape.iter().product()];
        let mut file = File::open(path)?;
        file.seek(SeekFrom::Start(offset))?;
        file.read_exact(bytemuck::cast_slice_mut(&mut values))?;
        self.hasher.update(bytemuck::cast_slice(&values));
        Ok(TensorData::new(values, shape.to_vec()))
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
