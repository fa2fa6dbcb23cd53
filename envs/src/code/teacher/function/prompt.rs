//! What the teacher is asked at each step, and the form that its reply is held to.

use rlcore::Json;

use super::source::{Function, Input, Signature, show};
use super::types::{PARAMETERS, RESULTS, Type};
use crate::code::teacher::request::{Defaults, ProblemRequest, pick};
use crate::data::text::fences::fenced;

#[rustfmt::skip]
pub(in crate::code::teacher) const DEFAULTS: Defaults = Defaults {
    prompt: "Write a function about {topic} and {theme}. Difficulty: {difficulty}.",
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
/// Indented lines that are neither comments nor docstrings, and the closing fence.
const BODY: &str = r"((    )+[(\[a-z_{}\])][ -_a-~]*\n\n?){1,24}```";
const CALLS: usize = 4;

/// One question.
pub(super) struct Step {
    pub text: String,
    /// How the reply starts, and a regular expression for the rest.
    pub start: String,
    pub regex: String,
}

/// Asks for a function. Its docstring is one short sentence: a small model fails at what it describes
/// at length.
pub(super) fn function(request: &ProblemRequest, has_own_prompt: bool) -> Step {
    let any = |types: &[Type]| {
        let escaped = types.iter().map(|one| regex::escape(&one.to_string()));
        // The model's own spelling must be allowed, or it is pushed into a type that it did not mean.
        Vec::from_iter(escaped).join("|").replace("list", "[Ll]ist").replace("dict", "[Dd]ict")
    };
    let parameter = format!("[a-z][a-z0-9_]{{0,15}}: ({})", any(&PARAMETERS));
    let (start, name) = if has_own_prompt || request.original.is_some() {
        (format!("{OPENING}def"), " [a-z][a-z_]{2,40}")
    } else {
        (format!("{OPENING}def {}", pick(VERBS, request.seed.child("verb", 0))), "_[a-z_]{2,36}")
    };
    let header = format!(r"{name}\({parameter}(, {parameter})?\) -> ({}):", any(&RESULTS));
    Step {
        text: format!(
            "Reply with one Python function. It has type annotations, takes numbers, strings or lists, \
             and has a one-line docstring.\n\n{}",
            request.instruction
        ),
        start,
        regex: format!(r#"{header}\n    """Return [ !#-\-/-_a-~]{{15,160}}\.?"""\n{BODY}"#),
    }
}

/// Asks for a function's body again. Shown its own mistake, a small model copies it.
pub(super) fn rewrite(function: &Function) -> Step {
    let opening = with_docstring(function);
    Step {
        text: format!("Complete this function.\n\n{}", fenced("python", &opening)),
        start: format!("{OPENING}{opening}"),
        regex: format!(r"\n{BODY}"),
    }
}

/// Asks for calls. Their results must differ from a `usual` one, if that is given.
pub(super) fn inputs(function: &Function, usual: Option<&str>) -> Step {
    let signature = &function.signature;
    let arguments = signature.parameters.iter().map(|(_, kind)| kind.literal_regex());
    let arguments = Vec::from_iter(arguments).join(", ");
    let wish = usual.map_or("Their results should differ.".into(), |usual| {
        format!("None of them should return {usual}.")
    });
    Step {
        text: format!(
            "Write calls that test a function, one to a line, with varied literal arguments and \
             nothing else.\n\n{}\n\nWrite {CALLS} calls. {wish}",
            fenced("python", &with_docstring(function))
        ),
        start: format!("{OPENING}{}", signature.name),
        regex: format!(r"\({arguments}\)(\n{}\({arguments}\)){{{}}}", signature.name, CALLS - 1),
    }
}

/// Asks what a function returns. The reply is [`statement_start`] and a sentence.
pub(super) fn statement(Function { signature, code, .. }: &Function) -> Step {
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

fn with_docstring(Function { signature, summary, .. }: &Function) -> String {
    format!("{}\n    \"\"\"{summary}\"\"\"", signature.header())
}
