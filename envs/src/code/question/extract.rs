//! The final answer of a completion.
//!
//! A completion has one guess. Answers that stand side by side are read as one list, which no single
//! value equals.

use std::sync::LazyLock;

use regex::Regex;

use super::latex::without_approximation;
use crate::data::text::{Found, boxes, fences, pattern, reasoning};

/// The most answers that are read side by side. More could match no list that a task would have.
const MAX_LISTED: usize = 64;

/// Four hashes also start a heading, such as "#### Step 2" or "#### 2. Add".
static HASHES: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?m)####[ \t]*([^#\s].*)$"));
static HEADING: LazyLock<Regex> = LazyLock::new(|| pattern(r"^\**(?:\p{L}|\d+[.):]\s+\**\p{L})"));
static TAGS: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?s)<answer>(.*?)</answer>"));
static PHRASE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?i)\banswer\**(?:\s+is\b|\s*:)[\s:*]*(?:\$\$\s*|\\\[\s*)?(.+)"));
static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"[-−]?(?:\\?\$)?(?:(?:\d+\s*)?\\[dt]?frac(?:\d|\{\d+\}){2}|(?:\d+ )?\d+/\d+",
        r"|(?:\d{1,3}(?:(?:,|\{,\}|,\\!)\d{3})+\b|\d+)(?:\.\d+)?|\B\.\d+)(?:\\?%)?"
    ))
});
static MATH: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"\$\$?([^$]+)\$\$?|\\\((.+?)\\\)|\\\[(.+?)\\\]"));

/// A marked answer, or else the last one that the completion's last line holds. A completion that
/// was cut short has no last line, and only a closed mark counts.
pub(super) fn final_answer(completion: &str, is_number: bool, truncated: bool) -> Option<String> {
    let text = reasoning::after_last(completion);
    if let Some(boxed) = last_list(text, boxes(text)) {
        return Some(boxed);
    }
    let finished =
        if truncated { text.rsplit_once('\n').map_or("", |(lines, _)| lines) } else { text };
    let marked = last_list(text, captures(&TAGS, text))
        .or_else(|| last_list(finished, after_hashes(finished)));
    if marked.is_some() || truncated {
        return marked.map(|marked| within(&marked, is_number));
    }
    if let Some(stated) = last_list(text, captures(&PHRASE, text)) {
        return Some(within(&stated, is_number));
    }
    let prose = fences::prose(text);
    let line = prose.lines().rfind(|line| line.contains(char::is_alphanumeric))?;
    let found = if is_number { numbers(line) } else { captures(&MATH, line) };
    last_list(line, found).or_else(|| Some(line.trim().into()))
}

/// Whether `completion` marks a final answer, with a box, `####` or `<answer>` tags.
pub(crate) fn is_marked(completion: &str) -> bool {
    let text = reasoning::after_last(completion);
    let marks = [boxes(text), after_hashes(text), captures(&TAGS, text)];
    marks.iter().flatten().any(|found| !found.answer.trim().is_empty())
}

fn after_hashes(text: &str) -> Vec<Found<'_>> {
    let is_last = |found: &Found| text[found.span.end..].trim().is_empty();
    let mut found = captures(&HASHES, text);
    found.retain(|found| is_last(found) || !HEADING.is_match(found.answer));
    found
}

/// What the first group to take part holds, for each match.
fn captures<'a>(pattern: &Regex, text: &'a str) -> Vec<Found<'a>> {
    let found = pattern.captures_iter(text).filter_map(|groups| {
        let answer = groups.iter().skip(1).flatten().next()?.as_str();
        Some(Found { answer, span: groups.get(0)?.range() })
    });
    found.collect()
}

/// One that is part of a formula, as in `2^3` or `5\sqrt{2}`, stands for all of that.
fn numbers(text: &str) -> Vec<Found<'_>> {
    let is_joined = |c: char| "^_*/+-\\{}=".contains(c);
    let found = NUMBER.find_iter(text).map(|number| {
        let before = text[..number.start()].trim_end_matches("**");
        let after = text[number.end()..].trim_start_matches("**");
        let is_part = before.ends_with(|c: char| c != '=' && is_joined(c) || c.is_numeric())
            || after.starts_with(['^', '*', '+'])
            || ["\\sqrt", "\\pi", "\\cdot", "\\times"].iter().any(|sign| after.starts_with(sign));
        Found { answer: if is_part { text } else { number.as_str() }, span: number.range() }
    });
    found.collect()
}

/// The answer in the text after a mark, which may go on with units or a reason.
fn within(marked: &str, is_number: bool) -> String {
    let sentence = marked.split(". ").next().unwrap_or(marked);
    if !is_number {
        let formula = last_list(sentence, captures(&MATH, sentence));
        return formula.unwrap_or_else(|| sentence.trim().into());
    }
    let exact = without_approximation(sentence);
    let result = exact.rsplit('=').next().unwrap_or(exact);
    let mut numbers = numbers(result);
    let is_listed = |pair: &&[Found]| is_connective(&result[pair[0].span.end..pair[1].span.start]);
    numbers.truncate(1 + numbers.windows(2).take_while(is_listed).count());
    last_list(result, numbers).unwrap_or_else(|| sentence.trim().into())
}

/// The last of `found`, with the different ones that stand beside it.
fn last_list(text: &str, mut found: Vec<Found<'_>>) -> Option<String> {
    let mut last = found.pop()?;
    let mut listed = vec![last.answer.trim()];
    while let Some(earlier) = found.pop()
        && is_connective(&text[earlier.span.end..last.span.start])
        && listed.len() < MAX_LISTED
    {
        if !listed.contains(&earlier.answer.trim()) {
            listed.insert(0, earlier.answer.trim());
        }
        last = earlier;
    }
    Some(listed.join(", "))
}

/// Whether `gap` joins the items of a list, and does not start a new thought.
fn is_connective(gap: &str) -> bool {
    let mut words = gap.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    let is_filler = |word: &str| ["and", "quad", "qquad", "text"].contains(&word);
    let offers_another = words.clone().any(|word| word.eq_ignore_ascii_case("or"));
    !gap.contains('=') && words.clone().all(is_filler) || offers_another && words.nth(3).is_none()
}
