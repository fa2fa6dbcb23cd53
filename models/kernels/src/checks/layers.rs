//! The layers that a model is built from, on the tensor cores' kernels.

use burn::tensor::{DType, Tensor, TensorData};

use super::{Case, Inputs, Results, results};
use crate::{
    Heads, KvCache, Layout, Linear, Norm, PAGE, Page, Parameters, Part, Placement, Projections,
    Run, SelfAttention, Stored, Targets, Update,
};

/// Qwen2.5-7B's. Heads are compile-time values, so they make kernels of their own.
pub(super) const HEADS_7B: Heads = Heads { queries: 28, keys: 4, size: 128 };
const HIDDEN_7B: usize = 3584;
const INNER_7B: usize = 18944;
const SMALL_HEADS: Heads = Heads { queries: 6, keys: 2, size: 64 };

pub(super) const CASES: [Case; 11] = [
    ("tensor cores: small products, NF4", |inputs| small_products(inputs, true)),
    ("tensor cores: small products, dense", |inputs| small_products(inputs, false)),
    ("tensor cores: small output layer", |inputs| {
        Ok([output_layer(inputs, 1003, false)?, output_layer(inputs, 300, true)?].concat())
    }),
    ("tensor cores: small attention, with head norms", |inputs| tree(inputs, SMALL_HEADS, true)),
    ("tensor cores: small decoding attention", |inputs| decoding(inputs, SMALL_HEADS)),
    ("tensor cores: the 7B's queries, keys and values", |inputs| {
        let (rows, keys) = ([32, 65], HEADS_7B.keys * HEADS_7B.size);
        let qkv = Layer::new(inputs, HIDDEN_7B, &[HIDDEN_7B, keys, keys], 64, true)?;
        qkv.check(inputs, &rows)
    }),
    ("tensor cores: the 7B's gate and up", |inputs| {
        Layer::new(inputs, HIDDEN_7B, &[INNER_7B; 2], 64, true)?.check(inputs, &[32])
    }),
    ("tensor cores: the 7B's down", |inputs| {
        Layer::new(inputs, INNER_7B, &[HIDDEN_7B], 64, true)?.check(inputs, &[32])
    }),
    ("tensor cores: the 7B's vocabulary", |inputs| output_layer(inputs, 152_064, false)),
    ("tensor cores: the 7B's attention", |inputs| tree(inputs, HEADS_7B, false)),
    ("tensor cores: the 7B's decoding attention", |inputs| decoding(inputs, HEADS_7B)),
];

/// Linear layers with an adapter. All but the last have a bias.
pub(super) struct Layer {
    pub linear: Box<dyn Linear>,
    pub update: Update,
    pub parameters: Parameters,
    inputs: usize,
    parts: Vec<usize>,
}

impl Layer {
    pub fn new(
        from: &mut Inputs,
        inputs: usize,
        parts: &[usize],
        rank: usize,
        nf4: bool,
    ) -> Result<Self, crate::DeviceError> {
        let part = |(index, outputs): (usize, &usize)| Part {
            matrix: from.matrix([*outputs, inputs], nf4),
            bias: (index + 1 < parts.len()).then(|| from.data([*outputs])),
        };
        let linear = crate::linear(parts.iter().enumerate().map(part).collect(), from.on)?;
        let factors = parts.iter().flat_map(|outputs| [inputs, *outputs]);
        let factors = Vec::from_iter(factors.map(|features| from.values(features * rank)));
        let factors = Vec::from_iter(factors.iter().map(Vec::as_slice));
        let parameters = Parameters::upload(from.on, rank, vec![(inputs, parts.into())], &factors)?;
        // The update then weighs about as much as the matrix.
        let update = parameters.updates(from.on, 2.0 / ((rank * inputs) as f32).sqrt())?.remove(0);
        Ok(Self { linear, update, parameters, inputs, parts: parts.into() })
    }

    /// Takes each number of rows forwards, as a layer of so many parts is used, and the last backwards.
    fn check(&self, from: &mut Inputs, all_rows: &[usize]) -> Results {
        let Self { linear, update, .. } = self;
        let mut found = Vec::new();
        let mut sums = self.parameters.zeros_like();
        for (index, &rows) in all_rows.iter().enumerate() {
            let (x, grad) = (from.rows([rows, self.inputs]), from.rows([rows, self.parts[0]]));
            let grad_parts = match self.parts.len() {
                1 => {
                    found.push(linear.add_to(grad.clone(), &x, Some(update)));
                    grad.into()
                }
                2 => {
                    let (gated, parts) = linear.gated(&x, Some(update), true);
                    let parts = parts.expect("they are kept");
                    found.extend([gated, linear.gate(&parts)]);
                    linear.gate_backward(parts, grad)
                }
                _ => {
                    found
                        .extend([Some(update), None].map(|lora| linear.project(&x, lora).joined()));
                    projections(from, rows, &self.parts, from.on.dtype())
                }
            };
            if index + 1 == all_rows.len() {
                found.push(linear.backward(x, update, grad_parts, &mut sums));
            }
        }
        Ok([results(&found)?, sums.read()?].concat())
    }
}

impl Inputs<'_> {
    /// A random matrix, scaled so that its outputs are about as large as its inputs.
    pub(super) fn matrix(&mut self, shape: [usize; 2], nf4: bool) -> Stored {
        let size = 1.0 / (shape[1] as f32).sqrt();
        if nf4 {
            return Stored::Nf4(self.nf4(shape, 2.0 * size));
        }
        let shift = size.log2().round().exp2();
        let values = self.values(shape[0] * shape[1]).into_iter().map(|value| value * shift);
        Stored::Dense(TensorData::new(values.collect(), shape))
    }

    /// Random RoPE angles, as true rotations.
    pub(super) fn place(&mut self, layout: Layout, heads: Heads) -> Placement {
        let shape = [layout.positions().len(), heads.size];
        let angles = self.values(shape[0] * shape[1] / 2);
        let row = |angles: &[f32]| {
            let turns = || angles.iter().map(|angle| 3.0 * angle);
            Vec::from_iter(turns().map(f32::cos).chain(turns().map(f32::sin)))
        };
        let table = angles.chunks(heads.size / 2).flat_map(row).collect();
        Placement { layout, angles: self.on.upload(TensorData::new(table, shape), DType::F32) }
    }

    pub(super) fn projected(&mut self, rows: usize, heads: Heads) -> Projections {
        let widths = [heads.queries, heads.keys, heads.keys].map(|count| count * heads.size);
        let Projections(parts) = projections(self, rows, &widths, DType::F32);
        Projections(parts.into_iter().map(|part| part * 2.0).collect())
    }
}

/// Random outputs of layers of these widths, as the processor's kernels have them.
fn projections(from: &mut Inputs, rows: usize, widths: &[usize], dtype: DType) -> Projections {
    let all: Tensor<2> = from.on.upload(from.data([rows, widths.iter().sum()]), dtype);
    Projections(if from.on.uses_tensor_cores() {
        vec![all]
    } else {
        all.split_with_sizes(widths.into(), 1)
    })
}

/// Every tiling, with ragged edges, a rank that is padded, and sums that are split and whole.
fn small_products(inputs: &mut Inputs, nf4: bool) -> Results {
    let layers: [(usize, &[usize], &[usize]); 3] =
        [(576, &[80, 48, 48], &[1, 19, 40, 150]), (192, &[176; 2], &[5, 70]), (640, &[328], &[33])];
    let mut found = Vec::new();
    for (width, parts, rows) in layers {
        found.extend(Layer::new(inputs, width, parts, 12, nf4)?.check(inputs, rows)?);
    }
    Ok(found)
}

fn output_layer(inputs: &mut Inputs, vocabulary: usize, nf4: bool) -> Results {
    const ROWS: usize = 75;
    let part = Part { matrix: inputs.matrix([vocabulary, 64], nf4), bias: None };
    let layer = crate::linear(vec![part], inputs.on)?;
    let x = inputs.rows([ROWS, 64]) * 4.0;
    let tokens = (0..ROWS).map(|row| ((vocabulary - 1 + row * 37) % vocabulary) as u32).collect();
    let targets = Targets { tokens, temperature: 0.7, piece: 48 };
    let grad = inputs.floats([ROWS, 3]);
    let mut found = vec![layer.logits(&x.clone().narrow(0, 0, 3))];
    for keep in [false, true] {
        let scored = layer.scores(&x, &targets, keep);
        found.extend(scored.scores.clone().chunk(3, 1));
        found.push(layer.scores_backward(&x, &targets, scored, &grad));
    }
    results(&found)
}

fn attention(inputs: &mut Inputs, heads: Heads, normed: bool) -> Box<dyn SelfAttention> {
    let mut norm = || Norm { gain: inputs.floats([heads.size]) * 2.0, epsilon: 0.01 };
    crate::self_attention(heads, normed.then(|| [norm(), norm()]), inputs.on)
}

fn tree(inputs: &mut Inputs, heads: Heads, normed: bool) -> Results {
    let layout = Layout::tree([(70, None), (1, Some(0)), (100, Some(0)), (33, Some(1)), (5, None)]);
    let rows = layout.positions().len();
    let layer = attention(inputs, heads, normed);
    let at = inputs.place(layout, heads);
    let attended = layer.forward(inputs.projected(rows, heads), &at, None);
    let mixed = attended.mixed.clone();
    let grad = inputs.rows([rows, heads.queries * heads.size]);
    let widths = [heads.queries, heads.keys, heads.keys].map(|count| count * heads.size);
    let gradients = layer.backward(attended, &at, grad).joined().split_with_sizes(widths.into(), 1);
    results(gradients.iter().chain([&mixed]))
}

/// After a prompt, 25 sequences decode. Most share it up to the middle of a page, and some draft.
fn decoding(inputs: &mut Inputs, heads: Heads) -> Results {
    let page = |index: usize, filled: usize| Page { index, filled };
    let prompt: Vec<_> = (0..9).map(|at| page(8 - at, if at == 8 { 7 } else { PAGE })).collect();
    let mut steps = vec![vec![Run { len: 8 * PAGE + 7, pages: prompt.clone() }]];
    steps.extend((1..3).map(|step| {
        let run = |index: usize| {
            let shared = [9, 9, 9, 2, 0][index % 5];
            let len = if index.is_multiple_of(8) { 3 } else { 1 };
            Run { len, pages: [&prompt[..shared], &[page(9 + index, step * len)]].concat() }
        };
        (0..25).map(run).collect()
    }));
    let layer = attention(inputs, heads, false);
    let mut cache = KvCache::new(heads);
    let like = Tensor::empty([1, 1], (&inputs.on.device, inputs.on.dtype()));
    let found = steps.into_iter().map(|runs| {
        let at = inputs.place(Layout::new(runs), heads);
        cache.reserve(at.layout.page_count(), &like);
        layer
            .forward(inputs.projected(at.layout.positions().len(), heads), &at, Some(&mut cache))
            .mixed
    });
    results(&Vec::from_iter(found))
}
