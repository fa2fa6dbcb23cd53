//! Programs that read stdin and print.

use rlcore::Status;

use crate::{check, grade_within, limits, printed, stdio};

async fn accepts(expected: &str, found: &str) -> bool {
    let verdict = crate::grade(&format!("print({found:?})"), &stdio(&[("", expected)])).await;
    assert!(matches!(verdict.status, Status::Ok | Status::WrongAnswer), "{verdict:?}");
    verdict.status == Status::Ok
}

#[tokio::test]
async fn each_way_to_read_input_works() {
    let tests = stdio(&[("1 2\n", "3\n"), ("-5 5", "0")]);
    for text in [
        "input()",
        "sys.stdin.read()",
        "sys.stdin.buffer.readline()",
        "open(0).read()",
        "open('/dev/stdin').read()",
        "os.read(0, os.fstat(0).st_size)",
    ] {
        let code = format!(
            "import os, sys\nif __name__ == '__main__':\n    \
             print(sum(map(int, {text}.split())))\n    exit()"
        );
        let verdict = check(&code, &tests, Status::Ok, 2).await;
        assert!(verdict.compiled && !verdict.trivial && verdict.seconds > 0.0, "{verdict:?}");
        assert_eq!(verdict.language.as_deref(), Some("python"));
    }
}

#[tokio::test]
async fn order_and_repeats_count() {
    assert!(!accepts("YES\nNO\nYES\n", "NO\nYES\nYES").await);
    assert!(!accepts("a b b", "a b").await);
    assert!(!accepts("a b", "a b b").await);
    assert!(accepts("a b\r\nb\n\n", "  a\nb b ").await);
}

#[tokio::test]
async fn floats_have_a_tolerance_and_integers_none() {
    assert!(accepts("0.333333333333", "0.333333").await);
    assert!(accepts("2.0", "2").await);
    assert!(!accepts("0.333333333333", "0.3333").await);
    assert!(!accepts("0.5", "nan").await);
    assert!(!accepts("1000000000000000000", "1000000000000000001").await);
    assert!(!accepts("1000000000000000001", "1e18").await);
    assert!(!accepts("007", "7").await);
    let bytes = "import sys\nsys.stdout.buffer.write(b'3\\n')";
    check(bytes, &stdio(&[("", "3")]), Status::Ok, 1).await;
    let huge = format!("1{}", "0".repeat(5000));
    check("print(10 ** int(input()))", &stdio(&[("5000", &huge)]), Status::Ok, 1).await;
}

#[tokio::test]
async fn a_crash_hides_no_other_pass() {
    let tests = stdio(&[("0", "0"), ("2", "3"), ("3", "9")]);
    let verdict = check("print(6 // int(input()))", &tests, Status::RuntimeError, 1).await;
    assert!(verdict.detail.starts_with("case 1: ZeroDivisionError"), "{verdict:?}");
    check("print(3)\nraise SystemExit(2)", &tests, Status::RuntimeError, 0).await;
    let verdict = check("print(input())", &tests, Status::WrongAnswer, 1).await;
    assert_eq!(verdict.detail, "case 2: printed `2`, expected `3`");
}

#[tokio::test]
async fn cases_after_a_timeout_fail() {
    let code = "n = input()\nif n == '2':\n    for _ in range(10 ** 9): pass\nprint(n)";
    let tests = stdio(&[("1", "1"), ("2", "2"), ("3", "3")]);
    let verdict = grade_within(code, &tests, &limits(|limits| limits.seconds = 0.3)).await;
    assert_eq!((verdict.status, verdict.passed, verdict.total), (Status::Timeout, 1, 3));
}

#[tokio::test]
async fn what_does_not_compile_is_a_compile_error() {
    let deep = format!("x = {}1", "-".repeat(100_000));
    for code in ["def f(:", "return 1", "x = '\0'", "# coding: nonsense\n", &deep] {
        let verdict = check(code, &stdio(&[("", "")]), Status::CompileError, 0).await;
        assert!(!verdict.compiled && verdict.detail.contains("Error"), "{verdict:?}");
    }
    let warns = check("print(input() is 1)", &stdio(&[("1", "False")]), Status::Ok, 1).await;
    assert!(warns.compiled);
}

#[tokio::test]
async fn cases_share_no_files() {
    let code = "import os\nprint(os.path.exists('seen'))\nopen('seen', 'w')\nos.remove('main.py')";
    check(code, &stdio(&[("", "False"), ("", "False")]), Status::Ok, 2).await;
}

#[tokio::test]
async fn runs_repeat() {
    let code = "import random\nprint(list(set('abcdefgh')), random.random())";
    assert_eq!(printed(code).await, printed(code).await);
    let code = "import os\nraise ValueError(os.getcwd(), object())";
    let verdict = check(code, &stdio(&[("", "")]), Status::RuntimeError, 0).await;
    assert!(verdict.detail.ends_with("/temper-_/work', <object object at 0x_>)"), "{verdict:?}");
}

#[tokio::test]
async fn a_right_completion_may_print_more_than_the_limit() {
    let long = "1 ".repeat(1 << 20);
    check("print('1 ' * (1 << 20))", &stdio(&[("", &long)]), Status::Ok, 1).await;
}
