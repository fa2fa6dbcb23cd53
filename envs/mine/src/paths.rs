//! Which of a repository's files are tests, which are the product, and which are neither.

use std::sync::LazyLock;

use globset::{Glob, GlobSet};

/// Tests, and the harness files that decide how they run. A verifier keeps only the task's own.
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

/// Top folders that are no part of the product.
const NON_PRODUCT: [&str; 9] = [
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
/// Documents, lock files and dotfiles.
#[rustfmt::skip]
const NON_CODE: [&str; 13] = [
    "*.md", "*.rst", "*.txt", "*.adoc", "CHANGE*", "NEWS*", "AUTHORS*", "LICEN*", "README*",
    "*.lock", "*-lock.*", "go.sum", ".*",
];

static SWEPT_NAMES: LazyLock<Names> = LazyLock::new(|| Names::new(SWEPT));
static TEST_NAMES: LazyLock<Names> = LazyLock::new(|| Names::new(&TEST_FILES));
static NON_CODE_NAMES: LazyLock<Names> = LazyLock::new(|| Names::new(&NON_CODE));

/// Globs for the last part of a path.
pub(crate) struct Names(GlobSet);

impl Names {
    pub(crate) fn new(globs: &[&'static str]) -> Self {
        let globs = globs.iter().map(|glob| Glob::new(glob).expect("a valid glob"));
        Self(GlobSet::new(globs).expect("valid globs"))
    }

    pub(crate) fn matches(&self, path: &str) -> bool {
        self.0.is_match(file_name(path))
    }
}

/// Whether the verifier brings its own copy of `path`.
pub(crate) fn is_hidden(path: &str) -> bool {
    is_test(path) || SWEPT_NAMES.matches(path)
}

pub(crate) fn is_source(path: &str) -> bool {
    !is_hidden(path) && !is_non_product(path) && !NON_CODE_NAMES.matches(path)
}

pub(crate) fn is_test(path: &str) -> bool {
    test_folder(path).is_some() || !is_non_product(path) && TEST_NAMES.matches(path)
}

/// The outermost folder of tests that `path` is in.
pub(crate) fn test_folder(path: &str) -> Option<&str> {
    let mut above = path.match_indices('/').map(|(end, _)| &path[..end]);
    above.find(|folder| TEST_FOLDERS.contains(&file_name(folder))).filter(|_| !is_non_product(path))
}

fn is_non_product(path: &str) -> bool {
    path.split_once('/').is_some_and(|(top, _)| NON_PRODUCT.contains(&top) || top.starts_with('.'))
}

pub(crate) fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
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
