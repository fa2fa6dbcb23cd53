//! Made-up rows in the shapes of the newer sets, and the rules that each set's rows carry.

use rlcore::{Json, Tests};
use serde_json::json;

use crate::containers::load;
use crate::contests::{apps, calls, lines, livecodebench, one, stdio, verl, with};
use crate::rows::{refusals, tests};

const ONE_CASE: &str = r#"{"inputs": ["1\n"], "outputs": ["2\n"]}"#;
const PYTEST: &str = "from solution import twice\n\ndef test_it():\n    assert twice(1) == 2\n";

fn kodcode() -> Json {
    let declared =
        |name| json!({"function_name": name, "function_declaration": format!("def {name}(x):")});
    json!({
        "version": "v1.1", "question_id": "Prefill_1_I", "question": "Double it.", "test": PYTEST,
        "solution": "def twice(x): ...", "test_info": [declared("helper"), declared("twice")],
    })
}

fn codeforces() -> Json {
    json!({
        "id": "1/A", "title": "Double", "description": "Double it.", "input_format": "A number.",
        "output_format": "If there are several answers, print any.", "interaction_format": null,
        "examples": [{"input": "3", "output": "6"}], "input_mode": "stdio", "executable": true,
        "official_tests": [{"input": "1\r\n", "output": "2\r\n"}], "generated_checker": null,
        "time_limit": 3.0, "memory_limit": 256.0,
    })
}

fn opencodeinstruct() -> Json {
    json!({
        "id": "a1", "input": "Double it.", "output": "So:\n```python\ndef twice(x): ...\n```\nDone.",
        "unit_tests": json!(["\nassert twice(1) == 2\n", "\nassert twice(0) == 0\n"]).to_string(),
        "tests_execution_status": r#"["pass", "pass"]"#,
    })
}

#[test]
fn kodcode_keeps_its_tests_and_shows_the_functions_that_they_call() {
    let task = one(kodcode());
    assert_eq!(tests(&task), Tests::Asserts(PYTEST.into()));
    assert_eq!(
        task.prompt,
        "Double it.\n\nYour Python code must define:\n\n```python\ndef twice(x):\n```\n"
    );
    assert_eq!(
        one(with(kodcode(), json!({"question": "Write twice(x)."}))).prompt,
        "Write twice(x)."
    );
    let judge = json!({"test": r"{'stdin': ['1\n'], 'stdout': ['2\n']}", "test_info": null});
    assert_eq!(tests(&one(with(kodcode(), judge))), stdio("1\n", "2\n"));
}

#[test]
fn deepcoder_takes_each_subsets_tests_and_so_does_verl() {
    let row = |tests: &Json| json!({"problem": "Double it.", "tests": tests.to_string()});
    let named =
        json!([{"type": "function_call", "fn_name": "f", "input": [[1], 2], "output": [3]}]);
    let noted = json!([{"input": "[1]\n2", "output": "3", "testtype": "functional", "metadata": {"func_name": "f"}}]);
    for (given, expected) in [
        (json!([{"type": "stdin_stdout", "input": "1", "output": "2"}]), stdio("1", "2")),
        (json!({"inputs": ["1"], "outputs": ["2"]}), stdio("1", "2")),
        (named, calls(&[("[[1],2]", "3")])),
        (json!([{"fn_name": "f", "input": "1", "output": "2"}]), calls(&[("[1]", "2")])),
        (noted, calls(&[("[[1], 2]", "3")])),
    ] {
        assert_eq!(tests(&one(row(&given))), expected);
        assert_eq!(tests(&one(verl(given.to_string()))), expected);
    }
    let solved =
        json!({"problem": "p", "tests": ONE_CASE, "solutions": ["```python\nprint(2)\n```"]});
    assert_eq!(one(solved).spec["solution"], "```python\nprint(2)\n```\n");
}

#[test]
fn codeforces_joins_its_statement_and_trusts_its_own_flags() {
    let task = one(codeforces());
    assert_eq!((task.id.as_str(), tests(&task)), ("1/A", stdio("1\n", "2\n")));
    assert!(task.prompt.starts_with("# Double\n\nDouble it.\n\n## Input\n\nA number.\n"));
    assert!(task.prompt.contains("Input:\n```text\n3\n```\nOutput:\n```text\n6\n```"));
    assert_eq!((&task.spec["seconds"], task.spec.get("several_answers")), (&json!(3.0), None));
    let unusable = [
        with(codeforces(), json!({"interaction_format": "Ask."})),
        with(codeforces(), json!({"input_mode": "file"})),
        with(codeforces(), json!({"executable": false})),
        with(opencodeinstruct(), json!({"tests_execution_status": r#"["pass", "fail"]"#})),
    ];
    insta::assert_snapshot!(refusals(&[lines(&unusable)]), @"tasks.jsonl holds no rows that can be used: 1 that are interactive, 1 that read or write files, 1 that the dataset could not verify, 1 whose solution fails their tests");
}

#[test]
fn opencodeinstruct_gives_the_code_of_its_reply_and_names_the_function() {
    let task = one(opencodeinstruct());
    assert_eq!(tests(&task), Tests::Asserts("assert twice(1) == 2\nassert twice(0) == 0".into()));
    assert_eq!(task.spec["solution"], "def twice(x): ...\n");
    assert!(task.prompt.contains("assert twice(1) == 2"));
}

#[test]
fn a_statement_tells_of_several_answers_and_of_letter_case() {
    for (statement, several_answers, ignore_case) in [
        ("If there are multiple\nanswers, print **any** of them.", true, false),
        ("You may return the answer in any order.", true, false),
        ("You can output the answer in any case (upper or lower).", false, true),
        (
            "In any case, there are multiple test cases. She can choose any of the seats.",
            false,
            false,
        ),
    ] {
        let spec = one(with(apps(ONE_CASE), json!({"question": statement}))).spec;
        let found = [&spec["several_answers"], &spec["ignore_case"]].map(|flag| flag == true);
        assert_eq!(found, [several_answers, ignore_case], "{statement}");
    }
}

#[test]
fn each_set_carries_its_harnesss_rules_through_a_conversion() {
    let case = json!([{"input": "1", "output": "2"}]);
    let rows = [
        with(apps(ONE_CASE), json!({"question": "Print any answer."})),
        json!({"description": "d", "public_tests": case}),
        livecodebench(case.clone(), ""),
        with(verl(ONE_CASE), json!({"data_source": "livecodebench"})),
        json!({"problem": "p", "tests": ONE_CASE}),
        with(codeforces(), json!({"generated_checker": "print(1)"})),
        kodcode(),
        opencodeinstruct(),
    ];
    let folder = tempfile::tempdir().unwrap();
    let input = folder.path().join("in");
    let out = folder.path().join("out.jsonl");
    std::fs::write(&input, lines(&rows)).unwrap();
    envs::convert(input.to_str().unwrap(), &out).unwrap();
    let tasks = load(&out).unwrap();
    assert_eq!(tasks, load(&input).unwrap());
    let rules = |task: &rlcore::Task| {
        let keys = ["benchmark", "seconds", "comparison", "float_tolerance", "ignore_case"];
        let values = keys.map(|key| task.spec[key].to_string()).join(" ");
        format!("{values} {}\n", task.spec["preamble"].is_string())
    };
    insta::assert_snapshot!(String::from_iter(tasks.iter().map(rules)), @r#"
    "apps" 4.0 "numbers" 0.00001 null true
    "code_contests" null "numbers" 0.00001 true false
    "livecodebench" 6.0 "lines" 0.0 null true
    null 6.0 "lines" 0.0 null true
    "deepcoder" 12.0 "numbers" 0.00001 null true
    "codeforces" 3.0 null null true false
    "kodcode" 30.0 null null null false
    "opencodeinstruct" null null null null false
    "#);
}
