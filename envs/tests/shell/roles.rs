//! The `repair` and `planner` envs, with real Python.

use rlcore::{Json, Status};
use serde_json::json;

use crate::scripted::{attempt, config, roll_out, runner, task, told};

const RIGHT: &str = "def double(n):\n    return 2 * n";
/// Right for 2 alone.
const WRONG: &str = "def double(n):\n    return n * n";
const BROKEN: &str = "def double(n)\n    return n";

fn double() -> Json {
    let cases = [2, 3, 4711, 4712].map(|n| json!({ "args": [n], "expected": 2 * n }));
    json!({ "id": "d", "prompt": "Double.", "language": "python", "entry_point": "double", "cases": cases })
}

#[tokio::test]
async fn the_model_sees_compiler_errors_and_public_cases_until_they_pass() {
    let settings = ["env.use=repair", "env.repair.turns=5"];
    let trace = roll_out(&settings, &double(), &[BROKEN, WRONG, RIGHT]).await;
    let told = told(&trace);
    let verdict = trace.verdict.as_ref().unwrap();
    assert!(
        told[0].starts_with("It does not compile") && told[0].contains("SyntaxError"),
        "{told:?}"
    );
    assert!(told[1].contains("double(3) returned 9, expected 6"), "{told:?}");
    assert_eq!((told.len(), verdict.status, verdict.total), (2, Status::Ok, 2));
}

#[tokio::test]
async fn hidden_cases_decide_and_are_never_shown() {
    let looked_up = "def double(n):\n    return {2: 4, 3: 6}[n]";
    let trace = roll_out(&["env.use=repair"], &double(), &[looked_up]).await;
    assert_eq!((trace.turns().count(), trace.scores["pass"]), (1, 0.0));
    // With nothing public, not even a failure is told.
    let (mut unseen, mut asserts) = (double(), double());
    unseen["public_cases"] = 0.into();
    asserts["tests"] = "assert double(4711) == 9422".into();
    asserts.as_object_mut().unwrap().remove("cases");
    for row in [unseen, asserts] {
        let trace = roll_out(&["env.use=repair"], &row, &[BROKEN, WRONG]).await;
        assert!(told(&trace).len() == 1 && !told(&trace)[0].contains("4711"));
        assert_eq!(trace.verdict.unwrap().status, Status::WrongAnswer);
    }
    let mut bare = double();
    bare["public_cases"] = 4.into();
    let refusal = runner(&config(&["env.use=repair"]), &[]).check_task(&task(&bare)).unwrap_err();
    assert!(format!("{refusal:#}").contains("must be from 0 to 3"));
}

#[tokio::test]
async fn a_program_is_shown_its_input_and_a_reply_without_code_takes_nothing_back() {
    let cases =
        [("1", "2"), ("2", "4"), ("0", "0")].map(|(i, o)| json!({ "input": i, "output": o }));
    let row = json!({ "id": "d", "prompt": "Double.", "cases": cases });
    let trace = roll_out(
        &["env.use=repair"],
        &row,
        &["print(int(input()) % 2 * 2)", "", "I can't fix it."],
    )
    .await;
    assert!(
        told(&trace)[0].contains("on the input `2`: printed `0`, expected `4`"),
        "{:?}",
        told(&trace)
    );
    assert_eq!((trace.turns().count(), trace.scores["pass"]), (3, 1.0));
}

#[tokio::test]
async fn a_plan_is_scored_by_its_programs_and_cannot_pass_code_on() {
    let plan = format!("Add n to itself.\n```python\n{RIGHT}\n```");
    for (second, pass, no_error) in [(WRONG, 0.863_181, 1.0), (BROKEN, 0.880_797, 0.0)] {
        let settings = ["env.use=planner", "rewards.compile.weight=1", "rewards.format.weight=1"];
        let traces = attempt(&settings, &double(), &[&plan, RIGHT, second]).await.unwrap().traces;
        let scores = &traces[0].scores;
        assert!((scores["pass"] - pass).abs() < 1e-5, "{scores:?}");
        assert_eq!((scores["compile"], scores["format"]), (no_error, 0.0));
        for coder in &traces[1..] {
            let asked =
                "Double.\n\n<High-Level-Strategy>\nAdd n to itself.\n</High-Level-Strategy>";
            assert!(coder.frozen && coder.messages[0].content.starts_with(asked));
        }
    }
    // The coder's outage is not the plan's failure.
    assert!(attempt(&["env.use=planner"], &double(), &[&plan, RIGHT]).await.is_err());
}

#[tokio::test]
async fn code_in_a_plans_prose_earns_nothing() {
    for (plan, pass) in [("Write def double(n): return 2*n.", 0.0), ("Just return 2 * n.", 1.0)] {
        let episode = attempt(&["env.use=planner"], &double(), &[plan, RIGHT, RIGHT]).await;
        assert_eq!(episode.unwrap().traces[0].scores["pass"], pass, "{plan}");
    }
}
