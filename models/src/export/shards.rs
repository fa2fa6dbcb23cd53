//! Safetensors shards that are written as their tensors come.

use std::collections::VecDeque;
use std::fs::{self, File, OpenOptions};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use half::{bf16, f16};
use rlcore::config::Precision;
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};
use serde_json::json;

/// Values that are encoded at a time.
const CHUNK: usize = 1 << 20;

#[derive(Clone, Copy)]
pub(super) enum Format {
    F32,
    Bf16,
    F16,
}

pub(super) struct Shards {
    format: Format,
    count: usize,
    /// The file of each tensor that is still to come.
    waiting: VecDeque<PathBuf>,
}

impl Format {
    pub fn of(precision: Precision) -> Self {
        match precision {
            Precision::Bf16 => Self::Bf16,
            Precision::F16 => Self::F16,
            _ => Self::F32,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::F32 => "float32",
            Self::Bf16 => "bfloat16",
            Self::F16 => "float16",
        }
    }

    pub fn round(self, value: f32) -> f32 {
        match self {
            Self::F32 => value,
            Self::Bf16 => bf16::from_f32(value).to_f32(),
            Self::F16 => f16::from_f32(value).to_f32(),
        }
    }

    fn dtype(self) -> Dtype {
        match self {
            Self::F32 => Dtype::F32,
            Self::Bf16 => Dtype::BF16,
            Self::F16 => Dtype::F16,
        }
    }

    fn encode(self, values: &[f32]) -> Vec<u8> {
        let values = values.iter().copied();
        match self {
            Self::F32 => values.flat_map(f32::to_le_bytes).collect(),
            Self::Bf16 => values.map(bf16::from_f32).flat_map(bf16::to_le_bytes).collect(),
            Self::F16 => values.map(f16::from_f32).flat_map(f16::to_le_bytes).collect(),
        }
    }
}

impl Shards {
    /// Writes each shard's header, and the index if there are several. A tensor that is larger than
    /// `max_bytes` has a shard to itself.
    pub fn plan(
        folder: &Path,
        tensors: Vec<(String, Vec<usize>)>,
        format: Format,
        max_bytes: u64,
    ) -> Result<Self> {
        let mut shards = vec![Vec::new()];
        let mut end = 0;
        let mut total = 0;
        for (name, shape) in tensors {
            let len = shape.iter().product::<usize>() * format.dtype().bitsize() / 8;
            if end > 0 && (end + len) as u64 > max_bytes {
                shards.push(Vec::new());
                end = 0;
            }
            let info = TensorInfo { dtype: format.dtype(), shape, data_offsets: (end, end + len) };
            let last = shards.len() - 1;
            shards[last].push((name, info));
            (end, total) = (end + len, total + len);
        }
        let count = shards.len();
        let mut waiting = VecDeque::new();
        let mut index = json!({ "metadata": { "total_size": total }, "weight_map": {} });
        for (number, tensors) in (1..).zip(shards) {
            let file = match count {
                1 => "model.safetensors".into(),
                _ => format!("model-{number:05}-of-{count:05}.safetensors"),
            };
            for (name, _) in &tensors {
                index["weight_map"][name] = file.as_str().into();
                waiting.push_back(folder.join(&file));
            }
            let framework = [("format".into(), "pt".into())].into();
            let mut header = serde_json::to_vec(&Metadata::new(Some(framework), tensors)?)?;
            header.resize(header.len().next_multiple_of(8), b' ');
            let head = [&(header.len() as u64).to_le_bytes(), &header[..]].concat();
            fs::write(folder.join(&file), head).with_context(|| format!("cannot write {file}"))?;
        }
        if count > 1 {
            super::write(folder, "model.safetensors.index.json", format!("{index:#}\n"))?;
        }
        Ok(Self { format, count, waiting })
    }

    pub fn count(&self) -> usize {
        self.count
    }

    /// Appends the next tensor of the plan.
    pub fn write(&mut self, values: &[f32]) -> Result<()> {
        let path = self.waiting.pop_front().context("the shards are full")?;
        let append = |mut file: File| {
            values.chunks(CHUNK).try_for_each(|chunk| file.write_all(&self.format.encode(chunk)))
        };
        let written = OpenOptions::new().append(true).open(&path).and_then(append);
        written.with_context(|| format!("cannot write {}", path.display()))
    }
}
