//! The operations under burn's autodiff. Each keeps its inputs, and for a weight its packed form.

use std::fmt;

use burn::backend::autodiff::checkpoint::base::Checkpointer;
use burn::backend::autodiff::checkpoint::strategy::CheckpointStrategy;
use burn::backend::autodiff::grads::Gradients;
use burn::backend::autodiff::ops::{Backward, Ops};
use burn::backend::tensor::FloatTensor;
use burn::backend::{Autodiff, Backend};

use crate::backend::{Forward, Frozen, Kernels};
use crate::{Heads, Layout, Targets};

/// From the gradient of a result to those of the inputs.
struct Pullback<B: Backend, const N: usize>(
    Box<dyn FnOnce(FloatTensor<B>) -> [FloatTensor<B>; N] + Send>,
);

impl<B: Forward + Kernels, C: CheckpointStrategy> Forward for Autodiff<B, C> {
    fn frozen_linear(
        x: FloatTensor<Self>,
        weight: Frozen<Self>,
        outputs: usize,
        wide: bool,
    ) -> FloatTensor<Self> {
        let weight = inner(weight);
        let out = B::frozen_linear(x.primitive().clone(), weight.clone(), outputs, wide);
        track::<B, C, 1>([x], out, move |[x], grad| [B::frozen_linear_backward(x, weight, grad)])
    }

    fn adapted_linear(
        x: FloatTensor<Self>,
        weight: Frozen<Self>,
        a: FloatTensor<Self>,
        b: FloatTensor<Self>,
        scale: f32,
    ) -> FloatTensor<Self> {
        let (weight, inputs) = (inner(weight), [x, a, b]);
        let [x, a, b] = inputs.each_ref().map(|input| input.primitive().clone());
        let out = B::adapted_linear(x, weight.clone(), a, b, scale);
        track::<B, C, 3>(inputs, out, move |[x, a, b], grad| {
            B::adapted_linear_backward(x, weight, a, b, scale, grad).into()
        })
    }

    fn scores(
        x: FloatTensor<Self>,
        weight: Frozen<Self>,
        outputs: usize,
        targets: &Targets,
    ) -> FloatTensor<Self> {
        let (weight, targets) = (inner(weight), targets.clone());
        let out = B::scores(x.primitive().clone(), weight.clone(), outputs, &targets);
        track::<B, C, 1>([x], out.clone(), move |[x], grad| {
            [B::scores_backward(x, weight, outputs, &targets, out, grad)]
        })
    }

    fn norm(x: FloatTensor<Self>, gain: FloatTensor<Self>, epsilon: f32) -> FloatTensor<Self> {
        let gain = gain.into_primitive();
        let out = B::norm(x.primitive().clone(), gain.clone(), epsilon);
        track::<B, C, 1>([x], out, move |[x], grad| [B::norm_backward(x, gain, epsilon, grad)])
    }

    fn rotate(x: FloatTensor<Self>, angles: FloatTensor<Self>, sign: f32) -> FloatTensor<Self> {
        let angles = angles.into_primitive();
        let out = B::rotate(x.primitive().clone(), angles.clone(), sign);
        track::<B, C, 1>([x], out, move |_, grad| [B::rotate(grad, angles, -sign)])
    }

    fn swiglu(gate: FloatTensor<Self>, up: FloatTensor<Self>) -> FloatTensor<Self> {
        let out = B::swiglu(gate.primitive().clone(), up.primitive().clone());
        track::<B, C, 2>([gate, up], out, |[gate, up], grad| {
            [B::swiglu_backward(gate.clone(), up, grad.clone()), B::swiglu(gate, grad)]
        })
    }

    fn attend(
        q: FloatTensor<Self>,
        k: FloatTensor<Self>,
        v: FloatTensor<Self>,
        heads: Heads,
        layout: &Layout,
    ) -> FloatTensor<Self> {
        let (inputs, layout) = ([q, k, v], layout.clone());
        let [q, k, v] = inputs.each_ref().map(|input| input.primitive().clone());
        let out = B::attend(q, k, v, heads, &layout);
        track::<B, C, 3>(inputs, out, move |[q, k, v], grad| {
            B::attend_backward(q, k, v, heads, &layout, grad).into()
        })
    }
}

/// Puts `out` into the graph. `pull` gets the inputs and the gradient of `out`.
fn track<B: Backend, C: CheckpointStrategy, const N: usize>(
    inputs: [FloatTensor<Autodiff<B, C>>; N],
    out: FloatTensor<B>,
    pull: impl FnOnce([FloatTensor<B>; N], FloatTensor<B>) -> [FloatTensor<B>; N] + Send + 'static,
) -> FloatTensor<Autodiff<B, C>> {
    let nodes = inputs.each_ref().map(|input| input.node());
    let kept = inputs.map(|input| input.into_primitive());
    let pullback = Pullback::<B, N>(Box::new(|grad| pull(kept, grad)));
    pullback.prepare::<C>(nodes).compute_bound().stateless(out)
}

fn inner<B: Backend, C: CheckpointStrategy>(weight: Frozen<Autodiff<B, C>>) -> Frozen<B> {
    match weight {
        Frozen::Dense(matrix) => Frozen::Dense(matrix.into_primitive()),
        Frozen::Nf4 { codes, scales } => Frozen::Nf4 { codes, scales: scales.into_primitive() },
    }
}

impl<B: Backend, const N: usize> Backward<B, N> for Pullback<B, N> {
    type State = ();

    fn backward(self, ops: Ops<(), N>, grads: &mut Gradients, _: &mut Checkpointer) {
        let found = self.0(grads.consume::<B>(&ops.node));
        for (parent, grad) in ops.parents.into_iter().zip(found) {
            if let Some(parent) = parent {
                grads.register::<B>(parent.id, grad);
            }
        }
    }
}

impl<B: Backend, const N: usize> fmt::Debug for Pullback<B, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Pullback")
    }
}
