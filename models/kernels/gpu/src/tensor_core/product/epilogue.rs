//! Epilogues: what a product does with its sums.

use std::f32::consts::LOG2_E;

use cubecl::prelude::*;

use super::tiling::WARP_COLUMNS;
use crate::reduce::LOWEST;
use crate::tensor_core::fragments::TILE;
use crate::tensor_core::ptx::{self, Pair, Sums};

#[cube]
pub(in crate::tensor_core) trait Epilogue:
    CubeType + Send + Sync + 'static
{
    /// Whether it is worth kernels of their own for few rows.
    const IS_FOR_DECODING: bool;

    /// Takes the sums of a row at four columns from `first_column` on, and four from `second_column`.
    /// A quad has 32 columns of one row. The whole warp calls this, also past `rows` and `columns`.
    #[expect(clippy::too_many_arguments, reason = "kernels pass no arrays of values")]
    fn finish(
        this: &mut Self,
        row: usize,
        first_column: usize,
        first: Sums,
        second_column: usize,
        second: Sums,
        rows: usize,
        columns: usize,
    );
}

/// Writes `factor` times the sums, plus a bias and a residual. The switches are read at run time, which
/// costs nothing beside the product, and keeps the kernels few.
#[derive(CubeType, CubeLaunch)]
pub(in crate::tensor_core) struct Store {
    /// The product starts in it at the value `start`, and a row has `stride` values.
    out: Box<[Pair]>,
    start: usize,
    stride: usize,
    /// `silu(first) * second`, in bf16 and half as wide.
    gated: Box<[Pair]>,
    bias: Box<[Pair]>,
    /// As large as `out`.
    residual: Box<[Pair]>,
    factor: f32,
    switches: u32,
}

/// Adds the sums to a matrix of f32, which may be stored either way round.
#[derive(CubeType, CubeLaunch)]
pub(in crate::tensor_core) struct Accumulate {
    out: Box<[f32]>,
    start: usize,
    row_stride: usize,
    column_stride: usize,
}

/// Takes the sums as logits, which are never written in f32.
#[derive(CubeType, CubeLaunch)]
pub(in crate::tensor_core) struct Score {
    /// For each row and 32 columns: the largest logit, the sum of `exp(logit - largest)`, the sum of
    /// that times `logit - largest`, and the target's logit if it is among them.
    summaries: Box<[Sums]>,
    /// `logit - largest` in bf16, which is finest for the tokens that matter.
    logits: Box<[Pair]>,
    keeps_logits: u32,
    targets: Box<[u32]>,
    first_target: usize,
    /// One over the temperature.
    inverse_temperature: f32,
}

impl Store {
    pub const BF16: u32 = 1;
    pub const F32: u32 = 2;
    pub const GATED: u32 = 4;
    pub const BIAS: u32 = 8;
    pub const RESIDUAL: u32 = 16;
}

#[cube]
impl Epilogue for Store {
    const IS_FOR_DECODING: bool = true;

    fn finish(
        this: &mut Self,
        row: usize,
        first_column: usize,
        first: Sums,
        second_column: usize,
        second: Sums,
        rows: usize,
        columns: usize,
    ) {
        if row < rows {
            let gate = store(this, row, first_column, first, columns);
            let up = store(this, row, second_column, second, columns);
            if this.switches & comptime![Store::GATED] != 0 {
                this.gated[row * (columns / 8) + first_column / 4] =
                    ptx::pack_four(silu(gate) * up);
            }
        }
    }
}

#[cube]
impl Epilogue for Accumulate {
    const IS_FOR_DECODING: bool = false;

    fn finish(
        this: &mut Self,
        row: usize,
        first_column: usize,
        first: Sums,
        second_column: usize,
        second: Sums,
        rows: usize,
        columns: usize,
    ) {
        #[unroll]
        for at in 0..8usize {
            let (column, sums) =
                if comptime![at < 4] { (first_column, first) } else { (second_column, second) };
            let column = column + comptime![at % 4];
            if row < rows && column < columns {
                let index = this.start + row * this.row_stride + column * this.column_stride;
                this.out[index] += sums.extract(comptime![at % 4]);
            }
        }
    }
}

#[cube]
impl Epilogue for Score {
    const IS_FOR_DECODING: bool = false;

    fn finish(
        this: &mut Self,
        row: usize,
        first_column: usize,
        first: Sums,
        _second_column: usize,
        second: Sums,
        rows: usize,
        columns: usize,
    ) {
        let target = this.targets[this.first_target + min(row, rows - 1)] as usize;
        let mut logits = Array::<f32>::new(8usize);
        let (mut top, mut at_target) = (LOWEST.runtime(), 0.0f32);
        #[unroll]
        for at in 0..8usize {
            let sums = if comptime![at < 4] { first } else { second };
            let column = first_column + comptime![at / 4 * TILE + at % 4];
            let logit = sums.extract(comptime![at % 4]) * this.inverse_temperature;
            // Half of the lowest, so that a difference stays finite.
            logits[at] = select(column < columns, logit, LOWEST / 2.0f32);
            top = max(top, logits[at]);
            at_target += select(column == target, logit, 0.0f32);
        }
        let top = ptx::max_over(top, 4u32);
        let mut mass = 0.0f32;
        let mut moment = 0.0f32;
        #[unroll]
        for at in 0..8usize {
            logits[at] -= top;
            let share = ptx::exp2(logits[at] * LOG2_E);
            mass += share;
            moment += share * logits[at];
        }
        let mut summary = Sums::new(top);
        summary.insert(1usize, ptx::sum_over(mass, 4u32));
        summary.insert(2usize, ptx::sum_over(moment, 4u32));
        summary.insert(3usize, ptx::sum_over(at_target, 4u32));
        if row < rows {
            let slice = row * columns.div_ceil(WARP_COLUMNS) + first_column / WARP_COLUMNS;
            if first_column.is_multiple_of(WARP_COLUMNS) {
                this.summaries[slice] = summary;
            }
            if this.keeps_logits != 0 {
                #[unroll]
                for which in 0..2usize {
                    let mut values = Sums::empty();
                    #[unroll]
                    for at in 0..4usize {
                        values.insert(at, logits[comptime![4 * which + at]]);
                    }
                    let within = first_column % WARP_COLUMNS + comptime![which * TILE];
                    this.logits[slice * (WARP_COLUMNS / 4) + within / 4] = ptx::pack_four(values);
                }
            }
        }
    }
}

/// `gate` times its logistic function.
#[cube]
pub(in crate::tensor_core) fn silu(gate: Sums) -> Sums {
    gate * crate::rows::logistic::<Const<4>>(gate)
}

/// Returns what it writes, before rounding.
#[cube]
fn store(this: &mut Store, row: usize, column: usize, sums: Sums, columns: usize) -> Sums {
    let mut values = sums * Sums::new(this.factor);
    if column < columns {
        let at = this.start / 4 + row * (this.stride / 4) + column / 4;
        if this.switches & comptime![Store::BIAS] != 0 {
            values += ptx::unpack_four(this.bias[column / 4]);
        }
        if this.switches & comptime![Store::RESIDUAL] != 0 {
            values += ptx::unpack_four(this.residual[at]);
        }
        if this.switches & comptime![Store::BF16] != 0 {
            this.out[at] = ptx::pack_four(values);
        }
        if this.switches & comptime![Store::F32] != 0 {
            #[unroll]
            for half in 0..2usize {
                let mut bits = Pair::new(u32::reinterpret(values.extract(comptime![2 * half])));
                bits.insert(1usize, u32::reinterpret(values.extract(comptime![2 * half + 1])));
                this.out[2 * at + half] = bits;
            }
        }
    }
    values
}
