//! Drawing a token from each row of logits, so that only tokens leave the device.
//!
//! Nothing is sorted: top-k and top-p each bisect for the least mass that they keep. So tokens that
//! tie at a cut are all kept.

use burn::backend::TensorMetadata;
use burn::tensor::DType;
use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;

use crate::buffer::{UNITS, arg, cube, cubes, empty};
use crate::reduce::{LOWEST, largest, total};

/// The bits of f32's infinity. Those of NaN are larger, once its sign is cleared.
const INFINITE: u32 = 0x7f80_0000;

/// `draws` holds each row's temperature, top-k, top-p and random number. Each row of the result is the
/// token and its log-probability, which is not finite if a logit was NaN or too large.
pub fn draw(logits: &CubeTensor, draws: &CubeTensor) -> CubeTensor {
    let ([rows, len], strides) = (logits.shape().dims(), logits.meta.strides());
    assert!(logits.dtype == DType::F32 && strides[1] == 1 && draws.meta.num_elements() == 4 * rows);
    let out = empty(logits, [rows, 2], DType::F32);
    let (client, stride) = (&logits.client, strides[0]);
    draw_tokens::launch(
        client,
        cubes(rows),
        cube(),
        arg(logits),
        arg(draws),
        arg(&out),
        rows,
        len,
        stride,
    );
    out
}

/// One row, whose likeliest token has a mass of 1.
#[derive(CubeType)]
struct Row {
    start: usize,
    len: usize,
    top: f32,
    inverse_temperature: f32,
}

/// A cube to each row.
#[cube(launch)]
fn draw_tokens(
    logits: &[f32],
    draws: &[f32],
    out: &mut [f32],
    rows: usize,
    len: usize,
    stride: usize,
) {
    if CUBE_POS >= rows {
        terminate!();
    }
    let (unit, start) = (UNIT_POS as usize, CUBE_POS * stride);
    let (temperature, top_k) = (draws[4 * CUBE_POS], draws[4 * CUBE_POS + 1]);
    let (top_p, uniform) = (draws[4 * CUBE_POS + 2], draws[4 * CUBE_POS + 3]);
    let (mut own_top, mut own_broken) = (LOWEST.runtime(), LOWEST.runtime());
    for token in range_stepped(unit, len, UNITS) {
        // By the bits, since a shader's comparisons may assume that there is no NaN.
        let bits = u32::reinterpret(logits[start + token]);
        if bits == INFINITE || (bits & 0x7fff_ffff) > INFINITE {
            own_broken = token as f32;
        }
        own_top = max(own_top, logits[start + token]);
    }
    let (top, broken, greedy) = (largest(own_top), largest(own_broken), temperature == 0.0f32);
    let row =
        Row { start, len, top, inverse_temperature: 1.0f32 / select(greedy, 1.0f32, temperature) };

    let mut floor = 0.0f32;
    if top_k > 0.0f32 && top_k < len as f32 && !greedy {
        floor = least_kept(logits, &row, top_k, true);
    }
    if top_p < 1.0f32 && !greedy {
        let wanted = top_p * held(logits, &row, floor, false);
        floor = max(floor, least_kept(logits, &row, wanted, false));
    }

    // Each unit sums a stretch of tokens, and one then walks to the point that was drawn.
    let (stretch, mut own_mass) = (len.div_ceil(UNITS), 0.0f32);
    let mut masses = Shared::<[f32]>::new_slice(UNITS);
    for token in min(len, unit * stretch)..min(len, (unit + 1) * stretch) {
        own_mass += kept(logits, &row, token, floor, greedy);
    }
    masses[unit] = own_mass;
    let sum = total(own_mass);
    if unit == 0 {
        let (mut point, mut found, mut rest) =
            (select(greedy, 0.0f32, uniform) * sum, 0usize, 0.0f32);
        for other in 0..UNITS {
            if masses[other] > 0.0f32 && point >= 0.0f32 {
                found = other;
                rest = point;
                point -= masses[other];
            }
        }
        let mut drawn = 0usize;
        for token in found * stretch..min(len, (found + 1) * stretch) {
            let mass = kept(logits, &row, token, floor, greedy);
            if mass > 0.0f32 && rest >= 0.0f32 {
                drawn = token;
                rest -= mass;
            }
        }
        let logprob = (logits[start + drawn] - top) * row.inverse_temperature - sum.ln();
        out[2 * CUBE_POS] = drawn as f32;
        out[2 * CUBE_POS + 1] = select(greedy, 0.0f32, logprob);
        if broken >= 0.0f32 {
            out[2 * CUBE_POS + 1] = logits[start + broken as usize];
        }
    }
}

/// A token's mass, or 0 if it is cut.
#[cube]
fn kept(logits: &[f32], row: &Row, token: usize, floor: f32, greedy: bool) -> f32 {
    let logit = logits[row.start + token];
    let mass = ((logit - row.top) * row.inverse_temperature).exp();
    select(mass >= floor && (!greedy || logit == row.top), mass, 0.0f32)
}

/// The mass of the tokens that have at least `floor`, or their number.
#[cube]
fn held(logits: &[f32], row: &Row, floor: f32, #[comptime] count: bool) -> f32 {
    let mut sum = 0.0f32;
    for token in range_stepped(UNIT_POS as usize, row.len, UNITS) {
        let mass = kept(logits, row, token, floor, false);
        sum += if count { f32::cast_from(mass > 0.0f32) } else { mass };
    }
    total(sum)
}

/// The highest floor at which [`held`] reaches `wanted`. Masses sort as their bits do, and are below 2.
#[cube]
fn least_kept(logits: &[f32], row: &Row, wanted: f32, #[comptime] count: bool) -> f32 {
    let mut bits = 0u32;
    for step in 0..30u32 {
        let higher = bits | (0x2000_0000u32 >> step);
        if held(logits, row, f32::reinterpret(higher), count) >= wanted {
            bits = higher;
        }
    }
    f32::reinterpret(bits)
}
