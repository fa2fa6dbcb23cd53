//! One transformer block, forwards and backwards. Activations are `[tokens, features]`.
//!
//! Each tensor is dropped after its last use, and the memory plan counts on that.

use anyhow::Result;
use burn::tensor::{DType, Tensor};
use kernels::{Heads, KvCache, Layout, LowRank, Weight};

use self::Projection::{Down, Gate, Key, Out, Query, Up, Value};
use crate::architecture::Architecture;
use crate::weights::Weights;

/// The linear layers of a block.
#[derive(Clone, Copy)]
pub(crate) enum Projection {
    Query,
    Key,
    Value,
    Out,
    Gate,
    Up,
    Down,
}

/// LoRA's update of each [`Projection`], or the gradients of those.
pub(crate) type Updates = [LowRank; 7];

/// Where the tokens of one pass stand.
pub(crate) struct Placement {
    pub layout: Layout,
    pub angles: Tensor<2>,
    /// Rows that go through the MLP at a time.
    pub chunk: usize,
}

/// RMS normalisation with its gain.
pub(crate) struct Norm {
    gain: Tensor<1>,
    epsilon: f32,
}

pub(crate) struct Block {
    /// Weight and bias of each [`Projection`].
    linears: Vec<(Weight, Option<Tensor<2>>)>,
    attention_norm: Norm,
    mlp_norm: Norm,
    /// Of the queries, and of the keys.
    head_norms: [Option<Norm>; 2],
    heads: Heads,
}

/// What the backward pass needs of the attention half.
struct Attention {
    input: Tensor<2>,
    /// Queries and keys before their norm, if they have one.
    projected: [Option<Tensor<2>>; 2],
    qkv: [Tensor<2>; 3],
    mixed: Tensor<2>,
}

/// What it needs of the MLP half.
struct Mlp {
    input: Tensor<2>,
    gate: Tensor<2>,
    up: Tensor<2>,
    gated: Tensor<2>,
}

impl Norm {
    pub fn load(weights: &mut Weights, path: &str, len: usize, epsilon: f32) -> Result<Self> {
        Ok(Self { gain: weights.vector(&format!("{path}.weight"), len, DType::F32)?, epsilon })
    }

    pub fn forward(&self, x: &Tensor<2>) -> Tensor<2> {
        kernels::rms_norm(x, &self.gain, self.epsilon)
    }

    pub fn backward(&self, x: &Tensor<2>, grad: &Tensor<2>) -> Tensor<2> {
        kernels::rms_norm_backward(x, &self.gain, self.epsilon, grad)
    }
}

impl Block {
    pub fn load(weights: &mut Weights, shape: &Architecture, index: usize) -> Result<Self> {
        let path = |name: &str| format!("model.layers.{index}.{name}");
        let (mut linears, dtype) = (Vec::new(), weights.processor.dtype());
        for (name, size) in shape.projections() {
            let weight = weights.linear(&path(&format!("{name}.weight")), size)?;
            let bias = path(&format!("{name}.bias"));
            let bias =
                weights.has(&bias).then(|| weights.vector(&bias, size[0], dtype)).transpose()?;
            linears.push((weight, bias.map(Tensor::unsqueeze)));
        }
        let mut norm =
            |name: &str, len: usize| Norm::load(weights, &path(name), len, shape.epsilon);
        let mut head_norm =
            |name: &str| shape.head_norms.then(|| norm(name, shape.heads.size)).transpose();
        let head_norms = [head_norm("self_attn.q_norm")?, head_norm("self_attn.k_norm")?];
        Ok(Self {
            linears,
            attention_norm: norm("input_layernorm", shape.hidden)?,
            mlp_norm: norm("post_attention_layernorm", shape.hidden)?,
            head_norms,
            heads: shape.heads,
        })
    }

    /// With a cache, the tokens also attend to what it holds, and are added to it.
    pub fn forward(
        &self,
        x: Tensor<2>,
        lora: Option<&Updates>,
        at: &Placement,
        cache: Option<&mut KvCache>,
    ) -> Tensor<2> {
        let mixed = self.attention(&x, lora, at, cache).mixed;
        let x = self.linear(Out, &mixed, lora) + x;
        drop(mixed);
        kernels::in_chunks(x, at.chunk, |_, x| {
            let gated = self.mlp(&x, lora).gated;
            self.linear(Down, &gated, lora) + x
        })
    }

    /// Replays the block from its input, all but the last product, whose result no gradient needs.
    /// Adds the gradients of the updates to `sums`, and returns that of the input.
    pub fn backward(
        &self,
        x: Tensor<2>,
        lora: &Updates,
        at: &Placement,
        grad: Tensor<2>,
        sums: &mut Updates,
    ) -> Tensor<2> {
        let mut back = |which: Projection, x: &Tensor<2>, grad: Tensor<2>| {
            let (weight, sum) = (&self.linears[which as usize].0, &mut sums[which as usize]);
            let (by_x, LowRank { a, b, .. }) = weight.backward(x, &lora[which as usize], &grad);
            sum.a.inplace(|sum| sum + a);
            sum.b.inplace(|sum| sum + b);
            by_x
        };
        let Attention { input, projected, qkv, mixed } = self.attention(&x, Some(lora), at, None);
        let middle = self.linear(Out, &mixed, Some(lora)) + x.clone();

        let grad = kernels::in_chunks(grad, at.chunk, |rows, grad| {
            let middle = middle.clone().narrow(0, rows.start, rows.len());
            let Mlp { input, gate, up, gated } = self.mlp(&middle, Some(lora));
            let by_gated = back(Down, &gated, grad.clone());
            drop(gated);
            let [by_gate, by_up] = kernels::swiglu_backward(&gate, &up, &by_gated);
            drop([gate, up, by_gated]);
            let by_input = back(Gate, &input, by_gate) + back(Up, &input, by_up);
            self.mlp_norm.backward(&middle, &by_input) + grad
        });
        drop(middle);

        let by_mixed = back(Out, &mixed, grad.clone());
        drop(mixed);
        let [by_query, by_key, by_value] =
            kernels::attention_backward(qkv.each_ref(), self.heads, &at.layout, &by_mixed);
        drop((qkv, by_mixed));
        let [by_query, by_key] = [(0, by_query), (1, by_key)].map(|(which, grad)| {
            let grad = kernels::rope_backward(&grad, &at.angles);
            match self.head_norms[which].as_ref().zip(projected[which].as_ref()) {
                Some((norm, projected)) => norm.backward(projected, &grad),
                None => grad,
            }
        });
        let by_input = back(Query, &input, by_query)
            + back(Key, &input, by_key)
            + back(Value, &input, by_value);
        self.attention_norm.backward(&x, &by_input) + grad
    }

    fn attention(
        &self,
        x: &Tensor<2>,
        lora: Option<&Updates>,
        at: &Placement,
        cache: Option<&mut KvCache>,
    ) -> Attention {
        let (input, mut projected) = (self.attention_norm.forward(x), [None, None]);
        let [query, key] = [Query, Key].map(|which| {
            let mut rows = self.linear(which, &input, lora);
            if let Some(norm) = &self.head_norms[which as usize] {
                rows = norm.forward(projected[which as usize].insert(rows));
            }
            kernels::rope(&rows, &at.angles)
        });
        let qkv = [query, key, self.linear(Value, &input, lora)];
        let mixed = match cache {
            Some(cache) => cache.attend(qkv.each_ref(), &at.layout),
            None => kernels::attention(qkv.each_ref(), self.heads, &at.layout),
        };
        Attention { input, projected, qkv, mixed }
    }

    fn mlp(&self, x: &Tensor<2>, lora: Option<&Updates>) -> Mlp {
        let input = self.mlp_norm.forward(x);
        let [gate, up] = [Gate, Up].map(|which| self.linear(which, &input, lora));
        Mlp { gated: kernels::swiglu(&gate, &up), input, gate, up }
    }

    fn linear(&self, which: Projection, x: &Tensor<2>, lora: Option<&Updates>) -> Tensor<2> {
        let (weight, bias) = &self.linears[which as usize];
        let product = weight.apply(x, lora.map(|updates| &updates[which as usize]));
        match bias {
            Some(bias) => product + bias.clone(),
            None => product,
        }
    }
}
