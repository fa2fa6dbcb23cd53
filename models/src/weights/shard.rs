//! One safetensors file, whose tensors are read only when they are needed.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use half::{bf16, f16};
use rlcore::bad_input;
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};

/// The limit that the format itself sets.
const MAX_HEADER_BYTES: u64 = 100_000_000;
/// Values that are compared at a time.
const CHUNK: usize = 1 << 20;

/// Where a tensor is stored.
#[derive(Clone)]
pub(crate) struct Entry {
    pub path: PathBuf,
    /// Where the file's data starts.
    start: u64,
    pub info: TensorInfo,
}

/// The tensors of a file, by name. Refuses a truncated file.
pub(crate) fn entries(path: &Path) -> Result<BTreeMap<String, Entry>> {
    let (start, header) = read_header(path).map_err(|error| {
        bad_input!(
            "{} is truncated or damaged: {error}. Remove it and download it again",
            path.display()
        )
    })?;
    let entry = |info: &TensorInfo| Entry { path: path.into(), start, info: info.clone() };
    Ok(header.tensors().into_iter().map(|(name, info)| (name, entry(info))).collect())
}

impl Entry {
    /// All of it, as values of type `E`.
    pub fn read<E: bytemuck::Pod>(&self) -> Result<Vec<E>> {
        let (first, end) = self.info.data_offsets;
        self.read_part(0..(end - first) / size_of::<E>())
    }

    /// Whether both point to the same bytes of the same file.
    pub fn is(&self, other: &Self) -> bool {
        self.path == other.path && self.info.data_offsets == other.info.data_offsets
    }

    /// Whether both hold the same numbers, in whatever types.
    pub fn equals(&self, other: &Self) -> Result<bool> {
        if self.is(other) || self.info.shape != other.info.shape {
            return Ok(self.is(other));
        }
        let len: usize = self.info.shape.iter().product();
        for first in (0..len).step_by(CHUNK) {
            let part = first..len.min(first + CHUNK);
            let values = self.floats(part.clone())?;
            if values.is_none() || values != other.floats(part)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn floats(&self, part: Range<usize>) -> Result<Option<Vec<f32>>> {
        Ok(match self.info.dtype {
            Dtype::BF16 => Some(self.read_part(part)?.into_iter().map(bf16::to_f32).collect()),
            Dtype::F16 => Some(self.read_part(part)?.into_iter().map(f16::to_f32).collect()),
            Dtype::F32 => Some(self.read_part(part)?),
            _ => None,
        })
    }

    fn read_part<E: bytemuck::Pod>(&self, part: Range<usize>) -> Result<Vec<E>> {
        let offset = self.info.data_offsets.0 + part.start * size_of::<E>();
        let mut values = vec![E::zeroed(); part.len()];
        let read = File::open(&self.path).and_then(|mut file| {
            file.seek(SeekFrom::Start(self.start + offset as u64))?;
            file.read_exact(bytemuck::cast_slice_mut(&mut values))
        });
        read.with_context(|| format!("cannot read {}", self.path.display()))?;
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
