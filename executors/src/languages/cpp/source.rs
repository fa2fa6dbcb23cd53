//! Fitting a C++ completion and its tests to the harness.

use std::collections::HashSet;

use super::DIALECT;
use crate::languages::interface::{Part, Rejected, Stubs, Submission, TestMode};
use crate::syntax::{Edits, Kind, Signature, Source};

pub(super) const STUBS: Stubs = Stubs {
    dialect: &DIALECT,
    vocabulary: "static inline const & :: = - true false void bool char short int long signed \
        unsigned float double size_t int8_t int16_t int32_t int64_t uint8_t uint16_t uint32_t \
        uint64_t __int128 std string vector list deque array set multiset unordered_set map \
        multimap unordered_map pair tuple optional",
    body: |signature| {
        let types = signature.parameters.iter().map(|each| format!(", decltype({})", each.name));
        let types = String::from_iter(types);
        let names = signature.names();
        format!("return ::temper::ask<decltype({}){types}>({names});", call(signature))
    },
};

const DECLARATIONS: &str = include_str!("../harness/cpp/harness.hpp");
const TEMPLATES: [&str; 2] =
    [include_str!("../harness/cpp/calls.hpp"), include_str!("../harness/cpp/stub.hpp")];

/// The whole translation unit.
pub(super) fn source(submission: &Submission, completion: &Source) -> Result<String, Rejected> {
    let tail = match (submission.mode, submission.part) {
        (TestMode::Script, _) => return Ok(format!("#line 1 \"main.cpp\"\n{}\n", completion.text)),
        (TestMode::Calls { name, arity }, _) => {
            let (owner, name) =
                completion.function(name).map_or((None, name), |found| (found.owner, found.name));
            let (path, call) = match owner {
                Some(owner) => (format!("::{owner}::{name}"), format!("::{owner}().{name}")),
                None => (format!("::{name}"), format!("::{name}")),
            };
            let call = format!(
                "[](auto&&... given) {{ return {call}(static_cast<decltype(given)>(given)...); }}"
            );
            let main = format!("int main() {{ temper::run<{arity}>(&{path}, {call}); }}");
            format!("#line 1 \"main.calls.cpp\"\n{main}")
        }
        (_, Part::Completion(signature)) => {
            let entry =
                format!("{} {{ return {}; }}", signature.head("temper_entry"), call(signature));
            let main = "int main() { temper::serve_with(temper_entry); }";
            format!("#line 1 \"main.calls.cpp\"\n{entry}\n{main}")
        }
        (TestMode::Asserts { tests, .. }, Part::Tests) => {
            with_main(&Source::new(tests, &DIALECT), "temper::connect()")
        }
        (TestMode::Asserts { tests, secret }, Part::Whole) => {
            let tests = Source::new(tests, &DIALECT);
            let mut types: HashSet<_> =
                completion.declared(&["struct", "class", "union", "enum"]).collect();
            completion.refuse_foreign_equality(&types, &tests).map_err(Rejected::wrong_answer)?;
            types.extend(["auto", "decltype"]);
            let is_ordinary = |index| matches!(completion.at(index + 1), "<" | ">" | "(" | "[");
            if !completion.find(&["operator"]).all(is_ordinary) {
                completion.refuse_own_results(&types, &tests).map_err(Rejected::wrong_answer)?;
            }
            with_main(&tests, &format!("{secret}ull"))
        }
    };
    let head = [DECLARATIONS, TEMPLATES[0], TEMPLATES[1]].concat();
    // The completion's macros must not reach the tests or the harness.
    let joined = completion.text.replace("\\\r\n", "").replace("\\\n", "");
    let bare = joined.replace('#', " ");
    let used = Source::new(&bare, &DIALECT);
    let macros: HashSet<_> = used.declared(&["define"]).collect();
    let undefine: String = macros.iter().map(|name| format!("#undef {name}\n")).collect();
    let code = completion.renaming("main", "temper_unused");
    Ok(format!("{head}#line 1 \"main.cpp\"\n{code}\n\n{undefine}{tail}\n"))
}

/// The tests, and a `main` that gives the value of `secret` only once they have run.
fn with_main(tests: &Source, secret: &str) -> String {
    let run = format!("[] {{ auto secret = {secret}; return temper_tests() ? 0 : secret; }}");
    let main = format!("int main() {{ temper::test({run}); }}");
    format!("#undef NDEBUG\n#include <cassert>\n{}\n{main}", as_function(tests))
}

/// The tests as `int temper_tests()`. They have a `main`, or are bare statements.
fn as_function(tests: &Source) -> String {
    let place = "#line 1 \"main.tests.cpp\"\n";
    let mut edits = Edits::default();
    if let Some(main) = tests.function("main").filter(|main| main.name == "main") {
        let head = "int temper_tests() {[[maybe_unused]] int argc = 0; [[maybe_unused]] char** argv = nullptr;";
        edits.insert(tests.span(main.body.end - 1..main.body.end).start, "; return 0; }");
        edits.replace(tests.span(main.head), head);
        return format!("{place}{}", edits.apply(tests.text));
    }
    let mut includes = "#include <cmath>\n#include <cstdlib>\n".to_owned();
    for token in tests.tokens.iter().filter(|token| token.kind == Kind::Directive) {
        if token.text.contains("include") {
            includes = includes + token.text + "\n";
            edits.replace(token.start..token.end(), "");
        }
    }
    let body = edits.apply(tests.text);
    format!("{includes}int temper_tests() {{ using namespace std;\n{place}{body}\n; return 0; }}")
}

/// A call of the starter's function with its own parameters.
fn call(signature: &Signature) -> String {
    let owner = signature.owner.as_ref().map_or(String::new(), |owner| format!("{owner}()."));
    format!("::{owner}{}({})", signature.name, signature.names())
}
