//! Flash attention (arXiv 2307.08691) over pages of keys: on a prefix tree, and on a cache.
//!
//! Scores exist only in registers. The query heads that share a key head are lines of one product, and
//! so are the sequences that share a prefix. A sliding window would be one more bound in
//! `tiles::visible`, and fewer pages in the [`Schedule`].

mod backward;
mod forward;
mod merge;
mod rotary;
mod schedule;
mod tiles;

use burn::backend::TensorMetadata;
use burn::tensor::DType;
use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;

pub use self::rotary::Rotary;
pub use self::schedule::{Page, Schedule, Sequence};
use self::tiles::Shape;
use super::ptx::WARP;
use crate::Heads;
use crate::buffer::{arg, cubes, dense, empty};

/// What attention makes, and what its backward pass needs.
pub struct Attended {
    /// The weighted values.
    pub mixed: CubeTensor,
    /// After their rotation.
    pub queries: CubeTensor,
    /// A cache, or else a row for each of the batch's.
    pub keys_and_values: CubeTensor,
    /// For each head and row, the base-2 log of the softmax's sum.
    pub log_sums: CubeTensor,
}

/// Attends with `projected`, whose rows hold queries, keys and values in f32, before their rotation.
/// The keys and values go to `cache`, unless the schedule is for a tree.
pub fn attend(
    projected: &CubeTensor,
    rotary: &Rotary,
    schedule: &Schedule,
    cache: Option<&CubeTensor>,
) -> Attended {
    let (rows, heads) = (projected.shape()[0], rotary.heads);
    let Heads { group, keys, size } = heads;
    let own = || empty(projected, [rows, 2 * keys * size], DType::BF16);
    let keys_and_values = cache.cloned().unwrap_or_else(own);
    schedule.assert_within(rows, keys_and_values.meta.num_elements() / (2 * keys * size));
    let queries = rotary.forward(projected, schedule, &keys_and_values);

    let mixed = empty(projected, queries.shape(), DType::BF16);
    let lines = schedule.parts.unwrap_or(rows);
    let log_sums = empty(projected, [keys * group, lines], DType::F32);
    let parts =
        schedule.parts.map(|count| empty(projected, [count, keys * group * size], DType::F32));
    let shape = Shape::new(heads, schedule.warps());
    forward::flash_forward::launch(
        &projected.client,
        cubes(schedule.query_blocks * keys),
        CubeDim::new_1d((shape.warps * WARP) as u32),
        arg(&queries),
        arg(&keys_and_values),
        arg(&schedule.entries),
        arg(parts.as_ref().unwrap_or(&mixed)),
        arg(&log_sums),
        lines,
        heads.scale(),
        shape,
        parts.is_some(),
    );
    if let Some(parts) = &parts {
        merge::merge(parts, &log_sums, schedule, &mixed, heads);
    }
    Attended { mixed, queries, keys_and_values, log_sums }
}

/// The gradient of `projected` in [`attend`] on a tree, in bf16. Only head norms need `projected`.
pub fn attend_backward(
    attended: &Attended,
    (rotary, projected): (&Rotary, Option<&CubeTensor>),
    schedule: &Schedule,
    grad: &CubeTensor,
) -> CubeTensor {
    let Attended { mixed, queries, keys_and_values, log_sums } = attended;
    let grad = dense(grad, DType::BF16);
    let rows = mixed.shape()[0];
    let heads = rotary.heads;
    let Heads { group, keys, size } = heads;
    assert!(grad.shape() == mixed.shape() && schedule.key_blocks > 0);
    let grad_projected = empty(&grad, [rows, keys * (group + 2) * size], DType::BF16);
    let row_terms = empty(&grad, [keys * group, 2 * rows], DType::F32);
    let shape = Shape::new(heads, schedule.warps());
    backward::flash_query_gradient::launch(
        &grad.client,
        cubes(schedule.query_blocks * keys),
        CubeDim::new_1d((shape.warps * WARP) as u32),
        arg(queries),
        arg(keys_and_values),
        arg(&schedule.entries),
        arg(mixed),
        arg(log_sums),
        arg(&grad),
        arg(&row_terms),
        arg(&grad_projected),
        rows,
        heads.scale(),
        shape,
    );
    let shape = Shape::new(heads, schedule::KEY_WARPS);
    backward::flash_key_gradient::launch(
        &grad.client,
        cubes(schedule.key_blocks * keys),
        CubeDim::new_1d((shape.warps * WARP) as u32),
        arg(queries),
        arg(keys_and_values),
        arg(&schedule.entries),
        arg(&grad),
        arg(&row_terms),
        arg(&grad_projected),
        rows,
        heads.scale(),
        shape,
    );
    rotary.backward(&grad_projected, projected);
    grad_projected
}
