//! What a task asks, apart from its language: the words of its prose, without code or examples.

use std::collections::HashSet;
use std::sync::LazyLock;

use rlcore::Task;

use super::mix;

/// Words that any task might have, or that only say which language it is in.
const FILLER: &str = "a an the of to in is are be and that it its this you your for given which \
    with by from as should will must write complete function program code pass test return returns \
    summary python go golang javascript c cpp csharp rust";

/// What languages call a list.
const LISTS: [&str; 6] = ["lists", "array", "arrays", "vector", "vectors", "slice"];

const COMMENT_MARKS: [&str; 4] = ["\"\"\"", "'''", "/*", "*/"];

/// The hashes of each pair of neighbouring words. The first and the last word count alone too.
pub(crate) fn of(prompt: &str) -> HashSet<u64> {
    static FILLERS: LazyLock<HashSet<&str>> = LazyLock::new(|| FILLER.split(' ').collect());
    let is_content = |word: &String| !FILLERS.contains(word.as_str());
    let mut content = Vec::from_iter(prose(prompt).flat_map(words).filter(is_content));
    if content.is_empty() {
        content = words(prompt);
    }
    let hashes =
        content.iter().map(|word| hash(if LISTS.contains(&&**word) { "list" } else { word }));
    let hashes = Vec::from_iter([0].into_iter().chain(hashes).chain([0]));
    hashes.windows(2).map(|pair| mix(mix(pair[0]) ^ pair[1])).collect()
}

/// The hash of the tested function's name, in whichever style it is written.
pub(super) fn name(task: &Task) -> Option<u64> {
    Some(hash(&words(task.spec.get("entry_point")?.as_str()?).concat()))
}

/// The lines outside fences, and the comments inside them up to their examples.
fn prose(prompt: &str) -> impl Iterator<Item = &str> {
    let (mut in_fence, mut in_comment, mut in_examples) = (false, false, false);
    prompt.lines().map(str::trim).filter(move |line| {
        if line.starts_with("```") {
            in_fence = !in_fence;
            in_comment = false;
            in_examples = false;
            return false;
        }
        if !in_fence {
            return true;
        }
        let marks: usize = COMMENT_MARKS.iter().map(|mark| line.matches(mark).count()).sum();
        let is_comment =
            in_comment || marks > 0 || line.starts_with("//") || line.starts_with("# ");
        in_comment ^= marks % 2 == 1;
        let text = line.trim_start_matches(['/', '*', '#', '"', '\'', ' ']).to_lowercase();
        let starts_examples = [">>>", "example", "for example"].iter().any(|s| text.starts_with(s));
        in_examples = is_comment && (in_examples || starts_examples);
        is_comment && !in_examples
    })
}

/// In lower case, with `camelCase` and `snake_case` taken apart.
fn words(text: &str) -> Vec<String> {
    let mut words = Vec::<String>::new();
    let mut last = ' ';
    for c in text.chars() {
        // Scripts from here on put no spaces between words.
        let stands_alone = c.max(last) >= '\u{2e80}';
        if c.is_alphanumeric() {
            let goes_on = last.is_alphanumeric() && !(last.is_lowercase() && c.is_uppercase());
            match words.last_mut() {
                Some(word) if goes_on && !stands_alone => word.extend(c.to_lowercase()),
                _ => words.push(c.to_lowercase().collect()),
            }
        }
        last = c;
    }
    words
}

fn hash(word: &str) -> u64 {
    word.bytes().fold(1, |hash, byte| mix(hash ^ u64::from(byte)))
}
