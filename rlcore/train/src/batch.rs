//! Sequences as a prefix tree, so that whatever they share is computed once.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Result, ensure};
use rlcore::Segment;

/// Tokens, some of which are to be scored.
#[derive(Clone, Debug)]
pub struct Sequence {
    tokens: Vec<u32>,
    /// Ascending, and never 0.
    scored: Vec<usize>,
}

/// Consecutive rows of a [`Batch`], with no branch among them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    /// How many rows.
    pub len: usize,
    /// The earlier span that this one follows.
    pub parent: Option<usize>,
}

/// What a [`Policy`](crate::Policy) scores in one pass. There is no padding.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Batch {
    /// A token for each row, span after span.
    pub tokens: Vec<u32>,
    /// Parents come before their children.
    pub spans: Vec<Span>,
    /// Each is a row, and a token that follows it. None stands twice.
    pub targets: Vec<(usize, u32)>,
    /// Divides the logits.
    pub temperature: f32,
    /// Whether each row has many targets, as in distillation. Their logits are then worth sharing.
    pub is_wide: bool,
    /// For each sequence, the index in `targets` of each scored token.
    pub(crate) picks: Vec<Vec<usize>>,
}

impl Sequence {
    /// A prompt, and a completion that is scored.
    pub fn new(prompt: &[u32], completion: &[u32]) -> Result<Self> {
        let tokens = [prompt, completion].concat();
        Self::checked((prompt.len()..tokens.len()).collect(), tokens)
    }

    /// A segment, whose sampled tokens are scored.
    pub(crate) fn of(segment: &Segment) -> Result<Self> {
        Self::checked(segment.sampled_positions(), segment.tokens())
    }

    /// The most rows that this adds to a batch that holds `other`.
    pub(crate) fn rows_beyond(&self, other: Option<&Self>) -> usize {
        let other = other.map_or(&[][..], Self::inputs);
        self.inputs().len() - shared_len(self.inputs(), other)
    }

    fn checked(scored: Vec<usize>, tokens: Vec<u32>) -> Result<Self> {
        ensure!(scored.first() != Some(&0), "a completion needs a prompt of at least one token");
        Ok(Self { tokens, scored })
    }

    /// The tokens that some scored token depends on.
    fn inputs(&self) -> &[u32] {
        &self.tokens[..self.scored.last().copied().unwrap_or(0)]
    }
}

impl Batch {
    /// Merges the sequences' common prefixes.
    pub fn new(sequences: &[Sequence], temperature: f64) -> Self {
        let (mut tokens, mut spans) = (Vec::new(), Vec::new());
        let mut rows = vec![Vec::new(); sequences.len()];
        // Each entry holds sequences that agree up to a depth, and the span that ends there.
        let mut open = vec![((0..sequences.len()).collect::<Vec<_>>(), 0, None)];
        while let Some((members, depth, parent)) = open.pop() {
            let rest = |member: usize| &sequences[member].inputs()[depth..];
            let mut branches = BTreeMap::<u32, Vec<usize>>::new();
            for member in members.into_iter().filter(|member| !rest(*member).is_empty()) {
                branches.entry(rest(member)[0]).or_default().push(member);
            }
            for members in branches.into_values() {
                let first = rest(members[0]);
                let shared = members.iter().map(|member| shared_len(first, rest(*member)));
                let len = shared.fold(first.len(), usize::min);
                members
                    .iter()
                    .for_each(|member| rows[*member].extend(tokens.len()..tokens.len() + len));
                tokens.extend(&first[..len]);
                open.push((members, depth + len, Some(spans.len())));
                spans.push(Span { len, parent });
            }
        }
        let mut targets = Vec::new();
        let mut known = HashMap::new();
        let mut pick = |target| index_or_add(&mut targets, &mut known, target);
        let picks = sequences.iter().zip(&rows).map(|(sequence, rows)| {
            sequence.scored.iter().map(|&at| pick((rows[at - 1], sequence.tokens[at]))).collect()
        });
        let picks = picks.collect();
        Self { tokens, spans, targets, temperature: temperature as f32, is_wide: false, picks }
    }

    /// Maps one value per target to the scored tokens of each sequence.
    pub fn by_sequence<T: Clone>(&self, values: &[T]) -> Vec<Vec<T>> {
        let pick = |picks: &Vec<usize>| picks.iter().map(|pick| values[*pick].clone()).collect();
        self.picks.iter().map(pick).collect()
    }

    /// Returns a function that gives the index of the target with another target's row and some token.
    /// That target is added if need be.
    pub(crate) fn widen(&mut self) -> impl FnMut(usize, u32) -> usize {
        self.is_wide = true;
        let targets = &mut self.targets;
        let mut known: HashMap<_, _> = targets.iter().copied().zip(0..).collect();
        move |beside, token| {
            let target = (targets[beside].0, token);
            index_or_add(targets, &mut known, target)
        }
    }
}

/// The index of `target`, which is added if it is new. `known` has those of all `targets`.
fn index_or_add(
    targets: &mut Vec<(usize, u32)>,
    known: &mut HashMap<(usize, u32), usize>,
    target: (usize, u32),
) -> usize {
    *known.entry(target).or_insert_with(|| {
        targets.push(target);
        targets.len() - 1
    })
}

fn shared_len(a: &[u32], b: &[u32]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shared_tokens_stand_once() {
        let completions: [&[u32]; 5] = [&[4, 5, 9], &[4, 6, 9], &[4, 5, 9], &[7], &[]];
        let batch =
            Batch::new(&completions.map(|ids| Sequence::new(&[1, 2, 3], ids).unwrap()), 1.0);
        assert_eq!(batch.tokens, [1, 2, 3, 4, 5, 6]);
        let spans: Vec<_> = batch.spans.iter().map(|span| (span.len, span.parent)).collect();
        assert_eq!(spans, [(3, None), (1, Some(0)), (1, Some(1)), (1, Some(1))]);
        assert_eq!(batch.targets, [(2, 4), (3, 5), (4, 9), (3, 6), (5, 9), (2, 7)]);
        assert_eq!(batch.picks, [vec![0, 1, 2], vec![0, 3, 4], vec![0, 1, 2], vec![5], vec![]]);
    }
}
