use burn::tensor::activation::log_softmax;
use burn::tensor::{DType, Device, Int, Tensor};
use kernels::{LowRank, Nf4, Targets, Weight};

use crate::{Random, assert_close, assert_tracked, differentiate, values};

/// A packed weight, and the same values in f32.
fn weight(random: &mut Random, shape: [usize; 2]) -> (Weight, Tensor<2>) {
    let stored = random.tensor(shape).cast(random.pick(&[DType::BF16, DType::F16, DType::F32]));
    if random.pick(&[true, false]) {
        let quantized = Nf4::quantize(&stored.into_data()).with_nested_scales();
        return (
            Weight::pack_nf4(&quantized, &Device::flex()),
            crate::nf4::dequantized(&quantized),
        );
    }
    (Weight::pack(stored.clone()), stored.cast(DType::F32))
}

#[test]
fn products_and_their_gradients() {
    for seed in 0..120 {
        let mut random = Random::new(seed);
        let rows = random.pick(&[1, 2, 4, 7, 12, 13, 25, 250]);
        let [inputs, outputs] =
            [(); 2].map(|()| random.pick(&[1, 5, 16, 31, 32, 48, 100, 700, 768]));
        let rank = random.pick(&[1, 4, 16, 17, 64]);
        let (weight, dense) = weight(&mut random, [outputs, inputs]);
        let (x, grad) = (random.tensor([rows, inputs]), random.tensor([rows, outputs]));
        let lora = LowRank {
            a: random.tensor([inputs, rank]),
            b: random.tensor([rank, outputs]),
            scale: 0.3,
        };

        assert_close(&weight.apply(&x, None), &x.clone().matmul(dense.clone().transpose()));
        assert_eq!(
            values(&weight.rows(&[outputs as u32 - 1])),
            values(&dense.clone().narrow(0, outputs - 1, 1))
        );
        let (expected, [grad_x, grad_a, grad_b]) =
            differentiate([&x, &lora.a, &lora.b], &grad, |[x, a, b]| {
                x.clone().matmul(dense.clone().transpose()) + x.matmul(a).matmul(b) * 0.3
            });
        let whole = weight.apply(&x, Some(&lora));
        assert_close(&whole, &expected);
        let adapted =
            |[x, a, b]: [Tensor<2>; 3]| weight.apply(&x, Some(&LowRank { a, b, scale: 0.3 }));
        assert_tracked([&x, &lora.a, &lora.b], &grad, adapted, [&grad_x, &grad_a, &grad_b]);
        assert_tracked([&x], &grad, |[x]| weight.apply(&x, None), [&grad.clone().matmul(dense)]);
        let (found, grad_lora) = weight.backward(&x, &lora, &grad);
        [(found, grad_x), (grad_lora.a, grad_a), (grad_lora.b, grad_b)]
            .iter()
            .for_each(|(a, b)| assert_close(a, b));

        let last = |tensor: Tensor<2>| tensor.narrow(0, rows - 1, 1);
        assert_eq!(
            values(&weight.apply(&last(x), Some(&lora))),
            values(&last(whole)),
            "a row must not feel its batch"
        );
    }
}

#[test]
fn scores_and_their_gradients() {
    for seed in 0..20 {
        let mut random = Random::new(seed);
        let (rows, inputs) = (random.pick(&[1, 5, 300]), random.pick(&[7, 64]));
        let (vocabulary, temperature) =
            (random.pick(&[2, 128, 129, 1000]), random.pick(&[0.1, 1.0, 1.7]));
        let (weight, dense) = weight(&mut random, [vocabulary, inputs]);
        let targets: Vec<u32> =
            (0..rows).map(|row| ((vocabulary - 1 + row * 37) % vocabulary) as u32).collect();
        let (x, grad) = (random.tensor([rows, inputs]), random.tensor([rows, 3]));
        let (expected, [grad_x]) = differentiate([&x], &grad, |[x]| {
            let logits = x.matmul(dense.transpose()) / temperature;
            let all = log_softmax(logits.clone(), 1);
            let picks =
                Tensor::<1, Int>::from_data(targets.as_slice(), &Device::flex()).unsqueeze_dim(1);
            let [logprob, logit] =
                [&all, &logits].map(|rows| rows.clone().gather(1, picks.clone()));
            Tensor::cat(
                vec![logprob.clone(), -(all.clone().exp() * all).sum_dim(1), logit - logprob],
                1,
            )
        });
        let targets = Targets { tokens: targets, temperature, piece: 16 };
        let scores = weight.scores(&x, &targets);
        for column in 0..3 {
            assert_close(
                &scores.clone().narrow(1, column, 1),
                &expected.clone().narrow(1, column, 1),
            );
        }
        assert_close(&weight.scores_backward(&x, &targets, &scores, &grad), &grad_x);
        assert_tracked([&x], &grad, |[x]| weight.scores(&x, &targets), [&grad_x]);
    }
}
