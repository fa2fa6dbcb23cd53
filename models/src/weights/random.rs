//! Weights that stand in for a model's own, to measure time and memory without a download.

use burn::tensor::{DType, Element, TensorData};
use half::{bf16, f16};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rlcore::Seed;

/// A tensor repeats after this many values. It is prime, so that rows still differ.
const PERIOD: usize = 262_139;

/// Qwen2.5's keys have biases far above their other values, which is hard on 16 bits.
const KEY_BIAS: f32 = 8.0;

/// Gains are near 1, and a matrix keeps the size of what it multiplies.
pub(super) fn tensor(seed: Seed, name: &str, shape: &[usize], dtype: DType) -> TensorData {
    let (middle, spread) = match shape {
        [_, inputs] => (0.0, (3.0 / *inputs as f32).sqrt()),
        _ if name.ends_with("k_proj.bias") => (0.0, KEY_BIAS),
        _ => (f32::from(name.ends_with(".weight")), 0.1),
    };
    let mut random = ChaCha8Rng::seed_from_u64(seed.child(name, 0).0);
    let values = std::iter::repeat_with(|| middle + spread * random.random_range(-1.0..1.0f32));
    match dtype {
        DType::BF16 => repeated(values.map(bf16::from_f32), shape),
        DType::F16 => repeated(values.map(f16::from_f32), shape),
        _ => repeated(values, shape),
    }
}

fn repeated<E: Element>(values: impl Iterator<Item = E>, shape: &[usize]) -> TensorData {
    let len = shape.iter().product();
    let mut all = Vec::with_capacity(len);
    all.extend(values.take(PERIOD.min(len)));
    while all.len() < len {
        all.extend_from_within(..PERIOD.min(len - all.len()));
    }
    TensorData::new(all, shape.to_vec())
}
