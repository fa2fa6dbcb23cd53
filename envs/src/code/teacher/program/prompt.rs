//! What the teacher is asked.

use rlcore::Json;
use serde_json::json;

use crate::code::teacher::request::Defaults;
use crate::data::text::title;

#[rustfmt::skip]
pub(in crate::code::teacher) const DEFAULTS: Defaults = Defaults {
    prompt: "Write a new programming problem about {topic}, of {difficulty} difficulty. If a story \
        helps, set it in {theme}.",
    topics: &[
        "arrays and hashing", "two pointers", "binary search", "sliding windows", "stacks and queues",
        "sorting", "trees and graphs", "dynamic programming", "greedy choices", "number theory",
        "strings", "parsing", "geometry", "simulation",
    ],
    themes: "a harbour, an orchard, a library, a railway, a hospital, a bakery, a mine, \
        an observatory, a chess club, a warehouse, a theatre, a post office, a farm, a space station, \
        a museum, a bank, a school, a zoo, an airport, a forest, a factory, a market, a stadium, \
        a laboratory, a castle, a desert, a power grid, an orchestra, a restaurant, a data centre, \
        a beehive, a ski resort, a newspaper, an election, a card game, a river delta, a hotel, \
        a weather station, a print shop, a submarine",
};

/// The request for a whole problem.
pub(super) fn problem(instruction: &str, language: &str, cases: usize) -> String {
    let language = title(language);
    format!(
        "{instruction}\n\n\
         The program reads standard input and prints to standard output. It must be solvable in \
         any language with the standard library and 64-bit numbers, and each input must have exactly one \
         right output.\n\n\
         Reply with one JSON object that has these keys:\n\
         - title: a few words\n\
         - description: the task, complete enough to solve from, without examples or code\n\
         - input_format and output_format: exact, as text\n\
         - constraints: a list of strings\n\
         - solution: a whole {language} program, which prints nothing but the answer\n\
         - examples: a list of 1 or 2 objects, each with the strings input and output\n\
         - test_cases: a list of {cases} more such objects, short and written out in full. They \
         differ from the examples, have varied outputs, and include edge cases"
    )
}

/// It has no `maxLength`, at which some servers refuse and others crash.
pub(super) fn schema(cases: usize) -> Json {
    let text = json!({ "type": "string" });
    let object = |properties: Json| {
        let required =
            Vec::from_iter(properties.as_object().into_iter().flat_map(|all| all.keys()));
        json!({ "type": "object", "properties": properties, "required": required, "additionalProperties": false })
    };
    let list = |items: &Json, least: usize, most: usize| json!({ "type": "array", "items": items, "minItems": least, "maxItems": most });
    let case = object(json!({ "input": text, "output": text }));
    object(json!({
        "title": text,
        "description": text,
        "input_format": text,
        "output_format": text,
        "constraints": list(&text, 0, 6),
        "solution": text,
        "examples": list(&case, 1, 2),
        "test_cases": list(&case, cases, cases),
    }))
}

/// The request for a second solution.
pub(super) fn solve(statement: &str, language: &str) -> String {
    let title = title(language);
    format!(
        "Solve this problem in {title}.\n\n{statement}\n\nYour program also checks the tests: if an \
         input does not keep to the stated format or constraints, as when a count does not match \
         the items that follow, it must exit with status 1. Otherwise it prints nothing but the \
         answer. Reply with the program in one ```{language} block."
    )
}
