//! Tasks with no tests: judged by their final answer, or by a reward of the user's.

use rlcore::{Json, Status, Task};
use serde_json::json;

use crate::fakes::{SHAPED, dataset, refusal, roll_out, runner, task};

fn asking(prompt: &str, answer: impl Into<Json>) -> Task {
    task(&json!({ "id": "a", "prompt": prompt, "answer": answer.into() }).to_string())
}

async fn check(passes: bool, rows: &[(&str, &str)]) {
    for (answer, reply) in rows {
        let verdict =
            roll_out(&[], &asking("Expand $(x+1)^2$.", *answer), reply).await.verdict.unwrap();
        assert_eq!(verdict.status == Status::Ok, passes, "{answer} | {reply} | {verdict:?}");
    }
}

#[tokio::test]
async fn the_final_answer_is_found() {
    let replies = [
        "So \\boxed{1,200}.\n\nThat took 3 steps.",
        "#### Step 1\nAdd 5.\n#### 1200",
        "#### $1,200.00 in all",
        "<think>\\boxed{7}</think>The answer is **1200**, from 3 steps.",
        "<answer>1200</answer> after 3 tries",
        "It is \\boxed{7}. No, I forgot a step, and it is \\boxed{1200}",
        "First 3 * 4 = 12.\nShe has 12 * 100 = 1200 eggs.",
        "Answer: \\( 1{,}200 \\)",
    ];
    check(true, &replies.map(|reply| ("1200", reply))).await;
}

#[tokio::test]
async fn other_forms_of_the_same_value_pass() {
    let rows = [
        ("\\frac{1}{2}", "0.5"),
        ("\\dfrac13", "0.333333"),
        ("3\\frac{1}{2}", "7/2"),
        ("90^\\circ", "90 \\text{ degrees}"),
        ("10\\%", "10"),
        ("\\frac{\\sqrt2}{2}", "1/\\sqrt{2}"),
        ("x^2+2x+1", "1 + 2x + x^{2}"),
        ("-3+2i", "2i - 3"),
        ("x = 5", "5"),
        ("y = 2x + 1", "2x + 1 = y"),
        ("1 \\pm \\sqrt{2}", "1-\\sqrt2, 1+\\sqrt2"),
        ("-2, 1", "1} and \\boxed{-2"),
        ("(-\\infty, 0) \\cup (1, 2]", "\\left(1,2\\right] \\cup (-\\infty,0)"),
        ("\\begin{pmatrix} 1/2 \\\\ 3 \\end{pmatrix}", "\\begin{bmatrix}0.5\\\\3\\end{bmatrix}"),
        ("x < 3", "3 > x"),
        ("\\text{(B)}", "B"),
        ("Paris", "\\text{paris}"),
    ];
    for (answer, found) in rows {
        check(true, &[(answer, &format!("\\boxed{{{found}}}"))]).await;
    }
}

#[tokio::test]
async fn guesses_near_misses_and_restated_questions_fail() {
    let deep = format!("\\boxed{{{}1{}}}", "(".repeat(700), ")".repeat(700));
    let rows = [
        ("18", "\\boxed{17}, \\boxed{18}"),
        ("18", "\\boxed{18} or maybe \\boxed{19}"),
        ("18", "\\boxed{17, 18, 19}"),
        ("18", "\\boxed{18 \\text{ or } 19}"),
        ("18", "#### 18 or 19"),
        ("18", "#### 17\n#### 18"),
        ("18", "It is 16, 17 or 18."),
        ("18", "<think>\\boxed{18}"),
        ("18", "#### -18"),
        ("18", "The answer is 18\\sqrt{2}"),
        ("18", "\\boxed{18 million}"),
        ("18", "\\boxed{9 \\cdot 2}"),
        ("18", ""),
        ("x", &deep),
        ("x^2+2x+1", "\\boxed{(x+1)^2}"),
        ("\\frac{1}{3}", "\\boxed{0.33}"),
        ("0.0000001", "\\boxed{0.0000002}"),
        ("12345678901234567890", "\\boxed{12345678901234567891}"),
        ("(1, 2)", "\\boxed{(2, 1)}"),
        ("BCA", "\\boxed{ABC}"),
        ("(x < 3)", "\\boxed{(x < 4)}"),
        ("(1, 2)", "\\boxed{[1, 2)}"),
        ("9 \\text{ a.m.}", "\\boxed{9 \\text{ p.m.}}"),
    ];
    check(false, &rows).await;
    let sorted = asking("List 2, 3 and 1 in increasing order.", "1, 2, 3");
    assert_eq!(roll_out(&[], &sorted, "\\boxed{2, 3, 1}").await.passed(), Some(false));
}

#[tokio::test]
async fn the_defaults_for_code_do_not_apply() {
    let trace = roll_out(&SHAPED, &asking("Double 9.", 18), "\\boxed{18}").await;
    let asked = "Double 9.\n\nReason step by step, and put the final answer in \\boxed{}.";
    assert_eq!(trace.messages[0].content, asked);
    assert_eq!(json!(trace.scores), json!({ "format": 1.0, "pass": 1.0 }));
    let code = roll_out(&[], &asking("Double 9.", 18), "```python\nprint(9 * 2)\n```").await;
    assert_eq!(code.reward, Some(0.0));
    let own = roll_out(&["prompt.template=Q: {prompt}"], &asking("Double 9.", 18), "").await;
    assert_eq!(own.messages[0].content, "Q: Double 9.");
}

#[tokio::test]
async fn a_task_with_no_answer_needs_a_reward_of_the_users() {
    let poem = task(r#"{"id":"a","prompt":"Write a poem."}"#);
    let error = refusal(runner(&[], "").check_task(&poem).unwrap_err());
    assert!(error.contains("task `a`") && error.contains("`rewards.command`"), "{error}");
    let settings = ["rewards.length.weight=2", "rewards.length.correct_only=false"];
    runner(&settings, "").check_task(&poem).unwrap();
    let trace = roll_out(&settings, &poem, "").await;
    assert_eq!((&*trace.messages[0].content, &trace.verdict), ("Write a poem.", &None));
    assert_eq!((trace.scores.len(), trace.reward), (1, Some(2.0)));
}

#[test]
fn published_rows_give_their_final_answers_and_convert() {
    let solution = "It is $\\boxed{\\frac{1}{2}}$.";
    let chat = json!([{ "role": "user", "content": "Double 2." }]);
    let rows = [
        json!({ "question": "Double 1.", "answer": "1 + 1 = <<1+1=2>>2\n#### 2" }),
        json!({ "problem": "Halve 1.", "level": "Level 1", "type": "Algebra", "solution": solution }),
        json!({ "problem": "Left out.", "level": "Level 1", "type": "Algebra", "solution": "None." }),
        json!({ "problem": "Halve 2.", "level": 1, "subject": "A", "solution": "s", "answer": "1" }),
        json!({ "data_source": "openai/gsm8k", "prompt": chat, "reward_model": { "ground_truth": "4" } }),
    ];
    let text: String = rows.iter().map(|row| format!("{row}\n")).collect();
    let read = |text: &str| Vec::from_iter(dataset(text, &[]).unwrap().known().map(Result::unwrap));
    let tasks = read(&text);
    let found = tasks.iter().map(|task| json!([task.spec["answer"], task.spec["benchmark"]]));
    let expected = json!([["2", "gsm8k"], ["\\frac{1}{2}", "math"], ["1", "math"], ["4", null]]);
    assert_eq!(Json::from_iter(found), expected);

    let folder = tempfile::tempdir().unwrap();
    let [from, to] = ["from.jsonl", "to.jsonl"].map(|name| folder.path().join(name));
    std::fs::write(&from, text).unwrap();
    envs::convert(from.to_str().unwrap(), &to).unwrap();
    assert_eq!(read(&std::fs::read_to_string(to).unwrap()), tasks);
}
