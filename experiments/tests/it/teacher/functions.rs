//! Function problems and variations, from a scripted teacher.

use rlcore::Json;
use serde_json::json;

use super::server::{Request, Response, Server};
use crate::Project;

const SETTINGS: &str = "--set tasks.teacher.kind=function --set tasks.teacher.max_misses=1";
const HEADER: &str = "def total(xs: List[int], k: int) -> int:";
const RIGHT: &str = "return sum(x for x in xs if x > k)";

/// The replies to each step. A list's last one is repeated.
#[derive(Clone)]
struct Script {
    bodies: Vec<&'static str>,
    calls: Vec<&'static str>,
    solutions: Vec<&'static str>,
}

impl Default for Script {
    fn default() -> Self {
        let calls =
            "assert total([1, 9, 4], 3) == 13\ntotal((7, -2), 20)  # (none)\ntotal('no', 1)";
        Self {
            bodies: vec![RIGHT],
            calls: vec![calls],
            solutions: vec!["return sum(filter(lambda x: x > k, xs))"],
        }
    }
}

impl Script {
    fn serve(mut self) -> Server {
        Server::hooked([], move |_, request| Some(Response::text(&self.reply(request))))
    }

    fn reply(&mut self, request: &Request) -> String {
        let next =
            |list: &mut Vec<&'static str>| if list.len() > 1 { list.remove(0) } else { list[0] };
        let code = |docstring: &str, body: &str| {
            format!("Sure:\n```python\n{HEADER}\n{docstring}    {body}\n```")
        };
        match request.text().split(' ').next().unwrap() {
            "Reply" | "Complete" => {
                code("    \"\"\"Return the sum above k.\"\"\"\n", next(&mut self.bodies))
            }
            "State" => {
                "Write a function `total(xs, k)` that returns the sum of the items above k.\nBye"
                    .into()
            }
            _ if request.text().starts_with("Write calls") => next(&mut self.calls).into(),
            _ => code("", next(&mut self.solutions)).replace("def total", "def solve"),
        }
    }

    /// The report of `tasks synth` for one problem.
    fn report(self, settings: &str) -> Json {
        let server = self.serve();
        Project::taught_by(&server.url()).synth(1, &format!("{SETTINGS} {settings}")).0
    }
}

fn held_out_row(tests: Json) -> String {
    let mut row =
        json!({ "id": "held", "prompt": "Add up the items above k.", "entry_point": "add_up" });
    row["solution"] = format!("def add_up(xs, k):\n    {RIGHT}").into();
    tests.as_object().unwrap().iter().for_each(|(key, value)| row[key] = value.clone());
    row.to_string()
}

#[test]
fn a_problem_has_right_cases_and_is_solved_from_its_statement_alone() {
    let server = Script::default().serve();
    let project = Project::taught_by(&server.url());
    let (report, log, status) = project.synth(1, SETTINGS);
    assert!(status == 0 && report["repeated_steps"] == 0, "{log}");
    let task = project.rows("made.jsonl").remove(0);
    assert_eq!(
        task["prompt"],
        "Write a function `total(xs, k)` that returns the sum of the items above k.\n\n\
         Input: `xs` is a list of integers; `k` is an integer.\nOutput: an integer.\n\
         Example: `total([1, 9, 4], 3)` returns `13`."
    );
    let cases = task["cases"].as_array().unwrap();
    assert!(cases.len() == 8 && task["language"].is_null() && task["entry_point"] == "total");
    for case in cases {
        let (xs, k): (Vec<i64>, i64) = serde_json::from_value(case["args"].clone()).unwrap();
        assert_eq!(case["expected"], xs.iter().filter(|x| **x > k).sum::<i64>());
        assert!((xs, k) != (vec![1, 9, 4], 3));
    }
    let last = server.requests().pop().unwrap();
    assert!(
        last.text().contains("the items above k")
            && !last.text().contains("total")
            && !last.text().contains("sum(")
            && !last.text().contains("13")
    );
    assert_eq!(project.run("tasks check made.jsonl")[0]["ok"], true);
}

#[test]
#[ignore = "needs scripts/toolchains.sh"]
fn each_language_can_answer_it() {
    let server = Script::default().serve();
    let project = Project::taught_by(&server.url());
    assert_eq!(project.synth(1, SETTINGS).2, 0);
    let id = &project.rows("made.jsonl")[0]["id"];
    let answers = [
        format!("python\ndef total(xs, k):\n    {RIGHT}"),
        "javascript\nfunction total(xs, k) { return xs.filter(x => x > k).reduce((a, b) => a + b, 0); }".into(),
        "go\nfunc total(xs []int, k int) (s int) { for _, x := range xs { if x > k { s += x } }; return }".into(),
        "rust\nfn total(xs: Vec<i32>, k: i32) -> i32 { xs.into_iter().filter(|x| *x > k).sum() }".into(),
        "cpp\n#include <vector>\nint total(std::vector<int> xs, int k) { int s = 0; for (int x : xs) if (x > k) s += x; return s; }".into(),
        "csharp\nusing System.Linq;\nclass Solution { public static int Total(int[] xs, int k) => xs.Where(x => x > k).Sum(); }".into(),
    ];
    let row = |code: &String| {
        format!("{}\n", json!({ "task_id": id, "completion": format!("```{code}\n```") }))
    };
    project.write("answers.jsonl", &answers.iter().map(row).collect::<String>());
    let graded = project.run("grade --tasks made.jsonl --completions answers.jsonl");
    assert!(
        graded.len() >= 6 && graded[..6].iter().all(|row| row["status"] == "ok"),
        "{graded:#?}"
    );
}

#[test]
fn a_failing_step_is_repaired() {
    let plain = Script::default;
    for (script, repeated) in [
        (Script { bodies: vec!["return xs + k", RIGHT], ..plain() }, 1),
        (Script { calls: vec!["total([1, 2], 900)", plain().calls[0]], ..plain() }, 1),
        (Script { solutions: vec!["return (", RIGHT], ..plain() }, 1),
        (Script { bodies: vec!["return sum(xs) + k"], ..plain() }, 1),
        (Script { bodies: vec!["return int(math.fsum(x for x in xs if x > k))"], ..plain() }, 0),
    ] {
        let report = script.report("");
        assert!(report["kept"] == 1 && report["repeated_steps"] == repeated, "{report}");
    }
}

#[test]
fn a_problem_that_repairs_do_not_save_is_dropped_with_its_reason() {
    let both = |body| Script { bodies: vec![body], solutions: vec![body], ..Script::default() };
    for (script, reason) in [
        (both("return xs + k"), "reference_fails"),
        (both("while xs or k: pass"), "reference_fails"),
        (both("return list({x + k for x in xs})"), "reference_fails"),
        (both("return 2 ** 40 + k + len(xs)"), "reference_fails"),
        (both("return 0 * k * len(xs)"), "constant"),
        (both("return k + 0 * len(xs)"), "echo"),
        (both("return sum(xs)"), "incomplete"),
        (both("return hash(str(xs)) % 99 + k"), "nondeterministic"),
        (Script { calls: vec!["I would rather not."], ..Script::default() }, "incomplete"),
        (
            Script {
                solutions: vec![RIGHT, "return sum(x for x in xs if x > k + 1)"],
                ..Script::default()
            },
            "disagreement",
        ),
    ] {
        let report = script.report("");
        assert_eq!(report["dropped"], json!({ reason: 1 }), "{report}");
    }
}

#[test]
fn a_function_that_passes_a_held_out_tasks_tests_is_dropped() {
    let server = Script::default().serve();
    for (tests, settings) in [
        (json!({ "cases": [{ "args": [[5, 1], 2], "expected": 5 }] }), "eval.tasks=held.jsonl"),
        (
            json!({ "tests": "assert add_up([5, 1], 2) == 5", "language": "python" }),
            "eval.sets.other=held.jsonl",
        ),
    ] {
        let project = Project::taught_by(&server.url());
        project.write("held.jsonl", &held_out_row(tests));
        assert_eq!(
            project.synth(1, &format!("{SETTINGS} --set {settings}")).0["dropped"],
            json!({ "in_eval_set": 1 })
        );
    }
}

#[test]
fn listed_tasks_are_varied_but_never_held_out_ones() {
    let server = Script::default().serve();
    let project = Project::taught_by(&server.url());
    let rows = Vec::from_iter(crate::TASKS.lines());
    project.write("mine.jsonl", &rows[..2].join("\n"));
    project.write("held.jsonl", rows[0]);
    let vary = format!(
        "{SETTINGS} --set tasks.teacher.vary_share=1 --set eval.tasks=held.jsonl --set tasks.teacher.vary"
    );
    for seed in 0..4 {
        let _ = std::fs::remove_file(project.path("made.jsonl"));
        assert_eq!(project.synth(1, &format!("{vary}=mine.jsonl --set seed={seed}")).2, 0);
        assert_eq!(project.rows("made.jsonl")[0]["variation_of"], "add");
    }
    assert!(server.requests()[0].text().contains("Write add(a, b)."));
    assert!(!server.requests().iter().any(|request| request.text().contains("Read two integers")));
    assert!(project.synth(2, &format!("{vary}=held.jsonl")).1.contains("has no task to vary"));

    std::fs::remove_file(project.path("made.jsonl")).unwrap();
    project.write(
        "same.jsonl",
        &held_out_row(json!({ "cases": [{ "args": [[5, 1], 2], "expected": 5 }] })),
    );
    assert_eq!(
        project.synth(1, &format!("{vary}=same.jsonl")).0["dropped"],
        json!({ "duplicate": 1 })
    );
}
