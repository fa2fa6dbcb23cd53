//! Fitting a Go completion and its tests to the harness.

use std::collections::BTreeSet;

use super::DIALECT;
use crate::languages::interface::{Part, Stubs, Submission, TestMode};
use crate::syntax::{self, Edits, Kind, Signature, Source};

pub(super) const STUBS: Stubs = Stubs {
    dialect: &DIALECT,
    vocabulary: "func [ ] { } . map interface any error bool string byte rune int int8 int16 int32 \
        int64 uint uint8 uint16 uint32 uint64 float32 float64 complex64 complex128",
    body: |signature| forward(signature, &format!("temperOf({})", signature.name)),
};

const STUB_FILE: &str = "package main\nimport temperStub \"temper/stub\"\n";

/// Imported where they are used by code that has no place for imports.
#[rustfmt::skip]
const IMPLIED: &[&str] = &[
    "bytes", "cmp", "container/heap", "container/list", "crypto/md5", "errors", "fmt", "maps",
    "math", "math/big", "math/bits", "math/rand", "os", "reflect", "regexp", "slices", "sort",
    "strconv", "strings", "testing", "time", "unicode", "unicode/utf8",
];
/// A completion that declared one of these would change what the tests mean.
const BUILT_IN: [&str; 9] =
    ["panic", "len", "cap", "append", "make", "true", "false", "nil", "int"];

/// The files to compile, and whether the completion is trivial.
pub(super) fn sources(submission: &Submission) -> (Vec<(&'static str, String)>, bool) {
    // The starter's imports go, and come back as far as they are used.
    let starter = submission.starter.map(|text| imports(&Source::new(text, &DIALECT)));
    let completed = syntax::complete(
        starter.as_ref().map(|(_, rest)| rest.as_str()),
        submission.code,
        submission.tests(),
        &DIALECT,
    );
    let completion = Source::new(&completed.code, &DIALECT);
    let function = submission.entry_point.and_then(|name| completion.function(name));
    let trivial = submission.is_trivial(&completion);
    let implied: Vec<&str> = starter
        .iter()
        .flat_map(|(paths, _)| paths.iter().map(String::as_str).chain(IMPLIED.iter().copied()))
        .collect();
    // A completion that repeats the starter's imports has those that only the tests use.
    let is_given = |path: &str| starter.iter().any(|(paths, _)| paths.iter().any(|p| p == path));
    let code = format!("{}\n{}", excusing_imports(&completion, is_given), completed.preamble);
    let main = if matches!(submission.mode, TestMode::Script) { "main" } else { "temperUnused" };
    let mut files = vec![("main.go", as_file(&code, main, &implied))];
    match (submission.mode, submission.part) {
        (TestMode::Script, _) => {}
        (TestMode::Calls { name, .. }, _) => {
            let name = function.map_or(name, |function| function.name);
            let main = format!(
                "import temperCalls \"temper/calls\"\nfunc main() {{ temperCalls.Run({name}) }}"
            );
            files.push(("main.calls.go", format!("package main\n{main}\n")));
        }
        (_, Part::Completion(signature)) => {
            let entry = format!(
                "{} {{ {} }}",
                signature.head("temperEntry"),
                forward(signature, &signature.name)
            );
            let main = "func main() { temperStub.Serve(temperEntry) }";
            files.push(("main.calls.go", format!("{STUB_FILE}{entry}\n{main}\n")));
        }
        (TestMode::Asserts { tests, .. }, Part::Tests) => {
            let stub = "func temperOf[F any](f F) F { return temperStub.Of(f) }";
            let connect = "var temperConnect = temperStub.Connect";
            files.push(("main.calls.go", format!("{STUB_FILE}{stub}\n{connect}\n")));
            files.extend(test_files(tests, "temperConnect()", &implied));
        }
        (TestMode::Asserts { tests, secret }, Part::Whole) => {
            files.extend(test_files(tests, &secret.to_string(), &implied));
        }
    }
    (files, trivial)
}

/// A body that calls `function` with the starter's parameters.
fn forward(signature: &Signature, function: &str) -> String {
    let is_variadic = signature.parameters.last().is_some_and(|last| last.text.contains(". . ."));
    let keyword = if signature.suffix.is_empty() { "" } else { "return " };
    format!("{keyword}{function}({}{})", signature.names(), if is_variadic { "..." } else { "" })
}

/// Tests are `Test` functions, a `main`, or bare statements. They may use the imports `given`.
fn test_files(tests: &str, secret: &str, given: &[&str]) -> [(&'static str, String); 2] {
    let source = Source::new(tests, &DIALECT);
    let functions = source.functions();
    let names = || functions.iter().map(|function| function.name);
    let mut run: Vec<_> = names().filter(|name| name.starts_with("Test")).collect();
    // Published tests shared a file with the solution, and so may have its imports.
    let mut text = excusing_imports(&source, |path| !path.contains('.'));
    if names().any(|name| name == "main") {
        run.push("temperChecks.Plain(temperMain)");
    } else if run.is_empty() {
        let (paths, body) = imports(&source);
        let paths: String = paths.iter().map(|path| format!("import {path:?}; ")).collect();
        text = format!("{paths}func temperMain(t *testing.T) {{ {body}\n}}");
        run.push("temperMain");
    }
    // A name that one file imports cannot be declared by another.
    let used = || BUILT_IN.iter().filter(|name| source.has(&[name]));
    let guards: String = used().map(|name| format!("import {name} \"errors\"\n")).collect();
    let uses: String = used().map(|name| format!("var _ = {name}.New\n")).collect();
    let main = format!(
        "package main\nimport temperChecks \"temper/checks\"\n{guards}{uses}\
         func main() {{ temperChecks.Run({secret}, {}) }}\n",
        run.join(", ")
    );
    let implied = [given, IMPLIED].concat();
    [("main.tests.go", as_file(&text, "temperMain", &implied)), ("main.checks.go", main)]
}

/// The text with each unused import made blank, if its path `is_excused`.
fn excusing_imports(source: &Source, is_excused: impl Fn(&str) -> bool) -> String {
    let mut edits = Edits::default();
    for (index, token) in source.tokens.iter().enumerate() {
        let is_listed = source.parent(index).is_some_and(|at| source.before(at) == "import");
        let is_import = source.before(index) == "import" || is_listed && token.leads;
        let path = token.unquoted();
        let is_used = || source.has(&[path.rsplit('/').next().unwrap_or_default(), "."]);
        if is_import && token.kind == Kind::Literal && is_excused(path) && !is_used() {
            edits.insert(token.start, "_ ");
        }
    }
    edits.apply(source.text)
}

/// `text` in package `main`, with its `main` renamed and those of `implied` that it uses imported.
fn as_file(text: &str, main: &str, implied: &[&str]) -> String {
    let source = Source::new(text, &DIALECT);
    let last = |path: &str| path.rsplit('/').next().unwrap_or_default().to_owned();
    let mut bound: BTreeSet<_> = imports(&source).0.iter().map(|path| last(path)).collect();
    let mut head = "package main; ".to_owned();
    for path in implied {
        let name = last(path);
        // A package's name is never used but before a dot.
        let uses = || {
            source.find(&[&name]).filter(|&index| source.before(index) != ".").collect::<Vec<_>>()
        };
        let is_package =
            !uses().is_empty() && uses().iter().all(|index| source.at(index + 1) == ".");
        if is_package && bound.insert(name) {
            head += &format!("import {path:?}; ");
        }
    }
    let mut edits = Edits::default();
    for index in source.find(&["package"]).take(1) {
        let end = index + 2 + usize::from(source.at(index + 2) == ";");
        edits.replace(source.span(index..end), "");
    }
    for index in source.find(&["func", "main"]) {
        edits.replace(source.span(index + 1..index + 2), main);
    }
    head + &edits.apply(text)
}

/// The paths that a source imports, and its text without the imports or the package clause.
pub(super) fn imports(source: &Source) -> (Vec<String>, String) {
    let mut paths = Vec::new();
    let mut edits = Edits::default();
    for start in source.level(0).filter(|&index| matches!(source.at(index), "import" | "package")) {
        let aliased =
            source.at(start) == "import" && !source.at(start + 1).starts_with(['(', '"', '`']);
        let end = source.skip(start + 1) + usize::from(aliased);
        let tokens = source.tokens.iter().take(end).skip(start);
        paths.extend(
            tokens.filter(|token| token.kind == Kind::Literal).map(|token| token.unquoted().into()),
        );
        edits.replace(source.span(start..end + usize::from(source.at(end) == ";")), "");
    }
    (paths, edits.apply(source.text))
}

#[test]
fn no_text_panics() {
    crate::languages::interface::fuzz::fuzz_submissions(|submission| {
        sources(submission);
        Signature::of(submission.code, &DIALECT);
    });
}
