//! The product of a few rows and a frozen matrix, for decoding.
//!
//! Its time goes into reading the matrix, so each weight is read once for the whole batch, and NF4
//! is decoded in registers. A cube makes a few outputs of every row; its units divide the inputs.

use burn::backend::TensorMetadata;
use burn::tensor::DType;
use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;

use crate::buffer::{Four, arg, cubes, elem, empty};
use crate::linear::Frozen;
use crate::nf4::{LEVELS, WORD, decode, share_levels};

/// With more rows than this, the arithmetic outweighs dequantising for the tensor cores.
const THIN_ROWS: usize = 32;
/// Units in a cube, and the most sums that one of them holds.
const LANES: usize = 64;

/// LoRA's part of a product: `scale * low` times the transpose of `b`.
pub(crate) struct Update<'a> {
    /// `[rows, rank]`, in f32.
    pub low: &'a CubeTensor,
    /// `[outputs, rank]`.
    pub b: &'a CubeTensor,
    pub scale: f32,
}

/// Whether [`product`] takes `x`.
pub(crate) fn suits(x: &CubeTensor) -> bool {
    let [rows, inputs] = x.shape().dims();
    rows <= THIN_ROWS && inputs.is_multiple_of(WORD)
}

pub(crate) fn product(
    x: &CubeTensor,
    weight: &Frozen,
    outputs: usize,
    update: Option<Update>,
    dtype: DType,
) -> CubeTensor {
    let [rows, inputs] = x.shape().dims();
    let (out, batch) = (empty(x, [rows, outputs], dtype), rows.next_power_of_two());
    // More outputs a cube save reads of `x`, but few outputs must still fill the device.
    let width = if outputs <= 512 { 1 } else { (LANES / batch).min(8) };
    let (matrix, codes, scales) = match weight {
        Frozen::Dense(matrix) => (Some(matrix), None, None),
        Frozen::Nf4(packed) => (None, Some(&packed.codes), Some(&packed.scales)),
    };
    let update = update.as_ref();
    thin_product::launch(
        &x.client,
        cubes(outputs.div_ceil(width)),
        CubeDim::new_1d(LANES as u32),
        arg(x),
        matrix.map(arg).into(),
        codes.map(arg).into(),
        scales.map(arg).into(),
        update.map(|update| arg(update.low)).into(),
        update.map(|update| arg(update.b)).into(),
        arg(&out),
        rows,
        outputs,
        inputs / WORD,
        update.map_or(0, |update| update.low.shape()[1]),
        update.map_or(0.0, |update| update.scale),
        batch,
        width,
        [elem(x), elem(&out)],
    );
    out
}

/// Rows and outputs past the end repeat the last one, and are not written.
#[cube(launch)]
fn thin_product<F: Float, Out: Float>(
    x: &[Four<F>],
    matrix: ComptimeOption<&[Four<F>]>,
    codes: ComptimeOption<&[u32]>,
    scales: ComptimeOption<&[f32]>,
    low: ComptimeOption<&[f32]>,
    b: ComptimeOption<&[F]>,
    out: &mut [Out],
    rows: usize,
    outputs: usize,
    words: usize,
    rank: usize,
    scale: f32,
    #[comptime] batch: usize,
    #[comptime] width: usize,
    #[define(F, Out)] _types: [ElemType; 2],
) {
    let (unit, first) = (UNIT_POS as usize, CUBE_POS * width);
    let mut levels = Shared::<[f32]>::new_slice(LEVELS);
    #[comptime]
    if let ComptimeOption::Some(scales) = scales {
        share_levels(scales, &mut levels);
    }
    let mut sums = Array::<f32>::new(comptime![batch * width]);
    #[unroll]
    for at in 0..comptime![batch * width] {
        sums[at] = 0.0f32;
    }

    for word in range_stepped(unit, words, LANES) {
        let mut weights = Array::<Four<f32>>::new(comptime![2 * width]);
        #[unroll]
        for column in 0..width {
            let at = min(first + column, outputs - 1) * words + word;
            #[comptime]
            match matrix {
                ComptimeOption::Some(matrix) => {
                    weights[2 * column] = Vector::cast_from(matrix[2 * at]);
                    weights[2 * column + 1] = Vector::cast_from(matrix[2 * at + 1]);
                }
                ComptimeOption::None => {
                    let (code, size) = (codes.unwrap()[at], scales.unwrap()[LEVELS + at / WORD]);
                    weights[2 * column] = decode(code, 0usize, size, &levels);
                    weights[2 * column + 1] = decode(code, 1usize, size, &levels);
                }
            }
        }
        #[unroll]
        for row in 0..batch {
            #[unroll]
            for half in 0..2usize {
                let at = 2 * (min(rows - 1, row) * words + word) + half;
                let values = Four::<f32>::cast_from(x[at]);
                #[unroll]
                for column in 0..width {
                    let (weight, mut sum) =
                        (weights[2 * column + half], sums[row * width + column]);
                    #[unroll]
                    for lane in 0..4usize {
                        sum += values.extract(lane) * weight.extract(lane);
                    }
                    sums[row * width + column] = sum;
                }
            }
        }
    }

    #[comptime]
    if let ComptimeOption::Some(low) = low {
        for inner in range_stepped(unit, rank, LANES) {
            #[unroll]
            for column in 0..width {
                let at = min(first + column, outputs - 1) * rank + inner;
                let weight = f32::cast_from(b.unwrap()[at]) * scale;
                #[unroll]
                for row in 0..batch {
                    sums[row * width + column] += low[min(rows - 1, row) * rank + inner] * weight;
                }
            }
        }
    }

    let mut shared = Shared::<[f32]>::new_slice(comptime![batch * width * LANES]);
    #[unroll]
    for at in 0..comptime![batch * width] {
        // Each line is turned by its number, so that the units below read from different banks.
        shared[at * LANES + (unit + at) % LANES] = sums[at];
    }
    sync_cube();
    let (row, output) = (unit / width, first + unit % width);
    if row < rows && output < outputs {
        let mut sum = 0.0f32;
        for lane in 0..LANES {
            sum += shared[unit * LANES + (unit + lane) % LANES];
        }
        out[row * outputs + output] = Out::cast_from(sum);
    }
}
