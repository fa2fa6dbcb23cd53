//! The bytes of a pass's activations. The counts follow the tensors that `block.rs` and the kernels keep
//! alive, so a change there is a change here. They are f64, which no setting overflows.

use kernels::TENSOR_CORE_BATCH_SIZES;
use rltrain::Batch;

use super::Sizes;
use crate::architecture::Architecture;
use crate::decoder::{Decoder, SaveForBackward, piece};

/// The partial sums of a split-K product, which fill each multiprocessor's registers at most once.
const SPLIT_BYTES: f64 = 17e6;
/// Logits that share a summary of four f32.
const SUMMARY_LOGITS: f64 = 32.0;

/// Which kernels' tensors are counted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kernels {
    Cpu,
    Portable { dequantizes: bool },
    TensorCore,
}

pub(super) struct ActivationBytes<'a> {
    pub shape: &'a Architecture,
    pub kernels: Kernels,
    /// The bytes of one activation.
    pub size: f64,
    pub chunk: usize,
}

/// The sizes of one pass.
#[derive(Clone, Copy)]
pub(super) struct PassShape {
    pub rows: usize,
    pub targets: usize,
    /// The positions of its longest sequence, and the rows of its longest span.
    pub longest: usize,
    pub span: usize,
}

/// The bytes of one row of each kind of activation.
struct Widths {
    hidden: f64,
    inner: f64,
    queries: f64,
    keys: f64,
}

impl Sizes {
    /// The activations of this batch that the plan has room to save.
    pub(crate) fn save_for_backward(&self, decoder: &Decoder, batch: &Batch) -> SaveForBackward {
        let (rows, targets) = (batch.tokens.len(), batch.targets.len());
        let (shape, size) = (&decoder.shape, decoder.processor.dtype().size() as f64);
        // Only a plan for the tensor cores budgets for any.
        ActivationBytes { shape, kernels: Kernels::TensorCore, size, chunk: decoder.chunk() }
            .savable(
                PassShape { rows, targets, longest: rows, span: rows },
                self.activation_bytes as f64,
            )
    }
}

impl ActivationBytes<'_> {
    /// The most that can be saved within `bytes`. Blocks come first, since they spare more
    /// arithmetic for each byte than logits do.
    pub fn savable(&self, work: PassShape, bytes: f64) -> SaveForBackward {
        let fits = |save: &SaveForBackward| self.learning(work, *save) <= bytes;
        let blocks =
            (0..=self.shape.layers).rev().map(|blocks| SaveForBackward { blocks, logits: false });
        let save = blocks.into_iter().find(fits).unwrap_or_default();
        Some(SaveForBackward { logits: true, ..save }).filter(fits).unwrap_or(save)
    }

    /// A prefill of up to a chunk of `work`'s rows.
    pub fn prefill(&self, work: PassShape) -> f64 {
        let rows = work.rows.min(self.chunk) as f64;
        let w = self.widths();
        if self.kernels == Kernels::TensorCore {
            let attention = 2.0 * w.hidden + 3.0 * w.queries + 4.0 * w.keys;
            return rows * attention.max(3.0 * w.hidden + w.inner) + self.splits(rows);
        }
        let mlp = rows * (2.0 * w.inner + 2.0 * w.hidden) + self.dequantized().max(rows * w.inner);
        let attention =
            rows * (2.0 * w.hidden + 2.0 * w.queries) + self.scores(work, 4.0 + self.size);
        mlp.max(attention)
    }

    /// A decoding step of this many rows. On the tensor cores each batch size up to this one has a
    /// graph, with its own logits and partial results of attention and of products.
    pub fn decoding(&self, rows: usize) -> f64 {
        let logits = 4.0 * self.shape.vocabulary as f64;
        let w = self.widths();
        if self.kernels != Kernels::TensorCore {
            return rows as f64 * logits;
        }
        let row = logits + 24.0 * w.queries + w.inner + 3.0 * w.hidden;
        let graph = |rows: f64| rows * row + 512.0 * w.queries + 2.0 * self.splits(rows);
        let needed = TENSOR_CORE_BATCH_SIZES
            .iter()
            .filter(|bucket| **bucket < 2 * rows.max(TENSOR_CORE_BATCH_SIZES[0]));
        needed.map(|bucket| graph(*bucket as f64)).sum()
    }

    /// The peak of the backward pass: the output layer, or the last block's MLP or attention.
    pub fn learning(&self, work: PassShape, save: SaveForBackward) -> f64 {
        let w = self.widths();
        let rows = work.rows as f64;
        let targets = work.targets as f64;
        let inputs =
            rows * (self.shape.layers as f64 * w.hidden + 4.0 * self.shape.heads.size as f64);
        let chunk = kernels::chunk_rows(work.rows, self.chunk) as f64;
        let (vocabulary, uses_tensor_cores) =
            (self.shape.vocabulary as f64, self.kernels == Kernels::TensorCore);
        let piece = targets.min(piece(self.chunk, uses_tensor_cores) as f64);
        if uses_tensor_cores {
            return inputs + self.on_tensor_cores([rows, chunk], [targets, piece], save);
        }

        let gpu = self.kernels != Kernels::Cpu;
        let head = 3.0 * targets * w.hidden
            + if gpu { piece * vocabulary * (4.0 + self.size) } else { targets * w.hidden };
        // The gradient, and queries, keys and values before and after their norm.
        let normed = if self.shape.head_norms { w.queries + w.keys } else { 0.0 };
        let held = rows * (w.hidden + w.queries + 2.0 * w.keys + normed);
        let mlp = rows * (w.queries + w.hidden)
            + chunk * 4.0 * w.inner
            + self.dequantized().max(chunk * w.inner);
        let attention = if gpu {
            let keys = 2.0 * w.keys * (1.0 + 4.0 / self.size);
            rows * (2.0 * w.queries + keys) + self.scores(work, 8.0 + 2.0 * self.size)
        } else {
            rows * (5.0 * w.queries + 6.0 * w.keys)
        };
        inputs + head.max(held + mlp.max(attention))
    }

    /// One token's hidden states: each block's input, and the last block's output.
    pub fn hidden_states(&self) -> f64 {
        (self.shape.layers as f64 + 1.0) * self.widths().hidden
    }

    /// All of [`ActivationBytes::learning`] but the blocks' inputs.
    fn on_tensor_cores(
        &self,
        [rows, chunk]: [f64; 2],
        [targets, piece]: [f64; 2],
        save: SaveForBackward,
    ) -> f64 {
        let w = self.widths();
        let qkv = w.queries + 2.0 * w.keys;
        // Head norms need the projections too, which are f32.
        let normed = if self.shape.head_norms { 2.0 * qkv } else { 0.0 };
        let attended = qkv + normed + w.queries + 4.0 * self.shape.heads.queries as f64;
        let block = rows * (attended + w.hidden + 2.0 * w.inner);

        let logits = self.shape.vocabulary as f64 * (self.size + 16.0 / SUMMARY_LOGITS);
        let head = 3.0 * targets * w.hidden
            + piece * w.hidden
            + logits * if save.logits { targets } else { piece };
        let mlp = match save.blocks {
            0 => rows * (attended + 2.0 * w.hidden) + chunk * 3.0 * w.inner,
            _ => rows * w.hidden + chunk * w.inner,
        };
        let attention = match save.blocks {
            0 => rows * (attended + w.hidden + (w.queries + qkv).max(2.0 * qkv - normed)),
            _ => 0.0,
        };
        save.blocks as f64 * block + head.max(mlp).max(attention) + self.splits(piece)
    }

    fn splits(&self, rows: f64) -> f64 {
        SPLIT_BYTES.min(16.0 * rows * self.widths().hidden)
    }

    /// With the portable kernels, a sequence's gathered keys and values, and a piece of its scores at
    /// `bytes` each.
    fn scores(&self, work: PassShape, bytes: f64) -> f64 {
        let rows = piece(self.chunk, false).min(work.span).min(work.longest);
        let each = rows.next_multiple_of(16) as f64 * self.shape.heads.queries as f64 * bytes;
        f64::from(self.kernels != Kernels::Cpu)
            * work.longest.next_multiple_of(128) as f64
            * (each + 2.0 * self.widths().keys)
    }

    /// The largest matrix, while the portable kernels have it dequantised.
    fn dequantized(&self) -> f64 {
        f64::from(self.kernels == Kernels::Portable { dequantizes: true })
            * self.shape.hidden as f64
            * self.widths().inner
    }

    fn widths(&self) -> Widths {
        let Architecture { hidden, intermediate, heads, .. } = *self.shape;
        let [hidden, inner, queries, keys] =
            [hidden, intermediate, heads.queries * heads.size, heads.keys * heads.size]
                .map(|len| len as f64 * self.size);
        Widths { hidden, inner, queries, keys }
    }
}
