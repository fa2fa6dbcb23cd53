//! Arithmetic that the compiler can vectorise, in an order that no vector width changes.

const LANES: usize = 16;

/// `e^x`, to about 1e-7 of its value; 0 below -87. NaN stays NaN.
#[inline(always)]
pub(super) fn exp(x: f32) -> f32 {
    let (rest, scale) = reduced(x);
    series(rest) * scale
}

/// Replaces each value by `exp(argument(value))`. In two passes over a few values, the chains of
/// operations are short enough for the CPU to overlap them.
#[inline(always)]
pub(super) fn exp_all(values: &mut [f32], argument: impl Fn(f32) -> f32) {
    let mut scales = [0.0; 256];
    for values in values.chunks_mut(scales.len()) {
        for (value, scale) in values.iter_mut().zip(&mut scales) {
            (*value, *scale) = reduced(argument(*value));
        }
        for (value, scale) in values.iter_mut().zip(&scales) {
            *value = series(*value) * scale;
        }
    }
}

/// A small number, and the power of two that turns its `exp` into that of `x`.
#[inline(always)]
fn reduced(x: f32) -> (f32, f32) {
    // Adding 1.5 * 2^23 rounds to a whole number, and leaves it in the low bits.
    const ROUND: f32 = 12_582_912.0;
    // ln 2 in two parts, the first so short that its multiples are exact.
    const LN_2: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];
    let bounded = x.clamp(-87.0, 88.0);
    let shifted = bounded * std::f32::consts::LOG2_E + ROUND;
    let power = shifted - ROUND;
    let scale = f32::from_bits(shifted.to_bits().wrapping_add(127) << 23);
    (bounded - power * LN_2[0] - power * LN_2[1], if x < -87.0 { 0.0 } else { scale })
}

/// Taylor's series of `e^x`, in pairs of terms, since one long chain would leave the CPU waiting.
#[inline(always)]
fn series(x: f32) -> f32 {
    let (square, pair) = (x * x, |low: f32, high: f32| 1.0 / low + x * (1.0 / high));
    let higher = pair(2.0, 6.0) + square * (pair(24.0, 120.0) + square * pair(720.0, 5040.0));
    1.0 + (x + square * higher)
}

#[inline(always)]
pub(super) fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + exp(-x))
}

/// The largest value that is not NaN.
#[inline(always)]
pub(super) fn max(values: &[f32]) -> f32 {
    let larger = |a: f32, b: f32| if b > a { b } else { a };
    reduce(values, values, f32::NEG_INFINITY, |value, _| value, larger)
}

#[inline(always)]
pub(super) fn sum(values: &[f32]) -> f32 {
    reduce(values, values, 0.0, |value, _| value, |a, b| a + b)
}

#[inline(always)]
pub(super) fn dot(a: &[f32], b: &[f32]) -> f32 {
    reduce(a, b, 0.0, |a, b| a * b, |a, b| a + b)
}

/// Replaces `values` by the softmax of `scale * values`.
#[inline(always)]
pub(super) fn softmax(values: &mut [f32], scale: f32) {
    let top = max(values);
    exp_all(values, |value| (value - top) * scale);
    let share = 1.0 / sum(values);
    for value in values {
        *value *= share;
    }
}

#[inline(always)]
fn reduce(
    a: &[f32],
    b: &[f32],
    start: f32,
    term: impl Fn(f32, f32) -> f32,
    join: impl Fn(f32, f32) -> f32,
) -> f32 {
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
    let mut lanes = [start; LANES];
    for (a, b) in a.iter().zip(b) {
        for lane in 0..LANES {
            lanes[lane] = join(lanes[lane], term(a[lane], b[lane]));
        }
    }
    // Hidden from the optimiser, which would otherwise narrow the loop above to suit the one below.
    let mut lanes = std::hint::black_box(lanes);
    for width in [8, 4, 2, 1] {
        for lane in 0..width {
            lanes[lane] = join(lanes[lane], lanes[lane + width]);
        }
    }
    a_rest.iter().zip(b_rest).fold(lanes[0], |total, (a, b)| join(total, term(*a, *b)))
}

#[cfg(test)]
mod tests {
    use super::exp;

    #[test]
    fn exp_is_close_over_its_whole_range() {
        for step in -87_000..88_000 {
            let x = step as f32 / 1000.0;
            let error = (f64::from(exp(x)) / f64::from(x).exp() - 1.0).abs();
            assert!(error < 2e-7, "exp({x}) is off by {error}");
        }
        assert_eq!((exp(0.0), exp(-100.0), exp(f32::NEG_INFINITY)), (1.0, 0.0, 0.0));
        assert!(exp(f32::NAN).is_nan());
    }
}
