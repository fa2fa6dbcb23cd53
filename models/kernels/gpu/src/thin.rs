//! The skinny product of a few rows and a frozen matrix, for decoding.
//!
//! Its time goes into reading the matrix, so each weight is read once for the whole batch, and NF4
//! is decoded on the way. A cube makes a few outputs of every row. It has a team of units for each
//! eight rows, which divide the inputs among them. Several teams decode together, into shared memory.

use burn::backend::TensorMetadata;
use burn::tensor::DType;
use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;

use crate::buffer::{Four, arg, cubes, elem, empty};
use crate::linear::Frozen;
use crate::nf4::{LEVELS, WORD, decode, share_levels};

/// With more rows than this, the arithmetic outweighs dequantising for the tensor cores.
const THIN_ROWS: usize = 32;
/// Units in a team.
const LANES: usize = 64;
/// The most rows of a team, and outputs of a cube. A unit holds a sum for each pair.
const TILE: usize = 8;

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
    let out = empty(x, [rows, outputs], dtype);
    let batch = rows.next_power_of_two();
    let (batch, teams) = (batch.min(TILE), batch.div_ceil(TILE));
    // More outputs a cube save reads of `x`, but few outputs must still fill the device.
    let width = if outputs <= 512 { 1 } else { TILE };
    let (matrix, codes, scales) = match weight {
        Frozen::Dense(matrix) => (Some(matrix), None, None),
        Frozen::Nf4(packed) => (None, Some(&packed.codes), Some(&packed.scales)),
    };
    let update = update.as_ref();
    thin_product::launch(
        &x.client,
        cubes(outputs.div_ceil(width)),
        CubeDim::new_2d(LANES as u32, teams as u32),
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
        teams,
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
    #[comptime] teams: usize,
    #[comptime] width: usize,
    #[define(F, Out)] _types: [ElemType; 2],
) {
    let (unit, team) = (UNIT_POS_X as usize, UNIT_POS_Y as usize);
    let (first, first_row, count) = (CUBE_POS * width, team * batch, comptime![batch * width]);
    let mut levels = Shared::<[f32]>::new_slice(LEVELS);
    #[comptime]
    if let ComptimeOption::Some(scales) = scales {
        share_levels(scales, &mut levels);
    }
    // It holds decoded weights, and at the end `lines` of each team's sums at a time.
    let mut shared = Shared::<[f32]>::new_slice(comptime![count * LANES]);
    let lines = comptime![count / teams];
    let mut sums = Array::<f32>::new(count);
    #[unroll]
    for at in 0..count {
        sums[at] = 0.0f32;
    }

    for start in range_stepped(0, words, LANES) {
        let word = min(start + unit, words - 1);
        let mut weights = Array::<f32>::new(comptime![width * WORD]);
        #[unroll]
        for turn in 0..comptime![width.div_ceil(teams)] {
            let column = min(turn * teams + team, comptime![width - 1]);
            let at = min(first + column, outputs - 1) * words + word;
            #[unroll]
            for half in 0..2usize {
                #[comptime]
                let values = match matrix {
                    ComptimeOption::Some(matrix) => Four::<f32>::cast_from(matrix[2 * at + half]),
                    ComptimeOption::None => decode(
                        codes.unwrap()[at],
                        half,
                        scales.unwrap()[LEVELS + at / WORD],
                        &levels,
                    ),
                };
                #[unroll]
                for lane in 0..4usize {
                    if comptime![teams == 1] {
                        weights[turn * WORD + 4 * half + lane] = values.extract(lane);
                    } else if turn * teams + team < width {
                        shared[(column * WORD + 4 * half + lane) * LANES + unit] =
                            values.extract(lane);
                    }
                }
            }
        }
        if comptime![teams > 1] {
            sync_cube();
            #[unroll]
            for at in 0..comptime![width * WORD] {
                weights[at] = shared[at * LANES + unit];
            }
            sync_cube();
        }
        if start + unit < words {
            #[unroll]
            for row in 0..batch {
                #[unroll]
                for half in 0..2usize {
                    let at = 2 * (min(rows - 1, first_row + row) * words + word) + half;
                    let values = Four::<f32>::cast_from(x[at]);
                    #[unroll]
                    for column in 0..width {
                        let mut sum = sums[row * width + column];
                        #[unroll]
                        for lane in 0..4usize {
                            sum += values.extract(lane) * weights[column * WORD + 4 * half + lane];
                        }
                        sums[row * width + column] = sum;
                    }
                }
            }
        }
    }

    #[comptime]
    if let ComptimeOption::Some(low) = low {
        for inner in range_stepped(unit, rank, LANES) {
            let mut inputs = Array::<f32>::new(batch);
            #[unroll]
            for row in 0..batch {
                inputs[row] = low[min(rows - 1, first_row + row) * rank + inner] * scale;
            }
            #[unroll]
            for column in 0..width {
                let weight =
                    f32::cast_from(b.unwrap()[min(first + column, outputs - 1) * rank + inner]);
                #[unroll]
                for row in 0..batch {
                    sums[row * width + column] += inputs[row] * weight;
                }
            }
        }
    }

    #[unroll]
    for round in 0..teams {
        #[unroll]
        for line in 0..lines {
            // Each line is turned by its number, so that the units below read from different banks.
            shared[(team * lines + line) * LANES + (unit + line) % LANES] =
                sums[round * lines + line];
        }
        sync_cube();
        let (row, output) = (first_row + (round * lines + unit) / width, first + unit % width);
        if unit < lines && row < rows && output < outputs {
            let mut sum = 0.0f32;
            for lane in 0..LANES {
                sum += shared[(team * lines + unit) * LANES + (unit + lane) % LANES];
            }
            out[row * outputs + output] = Out::cast_from(sum);
        }
        sync_cube();
    }
}
