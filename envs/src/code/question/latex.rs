//! An answer in LaTeX or plain text as tokens, without the marks that do not change its meaning.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::data::text::pattern;

#[rustfmt::skip]
const REWRITES: [(&str, &str); 24] = [
    ("**", ""), ("\\$", ""), ("$", ""), ("\\%", "%"), ("~", " "), ("{,}", ",\\!"), ("°", ""),
    ("−", "-"), ("–", "-"), ("×", "*"), ("·", "*"), ("÷", "/"), ("√", "\\sqrt "), ("π", "\\pi "),
    ("∞", "\\infty "), ("∪", "\\cup "), ("±", "\\pm "), ("≤", "\\le "), ("≥", "\\ge "),
    ("<=", "\\le "), (">=", "\\ge "), ("²", "^2"), ("³", "^3"), (";", ","),
];
#[rustfmt::skip]
const SYNONYMS: [(&str, &str); 14] = [
    ("\\dfrac", "\\frac"), ("\\tfrac", "\\frac"), ("\\cfrac", "\\frac"), ("\\dbinom", "\\binom"),
    ("\\cdot", "*"), ("\\times", "*"), ("\\div", "/"), ("\\leq", "\\le"), ("\\geq", "\\ge"),
    ("\\lt", "<"), ("\\gt", ">"), ("\\in", "="), ("\\approx", "="), ("\\varnothing", "\\emptyset"),
];
#[rustfmt::skip]
const IGNORED: [&str; 16] = [
    "\\left", "\\right", "\\big", "\\Big", "\\displaystyle", "\\quad", "\\qquad", "\\!", "\\,",
    "\\:", "\\ ", "\\(", "\\)", "\\[", "\\]", "\\degree",
];
/// After a number these change its value, or hedge.
#[rustfmt::skip]
const NOT_UNITS: [&str; 13] = [
    "i", "e", "pi", "am", "pm", "a.m.", "p.m.", "hundred", "thousand", "million", "billion", "or",
    "sqrt",
];
const TEXT: &str = r"\\(?:text(?:bf|it|rm|normal)?|mbox|math(?:rm|bf|it)|operatorname)\s*";

static SPACE: LazyLock<Regex> = LazyLock::new(|| pattern(r"\\;|\^\s*(?:\\circ|\{\s*\\circ\s*\})"));
static CONJUNCTION: LazyLock<Regex> =
    LazyLock::new(|| pattern(&format!(r",?\s*(?:{TEXT}\{{\s*(?:and|or)\s*\}}|\s(?:and|or)\s)")));
static UNIT: LazyLock<Regex> = LazyLock::new(|| {
    let written = format!(r"(?:\s|\\[, ])*{TEXT}\{{(?<text>[^{{}}\d]*)\}}(?:\^\{{?\d\}}?)?");
    let plain = r"(?:\s|\\[, ])+(?<plain>(?:[A-Za-z]{3,}|[ckm]m|[km]g|ft|in|ml|lb|oz)\b[A-Za-z /]*)(?:\^\d)?";
    pattern(&format!(r"(?<value>[\d}})%]|\\pi)(?:(?:{written})+|{plain})[\s.]*(?<end>,|$)"))
});
static WRAPPED: LazyLock<Regex> = LazyLock::new(|| pattern(&format!(r"{TEXT}\{{([^{{}}]*)\}}")));
static THOUSANDS: LazyLock<Regex> = LazyLock::new(|| pattern(r"(\d)(?:,\\!|\\,)\s*(\d{3})"));
static GROUPED_NUMBER: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^(?:[^,]*=\s*)?-?[1-9]\d{0,2}(?:[, ]\d{3})+(?:\.\d+)?%?$"));
static MIXED_NUMBER: LazyLock<Regex> = LazyLock::new(|| pattern(r"(\d) (\d+)/(\d+)"));
static BARE_NAME: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(^|[^\\A-Za-z])(sqrt|pi|sin|cos|tan|log|ln)\b"));
/// `204_{5}` is `204_5`.
static SHORT_SUBSCRIPT: LazyLock<Regex> = LazyLock::new(|| pattern(r"_\{(\w)\}"));
static TOKEN: LazyLock<Regex> = LazyLock::new(|| pattern(r"\\[A-Za-z]+|\\.|\S"));

/// Each is a command, such as `\frac`, or one character.
pub(super) fn tokens(answer: &str) -> Vec<String> {
    let text = SPACE.replace_all(without_approximation(answer), " ").into_owned();
    let text = REWRITES.iter().fold(text, |text, (from, to)| text.replace(from, to));
    let text = CONJUNCTION.replace_all(&text, ", ");
    let text = UNIT.replace_all(&text, without_unit);
    let text = WRAPPED.replace_all(&text, " $1 ");
    let mut text = text.trim().trim_end_matches('.').to_owned();
    // Matches overlap in `1,\!000,\!000`.
    for _ in 0..2 {
        text = THOUSANDS.replace_all(&text, "$1$2").into();
    }
    if GROUPED_NUMBER.is_match(&text) {
        text = text.replace([',', ' '], "");
    }
    let text = MIXED_NUMBER.replace_all(&text, r"$1\frac{$2}{$3}");
    let text = BARE_NAME.replace_all(&text, r"$1\$2");
    let text = SHORT_SUBSCRIPT.replace_all(&text, "_$1");
    let canonical = |token: &str| {
        SYNONYMS
            .iter()
            .find(|(other, _)| *other == token)
            .map_or(token, |(_, name)| name)
            .to_owned()
    };
    let tokens = TOKEN.find_iter(&text).map(|token| token.as_str());
    tokens.filter(|token| !IGNORED.contains(token)).map(canonical).collect()
}

/// `1/3 \approx 0.33` is 1/3, and `x \approx 3` is as it stands.
pub(super) fn without_approximation(answer: &str) -> &str {
    let exact = answer.split_once("\\approx").or(answer.split_once('≈')).map(|(exact, _)| exact);
    exact.filter(|exact| exact.contains(char::is_numeric)).unwrap_or(answer)
}

fn without_unit(found: &Captures) -> String {
    let unit = found.name("text").or(found.name("plain")).map_or("", |unit| unit.as_str());
    let first = unit.split_whitespace().next().unwrap_or_default().to_lowercase();
    if NOT_UNITS.contains(&first.as_str()) {
        return found[0].into();
    }
    format!("{}{}", &found["value"], &found["end"])
}
