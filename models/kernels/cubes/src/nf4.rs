//! Quantising to NF4 and back. The packed bytes are bitsandbytes', read as little-endian words.

use burn::tensor::DType;
use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;

use crate::buffer::{Four, arg, cube, dense, elem, empty, spread};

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

/// The codes of `matrix` and each block's largest magnitude. The last block is padded with zeros.
pub fn quantize(matrix: &CubeTensor, levels: &CubeTensor) -> [CubeTensor; 2] {
    let (matrix, len) = (dense(matrix, matrix.dtype), matrix.meta.num_elements());
    let blocks = len.div_ceil(WORD * WORD);
    let codes = empty(&matrix, [blocks * WORD], DType::U32);
    let scales = empty(&matrix, [blocks], DType::F32);
    quantize_nf4::launch(
        &matrix.client,
        spread(blocks),
        cube(),
        arg(&matrix),
        arg(levels),
        arg(&codes),
        arg(&scales),
        len,
        elem(&matrix),
    );
    [codes, scales]
}

/// The whole matrix, of this shape, in `dtype`.
pub(crate) fn dequantize(matrix: &Quantized, shape: [usize; 2], dtype: DType) -> CubeTensor {
    let (out, words) = (empty(&matrix.codes, shape, dtype), (shape[0] * shape[1]).div_ceil(WORD));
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

/// A unit to each block.
#[cube(launch)]
fn quantize_nf4<F: Float>(
    values: &[F],
    levels: &[f32],
    codes: &mut [u32],
    scales: &mut [f32],
    len: usize,
    #[define(F)] _type: ElemType,
) {
    let first = ABSOLUTE_POS * WORD * WORD;
    if first >= len {
        terminate!();
    }
    // Magnitudes sort as their bits do, and NaN then comes out on top, where it shows.
    let mut bits = 0u32;
    for at in first..min(len, first + WORD * WORD) {
        bits = max(bits, u32::reinterpret(f32::cast_from(values[at])) & 0x7fff_ffff);
    }
    let scale = f32::reinterpret(bits);
    scales[ABSOLUTE_POS] = scale;
    // Outside this range the scale or its inverse is subnormal, and some devices make that 0.
    let (tiny, huge) = (scale < 1.0e-30f32, scale > 1.0e30f32);
    let shift = select(tiny, 4294967296.0f32, select(huge, 0.0625f32, 1.0f32));
    let inverse = 1.0f32 / max(scale * shift, 4.294_967e-29_f32);
    for word in 0..WORD {
        let mut packed = 0u32;
        for lane in 0..WORD {
            let (at, mut share) = (first + word * WORD + lane, 0.0f32);
            if at < len {
                share = f32::cast_from(values[at]) * shift * inverse;
            }
            let mut code = 0u32;
            for level in 1..LEVELS {
                code += u32::cast_from(share > (levels[level - 1] + levels[level]) * 0.5f32);
            }
            packed |= code << (4 * (lane ^ 1)) as u32;
        }
        codes[ABSOLUTE_POS * WORD + word] = packed;
    }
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
