//! A task's statement: what goes wrong, with whatever would leak the fix redacted.

use std::collections::BTreeSet;

use anyhow::Result;
use temper_model_servers::{Question, Teacher};

use crate::change::without_whitespace;
use crate::pattern::pattern;

const MAX_CHARS: usize = 4000;
/// A shorter line of the fix, such as `return None`, may well stand in a fair report.
const MIN_LEAK_CHARS: usize = 12;
const SHOWN_FAILURES: usize = 3;

pattern!(
    HIDDEN_MARKUP,
    r"(?s)<!--.*?(-->|\z)|```(diff|patch|suggestion)\b.*?(```|\z)|!\[[^\]]*\]\([^)]*\)|\ndiff --git .*"
);
pattern!(LINK, r"\[([^\]]*)\]\(https?:[^)]*\)");
pattern!(
    REFERENCE,
    r"(?i)(\b(close[sd]?|fix(e[sd])?|resolve[sd]?|see|refs?|in|by|from):? +)?(\b(issue|pr|pull request|commit) *)?",
    r"(\b[\w.-]+/[\w.-]+#\d+\b|\B[#!]\d+\b|\b(gh-|issue ?|pr ?)\d+\b|\b(cve|ghsa)(-\w+)+|",
    r"(https?://)?\S*\b(github|gitlab|bitbucket)\S*\.\w+/[^\s)]*|https?://\S*/(commits?|pull|issues|merge_requests)/[^\s)]*)"
);
pattern!(URL, r#"(["'`(=]?)\bhttps?://[^\s)"'`]*"#);
pattern!(HASH, r"\b[0-9a-f]{7,64}\b");
pattern!(ADDRESS, r" at 0x[[:xdigit:]]+");
pattern!(EMPTY_BRACKETS, r"(?m) *\([ ,;.]*\)([ .,:]|$)");
pattern!(TRAILER, r"(?i)^\s*([\w-]+-(by|id|on|to):|[-*] \[[ x]\]|\(cherry picked|-{4,}\s*$)");
pattern!(HEADING, r"^\s*(#+ |\*\*.*\*\*:?\s*$|[A-Z][\w ]{2,30}:\s*$)");
pattern!(
    FIX_HEADING,
    r"(?i)\b(solution|fix|changes|changelog|checklist|testing|test plan|tests|implementation|",
    r"proposal|proposed|suggest\w*|workaround|root cause|approach)\b"
);
pattern!(
    SYMPTOM,
    r"(?i)\b(should|expected|fail|error|exception|panic|crash|raise|throw|wrong|incorrect|leak|hang|",
    r"return(s|ed)\b|(does|did|is|was|were|are|would|could)( not|n't)|cannot|can't|previously|currently)"
);
pattern!(
    DESCRIBES_FIX,
    r"(?i)^\W*(add|use|make|change|replace|remove|move|fix|update|switch|call|check|set)\b|\bnow\b|",
    r"\bthis (commit|pr|patch|change|fix|pull request)\b|\bfix\w* (is|it|this|by)\b|\bsolution\b|",
    r"\binstead\W*$|\binstead,|\bby \w+ing\b|\bwe (can|could|need to|should)\b"
);
pattern!(
    FIX_METHOD,
    r"(?i)^([\w./()-]+: *)?(use|replace|switch|swap|call|change .* to)\b.*|",
    r",? +(by \w+ing|instead of|rather than|using)\b.*"
);
pattern!(SENTENCE, r"(?s).+?((\w\w|[^a-z.])[.!?]\s+|\z)");

const REWRITE: &str = "Below are notes on a change to a repository, and the change itself. Write the \
report that a user would have filed before it: a title, then what they did, what happened, and \
what should happen. Name the public functions and any new names that a fix must use. Do not say \
how to fix it or where, and quote no line of the change. Reply with the report alone.";

/// Redacts whatever would leak one fix.
pub(crate) struct Redactor {
    /// The fix's own lines, without whitespace.
    fix_lines: Vec<String>,
}

impl Redactor {
    pub(crate) fn new(new_lines: BTreeSet<String>) -> Self {
        let trimmed = new_lines.iter().map(|line| line.trim_matches([';', '{', '}', ':', ',']));
        let distinctive = trimmed.filter(|line| line.len() >= MIN_LEAK_CHARS);
        Self { fix_lines: distinctive.map(String::from).collect() }
    }

    /// Whoever files an issue does not have the fix, so most of the text stays.
    pub(crate) fn report(&self, title: &str, body: &str) -> String {
        self.join(title, self.paragraphs(body))
    }

    /// The author of a fix mostly describes the fix, so only symptoms and their examples stay.
    pub(crate) fn message(&self, title: &str, body: &str) -> String {
        let mut kept = Vec::new();
        let mut follows_symptom = false;
        for paragraph in self.paragraphs(body) {
            if paragraph.starts_with("```") || paragraph.starts_with("    ") {
                kept.extend(follows_symptom.then_some(paragraph));
                continue;
            }
            let is_symptom =
                |sentence: &&str| SYMPTOM.is_match(sentence) && !DESCRIBES_FIX.is_match(sentence);
            let sentences = Vec::from_iter(SENTENCE.find_iter(&paragraph).map(|one| one.as_str()));
            follows_symptom = sentences.last().is_some_and(is_symptom);
            let words = sentences.into_iter().filter(is_symptom).flat_map(str::split_whitespace);
            kept.push(Vec::from_iter(words).join(" "));
        }
        // A title may say how, as in "Fix the count by starting at 1".
        self.join(&FIX_METHOD.replace(title, ""), kept)
    }

    /// What some failing tests say, from their ids and messages.
    pub(crate) fn failures(&self, failures: &[(String, String)]) -> String {
        let lines = failures.iter().take(SHOWN_FAILURES).map(|(id, message)| {
            // A Go package's path is a link.
            let id = id
                .split_once("::")
                .filter(|_| REFERENCE.is_match(id))
                .map_or(&**id, |(_, name)| name);
            let message = ADDRESS.replace_all(message, "");
            let message = Vec::from_iter(message.split_whitespace()).join(" ");
            let colon = if message.is_empty() { "" } else { ": " };
            self.line(&format!("- {id}{colon}{message}"), true).unwrap_or_default()
        });
        Vec::from_iter(lines.filter(|line| !line.is_empty())).join("\n")
    }

    /// `statement` in the words of a model that has seen the patch. `None` if it gives none.
    pub(crate) async fn rewrite(
        &self,
        model: &Teacher,
        statement: &str,
        patch: &[u8],
    ) -> Result<Option<String>> {
        let patch = String::from_iter(String::from_utf8_lossy(patch).chars().take(MAX_CHARS));
        let text =
            format!("{REWRITE}\n\n<notes>\n{statement}\n</notes>\n\n<change>\n{patch}\n</change>");
        let reply = model.ask(&Question::new(&text)).await?.ok().filter(|reply| !reply.truncated);
        let report = reply.map(|reply| {
            let (title, body) = reply.text.trim().split_once('\n').unwrap_or((&reply.text, ""));
            self.report(title.trim_start_matches(['#', ' ']), body)
        });
        Ok(report.filter(|report| !report.is_empty()))
    }

    fn join(&self, title: &str, paragraphs: Vec<String>) -> String {
        let mut text = self.line(title, false).unwrap_or_default().trim().to_owned();
        for paragraph in paragraphs.iter().filter(|paragraph| !paragraph.is_empty()) {
            if text.chars().count() + paragraph.chars().count() > MAX_CHARS {
                break;
            }
            text += &format!("\n\n{paragraph}");
        }
        text.trim().chars().take(MAX_CHARS).collect()
    }

    /// Without the sections on the fix. A fenced block is one paragraph.
    fn paragraphs(&self, body: &str) -> Vec<String> {
        let mut all = vec![Vec::new()];
        let (mut is_fenced, mut is_hidden) = (false, false);
        for line in HIDDEN_MARKUP.replace_all(body, "").lines() {
            let is_fence = line.trim_start().starts_with("```");
            if !is_fenced && HEADING.is_match(line) {
                is_hidden = FIX_HEADING.is_match(line);
            }
            if !is_fenced && (is_fence || line.trim().is_empty()) {
                all.push(Vec::new());
            }
            let is_wanted = is_fenced || !line.trim().is_empty() && !TRAILER.is_match(line);
            if let Some(last) = all.last_mut().filter(|_| is_wanted && !is_hidden) {
                last.extend(self.line(line, is_fenced || line.starts_with("    ")));
            }
            is_fenced ^= is_fence;
            if is_fence && !is_fenced {
                all.push(Vec::new());
            }
        }
        all.iter().map(|lines| lines.join("\n")).filter(|text| !text.is_empty()).collect()
    }

    /// `None` if it quotes the fix, or nothing is left of it. In code, an address is data.
    fn line(&self, line: &str, is_code: bool) -> Option<String> {
        let compact = without_whitespace(line);
        if self.fix_lines.iter().any(|fix_line| compact.contains(fix_line)) {
            return None;
        }
        let unlinked = LINK.replace_all(line, "$1");
        let clean = REFERENCE.replace_all(&unlinked, "");
        let clean = URL.replace_all(&clean, |found: &regex::Captures| match &found[1] {
            "" | "(" if !is_code => found[1].to_owned(),
            _ => found[0].to_owned(),
        });
        let clean = HASH.replace_all(&clean, |found: &regex::Captures| {
            let is_mixed =
                found[0].contains(char::is_numeric) && found[0].contains(char::is_alphabetic);
            if is_mixed { String::new() } else { found[0].to_owned() }
        });
        if clean == line {
            return Some(line.trim_end().into());
        }
        let clean = EMPTY_BRACKETS.replace_all(&clean, "$1");
        clean.contains(char::is_alphanumeric).then(|| clean.trim_end().into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn redactor() -> Redactor {
        Redactor::new(["ifcount<=limit{".into(), "returnNone".into()].into())
    }

    #[test]
    fn an_issue_is_redacted_of_whatever_leads_to_the_fix() {
        let body = "<!-- template -->\n`f(9)` gives 8 since 1a2b3c4d, see [the docs](https://example.org/f).\n\
            Fixes #12\nhttps://github.com/a/b/pull/3\n\n```\nf('https://example.org')\nif count <= limit {\n\nreturn None\n```\n\
            ## Proposed fix\nChange it.\n## Version\n1234567 of defaced\n```diff\n-a\n+b\n```\n- [x] I searched\n\
            Signed-off-by: A <a@example.org>";
        let kept = "Off by one\n\n`f(9)` gives 8 since , see the docs.\n\n\
            ```\nf('https://example.org')\n\nreturn None\n```\n\n## Version\n1234567 of defaced";
        assert_eq!(redactor().report("Off by one (fixes a/b#12)", body), kept);
    }

    #[test]
    fn a_commit_message_keeps_only_its_symptoms() {
        let body = "The loop is old. It returned\n8 for 9:\n\n    f(9)\n\nAnchor on the last dot \
            instead. Now it does not fail. This commit returns 9:\n\n    g(9)";
        assert_eq!(
            redactor().message("Fix f (#4)", body),
            "Fix f\n\nIt returned 8 for 9:\n\n    f(9)"
        );
        assert_eq!(redactor().message("Fix the count by starting at 1", ""), "Fix the count");
        assert_eq!(redactor().message("parser: use rfind for the dot", ""), "");
        assert_eq!(redactor().message("Use if count <= limit", "").len(), 0);
        assert_eq!(redactor().report(&"é".repeat(5000), "b").chars().count(), MAX_CHARS);
    }
}
