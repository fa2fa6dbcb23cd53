//! Fitting a Rust completion and its tests to the harness.

use std::collections::HashSet;

use super::DIALECT;
use crate::languages::interface::{Part, Rejected, Stubs, Submission, TestMode};
use crate::syntax::{Edits, Signature, Source};

pub(super) const STUBS: Stubs = Stubs {
    dialect: &DIALECT,
    vocabulary: "pub fn mut & : :: -> [ ] ; bool char str i8 i16 i32 i64 i128 isize u8 u16 u32 u64 \
        u128 usize f32 f64 std collections String Vec VecDeque BTreeSet HashSet BTreeMap HashMap \
        Option",
    body: |signature| {
        let arguments = signature.each(|each| format!("::temper::show(&{})", each.name));
        let restore = |(index, name)| {
            format!("::temper::stub::Changeable::restore(&mut *{name}, &reply[{index}]);")
        };
        let changes = String::from_iter((1..).zip(changeable(signature)).map(restore));
        format!(
            "let reply = ::temper::stub::ask(&[{arguments}]); {changes} ::temper::argument(&reply[0])"
        )
    },
};

/// The whole crate.
pub(super) fn source(
    submission: &Submission,
    completion: &Source,
    preamble: &str,
) -> Result<String, Rejected> {
    // In a module, the starter's imports give way to the completion's own.
    let given = Source::new(preamble, &DIALECT);
    let mut imports = String::new();
    let mut rest = Edits::default();
    for start in
        given.level(0).filter(|&index| given.at(index) == "use" && given.before(index) != "pub")
    {
        let end = given.level(start).find(|&index| given.at(index) == ";").unwrap_or(start);
        imports += &format!("pub(crate) {}", &preamble[given.span(start..end + 1)]);
        rest.replace(given.span(start..end + 1), "");
    }
    let starter = format!(
        "mod temper_starter {{ {imports} }} use temper_starter::*; {}",
        rest.apply(preamble)
    );
    let tail = match (submission.mode, submission.part) {
        (TestMode::Script, _) => return Ok(format!("{}\n{starter}", completion.text)),
        (TestMode::Calls { name, arity }, _) => {
            let path = completion.function(name).map_or(name.into(), |found| match found.owner {
                Some(owner) if completion.words(found.parameters).any(|word| word == "self") => {
                    format!("{owner}.{}", found.name)
                }
                Some(owner) => format!("{owner}::{}", found.name),
                None => found.name.into(),
            });
            let arguments: String =
                (0..arity).map(|i| format!("::temper::argument(&given[{i}]),")).collect();
            format!("fn main() {{ ::temper::calls(|given| ::temper::show(&{path}({arguments}))) }}")
        }
        (_, Part::Completion(signature)) => server(signature),
        (TestMode::Asserts { tests, .. }, Part::Tests) => {
            with_main(tests, "::temper::stub::connect()")
        }
        (TestMode::Asserts { tests, secret }, Part::Whole) => {
            // It could then pose as the harness, or as the standard library.
            if completion.has(&["crate", "self"]) {
                return Err(Rejected::new("main.rs: error: `extern crate self` cannot be tested"));
            }
            let mut types: HashSet<_> = completion.declared(&["struct", "enum", "union"]).collect();
            types.insert("impl");
            if ["PartialEq", "PartialOrd", "Sub"].iter().any(|name| completion.has(&[name, "<"])) {
                completion
                    .refuse_own_results(&types, &Source::new(tests, &DIALECT))
                    .map_err(Rejected::wrong_answer)?;
            }
            with_main(tests, &secret.to_string())
        }
    };
    // Contest sites declare it for the completion.
    let lacks_class =
        completion.has(&["impl", "Solution"]) && !completion.has(&["struct", "Solution"]);
    let class = if lacks_class { "struct Solution;" } else { "" };
    Ok(format!("{}\n{class}\n{starter}\n{tail}", completion.renaming("main", "temper_unused")))
}

/// The tests, and a `main` that gives the value of `secret` once they have run.
fn with_main(tests: &str, secret: &str) -> String {
    let source = Source::new(tests, &DIALECT);
    let is_bare = !source.has(&["#", "[", "test", "]"]) && !source.has(&["fn", "main"]);
    let tests = if is_bare { format!("fn main() {{ {tests}\n; }}") } else { tests.into() };
    let (tests, run) = public(&Source::new(&tests, &DIALECT));
    let main = format!("fn main() {{ ::temper::tests(&[{run}], {secret}) }}");
    format!("mod temper_tests {{ use super::*; {tests}\n}}\n{main}")
}

/// A `main` that serves the stub's calls, by way of a function with the starter's types.
fn server(signature: &Signature) -> String {
    let Signature { name, list, suffix, .. } = signature;
    let owner = signature.owner.as_ref().map_or(String::new(), |owner| format!("{owner}::"));
    let kind = suffix.strip_prefix("->").unwrap_or("()");
    let call = format!("let result: {kind} = {owner}{name}({});", signature.names());
    let changes =
        String::from_iter(changeable(signature).map(|name| format!(", ::temper::show(&{name})")));
    let entry = format!(
        "fn temper_entry{list} -> Vec<String> {{ {call} ::std::vec![::temper::show(&result){changes}] }}"
    );
    let arguments =
        (0..signature.parameters.len()).map(|i| format!("::temper::argument(&given[{i}]),"));
    let arguments = String::from_iter(arguments);
    format!("{entry}\nfn main() {{ ::temper::stub::serve(|given| temper_entry({arguments})) }}")
}

/// The names of the `&mut` parameters.
fn changeable(signature: &Signature) -> impl Iterator<Item = &str> {
    let is_changeable = |text: &str| {
        let kind = text.split_once(" : & ").map_or("", |(_, kind)| kind);
        kind.split(' ').find(|token| !token.starts_with('\'')) == Some("mut")
    };
    signature
        .parameters
        .iter()
        .filter(move |each| is_changeable(&each.text))
        .map(|each| &*each.name)
}

/// The tests with their functions made public and its assertions made the real ones, and an
/// expression for each of its tests.
fn public(source: &Source) -> (String, String) {
    let mut edits = Edits::default();
    let mut tests = String::new();
    let (mut is_test, mut must_panic) = (false, false);
    for (index, token) in source.tokens.iter().enumerate() {
        let parents: Vec<_> =
            std::iter::successors(source.parent(index), |&at| source.parent(at)).collect();
        let is_item = parents.iter().all(|&brace| source.at(brace.wrapping_sub(2)) == "mod");
        let starts = matches!(source.before(index), "" | ";" | "{" | "}" | "]");
        match token.text {
            "#" if source.reads(index + 2, &["cfg", "(", "test"])
                || matches!(source.at(index + 2), "test" | "should_panic") =>
            {
                is_test |= source.at(index + 2) == "test";
                must_panic |= source.at(index + 2) == "should_panic";
                edits.replace(source.span(index..source.skip(index + 1)), "");
            }
            "assert" | "assert_eq" | "assert_ne" | "panic" | "debug_assert" | "debug_assert_eq"
            | "debug_assert_ne" | "vec" | "matches"
                if source.at(index + 1) == "!" && source.before(index) != "::" =>
            {
                let name = token.text.trim_start_matches("debug_");
                edits.replace(token.start..token.end(), format!(" ::std::{name}"));
            }
            "mod" | "fn" if is_item && starts => {
                edits.insert(token.start, "pub(crate) ");
            }
            _ => {}
        }
        if token.text == "fn" && is_item && (is_test || source.at(index + 1) == "main") {
            let modules: String =
                parents.iter().rev().map(|&brace| format!("{}::", source.before(brace))).collect();
            tests += &format!("(temper_tests::{modules}{}, {must_panic}),", source.at(index + 1));
            (is_test, must_panic) = (false, false);
        }
    }
    (edits.apply(source.text), tests)
}
