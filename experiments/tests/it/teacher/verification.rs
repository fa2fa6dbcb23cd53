//! Which problems survive.

use std::collections::BTreeSet;

use serde_json::json;

use super::problems::{Problem, number, program, truth};
use super::server::Server;
use super::{TRAIN, good};
use crate::Project;

/// The reasons for which these problems are dropped, and the tasks that are left.
fn judge(problems: Vec<Problem>, settings: &str) -> (rlcore::Json, Vec<rlcore::Json>) {
    let count = problems.len();
    let server = Server::new(problems);
    let project = Project::taught_by(&server.url());
    let held_out = json!({ "id": "e", "prompt": "Write f(ws), for walruses that tip a ferry by swapping seats twice.", "tests": "f" });
    project.write("eval.jsonl", &held_out.to_string());
    let misses =
        format!("--set tasks.teacher.concurrency=1 --set tasks.teacher.max_misses={count}");
    let mut report =
        project.synth(count, &format!("{misses} --set eval.tasks=eval.jsonl{settings}")).0;
    report["dropped"].as_object_mut().unwrap().remove("unreadable");
    (report, project.rows("made.jsonl"))
}

/// The `kind`th way for problem `number` to be bad.
fn bad(kind: usize, number: usize) -> Problem {
    let mut problem = Problem::good(number).titled("Bad");
    let mut claim = |output: &dyn Fn(&str) -> String| {
        problem.cases.iter_mut().for_each(|case| case.1 = output(&case.0));
    };
    match kind {
        // A wrong reference, which the claimed outputs follow or do not.
        0 | 1 => {
            let right = |input: &str| truth(number, input).parse::<i64>().unwrap();
            claim(&|input| (right(input) + kind as i64).to_string());
            problem.reference = problem.reference.replace("print(", "print(1 + ");
        }
        // One that is wrong on a single input.
        2 => {
            let first = problem.cases[3].0.split(' ').next().unwrap();
            problem.reference =
                problem.reference.replace("print(", &format!("print((xs[0] == {first}) + "));
        }
        3 => {
            claim(&|_| "7".into());
            problem = problem.solved_by(&program("len(xs) + 4"));
        }
        4 => {
            claim(&|input| input.into());
            problem = problem.solved_by(&program("*xs"));
        }
        _ => problem.description += &format!(" For instance: {:?}.", problem.cases),
    }
    problem
}

#[test]
fn of_a_script_with_bad_problems_none_reaches_training_and_every_good_one_does() {
    let mut script = Vec::new();
    for number in 0..70 {
        let mut problem = Problem::good(number);
        // Nine have wrong outputs, which execution corrects.
        if number % 8 == 1 {
            problem.cases.iter_mut().skip(number % 3).for_each(|case| case.1 += "1");
        }
        script.push(problem);
        if number % 4 == 1 {
            script.push(bad(number / 4 % 6, 100 + number));
        }
        // Copies: at once, while the first is in the making, and later in other words.
        if number % 12 == 2 {
            script.push(Problem::good(number));
        } else if number % 12 == 9 {
            let mut copy = Problem::good(number - 9).titled("Bad");
            copy.description =
                copy.description.replace("stand in a row, and a clerk", "lie about. Somebody");
            script.push(copy);
        }
    }
    assert_eq!(script.len(), 100);
    let server = Server::new(script);
    let project = Project::taught_by(&server.url());
    let settings = "--set tasks.teacher.reuse=0 --set tasks.teacher.curriculum=false --set train.batch_size=10";
    let error = project.fail(1, &format!("{TRAIN} --steps -1 --out run {settings}"));

    assert_eq!(project.trained_on("run"), BTreeSet::from_iter(0..70));
    let journal = project.rows("run/journal.jsonl");
    assert!(
        journal.len() == 70
            && journal.iter().all(|task| task["prompt"].as_str().unwrap().starts_with("# Good"))
    );
    let mut tally: rlcore::Json =
        rlcore::text::read_json(&project.path("run/teacher.json")).unwrap();
    tally["dropped"].as_object_mut().unwrap().remove("unreadable");
    let dropped = json!({
        "wrong_reference": 6, "disagreement": 3, "constant": 3, "echo": 3, "cases_in_statement": 3, "duplicate": 12,
    });
    assert_eq!(tally["dropped"], dropped);
    assert_eq!(tally["corrected_cases"], 45);
    // The script has run out by then.
    assert!(
        error.starts_with("the run failed after step 7, and run keeps a checkpoint of that step"),
        "{error}"
    );
    assert!(
        error.contains("last 50 problems could be used")
            && error.contains("unreadable (Sorry, no.). Use a server")
    );
}

#[test]
fn what_only_fixed_seeds_or_a_quick_clock_would_hide_is_not_deterministic() {
    let unsteady = [
        format!("import random\n{}", program("sum(xs) + random.randrange(1000)")),
        program("*{f'{x}.{y}' for x in xs for y in xs}"),
        format!("import time\n{}", program("sum(xs) + int(time.time())")),
        format!("import os\n{}", program("sum(xs) + os.urandom(1)[0]")),
    ];
    let problems = good(4).zip(&unsteady).map(|(problem, code)| problem.solved_by(code));
    assert_eq!(judge(problems.collect(), "").0["dropped"], json!({ "nondeterministic": 4 }));
}

#[test]
#[ignore = "needs scripts/toolchains.sh"]
fn solutions_may_be_in_another_language() {
    let in_javascript = |number, extra: &str| {
        let read =
            "const xs = require('fs').readFileSync(0, 'utf8').trim().split(' ').map(Number);";
        let code =
            format!("{read} console.log((xs[0] + xs[1] + xs[2]) * {}{extra});", number / 4 + 2);
        Problem { language: "js", ..Problem::good(number).solved_by(&code) }
    };
    let problems = vec![in_javascript(0, " + Math.random()"), in_javascript(4, "")];
    let (report, tasks) = judge(problems, " --set tasks.teacher.language=js");
    assert_eq!(report["dropped"], json!({ "nondeterministic": 1 }));
    assert!(tasks[0]["solution"].as_str().unwrap().starts_with("```javascript\n"));
}

#[test]
fn only_cases_on_which_both_agree_are_kept_and_examples_are_corrected() {
    let mut problem = Problem::good(0);
    let disputed = problem.cases[2].0.clone();
    let first = disputed.split(' ').next().unwrap();
    problem.second = problem.second.replace("print(", &format!("print((xs[0] == {first}) + "));
    problem.cases[0].1 = "123456".into();
    // The second refuses those that break the format, whether or not the reference does.
    problem.second = problem.second.replace("print(", "assert len(xs) == 3\nprint(");
    problem.cases.extend(["not numbers", "1 2", "1 2 3 4"].map(|input| (input.into(), "0".into())));
    let example = truth(0, &problem.cases[0].0);
    let (report, tasks) = judge(vec![problem], "");
    assert!(report["dropped_cases"] == 4 && report["corrected_cases"] == 1, "{report}");
    assert!(
        tasks[0]["cases"].as_array().unwrap().len() == 4
            && !tasks[0].to_string().contains(&disputed)
    );
    let prompt = tasks[0]["prompt"].as_str().unwrap();
    assert!(prompt.contains(&format!("```\n{example}\n```")) && !prompt.contains("123456"));
}

#[test]
fn each_other_reason_is_counted() {
    let changed = |number, change: &dyn Fn(&mut Problem)| {
        let mut problem = Problem::good(number);
        change(&mut problem);
        problem
    };
    let problems = vec![
        changed(0, &|p| p.reference = "while True: pass".into()),
        changed(1, &|p| p.reference = "def (".into()),
        changed(2, &|p| p.reference.clear()),
        changed(3, &|p| p.cases = vec![p.cases[0].clone(); 6]),
        changed(4, &|p| p.second = "I cannot solve this.".into()),
        changed(5, &|p| p.description += &format!(" Hint: {}", p.reference)),
        changed(6, &|p| p.description += &"Long. ".repeat(2000)),
        changed(7, &|p| {
            p.description = "Walruses tip a ferry by swapping seats twice. Count.".into()
        }),
        // Looking up the example and printing a constant would pass.
        changed(8, &|p| {
            p.cases[1] = p.cases[0].clone();
            p.cases[2..]
                .iter_mut()
                .zip(["1 5", "2 4", "3 3", "6"])
                .for_each(|(case, input)| case.0 = input.into());
        }),
        Problem::good(9),
        changed(9, &|p| {
            p.title = "Bad 9".into();
            p.description = "An orchard's best tree will bear fourfold. How much?".into();
            p.reference = p.reference.replace("xs", "trees");
        }),
        changed(10, &|p| {
            p.cases[0].1 = "99".into();
            p.description += &format!(" So {} gives 99.", p.cases[0].0);
        }),
        changed(11, &|p| p.reference.insert_str(0, "import numpy\n")),
    ];
    let (report, tasks) = judge(
        problems,
        " --set limits.seconds=0.6 --set executors.python.cache=cache --set executors.python.packages.registry=file:///absent",
    );
    let dropped = json!({
        "reference_fails": 2, "incomplete": 1, "too_few_cases": 1, "no_second_solution": 1,
        "solution_in_statement": 1, "too_large": 1, "in_eval_set": 1, "constant": 1,
        "duplicate": 1, "wrong_example": 1, "fault": 1,
    });
    assert_eq!(report["dropped"], dropped);
    assert_eq!(Vec::from_iter(tasks.iter().map(number)), [9]);
}
