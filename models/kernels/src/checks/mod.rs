//! Every kernel on a GPU against the CPU's, on the same seeded inputs.
//!
//! The shapes are odd where a kernel allows that, and large enough to need several cubes, tiles and
//! pieces.

mod layers;
mod portable;
mod timing;

use burn::tensor::{DType, Tensor, TensorData};

pub use self::timing::{Timing, Workload, bandwidth, profile};
use crate::{DeviceError, NF4_BLOCK, Nf4, Processor, read};

/// One comparison.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Check {
    /// What was compared.
    pub name: &'static str,
    /// The largest difference in any result, as a share of that result's largest value.
    pub gap: Result<f32, DeviceError>,
}

/// Makes the same inputs for either side: values that the GPU's type holds exactly.
struct Inputs<'a> {
    on: &'a Processor,
    rounding: DType,
    state: u64,
}

type Results = Result<Vec<Vec<f32>>, DeviceError>;
/// A name, and how to get the results.
type Case = (&'static str, fn(&mut Inputs) -> Results);

/// Lazily runs each comparison whose name contains `part`. The tensor-core kernels are included if
/// the GPU supports them.
pub fn against_cpu<'a>(gpu: &Processor, part: &'a str) -> impl Iterator<Item = Check> + use<'a> {
    let tensor_cores = gpu.clone().with_tensor_cores_for([NF4_BLOCK; 2], layers::HEADS_7B);
    let layers = layers::CASES
        .map(|case| tensor_cores.uses_tensor_cores().then(|| (case, tensor_cores.clone())));
    let cases = portable::CASES.map(|case| (case, gpu.clone())).into_iter();
    let cases = cases.chain(layers.into_iter().flatten());
    cases.filter(move |((name, _), _)| name.contains(part)).map(|((name, case), gpu)| {
        // In a pass each buffer is an allocation of its own, so a sanitizer sees any overrun.
        let run =
            |on: &Processor| on.pass(|| case(&mut Inputs { on, rounding: gpu.dtype(), state: 1 }));
        let gap = run(&gpu).and_then(|found| {
            let expected = run(&Processor::cpu())?;
            Ok(found.iter().zip(&expected).map(|(a, b)| gap(a, b)).fold(0.0, f32::max))
        });
        Check { name, gap }
    })
}

/// Four rounding errors of the activations' type. In f32, tensor cores round their inputs as f16
/// does.
pub fn tolerance(gpu: &Processor) -> f32 {
    match gpu.dtype() {
        DType::BF16 => 4.0 / 256.0,
        DType::F32 if !gpu.holds(DType::BF16) => 2e-5,
        _ => 4.0 / 2048.0,
    }
}

/// The largest difference as a share of the largest expected value; infinite if anything is amiss.
pub fn gap(found: &[f32], expected: &[f32]) -> f32 {
    if found.len() != expected.len() || !found.iter().chain(expected).all(|value| value.is_finite())
    {
        return f32::INFINITY;
    }
    let largest = expected.iter().fold(f32::MIN_POSITIVE, |peak, value| peak.max(value.abs()));
    found.iter().zip(expected).fold(0.0, |peak, (a, b)| peak.max((a - b).abs() / largest))
}

impl Inputs<'_> {
    fn next(&mut self) -> u64 {
        self.state = self.state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        self.state
    }

    /// From -1 to 1.
    fn values(&mut self, len: usize) -> Vec<f32> {
        let rounding = self.rounding;
        repeated(len, || {
            let value = (self.next() >> 40) as f32 / (1 << 23) as f32 - 1.0;
            match rounding {
                DType::BF16 => half::bf16::from_f32(value).to_f32(),
                DType::F16 => half::f16::from_f32(value).to_f32(),
                _ => value,
            }
        })
    }

    fn data<const D: usize>(&mut self, shape: [usize; D]) -> TensorData {
        TensorData::new(self.values(shape.iter().product()), shape)
    }

    fn floats<const D: usize>(&mut self, shape: [usize; D]) -> Tensor<D> {
        self.on.upload(self.data(shape), DType::F32)
    }

    fn rows(&mut self, shape: [usize; 2]) -> Tensor<2> {
        self.on.upload(self.data(shape), self.on.dtype())
    }

    /// Any codes, and scales of up to `size`.
    fn nf4(&mut self, shape: [usize; 2], size: f32) -> Nf4 {
        let len = shape[0] * shape[1];
        let codes = repeated(len / 2, || (self.next() >> 56) as u8);
        let scales = self.values(len / NF4_BLOCK).into_iter().map(|value| value.abs() * size);
        Nf4 { shape, codes, scales: scales.collect() }
    }
}

/// Large inputs repeat after a prime number of values, so that rows still differ.
fn repeated<T: Copy>(len: usize, next: impl FnMut() -> T) -> Vec<T> {
    const PERIOD: usize = 1_000_003;
    let period = Vec::from_iter(std::iter::repeat_with(next).take(PERIOD.min(len)));
    let mut all = period.repeat(len.div_ceil(PERIOD));
    all.truncate(len);
    all
}

fn results<'a>(tensors: impl IntoIterator<Item = &'a Tensor<2>>) -> Results {
    tensors.into_iter().map(read).collect()
}
