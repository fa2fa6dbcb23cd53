//! What the teacher is asked at each step, and the form that its reply is held to.

use rlcore::Json;

use super::source::{Function, Input, Signature, show};
use super::types::{PARAMETERS, RESULTS, Type};
use crate::code::teacher::request::{Defaults, ProblemRequest, pick};
use crate::data::text::fences::fenced;

#[rustfmt::skip]
pub(in crate::code::teacher) const DEFAULTS: Defaults = Defaults {
    prompt: "Invent a short programming exercise about {topic}, of {difficulty} difficulty, that has \
        to do with {theme}.",
    topics: &[
        "lists of integers", "strings", "lists of words", "sentences", "digits", "arithmetic",
        "number theory", "matrices", "sorting", "searching", "two lists", "formulas",
    ],
    themes: "even numbers, odd numbers, negative values, zeros, squares, cubes, multiples, divisors, \
        primes, remainders, powers of two, binary digits, the maximum, the minimum, the average, \
        a threshold, a range, differences, products, running totals, absolute values, neighbours, \
        pairs, duplicates, unique items, frequencies, positions, the first item, the last item, \
        the middle, every other item, reversal, rotation, prefixes, suffixes, lengths, palindromes, \
        vowels, consonants, capital letters, spaces, punctuation, repetition, a separator, \
        increasing order, rows, columns, diagonals, a target value, the k-th item, areas, time, prices",
};

/// The first word of the function's name, which sends a small model off its favourite few.
const VERBS: &str = "count, sum, find, is, has, remove, replace, get, max, min, filter, sort, reverse, \
    first, last, longest, total, all, convert, calculate, swap, double, split, join, merge, largest";

const OPENING: &str = "```python\n";
/// Indented lines that are no comments, and the closing fence.
const BODY: &str = r"(    +[!$-_a-~][ -_a-~]*\n\n?){1,30}```";
const CALLS: usize = 4;

/// One question.
pub(super) struct Step {
    pub text: String,
    /// How the reply starts, and a regular expression for the rest.
    pub start: String,
    pub regex: String,
}

/// Asks for a function with a docstring.
pub(super) fn function(request: &ProblemRequest) -> Step {
    let any = |types: &[Type]| {
        Vec::from_iter(types.iter().map(|one| regex::escape(&one.to_string()))).join("|")
    };
    let parameter = format!("[a-z][a-z0-9_]{{0,15}}: ({})", any(&PARAMETERS));
    let (start, name) = match request.original {
        Some(_) => (format!("{OPENING}def"), " [a-z][a-z_]{2,40}"),
        None => (
            format!("{OPENING}def {}", pick(VERBS, request.seed.child("verb", 0))),
            "_[a-z_]{2,36}",
        ),
    };
    let names = Vec::from_iter(RESULTS.iter().map(Type::to_string)).join(", ");
    Step {
        text: format!(
            "Write one Python function for the request below. Annotate it with these types only: \
             {names}. Its docstring is one sentence that says exactly what it returns.\n\n{}",
            request.instruction
        ),
        start,
        regex: format!(
            r#"{name}\({parameter}(, {parameter}){{0,2}}\) -> ({}):\n    """Return [ !#-_a-~]{{15,240}}"""\n{BODY}"#,
            any(&RESULTS)
        ),
    }
}

/// Asks for a function again, after it has failed with `error`.
pub(super) fn correction(function: &Function, error: &str) -> Step {
    let Function { signature, summary, code } = function;
    Step {
        text: format!("{}\n\nThis function fails: {error}\nCorrect it.", fenced("python", code)),
        start: format!("{OPENING}{}\n    \"\"\"{summary}\"\"\"", signature.header()),
        regex: format!(r"\n{BODY}"),
    }
}

/// Asks for calls. Their results must differ from a `usual` one, if that is given.
pub(super) fn inputs(function: &Function, usual: Option<&str>) -> Step {
    let Function { signature, summary, .. } = function;
    let arguments = signature.parameters.iter().map(|(_, kind)| kind.literal_regex());
    let arguments = Vec::from_iter(arguments).join(", ");
    let wish = usual.map_or("Their results should differ.".into(), |usual| {
        format!("None of them should return {usual}.")
    });
    Step {
        text: format!(
            "Write calls that test a function, one to a line, with varied literal arguments and \
             nothing else.\n\n{}\n\nWrite {CALLS} calls. {wish}",
            fenced("python", &format!("{}\n    \"\"\"{summary}\"\"\"", signature.header()))
        ),
        start: format!("{OPENING}{}", signature.name),
        regex: format!(r"\({arguments}\)(\n{}\({arguments}\)){{{}}}", signature.name, CALLS - 1),
    }
}

/// Asks what `code` returns. The reply is [`statement_start`] and a sentence.
pub(super) fn statement(signature: &Signature, code: &str) -> Step {
    let start = statement_start(signature);
    Step {
        text: format!(
            "State a function as an exercise, in one sentence. Say exactly what it returns, and not \
             how.\n\n{}\n\nStart with: {start}",
            fenced("python", code)
        ),
        start,
        regex: r" [ -\-/-~]{15,300}\.".into(),
    }
}

pub(super) fn statement_start(signature: &Signature) -> String {
    format!("Write a function `{}` that returns", signature.short())
}

/// Asks for a solution from the statement alone.
pub(super) fn solution(signature: &Signature, sentence: &str) -> Step {
    let header = signature.header();
    Step {
        text: format!("{sentence} Reply with only the Python code, which starts with `{header}`."),
        start: format!("{OPENING}{header}"),
        regex: format!(r"\n{BODY}"),
    }
}

/// What a student is shown: the statement without its example, and with it.
pub(super) fn problem(
    signature: &Signature,
    sentence: &str,
    (input, output): (&Input, &Json),
) -> [String; 2] {
    let described = |(name, kind): &(String, Type)| format!("`{name}` is {}", kind.in_words());
    let parameters = Vec::from_iter(signature.parameters.iter().map(described)).join("; ");
    let prose =
        format!("{sentence}\n\nInput: {parameters}.\nOutput: {}.", signature.result.in_words());
    let whole =
        format!("{prose}\nExample: `{}` returns `{}`.", signature.call(input), show(output));
    [prose, whole]
}
