//! Attention for one new token of each sequence, read straight from the cache.
//!
//! Each tile of positions is attended to by a cube of its own, so that one long sequence fills the
//! device. A second kernel merges the tiles.

use burn::backend::TensorMetadata;
use burn::tensor::DType;
use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;

use crate::buffer::{arg, cube, cubes, elem, empty, spread};
use crate::copy::NO_ROW;
use crate::reduce::LOWEST;
use crate::tables::{Heads, TILE_POSITIONS as TILE, Tables};

pub(crate) fn attend(
    q: &CubeTensor,
    cache: &CubeTensor,
    heads: Heads,
    tables: &Tables,
) -> CubeTensor {
    let Heads { group, keys, size } = heads;
    let tiles = tables.tiles();
    // For each query head: the weighted sum of values, the largest score, and the sum of weights.
    let parts = empty(q, [tiles, keys * group, size + 2], DType::F32);
    attend_tile::launch(
        &q.client,
        cubes(tiles * keys),
        CubeDim::new_1d(TILE as u32),
        if size.is_multiple_of(4) { 4 } else { 1 },
        arg(q),
        arg(cache),
        arg(cache),
        arg(&tables.numbers),
        arg(&parts),
        tables.tile_runs,
        tiles,
        heads.scale(),
        keys,
        group,
        size,
        elem(q),
    );
    let out = empty(q, q.shape(), q.dtype);
    let len = q.meta.num_elements();
    merge_tiles::launch(
        &q.client,
        spread(len),
        cube(),
        arg(&parts),
        arg(&tables.numbers),
        arg(&out),
        tables.first_tiles,
        len,
        keys * group,
        size,
        elem(q),
    );
    out
}

/// A cube to each tile and key head. `wide` is the cache again, read several values at a time.
#[cube(launch)]
fn attend_tile<F: Float, N: Size>(
    q: &[F],
    cache: &[F],
    wide: &[Vector<F, N>],
    tables: &[u32],
    parts: &mut [f32],
    tile_runs: usize,
    tiles: usize,
    scale: f32,
    #[comptime] keys: usize,
    #[comptime] group: usize,
    #[comptime] size: usize,
    #[define(F)] _type: ElemType,
) {
    let (unit, tile, head) = (UNIT_POS as usize, CUBE_POS / keys, CUBE_POS % keys);
    if tile >= tiles {
        terminate!();
    }
    if tables[tile_runs + tile] == NO_ROW {
        terminate!();
    }
    let mut queries = Shared::<[f32]>::new_slice(comptime![group * size]);
    let mut weights = Shared::<[f32]>::new_slice(comptime![group * TILE]);
    let mut tops = Shared::<[f32]>::new_slice(group);
    let mut slots = Shared::<[u32]>::new_slice(TILE);
    let first_query = (tables[tile_runs + tile] as usize * keys + head) * group * size;
    for at in range_stepped(unit, comptime![group * size], TILE) {
        queries[at] = f32::cast_from(q[first_query + at]) * scale;
    }
    // Padding repeats the tile's first position, with no weight.
    let listed = tables[tile * TILE + unit];
    let slot = select(listed == NO_ROW, tables[tile * TILE], listed);
    slots[unit] = slot;
    sync_cube();

    // A unit to each position.
    let mut sums = Array::<f32>::new(group);
    #[unroll]
    for member in 0..group {
        sums[member] = 0.0f32;
    }
    let lanes = N::value();
    let first_key = (2 * slot as usize * keys + head) * comptime![size / lanes];
    for at in 0..comptime![size / lanes] {
        let key = Vector::<f32, N>::cast_from(wide[first_key + at]);
        #[unroll]
        for member in 0..group {
            #[unroll]
            for lane in 0..lanes {
                sums[member] += key.extract(lane) * queries[member * size + at * lanes + lane];
            }
        }
    }
    #[unroll]
    for member in 0..group {
        weights[unit * group + member] = sums[member];
    }
    sync_cube();
    for member in range_stepped(unit, group, TILE) {
        let mut top = LOWEST.runtime();
        for position in 0..TILE {
            top = max(top, weights[position * group + member]);
        }
        tops[member] = top;
    }
    sync_cube();
    #[unroll]
    for member in 0..group {
        let weight = (sums[member] - tops[member]).exp();
        weights[unit * group + member] = select(listed == NO_ROW, 0.0f32, weight);
    }
    sync_cube();

    // A unit to each value of a head.
    let first_part = CUBE_POS * group * (size + 2);
    for at in range_stepped(unit, size, TILE) {
        #[unroll]
        for member in 0..group {
            sums[member] = 0.0f32;
        }
        for position in 0..TILE {
            let first_value = ((2 * slots[position] as usize + 1) * keys + head) * size;
            let value = f32::cast_from(cache[first_value + at]);
            #[unroll]
            for member in 0..group {
                sums[member] += value * weights[position * group + member];
            }
        }
        #[unroll]
        for member in 0..group {
            parts[first_part + member * (size + 2) + at] = sums[member];
        }
    }
    for member in range_stepped(unit, group, TILE) {
        let mut mass = 0.0f32;
        for position in 0..TILE {
            mass += weights[position * group + member];
        }
        parts[first_part + member * (size + 2) + size] = tops[member];
        parts[first_part + member * (size + 2) + size + 1] = mass;
    }
}

/// A unit to each value of the result. A row that has no tiles gets zeros.
#[cube(launch)]
fn merge_tiles<F: Float>(
    parts: &[f32],
    tables: &[u32],
    out: &mut [F],
    first_tiles: usize,
    len: usize,
    heads: usize,
    size: usize,
    #[define(F)] _type: ElemType,
) {
    if ABSOLUTE_POS < len {
        let (at, line) = (ABSOLUTE_POS % size, ABSOLUTE_POS / size);
        let (head, run) = (line % heads, line / heads);
        let (mut top, mut mass, mut sum) = (LOWEST.runtime(), 0.0f32, 0.0f32);
        for tile in tables[first_tiles + run]..tables[first_tiles + run + 1] {
            let part = (tile as usize * heads + head) * (size + 2);
            let higher = max(top, parts[part + size]);
            let (fade, share) = ((top - higher).exp(), (parts[part + size] - higher).exp());
            sum = sum * fade + parts[part + at] * share;
            mass = mass * fade + parts[part + size + 1] * share;
            top = higher;
        }
        out[ABSOLUTE_POS] = F::cast_from(sum / select(mass == 0.0f32, 1.0f32, mass));
    }
}
