//! Problems whose right answers the tests know.

use rlcore::{Json, Seed};
use serde_json::json;

use super::server::Response;

const THINGS: [&str; 7] =
    ["crates", "lanterns", "saplings", "tickets", "pebbles", "kettles", "ropes"];

/// How it is worded, written in Python, and computed.
type Fold = (&'static str, &'static str, fn(&[i64]) -> i64);

const FOLDS: [Fold; 4] = [
    ("their total", "sum(xs)", |xs| xs.iter().sum()),
    ("the heaviest weight", "max(xs)", |xs| *xs.iter().max().unwrap()),
    ("the lightest weight", "min(xs)", |xs| *xs.iter().min().unwrap()),
    ("the first minus the last", "xs[0] - xs[-1]", |xs| xs[0] - xs[xs.len() - 1]),
];

#[derive(Clone)]
pub struct Problem {
    pub title: String,
    pub description: String,
    pub language: &'static str,
    pub reference: String,
    pub second: String,
    /// Inputs with their claimed outputs. The first is the example.
    pub cases: Vec<(String, String)>,
}

/// The right output of the problem with this number.
pub fn truth(number: usize, input: &str) -> String {
    let xs = Vec::from_iter(input.split_whitespace().map(|x| x.parse::<i64>().unwrap()));
    (FOLDS[number % 4].2(&xs) * (number as i64 / 4 + 2)).to_string()
}

/// A program that prints an expression of the numbers `xs`.
pub fn program(expression: &str) -> String {
    format!("xs = list(map(int, input().split()))\nprint({expression})")
}

/// The number in a task's title.
pub fn number(task: &Json) -> usize {
    let title = task["prompt"].as_str().unwrap().lines().next().unwrap();
    title.rsplit(' ').next().unwrap().parse().unwrap()
}

impl Problem {
    /// Good problems share most of their words, and no two have the same answers.
    pub fn good(number: usize) -> Self {
        let ((words, code, _), factor) = (FOLDS[number % 4], number / 4 + 2);
        let case = |case: u64| {
            let draw = |index| 100 + Seed(number as u64).child("x", case * 8 + index).0 % 900;
            let input = format!("{} {} {}", draw(0), draw(1), draw(2));
            (input.clone(), truth(number, &input))
        };
        Self {
            title: format!("Good {number}"),
            description: format!(
                "Some {} stand in a row, and a clerk weighs each. Multiply {words} by {factor}.",
                THINGS[number % 7]
            ),
            language: "python",
            reference: program(&format!("({code}) * {factor}")),
            second: program(&format!("{factor} * ({code})")),
            cases: (0..6).map(case).collect(),
        }
    }

    /// Gives it another title, by which the server tells it from its twin.
    pub fn titled(self, title: &str) -> Self {
        Self { title: self.title.replace("Good", title), ..self }
    }

    pub fn solved_by(self, code: &str) -> Self {
        Self { reference: code.into(), second: code.into(), ..self }
    }

    /// Written in one of the ways that models have.
    pub fn response(&self, style: usize) -> Response {
        let cases = Vec::from_iter(
            self.cases.iter().map(|(input, output)| json!({ "input": input, "output": output })),
        );
        let text = json!({
            "title": self.title, "description": self.description, "input_format": "One line of weights.",
            "output_format": "One number.", "constraints": [], "solution": self.reference,
            "examples": cases[..1], "test_cases": cases[1..],
        })
        .to_string();
        match style % 5 {
            0 => Response::text(&format!("Here you are:\n```json\n{text}\n```")),
            1 => Response::text(&format!("<think>Perhaps {{\"description\": 1}}?</think>\n{text}")),
            2 => Response::message(json!({ "content": null, "reasoning_content": text }), "stop"),
            3 => {
                let text =
                    text.replace("\"description\"", "\"Problem\"").replace("test_cases", "tests");
                Response::text(&text.replace("\"output\"", "\"expected\"").replace("\\n", "\n"))
            }
            _ => Response::message(json!({ "content": text, "reasoning": "Let me see." }), "stop"),
        }
    }
}
