//! A model's reasoning, between `<think>` and `</think>`.

const START: &str = "<think>";
const END: &str = "</think>";

/// Whether `text` starts with reasoning, which may have been cut short.
pub(crate) fn starts(text: &str) -> bool {
    text.trim_start_matches([' ', '\t']).starts_with(START)
}

/// If `text` starts with reasoning that ends, what follows it.
pub fn after_leading(text: &str) -> Option<&str> {
    if !starts(text) {
        return None;
    }
    text.split_once(END).map(|(_, after)| after)
}

/// Some chat templates open the reasoning themselves, so that the completion holds only its end. A
/// tag in the middle of a line is left alone, since it may be a string in unfenced code.
pub(crate) fn after_unopened(line: &str) -> Option<&str> {
    let (before, after) = line.split_once(END)?;
    let ends = after.trim().is_empty() || after.trim_start().starts_with("```");
    (before.trim().is_empty() || ends).then_some(after)
}

/// What follows the last reasoning in `prose`, where a tag is never a string in code.
pub(crate) fn after_last(prose: &str) -> &str {
    let text = prose.rsplit(END).next().unwrap_or(prose);
    text.split(START).next().unwrap_or(text)
}
