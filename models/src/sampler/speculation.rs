//! N-gram speculative decoding: draft tokens are looked up in the prompt, in the completion so far,
//! and in the group's other completions.
//!
//! Each draft token adds one row to a step. Every position is still sampled with its own random
//! number, and a draft token is accepted only if it equals that sample. So the distribution is
//! exactly that of plain decoding.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use rlcore::Request;

/// The n-gram lengths that are looked up, longest first.
const NGRAM_LENGTHS: [usize; 4] = [8, 4, 2, 1];

/// The corpus of each group that has a pending request.
#[derive(Default)]
pub(super) struct GroupCorpora(HashMap<u64, Weak<Mutex<Corpus>>>);

/// Proposes draft tokens for one completion, from its group's corpus.
pub(super) struct NgramProposer {
    corpus: Arc<Mutex<Corpus>>,
    text: usize,
}

/// Prompts with their completions so far.
#[derive(Default)]
struct Corpus {
    texts: Vec<Vec<u32>>,
    /// For an n-gram's hash, the text and the position of the token that last followed it.
    next: HashMap<u64, (u32, u32)>,
}

impl GroupCorpora {
    /// A request with no group joins those that have its prompt.
    pub fn join(&mut self, request: &Request) -> NgramProposer {
        self.0.retain(|_, corpus| corpus.strong_count() > 0);
        let known = self.0.entry(request.group.unwrap_or_else(|| hash(&request.ids))).or_default();
        let corpus = known.upgrade().unwrap_or_default();
        *known = Arc::downgrade(&corpus);
        let text = lock(&corpus).start(&request.ids);
        NgramProposer { corpus, text }
    }
}

impl NgramProposer {
    pub fn push(&self, token: u32) {
        lock(&self.corpus).push(self.text, token);
    }

    /// Up to `max_tokens` that followed the longest known suffix of this completion.
    pub fn draft(&self, max_tokens: usize) -> Vec<u32> {
        let corpus = lock(&self.corpus);
        let Some(&(text, at)) =
            suffixes(&corpus.texts[self.text]).find_map(|key| corpus.next.get(&key))
        else {
            return Vec::new();
        };
        let rest = &corpus.texts[text as usize][at as usize..];
        // A match in the completion itself ends with that suffix again, so it repeats.
        let repeats = if text as usize == self.text { max_tokens } else { 1 };
        std::iter::repeat_n(rest, repeats).flatten().take(max_tokens).copied().collect()
    }
}

impl Corpus {
    /// Adds a text. A prefix that it shares with another is already indexed.
    fn start(&mut self, prompt: &[u32]) -> usize {
        let shared = |text: &Vec<u32>| text.iter().zip(prompt).take_while(|(a, b)| a == b).count();
        let (known, new) = prompt.split_at(self.texts.iter().map(shared).max().unwrap_or(0));
        let text = self.texts.len();
        self.texts.push(known.into());
        new.iter().for_each(|token| self.push(text, *token));
        text
    }

    fn push(&mut self, text: usize, token: u32) {
        let tokens = &mut self.texts[text];
        self.next.extend(suffixes(tokens).map(|key| (key, (text as u32, tokens.len() as u32))));
        tokens.push(token);
    }
}

fn suffixes(tokens: &[u32]) -> impl Iterator<Item = u64> {
    NGRAM_LENGTHS.iter().filter_map(|len| Some(hash(&tokens[tokens.len().checked_sub(*len)?..])))
}

fn hash(tokens: &[u32]) -> u64 {
    let mut hasher = DefaultHasher::new();
    tokens.hash(&mut hasher);
    hasher.finish()
}

fn lock(corpus: &Mutex<Corpus>) -> MutexGuard<'_, Corpus> {
    corpus.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use rlcore::{Sampling, Seed};

    use super::*;

    fn completion(groups: &mut GroupCorpora, prompt: &[u32], tokens: &[u32]) -> NgramProposer {
        let proposer = groups.join(&Request::new(prompt.into(), Sampling::default(), Seed(0)));
        tokens.iter().for_each(|token| proposer.push(*token));
        proposer
    }

    #[test]
    fn a_draft_follows_the_longest_suffix_in_the_prompt_the_completion_or_a_sibling() {
        let mut groups = GroupCorpora::default();
        let prompt = [1, 2, 3, 4, 9, 2, 8];
        assert_eq!(completion(&mut groups, &prompt, &[1, 2]).draft(2), [3, 4]);
        assert_eq!(completion(&mut groups, &prompt, &[5, 6, 5]).draft(5), [6, 5, 6, 5, 6]);
        assert_eq!(completion(&mut groups, &prompt, &[7]).draft(5), [0; 0]);

        let waiting = completion(&mut groups, &prompt, &[30, 21]);
        drop(completion(&mut groups, &prompt, &[20, 21, 22, 23]));
        assert_eq!(waiting.draft(5), [22, 23]);
        assert_eq!(completion(&mut groups, &[1], &[21]).draft(5), [0; 0]);
    }
}
