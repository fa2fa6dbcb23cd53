//! The output layer: from the last hidden states to the scores of a batch's targets, and back.
//!
//! With one target to a row, the fused kernels never hold a whole row of logits. A wide batch has many,
//! so its rows' logits come to the host, a few rows at a time.

use std::collections::BTreeMap;

use burn::tensor::{DType, Tensor, TensorData};
use kernels::{DeviceError, Distribution, Linear, Processor, Scored, Targets, each_distribution};
use rlcore::TokenLogprobs;
use rltrain::Batch;

/// The rows whose logits are on the host at a time.
const WIDE_ROWS: usize = 128;

pub(crate) struct Head<'a> {
    pub linear: &'a dyn Linear,
    pub processor: &'a Processor,
    pub vocabulary: usize,
}

/// A batch's targets, by the row that the output layer computes for them.
pub(crate) struct TargetRows {
    /// Rows of the batch. Unless it is wide, there is one for each target.
    pub rows: Vec<i64>,
    targets: Targets,
    /// In a wide batch, the indices of each row's targets.
    by_row: Option<Vec<Vec<usize>>>,
}

/// Of each target.
pub(crate) struct Scores {
    pub logprobs: Vec<f32>,
    pub entropy: Vec<f32>,
    /// What the fused kernels keep for their backward pass.
    fused: Option<Scored>,
}

impl TargetRows {
    /// `piece` rows have logits at a time on a GPU.
    pub fn new(batch: &Batch, is_wide: bool, piece: usize) -> Self {
        let tokens = batch.targets.iter().map(|(_, token)| *token).collect();
        let targets = Targets { tokens, temperature: batch.temperature, piece };
        let rows = batch.targets.iter().map(|(row, _)| *row as i64);
        if !is_wide {
            return Self { rows: rows.collect(), targets, by_row: None };
        }
        let mut by_row = BTreeMap::<i64, Vec<usize>>::new();
        rows.enumerate().for_each(|(target, row)| by_row.entry(row).or_default().push(target));
        let (rows, by_row) = by_row.into_iter().unzip();
        Self { rows, targets, by_row: Some(by_row) }
    }

    fn token(&self, target: usize) -> u32 {
        self.targets.tokens[target]
    }

    fn of_row(&self, row: usize) -> &[usize] {
        self.by_row.as_ref().map_or(&[], |by_row| &by_row[row])
    }

    /// Each piece's first row and length.
    fn pieces(&self) -> impl Iterator<Item = (usize, usize)> {
        let (count, size) = (self.rows.len(), self.targets.piece.min(WIDE_ROWS));
        (0..count).step_by(size).map(move |first| (first, size.min(count - first)))
    }
}

impl Head<'_> {
    /// `x` has the normalised hidden states of the rows.
    pub fn forward(
        &self,
        x: &Tensor<2>,
        rows: &TargetRows,
        saves_logits: bool,
    ) -> Result<Scores, DeviceError> {
        if rows.by_row.is_none() {
            let scored = self.linear.scores(x, &rows.targets, saves_logits);
            let scores = kernels::read(&scored.scores)?;
            let column = |at| scores.iter().skip(at).step_by(3).copied().collect();
            return Ok(Scores { logprobs: column(0), entropy: column(1), fused: Some(scored) });
        }
        let scores = self.each_target(x, rows, |row| row.entropy())?;
        let (logprobs, entropy) = scores.into_iter().unzip();
        Ok(Scores { logprobs, entropy, fused: None })
    }

    /// Each target of wide rows, with the `count` likeliest tokens.
    pub fn likeliest(
        &self,
        x: &Tensor<2>,
        rows: &TargetRows,
        count: usize,
    ) -> Result<Vec<TokenLogprobs>, DeviceError> {
        let scores = self.each_target(x, rows, |row| row.likeliest(count))?;
        Ok(scores.into_iter().map(|(logprob, top)| TokenLogprobs { logprob, top }).collect())
    }

    /// The gradient of `x`, from those of each target's log-prob and entropy.
    pub fn backward(
        &self,
        x: &Tensor<2>,
        rows: &TargetRows,
        scores: Scores,
        grad: &[[f32; 2]],
    ) -> Result<Tensor<2>, DeviceError> {
        if let Some(scored) = scores.fused {
            let values = grad.iter().flat_map(|&[logprob, entropy]| [logprob, entropy, 0.0]);
            let grad = TensorData::new(values.collect(), [grad.len(), 3]);
            let grad = self.processor.upload(grad, DType::F32);
            return Ok(self.linear.scores_backward(x, &rows.targets, scored, &grad));
        }
        let piece = |(first, len)| {
            let x = x.clone().narrow(0, first, len);
            let mut logits = kernels::read(&self.linear.logits(&x))?;
            each_distribution(&mut logits, self.vocabulary, rows.targets.temperature, |at, row| {
                let targets = rows.of_row(first + at).iter();
                let logprobs = targets.clone().map(|at| (rows.token(*at), grad[*at][0]));
                row.backward(&Vec::from_iter(logprobs), targets.map(|at| grad[*at][1]).sum());
            });
            Ok(self.linear.logits_backward(&x, logits, self.processor))
        };
        Ok(Tensor::cat(rows.pieces().map(piece).collect::<Result<_, DeviceError>>()?, 0))
    }

    /// Each target's log-prob, with what `describe` says of its row.
    fn each_target<T: Clone + Default + Send>(
        &self,
        x: &Tensor<2>,
        rows: &TargetRows,
        describe: impl Fn(&Distribution<'_>) -> T + Sync,
    ) -> Result<Vec<(f32, T)>, DeviceError> {
        let mut scores = vec![Default::default(); rows.targets.tokens.len()];
        for (first, len) in rows.pieces() {
            let mut logits = kernels::read(&self.linear.logits(&x.clone().narrow(0, first, len)))?;
            let score = |at: usize, row: Distribution<'_>| {
                let described = describe(&row);
                let score = |at: &usize| (*at, (row.logprob(rows.token(*at)), described.clone()));
                Vec::from_iter(rows.of_row(first + at).iter().map(score))
            };
            let temperature = rows.targets.temperature;
            let scored = each_distribution(&mut logits, self.vocabulary, temperature, score);
            scored.into_iter().flatten().for_each(|(target, score)| scores[target] = score);
        }
        Ok(scores)
    }
}
