//! The rows of one decoding step: each sequence's newest token, and then its draft tokens.

use kernels::{Draw, Run};

use super::pages::PagePool;
use super::sequence::Sequence;

/// Longer drafts are seldom accepted in full.
const MAX_DRAFT_TOKENS: usize = 8;

#[derive(Default)]
pub(super) struct Step {
    pub tokens: Vec<u32>,
    pub draws: Vec<Draw>,
    pub runs: Vec<Run>,
}

/// What a step drew for one sequence: each token with its log-probability.
pub(super) type Sampled = Vec<(u32, f32)>;

impl Step {
    /// Gives each sequence the pages for its rows. They share `spare` rows for their drafts.
    pub fn new(batch: &mut [Sequence], pool: &PagePool, mut spare: usize) -> Self {
        let (mut step, count) = (Self::default(), batch.len());
        for (index, sequence) in batch.iter_mut().enumerate() {
            let draft = sequence.draft(spare.div_ceil(count - index).min(MAX_DRAFT_TOKENS));
            spare -= draft.len();
            step.draws.extend((0..=draft.len()).map(|ahead| sequence.draw(ahead)));
            step.runs.push(sequence.pages.grow(1 + draft.len(), pool));
            step.tokens.extend(sequence.ids.last().into_iter().chain(&draft));
        }
        step
    }

    /// Each sequence's samples, up to and including the first that differs from its draft.
    pub fn accepted(&self, sampled: &[(u32, f32)]) -> impl Iterator<Item = Sampled> {
        self.runs.iter().scan(0, |end, run| {
            let first = std::mem::replace(end, *end + run.len);
            let drafts = self.tokens[first + 1..*end].iter().zip(&sampled[first..]);
            let right = drafts.take_while(|(draft, (token, _))| *draft == token).count();
            Some(sampled[first..=first + right].into())
        })
    }
}
