//! The matrix kernels at SmolLM2-135M's shapes, against burn's own product and the machine's peak.

use std::hint::black_box;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use burn::tensor::{DType, Device, Distribution, Tensor};
use criterion::{Criterion, Throughput};
use experiments as _;
use kernels::{LowRank, Nf4, Weight, on_all_cores};

/// Each product takes the next of this many bytes of weights, so that none is found in the cache.
const WEIGHT_BYTES: usize = 256 << 20;
const RANK: usize = 16;
/// Of the peak, for each of our products with more than 16 rows.
const LEAST_SHARE: f64 = 0.75;

/// Rows, inputs and outputs: decoding, learning, and one large square.
const SHAPES: [[usize; 3]; 7] = [
    [1, 576, 1536],
    [16, 576, 1536],
    [16, 576, 49152],
    [1280, 576, 576],
    [1280, 576, 1536],
    [1280, 1536, 576],
    [2048, 2048, 2048],
];

struct Bench {
    criterion: Criterion,
    /// Name, GFLOP/s, and the least share of the peak.
    rates: Vec<(String, f64, f64)>,
}

fn main() -> ExitCode {
    let criterion = Criterion::default().sample_size(10).warm_up_time(Duration::from_millis(200));
    let criterion = criterion.measurement_time(Duration::from_secs(1)).configure_from_args();
    let mut bench = Bench { criterion, rates: Vec::new() };
    let mut peak = kernels::peak_gflops();
    for [rows, inputs, outputs] in SHAPES {
        let random =
            |shape| Tensor::<2>::random(shape, Distribution::Uniform(-1.0, 1.0), &Device::flex());
        let (x, grad, dense) =
            (random([rows, inputs]), random([rows, outputs]), random([outputs, inputs]));
        let lora = LowRank { a: random([inputs, RANK]), b: random([RANK, outputs]), scale: 2.0 };
        let stored = dense.clone().cast(DType::BF16);
        let copies = WEIGHT_BYTES.div_ceil(2 * inputs * outputs);
        let weights: Vec<_> = (0..copies).map(|_| Weight::pack(stored.clone())).collect();
        let mut weights = weights.iter().cycle();
        let mut next = || weights.next().expect("a cycle has no end");

        let shape = format!("{rows}x{inputs}x{outputs}");
        let ours = (shape.as_str(), if rows > 16 { LEAST_SHARE } else { 0.0 });
        let (base, low) = (2 * rows * inputs * outputs, 2 * rows * RANK * (inputs + outputs));
        bench.time(ours, "frozen", base, || next().apply(&x, None));
        if outputs < 49152 {
            let quantized = Nf4::quantize(&stored.to_data());
            let packed: Vec<_> =
                (0..4 * copies).map(|_| Weight::pack_nf4(&quantized, &Device::flex())).collect();
            let mut packed = packed.iter().cycle();
            bench.time(ours, "frozen, NF4", base, || {
                packed.next().expect("a cycle has no end").apply(&x, None)
            });
            bench.time(ours, "with LoRA", base + low, || next().apply(&x, Some(&lora)));
        }
        if rows > 16 {
            let flop = base + 2 * low + 2 * rows * RANK * inputs;
            bench.time(ours, "backward", flop, || next().backward(&x, &lora, &grad).0);
        }
        bench.time((&shape, 0.0), "burn, f32, one thread", base, || {
            x.clone().matmul(dense.clone().transpose())
        });
    }
    peak = peak.max(kernels::peak_gflops());
    println!("\npeak of all cores ({}): {peak:.0} GFLOP/s", kernels::instruction_set());
    let mut met = true;
    for (name, rate, least_share) in bench.rates {
        println!("{name:<44} {rate:>5.0} GFLOP/s {:>4.0}% of peak", 100.0 * rate / peak);
        met &= rate >= least_share * peak;
    }
    if met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

impl Bench {
    /// Has criterion time `work`, and notes the median rate of its samples.
    fn time(
        &mut self,
        (shape, least_share): (&str, f64),
        name: &str,
        flop: usize,
        mut work: impl FnMut() -> Tensor<2> + Send,
    ) {
        let mut rates = Vec::new();
        let mut group = self.criterion.benchmark_group(shape);
        group.throughput(Throughput::Elements(flop as u64)).bench_function(name, |bencher| {
            bencher.iter_custom(|count| {
                let start = Instant::now();
                on_all_cores(|| (0..count).for_each(|_| drop(black_box(work()))));
                rates.push(flop as f64 * count as f64 / start.elapsed().as_secs_f64() / 1e9);
                start.elapsed()
            });
        });
        // The earlier ones are the warm-up.
        let mut rates = rates.split_off(rates.len().saturating_sub(10));
        rates.sort_by(f64::total_cmp);
        if let Some(&median) = rates.get(rates.len() / 2) {
            self.rates.push((format!("{shape} {name}"), median, least_share));
        }
    }
}
