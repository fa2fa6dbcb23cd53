//! Operations on a whole adapter.

use rayon::prelude::*;

use crate::AdamStep;

/// Values that one task takes. It is fixed, so that sums do not depend on the number of threads.
const PIECE: usize = 1 << 16;

pub(super) fn partial_norms(values: &[f32]) -> Vec<f32> {
    let norm =
        |piece: &[f32]| piece.iter().map(|value| f64::from(*value).powi(2)).sum::<f64>().sqrt();
    values.par_chunks(PIECE).map(|piece| norm(piece) as f32).collect()
}

pub(super) fn adamw([weights, mean, variance]: [&mut [f32]; 3], gradient: &[f32], step: &AdamStep) {
    let AdamStep { betas, gains, variance_bias, epsilon, rate, decay } = *step;
    let all = (weights, mean, variance, gradient).into_par_iter().with_min_len(PIECE);
    all.for_each(|(weight, mean, variance, slope)| {
        *mean = *mean * betas[0] + slope * gains[0];
        *variance = *variance * betas[1] + slope * slope * gains[1];
        *weight = *weight * decay - *mean * rate / ((*variance / variance_bias).sqrt() + epsilon);
    });
}
