//! Kernels over a whole adapter, which is one buffer of f32.

use burn::tensor::DType;
use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;

use crate::buffer::{Four, UNITS, arg, cube, cubes, elem, empty, spread, upload};
use crate::reduce::total;

/// The cubes that go over the adapter, and over each of its matrices.
const SUMMING_CUBES: usize = 512;
const MATRIX_CUBES: u32 = 32;

/// Where a matrix stands in a buffer.
#[derive(Clone, Copy)]
pub struct Strided {
    /// Its first value.
    pub start: usize,
    /// From one row to the next, and from one column to the next.
    pub strides: [usize; 2],
}

/// A copy of one of LoRA's factors, with a row for each feature and a column for each rank.
#[derive(Clone, Copy)]
pub struct FactorCopy {
    /// Its rows.
    pub features: usize,
    /// In the adapter.
    pub from: Strided,
    /// In the copy.
    pub to: Strided,
}

/// The norms of some pieces that make up `values`, whose length is a multiple of 4.
pub fn partial_norms(values: &CubeTensor) -> CubeTensor {
    let len = values.meta.num_elements() / 4;
    let count = len.div_ceil(UNITS).min(SUMMING_CUBES);
    let norms = empty(values, [count], DType::F32);
    add_squares::launch(&values.client, cubes(count), cube(), arg(values), arg(&norms), len);
    norms
}

/// One update in place. `numbers` are named as the kernel's last arguments are.
pub fn adamw(
    [weights, mean, variance]: [&CubeTensor; 3],
    gradient: &CubeTensor,
    numbers: [f32; 8],
) {
    let len = weights.meta.num_elements();
    assert!([mean, variance, gradient].iter().all(|other| other.meta.num_elements() == len));
    let [beta1, gain1, beta2, gain2, variance_bias, epsilon, rate, decay] = numbers;
    adamw_update::launch(
        &weights.client,
        spread(len / 4),
        cube(),
        arg(weights),
        arg(mean),
        arg(variance),
        arg(gradient),
        len / 4,
        beta1,
        gain1,
        beta2,
        gain2,
        variance_bias,
        epsilon,
        rate,
        decay,
    );
}

/// A buffer of `len` values of `dtype` that holds these copies. Each has `columns`, zeros past `rank`.
pub fn rearrange(
    values: &CubeTensor,
    moves: &[FactorCopy],
    [rank, columns]: [usize; 2],
    (len, dtype): (usize, DType),
) -> CubeTensor {
    let numbers = moves.iter().flat_map(|&FactorCopy { features, from, to }| {
        let [from_row, from_column] = from.strides;
        let [to_row, to_column] = to.strides;
        assert!(to.start + (features - 1) * to_row + (columns - 1) * to_column < len);
        [features, from.start, from_row, from_column, to.start, to_row, to_column]
    });
    let table = upload(values, &Vec::from_iter(numbers.map(|number| number as u32)), DType::U32);
    let out = empty(values, [len], dtype);
    move_factors::launch(
        &values.client,
        CubeCount::Static(moves.len() as u32, MATRIX_CUBES, 1),
        cube(),
        arg(values),
        arg(&table),
        arg(&out),
        rank,
        columns,
        elem(&out),
    );
    out
}

#[cube(launch)]
fn add_squares(values: &[Four<f32>], norms: &mut [f32], len: usize) {
    let mut squares = Four::<f32>::new(0.0f32);
    for at in range_stepped(ABSOLUTE_POS, len, CUBE_COUNT * UNITS) {
        squares += values[at] * values[at];
    }
    let own = squares.extract(0usize) + squares.extract(1usize);
    let sum = total(own + squares.extract(2usize) + squares.extract(3usize));
    if UNIT_POS == 0 {
        norms[CUBE_POS] = sum.sqrt();
    }
}

#[cube(launch)]
fn adamw_update(
    weights: &mut [Four<f32>],
    mean: &mut [Four<f32>],
    variance: &mut [Four<f32>],
    gradient: &[Four<f32>],
    len: usize,
    beta1: f32,
    gain1: f32,
    beta2: f32,
    gain2: f32,
    variance_bias: f32,
    epsilon: f32,
    rate: f32,
    decay: f32,
) {
    let at = ABSOLUTE_POS;
    if at < len {
        let slope = gradient[at];
        let first = mean[at] * Vector::new(beta1) + slope * Vector::new(gain1);
        let second = variance[at] * Vector::new(beta2) + slope * slope * Vector::new(gain2);
        let spread = (second / Vector::new(variance_bias)).sqrt() + Vector::new(epsilon);
        weights[at] = weights[at] * Vector::new(decay) - first * Vector::new(rate) / spread;
        mean[at] = first;
        variance[at] = second;
    }
}

/// A line of cubes to each matrix.
#[cube(launch)]
fn move_factors<F: Float>(
    values: &[f32],
    table: &[u32],
    out: &mut [F],
    rank: usize,
    columns: usize,
    #[define(F)] _type: ElemType,
) {
    let (entry, first) = (7 * CUBE_POS_X as usize, CUBE_POS_Y as usize * UNITS + UNIT_POS as usize);
    let len = table[entry] as usize * columns;
    for at in range_stepped(first, len, MATRIX_CUBES as usize * UNITS) {
        let (feature, column, mut value) = (at / columns, at % columns, 0.0f32);
        if column < rank {
            value = values[index(table, entry + 1, feature, column)];
        }
        out[index(table, entry + 4, feature, column)] = F::cast_from(value);
    }
}

#[cube]
fn index(table: &[u32], at: usize, row: usize, column: usize) -> usize {
    table[at] as usize + row * table[at + 1] as usize + column * table[at + 2] as usize
}
