//! One transformer block, forwards and backwards. Activations are `[tokens, features]`.
//!
//! Each tensor is dropped after its last use, and the memory plan counts on that.

use anyhow::Result;
use burn::tensor::Tensor;
use kernels::{
    Attended, KvCache, Linear, Norm, Parameters, Placement, Projections, SelfAttention, Update,
};

use crate::architecture::Architecture;
use crate::weights::WeightLoader;

/// LoRA's update of each of a block's [`Linear`]s, in the order of [`Architecture::linears`].
pub(crate) type Updates = [Update; 4];

const QKV: usize = 0;
const OUT: usize = 1;
const GATE_UP: usize = 2;
const DOWN: usize = 3;

pub(crate) struct Block {
    linears: Vec<Box<dyn Linear>>,
    attention: Box<dyn SelfAttention>,
    attention_norm: Norm,
    mlp_norm: Norm,
}

/// The inputs that all blocks of a pass share.
pub(crate) struct Pass {
    pub at: Placement,
    /// The most rows that go through the MLP at a time.
    pub chunk: usize,
}

/// The activations that a block's backward pass needs.
pub(crate) struct Activations {
    attended: Attended,
    /// The MLP's input, before its norm.
    middle: Tensor<2>,
    /// One for each MLP chunk; empty if they were not saved.
    gate_up: Vec<Projections>,
}

impl Block {
    pub fn load(weights: &mut WeightLoader, shape: &Architecture, index: usize) -> Result<Self> {
        let path = |name: &str| format!("model.layers.{index}.{name}");
        let mut linears = Vec::new();
        for parts in shape.linears() {
            let parts = parts.into_iter().map(|(name, size)| weights.part(&path(name), size));
            linears.push(kernels::linear(parts.collect::<Result<_>>()?, &weights.processor)?);
        }
        let processor = weights.processor.clone();
        let mut norm = |name: &str, len: usize| weights.norm(&path(name), len, shape.epsilon);
        let head_norms = shape.head_norms.then(|| {
            let size = shape.heads.size;
            anyhow::Ok([norm("self_attn.q_norm", size)?, norm("self_attn.k_norm", size)?])
        });
        Ok(Self {
            linears,
            attention: kernels::self_attention(shape.heads, head_norms.transpose()?, &processor),
            attention_norm: norm("input_layernorm", shape.hidden)?,
            mlp_norm: norm("post_attention_layernorm", shape.hidden)?,
        })
    }

    /// With a cache, the tokens also attend to what it holds, and are added to it.
    pub fn forward(
        &self,
        x: Tensor<2>,
        lora: Option<&Updates>,
        pass: &Pass,
        cache: Option<&mut KvCache>,
    ) -> Tensor<2> {
        let Activations { middle, attended, .. } = self.attend(x, lora, pass, cache);
        drop(attended);
        self.mlp(middle, lora, pass, None)
    }

    /// A forward pass that saves its activations, so that the backward pass recomputes nothing.
    pub fn forward_saving(
        &self,
        x: Tensor<2>,
        lora: Option<&Updates>,
        pass: &Pass,
    ) -> (Tensor<2>, Activations) {
        let mut saved = self.attend(x, lora, pass, None);
        (self.mlp(saved.middle.clone(), lora, pass, Some(&mut saved.gate_up)), saved)
    }

    /// Adds LoRA's gradients to `sums`, and returns the input's. Without `saved` activations it
    /// recomputes the block (gradient checkpointing), except the down projection, whose output no
    /// gradient needs.
    pub fn backward(
        &self,
        (x, saved): (Tensor<2>, Option<Activations>),
        lora: &Updates,
        pass: &Pass,
        grad: Tensor<2>,
        sums: &mut Parameters,
    ) -> Tensor<2> {
        let mut back = |which: usize, x: Tensor<2>, grad: Projections| {
            self.linears[which].backward(x, &lora[which], grad, sums)
        };
        let Activations { attended, middle, gate_up } =
            saved.unwrap_or_else(|| self.attend(x.clone(), Some(lora), pass, None));

        let layer = &self.linears[GATE_UP];
        let mut gate_up = gate_up.into_iter();
        let grad = kernels::in_chunks(grad, pass.chunk, |rows, grad| {
            let middle = middle.clone().narrow(0, rows.start, rows.len());
            let parts = gate_up
                .next()
                .unwrap_or_else(|| layer.parts(&self.mlp_norm.forward(&middle), &lora[GATE_UP]));
            let grad_gated = back(DOWN, layer.gate(&parts), grad.clone().into());
            let grad_parts = layer.gate_backward(parts, grad_gated);
            let grad_input = back(GATE_UP, self.mlp_norm.forward(&middle), grad_parts);
            self.mlp_norm.backward(&middle, &grad_input) + grad
        });
        drop(middle);

        let grad_mixed = back(OUT, attended.mixed.clone(), grad.clone().into());
        let grad_qkv = self.attention.backward(attended, &pass.at, grad_mixed);
        let grad_input = back(QKV, self.attention_norm.forward(&x), grad_qkv);
        self.attention_norm.backward(&x, &grad_input) + grad
    }

    fn attend(
        &self,
        x: Tensor<2>,
        lora: Option<&Updates>,
        pass: &Pass,
        cache: Option<&mut KvCache>,
    ) -> Activations {
        let update = |which: usize| lora.map(|updates| &updates[which]);
        let qkv = self.linears[QKV].project(&self.attention_norm.forward(&x), update(QKV));
        let attended = self.attention.forward(qkv, &pass.at, cache);
        let middle = self.linears[OUT].add_to(x, &attended.mixed, update(OUT));
        Activations { attended, middle, gate_up: Vec::new() }
    }

    fn mlp(
        &self,
        middle: Tensor<2>,
        lora: Option<&Updates>,
        pass: &Pass,
        mut saved: Option<&mut Vec<Projections>>,
    ) -> Tensor<2> {
        let update = |which: usize| lora.map(|updates| &updates[which]);
        kernels::in_chunks(middle, pass.chunk, |_, x| {
            let (gated, parts) = self.linears[GATE_UP].gated(
                &self.mlp_norm.forward(&x),
                update(GATE_UP),
                saved.is_some(),
            );
            saved.iter_mut().zip(parts).for_each(|(saved, parts)| saved.push(parts));
            self.linears[DOWN].add_to(x, &gated, update(DOWN))
        })
    }
}
