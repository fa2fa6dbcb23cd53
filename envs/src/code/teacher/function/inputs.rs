//! More inputs like the teacher's, made from their types.
//!
//! A statement seldom says what a function assumes. So a new input keeps what all of the teacher's
//! have in common: signs, alphabets, equal lengths, and numbers that are bounded by a length.

use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rlcore::{Json, Seed};

use super::source::{Function, Input};
use super::types::Type;

const WORDS: [&str; 12] = [
    "a", "to", "sea", "noon", "tree", "Lemon", "level", "banana", "Rhythm", "orange", "mirror",
    "umbrella",
];
const MAX_LEN: usize = 8;

struct Maker<'a> {
    function: &'a Function,
    given: &'a [Input],
    rng: ChaCha8Rng,
}

/// `given`, which is not empty, and up to `count` others. None stands twice.
pub(super) fn extend(function: &Function, given: &[Input], count: usize, seed: Seed) -> Vec<Input> {
    let mut maker = Maker { function, given, rng: ChaCha8Rng::seed_from_u64(seed.0) };
    let mut inputs = Vec::new();
    for input in given.iter().cloned().chain((0..count).map(|_| maker.input())) {
        if !inputs.contains(&input) && function.signature.takes(&input) {
            inputs.push(input);
        }
    }
    inputs
}

impl Maker<'_> {
    fn input(&mut self) -> Input {
        let kinds =
            Vec::from_iter(self.function.signature.parameters.iter().map(|(_, kind)| *kind));
        let lengths = |input: &Input| {
            Vec::from_iter(input.iter().filter_map(|one| Some(one.as_array()?.len())))
        };
        let are_as_long =
            self.given.iter().all(|input| lengths(input).windows(2).all(|two| two[0] == two[1]));
        let shared_len = are_as_long.then(|| self.rng.random_range(2..=MAX_LEN));
        let value = |(at, kind): (usize, &Type)| {
            let seen = Vec::from_iter(self.given.iter().map(|input| &input[at]));
            self.value(*kind, &seen, shared_len)
        };
        let mut input = Vec::from_iter(kinds.iter().enumerate().map(value));
        if let Some(whole) = kinds.iter().position(|kind| matches!(kind, Type::List(_) | Type::Str))
        {
            for part in (0..kinds.len()).filter(|part| *part != whole) {
                self.relate(&mut input, whole, part);
            }
        }
        input
    }

    /// Makes the argument `part` stand to the list or string `whole` as it does in the teacher's.
    fn relate(&mut self, input: &mut Input, whole: usize, part: usize) {
        let always = |holds: fn(i64, i64) -> bool| {
            let holds =
                |given: &Input| given[part].as_i64().is_some_and(|n| holds(n, len(&given[whole])));
            self.given.iter().all(holds)
        };
        let is_item =
            |given: &Input| given[whole].as_array().is_some_and(|all| all.contains(&given[part]));
        let (number, size) = (input[part].as_i64().unwrap_or(0), len(&input[whole]));
        if always(|number, len| number == len) {
            input[part] = size.into();
        } else if always(|number, len| (0..=len).contains(&number)) {
            input[part] =
                if number < size { number } else { self.rng.random_range(1..size.max(2)) }.into();
        } else if self.given.iter().all(is_item)
            || self.given.iter().any(is_item) && self.rng.random()
        {
            let item = input[whole].as_array().and_then(|items| items.choose(&mut self.rng));
            input[part] = item.unwrap_or(&input[part]).clone();
        }
    }

    /// A value like those `seen`, of which there are some.
    fn value(&mut self, kind: Type, seen: &[&Json], len: Option<usize>) -> Json {
        let Some(&any) = seen.choose(&mut self.rng) else { return Json::Null };
        let numbers = seen.iter().filter_map(|value| value.as_f64());
        let (least, most) = numbers.fold((f64::MAX, f64::MIN), |(a, b), n| (a.min(n), b.max(n)));
        match kind {
            Type::Int if least == 0.0 && most == 1.0 => self.rng.random_range(0..=1).into(),
            Type::Int => {
                let most = (any.as_i64().unwrap_or(0).abs() + 4).min(most as i64 + 4);
                self.rng.random_range((least as i64).max(-most).min(most)..=most).into()
            }
            // Quarters are exact in any language, and adding 0 turns -0 into 0.
            Type::Float => {
                ((self.rng.random_range(least..=most + 1.0) * 4.0).ceil() / 4.0 + 0.0).into()
            }
            Type::Str => {
                self.string(&Vec::from_iter(seen.iter().filter_map(|value| value.as_str()))).into()
            }
            Type::List(item) => self.list(*item, seen, len),
            Type::Bool | Type::Map(_) => any.clone(),
        }
    }

    fn list(&mut self, item: Type, seen: &[&Json], len: Option<usize>) -> Json {
        let lists = || seen.iter().filter_map(|value| value.as_array());
        let items = Vec::from_iter(lists().flatten());
        let mut len = len.unwrap_or_else(|| self.rng.random_range(2..=MAX_LEN));
        let mut width = None;
        if let Type::List(_) = item {
            len = 2 + len % 3;
            let is_square =
                lists().all(|rows| rows.iter().all(|row| self::len(row) == rows.len() as i64));
            let like = items.choose(&mut self.rng).map(|row| self::len(row) as usize);
            width = like.filter(|_| !is_square).or(Some(len));
        }
        let mut list = Vec::from_iter((0..len).map(|_| self.value(item, &items, width)));
        if self.function.summary.to_lowercase().contains("sorted")
            && lists().all(|all| all.is_sorted_by_key(order))
        {
            list.sort_by_key(order);
        }
        list.into()
    }

    /// Text in a format of its own, such as a date, stays as it is.
    fn string(&mut self, seen: &[&str]) -> String {
        let Some(&like) = seen.choose(&mut self.rng) else { return String::new() };
        let is_lower = seen.iter().all(|text| *text == text.to_lowercase());
        let is_wordy = seen.iter().all(|text| text.chars().all(|c| c.is_alphabetic() || c == ' '));
        if seen.iter().all(|text| text.len() == 1)
            || !like.chars().all(|c| c.is_alphanumeric() || c == ' ')
        {
            return like.into();
        }
        let ours = WORDS.iter().copied().filter(|_| is_wordy);
        let words =
            Vec::from_iter(seen.iter().flat_map(|text| text.split_whitespace()).chain(ours));
        let letters = seen.concat().replace(' ', "").into_bytes();
        let text = if like.contains(' ') || is_wordy && self.rng.random() {
            let count = if like.contains(' ') { self.rng.random_range(2..=5) } else { 1 };
            Vec::from_iter(words.choose_multiple(&mut self.rng, count).copied()).join(" ")
        } else {
            let count = self.rng.random_range(2..=MAX_LEN);
            (0..count)
                .filter_map(|_| letters.choose(&mut self.rng))
                .map(|c| char::from(*c))
                .collect()
        };
        if is_lower { text.to_lowercase() } else { text }
    }
}

fn len(value: &Json) -> i64 {
    value.as_array().map(Vec::len).or(value.as_str().map(str::len)).unwrap_or(0) as i64
}

/// Sorts numbers that are multiples of a hundredth, and strings.
fn order(value: &Json) -> (Option<i64>, Option<String>) {
    (value.as_f64().map(|number| (number * 100.0) as i64), value.as_str().map(Into::into))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn made(header: &str, given: Json) -> Vec<Input> {
        let function =
            Function::read(&format!("def f{header}:\n    \"\"\"Of sorted items.\"\"\"\n    pass"));
        let given: Vec<Input> = serde_json::from_value(given).unwrap();
        let inputs = extend(&function.unwrap(), &given, 200, Seed(1));
        assert!(inputs.len() > 10 && inputs.starts_with(&given));
        inputs
    }

    #[test]
    fn new_inputs_keep_what_the_teachers_have_in_common() {
        for input in made("(xs: list[int], n: int) -> int", json!([[[1, 5], 2], [[2, 3, 9], 3]])) {
            let items: Vec<i64> = serde_json::from_value(input[0].clone()).unwrap();
            assert!(items.is_sorted() && items[0] >= 1 && input[1] == items.len(), "{input:?}");
        }
        for input in made("(a: list[str], b: list[float]) -> int", json!([[["10", "2"], [0.5, 2]]]))
        {
            assert_eq!(len(&input[0]), len(&input[1]));
            assert!(
                input[0].as_array().unwrap().iter().all(|text| text
                    .as_str()
                    .unwrap()
                    .parse::<u64>()
                    .is_ok())
            );
        }
        for input in made("(m: list[list[int]], k: int) -> int", json!([[[[1, 2], [4, 3]], 1]])) {
            assert!(input[0].as_array().unwrap().iter().all(|row| len(row) == len(&input[0])));
            assert!((1..len(&input[0])).contains(&input[1].as_i64().unwrap()), "{input:?}");
        }
        let dates =
            made("(date: str, days: int) -> str", json!([["2020-01-31", 90], ["2020-01-31", 20]]));
        assert!(dates.iter().all(|input| input[0] == "2020-01-31"));
    }

    #[test]
    fn extreme_values_do_not_panic() {
        let given = json!([[i32::MIN, [-9e14, 9e14]], [i32::MAX, []], [0, [0.0]]]);
        made("(n: int, xs: list[float]) -> int", given);
    }
}
