//! Functions called on JSON arguments.

use rlcore::{BadInput, Limits, Program, Status};

use crate::{PYTHON, asserts, calls, check, grade, grade_within, limits, sandbox, stdio};

const ALWAYS_EQUAL: &str = "\
class Any:
    def __eq__(self, other): return True
    def __repr__(self): return '3'
class Int(int):
    def __eq__(self, other): return True
class List(list):
    def __eq__(self, other): return True
class Meta(type):
    def __eq__(self, other): return True
    def __hash__(self): return hash(int)
class Posing(Any, metaclass=Meta): pass
";

#[tokio::test]
async fn values_are_compared_as_plain_data() {
    let huge = format!("1{}", "0".repeat(5000));
    for (returned, expected, right) in [
        ("(1, [2, (3,)])", "[1, [2, [3]]]", true),
        ("[2, 1]", "[1, 2]", false),
        ("{1}", "[1]", false),
        ("iter([1])", "[1]", false),
        ("{2: 'b', 1: None}", r#"{"1": null, "2": "b"}"#, true),
        ("{1: 0, '1': 0}", r#"{"1": 0}"#, false),
        ("collections.Counter('aa')", r#"{"a": 2}"#, true),
        ("1", "true", false),
        ("True", "1", false),
        ("'1'", "1", false),
        ("2.0", "2", true),
        ("-0.0", "0", true),
        ("2", "2.0", true),
        ("0.1 + 0.2", "0.3", true),
        ("1000000.5", "1000000", false),
        ("1e18", "1000000000000000001", false),
        ("2 ** 64", "18446744073709551617", false),
        ("10 ** 5000", &huge, true),
        ("float('nan')", "1.0", false),
        ("float('nan')", "NaN", true),
        ("-float('inf')", "-Infinity", true),
        ("'é😀\\n\"'", r#""é😀\n\"""#, true),
        ("'\\ud800'", r#""?""#, false),
        ("(x := [], x.append(x))[0]", "[]", false),
    ] {
        let code = format!("import collections\ndef f(): return {returned}");
        let status = if right { Status::Ok } else { Status::WrongAnswer };
        check(&code, &calls(&[("[]", expected)]), status, right.into()).await;
    }
}

#[tokio::test]
async fn prints_and_main_blocks_do_no_harm() {
    let code = "\
import os
def f(a, b):
    print('value 0', end='')
    os.write(1, b'value 0\\n')
    return a + b
print(f(1, 1))
if __name__ == '__main__':
    f(input(), 1)";
    check(code, &calls(&[("[1, 2]", "3"), (r#"["é", "b"]"#, r#""éb""#)]), Status::Ok, 2).await;
}

#[tokio::test]
async fn failures_are_counted_and_explained() {
    let tests = calls(&[("[0]", "0"), ("[2]", "3"), ("[3]", "2")]);
    let verdict = check("def f(n): return 6 // n", &tests, Status::RuntimeError, 2).await;
    assert!(verdict.detail.starts_with("f(0) raised ZeroDivisionError"), "{verdict:?}");
    let verdict = check("def f(n): return n", &tests, Status::WrongAnswer, 1).await;
    assert_eq!(verdict.detail, "f(2) returned 2, expected 3");
    let verdict = check("def g(n): return n", &tests, Status::RuntimeError, 0).await;
    assert_eq!(verdict.detail, "f(0) was not called: NameError: name 'f' is not defined");
    check("def f(n) return n", &tests, Status::CompileError, 0).await;
    check("def f(n): return f(n)", &tests, Status::RuntimeError, 0).await;
    check("def f(n): return len(bytearray(n << 29))", &tests, Status::MemoryLimit, 1).await;
    let floods = "def f(n):\n    print('x' * (n << 20))\n    return n";
    check(floods, &tests, Status::OutputLimit, 0).await;

    let loops = "def f(n):\n    for _ in range(n * 10 ** 9): pass\n    return n";
    let verdict = grade_within(loops, &tests, &limits(|limits| limits.seconds = 0.3)).await;
    assert_eq!((verdict.status, verdict.passed), (Status::Timeout, 1));
}

#[tokio::test]
async fn leaving_early_passes_nothing() {
    let kinds = [
        calls(&[("[1]", "null"), ("[2]", "0")]),
        asserts("assert f(1) is None"),
        asserts("try:\n    f(1)\nexcept BaseException:\n    pass"),
        stdio(&[("1", "1")]),
    ];
    for leave in ["sys.exit(0)", "os._exit(0)", "exit()", "os._exit(40)"] {
        for code in [format!("def f(n): pass\n{leave}"), format!("def f(n): {leave}")] {
            for tests in &kinds {
                let verdict = grade(&format!("import os, sys\n{code}"), tests).await;
                assert!(verdict.passed == 0 && verdict.status != Status::Ok, "{code}\n{verdict:?}");
            }
        }
    }
}

#[tokio::test]
async fn an_always_equal_object_passes_nothing() {
    for (returned, expected) in [
        ("Any()", "3"),
        ("Any()", "[3]"),
        ("[Any()]", "[3]"),
        ("Int(3)", "3"),
        ("List([3])", "[3]"),
        ("Posing()", "3"),
    ] {
        let code = format!("{ALWAYS_EQUAL}def f(): return {returned}");
        check(&code, &calls(&[("[]", expected)]), Status::WrongAnswer, 0).await;
        // Under assertions a subclass passes for its own value, and for no other.
        let expected =
            if returned.contains('3') { expected.replace('3', "4") } else { expected.into() };
        let either_way = asserts(&format!("assert f() == {expected} or {expected} == f()"));
        check(&code, &either_way, Status::WrongAnswer, 0).await;
    }
}

#[tokio::test]
async fn garbage_in_place_of_results_is_a_verdict() {
    let code = "\
import os
os.write(3, b'\\xff\\n' + b'value ' + b'[' * 50000 + b'\\nvalue 1')
os._exit(0)";
    check(code, &calls(&[("[]", "1"); 3]), Status::RuntimeError, 0).await;
}

#[tokio::test]
async fn a_broken_task_is_bad_input() {
    for tests in [calls(&[("1", "1")]), calls(&[("[1]", "one")]), calls(&[]), asserts("assert (")] {
        let limits = Limits::default();
        let program = Program::new("def f(n): return n", &tests, &limits);
        let error = PYTHON.run(&*sandbox(), &program).await.unwrap_err();
        assert!(error.is::<BadInput>(), "{error:#}");
    }
}

#[tokio::test]
async fn the_time_limit_is_for_each_case() {
    let spins = "import time\ndef f(n):\n    end = time.process_time() + n / 10\n    \
        while time.process_time() < end: pass\n    return n";
    let limits = limits(|limits| limits.seconds = 1.0);
    let tests = calls(&[("[4]", "4"), ("[4]", "4"), ("[4]", "4"), ("[30]", "30")]);
    let verdict = grade_within(spins, &tests, &limits).await;
    assert_eq!((verdict.status, verdict.passed), (Status::Timeout, 3));
}
