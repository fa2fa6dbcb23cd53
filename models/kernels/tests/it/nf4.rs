use burn::tensor::{Device, Tensor, TensorData};
use kernels::{NF4_LEVELS, NestedScales, Nf4};

use crate::{Random, values};

/// The format's definition, one value at a time.
pub fn dequantized(matrix: &Nf4) -> Tensor<2> {
    let codes = matrix
        .codes
        .iter()
        .flat_map(|byte| [byte >> 4, byte & 0xf])
        .take(matrix.shape[0] * matrix.shape[1]);
    let values =
        codes.enumerate().map(|(at, code)| NF4_LEVELS[usize::from(code)] * matrix.scales[at / 64]);
    Tensor::from_data(TensorData::new(values.collect(), matrix.shape), &Device::flex())
}

#[test]
fn every_value_gets_its_nearest_level_at_any_shape_and_size() {
    for seed in 0..200 {
        let mut random = Random::new(seed);
        let shape = [random.pick(&[1, 3, 33]), random.pick(&[1, 7, 63, 64, 65, 640])];
        let mut given = values(&random.tensor(shape));
        for block in given.chunks_mut(64) {
            let size = random.pick(&[0.0, 1e-30, 0.02, 1.0, 1e30, f32::MAX]);
            block.iter_mut().for_each(|value| *value *= size);
        }
        let quantized = Nf4::quantize(&TensorData::new(given.clone(), shape));
        assert_eq!(quantized.codes.len(), given.len().div_ceil(2));
        let found = values(&dequantized(&quantized));
        for ((given, found), scale) in given.chunks(64).zip(found.chunks(64)).zip(&quantized.scales)
        {
            assert_eq!(*scale, given.iter().fold(0.0, |most, value| value.abs().max(most)));
            for (given, found) in given.iter().zip(found) {
                let best = NF4_LEVELS
                    .iter()
                    .fold(f32::INFINITY, |best, level| best.min((level * scale - given).abs()));
                assert!((found - given).abs() <= best + 1e-6 * scale, "{given} became {found}");
            }
        }
    }
}

#[test]
fn double_quantisation_keeps_scales_close_and_equal_ones_exact() {
    for seed in 0..50 {
        let mut random = Random::new(seed);
        let (len, size) =
            (random.pick(&[1, 255, 256, 257, 1000]), random.pick(&[0.0, 1e-30, 0.05, 1e37]));
        assert_eq!(NestedScales::quantize(&vec![size; len]).values(), vec![size; len]);
        let scales: Vec<f32> =
            values(&random.tensor([len])).iter().map(|value| value.abs() * size).collect();
        let rounded = NestedScales::quantize(&scales).values();
        // Levels are at most 0.9 / 64 apart, and no scale is further than `size` from the mean.
        assert!(
            rounded.len() == len
                && rounded.iter().zip(&scales).all(|(a, b)| (a - b).abs() <= 0.0071 * size)
        );
    }
}

#[test]
fn a_nan_is_not_quantised_away() {
    let quantized = Nf4::quantize(&TensorData::new(vec![1.0, f32::NAN, 2.0], [1, 3]));
    assert!(quantized.with_nested_scales().scales[0].is_nan());
}
