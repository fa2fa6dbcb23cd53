//! Merging the partial results of split-KV decoding, each of which saw some of a row's keys.

use burn::backend::TensorMetadata;
use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;

use super::Schedule;
use super::tiles::field;
use crate::Heads;
use crate::buffer::arg;
use crate::reduce::LOWEST;
use crate::tensor_core::fragments::{lane, warp};
use crate::tensor_core::ptx::{self, Chunk, Pair, Sums, WARP};

/// They divide a row's parts among them.
const WARPS: usize = 4;

pub(super) fn merge(
    parts: &CubeTensor,
    log_sums: &CubeTensor,
    schedule: &Schedule,
    out: &CubeTensor,
    heads: Heads,
) {
    merge_splits::launch(
        &out.client,
        CubeCount::Static((heads.keys * heads.group) as u32, out.shape()[0] as u32, 1),
        CubeDim::new_1d((WARPS * WARP) as u32),
        arg(parts),
        arg(log_sums),
        arg(&schedule.entries),
        arg(out),
        parts.shape()[0],
        heads.size / 4,
    );
}

/// A cube to each head and row, and a thread to each of the head's `width` groups of four values. A
/// row that has no parts gets zeros.
#[cube(launch)]
fn merge_splits(
    parts: &[Sums],
    log_sums: &[f32],
    entries: &[Chunk],
    out: &mut [Pair],
    room: usize,
    width: usize,
) {
    let (head, heads, row) = (CUBE_POS_X as usize, CUBE_COUNT_X as usize, CUBE_POS_Y as usize);
    let (first, count) = (field(entries[1 + row], 1usize), field(entries[1 + row], 2usize));
    let (logs, mut top, mut mass) = (head * room + first, LOWEST.runtime(), 0.0f32);
    for part in range_stepped(lane(), count, WARP) {
        top = max(top, log_sums[logs + part]);
    }
    let top = ptx::max_over(top, 32u32);
    for part in range_stepped(lane(), count, WARP) {
        mass += ptx::exp2(log_sums[logs + part] - top);
    }
    let inverse = 1.0f32 / ptx::sum_over(mass, 32u32);

    let (mut shared, mut sum) = (Shared::<[Sums]>::new_slice(WARPS * WARP), Sums::new(0.0f32));
    if lane() < width {
        for part in range_stepped(warp(), count, WARPS) {
            let weight = ptx::exp2(log_sums[logs + part] - top) * inverse;
            sum += parts[((first + part) * heads + head) * width + lane()] * Sums::new(weight);
        }
    }
    shared[UNIT_POS_X as usize] = sum;
    sync_cube();
    if warp() == 0 && lane() < width {
        #[unroll]
        for other in 1..WARPS {
            sum += shared[other * WARP + lane()];
        }
        out[(row * heads + head) * width + lane()] = ptx::pack_four(sum);
    }
}
