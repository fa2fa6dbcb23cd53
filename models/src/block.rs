//! One transformer block, forwards and backwards. Activations are `[tokens, features]`.

use anyhow::Result;
use burn::tensor::Tensor;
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
    /// Queries and keys before their norm.
    projected: [Tensor<2>; 2],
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
        Ok(Self { gain: weights.vector(&format!("{path}.weight"), len)?, epsilon })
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
        let mut linears = Vec::new();
        for (name, size) in shape.projections() {
            let weight = weights.linear(&path(&format!("{name}.weight")), size)?;
            let bias = path(&format!("{name}.bias"));
            let bias = weights.has(&bias).then(|| weights.vector(&bias, size[0])).transpose()?;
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
        self.linear(Down, &self.mlp(&x, lora).gated, lora) + x
    }

    /// Replays the block from its input, all but the last product, whose result no gradient needs.
    /// Returns the gradients of the input and of the updates.
    pub fn backward(
        &self,
        x: Tensor<2>,
        lora: &Updates,
        at: &Placement,
        grad: Tensor<2>,
    ) -> (Tensor<2>, Updates) {
        let attention = self.attention(&x, Some(lora), at, None);
        let middle = self.linear(Out, &attention.mixed, Some(lora)) + x.clone();
        let back = |which: Projection, x: &Tensor<2>, grad: &Tensor<2>| {
            self.linears[which as usize].0.backward(x, &lora[which as usize], grad)
        };

        let (grad, [gate, up, down]) = {
            let mlp = self.mlp(&middle, Some(lora));
            let (by_gated, down) = back(Down, &mlp.gated, &grad);
            let [by_gate, by_up] = kernels::swiglu_backward(&mlp.gate, &mlp.up, &by_gated);
            let (through_gate, gate) = back(Gate, &mlp.input, &by_gate);
            let (through_up, up) = back(Up, &mlp.input, &by_up);
            (self.mlp_norm.backward(&middle, &(through_gate + through_up)) + grad, [gate, up, down])
        };

        let (by_mixed, out) = back(Out, &attention.mixed, &grad);
        let by_qkv = kernels::attention_backward(
            attention.qkv.each_ref(),
            self.heads,
            &at.layout,
            &by_mixed,
        );
        let [by_query, by_key] = [0, 1].map(|which| {
            let grad = kernels::rope_backward(&by_qkv[which], &at.angles);
            match &self.head_norms[which] {
                Some(norm) => norm.backward(&attention.projected[which], &grad),
                None => grad,
            }
        });
        let (through_query, query) = back(Query, &attention.input, &by_query);
        let (through_key, key) = back(Key, &attention.input, &by_key);
        let (through_value, value) = back(Value, &attention.input, &by_qkv[2]);
        let grad =
            self.attention_norm.backward(&x, &(through_query + through_key + through_value)) + grad;
        (grad, [query, key, value, out, gate, up, down])
    }

    fn attention(
        &self,
        x: &Tensor<2>,
        lora: Option<&Updates>,
        at: &Placement,
        cache: Option<&mut KvCache>,
    ) -> Attention {
        let input = self.attention_norm.forward(x);
        let projected = [Query, Key].map(|which| self.linear(which, &input, lora));
        let [query, key] = [0, 1].map(|which| {
            let normed =
                self.head_norms[which].as_ref().map(|norm| norm.forward(&projected[which]));
            kernels::rope(normed.as_ref().unwrap_or(&projected[which]), &at.angles)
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
