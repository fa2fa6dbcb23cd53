//! The kernels on burn's CPU backend.

mod attention;
mod distribution;
mod draw;
mod math;
mod operand;
mod packed;
mod parameters;
mod product;
mod quantize;
mod rows;
mod scores;
mod simd;
mod threads;
mod tile;
mod visible_pages;

use std::borrow::Cow;

use burn::backend::tensor::FloatTensor;
use burn::backend::{Flex, TensorMetadata};
use burn::tensor::{DType, Element, Shape, TensorData};
pub use distribution::{Distribution, each_distribution};
use half::{bf16, f16};
use operand::{Right, View};
use packed::Packed;
use product::product;
use rayon::prelude::*;
pub use simd::instruction_set;
pub use threads::on_all_cores;
pub use tile::peak_gflops;
use tile::{Format, HALF, PANEL};

use crate::backend::{Embedding, Forward, Frozen, Kernels, attend_once};
use crate::{AdamStep, Draw, Heads, Layout, Nf4, Targets};

type Floats = FloatTensor<Flex>;

impl Forward for Flex {
    fn frozen_linear(x: Floats, weight: Frozen<Self>, outputs: usize, _: bool) -> Floats {
        let x = Matrix::of(&x);
        let weight = Right::Forward(view(&weight, outputs));
        matrix(product(&[(x.view(), weight)]), outputs)
    }

    fn adapted_linear(x: Floats, weight: Frozen<Self>, a: Floats, b: Floats, scale: f32) -> Floats {
        let [x, a, b] = [&x, &a, &b].map(Matrix::of);
        let low = scaled_product(x.view(), a.view(), scale);
        let base = (x.view(), Right::Forward(view(&weight, b.columns)));
        matrix(product(&[base, (low.view(), Right::Plain(b.view()))]), b.columns)
    }

    fn scores(x: Floats, weight: Frozen<Self>, outputs: usize, targets: &Targets) -> Floats {
        let x = Matrix::of(&x);
        matrix(output(&x, view(&weight, outputs), targets).forward().into_flattened(), 3)
    }

    fn norm(x: Floats, gain: Floats, epsilon: f32) -> Floats {
        tensor(rows::rms_norm(&read(&x), &read(&gain), epsilon), x.shape())
    }

    fn rotate(x: Floats, angles: Floats, sign: f32) -> Floats {
        let [x, angles] = [&x, &angles].map(Matrix::of);
        matrix(rows::rotate(&x.values, x.columns, &angles.values, angles.columns, sign), x.columns)
    }

    fn swiglu(gate: Floats, up: Floats) -> Floats {
        tensor(rows::swiglu(&read(&gate), &read(&up), gate.shape()[1]), gate.shape())
    }

    fn attend(q: Floats, k: Floats, v: Floats, heads: Heads, layout: &Layout) -> Floats {
        attend_once::<Self>([q, k, v], heads, layout)
    }
}

impl Kernels for Flex {
    fn frozen_linear_backward(x: Floats, weight: Frozen<Self>, grad: Floats) -> Floats {
        let grad = Matrix::of(&grad);
        matrix(
            product(&[(grad.view(), Right::Backward(view(&weight, grad.columns)))]),
            x.shape()[1],
        )
    }

    fn adapted_linear_backward(
        x: Floats,
        weight: Frozen<Self>,
        a: Floats,
        b: Floats,
        scale: f32,
        grad: Floats,
    ) -> (Floats, Floats, Floats) {
        let [x, a, b, grad] = [&x, &a, &b, &grad].map(Matrix::of);
        let low = scaled_product(x.view(), a.view(), scale);
        let grad_a = |low_grad: View| product(&[(x.view().transposed(), Right::Plain(low_grad))]);
        let low_grad = scaled_product(grad.view(), b.view().transposed(), scale);
        let grad_b = product(&[(low.view().transposed(), Right::Plain(grad.view()))]);
        let base = (grad.view(), Right::Backward(view(&weight, b.columns)));
        let grad_x = product(&[base, (low_grad.view(), Right::Plain(a.view().transposed()))]);
        (
            matrix(grad_x, x.columns),
            matrix(grad_a(low_grad.view()), a.columns),
            matrix(grad_b, b.columns),
        )
    }

    fn scores_backward(
        x: Floats,
        weight: Frozen<Self>,
        outputs: usize,
        targets: &Targets,
        scores: Floats,
        grad: Floats,
    ) -> Floats {
        let x = Matrix::of(&x);
        let scores = read(&scores);
        let grad = read(&grad);
        let output = output(&x, view(&weight, outputs), targets);
        matrix(output.backward(scores.as_chunks().0, grad.as_chunks().0), x.columns)
    }

    fn norm_backward(x: Floats, gain: Floats, epsilon: f32, grad: Floats) -> Floats {
        tensor(rows::rms_norm_backward(&read(&x), &read(&gain), epsilon, &read(&grad)), x.shape())
    }

    fn swiglu_backward(gate: Floats, up: Floats, grad: Floats) -> Floats {
        let width = gate.shape()[1];
        matrix(rows::swiglu_gate_backward(&read(&gate), &read(&up), &read(&grad), width), width)
    }

    fn attend_backward(
        q: Floats,
        k: Floats,
        v: Floats,
        heads: Heads,
        layout: &Layout,
        grad: Floats,
    ) -> (Floats, Floats, Floats) {
        let [dq, dk, dv] =
            attention::backward([&read(&q), &read(&k), &read(&v)], heads, layout, &read(&grad));
        (tensor(dq, q.shape()), tensor(dk, k.shape()), tensor(dv, v.shape()))
    }

    fn pack(weight: Floats) -> Floats {
        let [outputs, inputs] = weight.shape().dims();
        let shape = [outputs.div_ceil(PANEL), inputs, PANEL];
        let format = format(&weight);
        match format {
            Format::Bf16 => tensor(packed::pack(&read::<bf16>(&weight), inputs, format), shape),
            Format::F16 => tensor(packed::pack(&read::<f16>(&weight), inputs, format), shape),
            _ => tensor(packed::pack(&read::<f32>(&weight), inputs, format), shape),
        }
    }

    fn pack_nf4(_: Floats, matrix: &Nf4) -> (Floats, Floats) {
        let [outputs, inputs] = matrix.shape;
        let (codes, scales) = packed::pack_nf4(matrix);
        let panels = outputs.div_ceil(PANEL);
        (
            tensor(codes, [panels, inputs, HALF]),
            tensor(scales, [panels, inputs / packed::run(inputs), PANEL]),
        )
    }

    fn blank(_: Floats, [rows, columns]: [usize; 2]) -> Floats {
        tensor(vec![0.0f32; rows * columns], [rows, columns])
    }

    fn set_rows(mut whole: Floats, first: usize, rows: Floats) -> Floats {
        let rows = read::<f32>(&rows);
        let columns = whole.shape()[1];
        if whole.as_slice::<f32>().is_none_or(|values| values.len() != whole.storage::<f32>().len())
        {
            whole = matrix(read(&whole).into_owned(), columns);
        }
        whole.storage_mut()[first * columns..][..rows.len()].copy_from_slice(&rows);
        whole
    }

    fn add_at(mut sums: Floats, start: usize, term: Floats) -> Floats {
        let own = sums.storage_mut::<f32>()[start..].iter_mut();
        own.zip(read::<f32>(&term).iter()).for_each(|(sum, term)| *sum += term);
        sums
    }

    fn partial_norms(values: Floats) -> Floats {
        let norms = parameters::partial_norms(&read(&values));
        let count = norms.len();
        tensor(norms, [count])
    }

    fn adamw(
        weights: Floats,
        mean: Floats,
        variance: Floats,
        gradient: Floats,
        step: &AdamStep,
    ) -> (Floats, Floats, Floats) {
        let mut all = [weights, mean, variance];
        parameters::adamw(all.each_mut().map(|own| own.storage_mut()), &read(&gradient), step);
        all.into()
    }

    fn store(mut cache: Floats, k: Floats, v: Floats, heads: Heads, layout: &Layout) -> Floats {
        attention::store(cache.storage_mut(), &read(&k), &read(&v), heads, layout);
        cache
    }

    fn attend_cached(q: Floats, cache: Floats, heads: Heads, layout: &Layout) -> Floats {
        tensor(attention::attend(&read(&q), &read(&cache), heads, layout), q.shape())
    }

    fn draw(logits: Floats, draws: &[Draw]) -> Floats {
        let logits = Matrix::of(&logits);
        let drawn = logits
            .values
            .par_chunks(logits.columns)
            .zip(draws)
            .map(|(row, how)| draw::draw(row, how));
        matrix(drawn.flat_map_iter(|(token, logprob)| [token as f32, logprob]).collect(), 2)
    }
}

impl Embedding for Flex {
    fn packed_rows(weight: Frozen<Self>, rows: &[u32]) -> Floats {
        let weight = view(&weight, rows.iter().max().map_or(0, |last| *last as usize + 1));
        let values = rows::fill_rows(
            rows.len(),
            weight.inputs,
            #[inline(always)]
            |row, out| weight.row(rows[row] as usize, out),
        );
        matrix(values, weight.inputs)
    }
}

/// A row-major f32 matrix, borrowed from a tensor where its layout allows.
struct Matrix<'a> {
    values: Cow<'a, [f32]>,
    columns: usize,
}

impl<'a> Matrix<'a> {
    fn of(tensor: &'a Floats) -> Self {
        Self { values: read(tensor), columns: tensor.shape()[1] }
    }

    fn view(&self) -> View<'_> {
        View::new(&self.values, self.columns)
    }
}

fn output<'a>(x: &'a Matrix, weight: Packed<'a>, targets: &'a Targets) -> scores::Output<'a> {
    scores::Output {
        x: x.view(),
        weight,
        targets: &targets.tokens,
        temperature: targets.temperature,
    }
}

fn scaled_product(left: View, right: View, scale: f32) -> Matrix<'static> {
    let mut values = product(&[(left, Right::Plain(right))]);
    values.iter_mut().for_each(|value| *value *= scale);
    Matrix { values: values.into(), columns: right.shape()[1] }
}

fn read<E: Element + bytemuck::Pod>(tensor: &Floats) -> Cow<'_, [E]> {
    tensor
        .as_slice()
        .map_or_else(|| tensor.to_contiguous().storage().to_vec().into(), Cow::Borrowed)
}

fn tensor<E: Element>(values: Vec<E>, shape: impl Into<Shape>) -> Floats {
    Floats::from_data(TensorData::new(values, shape))
}

fn matrix(values: Vec<f32>, columns: usize) -> Floats {
    let rows = values.len() / columns;
    tensor(values, [rows, columns])
}

fn format(weight: &Floats) -> Format {
    match weight.dtype() {
        DType::BF16 => Format::Bf16,
        DType::F16 => Format::F16,
        _ => Format::F32,
    }
}

fn view(weight: &Frozen<Flex>, outputs: usize) -> Packed<'_> {
    let (values, format, scales) = match weight {
        Frozen::Dense(values) => (values, format(values), &[][..]),
        Frozen::Nf4 { codes, scales } => (codes, Format::Nf4, scales.storage().as_chunks().0),
    };
    Packed { bytes: values.bytes(), scales, format, inputs: values.shape()[1], outputs }
}
