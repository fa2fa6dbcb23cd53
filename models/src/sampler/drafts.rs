//! Guessing an answer's next tokens from its prompt, from itself, and from its group's other answers.
//!
//! A guess is only a row more in a step. Each position is still drawn with its own random number, and
//! the guess counts if it is that draw. So the distribution is exactly that of plain decoding.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use rlcore::Request;

/// The lengths of suffix that are looked up, the surest first.
const SUFFIXES: [usize; 4] = [8, 4, 2, 1];

/// The texts of each group that has a request open.
#[derive(Default)]
pub(super) struct Groups(HashMap<u64, Weak<Mutex<Corpus>>>);

/// One answer's place among its group's texts.
pub(super) struct Drafter {
    corpus: Arc<Mutex<Corpus>>,
    text: usize,
}

/// Prompts with their answers so far.
#[derive(Default)]
struct Corpus {
    texts: Vec<Vec<u32>>,
    /// For the hash of a suffix, the text and the place of the token that last followed it.
    next: HashMap<u64, (u32, u32)>,
}

impl Groups {
    /// A request with no group joins those that have its prompt.
    pub fn join(&mut self, request: &Request) -> Drafter {
        self.0.retain(|_, corpus| corpus.strong_count() > 0);
        let known = self.0.entry(request.group.unwrap_or_else(|| hash(&request.ids))).or_default();
        let corpus = known.upgrade().unwrap_or_default();
        *known = Arc::downgrade(&corpus);
        let text = lock(&corpus).start(&request.ids);
        Drafter { corpus, text }
    }
}

impl Drafter {
    pub fn push(&self, token: u32) {
        lock(&self.corpus).push(self.text, token);
    }

    /// At most `most` tokens that followed the longest known suffix of this answer.
    pub fn draft(&self, most: usize) -> Vec<u32> {
        let corpus = lock(&self.corpus);
        let Some(&(text, at)) =
            suffixes(&corpus.texts[self.text]).find_map(|key| corpus.next.get(&key))
        else {
            return Vec::new();
        };
        let rest = &corpus.texts[text as usize][at as usize..];
        // What follows in the answer itself ends with that suffix again.
        let repeats = if text as usize == self.text { most } else { 1 };
        std::iter::repeat_n(rest, repeats).flatten().take(most).copied().collect()
    }
}

impl Corpus {
    /// Adds a text. The part of it that another has too is indexed already.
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
    SUFFIXES.iter().filter_map(|len| Some(hash(&tokens[tokens.len().checked_sub(*len)?..])))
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

    fn answer(groups: &mut Groups, prompt: &[u32], tokens: &[u32]) -> Drafter {
        let drafter = groups.join(&Request::new(prompt.into(), Sampling::default(), Seed(0)));
        tokens.iter().for_each(|token| drafter.push(*token));
        drafter
    }

    #[test]
    fn a_draft_follows_the_longest_suffix_in_the_prompt_the_answer_or_a_sibling() {
        let (mut groups, prompt) = (Groups::default(), [1, 2, 3, 4, 9, 2, 8]);
        assert_eq!(answer(&mut groups, &prompt, &[1, 2]).draft(2), [3, 4]);
        assert_eq!(answer(&mut groups, &prompt, &[5, 6, 5]).draft(5), [6, 5, 6, 5, 6]);
        assert_eq!(answer(&mut groups, &prompt, &[7]).draft(5), [0; 0]);

        let waiting = answer(&mut groups, &prompt, &[30, 21]);
        drop(answer(&mut groups, &prompt, &[20, 21, 22, 23]));
        assert_eq!(waiting.draft(5), [22, 23]);
        assert_eq!(answer(&mut groups, &[1], &[21]).draft(5), [0; 0]);
    }
}
