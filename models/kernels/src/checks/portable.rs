//! The portable kernels, one by one.

use burn::tensor::{DType, Tensor, TensorData};

use super::layers::HEADS_7B;
use super::{Case, Inputs, Results, results};
use crate::{Draw, Heads, KvCache, Layout, LowRank, Nf4, PAGE, Page, Run, Targets, Weight};

pub(super) const CASES: [Case; 11] = [
    ("dequantise", dequantize),
    ("decoding product, NF4", |inputs| thin_products(inputs, true)),
    ("decoding product, dense", |inputs| thin_products(inputs, false)),
    ("product and gradients, NF4", |inputs| product(inputs, true)),
    ("product and gradients, dense", |inputs| product(inputs, false)),
    ("norm, RoPE, SwiGLU and gradients", row_operations),
    ("attention and gradients", attention),
    ("paged attention", |inputs| paged_attention(inputs, Heads { queries: 6, keys: 2, size: 64 })),
    ("paged attention, the 7B's heads", |inputs| paged_attention(inputs, HEADS_7B)),
    ("log-probs, entropy and gradients", scores),
    ("sampling", sampling),
];

impl Inputs<'_> {
    fn weight(&mut self, shape: [usize; 2], nf4: bool) -> Weight {
        if nf4 {
            Weight::pack_nf4(&Nf4::quantize(&self.data(shape)), &self.on.device)
        } else {
            Weight::pack(self.rows(shape))
        }
    }

    fn update(&mut self, weight: &Weight) -> LowRank {
        let [outputs, inputs] = weight.shape();
        LowRank { a: self.floats([inputs, 16]), b: self.floats([16, outputs]), scale: 0.3 }
    }

    fn qkv(&mut self, rows: usize, heads: Heads) -> [Tensor<2>; 3] {
        [heads.queries, heads.keys, heads.keys]
            .map(|count| self.rows([rows, count * heads.size]) * 2.0)
    }
}

/// Blocks cross the ends of rows, and the last word is not full.
fn dequantize(inputs: &mut Inputs) -> Results {
    let identity = (0..35 * 35).map(|at| f32::from(at % 36 == 0)).collect();
    let identity = inputs.on.upload(TensorData::new(identity, [35, 35]), inputs.on.dtype());
    results([&inputs.weight([67, 35], true).apply(&identity, None)])
}

fn thin_products(inputs: &mut Inputs, nf4: bool) -> Results {
    let mut found = Vec::new();
    for (rows, shape) in [(1, [517, 1096]), (3, [33, 72]), (13, [33, 520]), (27, [515, 520])] {
        let (weight, x) = (inputs.weight(shape, nf4), inputs.rows([rows, shape[1]]));
        found.push(weight.apply(&x, Some(&inputs.update(&weight))));
        found.extend((rows == 1).then(|| weight.logits(&x)));
    }
    results(&found)
}

fn product(inputs: &mut Inputs, nf4: bool) -> Results {
    let weight = inputs.weight([320, 192], nf4);
    let x = inputs.rows([75, 192]);
    let update = inputs.update(&weight);
    let grad = inputs.rows([75, 320]);
    let (grad_x, grad_update) = weight.backward(&x, &update, &grad);
    // This one is large enough for the larger tiles.
    let large = inputs.weight([1304, 72], nf4).apply(&inputs.rows([1290, 72]), None);
    results([&large, &weight.apply(&x, Some(&update)), &grad_x, &grad_update.a, &grad_update.b])
}

fn row_operations(inputs: &mut Inputs) -> Results {
    let mut found = Vec::new();
    for (rows, heads, size) in [(7, 3, 18), (40, 1, 1000)] {
        let [x, up, grad] = [(); 3].map(|()| inputs.rows([rows, heads * size]));
        let (gain, angles) = (inputs.floats([size]), inputs.floats([rows, size]));
        found.push(crate::in_chunks(x.clone(), 3, |_, x| crate::rms_norm(&x, &gain, 0.01)));
        found.push(crate::rms_norm_backward(&x, &gain, 0.01, &grad));
        found.extend([crate::rope(&x, &angles), crate::rope_backward(&grad, &angles)]);
        for gate in [x.clone() * 4.0, x * 256.0] {
            found.push(crate::swiglu(&gate, &up));
            found.extend(crate::swiglu_backward(&gate, &up, &grad));
        }
    }
    results(&found)
}

fn attention(inputs: &mut Inputs) -> Results {
    let heads = Heads { queries: 6, keys: 2, size: 64 };
    let layout = Layout::tree([(70, None), (1, Some(0)), (200, Some(0)), (33, Some(1)), (5, None)]);
    let (layout, rows) = (layout.in_pieces_of(48), 309);
    let (qkv, grad) = (inputs.qkv(rows, heads), inputs.rows([rows, heads.queries * heads.size]));
    let gradients = crate::attention_backward(qkv.each_ref(), heads, &layout, &grad);
    results(gradients.iter().chain([&crate::attention(qkv.each_ref(), heads, &layout)]))
}

/// Three sequences decode after a prompt that two of them share, up to the middle of a page.
fn paged_attention(inputs: &mut Inputs, heads: Heads) -> Results {
    let page = |index: usize, filled: usize| Page { index, filled };
    let prompt: Vec<_> = (0..9).map(|at| page(8 - at, if at == 8 { 7 } else { PAGE })).collect();
    let mut cache = KvCache::new(heads);
    let layout =
        Layout::new(vec![Run { len: 8 * PAGE + 7, pages: prompt.clone() }]).in_pieces_of(48);
    let mut found = vec![cache.attend(inputs.qkv(8 * PAGE + 7, heads).each_ref(), &layout)];
    for filled in 1..3 {
        let runs = [(&prompt[..], 9), (&prompt[..], 12), (&[], 10)]
            .map(|(shared, own)| Run { len: 1, pages: [shared, &[page(own, filled)]].concat() });
        found.push(cache.attend(inputs.qkv(3, heads).each_ref(), &Layout::new(runs.into())));
    }
    results(&found)
}

fn scores(inputs: &mut Inputs) -> Results {
    let (weight, x) = (inputs.weight([1000, 64], false), inputs.rows([75, 64]));
    let tokens = (0..75).map(|row| (999 + row * 37) % 1000).collect();
    let targets = Targets { tokens, temperature: 0.7, piece: 32 };
    let scores = weight.scores(&x, &targets);
    results([&scores, &weight.scores_backward(&x, &targets, &scores, &inputs.floats([75, 3]))])
}

/// A token that differs counts as a gap of 1 or more.
fn sampling(inputs: &mut Inputs) -> Results {
    inputs.rounding = DType::F32;
    let ways = [(1.0, 0, 1.0), (0.0, 0, 1.0), (0.6, 40, 1.0), (1.3, 0, 0.8), (1.0, 100, 0.5)];
    let draws = ways.repeat(4).into_iter().zip(inputs.values(20));
    let draws: Vec<_> = draws
        .map(|((temperature, top_k, top_p), value)| Draw {
            temperature,
            top_k,
            top_p,
            uniform: f64::from(value.abs()),
        })
        .collect();
    let drawn = crate::sample(&(inputs.floats([20, 3001]) * 16.0), &draws)?;
    let mut broken = inputs.values(3 * 300);
    (broken[7], broken[599], broken[600]) = (f32::NAN, f32::INFINITY, f32::NEG_INFINITY);
    let broken = crate::sample(
        &inputs.on.upload(TensorData::new(broken, [3, 300]), DType::F32),
        &draws[..3],
    )?;
    Ok(vec![
        drawn
            .iter()
            .flat_map(|(token, _)| (0..12).map(move |bit| (token >> bit & 1) as f32))
            .collect(),
        drawn.iter().map(|(_, logprob)| *logprob).collect(),
        broken.iter().map(|(_, logprob)| f32::from(logprob.is_finite())).collect(),
    ])
}
