//! Which of a repository's files are tests, which are the product, and which are neither.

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

/// Whether the verifier brings its own copy of `path`.
pub(crate) fn is_hidden(path: &str) -> bool {
    is_test(path) || is_named(path, SWEPT)
}

pub(crate) fn is_source(path: &str) -> bool {
    !is_hidden(path) && !is_aside(path) && !is_named(path, &PAPERS)
}

pub(crate) fn is_test(path: &str) -> bool {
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
