use burn::tensor::activation::silu;
use burn::tensor::{Device, Tensor};
use kernels::Draw;

use crate::{Random, assert_close, assert_tracked, differentiate};

#[test]
fn norm_rope_swiglu_and_their_gradients() {
    for seed in 0..12 {
        let mut random = Random::new(seed);
        let (rows, heads, size) =
            (random.pick(&[1, 400]), random.pick(&[1, 3]), random.pick(&[2, 18, 64]));
        let [x, up, grad] = [(); 3].map(|()| random.tensor([rows, heads * size]));
        let by_head = |x: Tensor<2>| x.reshape([rows, heads, size]);

        let gain = random.tensor([size]);
        let (expected, [grad_x]) = differentiate([&x], &grad, |[x]| {
            let root = (by_head(x.clone() * x.clone()).mean_dim(2) + 0.01).sqrt();
            (by_head(x) / root * gain.clone().unsqueeze()).flatten(1, 2)
        });
        assert_close(&kernels::rms_norm(&x, &gain, 0.01), &expected);
        assert_close(&kernels::rms_norm_backward(&x, &gain, 0.01, &grad), &grad_x);
        assert_tracked([&x], &grad, |[x]| kernels::rms_norm(&x, &gain, 0.01), [&grad_x]);
        assert_close(
            &kernels::in_chunks(x.clone(), 7, |_, x| kernels::rms_norm(&x, &gain, 0.01)),
            &expected,
        );

        let angles = random.tensor([rows, size]);
        let (expected, [grad_x]) = differentiate([&x], &grad, |[x]| {
            let halves =
                |x: Tensor<3>| [0, size / 2].map(|start| x.clone().narrow(2, start, size / 2));
            let ([a, b], [cos, sin]) =
                (halves(by_head(x)), halves(angles.clone().unsqueeze_dim(1)));
            let first = a.clone() * cos.clone() - b.clone() * sin.clone();
            Tensor::cat(vec![first, b * cos + a * sin], 2).flatten(1, 2)
        });
        assert_close(&kernels::rope(&x, &angles), &expected);
        assert_close(&kernels::rope_backward(&grad, &angles), &grad_x);
        assert_tracked([&x], &grad, |[x]| kernels::rope(&x, &angles), [&grad_x]);

        let gate = x * random.pick(&[1.0, 200.0]);
        let (expected, gradients) =
            differentiate([&gate, &up], &grad, |[gate, up]| silu(gate) * up);
        assert_close(&kernels::swiglu(&gate, &up), &expected);
        assert_tracked(
            [&gate, &up],
            &grad,
            |[gate, up]| kernels::swiglu(&gate, &up),
            gradients.each_ref(),
        );
        kernels::swiglu_backward(&gate, &up, &grad)
            .iter()
            .zip(&gradients)
            .for_each(|(a, b)| assert_close(a, b));
    }
}

#[test]
fn a_draw_never_takes_an_impossible_token_and_reports_broken_logits() {
    let draw = |logits: [f32; 4], top_p: f64, uniform: f64| {
        let logits = Tensor::from_floats([logits], &Device::flex());
        kernels::sample(&logits, &[Draw { temperature: 1.0, top_k: 0, top_p, uniform }]).unwrap()[0]
    };
    for top_p in [1.0, 0.9] {
        let ends = [0.0, 1.0 - f64::EPSILON]
            .map(|uniform| draw([-500.0, 0.0, 0.0, f32::NEG_INFINITY], top_p, uniform));
        assert_eq!(ends, [(1, 0.5f32.ln()), (2, 0.5f32.ln())]);
        assert!(
            [f32::NAN, f32::INFINITY]
                .iter()
                .all(|bad| draw([0.0, *bad, 0.0, 0.0], top_p, 0.5).1.is_nan())
        );
    }
}
