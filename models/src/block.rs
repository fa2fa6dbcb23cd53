//! One transformer block, forwards and backwards. Activations are `[tokens, features]`.
//!
//! Each tensor is dropped after its last use, and the memory plan counts on that.

use anyhow::Result;
use burn::tensor::Tensor;
use kernels::{
    Attended, KvCache, Linear, Norm, Parameters, Placement, Projections, SelfAttention, Update,
};

use crate::architecture::Architecture;
use crate::weights::Weights;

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

/// What the blocks of one pass have in common.
pub(crate) struct Pass {
    pub at: Placement,
    /// The most rows that go through the MLP at a time.
    pub chunk: usize,
}

/// What a block's backward pass would else compute again.
pub(crate) struct Activations {
    attended: Attended,
    /// The MLP's input, before its norm.
    middle: Tensor<2>,
    /// For each chunk, or for none.
    gate_up: Vec<Projections>,
}

impl Block {
    pub fn load(weights: &mut Weights, shape: &Architecture, index: usize) -> Result<Self> {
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

    /// The same without a cache, for a backward pass that replays nothing.
    pub fn forward_keeping(
        &self,
        x: Tensor<2>,
        lora: Option<&Updates>,
        pass: &Pass,
    ) -> (Tensor<2>, Activations) {
        let mut kept = self.attend(x, lora, pass, None);
        (self.mlp(kept.middle.clone(), lora, pass, Some(&mut kept.gate_up)), kept)
    }

    /// Adds the gradients of the updates to `sums`, and returns that of the input. Unless activations
    /// were `kept` it replays the block, all but the last product, whose result no gradient needs.
    pub fn backward(
        &self,
        (x, kept): (Tensor<2>, Option<Activations>),
        lora: &Updates,
        pass: &Pass,
        grad: Tensor<2>,
        sums: &mut Parameters,
    ) -> Tensor<2> {
        let mut back = |which: usize, x: Tensor<2>, grad: Projections| {
            self.linears[which].backward(x, &lora[which], grad, sums)
        };
        let Activations { attended, middle, gate_up } =
            kept.unwrap_or_else(|| self.attend(x.clone(), Some(lora), pass, None));

        let (layer, mut gate_up) = (&self.linears[GATE_UP], gate_up.into_iter());
        let grad = kernels::in_chunks(grad, pass.chunk, |rows, grad| {
            let middle = middle.clone().narrow(0, rows.start, rows.len());
            let parts = gate_up
                .next()
                .unwrap_or_else(|| layer.parts(&self.mlp_norm.forward(&middle), &lora[GATE_UP]));
            let by_gated = back(DOWN, layer.gate(&parts), grad.clone().into());
            let by_parts = layer.gate_backward(parts, by_gated);
            let by_input = back(GATE_UP, self.mlp_norm.forward(&middle), by_parts);
            self.mlp_norm.backward(&middle, &by_input) + grad
        });
        drop(middle);

        let by_mixed = back(OUT, attended.mixed.clone(), grad.clone().into());
        let by_qkv = self.attention.backward(attended, &pass.at, by_mixed);
        let by_input = back(QKV, self.attention_norm.forward(&x), by_qkv);
        self.attention_norm.backward(&x, &by_input) + grad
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
        mut kept: Option<&mut Vec<Projections>>,
    ) -> Tensor<2> {
        let update = |which: usize| lora.map(|updates| &updates[which]);
        kernels::in_chunks(middle, pass.chunk, |_, x| {
            let (gated, parts) = self.linears[GATE_UP].gated(
                &self.mlp_norm.forward(&x),
                update(GATE_UP),
                kept.is_some(),
            );
            kept.iter_mut().zip(parts).for_each(|(kept, parts)| kept.push(parts));
            self.linears[DOWN].add_to(x, &gated, update(DOWN))
        })
    }
}
