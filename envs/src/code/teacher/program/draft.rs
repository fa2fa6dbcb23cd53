//! A problem as the teacher wrote it, before anything has been run.

use rlcore::{Case, Json};

use super::lenient_json::{self, field};
use crate::code::teacher::settings::MAX_CASES;
use crate::code::teacher::stats::{Dropped, Reason};
use crate::data::text::unix_newlines;

const MAX_EXAMPLES: usize = 3;

const DESCRIPTION: &[&str] =
    &["description", "problem", "statement", "prompt", "problemstatement", "question", "task"];
const TESTS: &[&str] = &["testcases", "tests", "hiddentests", "hiddentestcases", "cases"];
#[rustfmt::skip]
const SOLUTION: &[&str] = &[
    "solution", "referencesolution", "reference", "code", "solutioncode", "pythonsolution", "program",
];

/// What JSON makes of LaTeX whose backslashes were not doubled.
#[rustfmt::skip]
const LATEX: [(&str, &str); 7] = [
    ("\x0c", "\\f"), ("\x08", "\\b"), ("\times", "\\times"), ("\text{", "\\text{"),
    ("\theta", "\\theta"), ("\neq ", "\\neq "), ("\right", "\\right"),
];

pub(super) struct Draft {
    /// The statement up to its examples.
    pub prose: String,
    /// The part of that which may hold examples of its own.
    pub description: String,
    /// Code, which may stand in a fence.
    pub solution: String,
    pub examples: Vec<ClaimedCase>,
    pub tests: Vec<ClaimedCase>,
}

/// An input, with the output that the teacher claims for it.
pub(super) struct ClaimedCase {
    pub input: String,
    pub output: Option<String>,
}

impl Draft {
    /// The last problem in a reply, since earlier ones are drafts.
    pub fn read(reply: &str) -> Result<Self, Dropped> {
        let objects = lenient_json::objects(reply);
        let problem = objects.iter().rev().find_map(|outer| Some((outer, find_problem(outer)?)));
        let (outer, problem) = problem.ok_or_else(|| Reason::Unreadable.because(reply))?;
        let text = |keys: &[&str]| field(problem, keys).map_or(String::new(), prose);
        let incomplete = |part: &str| Reason::Incomplete.because(&format!("it has no {part}"));
        let description = text(DESCRIPTION);
        if description.is_empty() {
            return Err(incomplete("description"));
        }
        let sections = [
            ("# ", text(&["title", "name"]).replace('\n', " ")),
            ("", description.clone()),
            ("Input: ", text(&["inputformat", "input", "inputspec"])),
            ("Output: ", text(&["outputformat", "output", "outputspec"])),
            ("Constraints:\n", text(&["constraints"])),
        ];
        let sections = sections.into_iter().filter(|(_, text)| !text.is_empty());
        let prose =
            Vec::from_iter(sections.map(|(head, text)| format!("{head}{text}"))).join("\n\n");
        let mut examples = claims(problem, &["examples", "example", "samples", "publictests"]);
        examples.truncate(MAX_EXAMPLES);
        let tests = [problem, outer]
            .into_iter()
            .map(|object| claims(object, TESTS))
            .find(|tests| !tests.is_empty());
        let tests = tests.ok_or_else(|| incomplete("test cases"))?;
        let solution =
            solution(problem).or_else(|| solution(outer)).ok_or_else(|| incomplete("solution"))?;
        Ok(Self { prose, description, solution, examples, tests })
    }

    /// What a solver is shown, with these examples in place of the teacher's.
    pub fn statement(&self, examples: &[Case]) -> String {
        let mut text = self.prose.clone();
        for Case { input, output, .. } in examples {
            let (input, output) = (input.trim_end(), output.trim_end());
            text += &format!("\n\nExample input:\n```\n{input}\n```\nOutput:\n```\n{output}\n```");
        }
        text + "\n\nWrite a whole program that reads standard input and prints to standard output."
    }
}

/// The code in a reply that is a JSON object, or else the reply.
pub(super) fn solution_in(reply: &str) -> String {
    let start = reply.trim_start().trim_start_matches('`').trim_start_matches("json");
    let objects =
        if start.trim_start().starts_with('{') { lenient_json::objects(reply) } else { Vec::new() };
    objects.iter().find_map(solution).unwrap_or_else(|| reply.into())
}

/// It may be wrapped, as in `{"problem": {...}}`.
fn find_problem(value: &Json) -> Option<&Json> {
    let is_described = field(value, DESCRIPTION).is_some_and(|text| !text.is_object());
    let inner = value.as_object().into_iter().flat_map(|fields| fields.values());
    let mut inner = inner.chain(value.as_array().into_iter().flatten());
    if is_described { Some(value) } else { inner.find_map(find_problem) }
}

fn solution(problem: &Json) -> Option<String> {
    let code = match field(problem, SOLUTION)? {
        nested @ Json::Object(fields) => {
            return solution(nested).or_else(|| {
                fields.values().next().filter(|_| fields.len() == 1)?.as_str().map(Into::into)
            });
        }
        lines => joined(lines, "\n"),
    };
    let code = if is_escaped_twice(&code) { unescape(&code) } else { code };
    Some(code).filter(|code| !code.trim().is_empty())
}

fn claims(problem: &Json, keys: &[&str]) -> Vec<ClaimedCase> {
    let claim = |case: &Json| {
        let (input, output) = match case {
            Json::Object(_) => (
                field(case, &["input", "stdin", "in"]),
                field(case, &["output", "expectedoutput", "expected", "stdout", "out"]),
            ),
            Json::Array(pair) if pair.len() == 2 => (pair.first(), pair.last()),
            Json::String(_) => (Some(case), None),
            _ => return None,
        };
        Some(ClaimedCase { input: input.map_or(String::new(), stream), output: output.map(stream) })
    };
    let cases = match field(problem, keys) {
        Some(Json::Array(cases)) => cases.as_slice(),
        one => one.filter(|one| one.is_object()).map_or(&[][..], std::slice::from_ref),
    };
    let mut claims = Vec::from_iter(cases.iter().filter_map(claim).take(MAX_CASES));
    let has =
        |mark: &str| claims.iter().filter(|claim| claim.input.trim_end().contains(mark)).count();
    let escaped_twice = has("\n") == 0 && 2 * has("\\n") > claims.len();
    for ClaimedCase { input, output } in &mut claims {
        for text in [Some(&mut *input), output.as_mut()].into_iter().flatten() {
            *text = if escaped_twice { text.replace("\\n", "\n") } else { unix_newlines(text) };
        }
        if !input.ends_with('\n') {
            input.push('\n');
        }
    }
    claims
}

/// Standard input or output. A list of numbers is one line, and any other list has a line an item.
fn stream(value: &Json) -> String {
    let is_number = |item: &Json| item.as_str().is_some_and(|text| text.parse::<f64>().is_ok());
    match value {
        Json::Array(items) if items.iter().all(is_number) => joined(value, " "),
        Json::Array(items) => Vec::from_iter(items.iter().map(stream)).join("\n"),
        Json::Object(fields) => Vec::from_iter(fields.values().map(stream)).join("\n"),
        other => joined(other, ""),
    }
}

fn prose(value: &Json) -> String {
    let text = match value {
        Json::Object(fields) => {
            Vec::from_iter(fields.iter().map(|(key, text)| format!("{key}: {}", prose(text))))
                .join("\n")
        }
        other => joined(other, "\n"),
    };
    let text = LATEX.iter().fold(text, |text, (read, meant)| text.replace(read, meant));
    unix_newlines(&text).trim().into()
}

fn joined(value: &Json, separator: &str) -> String {
    match value {
        Json::Array(items) => Vec::from_iter(items.iter().filter_map(Json::as_str)).join(separator),
        other => other.as_str().unwrap_or_default().into(),
    }
}

/// Whether code is one line, with a `\n` outside its strings.
fn is_escaped_twice(code: &str) -> bool {
    let mut quote = None;
    let mut stands_bare = |(at, c): (usize, char)| {
        if "\"'".contains(c) && quote.is_none_or(|open| open == c) {
            quote = quote.xor(Some(c));
        }
        quote.is_none() && code[at..].starts_with("\\n")
    };
    !code.trim().contains('\n') && code.char_indices().any(&mut stands_bare)
}

fn unescape(code: &str) -> String {
    let repair = |part: &str| part.replace("\\n", "\n").replace("\\t", "\t").replace("\\\"", "\"");
    Vec::from_iter(code.split("\\\\").map(repair)).join("\\")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn summary(reply: &str) -> String {
        let draft = Draft::read(reply).map_err(|dropped| dropped.to_string()).unwrap();
        let cases = draft.tests.iter().map(|case| (&case.input, case.output.as_deref().unwrap()));
        format!("{:?} {:?} {:?}", draft.prose, draft.solution, Vec::from_iter(cases))
    }

    #[test]
    fn every_way_to_write_a_problem_reads_alike() {
        let clean = r#"{"title":"T","description":"D","input_format":"I","output_format":"O",
            "constraints":["C"],"solution":"a\nb","test_cases":[{"input":"2\n1 2\n","output":"3"}]}"#;
        let expected = r##""# T\n\nD\n\nInput: I\n\nOutput: O\n\nConstraints:\nC" "a\nb" [("2\n1 2\n", "3")]"##;
        assert_eq!(summary(clean), expected);
        for reply in [
            format!("Sure! Here it is:\n```json\n{clean}\n```\nEnjoy {{it}}."),
            format!("First {{\"description\": \"a draft\"}}, and then {clean}"),
            format!("{{\"problem\": {clean}}}"),
            format!("{{\"problems\": [{clean}]}}"),
            format!("{{\"problem\": {}}}", clean.replace(r#","solution""#, r#"},"solution""#).trim_end_matches('}')),
            clean.replace(r#""a\nb""#, "\"\"\"a\nb\"\"\""),
            clean.replace("\\n", "\n"),
            clean.replace("\\n", "\\\\n"),
            clean.replace(r#""2\n1 2\n","output":"3""#, r#"[2, [1, 2]],"expected":3"#),
            clean.replace(r#"{"input":"2\n1 2\n","output":"3"}"#, r#"["2\r\n1 2", "3"]"#),
            clean.replace(r#""a\nb""#, r#"{"language":"python","code":["a","b"]}"#),
            clean.replace(r#""a\nb""#, r#"{"python":"a\nb"}"#),
            r#"{"Name":"T","statement":"D","input":"I","output_spec":"O","constraints":"C",
                "referenceSolution":"a\nb","Hidden Tests":[{"input":["2","1 2"],"expected_output":3}]}"#
                .into(),
        ] {
            assert_eq!(summary(&reply), expected, "{reply}");
        }
    }

    #[test]
    fn latex_keeps_its_backslashes() {
        let latex = r"$a \times \frac{b}{c} \neq \underline{d} \le \bar{e}$";
        let reply = format!(r#"{{"description": "{latex}", "code": "x", "tests": ["1"]}}"#);
        assert_eq!(Draft::read(&reply).unwrap().prose, latex);
    }

    #[test]
    fn a_one_line_program_keeps_its_escapes() {
        let code = r#"print("\n".join(input().split('\n')))"#;
        assert_eq!(solution_in(&serde_json::json!({ "code": code }).to_string()), code);
        let fenced = "```python\nd = {'code': 'x'}\n```";
        assert_eq!(solution_in(fenced), fenced);
    }
}
