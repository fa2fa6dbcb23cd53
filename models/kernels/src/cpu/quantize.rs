//! NF4 quantisation.

use burn::tensor::{DType, TensorData};
use half::{bf16, f16};
use rayon::prelude::*;

use super::simd::vectorized;
use crate::nf4::{NF4_BLOCK, NF4_LEVELS, Nf4, TINY};

impl Nf4 {
    /// Quantises a matrix of bf16, f16 or f32. Each scale is its block's largest magnitude.
    pub fn quantize(matrix: &TensorData) -> Self {
        let bytes: &[u8] = matrix.bytes();
        let (codes, scales) = match matrix.dtype() {
            DType::BF16 => quantize(bytes, |b| {
                f32::from_bits(u32::from(bf16::from_ne_bytes(b).to_bits()) << 16)
            }),
            DType::F16 => quantize(bytes, |b| f16::from_ne_bytes(b).to_f32()),
            DType::F32 => quantize(bytes, f32::from_ne_bytes),
            other => panic!("{other:?} cannot be quantised"),
        };
        Self { shape: matrix.shape().dims(), codes, scales }
    }
}

fn quantize<const SIZE: usize>(
    bytes: &[u8],
    widen: impl Fn([u8; SIZE]) -> f32 + Sync,
) -> (Vec<u8>, Vec<f32>) {
    let values = bytes.as_chunks().0;
    let (mut codes, mut scales) =
        (vec![0; values.len().div_ceil(2)], vec![0.0; values.len().div_ceil(NF4_BLOCK)]);
    let blocks =
        values.par_chunks(NF4_BLOCK).zip(codes.par_chunks_mut(NF4_BLOCK / 2)).zip(&mut scales);
    blocks.with_min_len(256).for_each(|((stored, codes), scale)| {
        vectorized(
            #[inline(always)]
            || {
                // A last block that is short is padded with zeros.
                let mut block = [0.0; NF4_BLOCK];
                block.iter_mut().zip(stored).for_each(|(value, bytes)| *value = widen(*bytes));
                // Magnitudes sort as their bits do, and NaN then comes out on top, where it shows.
                *scale = f32::from_bits(
                    block.iter().map(|value| value.abs().to_bits()).fold(0, u32::max),
                );
                let inverse = 1.0 / scale.max(TINY);
                let mut ranks = [0u32; NF4_BLOCK];
                for pair in NF4_LEVELS.windows(2) {
                    let middle = (pair[0] + pair[1]) / 2.0;
                    ranks
                        .iter_mut()
                        .zip(&block)
                        .for_each(|(rank, value)| *rank += u32::from(value * inverse > middle));
                }
                for (byte, [first, second]) in codes.iter_mut().zip(ranks.as_chunks().0) {
                    *byte = (first << 4 | second) as u8;
                }
            },
        );
    });
    (codes, scales)
}
