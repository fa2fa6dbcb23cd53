//! The frozen model. Sampling and learning share one copy of it.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use anyhow::Result;
use burn::tensor::{DType, IndexingUpdateOp, Int, Tensor, TensorData};
use kernels::{
    DeviceError, Embedding, KvCache, Layout, Linear, Norm, Parameters, Part, Placement, Processor,
};
use rlcore::{TokenLogprobs, ensure_input};
use rltrain::Batch;

use crate::architecture::Architecture;
use crate::block::{Activations, Block, Pass};
use crate::device::retryable;
use crate::device_lock::DeviceLock;
use crate::embeddings::Embeddings;
use crate::head::{Head, Scores, TargetRows};
use crate::lora::Lora;
use crate::weights::WeightLoader;

/// The smallest chunk. Below this, a pass spends its time on launches and on reading weights.
pub(crate) const MIN_CHUNK: usize = 128;

pub(crate) struct Decoder {
    pub shape: Architecture,
    pub processor: Processor,
    /// Where `embedding` and `head` were read.
    pub embeddings: Embeddings,
    embedding: Embedding,
    blocks: Vec<Block>,
    norm: Norm,
    /// The same memory as `embedding` when the two are tied, on the CPU.
    head: Box<dyn Linear>,
    chunk: AtomicUsize,
    /// Whether decoding uses captured graphs: not on the CPU, nor after a capture has failed.
    pub uses_graphs: AtomicBool,
    pub device_lock: DeviceLock,
}

/// Which activations a forward pass saves, so that the backward pass need not recompute them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct SaveForBackward {
    /// How many blocks, counted from the last, save their activations.
    pub blocks: usize,
    pub logits: bool,
}

/// A forward pass over a [`Batch`].
pub(crate) struct Forward {
    pub scores: Scores,
    hidden: Hidden,
}

/// That pass, up to the output layer.
struct Hidden {
    pass: Pass,
    blocks: Saved,
    /// The last block's output at the targets' rows.
    picked: Tensor<2>,
    rows: Tensor<1, Int>,
    targets: TargetRows,
}

/// Each block's input, with its activations if they were saved.
type Saved = Vec<(Tensor<2>, Option<Activations>)>;

/// How many rows have logits at a time on a GPU. With the portable kernels it also bounds the
/// attention scores.
pub(crate) fn piece(chunk: usize, tensor_cores: bool) -> usize {
    chunk.div_ceil(if tensor_cores { 8 } else { 4 })
}

impl Decoder {
    pub fn load(
        weights: &mut WeightLoader,
        shape: Architecture,
        embeddings: Embeddings,
        chunk: usize,
    ) -> Result<Self> {
        let size = [shape.vocabulary, shape.hidden];
        let processor = weights.processor.clone();
        let output = |matrix| kernels::linear(vec![Part { matrix, bias: None }], &processor);
        let stored = weights.matrix("model.embed_tokens.weight", size)?;
        let tied = (shape.tied && processor.is_gpu()).then(|| output(stored.clone()));
        let embedding = Embedding::new(stored, &processor)?;
        let head = match (tied, &embedding) {
            (Some(head), _) => head?,
            (None, Embedding::Packed(weight)) if shape.tied => (**weight).clone().into(),
            _ => output(weights.matrix("lm_head.weight", size)?)?,
        };
        let blocks = (0..shape.layers)
            .map(|index| Block::load(weights, &shape, index))
            .collect::<Result<_>>()?;
        let norm = weights.norm("model.norm", shape.hidden, shape.epsilon)?;
        Ok(Self {
            uses_graphs: processor.is_gpu().into(),
            shape,
            processor,
            embeddings,
            embedding,
            blocks,
            norm,
            head,
            chunk: chunk.into(),
            device_lock: DeviceLock::default(),
        })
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
        let halved = |chunk: usize| (chunk > MIN_CHUNK).then_some(chunk / 2);
        self.chunk.fetch_update(Ordering::Relaxed, Ordering::Relaxed, halved).is_ok()
    }

    /// Refuses ids that the model does not have.
    pub fn check_tokens(&self, tokens: impl IntoIterator<Item = u32>) -> Result<()> {
        let largest = tokens.into_iter().max().unwrap_or(0);
        let size = self.shape.vocabulary;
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
            let like = self.upload(self.embedding.rows(&[0]));
            caches.iter_mut().for_each(|cache| cache.reserve(pages, &like));
        });
    }

    /// What a pass needs from the host: the tokens' embeddings, and their angles.
    pub fn inputs(&self, tokens: &[u32], layout: &Layout) -> [TensorData; 2] {
        [self.embedding.rows(tokens), self.shape.rope.angles(layout.positions())]
    }

    /// [`Decoder::inputs`], uploaded to the device.
    pub fn place(&self, tokens: &[u32], layout: Layout) -> (Tensor<2>, Placement) {
        (self.upload(self.embedding.rows(tokens)), self.placement(layout))
    }

    /// Appends rows to the KV caches, and returns the last block's output for each. `hidden_states`
    /// receives each block's input, and then that output.
    pub fn extend(
        &self,
        mut x: Tensor<2>,
        at: &Placement,
        lora: Option<&Lora>,
        caches: &mut [KvCache],
        mut hidden_states: Option<&mut Vec<Tensor<2>>>,
    ) -> Tensor<2> {
        let pass = Pass { at: at.clone(), chunk: self.chunk() };
        for (index, (block, cache)) in self.blocks.iter().zip(caches).enumerate() {
            hidden_states.iter_mut().for_each(|hidden_states| hidden_states.push(x.clone()));
            x = block.forward(x, lora.map(|lora| lora.block(index)), &pass, Some(cache));
        }
        hidden_states.iter_mut().for_each(|hidden_states| hidden_states.push(x.clone()));
        x
    }

    /// The next token's logits for rows that [`Decoder::extend`] gave.
    pub fn logits(&self, x: &Tensor<2>) -> Tensor<2> {
        self.head.logits(&self.norm.forward(x))
    }

    /// Scores a batch that has targets. A backward pass needs `save` to be set. `cached` holds
    /// hidden states cached during sampling, which replace the blocks' forward pass: those of every
    /// block, or only the last output if no backward pass follows.
    pub fn forward(
        &self,
        batch: &Batch,
        lora: Option<&Lora>,
        save: Option<SaveForBackward>,
        cached: Option<Vec<Tensor<2>>>,
    ) -> Result<Forward> {
        let hidden = self.hidden(batch, batch.is_wide, lora, save, cached)?;
        let saves_logits = save.is_some_and(|save| save.logits);
        let x = self.norm.forward(&hidden.picked);
        let scores = self.head().forward(&x, &hidden.targets, saves_logits).map_err(retryable)?;
        Ok(Forward { scores, hidden })
    }

    /// Each target's log-prob under the base weights, with the `count` likeliest tokens.
    pub fn likeliest(&self, batch: &Batch, count: usize) -> Result<Vec<TokenLogprobs>> {
        let Hidden { picked, targets, .. } = self.hidden(batch, true, None, None, None)?;
        let x = self.norm.forward(&picked);
        self.head().likeliest(&x, &targets, count).map_err(retryable)
    }

    /// Adds the gradient of `lora` to `sums`, from those of each target's log-prob and entropy.
    pub fn backward(
        &self,
        Forward { scores, hidden }: Forward,
        lora: &Lora,
        grad: &[[f32; 2]],
        sums: &mut Parameters,
    ) -> Result<(), DeviceError> {
        let Hidden { pass, blocks, picked, rows, targets } = hidden;
        let mut grad = self.head().backward(&self.norm.forward(&picked), &targets, scores, grad)?;
        grad = self.norm.backward(&picked, &grad);
        drop(picked);
        grad = blocks[0].0.zeros_like().select_assign(0, rows, grad, IndexingUpdateOp::Add);
        for (index, (block, saved)) in self.blocks.iter().zip(blocks).enumerate().rev() {
            grad = block.backward(saved, lora.block(index), &pass, grad, sums);
        }
        Ok(())
    }

    fn head(&self) -> Head<'_> {
        Head { linear: &*self.head, processor: &self.processor, vocabulary: self.shape.vocabulary }
    }

    fn hidden(
        &self,
        batch: &Batch,
        is_wide: bool,
        lora: Option<&Lora>,
        save: Option<SaveForBackward>,
        cached: Option<Vec<Tensor<2>>>,
    ) -> Result<Hidden> {
        let targets = batch.targets.iter().map(|(_, token)| token);
        self.check_tokens(batch.tokens.iter().chain(targets).copied())?;
        let layout = Layout::tree(batch.spans.iter().map(|span| (span.len, span.parent)));
        // The last target stands one past the last row.
        let len = layout.positions().iter().max().map_or(0, |last| last + 2);
        let context = self.shape.context;
        ensure_input!(
            len <= context,
            "a sequence of {len} tokens is longer than the model's context of {context}"
        );

        let pass = Pass { at: self.placement(layout), chunk: self.chunk() };
        let mut blocks = Vec::from_iter(cached.into_iter().flatten().map(|hidden| (hidden, None)));
        let x = match blocks.pop() {
            Some((last, _)) => last,
            None => {
                self.run_blocks(&batch.tokens, lora, &pass, save.map(|save| (save, &mut blocks)))
            }
        };
        let piece = piece(pass.chunk, self.processor.uses_tensor_cores());
        let targets = TargetRows::new(batch, is_wide, piece);
        let rows = TensorData::new(targets.rows.clone(), [targets.rows.len()]);
        let rows = Tensor::from_data(rows, &self.processor.device);
        Ok(Hidden { picked: x.select(0, rows.clone()), pass, blocks, rows, targets })
    }

    /// The last blocks save their activations, since the backward pass frees those first.
    fn run_blocks(
        &self,
        tokens: &[u32],
        lora: Option<&Lora>,
        pass: &Pass,
        mut saving: Option<(SaveForBackward, &mut Saved)>,
    ) -> Tensor<2> {
        let mut x = self.upload(self.embedding.rows(tokens));
        for (index, block) in self.blocks.iter().enumerate() {
            let updates = lora.map(|lora| lora.block(index));
            x = match &mut saving {
                None => block.forward(x, updates, pass, None),
                Some((save, saved)) if index + save.blocks < self.blocks.len() => {
                    saved.push((x.clone(), None));
                    block.forward(x, updates, pass, None)
                }
                Some((_, saved)) => {
                    let (output, activations) = block.forward_saving(x.clone(), updates, pass);
                    saved.push((x, Some(activations)));
                    output
                }
            };
        }
        x
    }

    fn upload(&self, rows: TensorData) -> Tensor<2> {
        self.processor.upload(rows, self.processor.dtype())
    }

    fn placement(&self, layout: Layout) -> Placement {
        let angles = self.processor.upload(self.shape.rope.angles(layout.positions()), DType::F32);
        Placement { angles, layout: layout.in_pieces_of(piece(self.chunk(), false)) }
    }
}
