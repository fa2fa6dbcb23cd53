//! What each block was given while a training step was sampled.
//!
//! On the CPU the learner's forward pass would compute the very same bits, and keep just these. So
//! while its weights are still those that sampled, it starts from here.

use std::collections::HashMap;
use std::ops::Range;

use burn::tensor::{DType, Tensor, TensorData};
use kernels::Processor;
use rltrain::Batch;

/// The rows of all sequences, as a prefix tree.
#[derive(Default)]
pub(super) struct Kept {
    /// The most rows.
    limit: usize,
    /// The row of a token, by the row before it.
    next: HashMap<(Option<usize>, u32), usize>,
    /// Each holds the input of every block, and then the output of the last.
    rows: Vec<Vec<f32>>,
}

impl Kept {
    pub fn new(limit: usize) -> Self {
        Self { limit, ..Self::default() }
    }

    pub fn has_room(&self) -> bool {
        self.rows.len() < self.limit
    }

    /// Keeps `rows` of a pass's `levels`, each `width` wide. They are the last of `tokens`.
    pub fn add(&mut self, tokens: &[u32], levels: &[Vec<f32>], width: usize, rows: Range<usize>) {
        let (before, new) = tokens.split_at(tokens.len() - rows.len());
        let follow = |last, token: &u32| self.next.get(&(last, *token)).copied().map(Some);
        let Some(mut last) = before.iter().try_fold(None, follow) else { return };
        for (token, row) in new.iter().zip(rows) {
            if !self.has_room() {
                return;
            }
            last = Some(*self.next.entry((last, *token)).or_insert_with(|| {
                let parts = levels.iter().map(|level| &level[row * width..][..width]);
                self.rows.push(Vec::from_iter(parts).concat());
                self.rows.len() - 1
            }));
        }
    }

    /// The row that each of the batch's is, if all are here.
    pub fn find(&self, batch: &Batch) -> Option<Vec<usize>> {
        let (mut tokens, mut found, mut ends) = (batch.tokens.iter(), Vec::new(), Vec::new());
        for span in &batch.spans {
            let mut last = span.parent.and_then(|parent| ends[parent]);
            for token in tokens.by_ref().take(span.len) {
                last = Some(*self.next.get(&(last, *token))?);
                found.extend(last);
            }
            ends.push(last);
        }
        Some(found)
    }

    /// One level of these rows.
    pub fn level(&self, rows: &[usize], level: usize, width: usize) -> Tensor<2> {
        let parts = rows.iter().map(|row| &self.rows[*row][level * width..][..width]);
        let data = TensorData::new(Vec::from_iter(parts).concat(), [rows.len(), width]);
        Processor::cpu().upload(data, DType::F32)
    }
}

#[cfg(test)]
mod tests {
    use rltrain::Sequence;

    use super::*;

    #[test]
    fn a_row_is_found_only_after_its_own_past() {
        let (mut kept, level) = (Kept::new(4), [vec![10.0, 20.0, 30.0, 40.0]]);
        kept.add(&[1, 2], &level, 1, 0..2);
        kept.add(&[1, 2, 3], &level, 1, 3..4);
        kept.add(&[9, 3], &level, 1, 2..3);
        kept.add(&[1, 3, 4], &level, 1, 1..3);
        let values = |prompt: &[u32]| {
            let rows = kept.find(&Batch::new(&[Sequence::new(prompt, &[0]).unwrap()], 1.0))?;
            kernels::read(&kept.level(&rows, 0, 1)).ok()
        };
        assert_eq!(values(&[1, 2, 3]), Some(vec![10.0, 20.0, 40.0]));
        assert_eq!(values(&[1, 3]), Some(vec![10.0, 20.0]));
        assert_eq!([values(&[9, 3]), values(&[2, 3]), values(&[1, 3, 4])], [None, None, None]);
    }
}
