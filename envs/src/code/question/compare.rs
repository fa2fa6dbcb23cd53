//! Whether a final answer is the expected one.
//!
//! It accepts what MATH's own grader does, and like Math-Verify also a formula of the same value.
//! Unlike that, it refuses a question that is only restated, such as `12*13` for 156.

use std::sync::LazyLock;

use num_complex::Complex64;
use regex::Regex;

use super::latex;
use super::structure::{Tokens, ascending, items, matrix, split, tuple, word};
use super::value::{evaluate, norm};
use crate::data::text::pattern;

/// An answer with more tokens is compared as text, which bounds the time and the recursion.
const MAX_TOKENS: usize = 400;
/// At how many points two formulas must agree.
const POINTS: u8 = 4;
/// A decimal stands for any value that rounds to it at six places, as in Math-Verify.
const ROUNDING: f64 = 0.5e-6;
/// From here on a float cannot tell neighbouring whole numbers apart.
const MAX_EXACT: f64 = 9e15;

static DECIMAL: LazyLock<Regex> = LazyLock::new(|| pattern(r"^[-+]?(\d+\.?\d*|\.\d+)%?$"));
static FRACTION: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^[-+]?(\d*\\frac(\d|\{-?\d+\}){2}|\d+/\d+)%?$"));
static ORDER: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?i)\b(in (\w*creasing |\w*scending |alphabetical |that |the )?order|sort(ed)?)\b")
});

struct Comparison {
    /// The task's statement, as joined tokens.
    statement: String,
    /// Whether the statement asks for a list in some order.
    is_ordered: bool,
}

/// Whether `answer` is one number, in decimals or as a fraction.
pub(super) fn is_number(answer: &str) -> bool {
    let text = latex::tokens(answer).concat();
    DECIMAL.is_match(&text) || FRACTION.is_match(&text)
}

pub(super) fn accepts(expected: &str, found: &str, statement: &str) -> bool {
    if expected.trim() == found.trim() {
        return true;
    }
    let [expected, found] = [expected, found].map(latex::tokens);
    if expected.is_empty() || expected.len().max(found.len()) > MAX_TOKENS {
        return !expected.is_empty() && expected == found;
    }
    let is_ordered = ORDER.is_match(statement);
    Comparison { statement: latex::tokens(statement).concat(), is_ordered }.same(&expected, &found)
}

impl Comparison {
    fn same(&self, expected: Tokens, found: Tokens) -> bool {
        if expected == found || word(expected).is_some() && word(expected) == word(found) {
            return true;
        }
        // As a product of variables, a word would equal its anagrams.
        if expected.len() > 2 && expected.concat().chars().all(char::is_alphabetic) {
            return false;
        }
        let [expected_items, found_items] = [expected, found].map(items);
        if expected_items.len() > 1 || found_items.len() > 1 {
            let [expected, found] = [&expected_items, &found_items]
                .map(|items| Vec::from_iter(items.iter().map(Vec::as_slice)));
            return if self.is_ordered {
                self.in_order(&expected, &found)
            } else {
                self.in_any_order(&expected, &found)
            };
        }
        let (expected, found) = (&expected_items[0], &found_items[0]);
        self.equations(expected, found)
            .or_else(|| self.inequalities(expected, found))
            .or_else(|| self.structures(expected, found))
            .unwrap_or_else(|| self.values(expected, found))
    }

    fn in_order(&self, expected: &[Tokens], found: &[Tokens]) -> bool {
        expected.len() == found.len() && expected.iter().zip(found).all(|(a, b)| self.same(a, b))
    }

    fn in_any_order(&self, expected: &[Tokens], found: &[Tokens]) -> bool {
        let mut unmatched = found.to_vec();
        expected.len() == found.len()
            && expected.iter().all(|item| {
                let index = unmatched.iter().position(|other| self.same(item, other));
                index.map(|index| unmatched.swap_remove(index)).is_some()
            })
    }

    /// `None` unless one is an equation. `x = 5` stands for 5.
    fn equations(&self, expected: Tokens, found: Tokens) -> Option<bool> {
        let names = |side: Tokens| !side.iter().any(|token| "+-/*^".contains(token.as_str()));
        Some(match (&split(expected, &["="])[..], &split(found, &["="])[..]) {
            ([_], [_]) => return None,
            ([expected], [.., result]) => self.same(expected, result),
            ([name, result], [found]) => names(name) && self.same(result, found),
            (expected @ [left, right], found @ [other_left, other_right]) => {
                let difference = |a, b, point| Some(evaluate(a, point)? - evaluate(b, point)?);
                let ratio = |point| {
                    Some(
                        difference(left, right, point)?
                            / difference(other_left, other_right, point)?,
                    )
                };
                self.in_any_order(expected, found)
                    || !names(left) && (1..POINTS).all(|point| close(ratio(0), ratio(point)))
            }
            ([name, result], [other_name, .., last]) => {
                name == other_name && self.same(result, last)
            }
            (expected, found) => self.in_order(expected, found),
        })
    }

    /// `None` unless the expected one is an inequality, which may be written from either end.
    fn inequalities(&self, expected: Tokens, found: Tokens) -> Option<bool> {
        let [(signs, sides), (other_signs, other_sides)] = [expected, found].map(ascending);
        (!signs.is_empty()).then(|| signs == other_signs && self.in_order(&sides, &other_sides))
    }

    /// `None` unless the expected one is a union, a tuple, an interval or a matrix.
    fn structures(&self, expected: Tokens, found: Tokens) -> Option<bool> {
        let [parts, other_parts] = [expected, found].map(|tokens| split(tokens, &["\\cup"]));
        if parts.len() > 1 {
            return Some(self.in_any_order(&parts, &other_parts));
        }
        if let Some(rows) = matrix(expected) {
            let same_row =
                |(a, b): (&Tokens, &Tokens)| self.in_order(&split(a, &["&"]), &split(b, &["&"]));
            let other = matrix(found).unwrap_or_default();
            return Some(rows.len() == other.len() && rows.iter().zip(&other).all(same_row));
        }
        let (brackets, parts) = tuple(expected)?;
        Some(
            tuple(found)
                .is_some_and(|other| brackets == other.0 && self.in_order(&parts, &other.1)),
        )
    }

    fn values(&self, expected: Tokens, found: Tokens) -> bool {
        let [text, other_text] = [expected, found].map(<[String]>::concat);
        let is_plain = |text: &str| DECIMAL.is_match(text) || FRACTION.is_match(text);
        let is_whole = DECIMAL.is_match(&text) && !text.contains(['.', '%']);
        let is_worked_out = if is_whole {
            DECIMAL.is_match(&other_text)
        } else {
            is_plain(&other_text) || !is_plain(&text) && !self.statement.contains(&other_text)
        };
        if text == other_text || !is_worked_out {
            return text == other_text;
        }
        let is_rounded = !is_whole && [&text, &other_text].iter().any(|text| text.contains('.'));
        let agree = |scale: f64| {
            (0..POINTS).all(|point| {
                let expected =
                    evaluate(without_percent(expected), point).map(|value| value * scale);
                let found = evaluate(without_percent(found), point);
                close(expected, found) || is_rounded && round_alike(expected, found)
            })
        };
        // Tasks differ on whether 10% is 10 or 0.1.
        match [text, other_text].map(|text| text.ends_with('%')) {
            [true, false] => agree(1.0) || agree(0.01),
            [false, true] => agree(1.0) || agree(100.0),
            _ => agree(1.0),
        }
    }
}

fn close(a: Option<Complex64>, b: Option<Complex64>) -> bool {
    a.zip(b).is_some_and(|(a, b)| {
        let size = norm(a).max(norm(b));
        size < MAX_EXACT && norm(a - b) <= (1e-11 * size).min(1e-3)
    })
}

/// Small values would all round to 0, so they must also be near in proportion.
fn round_alike(a: Option<Complex64>, b: Option<Complex64>) -> bool {
    a.zip(b)
        .is_some_and(|(a, b)| norm(a) < MAX_EXACT && norm(a - b) <= ROUNDING.min(1e-3 * norm(a)))
}

fn without_percent(tokens: Tokens<'_>) -> Tokens<'_> {
    tokens.split_last().filter(|(last, _)| *last == "%").map_or(tokens, |(_, rest)| rest)
}
