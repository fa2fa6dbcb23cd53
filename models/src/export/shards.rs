//! Safetensors shards that are written as their tensors come.

use std::collections::VecDeque;
use std::fs::{self, File, OpenOptions};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rlcore::bad_input;
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};
use serde_json::json;

use super::{CHUNK, Format, Sink, TensorSpec};

pub(super) struct Shards {
    format: Format,
    count: usize,
    /// The file of each tensor that is still to come.
    waiting: VecDeque<PathBuf>,
}

impl Shards {
    /// Writes each shard's header, and the index if there are several. A tensor that is larger than
    /// `max_bytes` has a shard to itself.
    pub fn plan(
        folder: &Path,
        tensors: &[TensorSpec],
        format: Format,
        max_bytes: u64,
    ) -> Result<Self> {
        let dtype = match format {
            Format::F32 => Dtype::F32,
            Format::Bf16 => Dtype::BF16,
            Format::F16 => Dtype::F16,
            Format::Q8_0 => return Err(bad_input!("only GGUF has Q8_0. Give --to FILE.gguf")),
        };
        let mut shards = vec![Vec::new()];
        let mut end = 0;
        let mut total = 0;
        for TensorSpec { name, shape, .. } in tensors {
            let len = format.bytes(shape.iter().product());
            if end > 0 && (end + len) as u64 > max_bytes {
                shards.push(Vec::new());
                end = 0;
            }
            let info = TensorInfo { dtype, shape: shape.clone(), data_offsets: (end, end + len) };
            let last = shards.len() - 1;
            shards[last].push((name.clone(), info));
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
}

impl Sink for Shards {
    fn format(&self) -> Format {
        self.format
    }

    fn write(&mut self, values: &[f32]) -> Result<()> {
        let path = self.waiting.pop_front().context("the shards are full")?;
        let append = |mut file: File| {
            values.chunks(CHUNK).try_for_each(|chunk| file.write_all(&self.format.encode(chunk)))
        };
        let written = OpenOptions::new().append(true).open(&path).and_then(append);
        written.with_context(|| format!("cannot write {}", path.display()))
    }
}
