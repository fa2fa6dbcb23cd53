//! Every kernel against burn's plain operations and their automatic gradients, on seeded shapes.

mod attention;
mod linear;
mod nf4;
mod parameters;
mod rows;

use std::process::Command;

use burn::tensor::{Device, Tensor, TensorData};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

struct Random(ChaCha8Rng);

impl Random {
    fn new(seed: u64) -> Self {
        Self(ChaCha8Rng::seed_from_u64(seed))
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.0.random_range(0..choices.len())]
    }

    fn tensor<const D: usize>(&mut self, shape: [usize; D]) -> Tensor<D> {
        let values = (0..shape.iter().product()).map(|_| self.0.random_range(-1.0f32..1.0));
        Tensor::from_data(TensorData::new(values.collect(), shape), &Device::flex())
    }
}

fn values<const D: usize>(tensor: &Tensor<D>) -> Vec<f32> {
    tensor.try_to_vec_as().unwrap()
}

#[track_caller]
fn assert_close<const D: usize>(found: &Tensor<D>, expected: &Tensor<D>) {
    assert_eq!(found.dims(), expected.dims());
    let (found, expected) = (values(found), values(expected));
    let scale = expected.iter().fold(1.0f32, |most, value| most.max(value.abs()));
    for (found, expected) in found.iter().zip(expected) {
        assert!((found - expected).abs() <= 2e-5 * scale, "{found} against {expected}");
    }
}

/// What `plain` gives, and the gradient of each input when `grad` flows back into that.
fn differentiate<const N: usize>(
    inputs: [&Tensor<2>; N],
    grad: &Tensor<2>,
    plain: impl FnOnce([Tensor<2>; N]) -> Tensor<2>,
) -> (Tensor<2>, [Tensor<2>; N]) {
    let leaves = inputs.map(|input| input.clone().autodiff().require_grad());
    let output = plain(leaves.clone());
    let gradients = (output.clone() * grad.clone()).sum().backward();
    (output.without_autodiff(), leaves.map(|leaf| leaf.grad(&gradients).unwrap()))
}

/// Fails unless burn's autodiff finds these gradients through our own operation.
#[track_caller]
fn assert_tracked<const N: usize>(
    inputs: [&Tensor<2>; N],
    grad: &Tensor<2>,
    fused: impl FnOnce([Tensor<2>; N]) -> Tensor<2>,
    expected: [&Tensor<2>; N],
) {
    for (found, expected) in differentiate(inputs, grad, fused).1.iter().zip(expected) {
        assert_close(found, expected);
    }
}

/// The instruction set is chosen once in a process, so each needs a process of its own.
#[test]
fn weaker_instruction_sets_pass_too() {
    if let Ok(wanted) = std::env::var("TEMPER_SIMD") {
        // A CPU without AVX2 has nothing between the two.
        return assert!([wanted.as_str(), "portable"].contains(&kernels::instruction_set()));
    }
    for (set, threads) in [("portable", "1"), ("avx2", "5")] {
        let mut tests = Command::new(std::env::current_exe().unwrap());
        let output =
            tests.env("TEMPER_SIMD", set).env("RAYON_NUM_THREADS", threads).output().unwrap();
        assert!(output.status.success(), "{set}: {}", String::from_utf8_lossy(&output.stdout));
    }
}
