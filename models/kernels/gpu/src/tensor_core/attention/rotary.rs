//! From the projection to attention's inputs, in one kernel: the heads' norms, RoPE, and the cache.
//!
//! The projection arrives in f32, so a key is rounded once, however large its bias.

use burn::backend::TensorMetadata;
use burn::tensor::DType;
use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;
use half::bf16;

use super::Schedule;
use super::tiles::field;
use crate::Heads;
use crate::buffer::{arg, cube, dense, empty, spread};
use crate::copy::NO_ROW;
use crate::tensor_core::MAX_HEAD_SIZE;
use crate::tensor_core::fragments::lane;
use crate::tensor_core::ptx::{self, Chunk, WARP};

/// The most pairs of values that a thread has of its warp's head.
const TURNS: usize = MAX_HEAD_SIZE / 2 / WARP;

/// What is applied to queries and keys before their product.
pub struct Rotary {
    /// Their shape.
    pub heads: Heads,
    /// For each row, half a head of cosines and then the sines, in f32.
    pub angles: CubeTensor,
    /// If the heads are normalised: the queries' gain and then the keys', in f32, and epsilon.
    pub norm: Option<(CubeTensor, f32)>,
}

/// The kernels' view of a [`Rotary`].
#[derive(CubeType, CubeLaunch)]
struct Rotation {
    angles: Box<[f32]>,
    gains: ComptimeOption<Box<[f32]>>,
    epsilon: f32,
    rows: usize,
    queries: usize,
    keys: usize,
    half: usize,
}

impl Rotary {
    /// Returns the queries, and writes the keys and values to their slots.
    pub(super) fn forward(
        &self,
        projected: &CubeTensor,
        schedule: &Schedule,
        cache: &CubeTensor,
    ) -> CubeTensor {
        let Heads { group, keys, size } = self.heads;
        let rows = projected.shape()[0];
        assert_eq!(projected.shape()[1], (group + 2) * keys * size);
        let queries = empty(projected, [rows, group * keys * size], DType::BF16);
        rotate_and_store::launch(
            &projected.client,
            spread(rows * (group + 2) * keys * WARP),
            cube(),
            arg(&dense(projected, DType::F32)),
            self.argument(rows),
            arg(&schedule.entries),
            arg(&queries),
            arg(cache),
        );
        queries
    }

    /// Turns the gradient of attention's inputs into that of `projected`, in place.
    pub(super) fn backward(&self, grad: &CubeTensor, projected: Option<&CubeTensor>) {
        let Heads { group, keys, .. } = self.heads;
        let rows = grad.shape()[0];
        assert_eq!(projected.is_some(), self.norm.is_some());
        rotate_back::launch(
            &grad.client,
            spread(rows * (group + 1) * keys * WARP),
            cube(),
            arg(grad),
            self.argument(rows),
            projected.map(arg).into(),
        );
    }

    fn argument(&self, rows: usize) -> RotationLaunch {
        let (Heads { group, keys, size }, norm) = (self.heads, self.norm.as_ref());
        assert_eq!(self.angles.shape().dims(), [rows, size]);
        RotationLaunch::new(
            arg(&dense(&self.angles, DType::F32)),
            norm.map(|(gains, _)| arg(gains)).into(),
            norm.map_or(0.0, |(_, epsilon)| *epsilon),
            rows,
            group * keys,
            keys,
            size / 2,
        )
    }
}

/// A warp to each head of each row.
#[cube(launch)]
fn rotate_and_store(
    projected: &[f32],
    how: &Rotation,
    entries: &[Chunk],
    queries: &mut [bf16],
    cache: &mut [bf16],
) {
    let (line, heads, half) = (ABSOLUTE_POS / WARP, how.queries + 2 * how.keys, how.half);
    let (row, head) = (line / heads, line % heads);
    if row >= how.rows {
        terminate!();
    }
    let (mut values, slot) =
        (load_head::<f32>(projected, line, half), field(entries[1 + row], 0usize));
    if head < how.queries + how.keys {
        #[comptime]
        if let ComptimeOption::Some(gains) = &how.gains {
            let gains = load_head::<f32>(gains, usize::cast_from(head >= how.queries), half);
            let shrink = inverse_rms(&values, how);
            #[unroll]
            for at in 0..2 * TURNS {
                values[at] *= shrink * gains[at];
            }
        }
        rotate(&mut values, how, row, 1.0f32);
    }
    if head < how.queries {
        store_head(queries, row * how.queries + head, &values, half);
    } else if slot != NO_ROW as usize {
        store_head(cache, slot * 2 * how.keys + head - how.queries, &values, half);
    }
}

/// A warp to each query head and key head of each row.
#[cube(launch)]
fn rotate_back(grad: &mut [bf16], how: &Rotation, projected: ComptimeOption<&[f32]>) {
    let (index, heads, half) = (ABSOLUTE_POS / WARP, how.queries + how.keys, how.half);
    let (row, head) = (index / heads, index % heads);
    if row >= how.rows {
        terminate!();
    }
    let line = index + row * how.keys;
    let mut values = load_head::<bf16>(&*grad, line, half);
    rotate(&mut values, how, row, -1.0f32);
    #[comptime]
    if let ComptimeOption::Some(gains) = &how.gains {
        let gains = load_head::<f32>(gains, usize::cast_from(head >= how.queries), half);
        let inputs = load_head::<f32>(projected.unwrap(), line, half);
        let (shrink, mut along) = (inverse_rms(&inputs, how), 0.0f32);
        #[unroll]
        for at in 0..2 * TURNS {
            values[at] *= gains[at];
            along += values[at] * inputs[at];
        }
        let pull = ptx::sum_over(along, 32u32) * shrink * shrink / (2 * half) as f32;
        #[unroll]
        for at in 0..2 * TURNS {
            values[at] = (values[at] - inputs[at] * pull) * shrink;
        }
    }
    store_head(grad, line, &values, half);
}

/// This thread's pairs of a head, each from its first half and its second. Those it lacks are zeros.
#[cube]
fn load_head<F: Float>(from: &[F], head: usize, half: usize) -> Array<f32> {
    let mut values = Array::<f32>::new(2 * TURNS);
    #[unroll]
    for at in 0..2 * TURNS {
        let pair = lane() + comptime![at / 2 * WARP];
        values[at] = 0.0f32;
        if pair < half {
            values[at] = f32::cast_from(from[(2 * head + comptime![at % 2]) * half + pair]);
        }
    }
    values
}

#[cube]
fn store_head(to: &mut [bf16], head: usize, values: &Array<f32>, half: usize) {
    #[unroll]
    for at in 0..2 * TURNS {
        let pair = lane() + comptime![at / 2 * WARP];
        if pair < half {
            to[(2 * head + comptime![at % 2]) * half + pair] = bf16::cast_from(values[at]);
        }
    }
}

#[cube]
fn rotate(values: &mut Array<f32>, how: &Rotation, row: usize, sign: f32) {
    let angles = load_head::<f32>(&how.angles, row, how.half);
    #[unroll]
    for turn in 0..TURNS {
        let (near, far) = (comptime![2 * turn], comptime![2 * turn + 1]);
        let (cos, sin, first, second) =
            (angles[near], angles[far] * sign, values[near], values[far]);
        values[near] = first * cos - second * sin;
        values[far] = second * cos + first * sin;
    }
}

#[cube]
fn inverse_rms(values: &Array<f32>, how: &Rotation) -> f32 {
    let mut squares = 0.0f32;
    #[unroll]
    for at in 0..2 * TURNS {
        squares += values[at] * values[at];
    }
    1.0f32 / (ptx::sum_over(squares, 32u32) / (2 * how.half) as f32 + how.epsilon).sqrt()
}
