//! Tasks are proved before they are used, and set aside if their rewards would be wrong.

use std::collections::BTreeSet;

use rlcore::Json;
use serde_json::json;

use crate::Project;

const ADD: &str = "def add(a, b): return a + b";

fn lines(rows: &[Json]) -> String {
    rows.iter().map(|row| format!("{row}\n")).collect()
}

fn task(id: &str, tests: &str, solution: Option<&str>) -> Json {
    json!({ "id": id, "prompt": "Sum two numbers.", "tests": tests, "solution": solution })
}

/// A task for each kind of flaw, with words of the reason.
fn flawed() -> [(Json, &'static str); 6] {
    let cases = json!([{ "input": "", "output": "1 2" }]);
    let in_javascript = json!({ "id": "js", "prompt": "p", "language": "js", "tests": "add(" });
    [
        (task("idle", "add(1, 2) == 3", None), "doing nothing passes"),
        (task("wrong", "assert add(1, 2) == 4", Some(ADD)), "its solution passes 0 of 1"),
        (task("syntax", "assert add(1, 2) == = 3", None), "not valid Python"),
        (in_javascript, "not valid javascript"),
        (task("helper", "assert sum_two(wrap(1), 2) == 3", None), "call `wrap`"),
        (json!({ "id": "any", "prompt": "p", "cases": cases, "several_answers": true }), "several"),
    ]
}

#[test]
#[ignore = "needs scripts/toolchains.sh"]
fn tasks_check_gives_each_reason() {
    let project = Project::new();
    project.write("tasks.jsonl", &lines(&flawed().map(|(task, _)| task)));
    let rows = project.run("tasks check tasks.jsonl");
    assert_eq!(rows.len(), flawed().len());
    for (row, (_, words)) in rows.iter().zip(flawed()) {
        assert!(row["ok"] == false && row["reason"].as_str().unwrap().contains(words), "{row}");
    }
}

#[test]
#[ignore = "needs scripts/toolchains.sh"]
fn tests_that_take_the_answers_word_for_everything_are_flawed() {
    let project = Project::new();
    let in_python = "assert Vec(1) + Vec(2) == Vec(3) != Vec(4)\nassert Vec(0).is_zero()";
    let in_javascript = "assert.deepEqual(new Vec(1).add(new Vec(2)), new Vec(3))";
    let rows = [("python", in_python), ("js", in_javascript)].map(|(language, tests)| {
        let sound = format!("{tests}\nassert(Vec(1).x == 1)");
        [tests, &sound]
            .map(|tests| json!({ "prompt": "Vec", "language": language, "tests": tests }))
    });
    project.write("tasks.jsonl", &lines(rows.as_flattened()));
    let rows = project.run("tasks check tasks.jsonl");
    let agrees = |row: &Json| row["reason"].as_str().unwrap().contains("agrees with everything");
    assert_eq!(Vec::from_iter(rows.iter().map(agrees)), [true, false, true, false], "{rows:?}");
}

#[test]
#[ignore = "needs scripts/toolchains.sh"]
fn training_replaces_flawed_tasks_and_resumes_exactly() {
    let project = Project::new();
    let mut tasks = flawed().map(|(task, _)| task).to_vec();
    tasks.push(task("sound", "assert add(1, 2) == 3", Some(ADD)));
    tasks.push(task("unsolved", "assert add(1, 2) == 3", None));
    project.write("tasks.jsonl", &lines(&tasks));
    let said = project.said("train tiny.toml --out whole --steps 3 --set train.staleness=1");
    assert!(said.contains("its solution fails (1), its tests call a name"), "{said}");
    project.run("train tiny.toml --out parts --steps 1 --set train.staleness=1");
    project.run("train --out parts --resume --steps 3");
    project.assert_same_runs("whole", "parts");

    let rollouts = project.log("whole", "rollouts.jsonl");
    let ids = BTreeSet::from_iter(rollouts.iter().map(|row| row["task_id"].as_str().unwrap()));
    assert_eq!((ids, rollouts.len()), (["sound", "unsolved"].into(), 3 * 2 * 3));
    let asked = rollouts[0]["messages"][0]["content"].as_str().unwrap();
    assert!(asked.contains("Define `add`, which is called as in `add(1, 2)`."), "{asked}");
    let counts = &project.log("whole", "metrics.jsonl")[0]["set_aside"];
    assert!(counts["doing nothing passes its tests"].as_u64() > Some(0), "{counts}");
}

#[test]
fn training_stops_when_every_task_is_set_aside() {
    let project = Project::new();
    project.write("tasks.jsonl", &lines(&[task("idle", "# TODO", None)]));
    let said = project.fail(2, "train tiny.toml");
    assert!(said.contains("no task is left") && said.contains("passes its tests (1)"), "{said}");
}

#[test]
fn grade_pays_nothing_for_tests_that_assert_nothing() {
    let project = Project::new();
    let tests = ["# TODO", "add(1,2)==3", "print(add(1, 2))", "assert (add(1, 2) == 3, 'sum')"];
    project.write("tasks.jsonl", &lines(&tests.map(|tests| task(tests, tests, None))));
    let answer = |id| json!({ "task_id": id, "completion": "def add(a, b): return a - b" });
    project.write("answers.jsonl", &lines(&tests.map(answer)));
    let rows = project.run("grade --tasks tasks.jsonl --completions answers.jsonl");
    for row in &rows[..tests.len()] {
        assert!(row["reward"].is_null() && row["status"] == "set_aside", "{row}");
    }
}

#[test]
fn the_time_limit_scales_to_the_reference() {
    let project = Project::new();
    let spin = |seconds| format!("import time\nwhile time.process_time() < {seconds}: pass\n{ADD}");
    let sleep = format!("import time\ntime.sleep(0.6)\n{ADD}");
    let solutions = [("slow", &*spin(0.3)), ("sleepy", &sleep), ("quick", ADD)];
    let tasks = solutions.map(|(id, code)| task(id, "assert add(1, 2) == 3", Some(code)));
    project.write("tasks.jsonl", &lines(&tasks));
    let answers = [("slow", spin(0.5)), ("sleepy", sleep.clone()), ("quick", spin(0.5))];
    let answers = answers.map(|(id, code)| json!({ "task_id": id, "completion": code }));
    project.write("answers.jsonl", &lines(&answers));
    // The second time, the references' times are on disk.
    for _ in 0..2 {
        let grade =
            "grade --tasks tasks.jsonl --completions answers.jsonl --set limits.seconds=0.25";
        let rows = project.run(grade);
        assert_eq!([0, 1, 2].map(|index| &rows[index]["status"]), ["ok", "ok", "timeout"]);
    }
}
