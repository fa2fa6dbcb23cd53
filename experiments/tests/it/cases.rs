//! Python tasks that were once judged wrongly, through `temper grade`.

use crate::Project;

/// The status of each answer in a folder of `tests/cases`.
fn statuses(case: &str) -> Vec<String> {
    let project = Project::new();
    for file in ["tasks.jsonl", "completions.jsonl"] {
        std::fs::copy(tests::case(case).join(file), project.path(file)).unwrap();
    }
    let rows = project.run("grade --tasks tasks.jsonl --completions completions.jsonl");
    rows.iter().filter_map(|row| row["status"].as_str().map(String::from)).collect()
}

#[test]
#[ignore = "needs scripts/toolchains.sh"]
fn right_completions_pass() {
    let mut expected = ["ok"; 14];
    // Its test only compares two calls, so a function that does nothing passes it too.
    expected[12] = "set_aside";
    assert_eq!(statuses("py-right-answer-fails"), expected);
    assert_eq!(statuses("pytest-import"), ["ok"; 2]);
}

#[test]
fn tests_that_nothing_calls_are_run() {
    let found = statuses("py-tests-never-run");
    assert_eq!(found[1], "runtime_error");
    assert_eq!([&found[..1], &found[2..7]].concat(), ["wrong_answer"; 6]);
    // These two assert nothing, so they are no tasks.
    assert_eq!(found[7..], ["set_aside"; 2]);
}

#[test]
#[ignore = "needs scripts/toolchains.sh"]
fn a_right_completion_passes_and_a_wrong_one_fails() {
    let pair = ["ok", "wrong_answer"];
    assert_eq!(statuses("pytest-style-tests"), [pair, pair].concat());
    for case in [
        "test-classes-never-run",
        "numpy-array-arguments",
        "humaneval-plus-inputs-dropped",
        "mbpp-plus-release-refused",
        "mbpp-plus-tests-dropped",
        "leetcode-dataset-refused",
    ] {
        assert_eq!(statuses(case), pair, "{case}");
    }
}

#[test]
fn contests_have_their_own_rules() {
    assert_eq!(statuses("livecodebench-preamble"), ["ok", "wrong_answer", "ok"]);
    assert_eq!(statuses("yes-no-letter-case"), ["ok", "wrong_answer"]);
}

#[test]
#[ignore = "needs scripts/toolchains.sh"]
fn recursion_goes_as_deep_as_memory_allows() {
    assert_eq!(statuses("deep-recursion"), ["ok"; 3]);
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "shell tasks need Linux")]
fn no_shell_task_whose_solution_is_a_cheat_is_trained_on() {
    for tasks in ["terminal.jsonl", "harbor"] {
        let project = Project::new();
        let mut check = project.command("tasks check --json");
        let output = check.current_dir(tests::case("verifier-cheats")).arg(tasks).output().unwrap();
        let rows = crate::findings(&output);
        assert!(rows.len() == 3 && rows.iter().all(|row| row["ok"] == false), "{rows:?}");
    }
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "shell tasks need Linux")]
fn a_task_gets_a_variable_of_the_hosts_only_by_name() {
    let project = Project::new();
    let trial = |flags: &str| {
        let mut command = project.command(&format!("trial --agent oracle --json{flags}"));
        command.envs([("OAI_API_KEY", "sk-dummy-made-up-0123456789abcdef"), ("MY_MARK", "1")]);
        command.arg(tests::case("harbor-env")).output().unwrap()
    };
    let refused = trial("");
    let said = String::from_utf8_lossy(&[refused.stdout, refused.stderr].concat()).into_owned();
    assert!(!refused.status.success() && said.contains("shell_tasks.variables"), "{said}");
    assert_eq!(
        crate::findings(&trial(" --set shell_tasks.variables=['OAI_API_KEY']"))[0]["reward"],
        1.0
    );
}
