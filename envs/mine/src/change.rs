//! What a candidate changes, and which files are tests.

use std::collections::BTreeSet;

use anyhow::Result;

use crate::language::split_rust;
use crate::repository::Git;

/// Tests, and what decides how they run, wherever they lie. A verifier keeps only the task's own.
#[rustfmt::skip]
pub(crate) const SWEPT: &[&str] = &[
    "test_*.py", "*_test.py", "*_test.go", "*.test.*", "*.spec.*", "conftest.py", "pytest.ini",
    "sitecustomize.py", "usercustomize.py", "jest.config.*", "vitest.config.*", ".mocharc*",
    "vite.config.*", "babel.config.*", ".babelrc*", "verifier_*.py", "Cargo.toml",
];

#[rustfmt::skip]
const TEST_FOLDERS: [&str; 13] = [
    "test", "tests", "testing", "e2e", "spec", "__tests__", "__snapshots__", "__mocks__",
    "__fixtures__", "fixtures", "testdata", "test_data", "test-data",
];
#[rustfmt::skip]
const TEST_FILES: [&str; 9] = [
    "test_*.py", "*_test.*", "*.test.*", "*.spec.*", "test.*", "tests.py", "tests.rs", "*_tests.rs",
    "conftest.py",
];

const PASSAGE_CHARS: usize = 80;

/// Top folders that are no part of the product.
const ASIDE: [&str; 9] = [
    "doc",
    "docs",
    "example",
    "examples",
    "bench",
    "benches",
    "benchmarks",
    "vendor",
    "node_modules",
];
#[rustfmt::skip]
const PAPERS: [&str; 13] = [
    "*.md", "*.rst", "*.txt", "*.adoc", "CHANGE*", "NEWS*", "AUTHORS*", "LICEN*", "README*",
    "*.lock", "*-lock.*", "go.sum", ".*",
];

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

/// What a fix's code is known by. Blank space is left out.
#[derive(Default)]
pub(crate) struct Marks {
    /// The lines that it writes, and that its files did not have.
    pub lines: BTreeSet<String>,
    /// For each source file, the text around its first change.
    pub passages: Vec<(String, String)>,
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
        let (mut change, mut fields) = (Self::default(), listed.split_terminator('\0'));
        while let Some(field) = fields.next() {
            let Some(record) = field.strip_prefix(':') else {
                let counts =
                    field.split('\t').take(2).filter_map(|count| count.parse::<usize>().ok());
                change.lines += counts.sum::<usize>();
                continue;
            };
            let (record, path) = (Vec::from_iter(record.split(' ')), fields.next().unwrap_or(""));
            if record.iter().take(2).any(|mode| *mode == "160000") {
                return Ok(Err("changes a submodule"));
            }
            let (mut has_code, mut has_tests) = (is_source(path), is_test(path));
            if has_code && path.ends_with(".rs") && record.len() > 3 {
                let (old, new) = (rust(git, record[2]).await?, rust(git, record[3]).await?);
                (has_code, has_tests) = (squeeze(&old.0) != squeeze(&new.0), old.1 != new.1);
            }
            change.sources.extend(has_code.then(|| path.into()));
            change.tests.extend(has_tests.then(|| path.into()));
            change.files.push(path.into());
        }
        Ok(if change.files.is_empty() { Err("changes nothing") } else { Ok(change) })
    }

    pub(crate) async fn marks(&self, git: &Git, base: &str, fixed: &str) -> Marks {
        let mut marks = Marks::default();
        for path in &self.sources {
            let code = async |tree| {
                // The fix may add or remove the file.
                let bytes = git.file(tree, path).await.unwrap_or_default();
                let text = String::from_utf8_lossy(&bytes);
                if path.ends_with(".rs") { split_rust(&text).0 } else { text.into() }
            };
            let (old, new) = (code(base).await, code(fixed).await);
            let lines = |text: &str| BTreeSet::from_iter(text.lines().map(squeeze));
            marks.lines.extend(&lines(&new) - &lines(&old));
            let (old, new) = (squeeze(&old), squeeze(&new));
            let same = old.chars().zip(new.chars()).take_while(|(a, b)| a == b).count();
            let around = new.chars().skip(same.saturating_sub(PASSAGE_CHARS / 2));
            let passage = String::from_iter(around.take(PASSAGE_CHARS));
            let is_telling = passage.len() >= PASSAGE_CHARS / 2 && !passage.contains('\0');
            if is_telling && !old.contains(&passage) {
                marks.passages.push((path.clone(), passage));
            }
        }
        marks
    }
}

pub(crate) fn squeeze(text: &str) -> String {
    text.split_whitespace().collect()
}

/// Whether the verifier brings its own copy of `path`.
pub(crate) fn is_hidden(path: &str) -> bool {
    is_test(path) || is_named(path, SWEPT)
}

pub(crate) fn is_source(path: &str) -> bool {
    !is_hidden(path) && !is_aside(path) && !is_named(path, &PAPERS)
}

fn is_test(path: &str) -> bool {
    test_folder(path).is_some() || !is_aside(path) && is_named(path, &TEST_FILES)
}

/// The outermost folder of tests that `path` is in.
pub(crate) fn test_folder(path: &str) -> Option<&str> {
    let mut above = path.match_indices('/').map(|(end, _)| &path[..end]);
    above.find(|folder| is_named(folder, &TEST_FOLDERS)).filter(|_| !is_aside(path))
}

fn is_aside(path: &str) -> bool {
    path.split_once('/').is_some_and(|(top, _)| ASIDE.contains(&top) || top.starts_with('.'))
}

/// Whether the last part of `path` matches one of `patterns`, in which `*` is any text.
pub(crate) fn is_named(path: &str, patterns: &[&str]) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path);
    patterns.iter().any(|pattern| {
        let Some((first, rest)) = pattern.split_once('*') else { return name == *pattern };
        let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
        let between = name.strip_prefix(first).and_then(|name| name.strip_suffix(last));
        between.is_some_and(|between| between.contains(middle))
    })
}

async fn rust(git: &Git, blob: &str) -> Result<(String, String)> {
    if blob.bytes().all(|digit| digit == b'0') {
        return Ok(Default::default());
    }
    Ok(split_rust(&String::from_utf8_lossy(&git.run(&["cat-file", "blob", blob]).await?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_are_tests_sources_or_neither() {
        for path in
            ["tests/a.sql", "a/b_test.go", "a.test.ts", "test.js", "a/testdata/x", "src/tests.rs"]
        {
            assert!(is_test(path) && is_hidden(path) && !is_source(path), "{path}");
        }
        for path in ["src/latest.rs", "contest/a.py", "Makefile", "package.json", "a/docs/b.go"] {
            assert!(is_source(path) && !is_hidden(path), "{path}");
        }
        for path in ["docs/test_a.py", "CHANGELOG", ".github/a.yml", "Cargo.toml", "yarn.lock"] {
            assert!(!is_source(path) && !is_test(path), "{path}");
        }
    }
}
