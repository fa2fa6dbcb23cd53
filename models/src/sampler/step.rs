//! The rows of one decoding step: the newest token of each sequence, and then any that it drafts.

use kernels::{Draw, Run};

use super::pages::Pool;
use super::sequence::Sequence;

/// Longer drafts are seldom right to their end.
const MOST_DRAFTED: usize = 8;

#[derive(Default)]
pub(super) struct Step {
    pub tokens: Vec<u32>,
    pub draws: Vec<Draw>,
    pub runs: Vec<Run>,
}

/// What a step drew for one sequence: each token with its log-probability.
pub(super) type Drawn = Vec<(u32, f32)>;

impl Step {
    /// Gives each sequence the pages for its rows. They share `spare` rows for their drafts.
    pub fn new(batch: &mut [Sequence], pool: &Pool, mut spare: usize) -> Self {
        let (mut step, count) = (Self::default(), batch.len());
        for (index, sequence) in batch.iter_mut().enumerate() {
            let draft = sequence.draft(spare.div_ceil(count - index).min(MOST_DRAFTED));
            spare -= draft.len();
            step.draws.extend((0..=draft.len()).map(|ahead| sequence.draw(ahead)));
            step.runs.push(sequence.pages.grow(1 + draft.len(), pool));
            step.tokens.extend(sequence.ids.last().into_iter().chain(&draft));
        }
        step
    }

    /// Of a draw for each row, those that no wrong draft came before.
    pub fn accepted(&self, drawn: &[(u32, f32)]) -> impl Iterator<Item = Drawn> {
        self.runs.iter().scan(0, |end, run| {
            let first = std::mem::replace(end, *end + run.len);
            let drafts = self.tokens[first + 1..*end].iter().zip(&drawn[first..]);
            let right = drafts.take_while(|(draft, (token, _))| *draft == token).count();
            Some(drawn[first..=first + right].into())
        })
    }
}
