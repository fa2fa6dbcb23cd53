//! Several languages, and the commands that work on tasks.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use crate::{Project, findings};

const SIX: [&str; 6] = ["cpp", "csharp", "go", "javascript", "python", "rust"];

#[test]
#[ignore = "needs scripts/toolchains.sh"]
fn one_run_of_the_real_model_mixes_all_six_languages() {
    let project = Project::new();
    let small =
        "--set train.batch_size=16 --set sampling.group_size=2 --set sampling.max_new_tokens=24";
    let steps = project.run(&format!(
        "train --profile polyglot --steps 1 {small} --set algorithm.grpo.kl_coef=0 --out run"
    ));
    assert_eq!(steps[0]["faults"], 0);
    let (mut by_task, mut run) = (BTreeMap::<_, BTreeSet<_>>::new(), BTreeSet::new());
    for row in project.log("run", "rollouts.jsonl") {
        let asked = row["messages"][0]["content"].as_str().unwrap().to_owned();
        let Some(language) = row["verdict"]["language"].as_str() else { continue };
        let title =
            asked.split_once("Write it in ").unwrap().1.replace("++", "pp").replace('#', "sharp");
        assert!(title.to_lowercase().starts_with(language), "{row}");
        by_task.entry(row["task_id"].to_string()).or_default().insert(asked);
        run.insert(language.to_owned());
    }
    assert_eq!(Vec::from_iter(run), SIX);
    assert!(by_task.values().all(|prompts| prompts.len() == 1));
}

#[test]
#[ignore = "needs scripts/toolchains.sh"]
fn training_refuses_assertions_that_share_the_completions_process() {
    let project = Project::new();
    project.write("go.jsonl", r#"{"id":1,"prompt":"p","language":"go","tests":"_ = f()"}"#);
    let train = "train tiny.toml --tasks go.jsonl --out run";
    let message = project.fail(2, &format!("{train} --model ./absent"));
    assert!(message.contains("`1`: it has no `starter`"), "{message}");
    assert!(message.contains("`train.allow_shared_process`"), "{message}");
    project.run(&format!("{train} --steps 1 --set train.allow_shared_process=true"));

    // The first release had no such key.
    let stored = std::fs::read_to_string(project.path("run/config.toml")).unwrap();
    assert!(stored.contains("allow_shared_process = true"));
    project.write("run/config.toml", &stored.replace("allow_shared_process = true", ""));
    assert_eq!(project.run(&format!("{train} --steps 2 --resume"))[0]["step"], 2);

    project.write("answers.jsonl", r#"{"task_id":1,"completion":"func f() int { return 1 }"}"#);
    let graded = project.run("grade --tasks go.jsonl --completions answers.jsonl");
    assert_eq!(graded[0]["status"], "ok");
}

#[test]
fn a_missing_toolchain_stops_a_run_before_the_model_is_read() {
    let project = Project::new();
    project.write("go.jsonl", r#"{"id":1,"prompt":"p","language":"golang","tests":"panic(1)"}"#);
    let broken = "--model ./absent --set executors.go.toolchain=/no/go";
    for command in [
        "train tiny.toml --tasks go.jsonl",
        "train tiny.toml --set executors.use=['python','go']",
        "eval --tasks go.jsonl",
    ] {
        let message = project.fail(1, &format!("{command} {broken}"));
        assert!(message.contains("Install Go 1.22"), "{message}");
    }
    let rows = findings(
        &project.command("doctor --json --set executors.go.toolchain=/no/go").output().unwrap(),
    );
    let status =
        |check: &str| rows.iter().find(|row| row["check"] == check).unwrap()["status"].clone();
    assert_eq!(["seccomp", "rust", "go"].map(status), ["ok", "ok", "flagged"]);
}

#[test]
#[ignore = "needs scripts/toolchains.sh"]
fn grade_takes_the_language_from_the_row_or_the_fence() {
    let project = Project::new();
    let code =
        "const [a, b] = require('fs').readFileSync(0, 'utf8').split(' '); console.log(+a + +b)";
    let rows = [
        json!({ "task_id": "sum", "completion": code, "language": "Node" }),
        json!({ "task_id": "sum", "completion": format!("```js\n{code}\n```") }),
        json!({ "task_id": "sum", "completion": format!("```js\n{code}\n```"), "language": "go" }),
    ];
    project.write("answers.jsonl", &rows.map(|row| format!("{row}\n")).concat());
    let length = "--set model.name=model --set rewards.length.weight=1";
    let graded =
        project.run(&format!("grade --tasks tasks.jsonl --completions answers.jsonl {length}"));
    assert_eq!(
        graded.iter().map(|row| row["status"].clone()).collect::<Vec<_>>(),
        ["ok", "ok", "no_code"]
    );
    let lengths: Vec<_> =
        graded.iter().map(|row| row["scores"]["length"].as_f64().unwrap()).collect();
    assert!(lengths[0] > lengths[1] && lengths[1] > 0.0 && lengths[2] == 0.0, "{lengths:?}");
    project.write("hello.rs", "fn main() { print!(\"hello\") }");
    assert_eq!(project.run("exec hello.rs")[0]["stdout"], "hello");
}

#[test]
#[ignore = "needs scripts/toolchains.sh"]
fn eval_reports_each_language() {
    let project = Project::new();
    let languages = "--set executors.use=['javascript','python']";
    let rows = project.run(&format!(
        "eval --model model --tasks bundled:programs --samples 1 --max-new-tokens 2 {languages}"
    ));
    let by_language = rows.last().unwrap()["languages"].as_object().unwrap();
    assert_eq!(Vec::from_iter(by_language.keys()), ["javascript", "python"]);
    assert_eq!(by_language.values().map(|row| row["tasks"].as_u64().unwrap()).sum::<u64>(), 24);
    assert!(
        by_language["python"]["pass@1"] == 0.0
            && by_language["python"]["pass@1_interval"][1] != 0.0
    );
}

#[test]
#[ignore = "needs scripts/toolchains.sh"]
fn tasks_are_checked_converted_and_split() {
    let project = Project::new();
    let rows = [
        (
            json!({ "cases": [{ "input": "", "output": "1" }], "solution": "```js\nconsole.log(1)\n```" }),
            None,
        ),
        (
            json!({ "cases": [{ "input": "", "output": "1" }], "solution": "print(2)" }),
            Some("passes 0 of 1"),
        ),
        (json!({ "cases": [{ "input": "", "output": "1" }] }), Some("no reference solution")),
        (
            json!({ "cases": [{ "input": "", "output": "" }], "language": "c++", "solution": "int main() {}" }),
            Some("doing nothing"),
        ),
        (
            json!({ "tests": "f(1)", "entry_point": "f", "solution": "def f(n): return n" }),
            Some("doing nothing"),
        ),
        (json!({ "tests": "assert (", "solution": "x = 1" }), Some("not valid Python")),
        (
            json!({ "cases": [{ "input": "", "output": "1" }], "solution": "print(3)", "checker": "def check(i, e, o): return o.strip() in ('1', '3')" }),
            None,
        ),
    ];
    let line = |(id, (row, _)): (usize, &(rlcore::Json, _))| {
        let mut row = row.clone();
        (row["id"], row["prompt"]) = (id.into(), "p".into());
        format!("{row}\n")
    };
    project.write("mixed.jsonl", &rows.iter().enumerate().map(line).collect::<String>());
    let checked = project.run("tasks check mixed.jsonl");
    assert_eq!(checked.len(), rows.len());
    for (row, (_, flaw)) in checked.iter().zip(rows) {
        assert_eq!(row["ok"], flaw.is_none(), "{row}");
        assert!(flaw.is_none_or(|words| row["reason"].as_str().unwrap().contains(words)), "{row}");
    }

    assert_eq!(project.run("tasks convert bundled:programs --out all.jsonl")[0]["tasks"], 24);
    let split = project.run("tasks split all.jsonl --out split --heldout 0.25").remove(0);
    assert_eq!(split["train"].as_u64().unwrap() + split["heldout"].as_u64().unwrap(), 24);
    assert_eq!(project.listing("split"), ["heldout.jsonl", "manifest.json", "train.jsonl"]);
    assert!(project.run("tasks check all.jsonl").iter().all(|row| row["ok"] == true));
}
