//! What the teacher is asked.

use rlcore::{Json, Seed};
use serde_json::json;

use super::settings::{PLACEHOLDERS, Settings};
use crate::code::prompt::fill;
use crate::data::curriculum::Curriculum;
use crate::data::curriculum::labels::Facet;
use crate::data::text::title;

/// Without one, a teacher soon repeats its few favourite problems.
const THEMES: &str = "a harbour, an orchard, a library, a railway, a hospital, a bakery, a mine, \
    an observatory, a chess club, a warehouse, a theatre, a post office, a farm, a space station, \
    a museum, a bank, a school, a zoo, an airport, a forest, a factory, a market, a stadium, \
    a laboratory, a castle, a desert, a power grid, an orchestra, a restaurant, a data centre, \
    a beehive, a ski resort, a newspaper, an election, a card game, a river delta, a hotel, \
    a weather station, a print shop, a submarine";

/// Pass rates past which the teacher is told to adjust.
const TOO_HARD: f64 = 0.1;
const TOO_EASY: f64 = 0.9;

/// One request for a problem.
pub(super) struct ProblemRequest {
    pub topic: String,
    pub difficulty: String,
    pub text: String,
}

impl ProblemRequest {
    pub fn new(settings: &Settings, curriculum: &Curriculum, seed: Seed) -> Self {
        let topic = curriculum.choose_label(Facet::Topic, &settings.topics, seed);
        let difficulty = curriculum.choose_label(Facet::Difficulty, &settings.difficulties, seed);
        let themes = Vec::from_iter(THEMES.split(", "));
        let theme = themes[seed.child("theme", 0).0 as usize % themes.len()];
        let cases = settings.cases.to_string();
        let language = title(&settings.language);
        let values = PLACEHOLDERS.into_iter().zip([topic, difficulty, theme, &cases, &language]);
        let instruction = fill(&settings.prompt, &Vec::from_iter(values));
        let rate =
            curriculum.pass_rate(Facet::Difficulty, difficulty).filter(|_| settings.curriculum);
        let level = match rate {
            Some(..TOO_HARD) => {
                " The student has failed nearly all such problems, so make it simpler."
            }
            Some(TOO_EASY..) => {
                " The student has solved nearly all such problems, so make it harder."
            }
            _ => "",
        };
        let text = format!(
            "{instruction}{level}\n\n\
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
        );
        Self { topic: topic.into(), difficulty: difficulty.into(), text }
    }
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
