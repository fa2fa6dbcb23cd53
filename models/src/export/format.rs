//! The types in which an export stores its weights.

use half::{bf16, f16};

/// The weights of Q8_0 that share a scale.
pub(super) const BLOCK: usize = 32;

/// How an export stores its weights.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    /// The only one that keeps all of a small update.
    F32,
    /// 7 bits of mantissa.
    Bf16,
    /// 10 bits of mantissa.
    F16,
    /// GGUF's blocks of 8-bit integers, each block with an f16 scale.
    Q8_0,
}

impl Format {
    /// As `config.json` or llama.cpp names it.
    pub fn name(self) -> &'static str {
        match self {
            Self::F32 => "float32",
            Self::Bf16 => "bfloat16",
            Self::F16 => "float16",
            Self::Q8_0 => "Q8_0",
        }
    }

    /// The size of so many values.
    pub(super) fn bytes(self, count: usize) -> usize {
        match self {
            Self::F32 => 4 * count,
            Self::Bf16 | Self::F16 => 2 * count,
            Self::Q8_0 => count / BLOCK * (2 + BLOCK),
        }
    }

    pub(super) fn encode(self, values: &[f32]) -> Vec<u8> {
        let each = values.iter().copied();
        match self {
            Self::F32 => each.flat_map(f32::to_le_bytes).collect(),
            Self::Bf16 => each.map(bf16::from_f32).flat_map(bf16::to_le_bytes).collect(),
            Self::F16 => each.map(f16::from_f32).flat_map(f16::to_le_bytes).collect(),
            Self::Q8_0 => Vec::from_iter(values.chunks(BLOCK).flat_map(|block| {
                let (scale, steps) = quantize(block);
                scale.to_le_bytes().into_iter().chain(steps.map(i8::cast_unsigned))
            })),
        }
    }

    /// The values that a reader gets back.
    pub(super) fn round(self, values: &[f32]) -> Vec<f32> {
        let each = values.iter().copied();
        match self {
            Self::F32 => each.collect(),
            Self::Bf16 => each.map(bf16::from_f32).map(f32::from).collect(),
            Self::F16 => each.map(f16::from_f32).map(f32::from).collect(),
            Self::Q8_0 => Vec::from_iter(values.chunks(BLOCK).flat_map(|block| {
                let (scale, steps) = quantize(block);
                steps.map(move |steps| f32::from(scale) * f32::from(steps))
            })),
        }
    }
}

/// A block's scale is not finite if one of its values is not.
fn quantize(block: &[f32]) -> (f16, impl Iterator<Item = i8>) {
    let largest = block.iter().map(|value| value.abs()).max_by(f32::total_cmp);
    let scale = largest.unwrap_or(0.0) / 127.0;
    // In a block of zeros the quotient is NaN, which the cast makes 0.
    (f16::from_f32(scale), block.iter().map(move |value| (value / scale).round() as i8))
}
