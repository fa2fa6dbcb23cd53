//! Made-up rows in the shapes of APPS, TACO, CodeContests, LiveCodeBench and verl.

use std::io::{Read, Seek};
use std::sync::Arc;

use rlcore::{Case, Json, Message, Task, Tests};
use serde_json::json;

use crate::fakes::task;
use crate::rows::{read, refusals, tests};

const ONE_CASE: &str = r#"{"inputs": ["1\n"], "outputs": ["2\n"]}"#;

pub fn apps(input_output: &str) -> Json {
    json!({
        "problem_id": 7, "question": "Double it.", "solutions": "[\"print(2)\", \"pass\"]",
        "input_output": input_output, "difficulty": "introductory", "starter_code": "",
    })
}

pub fn livecodebench(public: impl Into<Json>, private: impl Into<Json>) -> Json {
    json!({
        "question_id": "abc_a", "question_content": "Double it.", "starter_code": "",
        "public_test_cases": public.into(), "private_test_cases": private.into(), "metadata": "{}",
    })
}

pub fn verl(truth: impl Into<Json>) -> Json {
    json!({
        "data_source": "mine", "ability": "code", "extra_info": {"index": 0},
        "prompt": [{"role": "system", "content": "Think."}, {"role": "user", "content": "Double."}],
        "reward_model": {"style": "rule", "ground_truth": truth.into()},
    })
}

pub fn with(mut row: Json, changes: Json) -> Json {
    row.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    row
}

pub fn one(row: Json) -> Task {
    task(&row.to_string())
}

pub fn lines(rows: &[Json]) -> String {
    rows.iter().map(|row| format!("{row}\n")).collect()
}

fn packed() -> Json {
    serde_json::from_str(include_str!("../fixtures/packed.json")).unwrap()
}

pub fn stdio(input: &str, output: &str) -> Tests {
    Tests::Stdio(vec![Case::new(input, output)])
}

pub fn calls(cases: &[(&str, &str)]) -> Tests {
    let cases = cases.iter().map(|(args, expected)| Case::new(*args, *expected)).collect();
    Tests::Calls { entry_point: "f".into(), cases }
}

#[test]
fn a_program_has_no_language_and_a_fenced_solution() {
    let task = one(apps(ONE_CASE));
    assert_eq!((task.id.as_str(), tests(&task)), ("7", stdio("1\n", "2\n")));
    assert_eq!(task.spec["language"], Json::Null);
    assert_eq!(task.spec["solution"], "```python\nprint(2)\n```\n");
    assert_eq!(task.spec["extra"], json!({"difficulty": "introductory"}));
    let listed = one(apps(r#"{"inputs": [["2", "a b", [3, 4]]], "outputs": [[1, "x"]]}"#));
    assert_eq!(tests(&listed), stdio("2\na b\n3 4\n", "1\nx\n"));
}

#[test]
fn a_function_is_python_and_its_results_lose_their_wrapping() {
    let function = |outputs: &str, returns: &str| {
        let tests = format!(r#"{{"fn_name": "f", "inputs": [[1], [2]], "outputs": {outputs}}}"#);
        one(with(apps(&tests), json!({"starter_code": format!("def f(x){returns}:\n")})))
    };
    for (outputs, returns, first, second) in [
        ("[[3], [[4]]]", "", "3", "[4]"),
        ("[3, 4]", "", "3", "4"),
        ("[[3], [4, 5]]", "", "[3]", "[4, 5]"),
        ("[[3], [4]]", " -> List[int]", "[3]", "[4]"),
        ("[[[3]], [[]]]", " -> List[int]", "[3]", "[]"),
    ] {
        assert_eq!(tests(&function(outputs, returns)), calls(&[("[1]", first), ("[2]", second)]));
    }
    let task = function("[3, 4]", "");
    assert!(
        task.prompt.ends_with("```python\ndef f(x):\n```\n") && task.spec.get("starter").is_none()
    );
    assert_eq!(
        (&task.spec["language"], &task.spec["solution"]),
        (&json!("python"), &json!("print(2)"))
    );
}

#[test]
fn huge_integers_keep_every_digit() {
    let big = "18446744073709551617";
    let huge = "7".repeat(5000);
    let columns =
        format!(r#"{{"fn_name":"f","inputs":[[{big}],[]],"outputs":[[{big}],[{huge}]]}}"#);
    let expected = calls(&[(&format!("[{big}]"), big), ("[]", &huge)]);
    assert_eq!(tests(&one(apps(&columns))), expected);
    assert_eq!(tests(&one(verl(columns))), expected);
    let printed =
        format!(r#"{{"question":"q","input_output":{{"inputs":[""],"outputs":[{huge}]}}}}"#);
    assert_eq!(tests(&task(&printed)), stdio("", &huge));
}

#[test]
fn taco_rows_get_stable_ids_and_only_raise_limits() {
    let taco = |question: &str, time: &str, memory: &str| {
        json!({"question": question, "input_output": ONE_CASE, "solutions": "[]", "name": null,
            "time_limit": time, "memory_limit": memory, "raw_tags": "['math']"})
    };
    let slow = taco("A", "0.5 - 4.5 seconds", "1024.0 megabytes");
    let tasks = read(lines(&[taco("B", "1 second", "50000 bytes"), slow.clone(), slow.clone()]));
    assert_eq!((&tasks[0].spec["seconds"], tasks[0].spec.get("memory_mib")), (&json!(4.0), None));
    assert_eq!(
        (&tasks[1].spec["seconds"], &tasks[1].spec["memory_mib"]),
        (&json!(4.5), &json!(1024))
    );
    assert_eq!(tasks[1].id, one(slow).id);
    assert_eq!(tasks[2].id, format!("{}-2", tasks[1].id));
}

#[test]
fn code_contests_prefers_python_3_and_then_cpp() {
    let contest = |languages: Json| {
        one(json!({
            "name": "1_A. Add", "description": "Add.", "memory_limit_bytes": 256_000_000,
            "public_tests": {"input": ["1"], "output": ["2"]},
            "generated_tests": [{"input": "3", "output": "4"}],
            "solutions": {"language": languages, "solution": ["a", "b", "c"]},
            "time_limit": {"seconds": 2, "nanos": 500_000_000}, "input_file": "", "output_file": "",
        }))
    };
    let task = contest(json!([1, 2, 3]));
    assert_eq!(tests(&task), Tests::Stdio(vec![Case::new("1", "2"), Case::new("3", "4")]));
    assert_eq!((&task.spec["seconds"], task.spec.get("memory_mib")), (&json!(2.5), None));
    assert_eq!(
        (task.id.as_str(), &task.spec["solution"]),
        ("1_A. Add", &json!("```python\nc\n```\n"))
    );
    assert_eq!(contest(json!(["PYTHON", "CPP", "JAVA"])).spec["solution"], "```cpp\nb\n```\n");
    assert_eq!(contest(json!([1.0, 2.0, 3.0])), task);
    assert_eq!(contest(json!([1, 4, 0])).spec["solution"], Json::Null);
}

#[test]
fn tests_read_the_same_as_an_array_a_string_or_a_pickle() {
    let list = json!([{"input": "1\n", "output": "2\n"}]);
    let plain = one(livecodebench(list.clone(), "[]"));
    assert_eq!(tests(&plain), stdio("1\n", "2\n"));
    assert_eq!(one(livecodebench(list.to_string(), "")), plain);
    for pickle in packed()["strings"].as_array().unwrap() {
        assert_eq!(one(livecodebench("[]", pickle.clone())), plain);
    }
    let native = |cases: Json| one(json!({"id": 1, "prompt": "p", "cases": cases}));
    assert_eq!(native(list.to_string().into()), native(list));
}

#[test]
fn undecodable_tests_are_an_error_that_names_the_row() {
    let public = r#"[{"input": "1", "output": "2"}]"#;
    let broken = |private: Json| lines(&[apps(ONE_CASE), livecodebench(public, private)]);
    insta::assert_snapshot!(refusals(&[
        broken("no tests!".into()),
        broken("AAAA".into()),
        broken(packed()["call"].clone()),
        broken(public[..14].into()),
        lines(&[apps(&ONE_CASE[..12])]),
        lines(&[apps(&format!("{{\"inputs\":{}", "[".repeat(1000)))]),
    ]), @r"
    tasks.jsonl, line 2: `private_test_cases` cannot be decoded: it is not JSON or base64. Restore or remove the row
    tasks.jsonl, line 2: `private_test_cases` cannot be decoded: it is not zlib. Restore or remove the row
    tasks.jsonl, line 2: `private_test_cases` cannot be decoded: its pickle is not one string. Restore or remove the row
    tasks.jsonl, line 2: `private_test_cases` cannot be read as tests: EOF while parsing an object at line 1 column 14. Restore or remove the row
    tasks.jsonl, line 1: `input_output` cannot be read as tests: EOF while parsing a list at line 1 column 12. Restore or remove the row
    tasks.jsonl, line 1: `input_output` nests deeper than the limit of 100 levels. Flatten it
    ");
}

#[test]
fn a_functional_test_has_one_argument_on_each_line() {
    let list = json!([{"input": "[1,2]\n\"a\"", "output": "[3]", "testtype": "functional"}]);
    let starter = json!({"starter_code": "class Solution:\n    def f(self, a, b):\n        "});
    let row = with(livecodebench(list.to_string(), "[]"), starter);
    let named = one(with(row.clone(), json!({"metadata": r#"{"func_name": "f"}"#})));
    assert_eq!(tests(&named), calls(&[(r#"[[1,2], "a"]"#, "[3]")]));
    assert_eq!(one(row), named);
}

#[test]
fn verl_keeps_its_messages_and_takes_each_kind_of_ground_truth() {
    let task = one(verl(ONE_CASE));
    assert_eq!(task.messages, [Message::new("system", "Think."), Message::user("Double.")]);
    assert!(task.id.starts_with("mine/") && task.spec["extra"]["extra_info"]["index"] == 0);
    let list = json!(r#"[{"input": "1\n", "output": "2\n"}]"#);
    for truth in [serde_json::from_str(ONE_CASE).unwrap(), list, packed()["columns"].clone()] {
        assert_eq!(one(verl(truth)), task);
    }
    let by_line = json!({"fn_name": "f", "inputs": ["1\n2"], "outputs": ["[3]"]});
    assert_eq!(tests(&one(verl(by_line))), calls(&[("[1, 2]", "[3]")]));
    for truth in [json!({"functional": "assert f()"}), json!({"assert_case": ["assert f()"]})] {
        assert_eq!(tests(&one(verl(truth.to_string()))), Tests::Asserts("assert f()".into()));
    }
}

#[test]
fn rows_that_cannot_be_used_are_counted_in_one_warning() {
    let unusable = [
        apps(""),
        apps(r#"{"inputs": [], "outputs": []}"#),
        apps(r#"{"inputs": ["1", "2"], "outputs": ["1"]}"#),
        apps(r#"{"fn_name": "f", "inputs": [[0]], "outputs": [NaN]}"#),
        with(apps(ONE_CASE), json!({"question": "This is an interactive problem."})),
        json!({"description": "d", "public_tests": [], "cf_tags": ["interactive"]}),
        json!({"description": "d", "public_tests": [], "input_file": "input.txt"}),
        verl(json!({"checks": 1})),
    ];
    let mut log = Arc::new(tempfile::tempfile().unwrap());
    let subscriber = tracing_subscriber::fmt().with_writer(log.clone()).finish();
    let file = lines(&unusable) + &apps(ONE_CASE).to_string();
    assert_eq!(tracing::subscriber::with_default(subscriber, || read(file)).len(), 1);
    let mut logged = String::new();
    log.rewind().and_then(|()| log.read_to_string(&mut logged)).unwrap();
    insta::assert_snapshot!(logged.split_once("tasks.jsonl: ").unwrap().1, @"left out 8 of 9 rows: 2 that are interactive, 1 that read or write files, 1 whose ground truth is not tests that Temper runs, 1 with NaN or infinity in their tests, 2 with no tests, 1 with unequal numbers of inputs and outputs");
    insta::assert_snapshot!(refusals(&[lines(&unusable[..2])]), @"tasks.jsonl holds no rows that can be used: 2 with no tests");
}
