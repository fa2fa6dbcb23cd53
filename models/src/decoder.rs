//! The frozen model. Sampling and learning share one copy of it.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use anyhow::Result;
use burn::tensor::{IndexingUpdateOp, Int, Tensor, TensorData};
use kernels::{KvCache, Layout, Processor, Targets, Weight};
use rlcore::ensure_input;
use rltrain::Batch;

use crate::architecture::Architecture;
use crate::block::{Block, Norm, Placement};
use crate::lora::Lora;
use crate::plan::{LEAST_CHUNK, piece};
use crate::turns::Turns;
use crate::weights::Weights;

pub(crate) struct Decoder {
    pub shape: Architecture,
    pub processor: Processor,
    /// Always on the host: a pass reads few of its rows.
    embedding: Weight,
    blocks: Vec<Block>,
    norm: Norm,
    /// The same memory as `embedding` when the two are tied, on the CPU.
    head: Weight,
    chunk: AtomicUsize,
    /// Whether decoding steps are recorded: not on the CPU, nor once a card has refused.
    pub records: AtomicBool,
    pub turns: Turns,
}

/// A forward pass over a [`Batch`]. Of each block it keeps at most the input.
pub(crate) struct Pass {
    /// As [`Weight::scores`] gives them.
    pub scores: Tensor<2>,
    at: Placement,
    inputs: Vec<Tensor<2>>,
    /// The last block's output at each target's row.
    picked: Tensor<2>,
    rows: Tensor<1, Int>,
    targets: Targets,
}

impl Decoder {
    pub fn load(weights: &mut Weights, shape: Architecture, chunk: usize) -> Result<Self> {
        let (size, processor) = ([shape.vocabulary, shape.hidden], weights.processor.clone());
        let stored = weights.matrix("model.embed_tokens.weight", size)?;
        let tied = (shape.tied && processor.is_gpu()).then(|| stored.clone().pack(&processor));
        let embedding = stored.pack(&Processor::cpu())?;
        let head = match shape.tied {
            true => tied.unwrap_or_else(|| Ok(embedding.clone()))?,
            false => weights.matrix("lm_head.weight", size)?.pack(&processor)?,
        };
        let blocks = (0..shape.layers)
            .map(|index| Block::load(weights, &shape, index))
            .collect::<Result<_>>()?;
        let norm = Norm::load(weights, "model.norm", shape.hidden, shape.epsilon)?;
        let records = processor.is_gpu().into();
        let (chunk, turns) = (chunk.into(), Default::default());
        Ok(Self { shape, processor, embedding, blocks, norm, head, chunk, records, turns })
    }

    /// The rows in a prefill pass, and in the MLP.
    pub fn chunk(&self) -> usize {
        self.chunk.load(Ordering::Relaxed)
    }

    pub fn set_chunk(&self, chunk: usize) {
        self.chunk.store(chunk, Ordering::Relaxed);
    }

    /// Halves the chunk, unless it is as small as it gets.
    pub fn shrink(&self) -> bool {
        let halved = |chunk: usize| (chunk > LEAST_CHUNK).then_some(chunk / 2);
        self.chunk.fetch_update(Ordering::Relaxed, Ordering::Relaxed, halved).is_ok()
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

    /// Gives each cache room for `pages`.
    pub fn reserve(&self, caches: &mut [KvCache], pages: usize) {
        self.processor.pass(|| {
            let like = self.embed(&[0]);
            caches.iter_mut().for_each(|cache| cache.reserve(pages, &like));
        });
    }

    /// What [`Decoder::extend`] needs from the host: the tokens' embeddings, and their angles.
    pub fn inputs(&self, tokens: &[u32], layout: &Layout) -> [Tensor<2>; 2] {
        [self.embed(tokens), self.shape.rope.angles(layout.positions(), &self.processor)]
    }

    /// Adds tokens to the caches, and returns the last block's output for each. `levels` receives the
    /// input of each block, and then that output.
    pub fn extend(
        &self,
        [mut x, angles]: [Tensor<2>; 2],
        layout: &Layout,
        lora: Option<&Lora>,
        caches: &mut [KvCache],
        mut levels: Option<&mut Vec<Tensor<2>>>,
    ) -> Tensor<2> {
        let at = self.place(layout.clone(), angles);
        for (index, (block, cache)) in self.blocks.iter().zip(caches).enumerate() {
            levels.iter_mut().for_each(|levels| levels.push(x.clone()));
            x = block.forward(x, lora.map(|lora| &lora.blocks()[index]), &at, Some(cache));
        }
        levels.iter_mut().for_each(|levels| levels.push(x.clone()));
        x
    }

    /// The next token's logits for rows that [`Decoder::extend`] gave.
    pub fn logits(&self, x: &Tensor<2>) -> Tensor<2> {
        self.head.logits(&self.norm.forward(x))
    }

    /// Scores a batch that has targets. Only a pass that is `replayable` can go backwards. Levels
    /// that are `known` stand in for the blocks: all of them, or else the last.
    pub fn forward(
        &self,
        batch: &Batch,
        lora: Option<&Lora>,
        replayable: bool,
        known: Option<Vec<Tensor<2>>>,
    ) -> Result<Pass> {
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

        let angles = self.shape.rope.angles(layout.positions(), &self.processor);
        let (at, mut inputs) = (self.place(layout, angles), known.unwrap_or_default());
        let x = inputs.pop().unwrap_or_else(|| {
            let mut x = self.embed(&batch.tokens);
            for (index, block) in self.blocks.iter().enumerate() {
                inputs.extend(replayable.then(|| x.clone()));
                x = block.forward(x, lora.map(|lora| &lora.blocks()[index]), &at, None);
            }
            x
        });
        let rows =
            Tensor::from_data(TensorData::new(rows, [targets.len()]), &self.processor.device);
        let picked = x.select(0, rows.clone());
        let targets =
            Targets { tokens: targets, temperature: batch.temperature, piece: piece(at.chunk) };
        let scores = self.head.scores(&self.norm.forward(&picked), &targets);
        Ok(Pass { scores, at, inputs, picked, rows, targets })
    }

    /// Adds the gradient of `lora` to `sum`, from that of the pass's scores. It replays one block at
    /// a time.
    pub fn backward(&self, pass: Pass, lora: &Lora, mut grad: Tensor<2>, sum: &mut Lora) {
        let Pass { scores, at, inputs, picked, rows, targets } = pass;
        grad = self.head.scores_backward(&self.norm.forward(&picked), &targets, &scores, &grad);
        grad = self.norm.backward(&picked, &grad);
        drop(picked);
        grad = inputs[0].zeros_like().select_assign(0, rows, grad, IndexingUpdateOp::Add);
        let blocks = self.blocks.iter().zip(lora.blocks()).zip(sum.blocks_mut());
        for (((block, updates), sums), x) in blocks.zip(inputs).rev() {
            grad = block.backward(x, updates, &at, grad, sums);
        }
    }

    fn embed(&self, tokens: &[u32]) -> Tensor<2> {
        self.processor.upload(self.embedding.rows(tokens).into_data(), self.processor.dtype())
    }

    fn place(&self, layout: Layout, angles: Tensor<2>) -> Placement {
        let chunk = self.chunk();
        Placement { angles, layout: layout.in_pieces_of(piece(chunk)), chunk }
    }
}
