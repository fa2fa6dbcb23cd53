//! Decoding NF4. The packed bytes are bitsandbytes', read as little-endian words.

use burn::tensor::DType;
use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;

use crate::buffer::{Four, arg, cube, elem, empty, spread};

/// Codes in a word, and words that share a scale.
pub(crate) const WORD: usize = 8;
/// How many values a code can stand for.
pub(crate) const LEVELS: usize = 16;

/// A quantised matrix on the device.
#[derive(Clone, Debug)]
pub struct Quantized {
    /// Eight codes a word, in row-major order.
    pub codes: CubeTensor,
    /// What each of the 16 codes stands for, and then a scale for each block of 64.
    pub scales: CubeTensor,
}

/// The whole matrix, of this shape, in `dtype`.
pub(crate) fn dequantize(matrix: &Quantized, shape: [usize; 2], dtype: DType) -> CubeTensor {
    let out = empty(&matrix.codes, shape, dtype);
    let words = (shape[0] * shape[1]).div_ceil(WORD);
    dequantize_nf4::launch(
        &out.client,
        spread(words),
        cube(),
        arg(&matrix.codes),
        arg(&matrix.scales),
        arg(&out),
        words,
        elem(&out),
    );
    out
}

/// Copies the levels to shared memory, where a warp looks up 32 codes at once.
#[cube]
pub(crate) fn share_levels(scales: &[f32], levels: &mut Shared<[f32]>) {
    if (UNIT_POS as usize) < LEVELS {
        levels[UNIT_POS as usize] = scales[UNIT_POS as usize];
    }
    sync_cube();
}

/// The first or the second four values of a word.
#[cube]
pub(crate) fn decode(
    word: u32,
    #[comptime] half: usize,
    scale: f32,
    levels: &Shared<[f32]>,
) -> Four<f32> {
    let mut values = Four::<f32>::empty();
    #[unroll]
    for lane in 0..4usize {
        // Of each byte, the high half comes first.
        let shift = comptime![4 * ((4 * half + lane) ^ 1) as u32];
        values.insert(lane, levels[((word >> shift) & 15) as usize] * scale);
    }
    values
}

/// A unit to each word.
#[cube(launch)]
fn dequantize_nf4<F: Float>(
    codes: &[u32],
    scales: &[f32],
    out: &mut [Four<F>],
    words: usize,
    #[define(F)] _type: ElemType,
) {
    let mut levels = Shared::<[f32]>::new_slice(LEVELS);
    share_levels(scales, &mut levels);
    if ABSOLUTE_POS < words {
        let (word, scale) = (codes[ABSOLUTE_POS], scales[LEVELS + ABSOLUTE_POS / WORD]);
        #[unroll]
        for half in 0..2usize {
            out[2 * ABSOLUTE_POS + half] = Vector::cast_from(decode(word, half, scale, &levels));
        }
    }
}
