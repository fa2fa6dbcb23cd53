//! NF4 in the order of the tensor cores' fragments, and its decoding in registers.
//!
//! A matrix is cut into tiles of 16 outputs by one block of 64 inputs, which lie block after block. A
//! tile is 32 chunks of codes and then its 16 scales. Thread `4 * g + t` owns one chunk: the codes of
//! output `g`, then those of `g + 8`, each for the inputs `8 * i + 2 * t` and the next. The scales come
//! four for each `t`: those of the outputs `2 * t`, the next, and the two that are 8 further on.

use cubecl::prelude::*;
use half::bf16;

use super::fragments::{CHUNK_BYTES, TILE, chunk_of};
use super::ptx::{Chunk, WARP, load_chunk, permute};
use crate::nf4::LEVELS;

/// Inputs that share a scale.
pub(super) const BLOCK: usize = 64;
/// Where a tile's scales start, and its size.
pub(super) const SCALES_AT: usize = WARP * CHUNK_BYTES;
pub(super) const TILE_BYTES: usize = SCALES_AT + 4 * TILE;

/// Before the first tile stand the 16 levels in bf16, as tables for `prmt`: a chunk of their low bytes,
/// and one of the high.
pub(super) const TABLE_CHUNKS: usize = 2;

/// Those tables in registers. As constants, the assembler would set a register up for every look-up.
#[derive(CubeType)]
pub(super) struct Levels {
    low: Chunk,
    high: Chunk,
}

/// The start of a matrix.
pub(super) fn tables(levels: &[f32; LEVELS]) -> Vec<u8> {
    [0, 1].map(|byte| levels.map(|level| bf16::from_f32(level).to_le_bytes()[byte])).concat()
}

/// Appends the tiles of a matrix in bitsandbytes' order. Missing outputs of the last are zeros.
pub(super) fn append_tiles(tiles: &mut Vec<u8>, codes: &[u8], scales: &[f32], inputs: usize) {
    let (blocks, codes) = (inputs / BLOCK, codes.as_chunks::<{ BLOCK / 2 }>().0);
    for (codes, scales) in codes.chunks(TILE * blocks).zip(scales.chunks(TILE * blocks)) {
        for block in 0..blocks {
            let mut tile = [0; TILE_BYTES];
            let rows = codes.iter().zip(scales).skip(block).step_by(blocks);
            for (output, (codes, scale)) in rows.enumerate() {
                let (g, half) = (output % 8, output / 8);
                for t in 0..4 {
                    let own: [u8; 8] = std::array::from_fn(|i| codes[4 * i + t]);
                    tile[slot(4 * g + t) * CHUNK_BYTES + 8 * half..][..8].copy_from_slice(&own);
                }
                let place = 4 * (g / 2) + 2 * half + g % 2;
                tile[SCALES_AT + 4 * place..][..4].copy_from_slice(&scale.to_le_bytes());
            }
            tiles.extend_from_slice(&tile);
        }
    }
}

/// Where in a tile a thread's chunk stands. The backward product reads the chunks of every eighth
/// thread at once, and this turn puts those in different banks.
#[cube]
pub(super) fn slot(thread: usize) -> usize {
    thread ^ (thread / 8)
}

#[cube]
pub(super) fn load_levels(tables: usize) -> Levels {
    Levels { low: load_chunk(tables), high: load_chunk(tables + CHUNK_BYTES) }
}

/// The levels of a word's eight codes. Each byte gives one word of the result.
#[cube]
pub(super) fn decode(codes: u32, levels: &Levels) -> Chunk {
    // `prmt` looks among eight bytes, so a code's top bit chooses between two look-ups.
    let within = codes & 0x7777_7777u32;
    let between = ((codes >> 1) & 0x4444_4444u32) | 0x3210_3210u32;
    let (first, second) = decode_four(within, between, levels);
    let (third, fourth) = decode_four(within >> 16, between >> 16, levels);
    chunk_of(first, second, third, fourth)
}

#[cube]
fn decode_four(within: u32, between: u32, levels: &Levels) -> (u32, u32) {
    let (low, high) = (look_up(levels.low, within, between), look_up(levels.high, within, between));
    // Of each byte, the high half comes first.
    (permute(low, high, 0x4051u32), permute(low, high, 0x6273u32))
}

#[cube]
fn look_up(table: Chunk, within: u32, between: u32) -> u32 {
    let lower = permute(table.extract(0usize), table.extract(1usize), within);
    let upper = permute(table.extract(2usize), table.extract(3usize), within);
    permute(lower, upper, between)
}
