//! What each block was given while a training step was sampled.
//!
//! On the CPU the learner's forward pass would compute the very same bits, and keep just these. So
//! while its weights are still those that sampled, it starts from here.

use std::collections::HashMap;

use burn::tensor::{DType, Tensor, TensorData};
use kernels::Processor;
use rltrain::Batch;

/// The rows of all sequences, as a prefix tree.
#[derive(Default)]
pub(super) struct Kept {
    /// The most rows.
    limit: usize,
    /// The row of a token, by what comes before it.
    next: HashMap<(Past, u32), usize>,
    /// Each holds the input of every block, and then the output of the last.
    rows: Vec<Vec<f32>>,
}

/// The start of a sequence, all of which is kept: its last row, unless it is empty.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Past(Option<usize>);

impl Kept {
    pub fn new(limit: usize) -> Self {
        Self { limit, ..Self::default() }
    }

    /// The past that `tokens` make, if all are here and there is room to go on from them.
    pub fn past(&self, tokens: &[u32]) -> Option<Past> {
        let start = self.has_room().then_some(Past(None))?;
        tokens.iter().try_fold(start, |past, token| self.follow(past, *token))
    }

    /// Keeps the row of a token, which `parts` make up. Returns the past of the next token, unless
    /// there was no room.
    pub fn add(&mut self, past: Past, token: u32, parts: &[&[f32]]) -> Option<Past> {
        if !self.has_room() {
            return None;
        }
        let row = *self.next.entry((past, token)).or_insert(self.rows.len());
        if row == self.rows.len() {
            self.rows.push(parts.concat());
        }
        Some(Past(Some(row)))
    }

    /// The row that each of the batch's is, if all are here.
    pub fn find(&self, batch: &Batch) -> Option<Vec<usize>> {
        let (mut tokens, mut found, mut ends) = (batch.tokens.iter(), Vec::new(), Vec::new());
        for span in &batch.spans {
            let mut past: Past = span.parent.map_or(Past(None), |parent| ends[parent]);
            for token in tokens.by_ref().take(span.len) {
                past = self.follow(past, *token)?;
                found.extend(past.0);
            }
            ends.push(past);
        }
        Some(found)
    }

    /// One level of these rows.
    pub fn level(&self, rows: &[usize], level: usize, width: usize) -> Tensor<2> {
        let parts = rows.iter().map(|row| &self.rows[*row][level * width..][..width]);
        let data = TensorData::new(Vec::from_iter(parts).concat(), [rows.len(), width]);
        Processor::cpu().upload(data, DType::F32)
    }

    fn has_room(&self) -> bool {
        self.rows.len() < self.limit
    }

    fn follow(&self, past: Past, token: u32) -> Option<Past> {
        self.next.get(&(past, token)).map(|row| Past(Some(*row)))
    }
}

#[cfg(test)]
mod tests {
    use rltrain::Sequence;

    use super::*;

    #[test]
    fn a_row_is_found_only_after_its_own_past() {
        let mut kept = Kept::new(4);
        let mut add = |before: &[u32], rows: &[(u32, f32)]| {
            let mut past = kept.past(before);
            for &(token, value) in rows {
                past = past.and_then(|past| kept.add(past, token, &[[value].as_slice()]));
            }
            past.is_some()
        };
        assert!(add(&[], &[(1, 10.0), (2, 20.0)]));
        assert!(add(&[1], &[(2, 20.0), (3, 40.0)]));
        assert!(!add(&[9], &[(3, 30.0)]));
        assert!(!add(&[1], &[(3, 20.0), (4, 30.0)]));
        let values = |prompt: &[u32]| {
            let rows = kept.find(&Batch::new(&[Sequence::new(prompt, &[0]).unwrap()], 1.0))?;
            kernels::read(&kept.level(&rows, 0, 1)).ok()
        };
        assert_eq!(values(&[1, 2, 3]), Some(vec![10.0, 20.0, 40.0]));
        assert_eq!(values(&[1, 3]), Some(vec![10.0, 20.0]));
        assert_eq!([values(&[9, 3]), values(&[2, 3]), values(&[1, 3, 4])], [None, None, None]);
    }
}
