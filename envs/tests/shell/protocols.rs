//! Benchmarks' protocols, from the prompt to the program that runs.

use envs::Protocol;
use rlcore::{Seed, Status, Task, Trace};
use serde_json::json;

use crate::scripted::{config, runner, task};

const STARTER: &str = "from typing import List\n\n\ndef twice(n):\n    return 2 * n\n\n\n\
    def total(xs: List[int]) -> int:\n    \"\"\"Their sum.\"\"\"\n";

fn humaneval() -> Task {
    let test = "def check(candidate):\n    assert candidate([2, 2]) == twice(2)\n";
    task(
        &json!({ "task_id": "HumanEval/0", "prompt": STARTER, "entry_point": "total", "test": test }),
    )
}

async fn roll_out(task: Task, reply: &str) -> Trace {
    let config = config(&[]);
    let task = Protocol::of(task.benchmark()).pose(task).unwrap();
    let episode = runner(&config, &[reply]).episode(&task, &config.sampling, Seed(0)).await;
    episode.unwrap().unwrap().traces.remove(0)
}

#[tokio::test]
async fn evalplus_asks_in_its_own_words_and_opens_the_fence() {
    let trace = roll_out(humaneval(), "def total(xs):\n    return sum(xs)").await;
    let asked = format!(
        "Please provide a self-contained Python script that solves the following problem in a \
         markdown code block:\n```\n{}\n```\n",
        STARTER.trim()
    );
    assert_eq!(trace.messages[0].content, asked);
    let reply = &trace.messages[1].content;
    assert!(reply.ends_with("corresponding tests:\n```python\ndef total(xs):\n    return sum(xs)"));
    // The prefix is context, and not something that the model said.
    let turn = trace.turns().next().unwrap();
    let context = String::from_iter(turn.context.iter().filter_map(|id| char::from_u32(*id)));
    assert!(context.ends_with("```python\n"), "{context}");
    assert_eq!(trace.verdict.unwrap().status, Status::Ok);
}

/// Each program is what `evalplus.sanitize.sanitize` of 0.3.1 gives.
#[tokio::test]
async fn evalplus_runs_the_sanitised_program_without_the_starter() {
    let plain = "def total(xs):\n    return sum(xs)";
    let typed = "def total(xs: List[int]):\n    return sum(xs)";
    let helped =
        "ZERO = 0\ndef add(xs):\n    return sum(xs, ZERO)\ndef total(xs):\n    return add(xs)";
    let cases = [
        (format!("{plain}\n\nassert total([1]) == 5\nx = total(None)"), plain, Status::Ok),
        (format!("{plain}\n\nassert total([1,"), plain, Status::Ok),
        (format!("{plain}\n```\nIt adds them up."), plain, Status::Ok),
        (format!("{plain}\ndef total(xs):\n    return 0"), plain, Status::Ok),
        (format!("{helped}\ndef unused():\n    return 1"), helped, Status::Ok),
        (typed.into(), typed, Status::RuntimeError),
    ];
    for (reply, program, status) in cases {
        let verdict = roll_out(humaneval(), &reply).await.verdict.unwrap();
        assert_eq!((verdict.source.trim_end(), verdict.status), (program, status), "{reply}");
    }
    assert_eq!(roll_out(humaneval(), "").await.verdict.unwrap().status, Status::NoCode);
}

#[tokio::test]
async fn a_starter_with_helpers_is_dropped_from_evalpluss_own_rows_too() {
    let row = json!({
        "task_id": "HumanEval/1000", "prompt": STARTER, "entry_point": "total", "atol": 0,
        "canonical_solution": "    return twice(sum(xs)) // 2\n", "base_input": [[[1]]], "plus_input": [[[1, 2]]],
    });
    for (body, status) in [("sum(xs)", Status::Ok), ("xs[0]", Status::WrongAnswer)] {
        let trace = roll_out(task(&row), &format!("def total(xs):\n    return {body}")).await;
        assert_eq!(trace.verdict.unwrap().status, status);
    }
}

#[tokio::test]
async fn without_a_protocol_the_program_has_the_starters_imports() {
    let mut task = humaneval();
    task.spec["benchmark"].take();
    let verdict = roll_out(task, "    return sum(xs)").await.verdict.unwrap();
    assert_eq!(verdict.status, Status::Ok);
    assert_eq!(verdict.source, format!("{STARTER}\n    return sum(xs)\n"));
}

#[test]
fn a_prompt_has_the_datasets_own_statement_and_starter() {
    let asked = |row: &rlcore::Json| {
        let task = task(row);
        Protocol::of(task.benchmark()).pose(task).unwrap().messages.remove(0).content
    };
    let tests = ["assert f(1) == 1", "assert f(2) == 2"];
    let mbpp =
        json!({ "task_id": 1, "text": "Echo it.", "test_list": tests, "test_setup_code": "" });
    let expected = "your task:\nEcho it.\nYour code should pass these tests:\nassert f(1) == 1\nassert f(2) == 2";
    assert!(asked(&mbpp).ends_with(expected), "{}", asked(&mbpp));

    let starter = "class Solution:\n    def echo(self, n):";
    for (code, kind, format, shown) in [
        (starter, "functional", "You will use the following starter code", starter),
        ("", "stdin", "Read the inputs from stdin", "# YOUR CODE HERE"),
    ] {
        let tests = json!([{ "input": "1", "output": "1", "testtype": kind }]).to_string();
        let prompt = asked(
            &json!({ "question_content": "Echo it.", "starter_code": code, "public_test_cases": tests }),
        );
        assert!(
            prompt.starts_with(&format!("### Question:\nEcho it.\n\n### Format: {format}")),
            "{prompt}"
        );
        assert!(prompt.contains(&format!("\n```python\n{shown}\n```\n\n### Answer:")), "{prompt}");
    }
}
