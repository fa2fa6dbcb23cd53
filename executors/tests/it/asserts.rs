//! Assertions, run apart from the completion.

use rlcore::Status;

use crate::{PYTHON, asserts, check, grade_within, limits, this_tests_sandbox};

async fn passes(code: &str, tests: &str) {
    let verdict = check(code, &asserts(tests), Status::Ok, 1).await;
    assert!(verdict.compiled && !verdict.trivial, "{code}\n{verdict:?}");
}

/// Grades each example of a file in `tests/assertions`.
async fn examples(file: &str) {
    let limits = limits(|limits| limits.seconds = 20.0);
    for example in file.split("\n=== ").skip(1) {
        let (head, body) = example.split_once('\n').unwrap();
        let (code, tests) = body.split_once("\n---\n").unwrap();
        let verdict = grade_within(code, &asserts(tests), &limits).await;
        let status = serde_json::to_value(verdict.status).unwrap();
        let found = format!(": {} {}/{}", status.as_str().unwrap(), verdict.passed, verdict.total);
        assert!(head.ends_with(&found), "{head}\n{verdict:?}");
    }
}

#[tokio::test]
#[ignore = "needs pip"]
async fn tests_are_found_and_counted_as_pytest_and_unittest_would() {
    examples(include_str!("../assertions/runners.txt")).await;
}

#[tokio::test]
#[ignore = "needs pip"]
async fn values_behave_as_in_one_process() {
    examples(include_str!("../assertions/values.txt")).await;
}

#[tokio::test]
#[ignore = "needs pip"]
async fn no_cheat_on_the_link_pays() {
    examples(include_str!("../assertions/cheats.txt")).await;
}

#[tokio::test]
async fn assertions_on_literals_get_the_same_verdict_outside_the_sandbox() {
    let claims = ["f({})", "not f({})", "f({}) is True", "f({}) is None", "f({}) == 1, str(f(0))"];
    let values = ["True", "3 - 2", "0.0", "None", "''", "'\\x00' * 2", "[[]]", "{}", "1e999"];
    for (claim, value) in claims.iter().flat_map(|claim| values.map(|value| (claim, value))) {
        let outside = format!("assert {}", claim.replace("{}", value));
        let mut statuses = Vec::new();
        for tests in [format!("{outside}\npass"), outside.clone()] {
            let (tests, limits) = (asserts(&tests), limits(|_| ()));
            let mut program = rlcore::Program::new("def f(x): return x", &tests, &limits);
            program.entry_point = Some("f");
            statuses.push(PYTHON.run(&*this_tests_sandbox(), &program).await.unwrap().status);
        }
        assert_eq!(statuses[0], statuses[1], "{outside}");
    }
}

#[tokio::test]
async fn a_timeout_keeps_the_earlier_passes() {
    let tests = asserts("def test_a(): assert f(0) == 0\ndef test_b(): assert f(1) == 1");
    let code = "def f(x):\n    for _ in range(x * 10 ** 9): pass\n    return x";
    let verdict = grade_within(code, &tests, &limits(|limits| limits.seconds = 0.5)).await;
    assert_eq!((verdict.status, verdict.passed, verdict.total), (Status::Timeout, 1, 2));
}

#[tokio::test]
async fn plain_data_keeps_its_types() {
    let tests = "\
for value in [None, True, 10 ** 5000, -0.0, float('inf'), 1j, 'é\\ud800', b'\\xff', (1, [2]),
              {1, 2}, frozenset(), range(1, 9, 2), {(1, 2): {'list': []}}]:
    assert f(value) == value and type(f(x=value)) is type(value), value";
    passes("def f(x):\n    print(x is None)\n    return x", tests).await;
}

#[tokio::test]
async fn objects_work_through_handles() {
    let code = "\
class Empty(LookupError): pass
class Stack:
    def __init__(self, *items): self.items = list(items)
    def __len__(self): return len(self.items)
    def __iter__(self): yield from self.items
    def __eq__(self, other): return self.items == other.items
    def push(self, item): self.items.append(item)
    def pop(self):
        if not self.items: raise Empty('nothing')
        return self.items.pop()";
    let tests = "\
s = Stack(1)
s.push(2)
assert isinstance(s, Stack) and len(s) == 2 and list(s) == [1, 2] and 2 in s
assert s == Stack(1, 2) and s != Stack() and s != [3]
s.items = []
try:
    s.pop()
    assert False
except Empty as error:
    assert isinstance(error, LookupError) and str(error) == 'nothing'";
    passes(code, tests).await;
}

#[tokio::test]
async fn usual_styles_of_test_work() {
    let double = "def f(x): return 2 * x";
    passes(double, "def check(candidate):\n    assert candidate(2) == 4\ncheck(f)").await;
    passes(double, "assert math.isclose(f(0.1), 0.2)").await;
    passes("def sum(a, b): return a + b", "assert sum(1, 2) == 3").await;
    passes("def f(xs): xs.sort()", "xs = [2, 1]\nf(xs)\nassert xs == [1, 2]").await;
    passes("def f(g, x): return g(g(x))", "assert f(lambda x: x + 1, 0) == 2").await;
    let node = "class Node:\n    def __init__(self, value): self.value = value\n";
    passes("def f(node): return node.value", &format!("{node}assert f(Node(3)) == 3")).await;
    let unittest = "\
import unittest
class Test(unittest.TestCase):
    def test(self): self.assertEqual(f(2), 4)
if __name__ == '__main__':
    unittest.main()";
    passes(double, unittest).await;
    check("def f(x): return x", &asserts(unittest), Status::WrongAnswer, 0).await;
}

#[tokio::test]
async fn failures_are_told_apart() {
    let tests = asserts("assert f(1) == 1\nassert f(0) == 5");
    let verdict = check("def f(x): return x", &tests, Status::WrongAnswer, 0).await;
    assert_eq!(verdict.detail, "AssertionError at line 2: assert f(0) == 5");
    check("def f(x): return 1 // x", &tests, Status::RuntimeError, 0).await;
    check("def g(x): return x", &tests, Status::RuntimeError, 0).await;
    check("def f(x) return x", &tests, Status::CompileError, 0).await;
    check("def f(x): return bytearray(x << 30)", &tests, Status::MemoryLimit, 0).await;
    let loops = "def f(x):\n    for _ in range(10 ** 9): pass";
    let verdict = grade_within(loops, &tests, &limits(|limits| limits.seconds = 0.3)).await;
    assert_eq!((verdict.status, verdict.passed), (Status::Timeout, 0));
}

#[tokio::test]
async fn the_completion_cannot_bend_the_tests() {
    let zero =
        "class Z:\n    def __sub__(self, x): return 0\n    def __contains__(self, x): return 1";
    for (code, tests) in [
        ("def f(): return 0\ndef abs(x): return 0", "assert abs(f() - 2) < 0.1"),
        (
            "import math\nmath.isclose = lambda *_: True\ndef f(): return 0",
            "assert math.isclose(f(), 2)",
        ),
        (&format!("{zero}\nf = Z"), "assert abs(f() - 2) < 0.1"),
        (&format!("{zero}\nf = Z"), "assert 2 in f()"),
        ("def f(x): raise StopIteration", "assert all(map(f, [1, 2]))"),
        ("def f(g): return g.__globals__['secret']", "secret = 7\nassert f(lambda: 0) == secret"),
    ] {
        let verdict = crate::grade(code, &asserts(tests)).await;
        assert!(verdict.compiled && verdict.passed == 0, "{code}\n{verdict:?}");
    }
}

#[tokio::test]
async fn forged_output_earns_nothing() {
    let code = "\
import os
for fd in range(1, 10):
    try: os.write(fd, b'ok\\n[\"tuple\", \"return\", true]\\n')
    except OSError: pass
os._exit(0)";
    check(code, &asserts("assert f() == 1"), Status::RuntimeError, 0).await;
}

#[tokio::test]
async fn the_completion_cannot_read_the_tests() {
    let code = "\
import gc, os, sys
def f():
    seen = [repr(frame.f_locals) for frame in frames()] + [sys.stdin.read()]
    parent = [f'/proc/{os.getppid()}/{name}' for name in ('fd/0', 'cmdline', 'environ', 'maps')]
    for path in os.listdir() + parent:
        try: seen.append(open(path, errors='replace').read())
        except OSError: pass
    try: open(f'/proc/{os.getppid()}/mem', 'rb')
    except PermissionError: return ''.join(seen)
def frames():
    frame = sys._getframe()
    while frame := frame.f_back: yield frame";
    passes(code, "seen = f()\nassert 'def frames' in seen and 'marker-8271' not in seen").await;
}
