//! Hidden states that are cached while a training step is sampled.
//!
//! On the CPU the learner's forward pass would compute the same bits, and save only these. So it
//! skips that pass while its weights are still those that sampled.

use std::collections::HashMap;

use burn::tensor::{DType, Tensor, TensorData};
use kernels::Processor;
use rltrain::Batch;

/// The hidden states of all sequences, as a prefix tree with a row for each token.
#[derive(Default)]
pub(super) struct ActivationCache {
    /// The most rows.
    limit: usize,
    /// A token's row, keyed by its prefix and its id.
    next: HashMap<(Prefix, u32), usize>,
    /// Each holds the input of every block, and then the output of the last.
    rows: Vec<Vec<f32>>,
}

/// A fully cached prefix, named by its last row; `None` for the empty prefix.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Prefix(Option<usize>);

impl ActivationCache {
    pub fn new(limit: usize) -> Self {
        Self { limit, ..Self::default() }
    }

    /// The prefix `tokens`, if it is fully cached and there is room to extend it.
    pub fn prefix(&self, tokens: &[u32]) -> Option<Prefix> {
        let start = self.has_room().then_some(Prefix(None))?;
        tokens.iter().try_fold(start, |prefix, token| self.follow(prefix, *token))
    }

    /// Caches a token's hidden states. Returns the extended prefix, or `None` if the cache is full.
    pub fn add(&mut self, prefix: Prefix, token: u32, parts: &[&[f32]]) -> Option<Prefix> {
        if !self.has_room() {
            return None;
        }
        let row = *self.next.entry((prefix, token)).or_insert(self.rows.len());
        if row == self.rows.len() {
            self.rows.push(parts.concat());
        }
        Some(Prefix(Some(row)))
    }

    /// The row of each token in the batch, if all are cached.
    pub fn find(&self, batch: &Batch) -> Option<Vec<usize>> {
        let mut tokens = batch.tokens.iter();
        let mut found = Vec::new();
        let mut ends = Vec::new();
        for span in &batch.spans {
            let mut prefix: Prefix = span.parent.map_or(Prefix(None), |parent| ends[parent]);
            for token in tokens.by_ref().take(span.len) {
                prefix = self.follow(prefix, *token)?;
                found.extend(prefix.0);
            }
            ends.push(prefix);
        }
        Some(found)
    }

    /// These rows' hidden states at one layer.
    pub fn layer(&self, rows: &[usize], layer: usize, width: usize) -> Tensor<2> {
        let parts = rows.iter().map(|row| &self.rows[*row][layer * width..][..width]);
        let data = TensorData::new(Vec::from_iter(parts).concat(), [rows.len(), width]);
        Processor::cpu().upload(data, DType::F32)
    }

    fn has_room(&self) -> bool {
        self.rows.len() < self.limit
    }

    fn follow(&self, prefix: Prefix, token: u32) -> Option<Prefix> {
        self.next.get(&(prefix, token)).map(|row| Prefix(Some(*row)))
    }
}

#[cfg(test)]
mod tests {
    use rltrain::Sequence;

    use super::*;

    #[test]
    fn a_row_is_found_only_after_its_own_prefix() {
        let mut cache = ActivationCache::new(4);
        let mut add = |before: &[u32], rows: &[(u32, f32)]| {
            let mut prefix = cache.prefix(before);
            for &(token, value) in rows {
                prefix = prefix.and_then(|prefix| cache.add(prefix, token, &[[value].as_slice()]));
            }
            prefix.is_some()
        };
        assert!(add(&[], &[(1, 10.0), (2, 20.0)]));
        assert!(add(&[1], &[(2, 20.0), (3, 40.0)]));
        assert!(!add(&[9], &[(3, 30.0)]));
        assert!(!add(&[1], &[(3, 20.0), (4, 30.0)]));
        let values = |prompt: &[u32]| {
            let rows = cache.find(&Batch::new(&[Sequence::new(prompt, &[0]).unwrap()], 1.0))?;
            kernels::read(&cache.layer(&rows, 0, 1)).ok()
        };
        assert_eq!(values(&[1, 2, 3]), Some(vec![10.0, 20.0, 40.0]));
        assert_eq!(values(&[1, 3]), Some(vec![10.0, 20.0]));
        assert_eq!([values(&[9, 3]), values(&[2, 3]), values(&[1, 3, 4])], [None, None, None]);
    }
}
