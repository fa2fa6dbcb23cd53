//! What a candidate changes.

use std::collections::BTreeSet;

use anyhow::Result;

use crate::language::split_rust;
use crate::paths::{is_source, is_test};
use crate::repository::Git;

const SNIPPET_CHARS: usize = 80;

/// The difference between a candidate's two states. A renamed file is both of its names.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Change {
    /// Every path that differs.
    pub files: Vec<String>,
    /// Those of the product itself.
    pub sources: Vec<String>,
    /// Those with tests or their data. A Rust file may be among the sources too.
    pub tests: Vec<String>,
    /// Lines that are added or removed.
    pub lines: usize,
}

/// The text by which a leak of the fix is recognised, without whitespace.
#[derive(Default)]
pub(crate) struct FixText {
    /// The lines that it writes, and that its files did not have.
    pub lines: BTreeSet<String>,
    /// For each source file, the text around its first change.
    pub snippets: Vec<(String, String)>,
}

impl Change {
    /// Or else the name of a filter, for a change that no task could hold.
    pub(crate) async fn of(
        git: &Git,
        base: &str,
        fixed: &str,
    ) -> Result<Result<Self, &'static str>> {
        let listed = ["diff-tree", "-r", "-z", "--no-renames", "--raw", "--numstat", base, fixed];
        let Ok(listed) = String::from_utf8(git.run(&listed).await?) else {
            return Ok(Err("changes a file whose name is not UTF-8"));
        };
        let mut change = Self::default();
        let mut fields = listed.split_terminator('\0');
        while let Some(field) = fields.next() {
            let Some(record) = field.strip_prefix(':') else {
                let counts =
                    field.split('\t').take(2).filter_map(|count| count.parse::<usize>().ok());
                change.lines += counts.sum::<usize>();
                continue;
            };
            let record = Vec::from_iter(record.split(' '));
            let path = fields.next().unwrap_or("");
            if record.iter().take(2).any(|mode| *mode == "160000") {
                return Ok(Err("changes a submodule"));
            }
            let (mut has_code, mut has_tests) = (is_source(path), is_test(path));
            if has_code && path.ends_with(".rs") && record.len() > 3 {
                let (old, new) = (
                    split_rust_blob(git, record[2]).await?,
                    split_rust_blob(git, record[3]).await?,
                );
                has_code = without_whitespace(&old.0) != without_whitespace(&new.0);
                has_tests = old.1 != new.1;
            }
            change.sources.extend(has_code.then(|| path.into()));
            change.tests.extend(has_tests.then(|| path.into()));
            change.files.push(path.into());
        }
        Ok(if change.files.is_empty() { Err("changes nothing") } else { Ok(change) })
    }

    pub(crate) async fn fix_text(&self, git: &Git, base: &str, fixed: &str) -> FixText {
        let mut fix_text = FixText::default();
        for path in &self.sources {
            let code = async |tree| {
                // The fix may add or remove the file.
                let bytes = git.file(tree, path).await.unwrap_or_default();
                let text = String::from_utf8_lossy(&bytes);
                if path.ends_with(".rs") { split_rust(&text).0 } else { text.into() }
            };
            let (old, new) = (code(base).await, code(fixed).await);
            let lines = |text: &str| BTreeSet::from_iter(text.lines().map(without_whitespace));
            fix_text.lines.extend(&lines(&new) - &lines(&old));
            let (old, new) = (without_whitespace(&old), without_whitespace(&new));
            let same = old.chars().zip(new.chars()).take_while(|(a, b)| a == b).count();
            let around = new.chars().skip(same.saturating_sub(SNIPPET_CHARS / 2));
            let snippet = String::from_iter(around.take(SNIPPET_CHARS));
            let is_distinctive = snippet.len() >= SNIPPET_CHARS / 2 && !snippet.contains('\0');
            if is_distinctive && !old.contains(&snippet) {
                fix_text.snippets.push((path.clone(), snippet));
            }
        }
        fix_text
    }
}

pub(crate) fn without_whitespace(text: &str) -> String {
    text.split_whitespace().collect()
}

async fn split_rust_blob(git: &Git, blob: &str) -> Result<(String, String)> {
    if blob.bytes().all(|digit| digit == b'0') {
        return Ok(Default::default());
    }
    Ok(split_rust(&String::from_utf8_lossy(&git.run(&["cat-file", "blob", blob]).await?)))
}
