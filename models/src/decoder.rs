//! The frozen model. Sampling and learning share one copy of it.

use anyhow::Result;
use burn::tensor::{Device, IndexingUpdateOp, Int, Tensor, TensorData};
use kernels::{KvCache, Layout, Weight};
use rlcore::ensure_input;
use rltrain::{Batch, Scores};

use crate::architecture::Architecture;
use crate::block::{Block, Norm, Placement};
use crate::lora::Lora;
use crate::weights::Weights;

pub(crate) struct Decoder {
    pub shape: Architecture,
    pub device: Device,
    embedding: Weight,
    blocks: Vec<Block>,
    norm: Norm,
    /// The same memory as `embedding` when the two are tied.
    head: Weight,
}

/// A forward pass over a [`Batch`]. Of each block it keeps at most the input.
pub(crate) struct Pass {
    pub scores: kernels::Scores,
    at: Placement,
    inputs: Vec<Tensor<2>>,
    /// The last block's output at each target's row.
    picked: Tensor<2>,
    rows: Tensor<1, Int>,
    targets: Vec<u32>,
    temperature: f32,
}

impl Decoder {
    pub fn load(weights: &mut Weights, shape: Architecture, device: Device) -> Result<Self> {
        let size = [shape.vocabulary, shape.hidden];
        let embedding = weights.matrix("model.embed_tokens.weight", size)?;
        let head = match shape.tied {
            true => embedding.clone(),
            false => weights.matrix("lm_head.weight", size)?,
        };
        let blocks = (0..shape.layers)
            .map(|index| Block::load(weights, &shape, index))
            .collect::<Result<_>>()?;
        let norm = Norm::load(weights, "model.norm", shape.hidden, shape.epsilon)?;
        Ok(Self { shape, device, embedding, blocks, norm, head })
    }

    /// Refuses ids that the model does not have.
    pub fn check_tokens(&self, tokens: impl IntoIterator<Item = u32>) -> Result<()> {
        let (largest, size) = (tokens.into_iter().max().unwrap_or(0), self.shape.vocabulary);
        ensure_input!(
            (largest as usize) < size,
            "the token id {largest} is outside the model's vocabulary of {size}"
        );
        Ok(())
    }

    /// An empty cache for each block.
    pub fn caches(&self) -> Vec<KvCache> {
        self.blocks.iter().map(|_| KvCache::new(self.shape.heads)).collect()
    }

    /// Adds tokens to the caches, and returns the last block's output for each.
    pub fn extend(
        &self,
        tokens: &[u32],
        layout: Layout,
        lora: Option<&Lora>,
        caches: &mut [KvCache],
    ) -> Tensor<2> {
        let at = self.place(layout);
        let mut x = self.embedding.rows(tokens);
        for (index, (block, cache)) in self.blocks.iter().zip(caches).enumerate() {
            x = block.forward(x, lora.map(|lora| &lora.blocks[index]), &at, Some(cache));
        }
        x
    }

    /// The next token's logits for rows that [`Decoder::extend`] gave.
    pub fn logits(&self, x: &Tensor<2>) -> Tensor<2> {
        self.head.apply(&self.norm.forward(x), None)
    }

    /// Scores a batch that has targets. Only a pass that is `replayable` can go backwards.
    pub fn forward(&self, batch: &Batch, lora: Option<&Lora>, replayable: bool) -> Result<Pass> {
        let (rows, targets): (Vec<i64>, Vec<u32>) =
            batch.targets.iter().map(|&(row, token)| (row as i64, token)).unzip();
        self.check_tokens(batch.tokens.iter().chain(&targets).copied())?;
        let layout = Layout::tree(batch.spans.iter().map(|span| (span.len, span.parent)));
        // The last target stands one past the last row.
        let (len, context) =
            (layout.positions().iter().max().map_or(0, |last| last + 2), self.shape.context);
        ensure_input!(
            len <= context,
            "a sequence of {len} tokens is longer than the model's context of {context}"
        );

        let at = self.place(layout);
        let (mut x, mut inputs) = (self.embedding.rows(&batch.tokens), Vec::new());
        for (index, block) in self.blocks.iter().enumerate() {
            inputs.extend(replayable.then(|| x.clone()));
            x = block.forward(x, lora.map(|lora| &lora.blocks[index]), &at, None);
        }
        let rows = Tensor::from_data(TensorData::new(rows, [targets.len()]), &self.device);
        let picked = x.select(0, rows.clone());
        let scores = self.head.scores(&self.norm.forward(&picked), &targets, batch.temperature);
        Ok(Pass { scores, at, inputs, picked, rows, targets, temperature: batch.temperature })
    }

    /// The gradient of `lora`, from that of the pass's scores. It replays one block at a time.
    pub fn backward(&self, pass: Pass, lora: &Lora, grad: Scores) -> Lora {
        let Pass { scores, at, inputs, picked, rows, targets, temperature } = pass;
        let (normed, grad) = (self.norm.forward(&picked), [grad.logprobs, grad.entropy]);
        let grad = self.head.scores_backward(&normed, &targets, temperature, scores, grad);
        let grad = self.norm.backward(&picked, &grad);
        let mut grad = inputs[0].zeros_like().select_assign(0, rows, grad, IndexingUpdateOp::Add);
        let mut blocks = Vec::new();
        for ((block, updates), x) in self.blocks.iter().zip(&lora.blocks).zip(inputs).rev() {
            let (earlier, updates) = block.backward(x, updates, &at, grad);
            blocks.push(updates);
            grad = earlier;
        }
        blocks.reverse();
        Lora { blocks }
    }

    fn place(&self, layout: Layout) -> Placement {
        Placement { angles: self.shape.rope.angles(layout.positions(), &self.device), layout }
    }
}
