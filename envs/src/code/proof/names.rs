//! The names that a task's tests need from a completion, from a rough reading of their source.
//!
//! In doubt a name is left out, since a wrong one could set a sound task aside.

use std::collections::{BTreeSet, HashSet};

use rlcore::Tests;

use crate::data::spec::CodeSpec;
use crate::data::text::{identifiers, is_name_char};

const PYTHON_NAMES: &str = "abs aiter all and anext any ascii assert await bin bool breakpoint \
    bytearray bytes callable case chr classmethod compile complex del delattr dict dir divmod elif \
    else enumerate eval except exec exit filter float for format from frozenset getattr globals \
    hasattr hash help hex id if import in input int is isinstance issubclass iter lambda len list \
    locals map match max memoryview min next not object oct open or ord pow print property quit \
    raise range repr return reversed round set setattr slice sorted staticmethod str sum super \
    tuple type vars while with yield zip __import__ KeyboardInterrupt StopIteration SystemExit";
const JAVASCRIPT_NAMES: &str = "after afterEach Array assert async await before beforeEach BigInt \
    Boolean catch clearInterval clearTimeout constructor Date describe else expect for function if \
    import in isFinite isNaN it Map Number Object of parseFloat parseInt Promise Proxy \
    queueMicrotask RegExp require return Set setImmediate setInterval setTimeout String \
    structuredClone super switch Symbol test throw typeof void WeakMap WeakSet while with yield";
const DEFINERS: [&str; 8] = ["def", "class", "function", "const", "let", "var", "func", "fn"];

/// A name in source, outside its strings and comments.
struct Use<'a> {
    name: &'a str,
    /// The source up to it, and from its end on.
    before: &'a str,
    after: &'a str,
}

/// The entry point first, and then the others in the order of their first use.
pub(super) fn needed(spec: &CodeSpec, language: &str) -> Vec<String> {
    let mut names = Vec::from_iter(spec.entry_point.as_deref());
    match &spec.tests {
        Tests::Calls { entry_point, .. } => names = vec![entry_point],
        Tests::Asserts(tests) => names.extend(in_assertions(spec, tests, language)),
        _ => names.clear(),
    }
    let mut seen = HashSet::new();
    names.into_iter().filter(|name| seen.insert(*name)).map(Into::into).collect()
}

/// The entry point, and every other name that `tests` call and the language does not have.
pub(super) fn called<'a>(
    spec: &'a CodeSpec,
    tests: &'a str,
    language: &str,
) -> impl Iterator<Item = &'a str> {
    let builtins = if language == "python" { PYTHON_NAMES } else { JAVASCRIPT_NAMES };
    let called = uses(tests, language).into_iter().filter(Use::is_call).map(|one| one.name);
    let foreign = called.filter(|name| !is_builtin(name, builtins));
    BTreeSet::from_iter(foreign.chain(spec.entry_point.as_deref())).into_iter()
}

/// The line with which `code` starts to define `name` at its top level.
pub(super) fn definition<'a>(code: &'a str, name: &str, language: &str) -> Option<&'a str> {
    code.lines().find(|line| defined_by(line, language) == Some(name))
}

/// The first call of `name` in `tests`, with its arguments.
pub(super) fn first_call(tests: &str, name: &str, language: &str) -> Option<String> {
    let call = uses(tests, language).into_iter().find(|one| one.name == name && one.is_call())?;
    let mut depth = 0;
    let mut rest = call.after;
    loop {
        depth += i32::from(rest.starts_with('(')) - i32::from(rest.starts_with(')'));
        rest = &rest[token_len(rest, language)?..];
        if depth == 0 {
            return Some(format!("{name}{}", &call.after[..call.after.len() - rest.len()]));
        }
    }
}

fn in_assertions<'a>(spec: &CodeSpec, tests: &'a str, language: &str) -> Vec<&'a str> {
    let uses = uses(tests, language);
    let provided = [Some(tests), spec.starter.as_deref(), spec.preamble.as_deref()];
    let provided = provided.into_iter().flatten().flat_map(str::lines);
    let provided: HashSet<_> = provided.filter_map(|line| defined_by(line, language)).collect();
    let imported: HashSet<_> = imported_from_solution(tests).collect();
    // Whatever the tests bind, import or take as a parameter stands somewhere without a call.
    let bound: HashSet<_> = uses.iter().filter(|one| !one.is_call()).map(|one| one.name).collect();
    let solution = spec.solution.iter().flat_map(|code| code.lines());
    let solved: HashSet<_> = solution.filter_map(|line| defined_by(line, language)).collect();
    let has_hidden_names = spec.solution.is_some()
        || spec.starter.is_some()
        || spec.preamble.is_some()
        || tests.lines().any(|line| line.contains("import *") && !line.contains("solution"));
    let is_foreign = |name: &str| match language {
        "python" => !has_hidden_names && !is_builtin(name, PYTHON_NAMES),
        "javascript" => !has_hidden_names && !is_builtin(name, JAVASCRIPT_NAMES),
        _ => false,
    };
    let is_needed = |name: &&str| {
        let is_only_called = !bound.contains(name) && !provided.contains(name);
        imported.contains(name) || is_only_called && (solved.contains(name) || is_foreign(name))
    };
    uses.iter().map(|one| one.name).filter(is_needed).collect()
}

fn is_builtin(name: &str, names: &str) -> bool {
    let kinds = ["Error", "Exception", "Warning", "Array"];
    names.split_whitespace().any(|known| known == name)
        || name.starts_with(char::is_uppercase) && kinds.iter().any(|kind| name.ends_with(kind))
}

fn imported_from_solution(tests: &str) -> impl Iterator<Item = &str> {
    let lists = tests.lines().filter_map(|line| line.trim().strip_prefix("from solution import "));
    let items = lists.flat_map(|list| list.split('#').next().unwrap_or_default().split(','));
    items.filter_map(|item| identifiers(item).next())
}

/// The function or class that a line at the top level starts to define.
fn defined_by<'a>(line: &'a str, language: &str) -> Option<&'a str> {
    if !line.starts_with(char::is_alphabetic) {
        return None;
    }
    let name = if matches!(language, "cpp" | "csharp") {
        // A type comes first, and then the name.
        let (head, _) = line.split_once('(').filter(|(head, _)| !head.contains('='))?;
        identifiers(head).skip(1).last()
    } else {
        let mut identifiers =
            identifiers(line).skip_while(|word| ["async", "export", "pub"].contains(word));
        identifiers.next().filter(|word| DEFINERS.contains(word)).and(identifiers.next())
    };
    name.filter(|name| *name != "main")
}

/// Every name but those of attributes.
fn uses<'a>(source: &'a str, language: &str) -> Vec<Use<'a>> {
    let mut found = Vec::new();
    let mut start = 0;
    while let Some(len) = token_len(&source[start..], language) {
        let (before, rest) = source.split_at(start);
        let (name, after) = rest.split_at(len);
        if name.starts_with(|c: char| is_name_char(c) && !c.is_numeric())
            && !before.trim_end().ends_with('.')
        {
            found.push(Use { name, before, after });
        }
        start += len;
    }
    found
}

/// The bytes of the word, string, comment or single character with which `text` starts.
fn token_len(text: &str, language: &str) -> Option<usize> {
    let first = text.chars().next()?;
    let comment = if language == "python" { "#" } else { "//" };
    let len = if is_name_char(first) {
        text.find(|c| !is_name_char(c))
    } else if text.starts_with(comment) {
        text.find('\n')
    } else if language != "python" && text.starts_with("/*") {
        text.find("*/").map(|end| end + 2)
    } else if let Some(quote) =
        ["\"\"\"", "'''", "\"", "'", "`"].into_iter().find(|quote| text.starts_with(quote))
    {
        string_len(text, quote)
    } else {
        Some(first.len_utf8())
    };
    Some(len.unwrap_or(text.len()))
}

fn string_len(text: &str, quote: &str) -> Option<usize> {
    let mut characters = text.char_indices().skip(quote.len());
    while let Some((index, character)) = characters.next() {
        if character == '\\' {
            characters.next();
        } else if text[index..].starts_with(quote) {
            return Some(index + quote.len());
        } else if character == '\n' && matches!(quote, "\"" | "'") {
            return Some(index);
        }
    }
    None
}

impl Use<'_> {
    /// A definition is no call, and nor is a JavaScript method's head, which a block follows.
    fn is_call(&self) -> bool {
        let Some(arguments) = self.after.strip_prefix('(') else { return false };
        let previous = self.before.trim_end().rsplit(|c| !is_name_char(c)).next();
        let after_parameters =
            arguments.trim_start_matches(|c| is_name_char(c) || ", ".contains(c));
        let is_method = after_parameters.starts_with(") {") || after_parameters.starts_with("){");
        !is_method && !previous.is_some_and(|word| DEFINERS.contains(&word))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(language: &str, tests: &str, solution: Option<&str>, expected: &[&str]) {
        let spec = CodeSpec {
            solution: solution.map(Into::into),
            ..CodeSpec::new(Tests::Asserts(tests.into()))
        };
        assert_eq!(needed(&spec, language), expected, "{tests}");
    }

    #[test]
    fn only_what_the_answer_must_define_is_needed() {
        for tests in [
            "assert set(add(1, 2)) == {3}  # or plus(1, 2)",
            "from math import isclose\nassert isclose(add('f(x)'), math.sqrt(9))",
            "def near(a): return a\nfor f in [near]:\n    assert (f(near(add())))",
            "class Test(unittest.TestCase):\n    def test_a(self): self.assertEqual(add(1), 3)",
            "from solution import add as plus\nif not plus(1): raise ValueError('''\nx()''')",
        ] {
            check("python", tests, None, &["add"]);
        }
        check("python", "from math import *\nassert add(sqrt(4))", None, &[]);
        check("python", "assert sum(sqrt(4))", Some("from math import *\ndef sum(x): 1"), &["sum"]);
        check(
            "javascript",
            "const o = { m(x) { } }\nit('a', () => assert(add(o)))",
            None,
            &["add"],
        );
        let cpp = "bool same(int a) { return a; }\nint main() { assert(same(add(1))); }";
        check("cpp", cpp, Some("int add(int a) {}\nbool same(int a) {}\nint main() {}"), &["add"]);
    }

    #[test]
    fn a_call_ends_with_its_own_bracket() {
        let call = |tests| first_call(tests, "add", "python");
        assert_eq!(call("assert add(')', (1, 2)) == (3)").unwrap(), "add(')', (1, 2))");
        assert_eq!(call("assert add(é"), None);
    }
}
